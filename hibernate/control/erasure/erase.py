"""Erase an agent for good: write a tombstone, which fences every worker out, and then delete the rest."""

from typing import Literal

from hibernate import log
from hibernate.control.send import post_unless_ended
from hibernate.errors import BadArgument, CorruptState, NewerFormat, UnreadableState
from hibernate.model.head import Summary, Tombstone
from hibernate.model.messages import Message
from hibernate.storage.backend import Backend
from hibernate.storage.logs.names import incarnations_called, owned_by
from hibernate.storage.purge import destroy_key, purge_remains
from hibernate.storage.records.audit import add_action
from hibernate.storage.records.subject_index import group_members
from hibernate.storage.stored_agent import StoredAgent

# What stays beside the tombstone. The record comes with the audit.
Keep = Literal["record", "audit", "nothing"]


def what_to_keep(everything: bool, keep_record: bool) -> Keep:
    if everything and keep_record:
        raise BadArgument("Pass either everything=True or keep_record=True, not both.")
    return "nothing" if everything else "record" if keep_record else "audit"


def begin_removal(backend: Backend, ref: str, keep: Keep, by: str | None) -> None:
    """Write an agent's tombstone and destroy its key, which stops it and wakes no other agent.

    This is the first part of an erasure, and `finish_removal` is the second.
    """
    stored, is_audited = backend.agent(ref), keep == "nothing"
    while True:
        found, etag = read_even_if_damaged(stored)
        if isinstance(found, Tombstone):
            if not _keeps_more(found, keep):
                break
            action, at_ms = "erase record", found.at_ms
        else:
            action, at_ms = "erase", backend.cache.now_ms()
        tombstone = Tombstone(
            at_ms=at_ms,
            erased=True,
            parent=found.parent if found else None,
            summary=found if keep == "record" and isinstance(found, Summary) else None,
            keeps_audit=keep != "nothing",
        )
        if not is_audited:
            add_action(stored, action, by)
            is_audited = True
        backend.cache.inboxes.shut(ref, for_good=True)
        stored.write_tombstone(tombstone, replacing=etag)
    try:
        backend.cache.forget(ref)  # Takes the lease away, so that a worker begins no further call.
    finally:
        destroy_key(stored)


def finish_removal(backend: Backend, ref: str) -> bool:
    """Tell a removed agent's parent, and delete what is left of it. This is safe to repeat.

    Return False if the agent has no tombstone.
    """
    stored = backend.agent(ref)
    tombstone, _ = stored.read_summary_or_tombstone()
    if not isinstance(tombstone, Tombstone):
        return False
    backend.cache.forget(ref)
    if tombstone.erased and tombstone.parent:  # Otherwise the parent might wait for this child for ever.
        try:
            post_unless_ended(backend, tombstone.parent, Message(kind="child"))
        except NewerFormat:  # A newer process finishes the removal.
            raise
        except UnreadableState as error:
            log.error(
                "parent_not_told",
                "Agent %(ref)s cannot be told that its child is erased: %(problem)s",
                ref=tombstone.parent,
                error=error,
            )
    return purge_remains(stored)


def read_even_if_damaged(stored: StoredAgent) -> tuple[Summary | Tombstone | None, str | None]:
    """Return the summary or the tombstone, or None if it is damaged, and the head's ETag if there is a head.

    Damage must not keep an agent from being erased.
    """
    head = stored.store.get(f"{stored.folder}/head")
    try:
        return stored.read_summary_or_tombstone() if head else (None, None)
    except CorruptState:
        return None, head and head.etag


def exists(stored: StoredAgent) -> bool:
    """Tell whether an agent has a head or a key.

    A start that was cut off may have stored arguments but no head.
    """
    names = (f"{stored.folder}/{name}" for name in ("head", "key"))
    return any(stored.store.get_range(name, 0, 1) is not None for name in names)


def logs_called(backend: Backend, id: str) -> list[str]:
    """Return the refs of the logs that are erased with this id, except for those that were deleted."""
    owned = map(backend.agent, group_members(backend.store, backend.keys, owned_by(id)))
    logs = [*incarnations_called(backend.store, backend.keys, id), *owned]
    found = {one.ref: read_even_if_damaged(one)[0] for one in logs}
    return [
        ref
        for ref, head in found.items()
        if not isinstance(head, Tombstone) or head.erased or not head.emptied
    ]


def is_removed(stored: StoredAgent, keep: Keep) -> bool:
    """Tell whether an erasure that keeps this much has nothing left to do."""
    found, _ = read_even_if_damaged(stored)
    return isinstance(found, Tombstone) and found.emptied and not _keeps_more(found, keep)


def has_kept_record(stored: StoredAgent) -> bool:
    """Tell whether an erasure kept the agent's record.

    One that was cut off counts, since a record may be left.
    """
    found, _ = read_even_if_damaged(stored)
    return isinstance(found, Tombstone) and found.erased and bool(found.summary or not found.emptied)


def _keeps_more(tombstone: Tombstone, keep: Keep) -> bool:
    return tombstone.keeps_audit if keep == "nothing" else keep == "audit" and tombstone.summary is not None


def own_children(backend: Backend, ref: str) -> list[str]:
    """Return the refs of an agent's children. Erased ones count, since they lead to their own children."""
    heads = (
        (child, read_even_if_damaged(backend.agent(child))[0]) for child in backend.agent(ref).children()
    )
    # A child with no readable head is damaged or still starting, so the parent's list has to be trusted.
    return [child for child, head in heads if head is None or head.parent == ref]


def descendants(backend: Backend, refs: list[str]) -> list[str]:
    """Return the descendants of `refs`, each after its parent, and without those in `refs`."""
    found, seen = list(refs), set(refs)
    for ref in found:
        new = [child for child in own_children(backend, ref) if child not in seen]
        found += new
        seen.update(new)
    return found[len(refs) :]
