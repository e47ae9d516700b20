"""Keep copies in the head of the chunks that every wake reads, so that a wake reads no pack."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Sequence

from hibernate.errors import CorruptState
from hibernate.model.head import Pack
from hibernate.snapshot.chunks import Chunk, kind_of
from hibernate.storage.packs import Packs, Sealed
from hibernate.storage.stored_agent import StoredAgent

MOST_BYTES = 65536
_KINDS = frozenset(
    ("snapshot", "values", "journal", "progress", "signal", "published", "record", "vault", "readings")
)


class HotChunks:
    """The copies in one agent's head, and the chunks from which its next head's are chosen.

    The copies are only a cache, since each is in a pack too.
    """

    def __init__(self, stored: StoredAgent, copies: Pack | None) -> None:
        self._stored, self._chunks, self._bytes = stored, dict[str, Sealed](), Counter[str]()
        if copies:
            with contextlib.suppress(CorruptState):
                self._chunks = {chunk.name: chunk for chunk in Packs(stored, []).read_inline(copies)}

    def read(self, names: Iterable[str]) -> dict[str, Chunk]:
        """Return those of the named chunks that have a sound copy."""
        found = {}
        for copy in filter(None, map(self._chunks.get, names)):
            try:
                found[copy.name] = self._stored.open_chunk(copy.name, copy.data)
            except CorruptState:
                self._chunks.pop(copy.name, None)
        return found

    def offer(self, chunk: Sealed) -> None:
        """Take note of a chunk that was read or written, which the next head may want a copy of."""
        kind = kind_of(chunk.name)
        is_wanted = kind in _KINDS and chunk.name.count(".") == 1  # A history's record has two.
        if is_wanted and chunk.name not in self._chunks and self._bytes[kind] + len(chunk.data) <= MOST_BYTES:
            self._bytes[kind] += len(chunk.data)
            self._chunks[chunk.name] = chunk._replace(data=bytes(chunk.data))  # A view would keep its pack.

    def choose(self, groups: Iterable[Iterable[str]], inline: Sequence[Sealed]) -> list[Sealed]:
        """Return the chunks to copy into a head that has `inline` already, in order, and forget all others.

        Each group has the roots of something that is read as a whole, so it is copied whole or not at all.
        """
        in_head = {chunk.name: chunk for chunk in inline}
        at_hand, chosen, room = self._chunks | in_head, dict[str, Sealed](), MOST_BYTES
        for roots in groups:
            needed = [chunk for chunk in _needed(roots, at_hand) if chunk.name not in in_head]
            if (size := sum(len(chunk.data) for chunk in needed)) <= room:
                chosen.update((chunk.name, chunk) for chunk in needed)
                room -= size
        self._chunks, self._bytes = chosen, Counter()
        return sorted(chosen.values())


def _needed(roots: Iterable[str], at_hand: dict[str, Sealed]) -> list[Sealed]:
    """Return the chunks that a wake reads to load `roots`, or none unless all of them are at hand."""
    found, names = dict[str, Sealed](), list(roots)
    while names:
        if kind_of(name := names.pop()) in _KINDS and name not in found:
            if name not in at_hand:
                return []
            found[name] = at_hand[name]
            names += found[name].children
    return list(found.values())
