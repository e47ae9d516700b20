"""A long signal is cut to a stub once no rollback could deliver it again."""

from hibernate.model.head import Head
from hibernate.model.manifest import Manifest
from hibernate.storage.packs import Packs
from hibernate.storage.records.trail import read_audit_events
from hibernate.storage.stored_agent import StoredAgent

LONG_SIGNAL_BYTES = 4096  # A shorter signal is not worth a request to shorten.


def take_signals_to_cut(stored: StoredAgent, head: Head) -> list[int]:
    """Return the numbers of those that may now be cut, and note in `head` that they are. Blocks."""
    now, first = head.manifest, head.signals_cut_to
    if first >= now.last_long_signal:
        return []
    packs, oldest = Packs(stored, head.packs), now
    if now.state not in ("completed", "cancelled"):
        (root,) = packs.read([next(mark.root for mark in head.retained if not mark.abandoned)])
        oldest = Manifest.from_bytes(bytes(root.data))
    if oldest.trail.length <= first:
        return []
    audit_events = read_audit_events(stored, packs, now.trail, skip=first)[: oldest.trail.length - first]
    head.signals_cut_to = oldest.trail.length
    taken = {audit_event.details["long"] for audit_event in audit_events if "long" in audit_event.details}
    return sorted(taken.difference(*oldest.unread.values()))  # A rollback may have put one back.
