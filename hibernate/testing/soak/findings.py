"""The evidence that the checkers read, and the findings that they return."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hibernate.model.manifest import ENDED
from hibernate.testing.harness.ledger import Entry
from hibernate.testing.soak.evidence import Evidence
from hibernate.testing.soak.options import DAY_MS
from hibernate.testing.soak.run import Plan


class ByCase(NamedTuple):
    """Some of a run's ledgers, grouped by case."""

    ledger: dict[int, list[Entry]]
    sent: dict[int, list[Entry]]
    timers: dict[int, list[Entry]]
    children: dict[int, list[Entry]]


@dataclass
class RunEvidence:
    """All the evidence of one run."""

    name: str
    plan: Plan
    folder: Path

    def __post_init__(self) -> None:
        evidence = Evidence(self.folder)
        self.ledger, self.sent, self.timers = (
            evidence.ledger.read(),
            evidence.sent.read(),
            evidence.timers.read(),
        )
        self.steps, self.samples = evidence.steps.read(), evidence.samples.read()
        self.leaks, self.faults, self.troubles = (
            evidence.leaks.read(),
            evidence.faults.read(),
            evidence.troubles.read(),
        )
        self.outcomes: dict[int, Entry] = {one["case"]: one for one in evidence.outcomes.read()}
        self.children: list[Entry] = list({one["agent"]: one for one in evidence.children.read()}.values())
        self.awaited = {one["child"] for one in evidence.awaited.read()}

    @cached_property
    def first_wakes(self) -> list[Entry]:
        """Each timer's earliest entry. Plain code runs again after a crash, so a timer may have two."""
        earliest_last = sorted(self.timers, key=lambda timer: -timer["woke_ms"])
        return list({(timer["agent"], timer["due_ms"]): timer for timer in earliest_last}.values())

    @cached_property
    def ended(self) -> set[int]:
        """The numbers of the cases whose agents have ended."""
        return {case for case, outcome in self.outcomes.items() if outcome["state"] in ENDED}

    @cached_property
    def by_case(self) -> ByCase:
        return ByCase(*map(_by_case, (self.ledger, self.sent, self.first_wakes, self.children)))

    def day(self, at_ms: float) -> float:
        """Convert a time to days since the run began."""
        return (at_ms - self.plan.origin_ms) / DAY_MS

    def between(self, entries: list[Entry], start: float, end: float) -> Iterator[Entry]:
        """Return the entries from a part of the soak, which runs from 0 to 1."""
        days = self.plan.options.days
        return (entry for entry in entries if start * days <= self.day(entry["at_ms"]) <= end * days)


class Breach(NamedTuple):
    """A broken promise, with the case that shows it, if one does."""

    message: str
    case: int | None = None


class Finding(NamedTuple):
    """What one checker found in one run."""

    examined: int  # If none, the run gave nothing to judge by.
    breaches: list[Breach]


def _by_case(entries: list[Entry]) -> dict[int, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        found[entry["case"]].append(entry)
    return found
