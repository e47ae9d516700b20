"""A few numbers that all of a run's processes share through a mapped file: the clock, and the faults."""

import ctypes
import mmap
import time
from ctypes import c_bool, c_double, c_int64
from pathlib import Path

# A trap is a countdown, at whose end a worker kills or freezes itself at that point of its work.
TRAPS = (
    "kill_at_store",
    "kill_before_effect",
    "kill_after_effect",
    "freeze_at_store",
    "freeze_before_effect",
    "freeze_after_effect",
)

_LONGEST_SKIP_SECONDS = 2


class SharedState(ctypes.Structure):
    """The soak's clock and the faults in force, in memory that all of a run's processes share."""

    _fields_ = (
        # The soak's clock is the wall clock plus these seconds. They differ only during a skip.
        ("least_skipped", c_int64),
        ("most_skipped", c_int64),
        ("last_ms", c_int64),  # The soak's time when it last ran, to resume from.
        ("real_seconds", c_double),  # How long it has run, not counting its stops.
        ("skipped_to_ms", c_int64),  # Where the latest skip ended.
        ("redis_port", c_int64),  # 0 while Redis is down.
        ("redis_loss", c_double),  # The share of replies that are lost.
        ("store_loss", c_double),
        ("store_delay_seconds", c_double),
        ("store_is_down", c_bool),
        ("lost_replies", c_int64),
        *((trap, c_int64) for trap in TRAPS),
        ("kills_allowed", c_int64),  # Until the fleet is next idle.
    )
    least_skipped: int
    most_skipped: int
    real_seconds: float

    def now_ms(self) -> int:
        """Return the soak's time, never ahead of the clock that the product reads."""
        return time.time_ns() // 10**6 + 1000 * self.least_skipped

    def settled_ms(self) -> int:
        """Return the soak's time once any skip is over. During one, `now_ms` may be behind by all of it."""
        give_up = time.monotonic() + _LONGEST_SKIP_SECONDS  # The process that skips may have been killed.
        while self.least_skipped != self.most_skipped and time.monotonic() < give_up:
            time.sleep(0.001)
        return self.now_ms()

    def at_most_ms(self) -> int:
        """Return the soak's time, never behind the clock that the product reads."""
        return 1000 * self.most_skipped + time.time_ns() // 10**6 + 1

    def clear_faults(self) -> None:
        """End every lasting fault, and disarm every trap."""
        self.redis_loss = self.store_loss = self.store_delay_seconds = 0.0
        self.store_is_down = False
        for trap in TRAPS:
            setattr(self, trap, 0)


def open_shared_state(folder: Path) -> SharedState:
    """Map the file that holds the shared state of the run in this folder."""
    with open(folder / "board", "a+b") as file:
        file.truncate(ctypes.sizeof(SharedState))
        return SharedState.from_buffer(mmap.mmap(file.fileno(), 0))
