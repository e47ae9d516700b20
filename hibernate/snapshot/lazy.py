"""What `History` and `Artifact` are made of: values that a snapshot refers to, and does not hold."""

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hibernate.snapshot.chunks import Content, Ref, read_all
from hibernate.snapshot.parcels import Parcel, bundle, unbundle

SEGMENT, BRANCH = "segment", "branch"
SEGMENT_BYTES, _SEGMENT_ENTRIES = 32768, 64
_FAN_OUT = 16
_SEGMENTS_AT_ONCE = 64


class Lazy:
    """The base of both."""

    _content: "Frozen | Entries"


class Frozen(NamedTuple):
    """One value."""

    ref: Ref
    type_name: str
    size: int
    digest: bytes


# A part of a sequence: its chunk, how many entries are under it, and how many branches deep they are.
Part = tuple[Ref, int, int]


class Entries(NamedTuple):
    """An immutable sequence: the right edge of a tree of chunks, then the newest entries."""

    parts: tuple[Part, ...] = ()
    newest: tuple[
        tuple[bytes, str, int, tuple[Ref, ...], tuple[Ref, ...]], ...
    ] = ()  # Parcels, as plain tuples.
    length: int = 0
    digest: bytes = b""

    def plus(self, parcel: Parcel, digest: bytes) -> "Entries":
        parts, newest = self.parts, (*self.newest, parcel[:])
        if len(newest) >= _SEGMENT_ENTRIES or sum(entry[2] for entry in newest) >= SEGMENT_BYTES:
            parts, newest = (
                _folded((*parts, (bundle(SEGMENT, map(Parcel._make, newest)), len(newest), 0))),
                (),
            )
        return Entries(parts, newest, self.length + 1, hashlib.sha256(self.digest + digest).digest()[:16])

    @property
    def first_newest(self) -> int:
        return self.length - len(self.newest)

    def parcels(self, start: int, stop: int) -> Iterator[Parcel]:
        """Blocks, if `start` is before `first_newest`."""
        yield from parcels_under(self.parts, start, stop)
        offset = self.first_newest
        yield from map(Parcel._make, self.newest[max(start - offset, 0) : max(stop - offset, 0)])


def _folded(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    while len(parts) >= _FAN_OUT and parts[-_FAN_OUT][2] == parts[-1][2]:
        refs, counts, depths = zip(*parts[-_FAN_OUT:], strict=True)
        branch = Ref(BRANCH, Content(pickle.dumps(counts, protocol=5), refs))
        parts = (*parts[:-_FAN_OUT], (branch, sum(counts), depths[0] + 1))
    return parts


def parcels_under(parts: Sequence[Part], start: int, stop: int) -> Iterator[Parcel]:
    """Blocks. Goes down a level at a time, so that each level takes few requests."""
    parts, offset = _overlapping(parts, 0, start, stop)
    while branches := [ref for ref, _, depth in parts if depth]:
        contents, opened = read_all(branches, at_once=len(branches)), list[Part]()
        for ref, count, depth in parts:
            if depth:
                counts, children = next(contents)
                opened += [(*pair, depth - 1) for pair in zip(children, pickle.loads(counts), strict=True)]
            else:
                opened.append((ref, count, depth))
        parts, offset = _overlapping(opened, offset, start, stop)
    for content in read_all([ref for ref, _, _ in parts], at_once=_SEGMENTS_AT_ONCE):
        parcels, _ = unbundle(content)
        yield from parcels[max(start - offset, 0) : stop - offset]
        offset += len(parcels)


def _overlapping(parts: Sequence[Part], offset: int, start: int, stop: int) -> tuple[list[Part], int]:
    """`offset` is the index of the first part's first entry, before and after."""
    found, position = [], offset
    for part in parts:
        if position + part[1] <= start:
            offset += part[1]
        elif position < stop:
            found.append(part)
        position += part[1]
    return found, offset
