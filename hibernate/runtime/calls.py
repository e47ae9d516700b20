"""Carry out one tool call: intent, attempts, retries, and finding out what a crash left unknown."""

import asyncio
import contextlib
import functools
import inspect
import random
import secrets
import threading
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hibernate.errors import BadArgument, ToolFailed, ToolTimeout, Unavailable, UnsaveableState, WrongKey
from hibernate.observing import Kind, observe
from hibernate.runtime.asking import ESCALATION, wait_for_answer, wait_for_approval
from hibernate.runtime.bodies import Body
from hibernate.runtime.boundaries import Outcome
from hibernate.runtime.branches import Dropped
from hibernate.runtime.crossing import Crossing, Stop
from hibernate.runtime.dumping import dump_value
from hibernate.runtime.leases import LeaseLost
from hibernate.runtime.stack import swap_for_request
from hibernate.runtime.tool_errors import saveable_error
from hibernate.runtime.tools import NOT_DONE, CurrentCall, ToolRequest, led_by
from hibernate.snapshot.manifest import Call
from hibernate.snapshot.parcels import wrap
from hibernate.snapshot.pickling import CannotSave

if TYPE_CHECKING:
    from hibernate.runtime.execution import Execution

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.2, 30
_UNKNOWN = "unknown_outcome"
_CHANGED = "The arguments of `{}` changed while it waited for approval, so it was not called. Pass it a copy."
_RECONCILE_TRIES = 4
_TIMEOUTS_BEFORE_STOPPING = 3
_GRACES_FOR_A_HUNG_THREAD = 12
_jitter = random.Random()  # Apart from the shared one, which an agent may have seeded.


class ToolCall:
    def __init__(self, run: "Execution", crossing: Crossing, request: ToolRequest) -> None:
        self._run, self._crossing, self._request = run, crossing, request
        self._host, self._copy, self._tool = run.host, run.copy, request.tool
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._grace = run.host.settings.grace_seconds
        self._current: CurrentCall | None = None
        new = Call(
            id=secrets.token_hex(6), tool=request.name, effect=self._tool.effect, key=str(uuid.uuid4())
        )
        if failed := run.copy.manifest.raised.pop(crossing.slot, None):
            new = failed.model_copy(update={"reopened": True, "begin_by_ms": None, "retry_at_ms": 0})
            new.failures = new.timeouts = 0
        self._call = run.copy.manifest.calls.setdefault(crossing.slot, new)
        if self._tool.effect == "once" or self._call.effect == "read":  # New code may be stricter.
            self._call.effect = self._tool.effect

    async def perform(self) -> Outcome:
        call, asking = self._call, (self._run, self._crossing, self._request, self._call)
        if self._tool is ESCALATION:
            return self._settle(await wait_for_answer(*asking), is_a_persons=True)
        try:
            must_ask = call.asked is not None or (not call.attempt and self._request.needs_approval())
        except Exception as error:
            return self._settle(Outcome(error=error))
        if must_ask and (denial := await wait_for_approval(*asking)):
            return self._settle(Outcome(error=denial), is_a_persons=True)
        if must_ask and not call.attempt and self._run.placement.has_changed(self._crossing):
            return self._settle(Outcome(error=BadArgument(_CHANGED.format(call.tool))), is_a_persons=True)
        answer = await self._operators_answer()
        outcome = None if answer else await self._earlier_outcome()
        # A person who answers while `reconcile` is being asked again has the last word.
        while not (answer := answer or await self._operators_answer()) and not outcome:
            if attempted := await self._attempt():
                outcome = await self._judge(attempted)
        if answer:
            return self._settle(answer, is_a_persons=True)
        assert outcome is not None
        if outcome.error and self._crossing.undoes:
            raise self._failed_to_undo(outcome.error)
        return self._settle(outcome)

    async def _earlier_outcome(self) -> Outcome | None:
        call = self._call
        if call.effect == "once" and call.begin_by_ms:
            wait_ms = max(call.begin_by_ms - await self._host.now_ms(), 0)
            return await self._find_out("was cut off by a crash", wait_ms / 1000 + self._grace)
        if call.effect == "once" and call.reopened and call.attempt and self._tool.reconciler:
            return await self._find_out("failed", self._grace)
        return None

    async def _attempt(self) -> Outcome | None:
        """None if it was withdrawn before it began."""
        call, inbox = self._call, self._run.inbox
        # An effect that a crash cut off is made again first, so that the agent learns what came of it.
        before, may_cancel = call.begin_by_ms, call.effect == "read" or not call.begin_by_ms
        if call.retry_at_ms:
            seconds = (call.retry_at_ms - await self._host.now_ms()) / 1000
            await self._run.gate.pause(self._crossing, seconds, may_cancel=may_cancel)
        await self._run.gate.pass_through(self._crossing, may_cancel=may_cancel)
        if was_unknown := call.unknown:
            inbox.still_answerable[call.id] = call.attempt
        call.attempt, call.unknown, call.reopened = call.attempt + 1, False, False
        if call.effect != "read":
            self._note("attempt")
        work = functools.partial(self._tool.function, *self._request.args, **self._request.kwargs)
        window = self._host.settings.lease_seconds
        while True:
            may_begin = await self._save_intent(window)
            await inbox.read_orders()
            inbox.still_answerable.pop(call.id, None)
            is_shut = self._run.gate.is_shut(self._crossing, may_cancel=may_cancel)
            if call.effect != "read" and (is_shut or call.resolution):
                # An order came, or the night began, while the intent was being saved.
                self._note("attempt_withdrawn")
                call.attempt, call.begin_by_ms, call.unknown = call.attempt - 1, before, was_unknown
                return None
            if outcome := await self._watch_body("tool", work, may_begin):
                return outcome
            window *= 2  # The store is slower than a lease, or this process was frozen.

    async def _save_intent(self, window: float) -> Callable[[], bool]:
        if self._call.effect == "read":
            self._call.begin_by_ms = 1  # No deadline, but new code may make it a `once` tool.
            await self._copy.commit_without_waiting()
            return lambda: True
        # Two clocks, since the steady one stands still while some machines are suspended.
        steady, wall = time.monotonic() + window, time.time() + window
        self._call.begin_by_ms = await self._host.now_ms() + round(window * 1000)
        await self._copy.flush()
        await self._copy.check_lease()
        return lambda: time.monotonic() < steady and time.time() < wall

    async def _watch_body(
        self, kind: Kind, work: "functools.partial[Any]", may_begin: Callable[[], bool]
    ) -> Outcome | None:
        call = self._call
        with observe(
            kind, tool=call.tool, call=call.id, effect=call.effect, attempt=call.attempt
        ) as activity:
            outcome = await self._run_body(
                work, may_begin, is_effect=kind == "tool" and call.effect != "read"
            )
            if activity:
                activity.note(**_facts_of(outcome))
        return outcome

    async def _run_body(
        self, work: "functools.partial[Any]", may_begin: Callable[[], bool], *, is_effect: bool
    ) -> Outcome | None:
        call = self._call
        progress = await self._run.unwrap(await self._copy.read(call.progress)) if call.progress else None
        current = self._current = CurrentCall(call.key, call.attempt, self._copy.manifest.id, progress)
        current._save = functools.partial(self._save_progress, current)
        body = Body(work, inspect.iscoroutinefunction(work.func), current, may_begin)
        if is_effect:
            self._host.leases.mark_running(call.id, body.is_running, self._tool.timeout)
        try:
            await asyncio.wait([body.done], timeout=self._tool.timeout)
        except asyncio.CancelledError:
            if not is_effect:  # An effect is safer finished than cut off.
                body.interrupt()
            raise
        finally:
            self._current = None
        if body.done.done():
            return body.done.result()
        body.interrupt()
        return Outcome(error=ToolTimeout(f"`{call.tool}` ran past its timeout of {self._tool.timeout:g} s."))

    async def _judge(self, outcome: Outcome) -> Outcome | None:
        """The call's outcome, or None to make another attempt."""
        call, error = self._call, outcome.error
        if error is None:
            return outcome
        if isinstance(error, WrongKey) and self._host.backend.keys.refusal and call.effect != "once":
            raise error  # As from `spawn`. A worker that has the new keys makes the call again.
        if call.effect == "once" and _leaves_outcome_unknown(error):
            call.timeouts += 1
            what = "timed out" if isinstance(error, Exception) else "was interrupted"
            if found := await self._find_out(f"{what} ({type(error).__name__})", self._grace):
                return found
            if call.timeouts >= max(_TIMEOUTS_BEFORE_STOPPING, self._tool.retries + 1):
                call.timeouts, call.unknown = 0, True
                raise Stop(
                    _UNKNOWN,
                    f"`{call.tool}` {what} on every attempt, and never took effect. {self._remedy()}",
                )
        else:
            call.failures += 1
            if not isinstance(error, Exception):
                return Outcome(error=ToolFailed(f"`{call.tool}` raised {type(error).__name__}."))
            if call.failures > self._tool.retries:
                return outcome
            may_have_landed = call.effect == "once" and self._tool.reconciler
            if may_have_landed and (found := await self._find_out("failed", self._grace)):
                return found
        backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** min(call.attempt - 1, 20), _LONGEST_BACKOFF_SECONDS)
        call.retry_at_ms = await self._host.now_ms() + round(1000 * backoff * _jitter.uniform(0.75, 1))
        call.begin_by_ms = None
        self._note("attempt_failed", error=type(error).__name__)
        await self._copy.commit()
        return None

    async def _find_out(self, what_happened: str, wait_seconds: float) -> Outcome | None:
        """What became of an attempt that may have begun. None if it surely had no effect."""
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
            await self._run.gate.pause(self._crossing, self._grace / 10, may_cancel=False)
        if found := await self._ask():
            return found
        call.begin_by_ms = None
        self._note("found_not_done")
        return None

    async def _ask(self) -> Outcome | None:
        assert self._tool.reconciler is not None
        request = self._request
        args = led_by(self._call.key, request.args, self._tool.reconciler)
        work = functools.partial(self._tool.reconciler, *args, **request.kwargs)
        for tries in range(_RECONCILE_TRIES):
            await asyncio.sleep(_FIRST_BACKOFF_SECONDS * (2**tries - 1))
            answer = await self._watch_body("reconcile", work, lambda: True)
            assert answer is not None
            if (error := answer.error) is None:
                if answer.value is NOT_DONE:
                    return None
                self._note("found_done")
                return answer
        raise self._unknown(f"has an unknown outcome, and its reconcile raised {error!r}")

    async def _operators_answer(self) -> Outcome | None:
        if self._call.unknown:
            await self._run.inbox.read_orders()
        if not self._call.resolution:
            return None
        answer = Outcome(*await self._run.unwrap(await self._copy.read(self._call.resolution)))
        if answer.value is not NOT_DONE:
            return answer
        self._call.resolution, self._call.begin_by_ms = None, None
        self._call.unknown = self._call.reopened = False
        self._note("found_not_done")
        return None

    def _settle(self, outcome: Outcome, *, is_a_persons: bool = False) -> Outcome:
        call = self._call
        has_effect = call.effect != "read"
        if outcome.error:
            outcome = Outcome(error=saveable_error(outcome.error, self._host.resources.shared))
        try:
            self._run.placement.settle(self._crossing, outcome, binding=has_effect or call.is_binding)
        except UnsaveableState as problem:
            if has_effect:  # As an exception, it would invite the agent to make the call again.
                self._call.unknown = True
                raise Stop(
                    _UNKNOWN, f"`{self._call.tool}` took effect, but: {problem} {self._remedy()}"
                ) from None
            outcome = self._run.placement.settle(self._crossing, Outcome(error=problem), binding=False)
        if outcome.error is None:
            self._note("returned", arguments=call.shown, undo=self._keep_for_undoing(outcome))
            return outcome
        self._note("raised", arguments=call.shown, error=type(outcome.error).__name__)
        if not is_a_persons:
            self._copy.manifest.raised[self._crossing.slot] = call
        return outcome

    def _keep_for_undoing(self, outcome: Outcome) -> str | None:
        if self._tool.compensator and not self._crossing.undoes:
            shared = self._host.resources.shared
            with contextlib.suppress(CannotSave):  # Then a rollback says that it cannot be compensated.
                swap = swap_for_request(self._request, shared, outcome)
                return self._copy.add("undo", wrap((self._request, outcome.value), shared, swap=swap))
        return None

    def _note(self, event: str, **details: Any) -> None:
        call = self._call
        if call.effect != "read":
            details |= {"effect": call.effect, "key": call.key, "undoes": self._crossing.undoes}
        self._copy.note(event, call=call.id, tool=call.tool, attempt=call.attempt or None, **details)

    def _failed_to_undo(self, error: BaseException) -> Stop:
        call = self._call
        self._note("attempt_failed", error=type(error).__name__)
        call.unknown, call.reopened, call.begin_by_ms, call.failures = True, True, None, 0
        return Stop(
            "compensation_failed",
            f"`{call.tool}` raised {error!r:.1000}. Call retry(), or handle.resolve({call.id!r}, "
            "result=None) once you have undone it by hand, or with error= to leave the effect standing.",
        )

    def _unknown(self, why: str) -> Stop:
        self._call.unknown = True
        return Stop(
            _UNKNOWN, f"The outcome of a `once` call is unknown: `{self._call.tool}` {why}. {self._remedy()}"
        )

    def _remedy(self) -> str:
        key, id = self._call.key, self._call.id
        return f"Look up key {key} at the provider, then call handle.resolve({id!r}, result= or error=)."

    def _save_progress(self, current: CurrentCall, value: object) -> None:
        parcel = dump_value(value, f"The progress of `{self._call.tool}`", self._host.resources.shared)

        def stage() -> None:
            if self._current is not current:
                raise LeaseLost  # The attempt timed out, or the agent has left.
            self._call.progress = self._copy.add("progress", parcel)

        async def stage_and_commit() -> None:
            stage()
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


def _leaves_outcome_unknown(error: BaseException) -> bool:
    """A timeout of the tool's own (httpx.ReadTimeout and the like) tells no more than one of ours."""
    chain = [error]
    for link in chain:  # SDKs often raise their own error from a timeout.
        causes = [link.__cause__, None if link.__suppress_context__ else link.__context__]
        causes += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        chain += [cause for cause in causes if cause is not None and not any(cause is seen for seen in chain)]
    timed_out = any("Timeout" in kind.__name__ for link in chain for kind in type(link).__mro__)
    return timed_out or not isinstance(error, Exception)
