"""Finish an agent whose code has ended: save its outcome, or take the step that its `on_error` chooses."""

from typing import get_args

from hibernate import log
from hibernate.api.agents import ErrorAction, Policy
from hibernate.api.restarts import restart_in
from hibernate.capture.call_keys import derive
from hibernate.capture.exceptions import saveable_error
from hibernate.control.rollback import RollbackPlan, plan_rollback, roll_back, rolled_back
from hibernate.control.unread import UNREAD_SIGNALS, with_unread
from hibernate.errors import BadArgument, UnsaveableState, WrongState
from hibernate.model import transitions
from hibernate.model.audit import AuditEvent
from hibernate.model.head import Retained
from hibernate.model.manifest import Ending, State
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.runtime.execution import Execution
from hibernate.runtime.handlers.restart import Plan, restart_agent
from hibernate.runtime.process.leases import Lease, LeaseLost
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.dump import dump_outcome
from hibernate.snapshot.redaction_policy import without_dropped
from hibernate.storage.stored_agent import CurrentHead
from hibernate.tasks.cancellation import is_cancellation
from hibernate.timing.backoff import Backoff
from hibernate.workspace.handle import refuse_workspaces

MOST_FAILURES = 25  # In a row, whatever a policy says.
_RETRY_MS = Backoff(500, 300_000)


async def conclude(run: Execution, policy: Policy) -> State | CurrentHead:
    """Return the state to leave in or, after a rollback, the head that has replaced the working copy."""
    assert run.outcome is not None
    copy, manifest, error = run.context.copy, run.context.copy.manifest, run.outcome.error
    files = run.context.files
    if error is None or is_cancellation(error):
        if files.is_used:
            await files.save()
            files.note_outcome()
        return end(copy, run.outcome)
    if restart := restart_in(error):
        await files.save()
        return restart_agent(copy, files, Plan(restart, [], run.cancels_seen))
    step = _next_step(copy, policy, error)
    run.driver.uncaught.reopen(error, goes_on=step != "fail")
    if step == "fail":
        return end(copy, run.outcome)
    reason = describe_error(error)
    copy.note("error", reason=reason, step=step)
    log.warning(
        "agent_raised",
        "Agent %(agent)s (%(ref)s) raised %(error)s, so on_error says %(reason)s:\n%(where)s",
        error=error,
        reason=step,
    )
    if step == "rollback":
        return await _roll_back(run, reason)
    if step == "retry":
        return transitions.hold_for_retry(manifest, reason, until_ms=_end_of_pause(copy))
    return transitions.stop(manifest, StopCode.ERROR, reason)


def _next_step(copy: WorkingCopy, policy: Policy, error: BaseException) -> ErrorAction:
    manifest = copy.manifest
    while not manifest.winding_down and manifest.failures < MOST_FAILURES:
        transitions.count_failure(manifest)
        try:
            if (step := policy(error, manifest.failures)) not in get_args(ErrorAction):
                raise ValueError
        except Exception as problem:
            log.error("on_error_failed", "on_error of agent %(ref)s gave no step: %(error)s.", error=problem)
            return "escalate"
        if step != "rollback" or _last_milestone(copy):
            return step
    return "fail"


def _last_milestone(copy: WorkingCopy) -> Retained | None:
    return next(
        (one for one in reversed(copy.head.head.retained) if one.milestones and not one.abandoned), None
    )


def _end_of_pause(copy: WorkingCopy) -> int:
    return copy.host.clock.now_ms() + round(_RETRY_MS.pause(copy.manifest.failures - 1))


async def _roll_back(run: Execution, reason: str) -> State | CurrentHead:
    copy, host, manifest = run.context.copy, run.context.host, run.context.copy.manifest
    # A crash after this flush brings the same error again, and must not skip a step.
    transitions.uncount_failure(manifest)
    await copy.flush()
    transitions.count_failure(manifest)
    mark = _last_milestone(copy)
    assert mark is not None
    try:
        plan = await host.io(plan_rollback, copy.stored, copy.head.head, mark.milestones[0])
        _refuse_if_it_needs_a_person(plan)
    except WrongState as refusal:
        return transitions.stop(manifest, StopCode.ERROR, f"{reason} (It was not rolled back. {refusal})")
    now_ms = host.clock.now_ms()
    new = rolled_back(copy.head.manifest, plan.then, now_ms)
    transitions.hold_after_rollback(new, manifest.failures, until_ms=_end_of_pause(copy))
    # So that after a restored backup, the same failure leads to the same keys.
    new.seed = derive(run.context.journal.keys.seed, "rollback")
    flush = roll_back(
        copy.stored,
        copy.head,
        plan,
        new,
        AuditEvent(now_ms, "rolled_back", {"by": "on_error"}),
        compensate=True,
    )
    if head := await host.io(flush.run):
        return head
    raise LeaseLost


def _refuse_if_it_needs_a_person(plan: RollbackPlan) -> None:
    if tools := sorted({effect.tool for effect in plan.effects if not effect.can_compensate}):
        raise WrongState(f"It would cross calls of `{'`, `'.join(tools)}` that cannot be compensated.")
    for audit_event in plan.audit_events:
        if audit_event.event == "signal":
            raise WrongState("It would lose a signal that it has taken. Put a milestone after the receive.")
        if audit_event.event == "denied" or (
            audit_event.event == "rolled_back" and audit_event.details["left_standing"]
        ):
            raise WrongState("It would go behind a person's decision.")


def end(copy: WorkingCopy, outcome: Outcome) -> State:
    """Put the agent's return value or exception in its manifest, and return the state that it ends in."""
    manifest, error = copy.manifest, outcome.error
    copy.save_published()
    if is_cancellation(error):
        return "cancelled"
    try:
        if manifest.parent and not manifest.detached:
            refuse_workspaces(outcome.value, "A child's result")
        parcel = dump_outcome(Outcome(error=saveable_error(error, {})) if error else outcome, manifest.agent)
    except (BadArgument, UnsaveableState) as problem:
        outcome.value, outcome.error = None, problem
        return end(copy, outcome)
    manifest.outcome = copy.add("outcome", parcel)
    if error is None:
        manifest.location, manifest.calls = None, {}
        return "completed"
    log.warning("agent_failed", "Agent %(agent)s (%(ref)s) failed with %(error)s:\n%(where)s", error=error)
    return transitions.fail(manifest, describe_error(error))


def describe_error(error: BaseException) -> str:
    """Return an exception's type and message, without what may not be stored."""
    try:
        text = str(error)
    except Exception:
        text = ""
    described: str = without_dropped(
        f"{type(error).__name__}: {text[:2000]}" if text else type(error).__name__
    )
    return described


async def note_ending(copy: WorkingCopy, lease: Lease) -> None:
    """Account for the inbox of an agent that is ending, or that a signal has reached since it ended."""
    host, manifest, before = copy.host, copy.manifest, copy.manifest.ending
    await host.io(host.cache.inboxes.shut, copy.stored.ref)  # From now on, senders ask the head.
    last, last_order = max(lease.inbox, manifest.inbox_seen), lease.urgent
    if host.backend.in_process:  # Such a Redis does not hear of other processes' signals.
        last = last_order = await host.io(copy.stored.inbox.count, last)
    if before and before.inbox >= last:
        return
    ending = Ending(before.at_ms if before else host.clock.now_ms(), last, 0, [])
    if manifest.unread_count or last > manifest.inbox_seen:
        ending = await host.io(with_unread, copy.stored, manifest, ending, last_order)
    manifest.ending = ending
    if ending.unread > (before.unread if before else 0):
        copy.note(UNREAD_SIGNALS, name=", ".join(ending.names), count=ending.unread)
        log.warning(
            "unread_signals",
            "Agent %(ref)s ended with unread signals (%(count)d). `hibernate status %(ref)s` names them.",
            count=ending.unread,
        )
