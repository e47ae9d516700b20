"""Make the head of an agent that goes on from a checkpoint. This needs none of the agent's code."""

import dataclasses
import secrets
from collections.abc import Collection
from typing import NamedTuple

from hibernate.capture.call_keys import new_seed
from hibernate.control.send import find_answer
from hibernate.errors import EffectsCrossed, WrongState
from hibernate.model.audit import AuditEvent
from hibernate.model.head import Head, Retained, find_checkpoint
from hibernate.model.manifest import TAKEN_BACK, Absence, Manifest, Undo, Version
from hibernate.model.transitions import revived
from hibernate.snapshot.redaction_policy import new_again
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.flush import Flush
from hibernate.storage.packs import Packs
from hibernate.storage.records.earlier import arguments_again, is_all_current
from hibernate.storage.records.effects import MadeEffect, effects_since, open_calls_of
from hibernate.storage.records.record import Recorder, Written
from hibernate.storage.records.trail import extended, read_audit_events
from hibernate.storage.stored_agent import CurrentHead, StoredAgent

_MOST_EFFECTS_NAMED = 20
# These fields say where the agent's code is. A rollback keeps the others, such as the inbox and the trail.
_ROLLED_BACK_FIELDS = (
    "snapshot",
    "journal",
    "journal_cause",
    "journal_names",
    "versions",
    "published",
    "location",
    "boundary_ms",
    "again",
)


class RollbackPlan(NamedTuple):
    """A checkpoint to go back to, with its manifest and what has happened since."""

    mark: Retained
    then: Manifest
    audit_events: list[AuditEvent]  # This and the next are oldest first.
    effects: list[MadeEffect]


def plan_rollback(stored: StoredAgent, head: Head, to: int | str | None) -> RollbackPlan:
    """Plan a rollback to the checkpoint `to`, or to the latest one.

    Raise `WrongState` if the agent cannot go back there. This blocks.
    """
    now, packs = head.manifest, Packs(stored, head.packs)
    mark = head.retained[-1] if to is None else find_checkpoint(head.retained, to)
    unsettled = [call for call in now.calls.values() if call.is_unsettled]
    # Nothing will ever settle the calls of a cancelled agent, so they are listed as made.
    for call in unsettled if now.state != "cancelled" else ():
        if now.undo or not call.resolution:
            raise WrongState(
                f"`{call.tool}` (call {call.id}) may be taking effect, or its outcome is unknown. Let it end "
                "or resolve it, and try again."
            )
    if mark.abandoned:
        raise WrongState(f"An earlier rollback left checkpoint {mark.number} behind. Choose another.")
    (root,) = packs.read([mark.root])
    then = Manifest.from_bytes(bytes(root.data))
    if then.has_begun_a_run:
        raise WrongState(
            f"Checkpoint {mark.number} is in a run_graph() or run_turn(), whose thread or session can be "
            "neither taken back nor shared. Choose a checkpoint from before that call."
        )
    starts = (call.inner_since for call in open_calls_of(then) if call.inner_since is not None)
    first = min(starts, default=then.trail.length)
    audit_events = read_audit_events(stored, packs, now.trail, skip=first)
    count = then.trail.length - first
    earlier, audit_events = audit_events[:count], audit_events[count:]
    effects = effects_since(then, earlier, audit_events, [] if now.undo else unsettled, now.boundary_ms)
    effects = [effect for effect in effects if not _is_resolved_as_not_done(stored, effect)]
    if {undo.call for undo in now.undo}.difference(effect.call_id for effect in effects):
        raise WrongState(
            "An earlier rollback is still compensating. Let it end, or go back as far as it did."
        )
    if not is_all_current(head.redacted_by):
        again = new_again()
        effects = [
            dataclasses.replace(one, arguments=arguments_again(one.arguments, again)) for one in effects
        ]
    return RollbackPlan(mark, then, audit_events, effects)


def _is_resolved_as_not_done(stored: StoredAgent, effect: MadeEffect) -> bool:
    """Tell whether an operator has resolved the effect's call as not done.

    This looks in the inbox, since no worker reads an answer to an agent that has failed.
    """
    answer = effect._unsettled_attempt and find_answer(stored, effect.call_id, effect._unsettled_attempt)
    return bool(answer and answer.not_done)


def require_consent(effects: list[MadeEffect], action: str, remedy: str) -> None:
    """Raise `EffectsCrossed` if there are any effects, with a message that lists them."""
    if effects:
        listed = "; ".join(map(str, effects[:_MOST_EFFECTS_NAMED]))
        rest = f"; and {len(effects) - _MOST_EFFECTS_NAMED:,} more" * (len(effects) > _MOST_EFFECTS_NAMED)
        count = "1 effect" if len(effects) == 1 else f"{len(effects):,} effects"
        raise EffectsCrossed(
            f"This {action} crosses {count}, which the agent may make again: {listed}{rest}. {remedy}",
            effects,
        )


def refuse_unseen_effects(effects: list[MadeEffect], shown: Collection[str] | None, action: str) -> None:
    """Raise `EffectsCrossed` if consent was for the calls in `shown`, and others have taken effect since."""
    unseen = [] if shown is None else [effect for effect in effects if effect.call_id not in shown]
    require_consent(unseen, action, "That was not in the list that you accepted, so look at it again.")


def rolled_back(now: Manifest, then: Manifest, now_ms: int) -> Manifest:
    """Return the manifest of an agent that goes on from the checkpoint `then`.

    The checkpoint's pending calls are left out, so that they get new keys and are approved anew.
    """
    then = then.clone()
    waits = {
        slot: wait.model_copy(update={"news": 1 if wait.child else 0})
        for slot, wait in then.waits.items()
        # A timeout that has passed meanwhile starts again.
        if not wait.call and (wait.is_sleep or wait.until_ms is None or wait.until_ms > now_ms)
    }
    return revived(now).clone(
        **{name: getattr(then, name) for name in _ROLLED_BACK_FIELDS},
        files=then.files and then.files.without_calls(),
        slept=then.slept,
        interrupted=Absence(then.boundary_ms, now_ms, TAKEN_BACK) if then.boundary_ms else None,
        seed=new_seed(),
        settled_unseen=then.settled_unseen,
        calls={},
        waits=waits,
        raised=dict.fromkeys(then.raised),
        cancels_raised=then.cancels_raised if now.winding_down else now.cancels_raised,
    )


def roll_back(
    stored: StoredAgent,
    current: CurrentHead,
    plan: RollbackPlan,
    manifest: Manifest,
    audit_event: AuditEvent,
    *,
    compensate: bool,
) -> Flush:
    """Return the flush that carries out a rollback. Nothing is changed until it runs.

    `manifest` must come from `rolled_back`.
    """
    effects, number = plan.effects[::-1] if compensate else [], plan.mark.number
    manifest.undo = [Undo(effect.call_id, effect._undo) for effect in effects if effect._undo]
    files = current.manifest.undo_files or current.manifest.files
    manifest.undo_files = files.at_latest() if files and manifest.undo else None
    standing = len(plan.effects) - len(manifest.undo)
    details = {"checkpoint": number, "compensating": len(manifest.undo), "left_standing": standing}
    marks = [
        mark.model_copy(update={"abandoned": True}) if mark.number > number else mark
        for mark in current.head.retained
    ]
    before = CurrentHead(current.head.model_copy(update={"retained": marks}), current.etag)
    audit_event = audit_event._replace(details=audit_event.details | details)
    return replace_head(stored, before, manifest, audit_event, Written(plan.mark.record, [plan.mark.root]))


def replace_head(
    stored: StoredAgent,
    before: CurrentHead,
    manifest: Manifest,
    audit_event: AuditEvent,
    earlier: Written | None = None,
) -> Flush:
    """Return a flush that makes `manifest` the head's, and adds an event to the trail.

    The manifest gets a version of its own, so that nothing in Redis is taken to descend from it.
    """
    manifest.version, manifest.base = Version(secrets.token_hex(8), 0), None
    chunks = ChunkSet(stored, before.head.packs, manifest.version.lease)
    chunks.count = manifest.chunk_count
    manifest.trail = extended(
        manifest.trail, chunks, audit_event.at_ms, audit_event.event, **audit_event.details
    )
    recorder = Recorder(chunks, before.head)
    return Flush(
        chunks,
        manifest,
        (),
        before,
        recorder,
        None,
        keep_snapshots=1,
        now_ms=audit_event.at_ms,
        earlier=earlier,
    )
