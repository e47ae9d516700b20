"""The options of a soak, and the constants that its parts share."""

import hashlib
from dataclasses import astuple, dataclass
from typing import Literal

DEFAULT_SCENARIO = "hibernate.testing.soak.load.scripts:scenario"
LEAST_DAYS, MOST_DAYS, MOST_AGENTS = 0.0001, 366, 10_000
LEASE_SECONDS = 1.0  # Every freeze and unknown outcome is waited out in real time.
SAMPLES = 84
DAY_MS = 86_400_000
OVERTIME_MS = 2 * DAY_MS  # Agents get this long after the end to finish. It is always skipped.
SPREAD_SECONDS = 60  # The wakes after a night are spread over this long.


@dataclass(frozen=True)
class Options:
    """The options that decide what a soak does."""

    days: float
    agents: int
    seed: int
    real_time: bool
    scenario: str
    store: Literal["minio", "folder"]

    @property
    def span_ms(self) -> int:
        return round(self.days * DAY_MS)

    @property
    def expire_seconds(self) -> float:
        """How long an ended agent is kept. It spans several samples, at one of which its result is read."""
        return max(self.span_ms / 1000 / 7, 3600)

    @property
    def name(self) -> str:
        """The name of the soak's folder. It is the same for the same options, so that a soak can resume."""
        return f"seed-{self.seed}-{hashlib.sha256(ascii(astuple(self)).encode()).hexdigest()[:8]}"
