"""Carry out the calls that wait for a person: approvals, and `escalate`."""

import json
from collections.abc import Coroutine, Mapping
from typing import Any

from hibernate.api.boundaries import check_name
from hibernate.api.tools import ToolRequest, tool
from hibernate.errors import Denied, NotInAgent
from hibernate.model import transitions
from hibernate.model.manifest import Call, Wait
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.redact.plain import to_plain, with_dicts
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary, Stop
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
    context: BoundaryContext, pending: PendingBoundary, request: ToolRequest, call: Call
) -> Denied | None:
    """Wait for a person's decision. Return None if the call may be made, and otherwise why not."""
    copy = context.copy
    if not call.decision:
        pending.has_not_acted = True
        wait = Wait(signals=[], since_ms=context.host.clock.now_ms(), until_ms=None, approval=call.id)
        copy.manifest.waits.setdefault(pending.slot, wait).has_rested = True
        if call.asked is None:
            call.asked = as_json(request.named())
            copy.note("approval_asked", call=call.id, tool=call.tool)
        # An answer names the call's id, so that must outlive Redis.
        if not any(saved.id == call.id for saved in copy.head.manifest.calls.values()):
            await copy.flush()
    while not call.decision:
        news = pending.news = context.inbox.news
        await context.inbox.read_orders()
        if context.gate.owes_cancel(pending):
            await context.gate.pass_through(pending)
        if not call.decision:
            with pending.blocked("wait"):
                await news.wait()
    pending.has_not_acted, pending.news = False, None
    is_approved, by, reason = call.decision
    if (ended := copy.manifest.waits.get(pending.slot)) and ended.approval:
        del copy.manifest.waits[pending.slot]
        transitions.go_on(copy.manifest)
        note_end_of(copy, ended, "approval" if is_approved else "denial", call.tool)
    if is_approved:
        return None
    return Denied(f"`{call.tool}` was denied by {by}{f': {reason}' if reason else '.'}", by, reason)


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
