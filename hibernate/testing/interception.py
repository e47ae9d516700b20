"""Put a test's function, or a crash, in the place of a tool's function. All else about the tool stays."""

import asyncio
import difflib
import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal
from unittest.mock import AsyncMock

from hibernate.api.registry import all_definitions
from hibernate.api.tools import Tool, unbound
from hibernate.errors import BadArgument
from hibernate.testing.worker import attending

When = Literal["before", "after"]


class Interception:
    """The mock and the planned crashes of one tool. Only this class changes a tool for a test."""

    def __init__(self, tool: Tool[..., Any]) -> None:
        self._tool = tool
        self._original, self._reconciler = tool.function, tool.reconciler
        self._function, self._not_done_on = tool.function, tool.not_done_on
        self.crashes: list[When] = []  # Those still to come, in order.

    def mock(self, function: Callable[..., Any], reconcile: Callable[..., Any] | None) -> None:
        """Have the tool call `function`, and `reconcile` if that is given."""
        self._function = self._like_original(function)
        self._tool.reconciler = reconcile or self._tool.reconciler
        self._install()

    def forbid_unless_mocked(self, why: str) -> None:
        """Have the tool raise `BadArgument` with this message, unless the test mocks it."""

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise BadArgument(why)

        if self._function is self._original:
            self.mock(refuse, None)
            self._tool.not_done_on = (*self._not_done_on, BadArgument)

    def crash(self, when: When) -> None:
        """Plan one more crash, before or after a call of the tool."""
        self.crashes.append(when)
        self._install()

    def undo(self) -> None:
        """Give the tool its own functions back."""
        self._tool.function, self._tool.reconciler = self._original, self._reconciler
        self._tool.not_done_on = self._not_done_on

    def _install(self) -> None:
        self._tool.function = self._like_original(self._crashing) if self.crashes else self._function

    def _like_original(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function so that it has the original's annotations, which redaction reads."""

        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        wrapper = call_async if _is_async(function) else call
        return functools.update_wrapper(wrapper, self._original, updated=())

    async def _crashing(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the tool's function, and kill the worker before or after that if a crash is due."""
        await self._die_if_due("before")
        try:
            work = functools.partial(self._function, *args, **kwargs)
            result = work() if _is_async(self._function) else await asyncio.to_thread(work)
            result = await result if inspect.isawaitable(result) else result
        except Exception:
            await self._die_if_due("after")
            raise
        await self._die_if_due("after")
        return result

    async def _die_if_due(self, when: When) -> None:
        wake = attending.get(None)
        if wake and not (wake.has_died or wake.task.done()) and self.crashes[:1] == [when]:
            del self.crashes[0]
            self._install()
            await wake.die()


def all_tools() -> list[Tool[..., Any]]:
    """Return every tool that this process has defined."""
    return [one for one in all_definitions() if isinstance(one, Tool)]


def find_tool(wanted: object) -> Tool[..., Any]:
    """Return the tool that is meant by a tool, a bound method or a name.

    A name may be `refund`, `Billing.refund` or `app.billing.refund`.
    """
    if isinstance(tool := unbound(wanted), Tool):
        return tool
    if not isinstance(wanted, str):
        name = getattr(wanted, "__name__", None) or f"{wanted!r:.80}"
        raise BadArgument(f"`{name}` is not a tool. Pass a function that has @hibernate.tool, or its name.")
    tools = all_tools()
    found = [tool for tool in tools if tool.entry.name == wanted or f".{_path(tool)}".endswith(f".{wanted}")]
    if len(found) > 1:
        paths = ", ".join(sorted(map(_path, found)))
        raise BadArgument(f"More than one tool is called {wanted!r}: {paths}. Pass the tool itself.")
    if not found:
        close = difflib.get_close_matches(wanted, {tool.entry.name for tool in tools}, 1)
        remedy = f"Did you mean {close[0]!r}?" if close else "Import the module that defines it first."
        raise BadArgument(f"There is no tool called {wanted!r:.80}. {remedy}")
    return found[0]


def _path(tool: Tool[..., Any]) -> str:
    return f"{tool.entry.module}.{tool.__qualname__}"


def _is_async(function: Any) -> bool:
    parts = function, type(function).__call__
    return isinstance(function, AsyncMock) or any(map(inspect.iscoroutinefunction, parts))
