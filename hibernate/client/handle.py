"""`Handle`: read and control one agent from outside it."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

from hibernate.api.boundaries import Duration, check_name, to_seconds, to_timeout
from hibernate.client.answers import decide_call, resolve_call
from hibernate.client.audit import AuditEntry, read_audit
from hibernate.client.files import WorkspaceFile, copy_files, list_files
from hibernate.client.fork import fork_agent
from hibernate.client.published import read_published
from hibernate.client.repair import (
    Consent,
    cannot_retry,
    mark_exported,
    refuse_blind_retry,
    revive,
    roll_back_agent,
)
from hibernate.client.signals import UnreadSignal, UnreadSignals
from hibernate.client.status import Checkpoint, Status, describe, describe_newer, to_checkpoint
from hibernate.client.watch import Watch
from hibernate.control.catch_up import catch_up
from hibernate.control.erasure.erase import begin_removal, finish_removal, logs_called, what_to_keep
from hibernate.control.events import Event
from hibernate.control.redelivery import SignalPolicy
from hibernate.control.results import read_outcome
from hibernate.control.send import SentRequest, post, send_request, send_signal
from hibernate.errors import AgentNotFound, BadArgument, NewerFormat, ToolFailed, WrongState
from hibernate.model.audit import AuditEvent
from hibernate.model.head import Head, Tombstone
from hibernate.model.messages import Message
from hibernate.model.outcome import Outcome
from hibernate.snapshot.redaction_policy import without_dropped
from hibernate.storage.backend import Backend
from hibernate.storage.logs.writers import logs_of
from hibernate.storage.lost_heads import read_or_miss
from hibernate.storage.records.audit import read_actions, this_user
from hibernate.storage.records.effects import MadeEffect
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Cache
from hibernate.timing import to_datetime, to_milliseconds

T = TypeVar("T")

_NOT_GIVEN: Any = object()


def not_found(id: str, stored: StoredAgent | None = None, cache: Cache | None = None) -> AgentNotFound:
    """Return the error for a missing agent, which says so if the agent was erased or has expired.

    Raise `LostHead` instead if the agent did exist and its head is lost.
    """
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
    """One agent, as a client sees it.

    Whatever a method sends is in the store when the method returns. Sending to an agent that has ended raises
    `AgentFinished`.
    """

    def __init__(self, backend: Backend, id: str) -> None:
        self.id = id
        self.ref = backend.keys.ref(id)  # A keyed hash of the id, for RQ jobs and logs.
        self._backend, self._cache = backend, backend.cache
        self._stored = backend.agent(self.ref)

    def __repr__(self) -> str:
        return f"<Handle {self.id!r}>"

    def signal(self, name: str, value: Any = None, *, dedupe_key: str | None = None) -> None:
        """Send a value to the agent's `receive(name)`. A repeat of a name and key is dropped."""
        self._signal(name, value, dedupe_key, None)

    def ask(
        self, name: str, value: Any = None, *, timeout: Duration | None = None, dedupe_key: str | None = None
    ) -> Any:
        """Send a value to the agent's `receive_request(name)`, and return the reply or raise its error.

        A repeat of a name and key sends nothing, and gives the same reply. Raise `AgentFinished` if the agent
        ends without replying, and `ResultTimeout` if it has not replied in time.
        """
        return self._ask(name, value, timeout, dedupe_key).unwrap()

    def published(self) -> dict[str, Any]:
        """Return the values that the agent has published, as of its last boundary. This wakes nothing."""
        with self._explaining_not_found():
            return read_published(self._cache, self._stored)

    def files(self) -> list[WorkspaceFile]:
        """List the files and links in the agent's workspaces, as they were last saved. This wakes nothing."""
        with self._explaining_not_found():
            return list_files(self._cache, self._stored)

    def copy_files(self, to: str | os.PathLike[str], *, workspace: str | None = None) -> Path:
        """Copy a workspace to a new or empty folder, and return that. Name it if the agent has several."""
        with self._explaining_not_found():
            return copy_files(self._cache, self._stored, Path(to), workspace)

    def signals(
        self, name: str | None = None, *, limit: int | None = 100, reveal: bool = False, by: str | None = None
    ) -> list[UnreadSignal]:
        """Return the oldest signals that the agent has not received, or only those with this name.

        They are redacted unless `reveal`, which is audited. `limit=None` returns all of them.
        """
        name = None if name is None else check_name(name, "A signal's name")
        if not (limit is None or (type(limit) is int and limit > 0)):
            raise BadArgument(f"limit= must be a whole number from 1 up, or None, not {limit!r:.80}.")
        by = _attribution(by)["by"]
        with self._explaining_not_found():
            return UnreadSignals(self._backend, self._stored).show(name, limit, reveal=reveal, by=by)

    def drop_signals(
        self,
        name: str | None = None,
        *,
        numbers: Iterable[int] | None = None,
        everything: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> int:
        """Discard the unread signals with this name or these numbers, or all, and return how many they are.

        Signals that are sent later stay. A running agent may still receive one before this order reaches it.
        """
        if (name is not None) + (numbers is not None) + bool(everything) != 1:
            raise BadArgument("drop_signals() takes one of a name, numbers= and everything=True.")
        name = None if name is None else check_name(name, "A signal's name")
        chosen = None if numbers is None else _signal_numbers(numbers)
        order = Message(kind="drop", **_attribution(by, reason))
        with self._changing_agent():
            return UnreadSignals(self._backend, self._stored).drop(name, chosen, order)

    def status(self) -> Status:
        """Return the agent's state, what it waits for, and its pending calls."""
        try:
            return self._status()
        except NewerFormat as error:
            return describe_newer(self._cache, self.ref, error)

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the agent's return value.

        Raise `AgentFailed` if it failed or was cancelled, and `ResultTimeout` if it has not ended in time.
        """
        for pause in self._until_ended(timeout):
            time.sleep(pause)
        return self._outcome()

    def events(self, after: str | None = None, *, follow: bool = True) -> Iterator[Event]:
        """Yield the events that the agent has emitted after the cursor `after`, or after this call if "now".

        With `follow`, keep yielding new events until the agent ends.
        """
        return _sleeping_through(self._events(after, follow))

    def checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints that the store keeps, oldest first."""
        catch_up(self._cache, self.ref)
        return [to_checkpoint(retained) for retained in self._head().retained]

    def audit(self) -> list[AuditEntry]:
        """Return the calls, attempts, wakes, crashes and decisions up to the last flush, oldest first."""
        with self._explaining_not_found():
            catch_up(self._cache, self.ref)
            return read_audit(self._stored)

    def wake(self, *, by: str | None = None) -> None:
        """End the `sleep` or `sleep_until` that the agent is in. Does nothing if it is in none."""
        self._order(Message(kind="wake", at_ms=self._cache.now_ms(), **_attribution(by)))

    def pause(self, until: datetime | Duration | None = None, *, by: str | None = None) -> None:
        """Stop the agent at its next boundary. Its signals queue meanwhile.

        The pause lasts until `resume()`, or else until `until`, which is an aware datetime or a duration.
        """
        if until is None or isinstance(until, datetime):
            at_ms = None if until is None else to_milliseconds(until, "until=")
        else:
            at_ms = round(to_seconds(until, "until=, if not a datetime,") * 1000) + self._cache.now_ms()
        self._order(Message(kind="pause", at_ms=at_ms, **_attribution(by)))

    def resume(self, *, by: str | None = None) -> None:
        """End a pause, or the hold that an export left. Does nothing if there is none."""
        if (summary := self._stored.read_summary()) and summary.exported:
            with self._changing_agent():
                mark_exported(self._backend, self._stored, False, self._audit_event("taken_back", by, None))
            if summary.state == "failed":
                return
        self._order(Message(kind="resume", **_attribution(by)))

    def cancel(self, *, force: bool = False, by: str | None = None) -> None:
        """Raise `Cancelled` at the agent's next boundary, and in its children. `force` ends them at once."""
        self._order(Message(kind="kill" if force else "cancel", **_attribution(by)))

    def approve(self, call_id: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Let a call that needs approval be made. Raises `Conflict` if it has been denied."""
        self._decide(
            Message(kind="approve", name=check_name(call_id, "A call's id"), **_attribution(by, reason))
        )

    def deny(self, call_id: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Raise `Denied` in the agent, in place of the call. Raises `Conflict` if it has been approved."""
        self._decide(
            Message(kind="deny", name=check_name(call_id, "A call's id"), **_attribution(by, reason))
        )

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
            with self._changing_agent():
                revive(self._backend, self._stored, self._audit_event("retried", by, None))
        elif state == "needs_attention":
            refuse_blind_retry(self._stored, manifest)
            drops, run = manifest.bad_signal if drop_signal else 0, manifest.doubted_run if same_run else None
            self._order(Message(kind="retry", drops=drops, same_run=run, **_attribution(by)))
        else:
            raise cannot_retry(state)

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
        self._resolve(call_id, outcome, by, reason)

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
        """Continue from a checkpoint or milestone, with new keys. Return the effects made since then.

        Raises `EffectsCrossed` unless each of those is accepted, or is undone by `compensate`. If the
        agent has received signals since, it raises `WrongState` unless `signals` is "redeliver" or "drop".
        """
        if signals not in (None, *get_args(SignalPolicy)):
            raise BadArgument(f'signals= must be "redeliver" or "drop", not {signals!r:.80}.')
        return self._roll_back(to, Consent(accept_effects, compensate, signals), by, reason)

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
        return self._fork(id, at, Consent(accept_effects, False, None), by, reason)

    def erase(self, *, keep_record: bool = False, everything: bool = False, by: str | None = None) -> None:
        """Destroy the agent for good, with the threads and sessions that are its alone.

        The audit stays unless `everything`, and the redacted record only with `keep_record`.
        """
        keep, by = what_to_keep(everything, keep_record), None if by is None else check_name(by, "by=")
        backend = self._backend
        backend.check_pairing()
        begin_removal(backend, self.ref, keep, by)
        for ref in {*logs_called(backend, self.id), *logs_of(backend, [self.ref]).own}:
            begin_removal(backend, ref, keep, by)
            finish_removal(backend, ref)
        finish_removal(backend, self.ref)

    def _resolve(
        self, call_id: str, outcome: Outcome, by: str | None, reason: str | None, attempt: int | None = None
    ) -> None:
        order = Message(kind="resolve", name=check_name(call_id, "A call's id"), **_attribution(by, reason))
        with self._changing_agent():
            resolve_call(self._backend, self._stored, self._status().pending_calls, order, outcome, attempt)

    def _roll_back(
        self, to: int | str | Checkpoint, consent: Consent, by: str | None, reason: str | None
    ) -> list[MadeEffect]:
        audit_event = self._audit_event("rolled_back", by, reason)
        with self._changing_agent():
            return roll_back_agent(self._backend, self._stored, _number_or_name(to), consent, audit_event)

    def _fork(
        self,
        id: str | None,
        at: int | str | Checkpoint | None,
        consent: Consent,
        by: str | None,
        reason: str | None,
    ) -> "Handle[T]":
        id = str(uuid.uuid4()) if id is None else check_name(id, "An agent's id")
        place, audit_event = (
            None if at is None else _number_or_name(at),
            self._audit_event("forked", by, reason),
        )
        with self._changing_agent():
            catch_up(self._cache, self.ref)
            fork_agent(self._backend, self._stored, id, place, consent, audit_event)
        return Handle(self._backend, id)

    def _signal(self, name: str, value: Any, dedupe_key: str | None, by: str | None) -> None:
        with self._changing_agent():
            send_signal(self._backend, self._stored, name, value, dedupe_key, by=by)

    def _ask(self, name: str, value: Any, timeout: Duration | None, dedupe_key: str | None) -> Outcome:
        sent, pauses = self._send_request(name, value, timeout, dedupe_key)
        for pause in pauses:
            time.sleep(pause)
        return self._reply(sent)

    def _send_request(
        self, name: str, value: Any, timeout: Duration | None, dedupe_key: str | None
    ) -> tuple[SentRequest, Iterator[float]]:
        """Send a request. Return it, and the pauses to sleep through before `_reply`."""
        seconds, watch = to_timeout(timeout), Watch(self._backend, self._stored)
        with self._changing_agent():
            sent = send_request(self._backend, self._stored, name, value, dedupe_key)
        return sent, watch.until_replied(sent, seconds, may_be_old=dedupe_key is not None)

    def _reply(self, sent: SentRequest) -> Outcome:
        return Watch(self._backend, self._stored).reply(sent, self.status)

    def _status(self) -> Status:
        """Return the status, or raise `NewerFormat` if a later version stored the agent."""
        # Redis is read first, so that the head is at least as new.
        control, (working,) = self._cache.control(self.ref), self._cache.read(self.ref, ["manifest"])
        return describe(
            self._backend.settings, self._cache, self._stored, self._head().manifest, control, working
        )

    def _order(self, order: Message) -> None:
        with self._changing_agent():
            post(self._backend, self._stored, order)

    def _decide(self, order: Message) -> None:
        with self._changing_agent():
            decide_call(self._backend, self._stored, self._status().pending_calls, order)

    def _audit_event(self, event: str, by: str | None, reason: str | None) -> AuditEvent:
        return AuditEvent(self._cache.now_ms(), event, _attribution(by, reason))

    @contextlib.contextmanager
    def _explaining_not_found(self) -> Iterator[None]:
        """Replace an `AgentNotFound` from the block with one that names the id and says what became of it."""
        try:
            yield
        except AgentNotFound:
            raise not_found(self.id, self._stored, self._cache) from None

    def _changing_agent(self) -> contextlib.AbstractContextManager[None]:
        """Check that Redis and the store belong together, before a block that changes the agent."""
        self._backend.check_pairing()
        return self._explaining_not_found()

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


def _attribution(by: str | None, reason: str | None = None) -> dict[str, Any]:
    """Return the `by` and `reason` fields of an order. `by` defaults to this process's user."""
    return {
        "by": this_user() if by is None else check_name(by, "by="),
        "reason": without_dropped(check_name(reason, "reason=")) if reason else None,
    }


def _signal_numbers(numbers: Iterable[int]) -> list[int]:
    listed = list(numbers) if isinstance(numbers, Iterable) else None
    if listed is None or any(type(number) is not int for number in listed):
        raise BadArgument(f"numbers= must be a list of the numbers from signals(), not {numbers!r:.80}.")
    return listed


def _number_or_name(checkpoint: int | str | Checkpoint) -> int | str:
    """Return a checkpoint's number, or a milestone's checked name."""
    if isinstance(checkpoint, Checkpoint):
        return checkpoint.number
    return checkpoint if type(checkpoint) is int else check_name(checkpoint, "A milestone")  # type: ignore[arg-type]


def _sleeping_through(pages: Iterator[list[Event] | float]) -> Iterator[Event]:
    """Yield the events of each page, and sleep for each pause between pages."""
    for page in pages:
        if isinstance(page, list):
            yield from page
        else:
            time.sleep(page)
