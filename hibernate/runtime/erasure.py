"""Erase an agent for good: a tombstone, which fences every worker out, and then its key."""

import logging

from hibernate.errors import CorruptState, UnreadableState
from hibernate.runtime.backend import Backend
from hibernate.runtime.posting import post_unless_ended
from hibernate.runtime.storage.audit import add_action
from hibernate.runtime.storage.remains import clear_out
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.snapshot.manifest import Message, Summary, Tombstone

log = logging.getLogger("hibernate")


def erase_agent(backend: Backend, ref: str, *, everything: bool, by: str | None) -> None:
    """Safe to repeat, which finishes one that was cut off."""
    stored, is_audited = backend.agent(ref), False
    while True:
        found, etag = read_even_if_damaged(stored)
        if isinstance(found, Tombstone):
            if not (everything and found.keeps_audit):
                break
            tombstone = Tombstone(at_ms=found.at_ms, erased=True, parent=found.parent)
        else:
            tombstone = Tombstone(
                at_ms=backend.cache.now_ms(),
                erased=True,
                parent=found.parent if found else None,
                summary=None if everything else found,
                keeps_audit=not everything,
            )
            if not (everything or is_audited):
                add_action(stored, "erase", by)
                is_audited = True
        stored.write_tombstone(tombstone, replacing=etag)
    finish_removal(backend, stored, found)


def finish_removal(backend: Backend, stored: StoredAgent, tombstone: Tombstone) -> None:
    try:
        backend.cache.forget(stored.ref)  # Takes the lease away, so that a worker begins no further call.
        if tombstone.parent and not tombstone.emptied:
            _tell_parent(backend, tombstone.parent)
    except Exception:
        stored.store.delete(f"{stored.folder}/key")  # The rest waits for a second try, which must find it.
        raise
    clear_out(stored)


def _tell_parent(backend: Backend, parent: str) -> None:
    """Or it might wait for this child for ever."""
    try:
        post_unless_ended(backend, parent, Message(kind="child"))
    except UnreadableState as error:
        log.error("Agent %s cannot be told that its child is erased: %s", parent, error)


def read_even_if_damaged(stored: StoredAgent) -> tuple[Summary | Tombstone | None, str | None]:
    """With the head's ETag, if there is a head. Damage must not keep an agent from being erased."""
    head = stored.store.get(f"{stored.folder}/head")
    try:
        return stored.read_summary_or_tombstone() if head else (None, None)
    except CorruptState:
        return None, head and head.etag


def exists(stored: StoredAgent) -> bool:
    """A start that was cut off has no head, but may have stored its arguments."""
    return any(
        stored.store.get_range(f"{stored.folder}/{name}", 0, 1) is not None for name in ("head", "key")
    )


def children_of(backend: Backend, ref: str) -> list[str]:
    """Those that it started itself, and that are not yet wholly erased."""
    children = []
    for child in backend.agent(ref).children():
        found, _ = read_even_if_damaged(backend.agent(child))
        if found and found.parent == ref and not (isinstance(found, Tombstone) and found.emptied):
            children.append(child)
    return children
