"""Redis's clock, carried forward by this machine's steady one, so that wall clocks do not matter."""

import math
import time
from collections.abc import Callable


def _steady_ms() -> float:
    return time.monotonic() * 1000


class Clock:
    """Never ahead of Redis, and behind it by at most one answer's way back."""

    def __init__(self) -> None:
        self._offset = -math.inf

    def now_ms(self) -> int:
        return math.floor(_steady_ms() + self._offset)

    def observe(self, redis_ms: int, *, asked_at: float) -> None:
        """`asked_at`: `time.monotonic()` before the request."""
        least, most = redis_ms - _steady_ms(), redis_ms + 1 - asked_at * 1000
        # It goes back only if Redis's did, and not because an answer was slow.
        self._offset = max(least, self._offset) if self._offset <= most else least

    def read(self, ask: Callable[[], int]) -> int:
        asked_at = time.monotonic()
        self.observe(now_ms := ask(), asked_at=asked_at)
        return now_ms
