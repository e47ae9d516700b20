"""The seam by which a test environment takes the place of the workers and the wall clock."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Protocol


class Simulation(Protocol):
    """What code turns to instead of waiting for a worker, if its backend has one.

    The methods that wait yield pauses in seconds, for the caller to sleep through.
    """

    def now(self) -> datetime:
        """Return the virtual time, in UTC."""

    def until_ended(self, ref: str, seconds: float | None) -> Iterator[float]:
        """Run agents until this one has ended. Raise `ResultTimeout` if it does not end in that time."""

    def until_event(self, ref: str, after: str | None) -> Iterator[float]:
        """Run agents until this one has ended, or has an event after this cursor."""

    def until(self, ref: str, is_done: Callable[[], bool], seconds: float | None) -> Iterator[float]:
        """Run agents until this one has ended, `is_done()`, the time is up or nothing more is due."""

    def run(self, ref: str) -> str | None:
        """Run this agent and its children for `hibernate.run`. Return why one needs a person, if one does."""
