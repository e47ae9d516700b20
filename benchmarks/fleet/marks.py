"""Read the marks by which agents tell the benchmark where they are, in a ledger that is never synced."""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hibernate.testing.harness.ledger import Ledger

_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 120


class Mark(NamedTuple):
    number: int  # The agent's.
    at: float
    pid: int


class Stalled(Exception):
    """The agents have stopped making progress."""


class Marks:
    """The benchmark's reader of the marks."""

    def __init__(self, path: Path, check_alive: Callable[[], None]) -> None:
        path.touch()
        self.path, self._check_alive, self._ledger = path, check_alive, Ledger(path)
        self._found: dict[str, list[Mark]] = defaultdict(list)

    def of(self, kind: str) -> list[Mark]:
        """Return all the marks of this kind since the last `clear`."""
        for entry in self._ledger.read_new():
            self._found[entry["kind"]].append(Mark(entry["number"], entry["at"], entry["pid"]))
        return self._found[kind]

    def clear(self, *kinds: str) -> None:
        """Forget the marks of these kinds, or of all."""
        self.of("")
        for kind in kinds or list(self._found):
            self._found[kind] = []

    def wait(self, kind: str, agents: int = 1) -> list[Mark]:
        """Wait until that many agents have made such a mark, and return the first of each, oldest first."""
        firsts: dict[int, Mark] = {}
        read, give_up = 0, time.monotonic() + _PATIENCE_SECONDS
        while True:
            for one in self.of(kind)[read:]:
                firsts.setdefault(one.number, one)
                read, give_up = read + 1, time.monotonic() + _PATIENCE_SECONDS
            if len(firsts) >= agents:
                return sorted(firsts.values(), key=lambda one: one.at)
            if time.monotonic() > give_up:
                raise Stalled(f"Only {len(firsts)} of {agents} agents reached {kind!r}.")
            self._check_alive()
            time.sleep(_POLL_SECONDS)

    def agents(self, kind: str) -> int:
        """Count the agents that have made such a mark."""
        return len({one.number for one in self.of(kind)})

    def repeats(self, kind: str) -> int:
        """Count the marks of this kind that were not their agent's first."""
        return len(self.of(kind)) - self.agents(kind)
