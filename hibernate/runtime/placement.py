"""Where a boundary and its outcome are saved: in a snapshot of the stack, or in the journal."""

import asyncio
import contextlib
import secrets
from typing import Any

from hibernate.errors import UnsaveableState
from hibernate.frames import Frame
from hibernate.runtime.boundaries import Outcome, Request
from hibernate.runtime.crossing import Crossing, Stop
from hibernate.runtime.dumping import dump_outcome
from hibernate.runtime.foreign import warn_once
from hibernate.runtime.former_names import FormerNames
from hibernate.runtime.journal import Entry, Journal
from hibernate.runtime.resources import Pool
from hibernate.runtime.stack import Foreign, dump_stack, fingerprint_of
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.runtime.versions import versions_of
from hibernate.snapshot.skeleton import Draft

_SHORT_OUTCOME_BYTES = 65536
_CHANGED = "the journal cannot repeat a change to the arguments of `{}` made during its call"
_RETURN_THE_CHANGE = "Have the tool return what it changes."


class Placement:
    """No method awaits, so a commit sees all of a change to the working copy or none of it."""

    def __init__(self, copy: WorkingCopy, journal: Journal, resources: Pool, changed: asyncio.Event) -> None:
        self._copy, self._journal, self._resources, self._changed = copy, journal, resources, changed
        self._names = FormerNames(copy.manifest)

    def enter(self, request: Request, frames: list[Frame[Any]] | None, saved_slot: str | None) -> Crossing:
        """`frames`: the stack, if it leads straight here. `saved_slot`: set if the snapshot is of this."""
        journal = self._journal
        self._copy.manifest.state = "running"
        if saved_slot:
            return self._claim(request, saved_slot, frames)
        slot = journal.next_slot(self._fingerprint(request)) if journal.replaying else None
        if frames and not (slot and journal.knows(slot)):
            crossing = Crossing(request, secrets.token_hex(8), frames, self._changed)
            try:
                draft = dump_stack(
                    self._copy.snapshots, frames, crossing.slot, self._resources.shared, request=request
                )
            except Foreign as foreign:
                warn_once(foreign.where, foreign.cause, foreign.remedy)
            else:
                if not journal.unclaimed_effects:  # Otherwise the run has drifted, and is about to stop.
                    self._replace_snapshot(draft, frames)
                return crossing
        return self._claim(request, slot or journal.next_slot(self._fingerprint(request)), None)

    def settle(self, crossing: Crossing, outcome: Outcome, *, binding: bool) -> Outcome:
        shared, request = self._resources.shared, crossing.request
        draft = parcel = None
        if not request.can_touch_state:
            # The stack is as it was saved, so a short outcome is all that is new.
            parcel = dump_outcome(request.to_journal(outcome), request.name, shared)
        if crossing.frames and (parcel is None or parcel.size > _SHORT_OUTCOME_BYTES):
            # The stack is saved again, because a tool may change its arguments or return one of them.
            with contextlib.suppress(UnsaveableState, Foreign):
                again = request if outcome.error else None  # For a retry.
                draft = dump_stack(
                    self._copy.snapshots, crossing.frames, crossing.slot, shared, again, outcome
                )
        if draft and crossing.frames:
            self._replace_snapshot(draft, crossing.frames)
        else:
            parcel = parcel or dump_outcome(outcome, request.name, shared)
            self._close(Entry(crossing.slot, request.name, parcel, binding, self._changed_to(crossing)))
        crossing.ended, self._copy.manifest.state = True, "running"
        return outcome

    def abandon(self, crossing: Crossing) -> None:
        self._close(Entry(crossing.slot, crossing.request.name, None, binding=False))

    def check_arguments(self, request: Request, entry: Entry) -> None:
        if entry.changed_to and entry.changed_to != self._fingerprint(request):
            raise Stop("drifted", f"On waking, {_CHANGED.format(entry.name)}. {_RETURN_THE_CHANGE}")

    def has_changed(self, crossing: Crossing) -> bool:
        """Whether another branch has changed its arguments since it began."""
        return not (crossing.frames or crossing.slot.startswith(self._fingerprint(crossing.request)))

    def _claim(self, request: Request, slot: str, frames: list[Frame[Any]] | None) -> Crossing:
        is_new = not self._journal.knows(slot)
        entry = self._journal.claim(slot)
        is_new |= entry is not None and entry.outcome is None
        return Crossing(request, slot, frames, self._changed, is_new=is_new, entry=entry)

    def _fingerprint(self, request: Request) -> str:
        try:
            return fingerprint_of(request, self._resources.shared, self._names)
        except RecursionError:
            raise UnsaveableState(
                f"The arguments of `{request.name}` are nested too deeply to be saved."
            ) from None

    def _changed_to(self, crossing: Crossing) -> str | None:
        if crossing.frames or crossing.slot.startswith(now := self._fingerprint(crossing.request)):
            return None
        warn_once(
            self._copy.manifest.location or "", _CHANGED.format(crossing.request.name), _RETURN_THE_CHANGE
        )
        return now

    def _close(self, entry: Entry) -> None:
        manifest = self._copy.manifest
        manifest.calls.pop(entry.slot, None)
        manifest.waits.pop(entry.slot, None)
        manifest.again = [slot for slot in manifest.again if slot != entry.slot]
        self._journal.add(entry)

    def _replace_snapshot(self, draft: Draft, frames: list[Frame[Any]]) -> None:
        self._journal.clear()
        self._names.clear()
        self._copy.manifest.versions = versions_of(frame.function for frame in frames)
        self._copy.replace_snapshot(draft)
