"""Decide what becomes of the signals that an agent took after the checkpoint that it is rolled back to."""

from collections.abc import Iterable
from typing import Any, Literal

from hibernate.control.rollback import RollbackPlan
from hibernate.errors import WrongState
from hibernate.model.audit import AuditEvent
from hibernate.model.manifest import Manifest
from hibernate.model.number_ranges import numbers_in
from hibernate.storage.stored_agent import StoredAgent

SignalPolicy = Literal["redeliver", "drop"]
_MOST_NAMED = 20


def settle_signals(
    stored: StoredAgent, plan: RollbackPlan, manifest: Manifest, policy: SignalPolicy | None
) -> dict[str, Any]:
    """Put the signals that were taken since the checkpoint back into `manifest`, or leave them out.

    Return the details for the trail. This blocks.
    """
    taken, lost = _taken_since(stored, plan, manifest)
    if not taken:
        return {}
    if policy is None:
        raise WrongState(
            f"This rollback crosses {_listed(taken)}, which the agent has received. Pass "
            'signals="redeliver" (--signals redeliver) for it to receive them again, or signals="drop" '
            "(--signals drop) to go on without them."
        )
    if policy == "drop":
        return {"dropped_signals": list(taken)}
    if lost:
        raise WrongState(
            f"The store no longer has the value of {_listed(lost)}, so nothing was changed. Choose a later "
            'checkpoint, or pass signals="drop" (--signals drop) and send them again under new dedupe keys.'
        )
    for number, name in taken.items():
        manifest.unread.setdefault(name, []).append(number)
    for numbers in manifest.unread.values():
        numbers.sort()
    return {"redelivered": len(taken)}


def _taken_since(
    stored: StoredAgent, plan: RollbackPlan, now: Manifest
) -> tuple[dict[int, str], dict[int, str]]:
    """Return the names of the signals taken since the checkpoint, by number.

    The second dict has those among them whose value is lost, because format 1 cut them to stubs.
    """
    taken, lost = dict[int, str](), dict[int, str]()
    if any(event.event == "signal" for event in plan.audit_events):
        waiting = plan.then.unread_numbers().union(range(plan.then.inbox_seen + 1, now.inbox_seen + 1))
        dropped = map(_dropped_by, plan.audit_events)
        for item in map(stored.inbox.read, sorted(waiting.difference(now.unread_numbers(), *dropped))):
            if item.message.kind == "signal":
                taken[item.number] = item.message.name
                if not item.value:
                    lost[item.number] = item.message.name
    return taken, lost


def _dropped_by(event: AuditEvent) -> Iterable[int]:
    if event.event == "signals_dropped":
        return numbers_in(event.details["numbers"])
    return list(event.details.get("dropped_signals", ()))


def _listed(signals: dict[int, str]) -> str:
    names = ", ".join(f"{name!r:.80}" for name in list(dict.fromkeys(signals.values()))[:_MOST_NAMED])
    return f"{len(signals):,} signal{'s' * (len(signals) > 1)} ({names})"
