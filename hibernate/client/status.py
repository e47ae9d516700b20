"""Work out what an agent is doing, from its head and from Redis."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, cast

from hibernate.control.send import find_answer
from hibernate.control.unread import after_orders, present_ending, with_unread_signals
from hibernate.errors import NewerFormat
from hibernate.model.head import Retained, Summary
from hibernate.model.manifest import ENDED, Call, Effect, Manifest, State
from hibernate.model.stop_codes import StopCode
from hibernate.settings import Settings
from hibernate.storage.inbox_reader import InboxReader
from hibernate.storage.lost_heads import reason_for
from hibernate.storage.records.earlier import shown_text
from hibernate.storage.stored_agent import StoredAgent, newer_manifest
from hibernate.store.redis.cache import Cache, Control
from hibernate.timing import to_datetime

_MOST_ORDERS_READ = 10
_EXPORTED = f"{StopCode.EXPORTED}: It is to go on in another installation."


@dataclass(frozen=True)
class PendingCall:
    """A tool call that has no outcome yet."""

    id: str
    tool: str
    effect: Effect
    key: str
    attempt: int
    unknown: bool  # It waits for `resolve`.
    needs_approval: bool = False  # It waits for `approve` or `deny`.
    arguments: dict[str, Any] | None = field(default=None, hash=False)  # As JSON, if a person is asked.
    deadline: datetime | None = field(default=None, repr=False)  # When it is denied, if it has no answer.


@dataclass(frozen=True)
class OpenInterrupt:
    """A question on which the agent's graph is waiting."""

    id: str  # A signal with the value `{id: answer}` answers it.
    value: Any = field(hash=False)  # As JSON.


@dataclass(frozen=True)
class Status:
    """What an agent is doing, as `Handle.status` returns it."""

    state: State
    reason: str | None
    waiting_for: list[str]  # Signal names, "child ID" and "approval CALL_ID".
    wake_at: datetime | None
    location: str | None  # file:line of the last boundary.
    pending_calls: list[PendingCall]
    stalled: bool = False  # It runs, but has reached no boundary for HIBERNATE_SNAPSHOT_SECONDS.
    unread_signals: int = field(default=0, repr=False)  # How many it ended with. `reason` names them.
    interrupts: list[OpenInterrupt] = field(default_factory=list, repr=False)  # In the graph's order.
    journal: str | None = field(default=None, repr=False)  # What has put it on the journal, if anything has.


@dataclass(frozen=True)
class Checkpoint:
    """A snapshot that the store keeps, to which an agent can be rolled back or forked."""

    number: int
    saved_at: datetime
    location: str | None
    milestones: list[str]
    abandoned: bool = False  # A rollback went back to before it.


class CurrentState(NamedTuple):
    """An agent's state, reason and wake time, once its head and Redis have been reconciled."""

    state: State
    reason: str | None
    wake_at_ms: int | None

    @property
    def wake_at(self) -> datetime | None:
        return None if self.wake_at_ms is None else to_datetime(self.wake_at_ms)


def to_checkpoint(retained: Retained) -> Checkpoint:
    saved_at = to_datetime(retained.saved_at_ms)
    return Checkpoint(retained.number, saved_at, retained.location, retained.milestones, retained.abandoned)


def current_state(
    stored: StoredAgent, head: Manifest | Summary, control: Control | None, newer: Manifest | None = None
) -> CurrentState:
    """Reconcile an agent's head with what Redis has of it.

    A state in which the agent is idle counts only once the store has it. `newer` is Redis's manifest, if that
    is ahead of the head.
    """
    if head.exported and head.state != "cancelled":
        return CurrentState(
            head.state if head.state in ("failed", "needs_attention") else "paused", _EXPORTED, None
        )
    saved = CurrentState(head.state, head.reason, (newer or head).wake_at_ms)
    if head.state in ENDED:
        return saved._replace(reason=with_unread_signals(head.reason, head.ending))
    if control is None:
        return saved
    has_news = (control.inbox if head.listens else control.urgent) > head.inbox_seen
    if control.note:
        state = cast(State, "ready" if control.state == "running" else control.state)
        note = stored.open("note", control.note).decode()
        note = shown_text(head.redacted_by, note) if isinstance(head, Summary) else note
        return CurrentState(state, note, control.wake_at_ms)
    if (rest := control.rest) and head.state == "hibernated":
        # Only an agent that is back at the head's wait lingers unflushed, so the head has all else.
        is_there = not newer or (newer.state, newer.inbox_seen) == ("hibernated", rest.inbox_seen)
        if is_there and (control.inbox if rest.listens else control.urgent) <= rest.inbox_seen:
            return CurrentState("hibernated", None, rest.wake_at_ms)
    if control.leased_since_ms:
        lingering = head.state == "hibernated" and not newer and not has_news
        return saved._replace(state="hibernated" if lingering else "running", reason=None)
    if control.state == "ready" and control.crashes:
        reason = f"It is backing off: its worker died under it {control.crashes} times in a row."
        return CurrentState("ready", reason if control.wake_at_ms else None, control.wake_at_ms)
    woken = control.state == "ready" and control.head == head.version.tag
    if woken or newer or head.state == "running" or (head.state in ("hibernated", "paused") and has_news):
        return saved._replace(state="ready", reason=None)
    return saved


def describe(
    settings: Settings,
    cache: Cache,
    stored: StoredAgent,
    head: Manifest,
    control: Control | None,
    working: bytes | None,
) -> Status:
    """Return an agent's full status. `working` is the sealed manifest in Redis, if there is one."""
    if head.state in ENDED:
        head = head.clone(ending=present_ending(stored, head))
    newer = newer_manifest(stored, working, head)
    manifest, found, stalled = newer or head, current_state(stored, head, control, newer), False
    ordered = _after_orders(stored, manifest, control)
    if found.state == "ready":
        if ordered.paused and ordered.state != "needs_attention" and ordered.is_paused(cache.now_ms()):
            found = CurrentState("paused", None, ordered.paused_until_ms)
    elif control and control.leased_since_ms and found.state == "running":
        silent_ms = cache.now_ms() - max(manifest.boundary_ms, control.leased_since_ms)
        if stalled := silent_ms > settings.snapshot_seconds * 1000:
            silent = timedelta(seconds=silent_ms // 1000)
            found = found._replace(reason=f"It has reached no boundary for {silent}, so it may be stuck.")
    # Until the store has its id, an answer to a call could be lost with Redis.
    saved = {call.id for call in head.calls.values()}
    shown = (
        call for call in ordered.pending_calls() if call.asked is None or call.id in saved or call.attempt
    )
    calls = [_pending(stored, call) for call in shown]
    waits, unread = (manifest.waiting_for, found.wake_at), head.ending.unread if head.ending else 0
    interrupts = [OpenInterrupt(*pair) for pair in manifest.interrupts.items()]
    reason = found.reason or manifest.refusal
    journal = manifest.why_on_journal
    return Status(found.state, reason, *waits, manifest.location, calls, stalled, unread, interrupts, journal)


def describe_newer(cache: Cache, ref: str, error: NewerFormat) -> Status:
    """Return what Redis says of an agent that this version cannot read, or else raise `error`."""
    entry = cache.index.entry(ref)
    if entry is None:
        raise error
    state = cast(State, "ready" if entry.state == "running" and _is_handed_back(cache, ref) else entry.state)
    return Status(state, reason_for(error), waiting_for=[], wake_at=None, location=None, pending_calls=[])


def _is_handed_back(cache: Cache, ref: str) -> bool:
    """Tell whether the last worker gave the agent back because it could not run it."""
    control = cache.control(ref)
    return bool(control and control.note)


def _after_orders(stored: StoredAgent, manifest: Manifest, control: Control | None) -> Manifest:
    """Return a copy of the manifest with the unread orders applied.

    No worker has read them yet, but none will run the agent before it has.
    """
    last = control.urgent if control and manifest.state not in ENDED else 0
    asking = sum(call.needs_approval for call in manifest.calls.values())
    return after_orders(InboxReader(stored.inbox), manifest, last, most_read=_MOST_ORDERS_READ + asking)


def _pending(stored: StoredAgent, call: Call) -> PendingCall:
    is_answered = call.may_have_acted and find_answer(stored, call.id, call.attempt)
    deadline = to_datetime(call.deadline_ms) if call.deadline_ms else None
    waits = call.needs_resolution and not is_answered, call.needs_approval
    return PendingCall(call.id, call.tool, call.effect, call.key, call.attempt, *waits, call.asked, deadline)
