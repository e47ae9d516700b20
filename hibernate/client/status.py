"""What an agent is doing, put together from its head and from Redis."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import cast

from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.snapshot.manifest import ENDED, Effect, Manifest, Retained, State, Summary
from hibernate.store.cache import Control


@dataclass(frozen=True)
class PendingCall:
    id: str
    tool: str
    effect: Effect
    key: str
    attempt: int
    unknown: bool  # It waits for `resolve`.


@dataclass(frozen=True)
class Status:
    state: State
    reason: str | None
    waiting_for: list[str]  # Signal names.
    wake_at: datetime | None
    location: str | None  # file:line of the last boundary.
    pending_calls: list[PendingCall]


@dataclass(frozen=True)
class Checkpoint:
    number: int
    saved_at: datetime
    location: str | None
    milestones: list[str]


def to_checkpoint(retained: Retained) -> Checkpoint:
    saved_at = datetime.fromtimestamp(retained.saved_at_ms / 1000, UTC)
    return Checkpoint(retained.number, saved_at, retained.location, retained.milestones)


def to_datetime(milliseconds: int | None) -> datetime | None:
    return None if milliseconds is None else datetime.fromtimestamp(milliseconds / 1000, UTC)


def current_state(
    stored: StoredAgent, head: Manifest | Summary, control: Control | None, *, moved_on: bool = False
) -> tuple[State, str | None]:
    """A state in which an agent rests counts only once the store has it. `moved_on`: Redis is ahead."""
    if head.state in ENDED or control is None:
        return head.state, head.reason
    has_news = control.inbox > head.inbox_seen
    if control.leased:
        lingering = head.state == "hibernated" and not moved_on and not has_news
        return "hibernated" if lingering else "running", None
    if control.note:
        return cast(State, control.state), stored.open("note", control.note).decode()
    woken = control.state == "ready" and control.head == head.version.tag
    if woken or moved_on or head.state == "running" or (head.state == "hibernated" and has_news):
        return "ready", None
    return head.state, head.reason


def describe(manifest: Manifest, state: State, reason: str | None) -> Status:
    calls = [
        PendingCall(
            call.id, call.tool, call.effect, call.key, call.attempt, call.unknown and not call.resolution
        )
        for call in manifest.calls.values()
    ]
    return Status(
        state, reason, manifest.waiting_for, to_datetime(manifest.wake_at_ms), manifest.location, calls
    )
