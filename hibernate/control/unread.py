"""Count and name the signals that an agent was sent and has not received, without running it."""

import itertools
import math

from hibernate.model.manifest import Ending, Manifest
from hibernate.model.number_ranges import numbers_in
from hibernate.model.orders import obey
from hibernate.model.stop_codes import StopCode
from hibernate.storage.inbox_reader import InboxReader
from hibernate.storage.stored_agent import StoredAgent, newer_manifest
from hibernate.store.redis.cache import Cache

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

    Every message after number `last_order` is a signal.
    """
    reader = InboxReader(stored.inbox)
    manifest = after_orders(reader, manifest, min(last_order, ending.inbox))
    manifest.pass_over_signals(ending.inbox)
    opened = reader.read_each(itertools.islice(numbers_in(manifest.unopened), _MOST_NAMED))
    names = dict.fromkeys([*manifest.unread, *(item.message.name for _, item in opened if item)])
    return ending._replace(unread=manifest.unread_count, names=list(names)[:_MOST_NAMED])


def unread_numbers(stored: StoredAgent, manifest: Manifest, last: int) -> list[int]:
    """Return the numbers, up to `last`, of the signals that the agent has not received. This blocks."""
    manifest = after_orders(InboxReader(stored.inbox), manifest, last)
    return [*itertools.chain(*manifest.unread.values()), *numbers_in(manifest.unopened)]


def latest_manifest(cache: Cache, stored: StoredAgent) -> Manifest | None:
    """Return the newer of Redis's manifest and the head's, or None if there is no head. This blocks."""
    # Redis is read first, so that the head is at least as new.
    (working,), current = cache.read(stored.ref, ["manifest"]), stored.read_head()
    if current is None:
        return None
    return newer_manifest(stored, working, current.manifest) or current.manifest


def after_orders(
    reader: InboxReader, manifest: Manifest, last: int, *, most_read: float = math.inf
) -> Manifest:
    """Return a copy of the manifest as it will be once a worker has obeyed the orders up to number `last`.

    A message that is unreadable, or that was not read, counts as a signal. This blocks.
    """
    manifest = manifest.clone()
    orders = reader.find_orders(range(manifest.inbox_seen + 1, last + 1), most_read=most_read)
    for number, order in orders.items():
        if order:
            manifest.pass_over_signals(number - 1)
            manifest.inbox_seen = number
            obey(manifest, order)
    manifest.pass_over_signals(last)
    return manifest
