"""What a soak was asked for, and the measures that follow from it."""

import hashlib
from dataclasses import astuple, dataclass
from typing import Literal

DEFAULT_SCENARIO = "hibernate.testing.soak.load.scripts:scenario"
LEAST_DAYS, MOST_DAYS, MOST_AGENTS = 0.0001, 366, 10_000
LEASE_SECONDS = 1.0  # Every freeze and unknown outcome is waited out in real time.
SAMPLES = 84
DAY_MS = 86_400_000
OVERTIME_MS = 2 * DAY_MS  # For agents to finish in, always skipped.
SPREAD_SECONDS = 60  # Of the wakes after a night.


@dataclass(frozen=True)
class Options:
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
        """Long enough for several samples, at one of which an ended agent's result is read."""
        return max(self.span_ms / 1000 / 7, 3600)

    @property
    def name(self) -> str:
        """The same for the same command, so that giving it again resumes."""
        return f"seed-{self.seed}-{hashlib.sha256(ascii(astuple(self)).encode()).hexdigest()[:8]}"
