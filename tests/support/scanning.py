"""Everything that Redis and the store hold, as it is and opened with the keys."""

import contextlib
import os

import boto3

from hibernate.errors import CorruptState
from hibernate.model.head import Tombstone
from hibernate.snapshot.chunks import kind_of
from hibernate.snapshot.revisions import Revisions
from hibernate.storage.notes.namespace import Namespace, namespace_refs
from hibernate.storage.packs import Packs
from hibernate.storage.records.audit import read_actions
from hibernate.storage.stored_agent import StoredAgent, agent_refs
from support.live_reading import files_under, versions_under


def stored_objects():
    """By name. In a bucket, every version of each."""
    url = os.environ["HIBERNATE_STORE_URL"]
    if not url.startswith("s3://"):
        return {str(path.relative_to(url)): data for path, data in files_under(url).items()}
    versions = versions_under(boto3.Session().client("s3"), url)
    return {f"{name}@{old}" if old else name: data for name, old, data in versions}


def in_store():
    return b"\n".join(name.encode() + data for name, data in stored_objects().items())


def in_redis(server):
    """Every key and value, and the log of all that was ever written."""
    redis, parts = server.client, []
    readers = {
        b"string": lambda key: [redis.get(key)],
        b"hash": lambda key: [part for pair in redis.hgetall(key).items() for part in pair],
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"set": redis.smembers,
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"stream": lambda key: [part for _, fields in redis.xrange(key) for part in fields.values()],
        b"none": lambda key: [],
    }
    for key in redis.scan_iter():
        parts += [key, *filter(None, readers[redis.type(key)](key))]
    log = files_under(server.folder / "appendonlydir")
    assert log
    return b"\n".join([*parts, *log.values()])


def under_store_key(site):
    """Every summary and record, the old ones too."""
    return b"\n".join(_opened(site, lambda name: kind_of(name) == "record", exact=False))


def under_agents_keys(site):
    return b"\n".join(_opened(site, lambda name: kind_of(name) != "record", exact=True))


def _opened(site, wanted, *, exact):
    backend = site.client._backend
    for ref in agent_refs(backend.store):
        stored = StoredAgent(backend.store, backend.keys, ref)
        found, _ = stored.read_summary_or_tombstone()
        summary = found.summary if isinstance(found, Tombstone) else found
        if summary is None:
            continue
        yield summary.to_bytes()
        packs = Packs(stored, summary.packs)
        for name in filter(
            wanted, (name for index in packs.indexes(summary.packs).values() for name in index)
        ):
            yield bytes(packs.read([name])[0].data)
            if name.count(".") == 1 and kind_of(name) in ("record", "snapshot", "vault"):
                with contextlib.suppress(CorruptState):  # What it is a delta of may have been collected.
                    yield Revisions(kind_of(name)).load(packs, name)
        if exact and found is summary:
            yield stored.read_head(or_log=True).head.to_bytes()
            yield from (stored.inbox.read(n).value for n in range(1, stored.inbox.last(after=0) + 1))


def all_that_opens(site, server):
    """Every byte in Redis and the store, and all that the two keys open of it, notes included."""
    backend = site.client._backend
    parts = [in_store(), in_redis(server), under_store_key(site), under_agents_keys(site)]
    for ref in agent_refs(backend.store):
        stored = backend.agent(ref)
        parts += [action.to_bytes() for action in read_actions(stored)]
        if isinstance(found := stored.read_summary_or_tombstone()[0], Tombstone):
            parts.append(found.to_bytes())
        sealed = [*server.client.hgetall(backend.cache.scripts.keys(ref)[2]).items()]
        sealed += [(b"event", event) for _, event in backend.cache.events.read(ref, after=None)]
        for name, data in sealed:
            with contextlib.suppress(CorruptState):  # It is not sealed, or its key is gone.
                parts.append(stored.open(name.decode(), data))
    for ref in namespace_refs(backend.store):
        book = Namespace(backend.store, backend.keys, ref)
        current = book.read_head()
        pages = book.contents(current, current.head.pages)
        parts += [current.head.to_bytes(), *(repr(page.entries).encode() for page in pages)]
    return b"\n".join(parts)


def matches(values, data):
    data = data.lower()
    return [value for value in values if str(value).lower().encode() in data]
