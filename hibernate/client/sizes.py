"""Measure the space that an agent takes in Redis and in the store. Only the packs' indexes are opened."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from hibernate.errors import CorruptState
from hibernate.snapshot.chunks import kind_of
from hibernate.snapshot.lazy import BRANCH, SEGMENT
from hibernate.storage.packs import Index, Packs
from hibernate.store.redis.cache import Cache
from hibernate.store.redis.connection import reporting

# A chunk of any other kind is a part of a snapshot.
_PARTS = {
    SEGMENT: "histories",
    BRANCH: "histories",
    "artifact": "artifacts",
    "outcome": "result",
    "record": "records",
    "readings": "records",
    "vault": "vault",
}


def sizes_in_redis(cache: Cache, ref: str) -> dict[str, int]:
    """Return the size of each chunk of the agent's working copy, by its name."""
    redis, key = cache.scripts.redis, cache.scripts.keys(ref)[2]
    with reporting(), redis.pipeline(transaction=False) as pipeline:
        names = [name.decode() for name in redis.hkeys(key) if name not in (b"commit", b"manifest")]
        for name in names:
            pipeline.hstrlen(key, name)
        return {name: size for name, size in zip(names, pipeline.execute(), strict=True) if size}


def measure(packs: Packs, in_redis: Mapping[str, int] | None) -> dict[str, Any] | None:
    """Return the totals for Redis and for the store.

    Return None if an index cannot be read, since that must not hide the rest of a record.
    """
    try:
        slots = {name: slot for index in packs.indexes(packs.listed).values() for name, slot in index.items()}
    except CorruptState:
        return None
    parts = {part: _total(slots, names) for part, names in sorted(_by_part(slots).items())}
    store = {**_total(slots, slots), "packs": len(packs.listed), "parts": parts}
    if in_redis is None:
        return {"redis": None, "store": store}
    unflushed = sum(size for name, size in in_redis.items() if name not in slots)
    redis = {**_total(slots, in_redis.keys() & slots.keys()), "unflushed_bytes": unflushed}
    return {"redis": redis, "store": store}


def _by_part(slots: Index) -> dict[str, list[str]]:
    """Group the chunks' names by what they belong to. A block counts with the chunk that holds it."""
    owners = {
        child: name for name, slot in slots.items() for child in slot.children if kind_of(child) == "block"
    }
    parts = defaultdict(list)
    for name in slots:
        parts[_PARTS.get(kind_of(owners.get(name, name)), "snapshots")].append(name)
    return parts


def _total(slots: Index, names: Collection[str]) -> dict[str, int]:
    return {
        "chunks": len(names),
        "plain_bytes": sum(slots[name].plain_size for name in names),
        "stored_bytes": sum(slots[name].size for name in names),
    }
