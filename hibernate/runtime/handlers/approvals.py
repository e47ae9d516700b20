"""Carry out the calls that wait for a person: approvals, and `escalate`."""

import asyncio
import json
import math
from collections.abc import Coroutine, Mapping
from typing import Any

from hibernate.api.approvals import Approval
from hibernate.api.boundaries import check_name
from hibernate.api.tools import ToolRequest, tool
from hibernate.control.decisions import deny_as_late
from hibernate.errors import Denied, NotInAgent
from hibernate.model import transitions
from hibernate.model.manifest import Call, Wait
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.redact.plain import to_plain, with_dicts
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary, Stop
from hibernate.runtime.handlers.calls.inner_calls import Perform
from hibernate.runtime.handlers.calls.notices import Notices
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.state.absences import note_end_of
from hibernate.snapshot.redaction_policy import UNOPENED, current_dropper

_LONGEST_ARGUMENT = 16384  # As JSON. Every commit carries it while the call waits.


def escalate(reason: str) -> Coroutine[Any, Any, Any]:
    """Stop in `needs_attention` until a person calls `handle.resolve()`, and give their value."""
    return ESCALATION(check_name(reason, "The reason"))


@tool(effect="read", name="escalate")
def ESCALATION(reason: str) -> Any:
    raise NotInAgent("escalate() works only in a running agent, not in a tool or in plain code.")


async def wait_for_answer(
    context: BoundaryContext, pending: PendingBoundary, request: ToolRequest, call: Call
) -> Outcome:
    """Return a person's answer to `escalate`, or stop the agent until there is one."""
    if call.asked is None:
        call.asked, call.unknown = as_json(request.named()), True
        context.copy.note("escalated", call=call.id, reason=call.asked.get("reason"))
    if call.resolution:
        return Outcome(*await context.unwrap(await context.copy.read(call.resolution)))
    await context.gate.pass_through(pending)
    remedy = f"Answer with handle.resolve({call.id!r}, result= or error=)."
    raise Stop(StopCode.ESCALATED, f"{call.asked.get('reason')} ({remedy})")


async def wait_for_approval(
    context: BoundaryContext, pending: PendingBoundary, request: ToolRequest, call: Call, perform: Perform
) -> Denied | None:
    """Wait for a person's decision. Return None if the call may be made, and otherwise why not.

    `perform` makes the calls of the approval's `notify` tool.
    """
    copy, notices = context.copy, Notices(context, pending, request, call, perform)
    if not call.decision:
        await _ask(context, pending, request, call)
    try:
        await _until_decided(context, pending, call, notices)
    finally:
        if not (context.tracker.dropped or notices.is_under_way):
            notices.drop()
    assert call.decision is not None
    pending.has_not_acted, pending.news, pending.due_at = False, None, math.inf
    is_approved, by, reason = call.decision
    if (ended := copy.manifest.waits.get(pending.slot)) and ended.approval:
        del copy.manifest.waits[pending.slot]
        transitions.go_on(copy.manifest)
        note_end_of(copy, ended, "approval" if is_approved else "denial", call.tool)
        await copy.list_approvals()
    if is_approved:
        return None
    return Denied(f"`{call.tool}` was denied by {by}{f': {reason}' if reason else '.'}", by, reason)


async def _until_decided(
    context: BoundaryContext, pending: PendingBoundary, call: Call, notices: Notices
) -> None:
    copy = context.copy
    while not call.decision or notices.is_under_way:
        news = pending.news = context.inbox.news
        await context.inbox.read_orders()
        now_ms = context.host.clock.now_ms()
        if notices.is_under_way:
            await notices.send()
        elif context.gate.owes_cancel(pending):
            await context.gate.pass_through(pending)
        elif call.decision:
            break
        elif 0 < call.deadline_ms <= now_ms:
            await context.gate.pass_through(pending)
            await context.host.io(deny_as_late, context.host.backend, copy.stored, call.id)
            await context.inbox.look_in_store()
            await copy.check_lease()  # It brings news of a person's answer that came first.
        elif notices.due_ms() <= now_ms:
            await context.gate.pass_through(pending)
            await notices.send()
        else:
            await _rest(context, pending, news, min(call.deadline_ms or math.inf, notices.due_ms()))


async def _ask(context: BoundaryContext, pending: PendingBoundary, request: ToolRequest, call: Call) -> None:
    copy, now_ms, approval = context.copy, context.host.clock.now_ms(), request.tool.approval
    pending.has_not_acted = True
    wait = Wait(signals=[], since_ms=now_ms, until_ms=None, approval=call.id)
    wait = copy.manifest.waits.setdefault(pending.slot, wait)
    wait.has_rested, call.asked_at_ms = True, call.asked_at_ms or wait.since_ms
    if isinstance(approval, Approval) and approval.timeout_ms and not call.deadline_ms:
        call.deadline_ms = wait.until_ms = now_ms + approval.timeout_ms
    if call.asked is None:
        call.asked = as_json(request.named())
        copy.note("approval_asked", call=call.id, tool=call.tool)
    await copy.list_approvals()
    # An answer names the call's id, so that must outlive Redis.
    saved = ((one.id, one.deadline_ms) for one in copy.head.manifest.calls.values())
    if (call.id, call.deadline_ms) not in saved:
        await copy.flush()


async def _rest(
    context: BoundaryContext, pending: PendingBoundary, news: asyncio.Event, until_ms: float
) -> None:
    """Block until there is news, or until the deadline or the next reminder."""
    wait, timer = context.copy.manifest.waits[pending.slot], None if until_ms == math.inf else int(until_ms)
    if wait.until_ms != timer:
        wait.until_ms = timer
        transitions.go_on(context.copy.manifest)
        await context.copy.commit()
    seconds = max(until_ms - context.host.clock.now_ms(), 1) / 1000
    pending.due_at = asyncio.get_running_loop().time() + seconds
    with pending.blocked("wait"):
        await wait_for_event(news, None if timer is None else seconds)


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return named values as a person who is asked about them sees them."""
    tree, dropper = to_plain(values, UNOPENED), current_dropper()
    arguments = with_dicts(dropper.tree(tree) if dropper else tree)
    texts = {name: json.dumps(value) for name, value in arguments.items()}
    return {
        str(name): json.loads(text)
        if len(text) <= _LONGEST_ARGUMENT
        else f"<{len(text):,} characters of JSON>"
        for name, text in texts.items()
    }
