"""Read an agent's status and audit trail for an operator: redacted, and with only the store key."""

from typing import Any

from hibernate.client.audit import read_audit, read_redacted_audit
from hibernate.client.handle import not_found
from hibernate.client.records import open_agent, reading_cache
from hibernate.client.status import current_state, describe
from hibernate.control.catch_up import catch_up
from hibernate.errors import AgentNotFound
from hibernate.model.head import ShownCall, Summary
from hibernate.model.manifest import Ending
from hibernate.settings import Settings
from hibernate.storage.records.earlier import shown_summary
from hibernate.storage.stored_agent import StoredAgent, not_an_agent
from hibernate.store.redis.cache import Cache
from hibernate.timing import to_datetime


def read_status(settings: Settings, id: str) -> dict[str, Any]:
    """Return the redacted status of the agent with this id or ref, using Redis if it can be reached."""
    stored = open_agent(settings, id, read_only=True, with_vault=True)
    found = reading_cache(settings, stored, lambda cache: redacted_status(settings, cache, stored, id))
    return found or redacted_status(settings, None, stored, id)


def redacted_status(settings: Settings, cache: Cache | None, stored: StoredAgent, id: str) -> dict[str, Any]:
    """Return an agent's status as `hibernate status --json` prints it."""
    control = cache.control(stored.ref) if cache else None
    if (summary := stored.read_summary()) is None:
        raise not_found(id, stored, cache)
    if summary.is_log:
        raise not_an_agent(summary.agent)
    summary = shown_summary(summary)
    found = current_state(stored, summary, control)
    fields: dict[str, Any] = _fields(stored, summary) | {"state": found.state}
    fields["reason"] = found.reason or summary.refusal
    wake_at = found.wake_at
    # The vault key opens what is newer than the last flush, such as a pause that no worker has read.
    if cache and stored.keys.installation.vault and (current := stored.read_head()):
        (working,) = cache.read(stored.ref, ["manifest"])
        live = describe(settings, cache, stored, current.manifest, control, working)
        if current.manifest.version == summary.version:
            fields |= {"state": live.state, "location": live.location, "stalled": live.stalled}
            if live.unread_signals > fields["unread_signals"]:  # No worker has redacted their names yet.
                late = summary.model_copy(update={"ending": Ending(0, 0, live.unread_signals, [])})
                fields |= {
                    "reason": current_state(stored, late, control).reason,
                    "unread_signals": live.unread_signals,
                }
            asking, wake_at = {call.id for call in live.pending_calls if call.needs_approval}, live.wake_at
            for call in fields["pending_calls"]:
                call["needs_approval"] &= call["id"] in asking
                call["unknown"] &= any(one.id == call["id"] and one.unknown for one in live.pending_calls)
    return fields | {"wake_at": wake_at and wake_at.isoformat()}


def read_log(settings: Settings, id: str, *, exact: bool = False) -> list[dict[str, Any]]:
    """Return the agent's audit trail as JSON, redacted unless `exact`."""
    stored = open_agent(settings, id, read_only=True, with_vault=True)
    reading_cache(settings, stored, lambda cache: catch_up(cache, stored.ref))
    try:
        return [entry.as_json() for entry in (read_audit if exact else read_redacted_audit)(stored)]
    except AgentNotFound:
        raise not_found(id, stored) from None


def _call(call: ShownCall) -> dict[str, Any]:
    deadline = {"deadline": to_datetime(call.deadline_ms).isoformat()} if call.deadline_ms else {}
    return call.model_dump(exclude={"asked_at_ms", "deadline_ms"}) | deadline


def _fields(stored: StoredAgent, summary: Summary) -> dict[str, Any]:
    return {
        "id": summary.id,
        "ref": stored.ref,
        **summary.model_dump(
            include={"agent", "queue", "state", "reason", "waiting_for", "journal", "published"}
        ),
        "location": summary.checkpoints[-1].location,
        "pending_calls": [_call(call) for call in summary.calls],
        "interrupts": [{"id": id, "value": value} for id, value in summary.interrupts.items()],
        "stalled": False,
        "unread_signals": summary.ending.unread if summary.ending else 0,
        "started_at": to_datetime(summary.started_at_ms).isoformat(),
        "saved_at": to_datetime(summary.saved_at_ms).isoformat(),
    }
