"""Redis's clock, carried forward by this machine's steady one, so that wall clocks do not matter."""

import math
import time
from collections.abc import Callable

_MOST_DOUBT_MS = 20  # How far apart the lowest and the highest estimate may be.
_FRESH_MS = 2500  # For how long a reading of Redis's time is trusted.
_DRIFT_MS = 2  # How far the two machines' clocks may drift apart in that time.


def _steady_ms() -> float:
    return time.monotonic() * 1000


class Clock:
    """A worker's estimate of Redis's time, which each reply about a lease corrects."""

    def __init__(self) -> None:
        self._offset = self._asked_at = -math.inf
        # The latest reading: when it was made, the highest offset that it allows, and the wall clock's.
        self._latest = -math.inf, 0.0, 0.0

    def now_ms(self) -> int:
        """Return a time that is never ahead of Redis's, and behind it by at most one reply's delay."""
        return math.floor(_steady_ms() + self._offset)

    def at_most_ms(self) -> int | None:
        """Return a time that is never behind Redis's, or None if that is in doubt, as after a suspend."""
        (observed, most, wall_offset), steady = self._latest, _steady_ms()
        is_sure = steady - observed < _FRESH_MS and abs(time.time() * 1000 - steady - wall_offset) < 1
        return (
            math.ceil(steady + most) + _DRIFT_MS if is_sure and most - self._offset < _MOST_DOUBT_MS else None
        )

    def observe(self, redis_ms: int, *, asked_at: float) -> None:
        """Correct the estimate with a time from Redis, which was asked for at this `time.monotonic()`."""
        steady = _steady_ms()
        least, most = redis_ms - steady, redis_ms + 1 - asked_at * 1000
        if asked_at < self._asked_at and most < self._offset:
            return  # Redis's clock jumped ahead, as a later request has already shown.
        self._asked_at = max(asked_at, self._asked_at)
        # It goes back only if Redis's did, and not because an answer was slow.
        self._offset = max(least, self._offset) if self._offset <= most else least
        self._latest = steady, most, time.time() * 1000 - steady

    def read(self, ask: Callable[[], int]) -> int:
        """Call `ask` for Redis's time, correct the estimate with it, and return it."""
        asked_at = time.monotonic()
        self.observe(now_ms := ask(), asked_at=asked_at)
        return now_ms
