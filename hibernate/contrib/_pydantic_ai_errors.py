"""Let the runtime judge a plain tool's errors. Pydantic AI would turn some into messages first."""

import sys
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunCancelled, ToolFailed

from hibernate.api.error_classification import Verdict, classify_error
from hibernate.contrib import _steps as steps
from hibernate.contrib._extras import private

_UNITS = "pydantic_ai.durable_exec._toolset"
_as_result = private(_UNITS, "wrap_tool_call_result", "coro")

_is_judged: ContextVar[bool] = ContextVar("hibernate_judges_errors", default=False)


def is_for_model(error: BaseException) -> bool:
    """Tell whether Pydantic AI would pass this error to the model."""
    return isinstance(error, ModelRetry | ToolFailed | ValidationError)


def raising(body: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[object]]:
    """Make a tool's call raise, not return, an error after which it may have acted."""

    async def call() -> object:
        _is_judged.set(True)
        return await body()

    return call


async def _result_unless_in_doubt(coro: Awaitable[Any]) -> Any:
    """Turn a tool's error into a result as Pydantic AI does, but raise it if the tool may have acted."""
    if not _is_judged.get():
        return await _as_result(coro)
    doubtful: list[Exception] = []

    async def watched() -> Any:
        _is_judged.set(False)
        try:
            return await coro
        except Exception as error:
            if is_for_model(error) and classify_error(error) is not Verdict.NOT_DONE:
                doubtful.append(error)
            raise

    result = await _as_result(watched())
    if doubtful:
        raise doubtful.pop()
    return result


def _is_control_flow(error: BaseException) -> bool:
    """Tell whether an error means that its tool did nothing."""
    if isinstance(error, ValidationError):  # The tool's own may come from reading a provider's reply.
        return steps.is_raised_by(error, "pydantic", "pydantic_ai")
    # The MCP client makes a `ModelRetry` of any error of a server's tool.
    modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
    is_known = isinstance(error, ModelRetry | ApprovalRequired | CallDeferred | RunCancelled)
    return is_known and "pydantic_ai.mcp" not in modules


vars(sys.modules[_UNITS])["wrap_tool_call_result"] = _result_unless_in_doubt
steps.treat_as_control_flow(_is_control_flow)
