"""Read the values that an agent has published, without a worker."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hibernate.errors import AgentNotFound, CorruptState, RedisUnavailable
from hibernate.model.manifest import Manifest
from hibernate.snapshot.chunks import read_all
from hibernate.snapshot.parcels import unbundle
from hibernate.storage.chunk_set import Cached, ChunkSet
from hibernate.storage.stored_agent import StoredAgent, newer_manifest
from hibernate.store.redis.cache import Cache

T = TypeVar("T")


class _WorkingCopy(Cached):
    """An agent's working copy in Redis. It has nothing while Redis is down."""

    def __init__(self, cache: Cache, ref: str) -> None:
        self._cache, self._ref = cache, ref

    def read(self, names: Sequence[str]) -> dict[str, bytes]:
        with contextlib.suppress(RedisUnavailable):
            found = self._cache.read(self._ref, names) if names else []
            return {name: sealed for name, sealed in zip(names, found, strict=True) if sealed}
        return {}


def read_published(cache: Cache, stored: StoredAgent) -> dict[str, Any]:
    return read_latest(cache, stored, _values)


def read_latest(cache: Cache, stored: StoredAgent, read: Callable[[ChunkSet, Manifest], T]) -> T:
    """Call `read` on the agent's last commit or, if Redis has lost that, its last flush."""
    redis = _WorkingCopy(cache, stored.ref)
    failed_at: object = None
    while True:
        # Redis is read first, so that the head is at least as new.
        working = redis.read(["manifest"]).get("manifest")
        if (current := stored.read_head()) is None:
            raise AgentNotFound
        chunks = ChunkSet(stored, current.head.packs, "", redis, current.head.copies)
        if failed_at == (working, current.etag):  # Nothing has moved, so Redis's copy is not whole.
            return read(chunks, current.manifest)
        try:
            return read(chunks, newer_manifest(stored, working, current.manifest) or current.manifest)
        except CorruptState:  # The agent may have replaced a value meanwhile.
            failed_at = working, current.etag


def _values(chunks: ChunkSet, manifest: Manifest) -> dict[str, Any]:
    refs = [chunks.ref(one.chunk) for one in manifest.published.values()]
    values = (unbundle(content)[0][0].unwrap() for content in read_all(refs, at_once=len(refs) or 1))
    return dict(zip(manifest.published, values, strict=True))
