"""One agent, seen from outside."""

import contextlib
import time
import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar, get_args

from hibernate.api.boundaries import Duration, check_name, to_seconds, to_timeout
from hibernate.client import answers as answering
from hibernate.client import fork as forking
from hibernate.client import repair as repairing
from hibernate.client.audit import AuditEntry, read_audit
from hibernate.client.status import Checkpoint, Status, describe, describe_newer, to_checkpoint
from hibernate.client.watch import Watch
from hibernate.control.erasure.erase import bury, finish_removal, logbooks_called, what_to_keep
from hibernate.control.events import Event
from hibernate.control.redelivery import SignalPolicy
from hibernate.control.results import read_outcome
from hibernate.control.send import post, send_signal
from hibernate.errors import AgentNotFound, BadArgument, NewerFormat, ToolFailed, WrongState
from hibernate.model.audit import AuditEvent
from hibernate.model.head import Head, Tombstone
from hibernate.model.messages import Message
from hibernate.model.outcome import Outcome
from hibernate.snapshot.redaction_policy import without_dropped
from hibernate.storage.backend import Backend
from hibernate.storage.logs.writers import logbooks_of
from hibernate.storage.lost_heads import read_or_miss
from hibernate.storage.records.audit import read_actions, this_user
from hibernate.storage.records.effects import MadeEffect
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Cache
from hibernate.timing import to_datetime, to_milliseconds

T = TypeVar("T")

_NOT_GIVEN: Any = object()


def not_found(id: str, stored: StoredAgent | None = None, cache: Cache | None = None) -> AgentNotFound:
    """Raises `LostHead` instead, if there was such an agent."""
    if stored and isinstance(found := read_or_miss(stored, cache), Tombstone):
        fate = "was erased" if found.erased else "ended, and has expired (HIBERNATE_EXPIRE_SECONDS)"
        audit = [one for one in read_actions(stored) if one.action == "erase"] if found.keeps_audit else []
        when = "".join(
            f" by {one.by!r} at {to_datetime(one.at_ms):%Y-%m-%d %H:%M:%S} UTC" for one in audit[:1]
        )
        return AgentNotFound(f"The agent with the id {id!r} {fate}{when}.")
    return AgentNotFound(
        f"No agent has the id {id!r}. Check the id, and that HIBERNATE_STORE_URL names its store."
    )


class Handle(Generic[T]):
    """What it sends is in the store when the call returns. An ended agent raises `AgentFinished`."""

    def __init__(self, backend: Backend, id: str) -> None:
        self.id = id
        self.ref = backend.keys.ref(id)  # A keyed hash of the id, for RQ jobs and logs.
        self._backend, self._cache = backend, backend.cache
        self._stored = backend.agent(self.ref)

    def __repr__(self) -> str:
        return f"<Handle {self.id!r}>"

    def signal(self, name: str, value: Any = None, *, dedupe_key: str | None = None) -> None:
        """Send a value to the agent's `receive(name)`. A repeat of a name and key is dropped."""
        with self._changing_it():
            send_signal(self._backend, self._stored, name, value, dedupe_key)

    def status(self) -> Status:
        try:
            return self._status()
        except NewerFormat as error:
            return describe_newer(self._cache, self.ref, error)

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the agent's return value. Raises `AgentFailed`, or `TimeoutError` while it goes on."""
        for pause in self._until_ended(timeout):
            time.sleep(pause)
        return self._outcome()

    def events(self, after: str | None = None, *, follow: bool = True) -> Iterator[Event]:
        """What the agent has emitted after that cursor and, if `follow`, what it emits until it ends."""
        return _sleeping_through(self._events(after, follow))

    def checkpoints(self) -> list[Checkpoint]:
        """The snapshots that the store keeps, oldest first."""
        return [to_checkpoint(retained) for retained in self._head().retained]

    def audit(self) -> list[AuditEntry]:
        """Calls, attempts, wakes, crashes and who decided what, oldest first, as of the last flush."""
        with self._naming_it():
            return read_audit(self._stored)

    def wake(self, *, by: str | None = None) -> None:
        """End the `sleep` or `sleep_until` that the agent is in. Does nothing if it is in none."""
        self._order(Message(kind="wake", at_ms=self._cache.now_ms(), **_signed(by)))

    def pause(self, until: datetime | Duration | None = None, *, by: str | None = None) -> None:
        """Stop at the next boundary, until `resume()` or an aware time, or for a duration. Signals queue."""
        if until is None or isinstance(until, datetime):
            at_ms = None if until is None else to_milliseconds(until, "until=")
        else:
            at_ms = round(to_seconds(until, "until=, if not a datetime,") * 1000) + self._cache.now_ms()
        self._order(Message(kind="pause", at_ms=at_ms, **_signed(by)))

    def resume(self, *, by: str | None = None) -> None:
        """End a pause, or the hold that an export left. Does nothing if there is none."""
        if (summary := self._stored.read_summary()) and summary.exported:
            with self._changing_it():
                repairing.mark_exported(
                    self._backend, self._stored, False, self._deed("taken_back", by, None)
                )
            if summary.state == "failed":
                return
        self._order(Message(kind="resume", **_signed(by)))

    def cancel(self, *, force: bool = False, by: str | None = None) -> None:
        """Raise `Cancelled` at the agent's next boundary, and in its children. `force` ends them at once."""
        self._order(Message(kind="kill" if force else "cancel", **_signed(by)))

    def approve(self, call_id: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Let a call that needs approval be made. Raises `Conflict` if it has been denied."""
        self._decide(Message(kind="approve", name=check_name(call_id, "A call's id"), **_signed(by, reason)))

    def deny(self, call_id: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Raise `Denied` in the agent, in place of the call. Raises `Conflict` if it has been approved."""
        self._decide(Message(kind="deny", name=check_name(call_id, "A call's id"), **_signed(by, reason)))

    def retry(self, *, drop_signal: bool = False, same_run: bool = False, by: str | None = None) -> None:
        """Let an agent that has failed or needs attention go on from its last boundary, on today's code.

        With `drop_signal`, it goes on without the signal that stopped it. With `same_run`, a framework's run
        whose inputs differed on waking counts as the one that was saved.
        """
        state, manifest = self._status().state, self._head().manifest
        if drop_signal and not (state == "needs_attention" and manifest.bad_signal):
            raise WrongState("No signal has stopped this agent, so there is none to drop.")
        if same_run and not (state == "needs_attention" and manifest.doubted_run):
            raise WrongState("No run with other inputs has stopped this agent, so there is none to confirm.")
        if state == "failed":
            with self._changing_it():
                repairing.revive(self._backend, self._stored, self._deed("retried", by, None))
        elif state == "needs_attention":
            repairing.refuse_blind_retry(self._stored, manifest)
            drops, run = manifest.bad_signal if drop_signal else 0, manifest.doubted_run if same_run else None
            self._order(Message(kind="retry", drops=drops, same_run=run, **_signed(by)))
        else:
            raise repairing.cannot_retry(state)

    def resolve(
        self,
        call_id: str,
        *,
        result: Any = _NOT_GIVEN,
        error: BaseException | str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Answer an `escalate`, or say what became of a call. `result=NOT_DONE` makes the call again."""
        if (result is _NOT_GIVEN) == (error is None):
            raise BadArgument("resolve() takes either result= or error=.")
        raised = error if isinstance(error, BaseException | None) else ToolFailed(error)
        outcome = Outcome(result) if raised is None else Outcome(error=raised)
        order = Message(kind="resolve", name=check_name(call_id, "A call's id"), **_signed(by, reason))
        with self._changing_it():
            answering.resolve(self._backend, self._stored, self._status().pending_calls, order, outcome)

    def rollback(
        self,
        to: int | str | Checkpoint,
        *,
        accept_effects: bool = False,
        compensate: bool = False,
        signals: SignalPolicy | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> list[MadeEffect]:
        """Go on from a checkpoint or milestone, with new keys. Gives the effects that were made since.

        Raises `EffectsCrossed` unless each of those is accepted, or is undone by `compensate`. If the
        agent has received signals since, it raises `WrongState` unless `signals` is "redeliver" or "drop".
        """
        if signals not in (None, *get_args(SignalPolicy)):
            raise BadArgument(f'signals= must be "redeliver" or "drop", not {signals!r:.80}.')
        consent = repairing.Consent(accept_effects, compensate, signals)
        audit_event = self._deed("rolled_back", by, reason)
        with self._changing_it():
            return repairing.rollback(self._backend, self._stored, _named(to), consent, audit_event)

    def fork(
        self,
        id: str | None = None,
        *,
        at: int | str | Checkpoint | None = None,
        accept_effects: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> "Handle[T]":
        """Start a copy from a checkpoint or milestone, or else the latest. This agent goes on as it was."""
        id = str(uuid.uuid4()) if id is None else check_name(id, "An agent's id")
        place, audit_event = None if at is None else _named(at), self._deed("forked", by, reason)
        with self._changing_it():
            forking.fork(self._backend, self._stored, id, place, accept_effects, audit_event)
        return Handle(self._backend, id)

    def erase(self, *, keep_record: bool = False, everything: bool = False, by: str | None = None) -> None:
        """Destroy the agent for good, with the threads and sessions that are its alone.

        The audit stays unless `everything`, and the redacted record only with `keep_record`.
        """
        keep, by = what_to_keep(everything, keep_record), None if by is None else check_name(by, "by=")
        backend = self._backend
        backend.check_pairing()
        bury(backend, self.ref, keep, by)
        for ref in {*logbooks_called(backend, self.id), *logbooks_of(backend, [self.ref]).own}:
            bury(backend, ref, keep, by)
            finish_removal(backend, ref)
        finish_removal(backend, self.ref)

    def _status(self) -> Status:
        # Redis first: the head, read after it, is then at least as new.
        control, (working,) = self._cache.control(self.ref), self._cache.read(self.ref, ["manifest"])
        return describe(
            self._backend.settings, self._cache, self._stored, self._head().manifest, control, working
        )

    def _order(self, order: Message) -> None:
        with self._changing_it():
            post(self._backend, self._stored, order)

    def _decide(self, order: Message) -> None:
        with self._changing_it():
            answering.decide(self._backend, self._stored, self._status().pending_calls, order)

    def _deed(self, event: str, by: str | None, reason: str | None) -> AuditEvent:
        return AuditEvent(self._cache.now_ms(), event, _signed(by, reason))

    @contextlib.contextmanager
    def _naming_it(self) -> Iterator[None]:
        try:
            yield
        except AgentNotFound:
            raise not_found(self.id, self._stored, self._cache) from None

    def _changing_it(self) -> contextlib.AbstractContextManager[None]:
        self._backend.check_pairing()
        return self._naming_it()

    def _until_ended(self, timeout: Duration | None) -> Iterator[float]:
        return Watch(self._backend, self._stored).until_ended(to_timeout(timeout), self.status)

    def _events(self, after: str | None, follow: bool) -> Iterator[list[Event] | float]:
        return Watch(self._backend, self._stored).events(after, follow)

    def _head(self) -> Head:
        current = self._stored.read_head()
        if current is None:
            raise not_found(self.id, self._stored, self._cache)
        return current.head

    def _outcome(self) -> T:
        result: T = read_outcome(self._stored, self._head()).unwrap()
        return result


def _signed(by: str | None, reason: str | None = None) -> dict[str, Any]:
    """With no `by`, it is this process's user."""
    return {
        "by": this_user() if by is None else check_name(by, "by="),
        "reason": without_dropped(check_name(reason, "reason=")) if reason else None,
    }


def _named(checkpoint: int | str | Checkpoint) -> int | str:
    if isinstance(checkpoint, Checkpoint):
        return checkpoint.number
    return checkpoint if type(checkpoint) is int else check_name(checkpoint, "A milestone")  # type: ignore[arg-type]


def _sleeping_through(pages: Iterator[list[Event] | float]) -> Iterator[Event]:
    for page in pages:
        if isinstance(page, list):
            yield from page
        else:
            time.sleep(page)
