"""Read what Redis has of an agent and the store lacks: the commits since its last flush, and its events."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts


class Unflushed(NamedTuple):
    """The sealed data of one agent that only Redis has."""

    manifest: bytes | None
    chunks: Mapping[str, bytes]
    events: Sequence[bytes]


def refs_with_unflushed(scripts: Scripts) -> set[str]:
    """Return the refs of the agents that may have unflushed commits or events."""
    with reporting(), scripts.redis.pipeline() as pipeline:
        pipeline.smembers(scripts.prefix + "unflushed").zrange(scripts.prefix + "emitters", 0, -1)
        return {ref.decode() for refs in pipeline.execute() for ref in refs}


def read_unflushed(scripts: Scripts, ref: str) -> Unflushed:
    """Return an agent's unflushed manifest and chunks, and its events."""
    with reporting(), scripts.redis.pipeline(transaction=False) as pipeline:
        work, events = (
            pipeline.hgetall(scripts.keys(ref)[2]).xrange(f"{scripts.prefix}events:{ref}").execute()
        )
    manifest = work.get(b"manifest")  # Without it, the chunks are only copies of the store's.
    chunks = {name.decode(): sealed for name, sealed in work.items() if manifest and b"." in name}
    return Unflushed(manifest, chunks, [fields[b"event"] for _, fields in events if b"event" in fields])
