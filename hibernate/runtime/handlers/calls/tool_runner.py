"""Run the user's function for a tool call: on the loop if it is async, otherwise in a thread."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any

from hibernate.api.context_variables import copy_decimal_context
from hibernate.api.tools import CurrentCall, running_call, running_tools
from hibernate.errors import NeverAwaited
from hibernate.frames.unawaited import OpenCalls, open_calls
from hibernate.model.outcome import Outcome
from hibernate.snapshot.parcels import Parcel
from hibernate.tasks.loop import tool_threads
from hibernate.tasks.paths import TaskPath, run_in_thread_as, set_path


class ToolRunner:
    """One run of a tool's function. `done` gives its outcome, or None if it was too late to begin."""

    def __init__(
        self,
        work: Callable[[], Any],
        is_async: bool,
        call: CurrentCall,
        may_begin: Callable[[], bool],
        path: TaskPath,
        pickle: Callable[[Outcome], Parcel | None],
    ) -> None:
        self._work, self._may_begin, self._path, self._pickle = work, may_begin, path, pickle
        self._interruptible = is_async
        self._open_calls = OpenCalls()
        self._threads: set[concurrent.futures.Future[Any]] = set()
        self.parcel: Parcel | None = None  # The result of a `def`, pickled.
        context = contextvars.copy_context()
        context.run(copy_decimal_context)  # Like a variable that it sets, a change stays in the tool.
        context.run(running_call.set, call)
        context.run(tool_threads.set, self._threads)
        context.run(open_calls.set, self._open_calls)
        self.done = asyncio.create_task(self._run(is_async), context=context)
        set_path(self.done, path)
        running_tools.add(self.done)
        self.done.add_done_callback(running_tools.discard)

    def is_running(self) -> bool:
        return not self.done.done() or bool(self._threads)

    def has_given(self, outcome: Outcome) -> bool:
        return self.done.done() and not self.done.cancelled() and self.done.result() is outcome

    def interrupt(self) -> None:
        """Cancel an async function. A thread cannot be stopped, so `done` stays open while one runs."""
        if self._interruptible:
            self.done.cancel()

    async def _run(self, is_async: bool) -> Outcome | None:
        outcome = self._begin() if is_async else await self._in_thread()
        if outcome is None or outcome.error:
            return outcome
        if inspect.isawaitable(outcome.value):
            self._interruptible = True  # Also a plain def that hands back a coroutine, as many decorators do.
            try:
                outcome = Outcome(await outcome.value)
            except BaseException as error:
                return Outcome(error=error)
        if self._open_calls.held:
            await asyncio.sleep(0)  # A task that it has just started has not had its first turn.
        try:
            self._open_calls.raise_if_any()
        except NeverAwaited as error:
            self.parcel = None
            return Outcome(error=error)
        return outcome

    def _begin(self) -> Outcome | None:
        if not self._may_begin():
            return None
        try:
            return Outcome(self._work())
        except BaseException as error:
            return Outcome(error=error)

    def _begin_and_pickle(self) -> Outcome | None:
        outcome = self._begin()
        # Pickling may do I/O that works only in this thread, as it does for a Django QuerySet.
        if outcome and outcome.error is None and not inspect.isawaitable(outcome.value):
            self.parcel = self._pickle(outcome)
        return outcome

    def _in_thread(self) -> "asyncio.Future[Outcome | None]":
        # A thread of its own, not a pool's: one that hangs then blocks neither other tools nor exit.
        future: concurrent.futures.Future[Outcome | None] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()
        context = contextvars.copy_context()

        def run() -> None:
            future.set_result(context.run(run_in_thread_as, self._path, self._begin_and_pickle))

        threading.Thread(target=run, name="hibernate-tool", daemon=True).start()
        return asyncio.wrap_future(future)
