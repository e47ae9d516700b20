"""Read an agent's redacted record. Unpickles nothing and imports no user code."""

import logging
from contextlib import ExitStack
from typing import Any

from hibernate.client.handle import not_found
from hibernate.client.status import Standing, standing
from hibernate.errors import CorruptState, RedisUnavailable
from hibernate.redact.revealing import reveal
from hibernate.runtime.backend import has_redis_server, open_cache, open_redis
from hibernate.runtime.erasure import exists
from hibernate.runtime.keys import Keys, check_keys, unlock
from hibernate.runtime.storage.audit import add_action, read_actions
from hibernate.runtime.storage.packs import Packs
from hibernate.runtime.storage.record import read_vault, read_whole_record
from hibernate.runtime.storage.stored_agent import StoredAgent, is_ref
from hibernate.settings import HOME, Settings
from hibernate.snapshot.manifest import Summary, Tombstone
from hibernate.store.cache import Control
from hibernate.store.interface import Store, open_store
from hibernate.timing import to_datetime

log = logging.getLogger("hibernate")

_FROM_CODE = ("agent", "function", "tool")  # Never redacted, so what looks like a token there is none.


def find_agent(store: Store, keys: Keys, id: str) -> StoredAgent:
    """By its id or, as logs give it, its ref."""
    stored = StoredAgent(store, keys, keys.ref(id))
    return StoredAgent(store, keys, id) if is_ref(id) and not exists(stored) else stored


def read_record(settings: Settings, id: str) -> dict[str, Any]:
    """The agent as of its last flush. Needs only the store key."""
    stored = _open(settings, id, read_only=True)
    return _with_audit(stored, _read(settings, stored, id))


def reveal_record(settings: Settings, id: str, by: str | None) -> dict[str, Any]:
    """With the values in place of their tokens. Needs the vault key, and is audited before it is given."""
    stored = _open(settings, id, read_only=False)
    record = _read(settings, stored, id)
    values = _vault(stored, id)  # After the record, since a vault only grows.
    add_action(stored, "reveal", by)
    return _with_audit(stored, _revealed(record, values))


def _open(settings: Settings, id: str, *, read_only: bool) -> StoredAgent:
    store = open_store(settings.store_url)
    keys = unlock(settings, store, read_only=True) if read_only else check_keys(settings, store)
    if keys is None:
        raise not_found(id)
    return find_agent(store, keys, id)


def _read(settings: Settings, stored: StoredAgent, id: str) -> dict[str, Any]:
    control = _control(settings, stored.keys, stored.ref)
    summary, record, is_erased = _summary_and_record(stored, id)
    found = Standing(summary.state, summary.reason, None) if is_erased else standing(stored, summary, control)
    return {
        "id": summary.id,
        "ref": stored.ref,
        "agent": summary.agent,
        "state": "erased" if is_erased else found.state,
        "reason": found.reason,
        "waiting_for": summary.waiting_for,
        "wake_at": found.wake_at and found.wake_at.isoformat(),
        "milestones": summary.milestones,
        **record,
    }


def _summary_and_record(stored: StoredAgent, id: str) -> tuple[Summary, dict[str, Any], bool]:
    """With whether the agent is erased."""
    found, etag = stored.read_summary_or_tombstone()
    while summary := found.summary if isinstance(found, Tombstone) else found:
        try:
            record = read_whole_record(Packs(stored, summary.packs), summary.record)
            return summary, record, isinstance(found, Tombstone)
        except CorruptState:
            # A flush may have replaced the head, and dropped this record, between the reads.
            stale, (found, etag) = etag, stored.read_summary_or_tombstone()
            if etag == stale:
                raise
    raise not_found(id, stored)


def _vault(stored: StoredAgent, id: str) -> dict[str, str]:
    current = stored.read_head()
    while current:
        try:
            return read_vault(Packs(stored, current.head.packs), current.head.vault)
        except CorruptState:
            stale, current = current, stored.read_head()
            if current and current.etag == stale.etag:
                raise
    raise not_found(id, stored)


def _revealed(record: dict[str, Any], values: dict[str, str]) -> dict[str, Any]:
    def shown(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: item if name in _FROM_CODE else reveal(item, values) for name, item in fields.items()}

    return shown(record) | {name: list(map(shown, record[name])) for name in ("stack", "pending_calls")}


def _with_audit(stored: StoredAgent, record: dict[str, Any]) -> dict[str, Any]:
    audit = [
        {"at": to_datetime(entry.at_ms).isoformat(), "action": entry.action, "by": entry.by}
        for entry in read_actions(stored)
    ]
    return record | {"audit": audit}


def _control(settings: Settings, keys: Keys, ref: str) -> Control | None:
    if not (settings.redis_url or (has_redis_server(settings) and (HOME / "redis").exists())):
        return None
    try:
        with ExitStack() as lifetime:
            return open_cache(open_redis(settings, lifetime)[0], keys).control(ref)
    except RedisUnavailable as error:
        log.warning("%s Showing what the store has.", error)
        return None
