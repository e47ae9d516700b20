"""Make and read the redacted records of histories.

Each chunk of a history has a record of its own, which is made once. In an agent's record, a history is a
list of its length, links to those records, and its newest entries.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pydantic_core

from hibernate.errors import UnreadableState
from hibernate.redact.plain import to_plain
from hibernate.redact.trees import WITHHELD, Marker
from hibernate.snapshot.chunks import Content, Source, kind_of, number_of
from hibernate.snapshot.entry_tree import parcels_under
from hibernate.snapshot.lazy import BRANCH, SEGMENT, Entries, Lazy
from hibernate.snapshot.parcels import Parcel, unbundle
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.redaction_policy import UNOPENED
from hibernate.storage.chunk_set import ChunkSet, Pending

_BATCH_BYTES = 4 * 2**20
_LARGEST_ENTRY_BYTES = 16 * 2**20
_REPEATED_BYTES, _DEEPEST_LINK = 4 * 2**20, 24
_LENGTH = re.compile(r"<\0history of (\d{1,15})>")  # Unlike what an agent's own list might begin with.

Path = tuple[str, ...]  # The names of the fields that lead to a history.


def has_record(name: str) -> bool:
    """Tell whether a chunk is part of a history, and so has a record of its own."""
    return kind_of(name) in (SEGMENT, BRANCH)


def record_of(name: str) -> str:
    """Return the name of a chunk's record."""
    return f"{name}.record"


def length_marker(length: int) -> Marker:
    return Marker(f"<\0history of {length}>")


def to_json(value: object) -> bytes:
    try:
        return pydantic_core.to_json(value)  # It is several times as fast.
    except pydantic_core.PydanticSerializationError:  # It refuses a lone surrogate.
        return json.dumps(value, separators=(",", ":")).encode()


class Segment(NamedTuple):
    """A history's segment, opened so that it can be redacted."""

    name: str
    depth: int
    entries: object  # Inside `depth` dicts, since `passwords = History()` says what its entries are.


class HistoryRecords:
    """Makes the records of the history chunks that are new in one flush. The methods block."""

    def __init__(self, chunks: ChunkSet, new: Sequence[Pending], before: int) -> None:
        """Prepare records for the `new` chunks, which must be in order.

        Chunks whose number is `before` or higher are not in this flush.
        """
        self._chunks, self._new, self._before = chunks, new, before
        self._links: dict[str, str] = {}
        self._paths: dict[str, Path] = {}
        self.made: list[Pending] = []

    @property
    def stand_ins(self) -> dict[type, Any]:
        return {**UNOPENED, Lazy: self._stand_in}

    def batches(self, state: object) -> Iterator[list[Segment]]:
        """Yield the new segments in batches. Redact each batch, and then give it to `keep`."""
        if self._new:
            to_plain(state, self.stand_ins)
        batch, size = list[Segment](), 0
        # Newest first, since a chunk comes after those in it, and says under which field they are.
        for chunk in reversed(self._new):
            path = self._paths.get(chunk.name, ())
            if kind_of(chunk.name) == BRANCH:
                self._paths.update(dict.fromkeys(chunk.children, path))
                self._make(chunk.name, list(map(self._link, chunk.children)))
                continue
            data, children = chunk.opened(self._chunks.stored)
            parcels, _ = unbundle(Content(data, tuple(map(self._chunks.ref, children))))
            entries: object = list(map(open_entry, parcels))
            entries = functools.reduce(lambda inner, name: {name: inner}, reversed(path), entries)
            if any(map(has_record, children)):
                to_plain(entries, self.stand_ins)
            batch.insert(0, Segment(chunk.name, len(path), entries))
            size += sum(parcel.size for parcel in parcels)
            if size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def keep(self, batch: list[Segment], redacted: list[Any]) -> None:
        """Make the records of a batch, from its redacted entries."""
        for segment, entries in zip(batch, redacted, strict=True):
            for _ in range(segment.depth):
                entries = next(iter(entries.values())) if isinstance(entries, dict) else entries
            self._make(segment.name, entries if isinstance(entries, list) else [entries])

    def linked_from(self, value: object) -> list[str]:
        """Return the names of the records that a redacted value links to."""
        found = (self._links.get(text) for text in _strings(value)) if self._links else ()
        return list(dict.fromkeys(filter(None, found)))

    def _make(self, name: str, entries: list[Any]) -> None:
        data = to_json(entries)
        self.made.append(Pending(record_of(name), tuple(self.linked_from(entries)), len(data), lambda: data))

    def _link(self, name: str) -> Marker:
        link = Marker(f"<{record_of(name)}>")
        self._links[link] = record_of(name)
        return link

    def _stand_in(self, lazy: Lazy, path: Path) -> object:
        """Return what a record shows in place of a history or an artifact."""
        content = lazy._content
        if not isinstance(content, Entries):
            return Marker(f"<Artifact of {content.type_name}: {content.size} bytes>")
        items: list[object] = [length_marker(content.length)]
        for part in content.parts:
            name = self._chunks.name_of(part[0])
            if name and number_of(name) < self._before:
                self._paths.setdefault(name, path)
                items.append(self._link(name))
            else:  # Appended since the last boundary.
                items += map(open_entry, parcels_under([part], 0, part[1]))
        return items + [open_entry(Parcel._make(entry)) for entry in content.newest]


def open_entry(parcel: Parcel, shared: Shared | None = None) -> object:
    """Return an entry's value, or a marker if it is too large to show or cannot be read."""
    if parcel.size > _LARGEST_ENTRY_BYTES:
        return Marker(f"<entry: {parcel.size} bytes>")
    try:
        return parcel.unwrap(shared)
    except UnreadableState:
        return WITHHELD


def _strings(value: object) -> Iterator[str]:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from [item] if isinstance(item, str) else _strings(item)


class RecordedHistory(list[Any]):
    """All of a history's entries, or the newest of its `length`."""

    def __init__(self, entries: Iterable[Any], length: int) -> None:
        super().__init__(entries)
        self.length = length


class LinkResolver:
    """Replaces the links in a record by the entries that they lead to.

    Repeats are limited, since an entry may hold its own history.
    """

    def __init__(
        self,
        source: Source,
        links: Sequence[str],
        *,
        newest: int | None = None,
        parse: Callable[[bytes], Any] = json.loads,
    ) -> None:
        """Prepare to follow `links`.

        With `newest`, only that many entries of each history are read, and none of a history inside an entry.
        """
        self._source, self._newest, self._parse = source, newest, parse
        self._links = {f"<{name}>" for name in links}
        self._records: dict[str, bytes] = {}
        self._shown: set[str] = set()
        self._allowance = _REPEATED_BYTES
        while newest is None and (unread := self._links.difference(self._records)):
            self._read(list(unread))

    @property
    def names_read(self) -> list[str]:
        return [link[1:-1] for link in self._records]

    def fill(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, dict):
            return {key: self.fill(item, depth) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        if not (length := value and isinstance(value[0], str) and _LENGTH.fullmatch(value[0])):
            return self._entries(value, depth)
        if self._newest is None:
            return RecordedHistory(self._entries(value[1:], depth), int(length[1]))
        newest = itertools.islice(self._backwards(value[1:]), 0 if depth else self._newest)
        return RecordedHistory([self.fill(entry, 1) for entry in newest][::-1], int(length[1]))

    def _entries(self, items: list[Any], depth: int) -> list[Any]:
        return [entry for item in items for entry in self._expand(item, depth)]

    def _expand(self, item: Any, depth: int) -> list[Any]:
        if not self._is_link(item):
            return [self.fill(item, depth)]
        if item in self._shown:
            self._allowance -= len(self._records[item])
        if depth > _DEEPEST_LINK or (item in self._shown and self._allowance < 0):
            return ["<entries left out: repeated, or nested too deeply>"]
        self._shown.add(item)
        return self._entries(self._follow(item), depth + 1)

    def _backwards(self, items: list[Any]) -> Iterator[Any]:
        for item in reversed(items):
            yield from self._backwards(self._follow(item)) if self._is_link(item) else [item]

    def _is_link(self, item: object) -> bool:
        return isinstance(item, str) and item in self._links

    def _follow(self, link: str) -> Any:
        if link not in self._records:
            self._read([link])
        return self._parse(self._records[link])

    def _read(self, links: list[str]) -> None:
        for link, chunk in zip(links, self._source.read([link[1:-1] for link in links]), strict=True):
            self._records[link] = bytes(chunk.data)
            self._links.update(f"<{child}>" for child in chunk.children)
