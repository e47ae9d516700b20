"""Redis's side of a working copy."""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hibernate.snapshot.chunks import kind_of
from hibernate.snapshot.compression import Bytes
from hibernate.storage.chunk_set import Cached, Pending
from hibernate.store.redis.cache import Cache
from hibernate.store.redis.leasing import Grant

# Once the store has them, only the chunks that every wake reads are worth Redis's memory, and only so many.
_WAKE_KINDS = ("snapshot", "values", "journal", "progress", "signal")
_MOST_WARM_BYTES = 4 * 2**20


class _Held(NamedTuple):
    size: int
    children: tuple[str, ...]


class RedisCopy(Cached):
    """Track which of an agent's chunks Redis has, and which the next commit has to send or delete."""

    def __init__(self, cache: Cache, grant: Grant) -> None:
        self._cache, self._ref = cache, grant.ref
        self._held: dict[str, _Held | None] = dict.fromkeys(grant.chunks)  # None until it has been read.
        self._sent_along = grant.chunks
        self.unsent: dict[str, Pending] = {}
        self._dropped: set[str] = set()
        self._warming: list[Pending] = []  # Read from the store, for the next commit to put back.
        self._warming_room = _MOST_WARM_BYTES // 4
        self._lock = threading.Lock()

    def read(self, names: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, bytes | None] = {
            name: self._sent_along.pop(name, None) for name in names if name in self._held
        }
        if wanted := [name for name, sealed in found.items() if not sealed]:
            found.update(zip(wanted, self._cache.read(self._ref, wanted), strict=True))
        return {name: sealed for name, sealed in found.items() if sealed}

    def offer(self, name: str, sealed: Bytes, children: tuple[str, ...], *, came_from_it: bool) -> None:
        with self._lock:
            if came_from_it and name in self._held:
                self._held[name] = _Held(len(sealed), children)
            elif not came_from_it and kind_of(name) in _WAKE_KINDS and len(sealed) <= self._warming_room:
                self._warming_room -= len(sealed)
                self._warming.append(Pending(name, children, len(sealed), bytes(sealed)))

    def added(self, chunk: Pending) -> None:
        self.unsent[chunk.name] = chunk

    def take_changes(self) -> tuple[dict[str, bytes], set[str]]:
        """Return the chunks that a commit is to add, all of them sealed, and those that it is to delete."""
        with self._lock:
            chunks = {}
            for chunk in (*self.unsent.values(), *self._warming):
                assert isinstance(chunk.body, bytes)
                chunks[chunk.name], self._held[chunk.name] = (
                    chunk.body,
                    _Held(len(chunk.body), chunk.children),
                )
            self.unsent, self._warming = {}, []
            return chunks, self.take_dropped().difference(chunks)

    def take_dropped(self) -> set[str]:
        dropped, self._dropped = self._dropped, set()
        return dropped

    def send_again(self, pending: Iterable[Pending], dropped: Iterable[str]) -> None:
        """Have the next commit repeat one that may not have been applied."""
        self.unsent = {chunk.name: chunk for chunk in pending}
        self._dropped.update(dropped)

    def drop(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                self.unsent.pop(name, None)
                if self._held.pop(name, False) is not False:
                    self._dropped.add(name)

    def need_not_send(self, names: Iterable[str]) -> None:
        for name in names:
            self.unsent.pop(name, None)

    def keep_only(self, unflushed: Iterable[str], wake_roots: Iterable[str]) -> None:
        """Drop all chunks but the unflushed ones and, as far as there is room, those that a wake reads."""
        kept, names, room = set(unflushed), list(wake_roots)[::-1], _MOST_WARM_BYTES
        seen = set[str]()
        while names:
            name = names.pop()
            held = self._held.get(name)
            if held and name not in seen and kind_of(name) in _WAKE_KINDS and held.size <= room:
                seen.add(name)
                room -= held.size
                names += held.children
        self.drop(set(self._held).difference(kept, seen))
