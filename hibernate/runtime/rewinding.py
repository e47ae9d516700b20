"""Make the head of an agent that goes on from a checkpoint. This needs none of the agent's code."""

import secrets
from typing import NamedTuple

from hibernate.errors import EffectsCrossed, WrongState
from hibernate.runtime.absences import TAKEN_BACK
from hibernate.runtime.call_keys import new_seed
from hibernate.runtime.parts import has_begun_a_run
from hibernate.runtime.posting import find_answer
from hibernate.runtime.storage.chunk_set import ChunkSet
from hibernate.runtime.storage.effects import MadeEffect, effects_since, open_calls_of
from hibernate.runtime.storage.flush import Flush
from hibernate.runtime.storage.packs import Packs
from hibernate.runtime.storage.record import Recorder, Written
from hibernate.runtime.storage.stored_agent import CurrentHead, StoredAgent
from hibernate.runtime.storage.trail import extended, read_deeds
from hibernate.snapshot.manifest import (
    Absence,
    Deed,
    Head,
    Manifest,
    Retained,
    Undo,
    Version,
    find_checkpoint,
)

_MOST_EFFECTS_NAMED = 20
# What belongs to the agent's code. All else is of the agent's life, which a rollback does not wind back.
_REWOUND = ("snapshot", "journal", "journal_names", "versions", "location", "boundary_ms", "again")


class Rewind(NamedTuple):
    mark: Retained
    then: Manifest
    deeds: list[Deed]  # This and the next: since then, oldest first.
    effects: list[MadeEffect]


def plan_rewind(stored: StoredAgent, head: Head, to: int | str | None) -> Rewind:
    """Blocks. With no `to`, it is to the latest checkpoint."""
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
    if has_begun_a_run(then):
        raise WrongState(
            f"Checkpoint {mark.number} is in a run_graph() or run_turn(), whose thread or session can be "
            "neither taken back nor shared. Choose a checkpoint from before that call."
        )
    starts = (call.inner_since for call in open_calls_of(then) if call.inner_since is not None)
    first = min(starts, default=then.trail.length)
    deeds = read_deeds(stored, packs, now.trail, skip=first)
    earlier, deeds = deeds[: then.trail.length - first], deeds[then.trail.length - first :]
    effects = effects_since(then, earlier, deeds, [] if now.undo else unsettled, now.boundary_ms)
    effects = [effect for effect in effects if not _is_resolved_as_not_done(stored, effect)]
    if {undo.call for undo in now.undo}.difference(effect.call_id for effect in effects):
        raise WrongState(
            "An earlier rollback is still compensating. Let it end, or go back as far as it did."
        )
    return Rewind(mark, then, deeds, effects)


def _is_resolved_as_not_done(stored: StoredAgent, effect: MadeEffect) -> bool:
    """Look in the inbox, since no worker reads an answer to an agent that has failed."""
    answer = effect._unsettled_attempt and find_answer(stored, effect.call_id, effect._unsettled_attempt)
    return bool(answer and answer.not_done)


def require_consent(effects: list[MadeEffect], action: str, remedy: str) -> None:
    if effects:
        listed = "; ".join(map(str, effects[:_MOST_EFFECTS_NAMED]))
        rest = f"; and {len(effects) - _MOST_EFFECTS_NAMED:,} more" * (len(effects) > _MOST_EFFECTS_NAMED)
        count = "1 effect" if len(effects) == 1 else f"{len(effects):,} effects"
        raise EffectsCrossed(
            f"This {action} crosses {count}, which the agent may make again: {listed}{rest}. {remedy}",
            effects,
        )


def rewound(now: Manifest, then: Manifest, now_ms: int) -> Manifest:
    """Its pending calls are left out, so that they get new keys and are approved anew."""
    then = then.clone()
    waits = {
        slot: wait.model_copy(update={"news": 1 if wait.child else 0})
        for slot, wait in then.waits.items()
        # A timeout that has passed meanwhile starts again.
        if not wait.approval and (wait.is_sleep or wait.until_ms is None or wait.until_ms > now_ms)
    }
    return revived(now).clone(
        **{name: getattr(then, name) for name in _REWOUND},
        slept=then.slept,
        interrupted=Absence(then.boundary_ms, now_ms, TAKEN_BACK) if then.boundary_ms else None,
        seed=new_seed(),
        settled_unseen=then.settled_unseen,
        calls={},
        waits=waits,
        raised=dict.fromkeys(then.raised),
        cancels_raised=then.cancels_raised if now.winding_down else now.cancels_raised,
    )


def revived(now: Manifest) -> Manifest:
    changes = {"state": "ready", "reason": None, "outcome": None, "pinned": False, "held_until_ms": None}
    return now.clone(**changes, failures=0, has_gone_back=False, ending=None, bad_signal=0)


def roll_back(
    stored: StoredAgent,
    current: CurrentHead,
    plan: Rewind,
    manifest: Manifest,
    deed: Deed,
    *,
    compensate: bool,
) -> Flush:
    """`manifest` is from `rewound`. Nothing is changed until the flush runs."""
    effects, number = plan.effects[::-1] if compensate else [], plan.mark.number
    manifest.undo = [Undo(effect.call_id, effect._undo) for effect in effects if effect._undo]
    standing = len(plan.effects) - len(manifest.undo)
    details = {"checkpoint": number, "compensating": len(manifest.undo), "left_standing": standing}
    marks = [
        mark.model_copy(update={"abandoned": True}) if mark.number > number else mark
        for mark in current.head.retained
    ]
    before = CurrentHead(current.head.model_copy(update={"retained": marks}), current.etag)
    deed = deed._replace(details=deed.details | details)
    return replace_head(stored, before, manifest, deed, Written(plan.mark.record, [plan.mark.root]))


def replace_head(
    stored: StoredAgent, before: CurrentHead, manifest: Manifest, deed: Deed, earlier: Written | None = None
) -> Flush:
    """Under a version of its own, so that nothing in Redis is taken to descend from it."""
    manifest.version, manifest.base = Version(secrets.token_hex(8), 0), None
    chunks = ChunkSet(stored, before.head.packs, manifest.version.lease)
    chunks.count = manifest.chunk_count
    manifest.trail = extended(manifest.trail, chunks, deed.at_ms, deed.event, **deed.details)
    recorder = Recorder(chunks, before.head)
    return Flush(
        chunks, manifest, (), before, recorder, None, keep_snapshots=1, now_ms=deed.at_ms, earlier=earlier
    )
