"""Carry out one tool call: intent, attempts, retries, and finding out what a crash left unknown."""

import asyncio
import contextlib
import functools
import inspect
import math
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, cast

from hibernate.api.error_classification import Verdict, classify_error
from hibernate.api.retries import RetryAfter, as_policy
from hibernate.api.tools import NOT_DONE, CurrentCall, ToolRequest, held_places, prepend_argument
from hibernate.capture.exceptions import saveable_error
from hibernate.capture.stack import context_of_call
from hibernate.capture.swaps import swap_for_request
from hibernate.errors import (
    BadArgument,
    NeverAwaited,
    NewerFormat,
    ToolFailed,
    ToolTimeout,
    Unavailable,
    UnsaveableState,
    WrongKey,
)
from hibernate.model.audit import AuditEvent
from hibernate.model.manifest import Call
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.observing import Kind, observe
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.gate import Gate, OpenGate
from hibernate.runtime.boundary.pending import PendingBoundary, Stop
from hibernate.runtime.handlers.approvals import ESCALATION, wait_for_answer, wait_for_approval
from hibernate.runtime.handlers.calls import call_files, call_waits, model_repeats
from hibernate.runtime.handlers.calls.inner_calls import InnerCalls, Within
from hibernate.runtime.handlers.calls.notices import Notices, Postponed
from hibernate.runtime.handlers.calls.tool_runner import ToolRunner
from hibernate.runtime.process.hooks import Hooks
from hibernate.runtime.process.leases import LeaseLost
from hibernate.runtime.process.limiter import Permit
from hibernate.snapshot.dump import dump_outcome, dump_value
from hibernate.snapshot.parcels import Parcel, wrap
from hibernate.snapshot.pickling import CannotSave
from hibernate.tasks.paths import TaskPath
from hibernate.tasks.tracker import Dropped
from hibernate.timing.backoff import Backoff

_RETRY_SECONDS = Backoff(0.2, 30)
_CHANGED = "The arguments of `{}` changed while it waited for approval, so it was not called. Pass it a copy."
_CHANGED_BY_BOTH = (
    "ran again on a copy of an argument that another task had changed since its first attempt, and changed "
    "that copy too"
)
_RECONCILE_TRIES = 4
_GRACES_FOR_A_HUNG_THREAD = 12


class ToolCall:
    """The handler of one tool call, over all of its attempts in this wake."""

    def __init__(
        self,
        context: BoundaryContext,
        pending: PendingBoundary,
        request: ToolRequest,
        within: Within | None = None,
    ) -> None:
        """Find the call in the manifest, or add it.

        `within` is given for an effect that another tool makes.
        """
        self._context, self._pending, self._request, self._within = context, pending, request, within
        self._host, self._copy, self._tool = context.host, context.copy, request.tool
        self._gate: Gate = OpenGate(context.inbox, context.gate.place) if within else context.gate
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._grace = context.host.settings.grace_seconds
        self._current: CurrentCall | None = None
        self._inner: InnerCalls | None = None  # Of its latest attempt.
        self._runner: ToolRunner | None = None  # The latest.
        self._values: str | None = None  # Their fingerprint before it began, if it may change them unseen.
        self._duration_ms: int | None = None  # Of its latest attempt in this wake.
        self._is_unseen = False  # Its result did not come from the tool itself.
        self._bucket, self._permit = "", cast(Permit | None, None)  # Of its limit, and for its next attempt.
        self._call = self._find_call()
        if self._tool.effect == "once" or self._call.effect == "read":  # New code may be stricter.
            self._call.effect = self._tool.effect

    def _find_call(self) -> Call:
        manifest, slot, within = self._copy.manifest, self._pending.slot, self._within
        failed = manifest.raised.pop(slot, None)
        if slot in manifest.calls:
            return manifest.calls[slot]
        if failed:
            call = failed.model_copy(update={"reopened": True, "retry_at_ms": 0, "failures": 0})
            call.begin_by_ms = call.begin_by_ms if call.effect == "once" else None
        else:
            keys, name = within.keys if within else self._context.journal.keys, self._request.name
            key, origin = keys.draw(self._pending.path, name)
            call = Call(id=secrets.token_hex(6), tool=name, effect=self._tool.effect, key=key, origin=origin)
            call.within = within.outer.id if within else None
        manifest.calls[slot] = call
        return call

    async def perform(self) -> Outcome:
        """Get approval if needed, attempt the call until it has an outcome, and save that."""
        try:
            return await self._perform()
        except Stop as stop:
            if not (isinstance(self._within, Notices) and stop.code is StopCode.UNKNOWN_OUTCOME):
                raise
            self._call.may_have_acted = True  # Stopping for a person would suspend the approval's deadline.
            return self._settle(Outcome(error=ToolFailed(f"`{self._call.tool}` has an unknown outcome.")))
        finally:
            self._set_in_flight(False)

    def _set_in_flight(self, is_in_flight: bool) -> None:
        (self._copy.calls_in_flight.add if is_in_flight else self._copy.calls_in_flight.discard)(
            self._call.id
        )

    async def _perform(self) -> Outcome:
        if self._host.hooks and (refusal := self._host.hooks.refusal_of(self._request)):
            raise Stop(StopCode.ERROR, refusal)
        call, asking = self._call, (self._context, self._pending, self._request, self._call)
        if self._tool is ESCALATION:
            return self._settle(await wait_for_answer(*asking), is_a_persons=True)
        places = held_places.get()
        try:
            must_ask = call.asked is not None or (not call.attempt and self._request.needs_approval())
            if limit := self._tool.limit:
                self._bucket = self._host.limiter.bucket_of(limit, self._request.limit_key())
                places = call_waits.with_bucket(places, limit, self._bucket)
        except Exception as error:
            if call.may_have_begun:  # The error would show an effect that may have happened as failed.
                raise Stop(
                    StopCode.CODE_CHANGED, f"The limit of `{call.tool}` raised {error!r:.300}."
                ) from None
            return self._settle(Outcome(error=error))
        if must_ask and (denial := await wait_for_approval(*asking, self._perform_inner)):
            return self._settle(Outcome(error=denial), is_a_persons=True)
        held_places.set(places)
        if (files := self._context.files).is_used:
            await call_files.prepare(self._context, self._pending, self._request, call)
        answer = await self._operators_answer()
        if not (answer or call.attempt):
            model_repeats.refuse_repeat(self._copy, self._request, call)
        self._refuse_blind_repeat(is_answered=answer is not None)
        outcome = None if answer else await self._earlier_outcome()
        # A person who answers while `reconcile` is being asked again has the last word.
        while not (answer := answer or await self._operators_answer()) and not outcome:
            if self._differs_from_approved():
                return self._settle(Outcome(error=BadArgument(_CHANGED.format(call.tool))), is_a_persons=True)
            if attempted := await self._attempt():
                outcome = await self._judge(attempted)
        if files.is_used:
            await call_files.save_outcome(
                self._context, self._pending, answer or outcome, is_inner=bool(self._within)
            )
        await self._find_changes()
        if files.is_used:
            call_files.save_late_changes(self._context)
        if answer:
            return self._settle(answer, is_a_persons=True)
        assert outcome is not None
        if outcome.error:
            self._stop_if_inner_effect_is_unknown()
        if outcome.error and self._pending.undoes:
            raise self._failed_to_undo(outcome.error)
        try:
            return self._settle(outcome)
        finally:
            self._runner = self._inner = None  # Each refers back to this, and the first to the outcome.

    def _differs_from_approved(self, attempts: int = 0) -> bool:
        """Tell whether another task has changed the arguments. Later attempts use those of the first."""
        call, checkpointer = self._call, self._context.checkpointer
        return call.asked is not None and call.attempt == attempts and checkpointer.has_changed(self._pending)

    async def _find_changes(self) -> None:
        pending = self._pending
        if pending.watch is None or not pending.watch.find_changes():
            pending.can_keep_changes = True
        elif self._within is None and len(self._context.tracker.tasks) > 1:
            pending.can_keep_changes = await self._context.replay.come_to_rest(pending.watch)
            pending.watch.find_changes()

    def _refuse_blind_repeat(self, *, is_answered: bool) -> None:
        """Stop before a call that repeats one whose result came from `reconcile` or `resolve`.

        Those give a result, but not a change to an argument that would have ended a loop.
        """
        call, manifest, checkpointer = self._call, self._copy.manifest, self._context.checkpointer
        if call.effect == "once" and self._request.can_touch_state:
            watch = self._pending.watch or checkpointer.watch(self._request)
            if watch and watch.has_mutable_value:
                self._values = checkpointer.marks_of(self._request)
        if call.effect == "read" or call.attempt or is_answered:
            return
        if self._values and set(self._values.split()).intersection((manifest.settled_unseen or "").split()):
            call.unknown = True
            raise Stop(
                StopCode.UNKNOWN_OUTCOME,
                f"`{call.tool}` is about to be called with the same values as its last call, whose result "
                "came from reconcile or resolve. If that call would have changed them, as by taking an item "
                "off a list, this one repeats its effect: make that change in an upgrade, and call retry(). "
                f"If this call is meant, call handle.resolve({call.id!r}, result=hibernate.NOT_DONE).",
            )
        checkpointer.note_unseen(None)
        call.unknown = False

    async def _earlier_outcome(self) -> Outcome | None:
        """Return the outcome of an attempt that an earlier wake began, if it took effect."""
        call = self._call
        if not (call.effect == "once" and call.begin_by_ms):
            return None
        wait_ms = 0 if call.reopened else max(call.begin_by_ms - await self._host.now_ms(), 0)
        what = "raised an error, perhaps after acting" if call.reopened else "was cut off by a crash"
        return await self._find_out(what, wait_ms / 1000 + self._grace)

    async def _attempt(self) -> Outcome | None:
        """Wait for the next attempt, and make it. Return None if it was withdrawn before it began."""
        call = self._call
        # An effect that a crash cut off is made again first, so that the agent learns what came of it.
        may_cancel = not (call.has_effect and call.begin_by_ms)
        self._set_in_flight(False)
        if call.retry_at_ms:
            if self._within is None:  # Otherwise the outer call is in flight.
                await call_waits.hibernate_until_retry(self._context, self._pending, call)
            seconds = (call.retry_at_ms - await self._host.now_ms()) / 1000
            if seconds > 0 and isinstance(self._within, Notices):
                raise Postponed
            await self._gate.pause(self._pending, seconds, may_cancel=may_cancel)
        if limit := self._tool.limit:
            waiting = self._context, self._gate, self._pending, call, limit, self._bucket
            self._permit = await call_waits.wait_for_permit(*waiting)
        else:
            call_waits.forget_wait_for_limit(self._context, self._pending, call)
        try:
            return await self._attempt_now(may_cancel=may_cancel)
        finally:
            self._give_back_permit()

    def _give_back_permit(self) -> None:
        """End the permit, or leave that to an attempt that outlasts its timeout or its agent's stay."""
        (permit, self._permit), runner = (self._permit, None), self._runner
        if permit and permit.has_begun:
            self._call.rank = 0
        if permit and runner and runner.is_running():
            self._host.limiter.end_after(permit, runner.is_running)
        elif permit:
            self._host.limiter.end(permit)

    async def _attempt_now(self, *, may_cancel: bool) -> Outcome | None:
        """Save the intent and run the tool once."""
        call, inbox, before = self._call, self._context.inbox, self._call.begin_by_ms
        if self._permit and self._gate.is_shut(self._pending, may_cancel=may_cancel):
            await inbox.read_orders()
            return None  # It must not wait at the gate with a place that others could use.
        await self._gate.pass_through(self._pending, may_cancel=may_cancel)
        self._inner = InnerCalls(self._context, call, self._pending, self._perform_inner)
        await self._inner.load()
        if self._differs_from_approved():
            return None
        if was_unknown := call.unknown:
            inbox.still_answerable[call.id] = call.attempt
        call.attempt, call.unknown, call.reopened = call.attempt + 1, False, False
        if call.effect != "read":
            self._note("attempt")
        window = self._host.settings.lease_seconds
        while True:
            self._set_in_flight(False)
            try:
                may_begin = await self._save_intent(window)
                await inbox.read_orders()
            except asyncio.CancelledError:
                # The head may have the intent, and the next worker must not doubt a call that never began.
                if self._context.tracker.dropped and call.effect != "read":
                    self._withdraw(before, was_unknown)
                raise
            inbox.still_answerable.pop(call.id, None)
            is_shut = self._gate.is_shut(self._pending, may_cancel=may_cancel)
            if (call.effect != "read" and (is_shut or call.resolution)) or self._differs_from_approved(1):
                # An order came, the night began or a task ran, while the intent was being saved.
                self._withdraw(before, was_unknown)
                return None
            self._set_in_flight(True)
            if outcome := await self._run_attempt(may_begin):
                return outcome
            if self._permit and self._permit.has_lapsed:
                self._withdraw(before, was_unknown)
                return None
            window *= 2  # The store is slower than a lease, or this process was frozen.

    def _withdraw(self, begin_by_ms: int | None, unknown: bool) -> None:
        """Put the call back as it was before an attempt that has not begun."""
        call = self._call
        self._note("attempt_withdrawn")
        call.attempt, call.begin_by_ms, call.unknown = call.attempt - 1, begin_by_ms, unknown

    async def _run_attempt(self, may_begin: Callable[[], bool]) -> Outcome | None:
        """Run the tool on the arguments that its first attempt had, whatever other tasks have done since."""
        request, values = self._request_as_begun(), self._pending.values
        before = values.digest_of_copies(request) if values and request is not self._request else None
        work = functools.partial(self._tool.function, *request.args, **request.kwargs)
        began = time.monotonic()
        outcome = await self._run_observed("tool", work, may_begin)
        self._duration_ms = round(1000 * (time.monotonic() - began))
        if values and before and values.digest_of_copies(request) != before:
            raise self._unknown(_CHANGED_BY_BOTH)
        return outcome

    def _request_as_begun(self) -> ToolRequest:
        self._context.watch_values(self._pending)
        values = self._pending.values
        return (values and values.as_begun()) or self._request

    async def _perform_inner(self, within: Within, pending: PendingBoundary, request: ToolRequest) -> Outcome:
        return await ToolCall(self._context, pending, request, within).perform()

    async def _save_intent(self, window: float) -> Callable[[], bool]:
        """Save that an attempt may begin within `window` seconds. Return a test of whether it still may."""
        if self._call.effect == "read":
            self._call.begin_by_ms = 1  # No deadline, but new code may make it a `once` tool.
            await self._copy.commit_without_waiting()
            return lambda: True
        if self._tool._only_writes_to_store:  # The head's conditional PUT fences it, so Redis need not.
            self._call.begin_by_ms = self._host.clock.now_ms() + round(window * 1000)
            async with self._copy.intents.block():
                await self._copy.flush(skips_redis=True)
            return lambda: True
        # Two clocks, since the steady one stands still while some machines are suspended.
        steady, wall = time.monotonic() + window, time.time() + window
        async with self._copy.intents.block():
            self._call.begin_by_ms = await self._host.now_ms() + round(window * 1000)
            await self._copy.flush()
            await self._copy.check_lease()
        return lambda: time.monotonic() < steady and time.time() < wall

    async def _run_observed(
        self, kind: Kind, work: "functools.partial[Any]", may_begin: Callable[[], bool]
    ) -> Outcome | None:
        call = self._call
        with observe(
            kind, tool=call.tool, call=call.id, effect=call.effect, attempt=call.attempt
        ) as activity:
            outcome = await self._run_body(work, may_begin, self._inner if kind == "tool" else None)
            if activity:
                activity.note(**_facts_of(outcome))
        return outcome

    async def _run_body(
        self, work: "functools.partial[Any]", may_begin: Callable[[], bool], inner: InnerCalls | None
    ) -> Outcome | None:
        """Run the tool or, with no `inner`, its `reconcile`."""
        call, is_effect = self._call, inner is not None and self._call.effect != "read"
        progress = await self._context.unwrap(await self._copy.read(call.progress)) if call.progress else None
        current = self._current = CurrentCall(call.key, call.attempt, self._copy.manifest.id, progress)
        current._save, current._inner = functools.partial(self._save_progress, current), inner
        current._began_from = call.progress or ""
        current._admit_read = functools.partial(call_waits.admit_read, self._context)
        is_async, path = inspect.iscoroutinefunction(work.func), inner.path if inner else TaskPath()
        if is_effect and self._host.hooks:
            may_begin = functools.partial(self._hook_and_check, self._host.hooks, may_begin)
        if inner and self._permit:
            may_begin = functools.partial(self._check_and_count, self._permit, may_begin)
        runner = self._runner = ToolRunner(work, is_async, current, may_begin, path, self._pickle)
        if is_effect:
            self._host.leases.mark_running(call.id, runner.is_running, self._tool.timeout)
        try:
            ends: list[asyncio.Future[Any]] = [runner.done, inner.problem] if inner else [runner.done]
            await asyncio.wait(ends, timeout=self._tool.timeout, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if not is_effect:  # An effect is safer finished than cut off.
                runner.interrupt()
            if inner:
                inner.close()
            raise
        finally:
            self._current = None
        if runner.done.done():
            outcome = runner.done.result()
        else:
            runner.interrupt()
            late = f"`{call.tool}` ran past its timeout of {self._tool.timeout or 0:g} s."
            outcome = Outcome(error=ToolTimeout(late))
        if outcome and outcome.error:
            self._host.resources.doubt()
        if inner and outcome:
            await inner.finish(outcome)
        return outcome

    def _hook_and_check(self, hooks: Hooks, may_begin: Callable[[], bool]) -> bool:
        hooks.before_effect(self._tool)
        return may_begin()

    def _check_and_count(self, permit: Permit, may_begin: Callable[[], bool]) -> bool:
        return may_begin() and self._host.limiter.begin(permit)

    def _pickle(self, outcome: Outcome) -> Parcel | None:
        """Run in the thread of a `def` tool. What cannot be saved is reported when the call is settled."""
        if outcome.value is not NOT_DONE:
            with contextlib.suppress(Exception):
                return dump_outcome(outcome, self._call.tool, self._host.resources.shared)
        return None

    async def _judge(self, outcome: Outcome) -> Outcome | None:
        """Return the call's outcome, or None if another attempt is to be made."""
        call, error = self._call, outcome.error
        if error is None:
            return outcome
        if isinstance(error, WrongKey) and self._host.backend.keys.refusal and call.effect != "once":
            raise error  # As from `spawn`. A worker that has the new keys makes the call again.
        if isinstance(error, NewerFormat) and call.effect != "once":
            raise error  # As from notes or a child. A newer worker makes the call again.
        is_mistake = isinstance(error, NeverAwaited)  # `reconcile` would hide it, and a retry repeat it.
        if call.effect == "once" and (verdict := self._verdict(error)) is not Verdict.NOT_DONE:
            is_raised = verdict is Verdict.FAILED or self._request.tells_model(error)
            if is_mistake or (is_raised and self._tool.reconciler is None):
                call.may_have_acted = call.unknown = True
                return outcome
            if found := await self._find_out(_what_happened(error), self._grace):
                return found
        # A `once` call that timed out after an inner effect has not failed: it goes on from that effect.
        goes_on = (
            call.effect == "once" and isinstance(error, ToolTimeout) and self._inner and self._inner.made_any
        )
        call.failures, call.begin_by_ms = call.failures + (not goes_on), None
        if not isinstance(error, Exception):
            return Outcome(error=ToolFailed(f"`{call.tool}` raised {type(error).__name__}."))
        try:
            policy = as_policy(0 if is_mistake else self._tool.retries)
            seconds = _RETRY_SECONDS.first if goes_on else policy.seconds_to_wait(error, call.failures)
        except Exception as problem:  # It is from the user's `on=`.
            problem.__context__ = error
            return Outcome(error=problem)
        if seconds is None:
            return outcome
        await call_files.save_progress(self._context.files)
        call.retry_at_ms = await self._host.now_ms() + math.ceil(1000 * seconds)
        self._note_error("attempt_failed", error)
        await self._copy.commit()
        return None

    def _verdict(self, error: BaseException) -> Verdict:
        settled = {id(one) for one in self._inner.not_done} if self._inner else set()
        return classify_error(
            error,
            lambda one: isinstance(one, (RetryAfter, *self._tool.not_done_on)),
            lambda one: id(one) in settled,
        )

    def _stop_if_inner_effect_is_unknown(self) -> None:
        """Stop if the tool failed before it came back to an effect that a crash had cut off."""
        manifest = self._copy.manifest
        for slot, inner in manifest.calls_within(self._call).items():
            if (
                slot in manifest.calls
                and inner.effect == "once"
                and inner.begin_by_ms
                and not inner.resolution
            ):
                inner.unknown = True
                raise Stop(
                    StopCode.UNKNOWN_OUTCOME,
                    f"The outcome of a `once` call is unknown: `{inner.tool}` was cut off, and "
                    f"`{self._call.tool}` then failed before it came back to it. {_remedy(inner)}",
                )

    async def _find_out(self, what_happened: str, wait_seconds: float) -> Outcome | None:
        """Return the outcome of an attempt that may have begun, or None if it surely had no effect."""
        call = self._call
        if self._tool.reconciler is None:
            raise self._unknown(f"{what_happened}, and has no reconcile function to ask")
        believable_at = self._loop.time() + wait_seconds
        if found := await self._ask():
            return found
        # "Not done" means nothing while the attempt can still begin, or still runs somewhere.
        give_up_at = believable_at + (self._tool.timeout or 0) + _GRACES_FOR_A_HUNG_THREAD * self._grace
        while True:
            runs_here = call.id in self._host.leases.running_calls()
            runs_elsewhere = not runs_here and await self._host.io(self._host.cache.is_running, call.id)
            now = self._loop.time()
            if runs_elsewhere:  # If Redis loses the mark, its worker needs a moment to put it back.
                believable_at = max(believable_at, now + self._grace)
            if not runs_here and now >= believable_at:
                break
            if self._tool.timeout and now > give_up_at:
                raise self._unknown(f"{what_happened}, and its thread is still running")
            await self._gate.pause(self._pending, self._grace / 10, may_cancel=False)
        if found := await self._ask():
            return found
        call.begin_by_ms, call.may_have_acted = None, False
        self._note("found_not_done")
        return None

    async def _ask(self) -> Outcome | None:
        """Ask `reconcile`. Return the call's outcome, or None if the answer is `NOT_DONE`."""
        assert self._tool.reconciler is not None
        request = self._request_as_begun()
        args = prepend_argument(self._call.key, request.args, self._tool.reconciler)
        work = functools.partial(self._tool.reconciler, *args, **request.kwargs)
        for tries in range(_RECONCILE_TRIES):
            await asyncio.sleep(_RETRY_SECONDS.pause(tries) - _RETRY_SECONDS.first)
            answer = await self._run_observed("reconcile", work, lambda: True)
            assert answer is not None
            if (error := answer.error) is None:
                if answer.value is NOT_DONE:
                    return None
                self._note("found_done")
                self._is_unseen = True
                return answer
        raise self._unknown(f"has an unknown outcome, and its reconcile raised {error!r}")

    async def _operators_answer(self) -> Outcome | None:
        """Return the outcome that a person gave with `resolve`, if there is one."""
        if self._call.unknown:
            await self._context.inbox.read_orders()
        if not self._call.resolution:
            return None
        answer = Outcome(*await self._context.unwrap(await self._copy.read(self._call.resolution)))
        if answer.value is not NOT_DONE:
            self._is_unseen = True
            return answer
        self._context.checkpointer.note_unseen(None)
        model_repeats.allow_repeat(self._copy, self._request)
        self._call.resolution = self._call.begin_by_ms = None
        self._call.unknown = self._call.may_have_acted = False
        self._note("found_not_done")
        return None

    def _settle(self, outcome: Outcome, *, is_a_persons: bool = False) -> Outcome:
        """Save the call's outcome, note it in the trail, and return it."""
        call, manifest = self._call, self._copy.manifest
        if is_a_persons:
            call.may_have_acted = False
        if outcome.error:
            outcome = Outcome(error=saveable_error(outcome.error, self._host.resources.shared))
        if call.may_have_acted and outcome.error:
            model_repeats.forbid_repeat(self._copy, self._request, outcome.error)
        elif is_a_persons:
            model_repeats.allow_repeat(self._copy, self._request)
        inner_calls = manifest.calls_within(call)
        try:
            self._save_outcome(outcome)
        except UnsaveableState as problem:
            if call.has_effect:  # As an exception, it would invite the agent to make the call again.
                call.unknown = True
                raise Stop(
                    StopCode.UNKNOWN_OUTCOME, f"`{call.tool}` took effect, but: {problem} {_remedy(call)}"
                ) from None
            self._save_outcome(outcome := Outcome(error=problem))
        for slot in inner_calls:
            manifest.calls.pop(slot, None)
            manifest.raised.pop(slot, None)
        if outcome.error is None:
            checkpointer = self._context.checkpointer
            if self._is_unseen and self._values and self._values == checkpointer.marks_of(self._request):
                checkpointer.note_unseen(self._request)
            undo = self._keep_for_undoing(outcome)
            self._note("returned", arguments=call.shown, unwithheld=call.unwithheld, undo=undo)
            self._preview("returned", outcome)
            return outcome
        self._note_error("raised", outcome.error, arguments=call.shown, unwithheld=call.unwithheld)
        if not is_a_persons:
            manifest.raised |= {self._pending.slot: call, **inner_calls}
        if self._within and call.effect == "once" and not call.may_have_acted:
            self._within.not_done.append(outcome.error)
        return outcome

    def _save_outcome(self, outcome: Outcome) -> None:
        call, checkpointer, runner = self._call, self._context.checkpointer, self._runner
        # An adapter's request may add to the outcome.
        is_pickled = runner and type(self._request) is ToolRequest and runner.has_given(outcome)
        parcel = runner.parcel if runner and is_pickled else None
        if self._within is None:
            checkpointer.settle(
                self._pending, outcome, binding=call.has_effect or call.is_binding, parcel=parcel
            )
            return
        binding = outcome.error is None or call.may_have_acted or call.inner_since is not None
        self._within.add(
            checkpointer.entry_for(self._pending, outcome, binding=binding, parcel=parcel, is_inner=True)
        )
        del self._copy.manifest.calls[self._pending.slot]

    def _keep_for_undoing(self, outcome: Outcome) -> str | None:
        """Save what a compensation of this call would need, and return that chunk's name."""
        if self._tool.compensator and not self._pending.undoes:
            shared = self._host.resources.shared
            with contextlib.suppress(CannotSave):  # Then a rollback says that it cannot be compensated.
                variables = context_of_call(shared)
                swap = swap_for_request(self._request, shared, outcome, variables)
                return self._copy.add(
                    "undo", wrap((self._request, outcome.value, variables), shared, swap=swap)
                )
        return None

    def _note(self, event: str, **details: Any) -> None:
        call = self._call
        if call.effect != "read":
            details |= {"effect": call.effect, "key": call.key, "undoes": self._pending.undoes}
        self._copy.note(
            event, call=call.id, tool=call.tool, attempt=call.attempt or None, within=call.within, **details
        )

    def _note_error(self, event: str, error: BaseException, **details: Any) -> None:
        is_not_done = self._call.effect == "once" and not self._call.may_have_acted
        self._note(event, error=type(error).__name__, not_done=is_not_done or None, **details)
        self._preview(event, Outcome(error=error))

    def _preview(self, event: str, outcome: Outcome) -> None:
        details = {"call": self._call.id, "tool": self._call.tool, "attempt": self._call.attempt}
        values = self._request.named(), outcome, self._duration_ms, self._host.resources.shared
        self._copy.recorder.calls.add(AuditEvent(0, event, details), *values)

    def _failed_to_undo(self, error: BaseException) -> Stop:
        call = self._call
        self._note_error("attempt_failed", error)
        call.unknown, call.reopened, call.failures = True, True, 0
        again = (
            f"It may have acted first. If it did not, run it again with handle.resolve({call.id!r}, "
            "result=hibernate.NOT_DONE). Otherwise resolve it with"
            if call.may_have_acted
            else f"Call retry() to run it again. Or call handle.resolve({call.id!r}, ...) with"
        )
        return Stop(
            StopCode.COMPENSATION_FAILED,
            f"`{call.tool}` raised {error!r:.1000}. {again} result=None once the effect is undone, or with "
            "error= to leave the effect standing.",
        )

    def _unknown(self, why: str) -> Stop:
        call = self._call
        call.unknown, call.may_have_acted = True, False  # A retry now only asks `reconcile`.
        return Stop(
            StopCode.UNKNOWN_OUTCOME,
            f"The outcome of a `once` call is unknown: `{call.tool}` {why}. {_remedy(call)}",
        )

    def _save_progress(self, current: CurrentCall, value: object) -> None:
        parcel = dump_value(value, f"The progress of `{self._call.tool}`", self._host.resources.shared)

        files = self._context.files

        def stage(*, has_saved_files: bool = False) -> None:
            if self._current is not current:
                raise LeaseLost  # The attempt timed out, or the agent has left.
            if files.is_used:
                if not has_saved_files:
                    files.save_at_once()
                files.note_progress()
            self._call.progress = self._copy.add("progress", parcel)
            if self._inner and current._inner:
                self._inner.note_progress()

        async def stage_and_commit() -> None:
            if files.is_used and self._current is current:
                await files.save()
            stage(has_saved_files=True)
            await self._copy.commit()

        try:
            if threading.get_ident() == self._loop_thread:
                stage()
                with contextlib.suppress(Unavailable):  # It goes with the next commit.
                    self._copy.commit_blocking()
            else:
                asyncio.run_coroutine_threadsafe(stage_and_commit(), self._loop).result()
        except LeaseLost:
            raise Dropped from None


def _facts_of(outcome: Outcome | None) -> dict[str, str]:
    if outcome and outcome.error is not None:
        return {"outcome": "raised", "error_type": type(outcome.error).__name__}
    return {"outcome": "not_done" if outcome is None or outcome.value is NOT_DONE else "returned"}


def _what_happened(error: BaseException) -> str:
    name = type(error).__name__
    what = (
        "timed out" if "Timeout" in name else "failed" if isinstance(error, Exception) else "was interrupted"
    )
    return f"{what} ({name})"


def _remedy(call: Call) -> str:
    return (
        f"Look up key {call.key} at the provider, then call handle.resolve({call.id!r}, result= or error=)."
    )
