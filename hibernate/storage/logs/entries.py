"""Store a log's entries as chunks: a tree of segments, as in a history, and a tail with the newest."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from hibernate.snapshot.chunks import Source
from hibernate.snapshot.compression import Bytes
from hibernate.storage.records.history import to_json

_SEGMENTS_AT_ONCE = 64


class Entry(NamedTuple):
    """One entry of a log: a line of JSON, and the values that it refers to."""

    fields: Any  # JSON.
    values: Sequence[bytes] = ()

    def to_bytes(self) -> bytes:
        return b"".join([to_json([self.fields, list(map(len, self.values))]), b"\n", *self.values])


class Change(NamedTuple):
    """The entries that one write adds to a log."""

    entries: Sequence[Entry]
    shown: list[object]  # For each entry, what the record is to show of it.
    groups: Sequence[str] = ()  # The groups through which the log can be found from now on.
    afresh: bool = False  # If true, these entries replace all that the log has.


def split(data: bytes) -> Iterator[Entry]:
    """Yield the entries of a segment or a tail."""
    position = 0
    while position < len(data):
        end = data.index(b"\n", position)
        fields, sizes = json.loads(data[position:end])
        position, values = end + 1, []
        for size in sizes:
            values.append(data[position : position + size])
            position += size
        yield Entry(fields, values)


class Part(NamedTuple):
    """A segment or a branch in a log's tree."""

    name: str
    length: int  # How many entries are under it.
    depth: int  # How many levels of branches it has. A segment has none.


class Tail(NamedTuple):
    """The end of a log, which every write replaces: the right edge of its tree, and its newest entries."""

    epoch: str = ""  # Changes when entries are taken out.
    length: int = 0
    packs_written: int = 0
    parts: Sequence[Part] = ()
    newest: bytes = b""

    def to_bytes(self) -> bytes:
        return to_json(self[:-1]) + b"\n" + self.newest

    @classmethod
    def from_bytes(cls, data: Bytes) -> Self:
        header, _, newest = bytes(data).partition(b"\n")
        epoch, length, packs_written, parts = json.loads(header)
        return cls(epoch, length, packs_written, list(map(Part._make, parts)), newest)

    def read(self, source: Source, start: int) -> Iterator[Entry]:
        """Yield the log's entries from position `start` on. This blocks."""
        parts, position = _skip_to(self.parts, 0, start)
        while branches := [part.name for part in parts if part.depth]:
            rows = (map(Part._make, json.loads(bytes(chunk.data))) for chunk in source.read(branches))
            opened = [inner for part in parts for inner in (next(rows) if part.depth else [part])]
            parts, position = _skip_to(opened, position, start)
        for data in self._segments(source, [part.name for part in parts]):
            for entry in split(data):
                if (position := position + 1) > start:
                    yield entry

    def _segments(self, source: Source, names: list[str]) -> Iterator[bytes]:
        for first in range(0, len(names), _SEGMENTS_AT_ONCE):
            yield from (bytes(chunk.data) for chunk in source.read(names[first : first + _SEGMENTS_AT_ONCE]))
        yield self.newest


def _skip_to(parts: Sequence[Part], position: int, start: int) -> tuple[Sequence[Part], int]:
    """Skip the parts that end before `start`. Return the rest, and the position of their first entry.

    `position` is the position of the first entry in `parts`.
    """
    for index, part in enumerate(parts):
        if position + part.length > start:
            return parts[index:], position
        position += part.length
    return [], position
