"""Apply the orders in an agent's inbox, which needs none of the agent's code."""

from hibernate.model import transitions
from hibernate.model.audit import AuditEvent
from hibernate.model.manifest import Decision, Manifest
from hibernate.model.messages import Message
from hibernate.model.number_ranges import count_in, numbers_in

_EVENTS = {
    "approve": "approved",
    "deny": "denied",
    "resolve": "resolved",
    "retry": "retried",
    "pause": "paused",
    "resume": "resumed",
    "wake": "wake_asked",
    "cancel": "cancel_asked",
    "kill": "forced_cancel_asked",
    "drop": "signals_dropped",
}


def as_audit_event(order: Message) -> AuditEvent | None:
    """Return the entry that the trail gets for an order, if it gets one."""
    if order.kind not in _EVENTS:
        return None
    until_ms = order.at_ms if order.kind == "pause" else None
    details = {"call": order.name, "by": order.by, "reason": order.reason, "until_ms": until_ms}
    details["same_run"] = bool(order.same_run)
    dropped: dict[str, object] = {"dropped_signals": [order.drops]} if order.drops else {}
    if order.kind == "drop":
        dropped = {"count": count_in(order.numbers), "numbers": [list(pair) for pair in order.numbers]}
    given = {name: item for name, item in details.items() if item}
    return AuditEvent(order.sent_ms or 0, _EVENTS[order.kind], given | dropped)


def obey(manifest: Manifest, order: Message) -> None:
    """Change the manifest as the order says."""
    match order.kind:
        case "pause" | "resume":
            manifest.paused, manifest.paused_until_ms = order.kind == "pause", order.at_ms
        case "cancel" | "kill":
            manifest.cancels, manifest.winding_down = manifest.cancels + 1, True
            manifest.forced |= order.kind == "kill"
            manifest.paused, manifest.paused_until_ms, manifest.held_until_ms = False, None, None
        case "approve" | "deny":
            for call in manifest.calls.values():
                if call.id == order.name and call.needs_approval:
                    call.decision = Decision(order.kind == "approve", order.by, order.reason)
        case "retry":
            transitions.forget_failures(manifest)
            manifest.remove_unread(order.drops)
            if order.same_run and order.same_run == manifest.doubted_run:
                slot, marks = order.same_run
                manifest.same_runs = manifest.same_runs | {slot: [*manifest.same_runs.get(slot, ()), *marks]}
            manifest.doubted_run = None
        case "drop":
            manifest.drop_unread(set(numbers_in(order.numbers)))
        case "wake":
            manifest.held_until_ms = None
            for wait in manifest.waits.values():
                # One that began after the order was sent may be a cooling-off period, and stays whole.
                if wait.is_sleep and wait.since_ms <= (order.at_ms or 0):
                    wait.until_ms = wait.since_ms
        case "child":
            for wait in manifest.waits.values():
                if wait.child and order.name in (wait.child, ""):
                    wait.news += 1
    # An answer about a call whose error the agent handled long ago is only for a rollback to read.
    is_answer = order.kind == "resolve" and any(call.id == order.name for call in manifest.all_calls())
    if manifest.state == "needs_attention" and (is_answer or order.kind in ("retry", "cancel", "kill")):
        transitions.make_ready(manifest)
