"""Choose the handler for each kind of request."""

from hibernate.api.boundaries import CheckpointRequest, WaitRequest
from hibernate.api.restarts import RestartRequest
from hibernate.api.tools import ToolRequest
from hibernate.model.outcome import Outcome
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.handlers.restart import answer_restart
from hibernate.runtime.handlers.tool_call import ToolCall
from hibernate.runtime.handlers.wait import WaitHandler


async def handle(context: BoundaryContext, pending: PendingBoundary) -> Outcome:
    """Carry out the boundary's request, and return its outcome once that is in the working copy."""
    match request := pending.request:
        case ToolRequest():
            return await ToolCall(context, pending, request).perform()
        case WaitRequest():
            return await WaitHandler(context, pending, request).perform()
        case RestartRequest():
            return await answer_restart(context, pending, request)
        case CheckpointRequest():
            return context.checkpointer.settle(pending, Outcome(), binding=False)
    raise NotImplementedError(f"No handler carries out `{type(request).__name__}`.")
