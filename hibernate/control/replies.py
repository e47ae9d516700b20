"""Write and read the replies to requests. The store has each, and Redis only says when to look."""

import contextlib
import json

from hibernate.errors import CodeChanged, RedisUnavailable, RequestFailed
from hibernate.model.outcome import Outcome
from hibernate.snapshot.dump import dump_message
from hibernate.snapshot.parcels import MAX_MESSAGE_BYTES, Parcel
from hibernate.snapshot.redaction_policy import without_dropped
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Cache


def write_reply(cache: Cache, stored: StoredAgent, id: str, name: str, outcome: Outcome, key: str) -> bool:
    """Store a reply unless the request has one, and tell whether the call with `key` wrote it."""
    error = outcome.error
    header = {"key": key, "error": error and without_dropped(f"{type(error).__name__}: {error}")}
    value = dump_message(name, error or outcome.value, f"The reply to {name!r}", MAX_MESSAGE_BYTES)
    data = json.dumps(header).encode() + b"\n" + value
    is_own = stored.replies.add(id, data) or _split(stored.replies.read(id) or data)[0]["key"] == key
    with contextlib.suppress(RedisUnavailable):  # The sender also looks in the store now and then.
        cache.inboxes.announce_reply(stored.ref, id)
    return is_own


def open_reply(data: bytes) -> Outcome:
    """Return the value or the error in a stored reply."""
    header, parcel = _split(data)
    if header["error"] is None:
        return Outcome(parcel.unwrap())
    try:
        return Outcome(error=parcel.unwrap())
    except CodeChanged:  # This process need not have the exception's class.
        return Outcome(error=RequestFailed(header["error"]))


def _split(data: bytes) -> tuple[dict[str, str | None], Parcel]:
    header, _, value = data.partition(b"\n")
    return json.loads(header), Parcel.from_bytes(value)
