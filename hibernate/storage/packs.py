"""Read and write packs. A pack is sealed chunks end to end, followed by their index."""

import bisect
import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hibernate.errors import CorruptState
from hibernate.model.head import Pack
from hibernate.snapshot.chunks import Chunk, Place, Ref, kind_of, number_of
from hibernate.snapshot.compression import Bytes
from hibernate.storage.parallel import at_once
from hibernate.storage.stored_agent import StoredAgent

PACK_BYTES = 8 * 2**20
_GAP_BYTES = 65536  # Reading this much in vain is cheaper than another request.


class Sealed(NamedTuple):
    """A sealed chunk, with what a pack's index says of it."""

    name: str
    data: Bytes
    children: Sequence[str]
    plain_size: int  # Before it was compressed, or made a delta.


class Slot(NamedTuple):
    """A chunk's entry in a pack's index."""

    start: int
    size: int
    children: Sequence[str]
    plain_size: int


Index = dict[str, Slot]


@dataclass
class _Range:
    """The bytes of a pack that one request reads, and the chunks in them."""

    pack: Pack
    start: int
    end: int
    slots: Index


class Packs:
    """The chunks in the packs that a head lists. The methods block, and any thread may call them."""

    def __init__(self, stored: StoredAgent, listed: Sequence[Pack]) -> None:
        self._stored, self.listed = stored, listed
        self._indexes: dict[str, Index] = {}

    def relist(self, listed: Sequence[Pack]) -> None:
        """Switch to a newer head's packs, and forget the indexes of those that it does not list."""
        self.listed, known = listed, self._indexes.copy()
        self._indexes = {pack.name: known[pack.name] for pack in listed if pack.name in known}

    def ref(self, name: str) -> Ref:
        return Ref(kind_of(name), Place(self, name))

    def read(self, names: Sequence[str]) -> list[Chunk]:
        sealed = self.read_sealed(names)
        return [self._stored.open_chunk(name, sealed[name]) for name in names]

    def read_sealed(self, names: Iterable[str]) -> dict[str, Bytes]:
        """Return the named chunks, sealed. If they have moved, find them through the newest head."""
        names, listed = sorted(set(names)), self.listed
        while True:
            try:
                return self.read_from(listed, names)
            except CorruptState:
                # A newer head may have moved them to another pack, and deleted the old one.
                summary = self._stored.read_summary()
                if summary is None or summary.packs == listed:
                    raise
                if self.listed is listed:
                    self.relist(summary.packs)
                listed = summary.packs

    def read_from(self, listed: Sequence[Pack], names: Sequence[str]) -> dict[str, Bytes]:
        """Return the named chunks from these packs, sealed. `names` must be in order."""
        holders = [self._pack_of(listed, name) for name in names]
        indexes = self.indexes({pack.name: pack for pack in holders}.values())
        ranges: list[_Range] = []
        for name, pack in zip(names, holders, strict=True):
            if (slot := indexes[pack.name].get(name)) is None:
                raise self._stored.gone(f"packs/{pack.name}'s chunk {name}")
            if not (ranges and ranges[-1].pack is pack and slot.start <= ranges[-1].end + _GAP_BYTES):
                ranges.append(_Range(pack, slot.start, slot.start, {}))
            ranges[-1].end, ranges[-1].slots[name] = slot.start + slot.size, slot
        found: dict[str, Bytes] = {}
        for part, data in zip(ranges, at_once(self._read_range, ranges, only_if_slow=True), strict=True):
            for name, slot in part.slots.items():
                found[name] = data[slot.start - part.start :][: slot.size]
        return found

    def slot(self, name: str) -> Slot | None:
        """Return a chunk's entry in its pack's index, without reading any other index."""
        pack = self._pack_of(self.listed, name)
        return self.indexes([pack])[pack.name].get(name)

    def indexes(self, packs: Iterable[Pack]) -> dict[str, Index]:
        """Return each pack's index, by the pack's name. An index is read only once."""
        packs, known = list(packs), self._indexes
        new = [pack for pack in packs if pack.name not in known]
        read = at_once(self._read_index, new, only_if_slow=True)
        known.update(zip((pack.name for pack in new), read, strict=True))
        return {pack.name: known[pack.name] for pack in packs}

    def build(self, chunks: Iterable[Sealed], generation: int) -> Iterator[tuple[Pack, bytes]]:
        """Yield the packs that hold `chunks`, which must be in order, each with its bytes.

        The packs are named for `generation`, and only that generation's head may be the first to list them.
        """
        batch, size = list[Sealed](), 0
        for chunk in chunks:
            if size >= PACK_BYTES and number_of(chunk.name) > number_of(batch[-1].name):
                yield self._build_one(batch, generation)
                batch, size = [], 0
            batch.append(chunk)
            size += len(chunk.data)
        if batch:
            yield self._build_one(batch, generation)

    def build_inline(self, chunks: Sequence[Sealed], generation: int) -> Pack:
        """Return one pack that holds `chunks`, to be written as a part of the head."""
        pack, data = self._build_one(chunks, generation)
        return pack.put_inline(data)

    def read_inline(self, pack: Pack) -> list[Sealed]:
        """Return all the chunks of an inline pack, in order."""
        data, index = memoryview(pack.data), self.indexes([pack])[pack.name]
        return [
            Sealed(name, data[start : start + size], children, plain_size)
            for name, (start, size, children, plain_size) in index.items()
        ]

    def write(self, pack: Pack, data: bytes) -> None:
        self._stored.store.put(self._key(pack.name), data, replacing=None)

    def sweep(self, generation: int, listed: Sequence[Pack]) -> None:
        """Delete the packs that this generation's head does not list, and that no later head can."""
        store, kept = self._stored.store, {pack.name for pack in listed}
        for name in list(store.children(f"{self._stored.folder}/packs")):
            made_for = name.partition("-")[0]
            if name not in kept and made_for.isdigit() and int(made_for) <= generation:
                store.delete(self._key(name))

    def _build_one(self, chunks: Sequence[Sealed], generation: int) -> tuple[Pack, bytes]:
        name = f"{generation:010}-{secrets.token_hex(8)}"
        rows = [(chunk.name, len(chunk.data), chunk.children, chunk.plain_size) for chunk in chunks]
        index = self._stored.seal(f"{name}.index", json.dumps(rows, separators=(",", ":")).encode())
        data = b"".join([*(chunk.data for chunk in chunks), index])
        self._indexes[name] = _to_index(rows)
        last = number_of(chunks[-1].name)
        return Pack(name=name, last=last, size=len(data) - len(index), index_size=len(index)), data

    def _pack_of(self, listed: Sequence[Pack], name: str) -> Pack:
        """Return the pack whose range of numbers includes this chunk's."""
        position = bisect.bisect_left(listed, number_of(name), key=lambda pack: pack.last)
        if position == len(listed):
            raise self._stored.gone(f"packs' chunk {name}")
        return listed[position]

    def _read_index(self, pack: Pack) -> Index:
        sealed = self._read_range(_Range(pack, pack.size, pack.size + pack.index_size, {}))
        return _to_index(json.loads(self._stored.open(f"{pack.name}.index", sealed)))

    def _read_range(self, part: _Range) -> memoryview:
        if part.pack.inline:
            return memoryview(part.pack.data)[part.start : part.end]
        data = self._stored.store.get_range(self._key(part.pack.name), part.start, part.end - part.start)
        if data is None:
            raise self._stored.gone(f"packs/{part.pack.name}")
        return memoryview(data)

    def _key(self, name: str) -> str:
        return f"{self._stored.folder}/packs/{name}"


class WholePacks(Packs):
    """Packs for a short-lived reader, which fetches a small pack and its index in one request."""

    def __init__(self, stored: StoredAgent, listed: Sequence[Pack]) -> None:
        super().__init__(stored, listed)
        self._whole: dict[str, memoryview] = {}

    def _read_range(self, part: _Range) -> memoryview:
        pack, size = part.pack, part.pack.size + part.pack.index_size
        if size > _GAP_BYTES:
            return super()._read_range(part)
        if pack.name not in self._whole:
            self._whole[pack.name] = super()._read_range(_Range(pack, 0, size, {}))
        return self._whole[pack.name][part.start : part.end]


def _to_index(rows: Iterable[tuple[str, int, Sequence[str], int]]) -> Index:
    index, start = {}, 0
    for name, size, children, plain_size in rows:
        index[name] = Slot(start, size, children, plain_size)
        start += size
    return index
