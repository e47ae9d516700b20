"""Read an agent's redacted record. Needs only the store key, unpickles nothing and imports no user code."""

import logging
from contextlib import ExitStack
from typing import Any

from hibernate.client.handle import not_found
from hibernate.client.status import standing
from hibernate.errors import CorruptState, RedisUnavailable
from hibernate.runtime.backend import has_redis_server, open_cache, open_redis
from hibernate.runtime.keys import Keys, unlock
from hibernate.runtime.storage.packs import Packs
from hibernate.runtime.storage.record import read_whole_record
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.settings import HOME, Settings
from hibernate.snapshot.manifest import Summary
from hibernate.store.cache import Control
from hibernate.store.interface import open_store

log = logging.getLogger("hibernate")


def read_record(settings: Settings, id: str) -> dict[str, Any]:
    """The agent as of its last flush."""
    store = open_store(settings.store_url)
    keys = unlock(settings, store, read_only=True)
    if keys is None:
        raise not_found(id)
    stored = StoredAgent(store, keys, keys.ref(id))
    control = _control(settings, keys, stored.ref)
    summary, record = _summary_and_record(stored, id)
    found = standing(stored, summary, control)
    return {
        "id": summary.id,
        "ref": stored.ref,
        "agent": summary.agent,
        "state": found.state,
        "reason": found.reason,
        "waiting_for": summary.waiting_for,
        "wake_at": found.wake_at and found.wake_at.isoformat(),
        "milestones": summary.milestones,
        **record,
    }


def _summary_and_record(stored: StoredAgent, id: str) -> tuple[Summary, dict[str, Any]]:
    summary = stored.read_summary()
    while summary:
        try:
            return summary, read_whole_record(Packs(stored, summary.packs), summary.record)
        except CorruptState:
            # A flush may have replaced the head, and dropped this record, between the reads.
            stale, summary = summary, stored.read_summary()
            if summary == stale:
                raise
    raise not_found(id, stored)


def _control(settings: Settings, keys: Keys, ref: str) -> Control | None:
    if not (settings.redis_url or (has_redis_server(settings) and (HOME / "redis").exists())):
        return None
    try:
        with ExitStack() as lifetime:
            return open_cache(open_redis(settings, lifetime)[0], keys).control(ref)
    except RedisUnavailable as error:
        log.warning("%s Showing what the store has.", error)
        return None
