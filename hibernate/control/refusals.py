"""Decide whether an agent takes a message, by its state and by how many unread signals it has."""

import itertools

from hibernate.control.unread import after_orders, latest_manifest
from hibernate.errors import AgentFinished, InboxFull, WrongState
from hibernate.model.head import Summary
from hibernate.model.manifest import ENDED, Manifest
from hibernate.model.messages import Message
from hibernate.model.number_ranges import count_in, numbers_in
from hibernate.storage.backend import Backend
from hibernate.storage.inbox_reader import InboxReader
from hibernate.storage.stored_agent import StoredAgent

EXPORTED_AWAY = (
    "The agent was exported, and is to go on elsewhere. Act on it there or, if the file will never be "
    "imported, resume it by its id."
)
_HARMLESS_AFTER_EXPORT = ("pause", "cancel", "kill", "child")
_FOR_A_RETRY = ("resolve", "drop")  # A failed agent takes these, since a retry or a rollback may need them.
_MOST_READ = 8  # A sender that is refused may try again at once, so a refusal must stay cheap.


def refusal(
    backend: Backend, stored: StoredAgent, summary: Summary, message: Message, last: int
) -> Exception | None:
    """Return the error that refuses this message, if any. `last` is the inbox's last number."""
    if summary.exported and summary.state != "cancelled" and message.kind not in _HARMLESS_AFTER_EXPORT:
        return WrongState(EXPORTED_AWAY)
    if summary.state == "failed" and message.kind in _FOR_A_RETRY:
        return None
    if summary.state == "failed":
        return AgentFinished(
            "The agent has ended as failed, and takes no signal or order until you retry it."
        )
    if summary.state in ENDED:
        what = "takes no more signals. Start one with a new id" if message.kind == "signal" else "stays so"
        return AgentFinished(f"The agent has ended as {summary.state}, and {what}.")
    limit = backend.settings.inbox_limit
    if message.kind != "signal" or summary.unread + last - summary.inbox_seen < limit:
        return None
    # The head may trail a running agent by many signals.
    if (manifest := latest_manifest(backend.cache, stored)) is None:
        raise stored.gone("head")
    reader = InboxReader(stored.inbox)
    manifest = after_orders(reader, manifest, last, most_read=_MOST_READ)
    if manifest.unread_count < limit or _has_room_of_its_own(reader, manifest, message.name, limit):
        return None
    return InboxFull(
        f"The agent has {manifest.unread_count:,} unread signals, and HIBERNATE_INBOX_LIMIT allows no more. "
        "Nothing was sent. Send this again once it has received some, or list them with `hibernate signals` "
        "and drop those that it will never read."
    )


def _has_room_of_its_own(reader: InboxReader, manifest: Manifest, name: str, limit: int) -> bool:
    """Tell whether the agent asks for this name, and certainly has fewer than `limit` signals with it."""
    if name not in manifest.sought and not any(name in wait.signals for wait in manifest.waits.values()):
        return False
    at_most = len(manifest.unread.get(name, ())) + count_in(manifest.unopened)
    if at_most >= limit:
        oldest = reader.read_each(itertools.islice(numbers_in(manifest.unopened), _MOST_READ))
        at_most -= sum(item.message.name != name for _, item in oldest if item)
    return at_most < limit
