"""Append to and read the tree of chunks that holds a history's entries."""

import hashlib
import pickle
from collections.abc import Iterator, Sequence

from hibernate.snapshot.chunks import Content, Ref, read_all
from hibernate.snapshot.lazy import BRANCH, SEGMENT, SEGMENT_BYTES, Entries, Part
from hibernate.snapshot.parcels import Parcel, bundle, unbundle

_SEGMENT_ENTRIES = 64
_FAN_OUT = 16
_SEGMENTS_AT_ONCE = 64


def with_entry(entries: Entries, parcel: Parcel, digest: bytes) -> Entries:
    """Return the sequence with one more entry. Once the newest entries fill a segment, they join the tree."""
    parts, newest = entries.parts, (*entries.newest, parcel[:])
    if len(newest) >= _SEGMENT_ENTRIES or sum(entry[2] for entry in newest) >= SEGMENT_BYTES:
        segment = bundle(SEGMENT, map(Parcel._make, newest))
        parts, newest = _folded((*parts, (segment, len(newest), 0))), ()
    return Entries(parts, newest, entries.length + 1, hashlib.sha256(entries.digest + digest).digest()[:16])


def read_entries(entries: Entries, start: int, stop: int) -> Iterator[Parcel]:
    """Yield a range of the entries. This blocks if `start` is before `entries.first_newest`."""
    yield from parcels_under(entries.parts, start, stop)
    offset = entries.first_newest
    yield from map(Parcel._make, entries.newest[max(start - offset, 0) : max(stop - offset, 0)])


def _folded(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """Replace the last parts with one branch, for as long as enough of them have the same depth."""
    while len(parts) >= _FAN_OUT and parts[-_FAN_OUT][2] == parts[-1][2]:
        refs, counts, depths = zip(*parts[-_FAN_OUT:], strict=True)
        branch = Ref(BRANCH, Content(pickle.dumps(counts, protocol=5), refs))
        parts = (*parts[:-_FAN_OUT], (branch, sum(counts), depths[0] + 1))
    return parts


def parcels_under(parts: Sequence[Part], start: int, stop: int) -> Iterator[Parcel]:
    """Yield a range of the entries under these parts, blocking to read them.

    It goes down a level at a time, so that each level takes few requests.
    """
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
    """Return the parts that overlap a range, and the index at which they begin. `parts` begin at `offset`."""
    found, position = [], offset
    for part in parts:
        if position + part[1] <= start:
            offset += part[1]
        elif position < stop:
            found.append(part)
        position += part[1]
    return found, offset
