"""After an uncaught exception: take the step that the agent's `on_error` chooses."""

from typing import get_args

from hibernate import log
from hibernate.errors import WrongState
from hibernate.runtime.call_keys import derive
from hibernate.runtime.cancels import is_cancellation
from hibernate.runtime.ending import describe_error, end
from hibernate.runtime.error_policy import Policy, Step
from hibernate.runtime.execution import Execution
from hibernate.runtime.leases import LeaseLost
from hibernate.runtime.rewinding import Rewind, plan_rewind, rewound, roll_back
from hibernate.runtime.storage.stored_agent import CurrentHead
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.snapshot.manifest import Deed, Retained, State

MOST_FAILURES = 25  # In a row, whatever a policy says.
_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 500, 300_000


async def conclude(run: Execution, policy: Policy) -> State | CurrentHead:
    """The state to leave in or, after a rollback, the head that has taken the working copy's place."""
    assert run.outcome is not None
    copy, manifest, error = run.copy, run.copy.manifest, run.outcome.error
    if error is None or is_cancellation(error):
        return end(copy, run.outcome)
    step = _next_step(copy, policy, error)
    run.uncaught.reopen(error, goes_on=step != "fail")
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
        manifest.reason, manifest.held_until_ms = f"retrying: {reason}", _end_of_pause(copy)
        return "hibernated"
    manifest.reason = f"error: {reason}"
    return "needs_attention"


def _next_step(copy: WorkingCopy, policy: Policy, error: BaseException) -> Step:
    manifest = copy.manifest
    while not manifest.winding_down and manifest.failures < MOST_FAILURES:
        manifest.failures += 1
        try:
            if (step := policy(error, manifest.failures)) not in get_args(Step):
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
    return copy.host.clock.now_ms() + min(_FIRST_PAUSE_MS << (copy.manifest.failures - 1), _LONGEST_PAUSE_MS)


async def _roll_back(run: Execution, reason: str) -> State | CurrentHead:
    copy, host, manifest = run.copy, run.host, run.copy.manifest
    # A crash after this flush brings the same error again, and must not skip a step.
    manifest.failures -= 1
    await copy.flush()
    manifest.failures += 1
    mark = _last_milestone(copy)
    assert mark is not None
    try:
        plan = await host.io(plan_rewind, copy.stored, copy.head.head, mark.milestones[0])
        _refuse_if_it_needs_a_person(plan)
    except WrongState as refusal:
        manifest.reason = f"error: {reason} (It was not rolled back. {refusal})"
        return "needs_attention"
    now_ms = host.clock.now_ms()
    new = rewound(copy.head.manifest, plan.then, now_ms)
    new.failures, new.has_gone_back, new.held_until_ms = manifest.failures, True, _end_of_pause(copy)
    # So that after a restored backup, the same failure leads to the same keys.
    new.seed = derive(run.journal.keys.seed, "rollback")
    flush = roll_back(
        copy.stored, copy.head, plan, new, Deed(now_ms, "rolled_back", {"by": "on_error"}), compensate=True
    )
    if head := await host.io(flush.run):
        return head
    raise LeaseLost


def _refuse_if_it_needs_a_person(plan: Rewind) -> None:
    if tools := sorted({effect.tool for effect in plan.effects if not effect.can_compensate}):
        raise WrongState(f"It would cross calls of `{'`, `'.join(tools)}` that cannot be compensated.")
    for deed in plan.deeds:
        if deed.event == "signal":
            raise WrongState("It would lose a signal that it has taken. Put a milestone after the receive.")
        if deed.event == "denied" or (deed.event == "rolled_back" and deed.details["left_standing"]):
            raise WrongState("It would go behind a person's decision.")
