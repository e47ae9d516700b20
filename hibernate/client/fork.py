"""Make a new agent from another's checkpoint. Its chunks are copied, and sealed under a key of its own."""

import json

from hibernate.client.repair import Consent
from hibernate.control.rollback import (
    RollbackPlan,
    plan_rollback,
    refuse_unseen_effects,
    replace_head,
    require_consent,
    rolled_back,
)
from hibernate.control.send import subjects_in
from hibernate.control.start import id_taken_error, refuse_if_dropped
from hibernate.errors import AgentNotFound, CorruptState, WrongState
from hibernate.model.audit import AuditEvent
from hibernate.model.head import Head, Tombstone
from hibernate.model.manifest import ENDED, Manifest, Version
from hibernate.redact.vault import known_in_vault
from hibernate.snapshot.chunks import kind_of
from hibernate.snapshot.revisions import Revisions
from hibernate.snapshot.snapshots import Snapshots
from hibernate.storage.backend import Backend
from hibernate.storage.copy import open_chunks, reachable, write_chunks
from hibernate.storage.packs import Packs
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.audit import add_action
from hibernate.storage.records.record import Written, read_vault
from hibernate.storage.records.subject_index import add_subjects
from hibernate.storage.stored_agent import CurrentHead, StoredAgent


def fork_agent(
    backend: Backend,
    source: StoredAgent,
    id: str,
    at: int | str | None,
    consent: Consent,
    audit_event: AuditEvent,
) -> None:
    """Create the agent `id` from a checkpoint of `source`. Repeating the same fork changes nothing."""
    target, origin = backend.agent(backend.keys.ref(id)), f"{source.ref} {at!r}"
    refuse_if_dropped(id)
    while not _exists(backend, target, origin):
        if (current := source.read_head()) is None:
            raise AgentNotFound
        try:
            plan = plan_rollback(source, current.head, at)
            _refuse_if_it_waits_for_a_child(backend, plan)
            refuse_unseen_effects(plan.effects, consent.shown, "fork")
            if not consent.accept_effects:
                require_consent(plan.effects, "fork", "Pass accept_effects=True (--accept-effects) to go on.")
            _create(
                source,
                current.head,
                target,
                plan,
                _manifest(id, origin, current.manifest, plan, audit_event),
                audit_event,
            )
        except CorruptState:  # A flush may have dropped what this was copying.
            if source.read_summary_or_tombstone()[1] == current.etag:
                raise
    backend.track(target.ref)


def _exists(backend: Backend, target: StoredAgent, origin: str) -> bool:
    """Tell whether this fork has been made already. Raise if any other agent has, or had, its id."""
    found = backend.read_or_report(target.ref)
    if isinstance(found, Tombstone):
        purge_remains(target)  # An earlier try may have written objects just after the erasure.
        raise id_taken_error(found)
    if found and (current := target.read_head()) and current.manifest.origin != origin:
        raise WrongState("Another agent has this id. Give the fork a new one.")
    return found is not None


def _refuse_if_it_waits_for_a_child(backend: Backend, plan: RollbackPlan) -> None:
    """Raise `WrongState` if the fork would wait for a child that has not ended.

    A child notifies only its own parent when it ends, though anyone can read its result afterwards.
    """
    for id in filter(None, (wait.child for wait in plan.then.waits.values())):
        child = backend.agent(backend.keys.ref(id))
        if (summary := child.read_summary()) and summary.state not in ENDED:
            raise WrongState(
                f"At checkpoint {plan.mark.number} it waits for its child {child.ref}, and a fork would not "
                "hear of that child's end. Fork it once the child has ended, or from before the spawn."
            )


def _manifest(id: str, origin: str, now: Manifest, plan: RollbackPlan, audit_event: AuditEvent) -> Manifest:
    """Return the fork's first manifest."""
    then = plan.then
    fresh = Manifest(
        **now.model_dump(include={"agent", "module", "queue", "tags", "arguments", "chunk_count"}),
        **dict.fromkeys(("cancels", "cancels_raised", "cancels_passed_on"), then.cancels_raised),  # type: ignore[arg-type]
        id=id,
        origin=origin,
        started_at_ms=audit_event.at_ms,
        version=Version("", 0),
        snapshot="",
        milestones=plan.mark.milestones,
    )
    return rolled_back(fresh, then, audit_event.at_ms)


def _create(
    source: StoredAgent,
    head: Head,
    target: StoredAgent,
    plan: RollbackPlan,
    manifest: Manifest,
    audit_event: AuditEvent,
) -> None:
    """Copy the checkpoint's chunks to the fork, and write the fork's head."""
    packs, snapshots, record = Packs(source, head.packs), Snapshots(), plan.mark.record
    snapshots.read(packs, manifest.snapshot)
    uses = [*snapshots.uses, *json.loads(Revisions("record").load(packs, record))["links"]]
    # The checkpoint's own vault is used, since it lacks the personal data that the agent saw later.
    vault = next((name for name in packs.read([plan.mark.root])[0].children if kind_of(name) == "vault"), "")
    slots = reachable(source, packs, filter(None, [*manifest.chunks(), *uses, record, vault]))
    known = known_in_vault(read_vault(packs, vault))
    add_action(source, f"fork to {target.ref}", audit_event.details.get("by"))
    target.create_key()
    add_subjects(target, subjects_in(None, known))
    copied = write_chunks(target, open_chunks(source, packs, slots), 1)
    first = Head(
        manifest=manifest, generation=0, packs=copied, retained=[], vault=vault, redacted_by=head.redacted_by
    )
    before = CurrentHead(first, None)
    details = {"source": source.ref, "checkpoint": plan.mark.number, "left_standing": len(plan.effects)}
    audit_event = audit_event._replace(details=audit_event.details | details)
    replace_head(target, before, manifest, audit_event, Written(record, uses)).run()
    if winner := target.read_head():  # Earlier and concurrent tries leave unused packs.
        Packs(target, []).sweep(winner.head.generation, winner.head.packs)
