"""Exponential back-off."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

_MAX_STEPS = 200  # Far past any `longest`, and short of a float's overflow.


class Backoff(NamedTuple):
    """Pauses that grow by `factor` from `first` up to `longest`, in any one unit."""

    first: float
    longest: float = math.inf
    factor: float = 2

    def pause(self, earlier_pauses: int) -> float:
        """Return the length of the pause that follows this many others."""
        return min(self.first * self.factor ** min(earlier_pauses, _MAX_STEPS), self.longest)

    def pauses(self) -> Iterator[float]:
        """Yield each pause in turn, without end."""
        return map(self.pause, itertools.count())
