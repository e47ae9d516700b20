"""Add and read one agent's chunks, whether they are in memory, in Redis or in the store's packs."""

import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hibernate import log
from hibernate.errors import CorruptState
from hibernate.model.head import Pack
from hibernate.snapshot.chunks import Chunk, Content, Place, Ref, chunk_name, kind_of
from hibernate.snapshot.compression import Bytes
from hibernate.storage.hot_chunks import HotChunks
from hibernate.storage.packs import Packs, Sealed
from hibernate.storage.stored_agent import StoredAgent


@dataclass(slots=True)
class Pending:
    """A chunk that the store does not have yet."""

    name: str
    children: tuple[str, ...]
    size: int
    # A function that makes its data or, once Redis has needed that, the sealed chunk.
    body: Callable[[], Bytes] | bytes
    # The bytes that it counts for in memory and in Redis. A delta counts only once it is made.
    weight: int = 0

    @property
    def is_delta(self) -> bool:
        return bool(self.children) and kind_of(self.name) == "snapshot"

    def sealed(self, stored: StoredAgent) -> bytes:
        body = self.body
        return stored.seal(self.name, Chunk(body(), self.children).to_bytes()) if callable(body) else body

    def opened(self, stored: StoredAgent) -> Chunk:
        body = self.body
        return Chunk(body(), self.children) if callable(body) else stored.open_chunk(self.name, body)


class Cached:
    """A cache of chunks between memory and the store. This base class holds nothing."""

    def read(self, names: Sequence[str]) -> dict[str, bytes]:
        """Return those of the named chunks that the cache has, sealed."""
        return {}

    def offer(self, name: str, sealed: Bytes, children: tuple[str, ...], *, came_from_it: bool) -> None:
        """Take note of a chunk that was read, which the cache may keep."""

    def added(self, chunk: Pending) -> None:
        """Take note of a new chunk."""


class ChunkSet:
    """All of one agent's chunks.

    Only one thread may add chunks. Any thread may read them, and a read blocks.
    """

    def __init__(
        self,
        stored: StoredAgent,
        listed: Sequence[Pack],
        lease: str,
        cached: Cached | None = None,
        copies: Pack | None = None,
    ) -> None:
        """Open the chunks in the `listed` packs. New chunks get `lease` in their names.

        A client passes no `cached`. The values that it saves then stay in their owner's memory. `copies` are
        the head's.
        """
        self.stored, self.packs, self.lease = stored, Packs(stored, listed), lease
        self._cached, self._takes_over = cached or Cached(), cached is not None
        self.hot = HotChunks(stored, copies)
        self.count = 0
        self.pending: dict[str, Pending] = {}
        self.pending_bytes = 0
        self._names: weakref.WeakKeyDictionary[Ref, str] = weakref.WeakKeyDictionary()
        self._names_lock = threading.Lock()

    def next_number(self) -> int:
        self.count += 1
        return self.count - 1

    def add(self, kind: str, make: Callable[[], Bytes], size: int, children: Iterable[str] = ()) -> str:
        """Add a new chunk, and return its name. `make` is called only when the data is needed."""
        chunk = Pending(chunk_name(self.next_number(), self.lease, kind), tuple(children), size, make)
        self.hold(chunk)
        self._cached.added(chunk)
        return chunk.name

    def hold(self, chunk: Pending) -> None:
        """Keep a chunk that already has a name in memory, until a flush saves it."""
        self.pending[chunk.name] = chunk
        self.weigh(chunk)

    def weigh(self, chunk: Pending) -> None:
        """Bring `pending_bytes` up to date with the chunk's present weight."""
        if chunk.name in self.pending:
            weight = chunk.size if not chunk.is_delta else 0 if callable(chunk.body) else len(chunk.body)
            self.pending_bytes += weight - chunk.weight
            chunk.weight = weight

    def forget(self, names: Iterable[str]) -> None:
        self.pending_bytes -= sum(self.pending.pop(name).weight for name in names)

    def keep(self, ref: Ref) -> str:
        """Add a ref's content and all that it needs, unless that is done already. Return its chunk's name."""
        if name := self._names.get(ref):
            return name
        # Children come first. Reading another agent's chunks here blocks, but they can get into this agent
        # only through a global variable.
        path: list[tuple[Ref, Content]] = [(ref, ref.read())]
        while path:
            parent, content = path[-1]
            if unsaved := [child for child in dict.fromkeys(content.children) if child not in self._names]:
                path += [(child, child.read()) for child in reversed(unsaved)]
            elif path.pop() and parent not in self._names:
                self._keep_one(parent, content)
        return self._names[ref]

    def _keep_one(self, ref: Ref, content: Content) -> None:
        data = content.data
        name = self.add(ref.kind, lambda: data, len(data), [self._names[child] for child in content.children])
        with self._names_lock:
            self._names[ref] = name
        if self._takes_over:
            ref.saved_at(Place(self, name))

    def ref(self, name: str) -> Ref:
        """Return a ref that reads the named chunk when it is first needed."""
        ref = Ref(kind_of(name), Place(self, name))
        with self._names_lock:
            self._names[ref] = name
        return ref

    def name_of(self, ref: Ref) -> str | None:
        return self._names.get(ref)

    def in_use(self) -> list[str]:
        """Return the chunks that live objects refer to.

        A later snapshot may need them, even if the latest does not.
        """
        with self._names_lock:
            return list(self._names.values())

    def forget_refs_but(self, names: Iterable[str]) -> None:
        """Stop counting other chunks as in use, since no object that refers to one will be saved again."""
        kept = set(names)
        with self._names_lock:
            for ref in [ref for ref, name in self._names.items() if name not in kept]:
                del self._names[ref]

    def pending_under(self, roots: Iterable[str]) -> dict[str, Pending]:
        """Return the pending chunks that can be reached from `roots`."""
        found, names = dict[str, Pending](), list(roots)
        while names:
            name = names.pop()
            if name not in found and (chunk := self.pending.get(name)):
                found[name] = chunk
                names += chunk.children
        return found

    def read(self, names: Sequence[str]) -> list[Chunk]:
        """Return the named chunks, looking in memory, then in the cache, and then in the packs."""
        held = (self.pending.get(name) for name in names)
        found = {chunk.name: chunk.opened(self.stored) for chunk in held if chunk}
        for name, sealed in self._cached.read([name for name in names if name not in found]).items():
            try:
                found[name] = self.stored.open_chunk(name, sealed)
                self._note_read(name, sealed, found[name], from_cache=True)
            except CorruptState:
                log.warning(
                    "redis_copy_damaged",
                    "Redis's copy of %(ref)s/%(chunk)s fails authentication; using the store's.",
                    ref=self.stored.ref,
                    chunk=name,
                )
        found |= self.hot.read(name for name in names if name not in found)
        if missing := [name for name in names if name not in found]:
            for name, data in self.packs.read_sealed(missing).items():
                found[name] = self.stored.open_chunk(name, data)
                self._note_read(name, data, found[name], from_cache=False)
        return [found[name] for name in names]

    def _note_read(self, name: str, sealed: Bytes, chunk: Chunk, *, from_cache: bool) -> None:
        self._cached.offer(name, sealed, chunk.children, came_from_it=from_cache)
        self.hot.offer(Sealed(name, sealed, chunk.children, len(chunk.data)))
