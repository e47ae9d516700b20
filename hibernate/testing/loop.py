"""An event loop that runs in steps, and whose time passes only when it is told to."""

import asyncio
import contextlib
import contextvars
import selectors
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from hibernate.tasks.idling import Cause
from hibernate.tasks.loop import AgentLoop, tool_threads

_ROUNDING_SECONDS = 0.0005
_RESOLUTION_SECONDS = 1e-4  # A float loses asyncio's nanosecond after 194 days, and no timer then fires.


class _Selector(selectors.DefaultSelector):
    """A selector that lets its loop decide how long each `select` waits."""

    def __init__(self, step: Callable[[Callable[[float], list[Any]], bool], list[Any]]) -> None:
        super().__init__()
        self._step = step

    def select(self, timeout: float | None = None) -> list[Any]:
        return self._step(super().select, timeout == 0)


class VirtualLoop(AgentLoop):
    """An agents' loop that stops when it has nothing to run. It tells `on_task` of each new task."""

    def __init__(self, on_task: Callable[[asyncio.Task[Any], contextvars.Context], None]) -> None:
        self._watched = _Selector(self._select)
        self._now = self._patience = 0.0
        self._timers: list[asyncio.TimerHandle] = []
        self._polls: list[tuple[asyncio.TimerHandle, Callable[[], object]]] = []
        self._tool_threads: set[Future[Any]] = set()
        self._on_task = on_task
        self.idle: dict[asyncio.Task[Any] | None, Cause] = {}  # The tasks that have said why they wait.
        self.must_stop = False  # Any thread may set it.
        self.waited = 0.0  # Real seconds spent waiting. The timeline reads and resets it.
        super().__init__(self._watched)
        self._clock_resolution = _RESOLUTION_SECONDS

    def time(self) -> float:
        return self._now

    @property
    def has_sockets(self) -> bool:
        """True if some code is using a socket through this loop."""
        return len(self._watched.get_map()) > 1  # The loop has one of its own.

    @property
    def has_tool_threads(self) -> bool:
        """True if work that a tool has handed to an executor is still running."""
        self._tool_threads = {future for future in self._tool_threads if not future.done()}
        return bool(self._tool_threads)

    @contextlib.contextmanager
    def idling(self, cause: Cause) -> Iterator[None]:
        """Note why the current task waits in this block. The runtime calls it through `tasks.idling`."""
        task = asyncio.current_task(self)
        outer, self.idle[task] = self.idle.get(task), cause
        try:
            yield
        finally:
            if outer:
                self.idle[task] = outer
            else:
                self.idle.pop(task, None)

    def run_ready(self, patience: float = 0) -> None:
        """Run until nothing is left to run. Wait once for a thread or a socket, for up to `patience` s."""
        self._patience = patience
        self.run_forever()

    def next_timer(self) -> float | None:
        """Return the seconds until the next timer that is not a poll, or None if there is none."""
        self._timers = [timer for timer in self._timers if self._is_pending(timer)]
        return min(timer.when() for timer in self._timers) - self._now if self._timers else None

    def pass_time(self, seconds: float) -> None:
        """Move the clock on. Timers that round to the new time are due too, as Redis counts milliseconds."""
        then, self._polls = self._now + seconds, [poll for poll in self._polls if self._is_pending(poll[0])]
        near = (timer.when() for timer in self._timers if timer.when() <= then + _ROUNDING_SECONDS)
        self._now = max([then, *near])

    def hasten_polls(self) -> bool:
        """Fire every pending poll now, and tell whether there were any."""
        polls, self._polls = [poll for poll in self._polls if self._is_pending(poll[0])], []
        for timer, fire in polls:
            timer.cancel()
            self.call_soon(fire)
        return bool(polls)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        context = options.get("context")
        self._on_task(task, contextvars.copy_context() if context is None else context)
        return task

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if self._now < when < self._now + _RESOLUTION_SECONDS:
            self._now = when  # asyncio fires it at once, and its owner would set it again for ever.
        timer = super().call_at(when, callback, *args, context=context)
        # Firing every poll on time would take a million steps for a fortnight, so they are kept apart.
        if self.idle.get(asyncio.current_task(self)) == "poll":
            self._polls.append((timer, lambda: callback(*args)))
        else:
            self._timers.append(timer)
        return timer

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        self._tool_threads.update(tool_threads.get(set()).copy())
        return future

    def _is_pending(self, timer: asyncio.TimerHandle) -> bool:
        return timer.when() > self._now and not timer.cancelled()

    def _select(self, select: Callable[[float], list[Any]], has_work: bool) -> list[Any]:
        if has_work or not self._patience:
            events = select(0)
        else:
            began = time.perf_counter()
            events, self._patience = select(self._patience), 0
            self.waited += time.perf_counter() - began
        if self.must_stop or not (has_work or events):
            self.stop()
        return events
