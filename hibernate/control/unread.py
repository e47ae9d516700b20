"""Count and name the signals that an agent was sent, and ended without receiving."""

import contextlib

from hibernate.errors import UnreadableState
from hibernate.model.manifest import Ending, Manifest
from hibernate.model.stop_codes import StopCode
from hibernate.storage.stored_agent import StoredAgent

UNREAD_SIGNALS = StopCode.UNREAD_SIGNALS.value  # It also names the entry in the trail.
_MOST_NAMED = 20


def present_ending(stored: StoredAgent, manifest: Manifest) -> Ending:
    """Return an ended agent's `Ending`, with any signals that no worker has accounted for yet.

    This blocks.
    """
    saved = manifest.ending
    last = stored.inbox.count(saved.inbox if saved else manifest.inbox_seen)
    if saved and saved.inbox == last:
        return saved
    ending = Ending(saved.at_ms if saved else manifest.boundary_ms, last, 0, [])
    return with_unread(stored, manifest, ending, last)


def with_unread_signals(reason: str | None, ending: Ending | None) -> str | None:
    """Return the reason to show for an ended agent: its own, and a sentence about any unread signals."""
    if not (ending and ending.unread):
        return reason
    count = "1 unread signal" if ending.unread == 1 else f"{ending.unread:,} unread signals"
    names = f": {', '.join(map(repr, ending.names))}" if ending.names else ""
    told = f"It ended with {count}{names}."
    return f"{reason} ({told})" if reason else f"{UNREAD_SIGNALS}: {told}"


def with_unread(stored: StoredAgent, manifest: Manifest, ending: Ending, last_order: int) -> Ending:
    """Return `ending` with the count and the first names of the unread signals. This blocks.

    Every message after number `last_order` is a signal, so a long backlog need not be read.
    """
    count, names = manifest.unread_count + ending.inbox - manifest.inbox_seen, dict.fromkeys(manifest.unread)
    last_read = min(max(last_order, manifest.inbox_seen + _MOST_NAMED), ending.inbox)
    for number in range(manifest.inbox_seen + 1, last_read + 1):
        with contextlib.suppress(UnreadableState):  # It may be a signal, so it counts.
            message = stored.inbox.read(number).message
            if message.kind == "signal":
                names[message.name] = None
            else:
                count -= 1
    return ending._replace(unread=count, names=list(names)[:_MOST_NAMED])
