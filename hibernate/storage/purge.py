"""Delete what is left of an agent whose head is a tombstone."""

import json
from collections.abc import Iterator

from hibernate.errors import CorruptState
from hibernate.model.head import Pack, Summary, Tombstone
from hibernate.snapshot.chunks import Chunk
from hibernate.snapshot.revisions import Revisions, whole
from hibernate.storage.agent_key import key_object
from hibernate.storage.packs import Packs, Sealed
from hibernate.storage.records.subject_index import remove_subjects
from hibernate.storage.stored_agent import StoredAgent

_LAST_GENERATION = 10**10 - 1  # No worker's sweep, however late, deletes a pack with this in its name.
_CHUNKS_AT_ONCE = 256


def purge_remains(stored: StoredAgent) -> bool:
    """Delete the agent's objects if its head is a tombstone, and return whether it is.

    Whoever may have written beside a tombstone calls this. Any number of calls may run at once.
    """
    while True:
        tombstone, etag = stored.read_summary_or_tombstone()
        if not isinstance(tombstone, Tombstone):
            return False
        destroy_key(stored)
        if tombstone.summary and not tombstone.record_is_apart:
            changes = {"summary": _with_record_apart(stored, tombstone.summary), "record_is_apart": True}
            stored.write_tombstone(tombstone.model_copy(update=changes), replacing=etag)
            continue
        _delete_the_rest(stored, tombstone)
        if tombstone.emptied or stored.write_tombstone(
            tombstone.model_copy(update={"emptied": True}), replacing=etag
        ):
            stored.store.delete_history(f"{stored.folder}/")
            return True


def destroy_key(stored: StoredAgent) -> None:
    """Delete the agent's key and its old versions. Without it, only redacted data can be read."""
    stored.store.delete(key_object(stored.ref))
    stored.store.delete_history(key_object(stored.ref))


def _delete_the_rest(stored: StoredAgent, tombstone: Tombstone) -> None:
    kept = {pack.name for pack in tombstone.summary.packs} if tombstone.summary else set()
    # An erased agent's children stay listed, for a later erasure of those.
    stays = {"children": tombstone.erased, "audit": tombstone.keeps_audit}
    for part in (
        "packs",
        "inbox",
        "sent",
        "replies",
        "attention",
        *(name for name in stays if not stays[name]),
    ):
        for name in list(stored.store.children(f"{stored.folder}/{part}")):
            if name not in kept:
                stored.store.delete(f"{stored.folder}/{part}/{name}")
    stored.store.delete_history(f"{stored.folder}/")
    remove_subjects(stored)  # This comes last, so that a search still finds an erasure that was cut off.


def _with_record_apart(stored: StoredAgent, summary: Summary) -> Summary | None:
    """Copy the record's chunks out of the packs that they share with snapshots.

    Return a summary that lists only the new packs, or None if the record is damaged.
    """
    packs, written = Packs(stored, summary.packs), list[Pack]()
    try:
        for pack, data in packs.build(_record_chunks(stored, packs, summary), _LAST_GENERATION):
            packs.write(pack, data)
            written.append(pack)
    # Another process may have finished instead, and then this tombstone is never written.
    except CorruptState:
        return None
    return summary.model_copy(
        update={"packs": written, "tag_digests": [], "checkpoints": summary.checkpoints[-1:]}
    )


def _record_chunks(stored: StoredAgent, packs: Packs, summary: Summary) -> Iterator[Sealed]:
    """Yield the latest record and all the redacted chunks that it links to, in order."""
    record = summary.record
    data = Revisions("record").load(packs, record)
    slots = {name: slot for index in packs.indexes(packs.listed).values() for name, slot in index.items()}
    needed, pending = set[str](), [*json.loads(data)["links"], *filter(None, [summary.trail.older])]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += slots[name].children if name in slots else ()
    names = sorted([*needed, record])
    for start in range(0, len(names), _CHUNKS_AT_ONCE):
        some = names[start : start + _CHUNKS_AT_ONCE]
        found = packs.read_from(packs.listed, some)
        for name in some:
            if name == record:  # Not as a delta: earlier records may show a value recognised only later.
                yield Sealed(record, stored.seal(record, Chunk(whole(data)).to_bytes()), (), len(data))
            else:
                yield Sealed(name, found[name], slots[name].children, slots[name].plain_size)
