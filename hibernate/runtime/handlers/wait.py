"""Carry out a wait: for a time, for a signal, or for a child's end."""

import asyncio
import functools
import math

from pydantic import BaseModel, ValidationError

from hibernate import log
from hibernate.api.boundaries import RequestWait, Signal, WaitRequest
from hibernate.control.interrupts import open_interrupts
from hibernate.control.replies import write_reply
from hibernate.control.results import outcome_of_child
from hibernate.errors import CodeChanged, RequestFailed, ResultTimeout, SignalTimeout, UnsaveableState
from hibernate.model import transitions
from hibernate.model.manifest import Wait
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary, Stop
from hibernate.runtime.handlers.approvals import as_json
from hibernate.runtime.handlers.requests import received
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.state.absences import note_end_of
from hibernate.snapshot.parcels import Parcel
from hibernate.storage.stored_inbox import InboxItem
from hibernate.timing import Cron, to_datetime, to_milliseconds


class WaitHandler:
    """The handler of one wait."""

    def __init__(self, context: BoundaryContext, pending: PendingBoundary, request: WaitRequest) -> None:
        self._context, self._pending, self._request = context, pending, request
        self._host, self._inbox = context.host, context.inbox
        self._interrupts = open_interrupts.get() if request.signals else None

    async def perform(self) -> Outcome:
        """Save the wait, block until it is over, and save its outcome."""
        context, pending, manifest = self._context, self._pending, self._context.copy.manifest
        saved = pending.slot in manifest.waits
        wait = manifest.waits[pending.slot] if saved else await self._begin()
        manifest.waits[pending.slot] = wait  # A cut during that await replaces both the dict and the slot.
        if saved and await self._follow_edit(wait):
            saved = False
        if self._interrupts:
            wait.interrupts = as_json(self._interrupts.values)
        # With no lingering, even a short wait drops the agent, however long saving it takes.
        must_rest = not (saved or self._host.settings.linger_seconds) and (wait.until_ms or 0) > wait.since_ms
        while True:
            # An overdue wait has an event of its own, which is set when its turn has come.
            may_expire = pending.may_expire
            news = pending.news = self._inbox.news_for(wait.child, signals=bool(wait.signals) and may_expire)
            if outcome := await self._try(wait, may_expire=may_expire and not must_rest):
                cause, name = self._cause(wait, outcome)
                if self._host.hooks:
                    self._host.hooks.after_wait(self._request, wait, cause, name)
                note_end_of(context.copy, wait, cause, name)
                pending.would_end_again = saved and cause == "signal"
                return outcome
            wait.has_rested = True
            if saved:
                seconds, must_rest = self._seconds_left(wait) if may_expire else None, False
                if seconds is not None:
                    seconds = max(seconds, 0.001)
                    pending.due_at = asyncio.get_running_loop().time() + seconds
                with pending.blocked("wait"):
                    await wait_for_event(news, seconds)
            else:
                context.copy.note("waiting", waiting_for=", ".join(wait.names), until_ms=wait.until_ms)
                if not news.is_set():
                    context.before_wait(pending, self._seconds_left(wait))
                await context.copy.commit()
                saved = True

    async def _follow_edit(self, wait: Wait) -> bool:
        """Give a saved wait the signals and any new timeout of today's code. Tell whether that changed it."""
        signals, has_timeout = list(self._request.signals), self._request.seconds is not None
        if not signals or (wait.signals, wait.until_ms is not None) == (signals, has_timeout):
            return False
        until_ms = (wait.until_ms or (await self._begin()).until_ms) if has_timeout else None
        wait.signals, wait.until_ms = signals, until_ms
        return True

    def _cause(self, wait: Wait, outcome: Outcome) -> tuple[str, str]:
        """Return what ended the wait, and that signal's or child's name."""
        if isinstance(outcome.error, SignalTimeout | ResultTimeout):
            return "timeout", ", ".join(wait.names)
        if wait.child:
            return "child", wait.child
        if wait.signals:
            return "signal", outcome.value.name if self._request.gives_name else wait.signals[0]
        return "wake" if wait.until_ms == wait.since_ms else "timer", ""  # An order to wake makes them equal.

    async def _begin(self) -> Wait:
        request, until, clock = self._request, self._request.until, self._host.clock
        # Redis's clock is rounded down, so one more keeps a timer from firing early.
        at_most_ms = clock.at_most_ms() or await self._host.now_ms() + 1
        now_ms = clock.now_ms()
        if isinstance(until, Cron):
            until = to_milliseconds(until.next_after(to_datetime(now_ms)), "A cron time")
        elif request.seconds is not None:
            until = at_most_ms + math.ceil(request.seconds * 1000) if request.seconds else now_ms
        signals, child = list(request.signals), request.child
        return Wait(signals=signals, since_ms=now_ms, until_ms=until, child=child, news=1 if child else 0)

    def _seconds_left(self, wait: Wait) -> float | None:
        if wait.until_ms is None:
            return None
        return (wait.until_ms - self._host.clock.now_ms()) / 1000 if wait.until_ms > wait.since_ms else 0

    async def _try(self, wait: Wait, *, may_expire: bool) -> Outcome | None:
        """Save and return the wait's outcome, if it is over.

        Orders come first, even before an earlier signal.
        """
        context, pending = self._context, self._pending
        is_cancelled = functools.partial(context.gate.owes_cancel, pending)
        while True:
            await context.gate.take_place(pending)
            await self._inbox.read_orders()
            if context.gate.owes_cancel(pending):
                await context.gate.pass_through(pending)
            seconds = self._seconds_left(wait)
            expired = may_expire and seconds is not None and seconds <= 0
            if expired and wait.signals:
                await self._inbox.look_in_store()
            async with self._inbox.lock:
                signal = await self._inbox.find(tuple(wait.signals), is_cancelled) if wait.signals else None
                is_ready = signal and not context.gate.is_shut(pending)
                if signal and is_ready and (outcome := await self._take(signal, wait)):
                    return outcome
            if is_ready:  # It was refused, and the wait goes on with the same timer.
                await context.copy.commit()
                continue
            outcome = None if signal else await self._without_signal(wait, expired)
            if not (signal or outcome):
                return None
            await context.gate.pass_through(pending)
            if outcome:
                self._note_ended_by("")
                context.checkpointer.settle(pending, outcome, binding=False)
                if outcome.error:
                    context.copy.manifest.raised[pending.slot] = None
                if outcome.error and wait.until_ms != wait.since_ms:  # Polls would swamp the trail.
                    context.copy.note("wait_failed", error=type(outcome.error).__name__)
                return outcome

    async def _take(self, item: InboxItem, wait: Wait) -> Outcome | None:
        """End the wait with this signal. Return None if it was refused, and the wait goes on."""
        try:
            value = await self._context.unwrap(Parcel.from_bytes(item.value))
        except CodeChanged as error:
            raise self._bad_signal(item, StopCode.CODE_CHANGED, f"cannot be read. {error}") from error
        except Exception as error:
            raise self._bad_signal(
                item, StopCode.BAD_SIGNAL, f"cannot be read ({type(error).__name__})."
            ) from error
        if model := self._request.model:
            try:
                value = model.model_validate(value)
            except Exception as error:  # A validator may raise any error.
                await self._refuse(item, _misfit(model, error))
                return None
        if self._interrupts:
            answers, refusal = self._interrupts.judge(value)
            if refusal:
                self._report(refusal, wait)
            if not answers:
                self._inbox.take(item)
                return None
            value = self._interrupts.result(answers)
        if isinstance(self._request, RequestWait):
            value = received(self._context.copy, self._request, item.message.id, value)
        outcome = Outcome(Signal(item.message.name, value) if self._request.gives_name else value)
        self._pending.signal = item.message.name, item.number
        self._note_ended_by(item.message.name)
        try:
            self._context.checkpointer.settle(self._pending, outcome, binding=True)
        except UnsaveableState as error:
            self._pending.signal = None
            raise self._bad_signal(item, StopCode.BAD_SIGNAL, f"cannot be kept. {error}") from error
        self._inbox.take(item)
        return outcome

    def _note_ended_by(self, name: str) -> None:
        """Record how a wait for a signal ends, since today's code may differ from that of the snapshot."""
        pending, manifest = self._pending, self._context.copy.manifest
        if self._request.signals and pending.is_saved and not pending.is_new:
            manifest.ended_waits = manifest.ended_waits | {pending.slot: (self._request.form, name)}

    async def _refuse(self, item: InboxItem, why: str) -> None:
        """Fail a request whose value is not valid. A signal has no sender to tell, so it stops the agent."""
        request, copy = self._request, self._context.copy
        if not isinstance(request, RequestWait):
            raise self._bad_signal(item, StopCode.BAD_SIGNAL, why)
        failure = Outcome(error=RequestFailed(f"The value of the request {request.asked_as!r} {why}"))
        await self._host.io(
            write_reply, self._host.cache, copy.stored, item.message.id, request.asked_as, failure, ""
        )
        self._inbox.take(item)

    def _report(self, refusal: str, wait: Wait) -> None:
        copy = self._context.copy
        wait.refusal = refusal
        transitions.go_on(copy.manifest)
        copy.note("answer_refused", reason=refusal)
        log.warning("answer_refused", "Agent %(ref)s: %(refusal)s", ref=copy.stored.ref, refusal=refusal)

    def _bad_signal(self, item: InboxItem, code: StopCode, why: str) -> Stop:
        self._context.copy.manifest.bad_signal = item.number
        self._inbox.show(item)
        return Stop(
            code,
            f"The value of a {item.message.name!r} signal {why} To go on without that signal, call "
            "retry(drop_signal=True) (--drop-signal).",
        )

    async def _without_signal(self, wait: Wait, expired: bool) -> Outcome | None:
        request = self._request
        if wait.child and (wait.news or expired):
            news, parent = wait.news, self._context.copy.stored.ref
            if outcome := await self._host.io(outcome_of_child, self._host.backend, parent, wait.child):
                return outcome
            wait.news -= news
        if not expired:
            return None
        if wait.child:
            return Outcome(error=ResultTimeout(f"The child did not end within {request.seconds:g} s."))
        if wait.signals:
            return Outcome(
                error=SignalTimeout(f"No signal for {request.name} came within {request.seconds:g} s.")
            )
        return Outcome()


def _misfit(model: type[BaseModel], error: Exception) -> str:
    """Say why a value does not fit a model, without quoting the value."""
    problems = [type(error).__name__]
    if isinstance(error, ValidationError):
        problems = [
            f"{'.'.join(map(str, one['loc'])) or 'value'}: {one['msg']}" for one in error.errors()[:5]
        ]
    return f"is not a valid {model.__name__} ({'; '.join(problems):.1000})."
