"""A long signal is cut to a stub once no rollback could deliver it again."""

from hibernate.runtime.storage.packs import Packs
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.runtime.storage.trail import read_deeds
from hibernate.snapshot.manifest import Head, Manifest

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
    deeds = read_deeds(stored, packs, now.trail, skip=first)[: oldest.trail.length - first]
    head.signals_cut_to = oldest.trail.length
    taken = {deed.details["long"] for deed in deeds if "long" in deed.details}
    return sorted(taken.difference(*oldest.unread.values()))  # A rollback may have put one back.
