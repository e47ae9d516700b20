"""What happened at the boundaries since the last snapshot, where there was no stack to save."""

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.snapshot.chunks import read_all
from hibernate.snapshot.parcels import Parcel, bundle, unbundle

_LONGEST_SEGMENT = 256
_SEGMENTS_AT_ONCE = 16


class Entry(NamedTuple):
    slot: str
    name: str
    outcome: Parcel | None  # None if the agent cancelled the boundary.
    binding: bool  # An effect was made or a signal was taken, so a replay has to come back for it.
    changed_to: str | None = None  # The arguments' fingerprint afterwards, if they changed during the call.


class Part(NamedTuple):
    """A task that a framework may skip on waking, or begin again at any time. See parts.py."""

    name: str  # With no "." or "@".
    run: object  # Another object each time that the task begins.


find_part: ContextVar[Callable[[], Part | None]] = ContextVar("hibernate_find_part", default=lambda: None)
current_journal: "ContextVar[Journal]" = ContextVar("hibernate_journal")


class Journal:
    """A boundary's slot is the fingerprint of its request, and how many like it came before."""

    def __init__(self, copy: WorkingCopy, segments: list[list[Entry]]) -> None:
        self._copy = copy
        self._segments = segments
        self._occurrences: Counter[str] = Counter()
        manifest = copy.manifest
        # What earlier wakes left, until this one comes to it. In the order in which they ended.
        self._ended: dict[str, Entry] = {}
        for entry in (entry for segment in segments for entry in segment):
            self._ended.pop(entry.slot, None)
            self._ended[entry.slot] = entry
        for slot in manifest.again:
            self._ended.pop(slot, None)
        self._parts: dict[str, dict[str, Entry]] = {}  # These are expected only once their task begins.
        self._runs: dict[str, object] = {}
        for slot in [slot for slot in self._ended if "@" in slot]:
            self._add_to_part(self._ended.pop(slot))
        self._unrecorded = sum(map(len, segments))
        self._open = {*manifest.calls, *manifest.waits, *manifest.again}
        done = (slot for slot, entry in self._ended.items() if entry.outcome is not None)
        self.undelivered = OrderedDict((slot, rank) for rank, slot in enumerate(done))
        self.unclaimed_effects = {slot: entry.name for slot, entry in self._ended.items() if entry.binding}
        calls = {slot: manifest.raised.get(slot) for slot in manifest.again} | manifest.calls
        self.unclaimed_effects |= {
            slot: call.tool for slot, call in calls.items() if call and call.is_binding
        }

    @classmethod
    def load(cls, copy: WorkingCopy) -> "Journal":
        """Blocks."""
        segments = []
        for content in read_all(list(map(copy.chunks.ref, copy.manifest.journal)), at_once=_SEGMENTS_AT_ONCE):
            parcels, rows = unbundle(content)
            outcomes = iter(parcels)
            segments.append(
                [
                    Entry(slot, name, next(outcomes) if ended else None, *rest)
                    for slot, name, ended, *rest in rows
                ]
            )
        return cls(copy, segments)

    @property
    def replaying(self) -> bool:
        return bool(self._ended or self._open)

    def next_slot(self, fingerprint: str) -> str:
        if part := find_part.get()():
            fingerprint = f"{fingerprint}@{part.name}"
            if self._runs.get(part.name) is not part.run:
                self._runs[part.name] = part.run
                self._expect(part.name)
        return f"{fingerprint}.{self._occurrences[fingerprint]}"

    def has_part(self, name: str) -> bool:
        return any(entry.outcome for entry in self._parts.get(name, {}).values())

    def insist_on(self, is_lost: Callable[[str], bool]) -> None:
        """For parts whose tasks would come back under other names. The run stops before another effect."""
        for name in filter(is_lost, self._parts):
            self._expect(name)

    def _expect(self, name: str) -> None:
        for slot, entry in self._parts.get(name, {}).items():
            self._occurrences.pop(slot.partition(".")[0], None)
            if entry.outcome:
                self._ended[slot] = entry
            if entry.binding:
                self.unclaimed_effects[slot] = entry.name

    def _add_to_part(self, entry: Entry) -> None:
        if name := entry.slot.partition("@")[2].partition(".")[0]:
            self._parts.setdefault(name, {})[entry.slot] = entry

    def knows(self, slot: str) -> bool:
        return slot in self._ended or slot in self._open

    def claim(self, slot: str) -> Entry | None:
        """How the boundary ended, if it has."""
        self._occurrences[slot.partition(".")[0]] += 1
        self._open.discard(slot)
        self.unclaimed_effects.pop(slot, None)
        return self._ended.pop(slot, None)

    def add(self, entry: Entry) -> None:
        # Segments merge like the digits of a binary counter, so many entries need few chunks.
        listed = self._copy.manifest.journal
        entries = [entry]
        self._unrecorded += 1
        self._add_to_part(entry)
        while self._segments and len(self._segments[-1]) <= len(entries) < _LONGEST_SEGMENT:
            entries = self._segments.pop() + entries
            listed.pop()
        self._segments.append(entries)
        rows = [(slot, name, outcome is not None, *rest) for slot, name, outcome, *rest in entries]
        segment = bundle("journal", (entry.outcome for entry in entries if entry.outcome), rows)
        listed.append(self._copy.chunks.keep(segment))

    def take_for_record(self, at_least: int) -> list[tuple[str, Parcel]]:
        """The newest outcomes, with all those that no record of this wake has seen."""
        newest = itertools.chain.from_iterable(map(reversed, reversed(self._segments)))
        entries = list(itertools.islice(newest, max(self._unrecorded, at_least)))
        self._unrecorded = 0
        return [(entry.name, entry.outcome) for entry in reversed(entries) if entry.outcome]

    def clear(self) -> None:
        """A new snapshot holds all that the journal did."""
        manifest = self._copy.manifest
        manifest.journal, manifest.calls, manifest.waits = [], {}, {}
        manifest.raised, manifest.again = {}, []
        for collection in (self._segments, self._occurrences, self._ended, self._open, self.undelivered):
            collection.clear()
        self._parts, self._runs = {}, {}
