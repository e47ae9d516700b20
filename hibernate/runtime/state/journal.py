"""The journal: the outcomes of the boundaries since the last snapshot, where no stack could be saved."""

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TypeVar

from hibernate.capture.call_keys import CallKeys
from hibernate.model.manifest import Call
from hibernate.runtime.state.journal_entries import Entry, Segments
from hibernate.runtime.state.journal_times import Times
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.parcels import Parcel
from hibernate.tasks.paths import TaskPath, find_part

T = TypeVar("T")

_REDO_OLD_READS = "redo old reads"

current_journal: "ContextVar[Journal]" = ContextVar("hibernate_journal")


class Journal:
    """The outcomes that a replay is given again, each under its boundary's *slot*.

    A slot in the journal is `FINGERPRINT.N`: the request's fingerprint, and how many like it came before. In
    a framework's part it is `FINGERPRINT@PART.N`. The slot of a snapshot's own boundary is a random word.
    """

    def __init__(self, copy: WorkingCopy, segments: Segments | None = None) -> None:
        self._copy = copy
        self._segments = segments = segments or Segments(copy.chunks)
        self._occurrences: Counter[str] = Counter()
        manifest = copy.manifest
        # What earlier wakes left, until this one comes to it. In the order in which they ended.
        self._ended: dict[str, Entry] = {}
        for entry in (entry for entry in segments if entry.slot):
            self._ended.pop(entry.slot, None)
            self._ended[entry.slot] = entry
        for slot in manifest.again:
            self._ended.pop(slot, None)
        self._parts: dict[str, dict[str, Entry]] = {}  # These are expected only once their task begins.
        self._runs: dict[str, object] = {}
        for slot in [slot for slot in self._ended if _part_of(slot)]:
            self._add_to_part(self._ended.pop(slot))
        self._unrecorded = sum(1 for entry in segments if entry.slot)
        open_calls = {slot: call for slot, call in manifest.calls.items() if not call.within}
        self._open = {*open_calls, *manifest.waits, *manifest.again}
        # An earlier wake has run all the code that this one runs before its first new outcome.
        self.is_repeating = any(map(is_journal_slot, (*self._ended, *self._open)))
        self.is_repeating |= bool(self._parts)
        self.spans_met = 0  # By this wake, of those that `Manifest.spans_sent` counts.
        done = (slot for slot, entry in self._ended.items() if entry.outcome is not None)
        self.undelivered = OrderedDict((slot, rank) for rank, slot in enumerate(done))
        self.may_redo_old_reads = any(entry.name == _REDO_OLD_READS and not entry.slot for entry in segments)
        # What a replay has to come back for before it does anything new.
        self.unclaimed: dict[str, Entry | Call] = {
            slot: entry for slot, entry in self._ended.items() if self._is_expected(entry)
        }
        calls = {slot: manifest.raised.get(slot) for slot in manifest.again} | open_calls
        self.unclaimed |= {slot: call for slot, call in calls.items() if call and call.is_binding}
        self.main_task = TaskPath()
        self.times = Times(entry.times for entry in segments if entry.times)
        used = [(entry.name, entry.origin) for entry in segments]
        used += [(call.tool, call.origin) for call in manifest.all_calls() if not call.within]
        # An agent from format 1 has no seed. Its own key is as secret, and is in every backup of it.
        self.keys = CallKeys(manifest.seed or copy.stored.key.digest("seed"), manifest.call_counts, used)

    @classmethod
    def load(cls, copy: WorkingCopy) -> "Journal":
        """Read the agent's journal. This blocks."""
        segments = Segments(copy.chunks)
        segments.load(copy.manifest.journal)
        return cls(copy, segments)

    @property
    def replaying(self) -> bool:
        """True while there are boundaries of an earlier wake that this one has not come to."""
        return bool(self._ended or self._open)

    def next_slot(self, fingerprint: str) -> str:
        """Return the slot of the next boundary with this fingerprint."""
        if part := find_part.get()():
            fingerprint = f"{fingerprint}@{part.name}"
            if self._runs.get(part.name) is not part.run:
                self._runs[part.name] = part.run
                self._expect(part.name)
        return f"{fingerprint}.{self._occurrences[fingerprint]}"

    def has_part(self, name: str) -> bool:
        return any(entry.outcome for entry in self._parts.get(name, {}).values())

    def insist_on(self, is_lost: Callable[[str], bool]) -> None:
        """Expect the parts whose tasks would come back under other names, before any new effect."""
        for name in filter(is_lost, self._parts):
            self._expect(name)

    def allow_old_reads_again(self) -> bool:
        """Let the next wake, which a person must ask for, make anew the reads that format 1 did not expect.

        Return False if none of those is missing. Format 1 kept no times, so no code could ask for some again.
        """
        if not any(isinstance(one, Entry) and one.is_read_of_format_1 for one in self.unclaimed.values()):
            return False
        self._store(Entry("", _REDO_OLD_READS, None, binding=False))
        return True

    def _is_expected(self, entry: Entry) -> bool:
        return entry.is_expected and not (self.may_redo_old_reads and entry.is_read_of_format_1)

    def _expect(self, name: str) -> None:
        for slot, entry in self._parts.get(name, {}).items():
            self._occurrences.pop(slot.partition(".")[0], None)
            if entry.outcome:
                self._ended[slot] = entry
            if self._is_expected(entry):
                self.unclaimed[slot] = entry

    def _add_to_part(self, entry: Entry) -> None:
        if name := _part_of(entry.slot):
            self._parts.setdefault(name, {})[entry.slot] = entry

    def still_to_come(self, name: str) -> list[Entry]:
        """Return the saved outcomes of boundaries with this name that the replay has not come to."""
        return [entry for entry in self._ended.values() if entry.name == name and entry.outcome]

    def knows(self, slot: str) -> bool:
        return slot in self._ended or slot in self._open

    def claim(self, slot: str) -> Entry | None:
        """Note that the replay has come to this slot, and return how its boundary ended, if it has."""
        self._occurrences[slot.partition(".")[0]] += 1
        self._open.discard(slot)
        self.unclaimed.pop(slot, None)
        return self._ended.pop(slot, None)

    def add(self, entry: Entry) -> None:
        self._unrecorded += 1
        self.is_repeating = False
        self._add_to_part(entry)
        self._store(entry._replace(times=self.times.take_unsaved() or None))

    def save_times(self) -> None:
        """Keep the times that were read on the way to a boundary which has not ended yet."""
        if times := self.times.take_unsaved():
            self._store(Entry("", "now", None, binding=False, times=times))

    def _store(self, entry: Entry) -> None:
        self._copy.manifest.journal = self._segments.add(entry, self._copy.manifest.journal)

    def take_for_record(self, at_least: int) -> list[tuple[str, Parcel]]:
        """Return the newest outcomes, with all those that no record of this wake has seen."""
        newest = (entry for entry in reversed(self._segments) if entry.slot)
        entries = list(itertools.islice(newest, max(self._unrecorded, at_least)))
        self._unrecorded = 0
        return [(entry.name, entry.outcome) for entry in reversed(entries) if entry.outcome]

    def clear(self) -> None:
        """Empty the journal, since a new snapshot of the agent's only task holds all that it did."""
        manifest = self._copy.manifest
        manifest.calls, manifest.waits, manifest.raised, manifest.again = {}, {}, {}, []
        self._forget_entries()
        manifest.call_counts = self.keys.restart()
        self.main_task.restart()

    def keep_only(self, slots: Mapping[str, str]) -> None:
        """Empty the journal, and give the open boundaries that a new snapshot has their slots in it."""
        manifest = self._copy.manifest
        calls = (manifest.calls.get(slot) or manifest.raised.get(slot) for slot in slots)
        slots = {**slots, **{slot: slot for call in calls if call for slot in manifest.calls_within(call)}}
        manifest.calls, manifest.waits = _moved(manifest.calls, slots), _moved(manifest.waits, slots)
        manifest.raised = _moved(manifest.raised, slots)
        manifest.again = [slots[slot] for slot in manifest.again if slot in slots]
        self._forget_entries()

    def _forget_entries(self) -> None:
        manifest = self._copy.manifest
        manifest.journal, manifest.doubted_run, manifest.same_runs = [], None, {}
        for collection in (self._segments, self._occurrences, self._ended, self._open, self.undelivered):
            collection.clear()
        self._parts, self._runs, self.times = {}, {}, Times(())
        self.is_repeating, self.spans_met, manifest.spans_sent = False, 0, 0


def _moved(by_slot: dict[str, T], slots: Mapping[str, str]) -> dict[str, T]:
    return {slots[slot]: value for slot, value in by_slot.items() if slot in slots}


def is_journal_slot(slot: str) -> bool:
    """Tell whether this boundary went to the journal, and not into a snapshot of the stack."""
    return "." in slot


def _part_of(slot: str) -> str:
    return slot.partition("@")[2].partition(".")[0]
