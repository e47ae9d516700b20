"""Copy chunks from one agent to another. They keep their names, since snapshots refer to them by those."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hibernate.model.head import Pack
from hibernate.snapshot.chunks import Chunk, kind_of
from hibernate.storage.chunk_set import ChunkSet, Pending
from hibernate.storage.packs import PACK_BYTES, Index, Packs, Sealed
from hibernate.storage.records.email_index import EmailFinder, as_known
from hibernate.storage.records.subject_index import add_subjects
from hibernate.storage.stored_agent import StoredAgent


class Opened(NamedTuple):
    """A chunk that has been unsealed, to be sealed again for another agent."""

    name: str
    data: bytes  # What `Chunk.to_bytes` gave.
    children: Sequence[str]
    plain_size: int


class CopiedEmails:
    """Finds the emails in chunks that are being copied.

    They must come in order, as they are in no pack yet.
    """

    def __init__(self, stored: StoredAgent) -> None:
        self._snapshots = ChunkSet(stored, [], "")  # Later ones are deltas of these.
        self._finder = EmailFinder(self._snapshots)

    def find(self, opened: Opened) -> set[str]:
        chunk = Chunk.from_bytes(opened.data)
        if kind_of(opened.name) == "snapshot":
            self._snapshots.hold(Pending(opened.name, chunk.children, 0, lambda: chunk.data))
        return self._finder.find(opened.name, chunk)


def reachable(stored: StoredAgent, packs: Packs, roots: Iterable[str]) -> Index:
    """Return the slots of `roots` and of all the chunks that they need, in order."""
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
    """Yield these chunks unsealed, holding only about one pack in memory."""
    for names in in_batches(slots):
        sealed = packs.read_sealed(names)
        for name in names:
            yield Opened(name, stored.open(name, sealed[name]), slots[name].children, slots[name].plain_size)


def write_chunks(stored: StoredAgent, chunks: Iterable[Opened], generation: int) -> list[Pack]:
    """Seal, index and write `chunks`, which must be in order. Return the packs for this generation's head."""
    packs, written, finder, emails = Packs(stored, []), [], CopiedEmails(stored), set[str]()

    def seal(one: Opened) -> Sealed:
        emails.update(finder.find(one))
        return Sealed(one.name, stored.seal(one.name, one.data), one.children, one.plain_size)

    for pack, data in packs.build(map(seal, chunks), generation):
        add_subjects(stored, as_known(emails))
        emails.clear()
        packs.write(pack, data)
        written.append(pack)
    return written


def in_batches(slots: Index) -> Iterator[list[str]]:
    """Yield the chunks' names in batches of about one pack's size."""
    names, size = list[str](), 0
    for name, slot in slots.items():
        names.append(name)
        if (size := size + slot.size) >= PACK_BYTES:
            yield names
            names, size = [], 0
    if names:
        yield names
