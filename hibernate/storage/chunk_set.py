"""All of one agent's chunks, wherever they are: in memory until a flush, in Redis, or in packs."""

import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hibernate import log
from hibernate.errors import CorruptState
from hibernate.model.head import Pack
from hibernate.snapshot.chunks import Chunk, Content, Place, Ref, chunk_name, kind_of
from hibernate.snapshot.compression import Bytes
from hibernate.storage.packs import Packs
from hibernate.storage.stored_agent import StoredAgent


@dataclass(slots=True)
class Pending:
    """A chunk that the store does not have yet."""

    name: str
    children: tuple[str, ...]
    size: int
    body: Callable[[], Bytes] | bytes  # What makes its data or, once Redis has needed that, the sealed chunk.
    weight: int = 0  # What it counts for in memory and in Redis. A delta counts only once it has been made.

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
    """A tier between memory and the store. This one holds nothing."""

    def read(self, names: Sequence[str]) -> dict[str, bytes]:
        return {}

    def offer(self, name: str, sealed: Bytes, children: tuple[str, ...], *, came_from_it: bool) -> None:
        """Told of each chunk that was read."""

    def added(self, chunk: Pending) -> None:
        """Told of each new chunk."""


class ChunkSet:
    """One thread adds. Any may read, which blocks."""

    def __init__(
        self, stored: StoredAgent, listed: Sequence[Pack], lease: str, cached: Cached | None = None
    ) -> None:
        """With no `cached`, this is a client's: the values that it saves stay in their owner's memory."""
        self.stored, self.packs, self.lease = stored, Packs(stored, listed), lease
        self._cached, self._takes_over = cached or Cached(), cached is not None
        self.count = 0
        self.pending: dict[str, Pending] = {}
        self.pending_bytes = 0
        self._names: weakref.WeakKeyDictionary[Ref, str] = weakref.WeakKeyDictionary()
        self._names_lock = threading.Lock()

    def next_number(self) -> int:
        self.count += 1
        return self.count - 1

    def add(self, kind: str, make: Callable[[], Bytes], size: int, children: Iterable[str] = ()) -> str:
        chunk = Pending(chunk_name(self.next_number(), self.lease, kind), tuple(children), size, make)
        self.hold(chunk)
        self._cached.added(chunk)
        return chunk.name

    def hold(self, chunk: Pending) -> None:
        self.pending[chunk.name] = chunk
        self.weigh(chunk)

    def weigh(self, chunk: Pending) -> None:
        if chunk.name in self.pending:
            weight = chunk.size if not chunk.is_delta else 0 if callable(chunk.body) else len(chunk.body)
            self.pending_bytes += weight - chunk.weight
            chunk.weight = weight

    def forget(self, names: Iterable[str]) -> None:
        self.pending_bytes -= sum(self.pending.pop(name).weight for name in names)

    def keep(self, ref: Ref) -> str:
        if name := self._names.get(ref):
            return name
        # Children first. Another agent's are read here, which blocks, but that takes a global to come about.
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
        ref = Ref(kind_of(name), Place(self, name))
        with self._names_lock:
            self._names[ref] = name
        return ref

    def name_of(self, ref: Ref) -> str | None:
        return self._names.get(ref)

    def in_use(self) -> list[str]:
        """What live objects refer to. A later snapshot may hold them, even if the latest does not."""
        with self._names_lock:
            return list(self._names.values())

    def pending_under(self, roots: Iterable[str]) -> dict[str, Pending]:
        found, names = dict[str, Pending](), list(roots)
        while names:
            name = names.pop()
            if name not in found and (chunk := self.pending.get(name)):
                found[name] = chunk
                names += chunk.children
        return found

    def read(self, names: Sequence[str]) -> list[Chunk]:
        held = (self.pending.get(name) for name in names)
        found = {chunk.name: chunk.opened(self.stored) for chunk in held if chunk}
        for name, sealed in self._cached.read([name for name in names if name not in found]).items():
            try:
                found[name] = self.stored.open_chunk(name, sealed)
                self._cached.offer(name, sealed, found[name].children, came_from_it=True)
            except CorruptState:
                log.warning(
                    "redis_copy_damaged",
                    "Redis's copy of %(ref)s/%(chunk)s fails authentication; using the store's.",
                    ref=self.stored.ref,
                    chunk=name,
                )
        if missing := [name for name in names if name not in found]:
            for name, data in self.packs.read_sealed(missing).items():
                found[name] = self.stored.open_chunk(name, data)
                self._cached.offer(name, data, found[name].children, came_from_it=False)
        return [found[name] for name in names]
