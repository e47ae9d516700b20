"""The twins of asyncio's functions that only block: sleeps, `wait`, `as_completed`, locks and queues."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, Self

from hibernate.tasks.cancellation import cancels_seen_by_task
from hibernate.tasks.loaded import by_number
from hibernate.tasks.task import AgentTask, Leaf, TaskTable
from hibernate.tasks.timers import SavedTimer, Timer, Timers
from hibernate.tasks.tracker import current_tracker

# By the name that a snapshot stores.
BLOCKING: dict[str, Callable[..., Coroutine[Any, Any, Any]]] = {
    "Lock.acquire": asyncio.Lock.acquire,
    "Semaphore.acquire": asyncio.Semaphore.acquire,
    "enter": asyncio.Lock.__aenter__,
    "Event.wait": asyncio.Event.wait,
    "Queue.get": asyncio.Queue.get,
    "Queue.put": asyncio.Queue.put,
    "Queue.join": asyncio.Queue.join,
}
_ACQUIRING = ("Lock.acquire", "Semaphore.acquire", "enter")


def _timer(
    when: float | SavedTimer | None, callback: Callable[[], object], *, is_timeout: bool
) -> Timer | None:
    """Start a timer of so many seconds, or go on with a saved one."""
    tracker = current_tracker()
    assert tracker is not None
    if isinstance(when, SavedTimer):
        return tracker.deadlines.restore(when, callback)
    if when is None:
        return None
    return tracker.deadlines.start(tracker.loop.time() + when, callback, is_timeout=is_timeout)


class Blocked(Leaf):
    """A call of asyncio's own that blocks on a lock, a semaphore, an event or a queue."""

    waits_for = "lock"

    def __init__(self, name: str, on: object, *arguments: object) -> None:
        self.__qualname__, self.on, self._arguments = name, on, arguments

    def begin(self) -> Coroutine[Any, Any, Any]:
        self.can_be_told = self.__qualname__ not in _ACQUIRING
        self.cancels_seen = cancels_seen_by_task()
        return BLOCKING[self.__qualname__](self.on, *self._arguments)

    def saved(self, table: TaskTable) -> tuple[Any, ...]:
        return self.__qualname__, self.on, *self._arguments


class Notified(Leaf):
    """The part of `Condition.wait` in which it does not hold the lock."""

    waits_for = "lock"

    def __init__(self, condition: Any) -> None:
        super().__init__()
        self.on: Any = condition

    async def begin(self) -> None:
        self.cancels_seen = cancels_seen_by_task()
        # This raises if the condition is another loop's, whose `notify` could not wake this one.
        self.on._waiters.append(waiter := self.on._get_loop().create_future())
        try:
            await waiter
        finally:
            self.on._waiters.remove(waiter)

    def saved(self, table: TaskTable) -> tuple[Any, ...]:
        return (self.on,)


class Emptied(Leaf):
    """A wait until a task group has no task left."""

    def __init__(self, group: Any) -> None:
        super().__init__()
        self._group = group

    async def begin(self) -> None:
        waiter = self._group._on_completed_fut = asyncio.get_running_loop().create_future()
        try:
            await waiter
        finally:
            self._group._on_completed_fut = None

    def saved(self, table: TaskTable) -> tuple[Any, ...]:
        return (self._group,)


class NextTurn(Leaf):
    """`asyncio.sleep(0)`."""

    waits_for = "timer"

    def __init__(self, result: object) -> None:
        self.__qualname__, self._result = "sleep", result

    def begin(self) -> Coroutine[Any, Any, Any]:
        return asyncio.sleep(0, self._result)

    def saved(self, table: TaskTable) -> tuple[Any, ...]:
        return (self._result,)


class _Timed(Leaf):
    """A wait that a timer can end."""

    _timer: Timer | None = None
    _waiter: asyncio.Future[None]

    async def _block(self, when: float | SavedTimer | None, *, is_timeout: bool) -> None:
        self._waiter = asyncio.get_running_loop().create_future()
        self._timer = _timer(when, self._end, is_timeout=is_timeout)
        try:
            await self._waiter
        finally:
            if self._timer:
                self._timer.cancel()

    def _end(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._waiter.done():
            self._waiter.set_result(None)


class Sleep(_Timed):
    """`asyncio.sleep`."""

    waits_for = "timer"

    def __init__(self, when: float | SavedTimer, result: object) -> None:
        self.__qualname__, self._when, self._result = "sleep", when, result

    async def begin(self) -> Any:
        self.cancels_seen = cancels_seen_by_task()
        await self._block(self._when, is_timeout=False)
        return self._result

    def saved(self, table: TaskTable) -> tuple[Any, ...]:
        assert self._timer is not None
        return self._timer.saved, self._result


class Wait(_Timed):
    """`asyncio.wait`."""

    task: asyncio.Task[Any] | None = None  # The one that waits.
    _listed: object = None

    def __init__(
        self, futures: Sequence[Any], timeout: float | SavedTimer | None, until: str, has_begun: bool = False
    ) -> None:
        self.__qualname__, self._futures, self._timeout = "wait", futures, timeout
        self._until, self._has_begun = until, has_begun

    async def begin(self) -> tuple[set[Any], set[Any]]:
        self.task = asyncio.current_task()
        watched = [one for one in self._futures if not (self._has_begun and one.done())]
        self._left = len(watched)
        for future in watched:
            future.add_done_callback(self.note_done)
        try:
            await self._block(self._timeout, is_timeout=True)
        finally:
            self.task = None
            for future in watched:
                # On a parked task that has ended, even this would cost a new page.
                if not future.done():
                    future.remove_done_callback(self.note_done)
        done = {future for future in self._futures if future.done()}
        for future in done:
            if type(future) is AgentTask:
                future.note_awaited()
        return done, set(self._futures) - done

    def note_done(self, future: asyncio.Future[Any]) -> None:
        self._left -= 1
        has_failed = self._until == asyncio.FIRST_EXCEPTION and not future.cancelled() and future.exception()
        if self._left <= 0 or self._until == asyncio.FIRST_COMPLETED or has_failed not in (False, None):
            self._end()

    def saved(self, table: TaskTable) -> tuple[Any, ...]:
        self._listed = self._listed or by_number(table, self._futures)
        return self._listed, self._timer and self._timer.saved, self._until, True


class AsCompleted:
    """`asyncio.as_completed`. Each of its futures refers to it, by a callback, and not the other way."""

    timer: Timer | None = None

    def __init__(self, awaitables: Iterable[Any], timeout: float | None) -> None:
        self._given: tuple[Iterable[Any], float | None] | None = awaitables, timeout  # Until it begins.
        self._left = self._unfinished = 0  # How many it has yet to give, and how many have not ended.
        self._ended: deque[Any] = deque()  # It has None for each that timed out.
        self._others: list[Any] = []  # Those that are no task of the agent's, which a snapshot has to see.
        self._waiters: deque[asyncio.Future[None]] = deque()

    def start(self) -> None:
        """Make the tasks, unless that has been done."""
        if self._given:
            (fs, timeout), self._given = self._given, None
            futures = [asyncio.ensure_future(one) for one in dict.fromkeys(fs)]
            self._left = self._unfinished = len(futures)
            self._others = [future for future in futures if type(future) is not AgentTask]
            for future in futures:
                future.add_done_callback(self.note_done)
            self.timer = _timer(timeout if futures else None, self._time_out, is_timeout=True)

    def note_done(self, future: Any) -> None:
        if self._unfinished:
            self._unfinished -= 1
            self._ended.append(future)
            self._wake_next()
            if self.timer and not self._unfinished:
                self.timer.cancel()

    def _time_out(self) -> None:
        for _ in range(self._unfinished):
            self.note_done(None)

    def _wake_next(self) -> None:
        while self._waiters and (waiter := self._waiters.popleft()):
            if not waiter.done():
                waiter.set_result(None)
                return

    async def next_ended(self) -> Any:
        """Return the next future that has ended, or raise `TimeoutError`."""
        while not self._ended:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            try:
                await waiter
            except BaseException:
                with contextlib.suppress(ValueError):
                    self._waiters.remove(waiter)
                if self._ended:
                    self._wake_next()
                raise
        if (future := self._ended.popleft()) is None:
            raise TimeoutError
        return future

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> "NextEnded":
        return self._take(StopIteration, gives_result=True)

    def __anext__(self) -> "NextEnded":
        return self._take(StopAsyncIteration, gives_result=False)

    def _take(self, stop: type[Exception], *, gives_result: bool) -> "NextEnded":
        self.start()
        if not self._left:
            raise stop
        self._left -= 1
        return NextEnded(self, gives_result)

    def saved(self) -> tuple[Any, ...]:
        timer = self.timer.saved if self.timer and not self.timer.cancelled() else None
        return self._given, self._left, self._unfinished, list(self._ended), self._others, timer

    def restore(self, saved: tuple[Any, ...], timers: Timers) -> None:
        self._given, self._left, self._unfinished, ended, self._others, timer = saved
        self._ended, self._waiters = deque(ended), deque()
        self.timer = timer and timers.restore(timer, self._time_out)


class NextEnded(Leaf):
    """One item of `as_completed`."""

    def __init__(self, source: AsCompleted, gives_result: bool) -> None:
        super().__init__()
        self._arguments = source, gives_result

    async def begin(self) -> Any:
        source, gives_result = self._arguments
        future = await source.next_ended()
        if type(future) is AgentTask:
            future.note_awaited()
        return future.result() if gives_result else future

    def saved(self, table: TaskTable) -> tuple[Any, ...]:
        return self._arguments

    def recipe(self) -> tuple[Any, ...]:
        return NextEnded, self._arguments
