"""Whether someone has been told of an agent's present stop or end. The store remembers, so Redis need not."""

import contextlib
from typing import NamedTuple

from hibernate.errors import CorruptState, UnreadableState
from hibernate.model.documents import Document
from hibernate.storage.backend import Backend
from hibernate.storage.purge import clear_out
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Control

# None of these lets a stopped agent try again, though it may be woken and saved to read them.
_PASSIVE = ("signal", "wake", "pause", "resume", "child")


class Notification(Document):
    at_ms: int
    fingerprint: str  # Of where the agent stands, and why.
    head: str
    inbox_seen: int
    inbox: int


class _Told(NamedTuple):
    occasion: Notification | None
    etag: str | None


def present_occasion(backend: Backend, stored: StoredAgent, control: Control | None) -> Notification:
    at_ms, manifest = backend.cache.now_ms(), None
    with contextlib.suppress(CorruptState):
        manifest = head.manifest if (head := stored.read_head(or_logbook=True)) else None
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


def is_told(stored: StoredAgent, occasion: Notification) -> bool:
    """When in doubt, it is not."""
    last = _read(stored).occasion
    if last is None or last.fingerprint != occasion.fingerprint:
        return False
    if last.head != occasion.head and last.inbox_seen == occasion.inbox_seen:
        return False  # It was saved for some other cause than a message.
    with contextlib.suppress(UnreadableState):
        since = range(last.inbox + 1, occasion.inbox + 1)
        return all(stored.read_message(number).message.kind in _PASSIVE for number in since)
    return False


def note_told(stored: StoredAgent, occasion: Notification) -> None:
    sealed = stored.keys.store.seal(occasion.to_bytes(), _key(stored))
    while True:
        last, etag = _read(stored)
        if (last and last.at_ms > occasion.at_ms) or stored.store.put(_key(stored), sealed, replacing=etag):
            break
    with contextlib.suppress(UnreadableState):
        if clear_out(stored):  # It was erased meanwhile.
            stored.store.delete(_key(stored))


def _read(stored: StoredAgent) -> _Told:
    found = stored.store.get(_key(stored))
    if found is None:
        return _Told(None, None)
    try:
        return _Told(Notification.from_bytes(stored.keys.store.open(found.data, _key(stored))), found.etag)
    except CorruptState:
        return _Told(None, found.etag)


def _key(stored: StoredAgent) -> str:
    return f"{stored.folder}/attention/told"
