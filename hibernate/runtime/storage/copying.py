"""Copy chunks from one agent to another. They keep their names, since snapshots refer to them by those."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hibernate.runtime.storage.packs import PACK_BYTES, Index, Packs, Sealed
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.snapshot.manifest import Pack


class Opened(NamedTuple):
    name: str
    data: bytes  # What `Chunk.to_bytes` gave.
    children: Sequence[str]
    plain_size: int


def reachable(stored: StoredAgent, packs: Packs, roots: Iterable[str]) -> Index:
    """In order."""
    slots = {name: slot for index in packs.indexes(packs.listed).values() for name, slot in index.items()}
    found, names = set[str](), list(roots)
    while names:
        if (name := names.pop()) not in found:
            if name not in slots:
                raise stored.gone(f"packs' chunk {name}")
            found.add(name)
            names += slots[name].children
    return {name: slots[name] for name in sorted(found)}


def open_chunks(stored: StoredAgent, packs: Packs, slots: Index) -> Iterator[Opened]:
    """Holds about one pack in memory."""
    for names in _batches(slots):
        sealed = packs.read_sealed(names)
        for name in names:
            yield Opened(name, stored.open(name, sealed[name]), slots[name].children, slots[name].plain_size)


def write_chunks(stored: StoredAgent, chunks: Iterable[Opened], generation: int) -> list[Pack]:
    """`chunks` are in order. Gives the packs for the head of this generation to list."""
    packs, written = Packs(stored, []), []
    sealed = (
        Sealed(one.name, stored.seal(one.name, one.data), one.children, one.plain_size) for one in chunks
    )
    for pack, data in packs.build(sealed, generation):
        packs.write(pack, data)
        written.append(pack)
    return written


def _batches(slots: Index) -> Iterator[list[str]]:
    names, size = list[str](), 0
    for name, slot in slots.items():
        names.append(name)
        if (size := size + slot.size) >= PACK_BYTES:
            yield names
            names, size = [], 0
    if names:
        yield names
