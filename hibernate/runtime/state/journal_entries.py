"""The entries of a journal, and the chunks that they are stored in."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from hibernate.capture.mutations import Paths
from hibernate.model.files import FilesVersion, version_from_row
from hibernate.model.manifest import Origin
from hibernate.runtime.state.journal_times import Readings
from hibernate.snapshot.chunks import Content, read_all
from hibernate.snapshot.parcels import Parcel, bundle, unbundle
from hibernate.storage.chunk_set import ChunkSet

_LONGEST_SEGMENT = 256
_SEGMENTS_AT_ONCE = 16
_NOT_TOOLS = ("sleep", "checkpoint", "child.result")

# The agent's workspaces before a call, unless the snapshot has those, and after it.
Versions = tuple[FilesVersion | None, FilesVersion]


class Entry(NamedTuple):
    """How one boundary ended."""

    slot: str  # Empty if the entry has only `times`.
    name: str
    outcome: Parcel | None  # None if the agent cancelled the boundary.
    binding: bool  # An effect was made or a signal was taken, so a replay has to come back for it.
    # If the call's values changed during it and `changes` could not be kept: their fingerprint afterwards.
    changed_to: str | None = None
    origin: Origin | None = None  # Of a call's key.
    # In short, for the message if a replay does not come back for it.
    arguments: dict[str, str] | None = None
    times: Readings | None = None
    paths: Paths | None = None
    passes_sleepers: bool = False  # A replay makes the changes without waiting for asyncio's sleeps.
    signal: tuple[str, int] | None = None  # The name and the number of the signal that it took.
    files: Versions | None = None
    changes: Parcel | None = None  # The outcome again, and what the call changed, linked through `paths`.

    @property
    def is_expected(self) -> bool:
        """True if a replay that does not ask for this again has drifted.

        Format 1 knows a read by its name.
        """
        is_wait = self.name in _NOT_TOOLS or self.name.startswith(
            ("receive(", "receive_any(", "receive_request(")
        )
        return self.binding or (self.outcome is not None and (self.origin is not None or not is_wait))

    @property
    def was_at_rest(self) -> bool:
        """True if its changes were found while no task was in plain code, and are to be made again so."""
        return bool(self.changes or (self.files and self.passes_sleepers))

    @property
    def is_read_of_format_1(self) -> bool:
        return self.is_expected and not (self.binding or self.origin)


class Segments:
    """A list of entries that only grows. Its chunks merge like the digits of a binary counter."""

    def __init__(self, chunks: ChunkSet) -> None:
        self._chunks = chunks
        self._segments: list[list[Entry]] = []

    def load(self, names: list[str]) -> None:
        """Read the entries from these chunks. This blocks."""
        contents = read_all(list(map(self._chunks.ref, names)), at_once=_SEGMENTS_AT_ONCE)
        self._segments = list(map(entries_in, contents))

    def __iter__(self) -> Iterator[Entry]:
        return itertools.chain.from_iterable(self._segments)

    def __reversed__(self) -> Iterator[Entry]:
        return itertools.chain.from_iterable(map(reversed, reversed(self._segments)))

    def add(self, entry: Entry, names: list[str]) -> list[str]:
        """Take the names of the chunks so far, and return those with this entry."""
        entries = [entry]
        while self._segments and len(self._segments[-1]) <= len(entries) < _LONGEST_SEGMENT:
            entries = self._segments.pop() + entries
        kept = names[: len(self._segments)]
        self._segments.append(entries)
        rows = [(one.slot, one.name, len(_parcels(one)), *one[3:-2], *_files_row(one)) for one in entries]
        versions = [version for one in entries for version in one.files or () if version]
        listings = dict.fromkeys(chunk for version in versions for chunk in version.chunks())
        parcels = itertools.chain.from_iterable(map(_parcels, entries))
        return [*kept, self._chunks.keep(bundle("journal", parcels, rows, map(self._chunks.ref, listings)))]

    def clear(self) -> None:
        self._segments.clear()


def entries_in(content: Content) -> list[Entry]:
    all_parcels, rows = unbundle(content)
    parcels, entries = iter(all_parcels), []
    for slot, name, count, *rest in rows:
        entry = Entry(slot, name, next(parcels) if count else None, *rest)
        if entry.files:
            before, after = rest[-1]
            entry = entry._replace(files=(before and version_from_row(before), version_from_row(after)))
        entries.append(entry._replace(changes=next(parcels)) if count == 2 else entry)
    return entries


def _files_row(entry: Entry) -> list[object]:
    """Return the entry's versions as built-in data, or nothing if it has none."""
    return [[one.to_row() if one else None for one in entry.files]] if entry.files else []


def _parcels(entry: Entry) -> list[Parcel]:
    return [parcel for parcel in (entry.outcome, entry.changes) if parcel]
