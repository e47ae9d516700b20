"""Replace an idle agent's head from outside: to roll it back, retry it or mark it as exported."""

import time
from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import Any, NamedTuple

from hibernate.control.catch_up import catch_up
from hibernate.control.redelivery import SignalPolicy, settle_signals
from hibernate.control.refusals import EXPORTED_AWAY
from hibernate.control.rollback import (
    RollbackPlan,
    plan_rollback,
    refuse_unseen_effects,
    replace_head,
    require_consent,
    roll_back,
    rolled_back,
)
from hibernate.control.send import find_answer
from hibernate.errors import AgentNotFound, CorruptState, WrongState
from hibernate.model.audit import AuditEvent
from hibernate.model.manifest import Manifest
from hibernate.model.transitions import revived
from hibernate.storage.backend import Backend
from hibernate.storage.flush import Flush
from hibernate.storage.records.effects import MadeEffect
from hibernate.storage.stored_agent import CurrentHead, StoredAgent
from hibernate.store.redis.cache import Release
from hibernate.store.redis.leasing import Grant, Leasing

BeforeSwap = Callable[[Grant], None]

_TIMEOUT_SECONDS, _POLL_SECONDS = 10, 0.05


class Consent(NamedTuple):
    """What the caller of a rollback has chosen for the effects and signals since the checkpoint."""

    accept_effects: bool
    compensate: bool
    signals: SignalPolicy | None
    shown: Collection[str] | None = None  # The calls whose effects were shown, if it is for those alone.


def revive(backend: Backend, stored: StoredAgent, audit_event: AuditEvent) -> None:
    """Make a failed agent ready to continue from its last boundary."""

    def prepare(current: CurrentHead) -> Flush:
        if (state := current.manifest.state) != "failed":
            raise cannot_retry(state)
        _refuse_if_exported(current)
        refuse_blind_retry(stored, current.manifest)
        return replace_head(stored, current, revived(current.manifest), audit_event)

    repair(backend, stored, prepare)


def refuse_blind_retry(stored: StoredAgent, manifest: Manifest) -> None:
    """Raise `WrongState` if a retry would repeat a call that may have taken effect."""
    for call in manifest.pending_calls():
        if call.may_have_acted and not (call.resolution or find_answer(stored, call.id, call.attempt)):
            raise WrongState(
                f"A retry would call `{call.tool}` again, which raised an error, perhaps after acting. "
                f"Look up key {call.key} at the provider, and say what happened with resolve({call.id!r}, "
                "result= or error=). With result=hibernate.NOT_DONE, the call is made again."
            )


def cannot_retry(state: str) -> WrongState:
    return WrongState(
        f"Only an agent that has failed or needs attention can be retried, and this one is {state}."
    )


def preview_rollback(backend: Backend, stored: StoredAgent, to: int | str | None) -> RollbackPlan:
    """Return what a rollback or a fork would cross, and change nothing."""
    catch_up(backend.cache, stored.ref)
    while current := stored.read_head():
        try:
            return plan_rollback(stored, current.head, to)
        except CorruptState:  # A flush may have moved what this was reading.
            if stored.read_summary_or_tombstone()[1] == current.etag:
                raise
    raise AgentNotFound


def roll_back_agent(
    backend: Backend, stored: StoredAgent, to: int | str, consent: Consent, audit_event: AuditEvent
) -> list[MadeEffect]:
    """Roll the agent back to a checkpoint, and return the effects that it has made since."""
    crossed: list[MadeEffect] = []

    def prepare(current: CurrentHead) -> Flush:
        if (state := current.manifest.state) in ("completed", "cancelled"):
            raise WrongState(f"The agent is {state}, and stays so. Fork it at that checkpoint instead.")
        _refuse_if_exported(current)
        plan = plan_rollback(stored, current.head, to)
        crossed[:] = plan.effects
        refuse_unseen_effects(crossed, consent.shown, "rollback")
        not_undone = [one for one in crossed if not (consent.compensate and one.can_compensate)]
        if not consent.accept_effects:
            can_undo = any(one.can_compensate for one in not_undone)
            remedy = "Pass accept_effects=True (--accept-effects) to leave that as it is"
            remedy += ", or compensate=True (--compensate) to undo what can be." if can_undo else "."
            require_consent(not_undone, "rollback", remedy)
        manifest = rolled_back(current.manifest, plan.then, audit_event.at_ms)
        noted = audit_event._replace(
            details=audit_event.details | settle_signals(stored, plan, manifest, consent.signals)
        )
        return roll_back(stored, current, plan, manifest, noted, compensate=consent.compensate)

    repair(backend, stored, prepare)
    return crossed


def effect_to_json(effect: MadeEffect, compensate: bool) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(effect).items() if not name.startswith("_")}
    return fields | {"at": effect.at.isoformat(), "compensated": compensate and effect.can_compensate}


def mark_exported(
    backend: Backend,
    stored: StoredAgent,
    exported: bool,
    audit_event: AuditEvent,
    check: Callable[[CurrentHead], None] | None = None,
) -> None:
    """Set or clear the agent's `exported` flag. `check` may raise to refuse the head that it is given."""

    def prepare(current: CurrentHead) -> Flush:
        if check:
            check(current)
        return replace_head(stored, current, current.manifest.clone(exported=exported), audit_event)

    repair(backend, stored, prepare)
    if exported:  # The repair shut it too, but may have outlasted its lease.
        backend.cache.inboxes.shut(stored.ref)


def _refuse_if_exported(current: CurrentHead) -> None:
    if current.manifest.exported:
        raise WrongState(EXPORTED_AWAY)


def move_to_queue(backend: Backend, stored: StoredAgent, queue: str) -> None:
    def prepare(current: CurrentHead) -> Flush:
        moved = AuditEvent(backend.cache.now_ms(), "moved", {"queue": queue})
        return replace_head(stored, current, current.manifest.clone(queue=queue), moved)

    repair(backend, stored, prepare, lambda grant: backend.cache.move_to_queue(grant, queue))


def repair(
    backend: Backend,
    stored: StoredAgent,
    prepare: Callable[[CurrentHead], Flush],
    before_swap: BeforeSwap | None = None,
) -> None:
    """Replace the head with the flush that `prepare` returns, trying again while a worker has the agent.

    `prepare` runs before the lease is taken, so that a refusal does not wake the agent. `before_swap` runs
    under the lease, once the head is known to be the one that `prepare` saw.
    """
    leasing = Leasing(backend.cache.scripts, "repair", round(backend.settings.lease_seconds * 1000))
    catch_up(backend.cache, stored.ref)
    give_up, prepared = time.monotonic() + _TIMEOUT_SECONDS, None
    while time.monotonic() < give_up:
        if (current := stored.read_head()) is None:
            raise AgentNotFound
        try:
            if prepared is None or prepared[0] != current.etag:
                prepared = current.etag, prepare(current)
        except CorruptState:
            if stored.read_summary_or_tombstone()[1] == current.etag:
                raise
            continue  # A flush has moved what this was reading.
        if _swap_head(backend, stored, leasing, current, prepared[1], before_swap):
            return
        backend.cache.ask_to_leave(stored.ref)
        time.sleep(_POLL_SECONDS)
    raise WrongState("A worker is running the agent. Pause it, and try again once it is paused.")


def _swap_head(
    backend: Backend,
    stored: StoredAgent,
    leasing: Leasing,
    current: CurrentHead,
    flush: Flush,
    before_swap: BeforeSwap | None,
) -> bool:
    """Run the flush under a lease. Return False if a worker has the lease or has changed the head."""
    manifest = current.manifest
    grant = leasing.borrow(stored.ref, queue=manifest.queue, inbox=stored.inbox.count(manifest.inbox_seen))
    if grant is None:
        return False
    head = None
    try:
        if before_swap and stored.read_summary_or_tombstone()[1] == current.etag:
            before_swap(grant)
        head = flush.run()
    finally:  # Whatever happened, the agent is left ready, so that a worker reads its head next.
        rest = Release("ready", seen=manifest.inbox_seen, head=(head or current).manifest.version.tag)
        backend.cache.release(grant, rest, cache_ms=backend.settings.cache_ms if head else None)
    return head is not None
