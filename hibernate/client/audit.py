"""Assemble an agent's audit trail from its head, its unread orders and operators' recorded actions."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from hibernate.client.redacting import redacting
from hibernate.control.unread import UNREAD_SIGNALS, present_ending
from hibernate.errors import AgentNotFound, CorruptState
from hibernate.model.audit import Action, AuditEvent
from hibernate.model.head import Summary, Tombstone
from hibernate.model.manifest import ENDED, Manifest
from hibernate.model.orders import as_audit_event
from hibernate.storage.inbox_reader import InboxReader
from hibernate.storage.packs import Packs
from hibernate.storage.records.audit import read_actions
from hibernate.storage.records.earlier import shown_events
from hibernate.storage.records.trail import read_audit_events
from hibernate.storage.stored_agent import StoredAgent
from hibernate.timing import to_datetime

_MOST_UNREAD_MESSAGES = 100
_NOT_SHOWN = ("by", "undo", "until_ms", "long")


@dataclass(frozen=True)
class AuditEntry:
    """One event in an agent's audit trail. `by` names the person, if a person caused it."""

    at: datetime
    event: str
    by: str | None
    details: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        return {"at": self.at.isoformat(), "event": self.event, "by": self.by, **self.details}


def read_audit(stored: StoredAgent) -> list[AuditEntry]:
    """Return the audit trail with its real values, oldest first. This needs the vault key."""
    return _entries(stored, _exact_events)


def read_redacted_audit(stored: StoredAgent) -> list[AuditEntry]:
    """Return the redacted audit trail, oldest first.

    This needs only the store key, but it shows the orders that no worker has read only if there is a vault
    key.
    """
    return _entries(stored, _redacted_events)


def read_audit_page(stored: StoredAgent, *, before: int | None, limit: int) -> tuple[int, list[AuditEntry]]:
    """Return the redacted audit of the newest `limit` positions of the trail before `before`.

    The first of those positions comes with it, as the next page's `before`.
    """
    first, span_ms = 0, (0.0, math.inf)

    def read(stored: StoredAgent) -> list[AuditEvent]:
        nonlocal first, span_ms
        found, summary = _summary_of(stored)
        stop = summary.trail.length if before is None else min(before, summary.trail.length)
        first, is_newest = max(stop - limit, 0), stop == summary.trail.length
        # The event that follows the page says which of the operators' actions belong to it.
        events = read_audit_events(
            stored, Packs(stored, summary.packs), summary.trail, skip=first, stop=stop + 1
        )
        span_ms = events[0].at_ms if first else 0, math.inf if is_newest else events.pop().at_ms
        events = shown_events(summary.redacted_by, events)
        return events + (_not_in_trail(stored, summary) if is_newest and found is summary else [])

    entries = _entries(stored, read, lambda action: span_ms[0] <= action.at_ms < span_ms[1])
    return first, entries


def _exact_events(stored: StoredAgent) -> list[AuditEvent]:
    if (current := stored.read_head(or_log=True)) is None:
        raise AgentNotFound
    audit_events = read_audit_events(stored, Packs(stored, current.head.packs), current.manifest.trail)
    return (
        [audit_event.unwithheld() for audit_event in audit_events]
        + _unread_orders(stored, current.manifest.inbox_seen)
        + _late_signals(stored, current.manifest)
    )


def _redacted_events(stored: StoredAgent) -> list[AuditEvent]:
    found, summary = _summary_of(stored)
    audit_events = read_audit_events(stored, Packs(stored, summary.packs), summary.trail)
    audit_events = shown_events(summary.redacted_by, audit_events)
    return audit_events + (_not_in_trail(stored, summary) if summary is found else [])


def _summary_of(stored: StoredAgent) -> tuple[Summary | Tombstone | None, Summary]:
    """Return what the store has in the summary's place, and the summary, which a tombstone may hold."""
    found, _ = stored.read_summary_or_tombstone()
    if (summary := found.summary if isinstance(found, Tombstone) else found) is None:
        raise AgentNotFound
    return found, summary


def _not_in_trail(stored: StoredAgent, summary: Summary) -> list[AuditEvent]:
    """Return the redacted events that no worker has added yet. Only the vault key opens them."""
    if not stored.keys.installation.vault:
        return []
    audit_events = _unread_orders(stored, summary.inbox_seen)
    if reasoned := [one.details for one in audit_events if one.details.get("reason")]:
        show = redacting(stored)
        for details in reasoned:
            details["reason"] = show(details["reason"])
    if summary.state in ENDED and (current := stored.read_head(or_log=True)):
        audit_events += _late_signals(stored, current.manifest)
    return audit_events


def _late_signals(stored: StoredAgent, manifest: Manifest) -> list[AuditEvent]:
    """Return an entry for signals that landed after the end, until a worker has added its own."""
    ending = present_ending(stored, manifest) if manifest.state in ENDED else None
    if ending and ending.unread > (manifest.ending.unread if manifest.ending else 0):
        return [AuditEvent(ending.at_ms, UNREAD_SIGNALS, {"count": ending.unread})]
    return []


def _unread_orders(stored: StoredAgent, seen: int) -> list[AuditEvent]:
    """Return an event for each recent order after message number `seen`."""
    numbers = range(seen + 1, stored.inbox.count(seen) + 1)
    orders = InboxReader(stored.inbox).find_orders(numbers, most_read=_MOST_UNREAD_MESSAGES)
    return list(filter(None, (as_audit_event(order) for order in orders.values() if order)))


def _entries(
    stored: StoredAgent,
    read: Callable[[StoredAgent], list[AuditEvent]],
    keeps: Callable[[Action], bool] = lambda action: True,
) -> list[AuditEntry]:
    """Merge the events that `read` returns with operators' actions, in order of time."""
    while True:
        _, etag = stored.read_summary_or_tombstone()
        try:
            audit_events = read(stored)
            break
        except CorruptState:  # A flush may have moved what this was reading.
            if stored.read_summary_or_tombstone()[1] == etag:
                raise
    actions = [
        AuditEvent(one.at_ms, one.action, {"by": one.by}) for one in filter(keeps, read_actions(stored))
    ]
    return list(map(_entry, heapq.merge(audit_events, actions, key=lambda audit_event: audit_event.at_ms)))


def _entry(audit_event: AuditEvent) -> AuditEntry:
    details = {name: value for name, value in audit_event.details.items() if name not in _NOT_SHOWN}
    if until_ms := audit_event.details.get("until_ms"):
        details["until"] = to_datetime(until_ms).isoformat()
    return AuditEntry(
        to_datetime(audit_event.at_ms), audit_event.event, audit_event.details.get("by"), details
    )
