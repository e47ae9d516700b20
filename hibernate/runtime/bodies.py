"""Run the user's function for a tool call: on the loop if it is async, otherwise in a thread."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any

from hibernate.runtime.boundaries import Outcome
from hibernate.runtime.loop import tool_threads
from hibernate.runtime.tools import CurrentCall, running_call


class Body:
    """One run of the function. `done` gives its outcome, or None if it was too late to begin."""

    def __init__(
        self, work: Callable[[], Any], is_async: bool, call: CurrentCall, may_begin: Callable[[], bool]
    ) -> None:
        self._work, self._may_begin = work, may_begin
        self._interruptible = is_async
        context = contextvars.copy_context()
        context.run(running_call.set, call)
        self._threads: set[concurrent.futures.Future[Any]] = set()
        context.run(tool_threads.set, self._threads)
        self.done = asyncio.create_task(self._run(is_async), context=context)

    def is_running(self) -> bool:
        return not self.done.done() or bool(self._threads)

    def interrupt(self) -> None:
        """A thread cannot be stopped, so `done` stays open for as long as one runs."""
        if self._interruptible:
            self.done.cancel()

    async def _run(self, is_async: bool) -> Outcome | None:
        outcome = self._begin() if is_async else await self._in_thread()
        if outcome is None or not inspect.isawaitable(outcome.value):
            return outcome
        self._interruptible = True  # Also a plain def that hands back a coroutine, as many decorators do.
        try:
            return Outcome(await outcome.value)
        except BaseException as error:
            return Outcome(error=error)

    def _begin(self) -> Outcome | None:
        if not self._may_begin():
            return None
        try:
            return Outcome(self._work())
        except BaseException as error:
            return Outcome(error=error)

    def _in_thread(self) -> "asyncio.Future[Outcome | None]":
        # A thread of its own, not a pool's: one that hangs then blocks neither other tools nor exit.
        future: concurrent.futures.Future[Outcome | None] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()
        context = contextvars.copy_context()
        threading.Thread(
            target=lambda: future.set_result(context.run(self._begin)), name="hibernate-tool", daemon=True
        ).start()
        return asyncio.wrap_future(future)
