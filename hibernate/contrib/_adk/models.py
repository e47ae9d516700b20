"""Count a turn's model calls, and keep the answers of those in an `AgentTool`, which saves no session."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow

from hibernate.contrib._adk.session_service import HibernateSessionService
from hibernate.contrib._adk.turn import Turn, current_part, turn_in_agent
from hibernate.contrib._extras import private
from hibernate.errors import UnsaveableState
from hibernate.runtime.state.journal import current_journal
from hibernate.runtime.state.journal_scopes import is_remembered, note, read_note, save_notes
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.tasks.paths import Part
from hibernate.tasks.tracker import framework_modules

framework_modules += [__name__]

Responses = AsyncGenerator[Any, None]

_run_model = private(
    BaseLlmFlow,
    "_run_and_handle_error",
    *("self", "response_generator", "invocation_context", "llm_request", "model_response_event"),
    "call_llm_span",
)
# ADK draws these anew when an `AgentTool` runs again.
_WITHOUT_IDS = {"parts": {"__all__": {"function_call": {"id"}, "function_response": {"id"}}}}


def _run_model_once(
    self: Any, responses: Responses, context: Any, request: Any, *args: Any, **kwargs: Any
) -> Any:
    if turn := turn_in_agent():
        if isinstance(context.session_service, HibernateSessionService):
            responses = _counted(turn, responses)
        elif part := current_part.get():
            responses = _kept(_name_of(turn, part, context.agent.name, request), responses)
    return _run_model(self, responses, context, request, *args, **kwargs)


def _name_of(turn: Turn, part: Part, agent: str, request: Any) -> str:
    """Return the name of the note for a model's answer, which only the very same conversation gets."""
    said = [content.model_dump(exclude_none=True, exclude=_WITHOUT_IDS) for content in request.contents]
    digest = fingerprint((part.name, agent, said), {})
    turn.requests[digest] += 1
    return f"{turn.key}-model-{digest}-{turn.requests[digest]}"


async def _counted(turn: Turn, responses: Responses) -> Responses:
    """Pass on a model's responses, and count the call towards the turn's limit."""
    current_journal.get().is_repeating = False  # No earlier wake saved this answer.
    is_counted = False
    try:
        async with contextlib.aclosing(responses):
            async for response in responses:
                if not (is_counted or response.partial):
                    turn.model_calls, is_counted = turn.model_calls + 1, True
                yield response
    finally:
        turn.model_calls += not is_counted


async def _kept(name: str, responses: Responses) -> Responses:
    """Yield the responses that the named note has, or else get them from the model and save them."""
    async with contextlib.aclosing(responses):
        if is_remembered(name):
            answer = await asyncio.to_thread(read_note, name)
        else:
            answer = [response async for response in responses]
            with contextlib.suppress(UnsaveableState):
                note(name, answer)
                await save_notes()
    for response in answer:
        yield response


def install() -> None:
    BaseLlmFlow._run_and_handle_error = _run_model_once  # type: ignore[method-assign, assignment]
