"""Notice calls of tools, waits and resumable functions that nothing awaits."""

import asyncio
import sys
from collections.abc import Container
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from hibernate.errors import NeverAwaited


@dataclass(eq=False)
class OpenCall:
    """A call that has been written, and not yet awaited."""

    calls: "OpenCalls"
    name: str
    where: str
    task: asyncio.Task[Any] | None

    @property
    def is_open(self) -> bool:
        return self in self.calls.held

    def close(self) -> None:
        """Stop tracking the call, since it has been awaited or need not be."""
        self.calls.held.pop(self, None)

    def lose(self) -> None:
        """Record that the call's coroutine is gone, so that nothing can await it any more."""
        if self.is_open:
            self.close()
            self.calls.lost.append(self)


class OpenCalls:
    """The open calls of one agent, or of one run of a tool."""

    def __init__(self) -> None:
        self.held: dict[OpenCall, None] = {}
        self.lost: list[OpenCall] = []

    def add(self, name: str, where: str) -> OpenCall:
        try:
            task = asyncio.current_task()
        except RuntimeError:  # In a thread.
            task = None
        self.held[call := OpenCall(self, name, where, task)] = None
        return call

    def raise_if_lost(self, task: asyncio.Task[Any] | None) -> None:
        """Raise `NeverAwaited` for a lost call that was made by this task, or by one that has ended."""
        for call in self.lost:
            if call.task is task or call.task is None or call.task.done():
                self.lost.remove(call)
                raise _error(call)

    def raise_if_any(self, besides: Container[object] = ()) -> None:
        """Raise `NeverAwaited` for any call that is left, unless it is still held by a task in `besides`."""
        for call in (*self.lost, *(call for call in self.held if call.task not in besides)):
            raise _error(call)


open_calls: ContextVar[OpenCalls | None] = ContextVar("hibernate_open_calls", default=None)
# Set while an agent's snapshot is loaded. Any other unpickling only makes copies, which nothing need await.
adopting_calls: ContextVar[OpenCalls | None] = ContextVar("hibernate_adopting_calls", default=None)


def callers_line() -> str:
    """Return " at file:line" for the nearest caller outside hibernate."""
    frame = sys._getframe(2)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("hibernate."):
        frame = frame.f_back
    return f" at {frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"


def _error(call: OpenCall) -> NeverAwaited:
    return NeverAwaited(
        f"The call of `{call.name}`{call.where} was never awaited, so it was not made. Put `await` before "
        "it or, in a `def` tool, use the tool's call_sync(...)."
    )
