"""Report what an erasure has found: what it removes, and what it leaves."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from hibernate.control.erasure.erase import read_even_if_damaged
from hibernate.control.erasure.nightly_rules import MatchedRule
from hibernate.control.erasure.notes import NotesFound
from hibernate.control.erasure.plan import HOLDS_OTHERS, Plan
from hibernate.control.erasure.search import Searched
from hibernate.model.head import Summary
from hibernate.redact.subject import Match
from hibernate.storage.backend import Backend
from hibernate.storage.records.earlier import shown_summary
from hibernate.text import counted

_KEYS_SHOWN = 20


class Row(NamedTuple):
    """One line of the report: an agent, a namespace of notes or a nightly rule."""

    ref: str
    id: str | None  # Redacted. For notes, the namespace.
    agent: str | None
    state: str
    reason: str | None = None

    def __str__(self) -> str:
        reason = self.reason and f"({self.reason})"
        return "  " + "  ".join(filter(None, (self.ref, self.state, self.agent, self.id, reason)))


def describe(backend: Backend, ref: str, reason: str | None = None) -> Row:
    """Return the row for an agent, even if it is damaged or already erased."""
    found, etag = read_even_if_damaged(backend.agent(ref))
    if isinstance(found, Summary):
        return Row(
            ref, shown_summary(found).id, found.agent, "stored" if found.is_log else found.state, reason
        )
    if found is None:
        return Row(ref, None, None, "damaged" if etag else "never started", reason)
    id, agent = (shown_summary(found.summary).id, found.summary.agent) if found.summary else (None, None)
    return Row(ref, id, agent, found.fate, reason)


@dataclass
class Report:
    """What an erasure removes, and what it leaves."""

    agents: list[Row] = field(default_factory=list)
    notes: list[NotesFound] = field(default_factory=list)
    rules: list[Row] = field(default_factory=list)
    left: list[Row] = field(default_factory=list)  # Descendants that stay without --children.
    possible: list[Row] = field(default_factory=list)  # Matches that may be someone else's.
    shared: list[Row] = field(default_factory=list)  # Matches that also hold other people's data.
    unsearched: list[Row] = field(default_factory=list)  # Those that could not be read.
    searched: Searched | None = None  # None unless a subject was searched for.
    namespaces: int = 0  # How many namespaces of notes were searched.

    @classmethod
    def of(
        cls, backend: Backend, plan: Plan, notes: list[NotesFound], rules: Sequence[MatchedRule] = ()
    ) -> "Report":
        """Build the report for a plan, and for the notes and nightly rules that matched."""
        agents, left = ([describe(backend, ref) for ref in refs] for refs in (plan.erase, plan.detached))
        possible, shared, unsearched = (
            [describe(backend, *pair) for pair in reasons.items()]
            for reasons in (plan.possible, plan.shared, plan.unsearched)
        )
        for held in notes:
            if held.possible:
                possible.append(_row_of(held, f"{list_keys(held.possible)}: {held.match.reason}"))
            if held.shared:
                shared.append(_row_of(held, f"{list_keys(held.shared)}: {HOLDS_OTHERS}"))
            if held.damaged and not held.whole:
                unsearched.append(_row_of(held, f"notes/{held.ref}/ is damaged"))
        removed: list[Row] = []
        for id, ref, match in rules:
            row = Row(ref, id, None, "nightly rule", None if match is Match.CERTAIN else match.reason)
            (possible if row.reason else removed).append(row)
        return cls(
            agents, [held for held in notes if held.changes], removed, left, possible, shared, unsearched
        )

    @property
    def changes(self) -> bool:
        """True if there is anything to erase."""
        return bool(self.agents or self.notes or self.rules)

    def in_words(self) -> str:
        """Count what is to be erased, as in `2 agents and 1 note`."""
        counts = [
            (len(self.agents), "agent", None),
            (sum(len(held.keys) for held in self.notes), "note", None),
            (sum(len(held.sources) for held in self.notes), "note's source", "notes' sources"),
            (sum(held.damaged for held in self.notes), "damaged namespace", None),
            (len(self.rules), "nightly rule", None),
        ]
        return " and ".join(counted(*count) for count in counts if count[0])

    def refs_left(self) -> set[str]:
        """Return the refs of the possible and the shared matches."""
        return {row.ref for row in (*self.possible, *self.shared)}

    def what_is_left(self) -> str:
        """Count what keeps the erasure from being complete, in words. The text is empty if nothing does."""
        counts = [
            (len(self.possible), "possible match", "possible matches"),
            (len(self.shared), "shared match", "shared matches"),
            (len(self.unsearched), "that could not be searched", "that could not be searched"),
        ]
        return ", ".join(counted(*count) for count in counts if count[0])

    def to_json(self) -> dict[str, Any]:
        names = ("agents", "rules", "left", "possible", "shared", "unsearched")
        shown = ("ref", "namespace", "whole", "keys", "sources", "damaged")
        return {
            "complete": not self.what_is_left(),
            **{name: [row._asdict() for row in getattr(self, name)] for name in names},
            "notes": [{name: getattr(held, name) for name in shown} for held in self.notes],
            "searched": self.searched and asdict(self.searched) | {"namespaces": self.namespaces},
        }


def _row_of(held: NotesFound, reason: str) -> Row:
    return Row(held.ref, held.namespace, None, "notes", reason)


def list_keys(keys: list[str]) -> str:
    more = f" and {len(keys) - _KEYS_SHOWN:,} more" if len(keys) > _KEYS_SHOWN else ""
    return ", ".join(keys[:_KEYS_SHOWN]) + more
