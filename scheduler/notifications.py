"""Record in the store which stop or end the attention hook was last called for, so Redis need not."""

import contextlib
from typing import NamedTuple

from hibernate.errors import CorruptState, UnreadableState
from hibernate.model.documents import Document
from hibernate.storage.backend import Backend
from hibernate.storage.inbox_reader import InboxReader
from hibernate.storage.purge import purge_remains
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Control

# Like signals, these orders do not let a stopped agent try again, though it is saved to read them.
_PASSIVE = ("wake", "pause", "resume", "child", "drop")


class Notification(Document):
    """Identifies one stop or end of an agent, so that the hook is not called for it twice."""

    at_ms: int
    fingerprint: str  # A keyed hash of where the agent stopped, and why.
    head: str
    inbox_seen: int
    inbox: int


class _LastSent(NamedTuple):
    notification: Notification | None
    etag: str | None


def current_notification(backend: Backend, stored: StoredAgent, control: Control | None) -> Notification:
    """Return the notification for the agent's current stop or end."""
    at_ms, manifest = backend.cache.now_ms(), None
    with contextlib.suppress(CorruptState):
        manifest = head.manifest if (head := stored.read_head(or_log=True)) else None
    facts: tuple[object, ...]
    if manifest and (ending := manifest.ending):
        fingerprint = stored.keys.naming.digest(ascii((manifest.state, ending.at_ms, ending.unread)))
        return Notification(at_ms=at_ms, fingerprint=fingerprint, head="", inbox_seen=0, inbox=0)
    if manifest:
        reason = stored.open("note", control.note) if control and control.note else manifest.reason
        facts = manifest.snapshot, manifest.journal, manifest.boundary_ms, reason
    else:
        broken = stored.store.get(f"{stored.folder}/head")
        facts = broken and broken.etag, *stored.store.children(f"{stored.folder}/packs")
    return Notification(
        at_ms=at_ms,
        fingerprint=stored.keys.naming.digest(ascii(facts)),
        head=manifest.version.tag if manifest else "",
        inbox_seen=manifest.inbox_seen if manifest else 0,
        inbox=control.inbox if control else 0,
    )


def was_sent(stored: StoredAgent, notification: Notification) -> bool:
    """Tell whether the hook has been called for this stop or end already. In doubt, the answer is no."""
    last = _read(stored).notification
    if last is None or last.fingerprint != notification.fingerprint:
        return False
    if last.head != notification.head and last.inbox_seen == notification.inbox_seen:
        return False  # It was saved for some other cause than a message.
    orders = InboxReader(stored.inbox).find_orders(range(last.inbox + 1, notification.inbox + 1))
    return all(order and order.kind in _PASSIVE for order in orders.values())


def record_sent(stored: StoredAgent, notification: Notification) -> None:
    """Record that the hook has been called for this notification, unless a later one is recorded."""
    sealed = stored.keys.store.seal(notification.to_bytes(), _key(stored))
    while True:
        last, etag = _read(stored)
        if (last and last.at_ms > notification.at_ms) or stored.store.put(
            _key(stored), sealed, replacing=etag
        ):
            break
    with contextlib.suppress(UnreadableState):
        if purge_remains(stored):  # It was erased meanwhile.
            stored.store.delete(_key(stored))


def _read(stored: StoredAgent) -> _LastSent:
    found = stored.store.get(_key(stored))
    if found is None:
        return _LastSent(None, None)
    try:
        return _LastSent(
            Notification.from_bytes(stored.keys.store.open(found.data, _key(stored))), found.etag
        )
    except CorruptState:
        return _LastSent(None, found.etag)


def _key(stored: StoredAgent) -> str:
    return f"{stored.folder}/attention/told"
