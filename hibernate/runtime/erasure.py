"""Erase agents for good: a tombstone, which fences every worker out, and then the key and all else."""

from hibernate import log
from hibernate.errors import CorruptState, NewerFormat, UnreadableState
from hibernate.runtime.backend import Backend
from hibernate.runtime.logbook.names import lives_called, owned_by
from hibernate.runtime.posting import post_unless_ended
from hibernate.runtime.storage.audit import add_action
from hibernate.runtime.storage.remains import clear_out, destroy_key
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.runtime.storage.subjects import group_members
from hibernate.snapshot.manifest import Message, Summary, Tombstone


def bury(backend: Backend, ref: str, *, everything: bool, by: str | None) -> None:
    """The first step, which stops the agent and wakes no other. `finish_removal` is the second."""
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
    try:
        backend.cache.forget(ref)  # Takes the lease away, so that a worker begins no further call.
    finally:
        destroy_key(stored)


def finish_removal(backend: Backend, ref: str) -> bool:
    """False if the agent has no tombstone. Safe to repeat."""
    stored = backend.agent(ref)
    tombstone, _ = stored.read_summary_or_tombstone()
    if not isinstance(tombstone, Tombstone):
        return False
    backend.cache.forget(ref)
    if tombstone.erased and tombstone.parent:  # Or that might wait for this child for ever.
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
    return clear_out(stored)


def read_even_if_damaged(stored: StoredAgent) -> tuple[Summary | Tombstone | None, str | None]:
    """With the head's ETag, if there is a head. Damage must not keep an agent from being erased."""
    head = stored.store.get(f"{stored.folder}/head")
    try:
        return stored.read_summary_or_tombstone() if head else (None, None)
    except CorruptState:
        return None, head and head.etag


def exists(stored: StoredAgent) -> bool:
    """A start that was cut off has no head, but may have stored its arguments."""
    names = (f"{stored.folder}/{name}" for name in ("head", "key"))
    return any(stored.store.get_range(name, 0, 1) is not None for name in names)


def logbooks_called(backend: Backend, id: str) -> list[str]:
    """The refs of those that an erasure of this id takes too: all but the ones that were deleted."""
    owned = map(backend.agent, group_members(backend.store, backend.keys, owned_by(id)))
    logbooks = [*lives_called(backend.store, backend.keys, id), *owned]
    found = {one.ref: read_even_if_damaged(one)[0] for one in logbooks}
    return [
        ref
        for ref, head in found.items()
        if not isinstance(head, Tombstone) or head.erased or not head.emptied
    ]


def descendants(backend: Backend, refs: list[str]) -> list[str]:
    """Each after its parent, and without those in `refs`. Erased ones count, as they link to others."""
    found, seen = list(refs), set(refs)
    for ref in found:
        for child in backend.agent(ref).children():
            head, _ = read_even_if_damaged(backend.agent(child))
            # With no head that can be read, it is damaged or on its way, and the parent's word has to do.
            if child not in seen and (head is None or head.parent == ref):
                found.append(child)
                seen.add(child)
    return found[len(refs) :]
