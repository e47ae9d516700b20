"""The deadlines of an agent's `asyncio.sleep` and timeouts. Each is saved as a time on Redis's clock."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import NamedTuple

_NEVER_SECONDS = 100 * 365 * 86400


class SavedTimer(NamedTuple):
    number: int
    deadline_ms: int | None  # None if it never fires.
    length_ms: int
    is_timeout: bool  # Otherwise it is a sleep.


def slot_of(timer: SavedTimer) -> str:
    """Return the slot under which the journal has the firing of a saved timer."""
    return f"timer {timer.number}"


class Timer:
    """One deadline. It has the methods of asyncio's `TimerHandle` that a timeout uses."""

    is_saved = False  # The latest snapshot has it.

    def __init__(
        self,
        timers: "Timers",
        saved: SavedTimer,
        when: float,
        callback: Callable[[], object],
        context: Context,
    ) -> None:
        self._timers, self.saved, self._when = timers, saved, when
        self._work: tuple[Context, Callable[[], object]] | None = context, callback
        self._handle: asyncio.TimerHandle | None = None

    def when(self) -> float:
        return self._when

    def cancelled(self) -> bool:
        return self._work is None

    def cancel(self) -> None:
        self._timers.live.pop(self.saved.number, None)
        self._work = None
        if self._handle:
            self._handle.cancel()

    def arm(self) -> None:
        """Have the loop fire it when it is due."""
        if self._work and not self._handle:
            self._handle = self._timers.loop.call_at(self._when, self.fire, context=Context())

    def fire(self) -> None:
        if work := self._work:
            self.cancel()
            self._timers.on_fire(self)
            work[0].run(work[1])


class Timers:
    """The deadlines of one agent."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.live: dict[int, Timer] = {}
        self.count = 0  # The next timer's number.
        self.now_ms: Callable[[], int] = lambda: 0  # It is never ahead of Redis's clock,
        self.at_most_ms: Callable[[], int] = lambda: 0  # and this is never behind it.
        self.on_fire: Callable[[Timer], None] = lambda timer: None
        # It tells whether a timeout that has passed starts again, as it does after a rollback.
        self.starts_again: Callable[[SavedTimer], bool] = lambda saved: False

    def start(
        self,
        when: float,
        callback: Callable[[], object],
        context: Context | None = None,
        *,
        is_timeout: bool = True,
    ) -> Timer:
        """Call back at this time on the loop's clock."""
        seconds = max(when - self.loop.time(), 0)
        length_ms = math.ceil(round(min(seconds, _NEVER_SECONDS) * 1000, 2))
        deadline_ms = self.at_most_ms() + length_ms if seconds < _NEVER_SECONDS else None
        saved = SavedTimer(self.count, deadline_ms, length_ms, is_timeout)
        self.count += 1
        timer = self.live[saved.number] = Timer(self, saved, when, callback, context or copy_context())
        timer.arm()
        return timer

    def restore(self, saved: SavedTimer, callback: Callable[[], object]) -> Timer:
        """Return a saved timer, not yet armed, since those that are overdue have to fire in their order."""
        has_passed = saved.deadline_ms is not None and saved.deadline_ms <= self.now_ms()
        if saved.is_timeout and has_passed and self.starts_again(saved):
            saved = saved._replace(deadline_ms=self.at_most_ms() + saved.length_ms)
        timer = self.live[saved.number] = Timer(
            self, saved, self.to_loop_time(saved.deadline_ms), callback, copy_context()
        )
        timer.is_saved = True
        return timer

    def to_loop_time(self, at_ms: int | None) -> float:
        return math.inf if at_ms is None else self.loop.time() + (at_ms - self.now_ms()) / 1000

    def to_ms(self, when: float) -> int | None:
        seconds = when - self.loop.time()
        return self.at_most_ms() + round(seconds * 1000) if abs(seconds) < _NEVER_SECONDS else None

    def next_ms(self) -> int | None:
        """Return the earliest deadline, if there is one."""
        deadlines = (timer.saved.deadline_ms for timer in self.live.values())
        return min((at_ms for at_ms in deadlines if at_ms is not None), default=None)
