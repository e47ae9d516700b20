"""What happened at the boundaries since the last snapshot, where there was no stack to save."""

import pickle
from collections import Counter, OrderedDict
from typing import NamedTuple

from hibernate.runtime.working_copy import WorkingCopy


class Entry(NamedTuple):
    slot: str
    name: str
    outcome: bytes | None  # None if the agent cancelled the boundary.
    binding: bool  # An effect was made or a signal was taken, so a replay has to come back for it.
    changed_to: str | None = None  # The arguments' fingerprint afterwards, if they changed during the call.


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
        self._open = {*manifest.calls, *manifest.waits}
        done = (slot for slot, entry in self._ended.items() if entry.outcome is not None)
        self.undelivered = OrderedDict((slot, rank) for rank, slot in enumerate(done))
        self.unclaimed_effects = {slot: entry.name for slot, entry in self._ended.items() if entry.binding}
        self.unclaimed_effects |= {
            slot: call.tool for slot, call in manifest.calls.items() if call.effect != "read" and call.attempt
        }

    @classmethod
    async def load(cls, copy: WorkingCopy) -> "Journal":
        chunks = [await copy.read(chunk) for chunk in copy.manifest.journal]
        return cls(copy, [[Entry(*fields) for fields in pickle.loads(chunk)] for chunk in chunks])

    @property
    def replaying(self) -> bool:
        return bool(self._ended or self._open)

    def next_slot(self, fingerprint: str) -> str:
        return f"{fingerprint}.{self._occurrences[fingerprint]}"

    def knows(self, slot: str) -> bool:
        return slot in self._ended or slot in self._open

    def claim(self, slot: str) -> Entry | None:
        """How the boundary ended, if it has."""
        self._occurrences[slot.partition(".")[0]] += 1
        self._open.discard(slot)
        self.unclaimed_effects.pop(slot, None)
        return self._ended.pop(slot, None)

    def add(self, entry: Entry) -> None:
        # Segments merge like the digits of a binary counter, so n entries need only log n chunks.
        listed = self._copy.manifest.journal
        entries = [entry]
        while self._segments and len(self._segments[-1]) <= len(entries):
            entries = self._segments.pop() + entries
            listed.pop()
        self._segments.append(entries)
        chunk = self._copy.add("journal", pickle.dumps([tuple(entry) for entry in entries], protocol=5))
        listed.append(chunk)

    def clear(self) -> None:
        """A new snapshot holds all that the journal did."""
        manifest = self._copy.manifest
        manifest.journal, manifest.calls, manifest.waits = [], {}, {}
        for collection in (self._segments, self._occurrences, self._ended, self._open, self.undelivered):
            collection.clear()
