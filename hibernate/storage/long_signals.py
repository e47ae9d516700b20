"""Find the long signals that can be cut to stubs, because no rollback could deliver them again."""

from hibernate.model.head import Head
from hibernate.model.manifest import Manifest
from hibernate.storage.packs import Packs
from hibernate.storage.records.trail import read_audit_events
from hibernate.storage.stored_agent import StoredAgent

LONG_SIGNAL_BYTES = 4096  # A shorter signal is not worth a request to shorten.


def take_signals_to_cut(stored: StoredAgent, head: Head) -> list[int]:
    """Return the inbox numbers of the signals that may now be cut, and record in `head` that they are.

    This blocks.
    """
    now, first = head.manifest, head.signals_cut_to
    if first >= now.last_long_signal:
        return []
    packs, oldest = Packs(stored, head.packs), now
    if now.state not in ("completed", "cancelled"):
        (root,) = packs.read([next(mark.root for mark in head.retained if not mark.abandoned)])
        oldest = Manifest.from_bytes(bytes(root.data))
    if oldest.trail.length <= first:
        return []
    events = read_audit_events(stored, packs, now.trail, skip=first)[: oldest.trail.length - first]
    head.signals_cut_to = oldest.trail.length
    taken = {event.details["long"] for event in events if "long" in event.details}
    # A rollback, or a task that was cancelled, may have put one back.
    return sorted(taken.difference(*oldest.unread.values(), *now.unread.values()))
