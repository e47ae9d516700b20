"""Save bytes that change a little at a time as deltas.

Each delta is against the revision before it, every 8th against the 8th before, and every 64th against the
64th before. So a change is written at most three times, and loading applies at most 21 deltas.
"""

import functools
from typing import NamedTuple

from hibernate.snapshot.chunks import Sink, Source
from hibernate.snapshot.compression import difference, patch

SMALLEST_FOR_DELTA = 8192  # Below this, one chunk to read is worth more than the bytes saved.
_RADIX, _LEVELS = 8, 3


class _Revision(NamedTuple):
    data: bytes
    chain: tuple[str, ...]  # The chunks that make it, the whole one first.


class Revisions:
    """The successive versions of one byte string."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._count = 0  # How many deltas have followed the last whole revision.
        self._bases: list[_Revision] = []  # What the next delta at each level will be against.

    @property
    def size(self) -> int:
        """The bytes in the latest revision."""
        return len(self._bases[0].data) if self._bases else 0

    def add(self, sink: Sink, data: bytes) -> str:
        """Save a new revision, and return the name of its chunk."""
        count = self._count + 1
        base = self._bases[_level(count)] if self._bases and _level(count) < _LEVELS else None
        if base is None or min(len(data), len(base.data)) < SMALLEST_FOR_DELTA:
            count, base = 0, _Revision(b"", ())
        name = sink.add(self._kind, functools.partial(_encode, count, base.data, data), len(data), base.chain)
        self._note(count, _Revision(data, (*base.chain, name)))
        return name

    def load(self, source: Source, name: str) -> bytes:
        """Read a revision, blocking. Later revisions go on from this one."""
        (newest,) = source.read([name])
        chain, data = (*newest.children, name), b""
        for length, chunk in enumerate([*source.read(newest.children), newest], 1):
            count, body = int.from_bytes(chunk.data[:2]), chunk.data[2:]
            data = patch(data, body) if count else bytes(body)
            self._note(count, _Revision(data, chain[:length]))
        return data

    def _note(self, count: int, revision: _Revision) -> None:
        levels = min(_level(count) + 1, _LEVELS)
        self._count, self._bases[:levels] = count, [revision] * levels


def whole(data: bytes) -> bytes:
    """Encode data as a revision that needs no other."""
    return _encode(0, b"", data)


def _level(count: int) -> int:
    """Return 0 for most counts, 1 for every 8th, 2 for every 64th, and 3 where a whole revision is due."""
    return sum(count % _RADIX**level == 0 for level in range(1, _LEVELS + 1))


def _encode(count: int, base: bytes, data: bytes) -> bytes:
    return count.to_bytes(2) + (difference(base, data) if count else data)
