"""Save a boundary and its outcome: in a snapshot of the stack, or in the journal."""

import asyncio
import contextlib
import functools
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from hibernate.api.boundaries import Request
from hibernate.api.tools import ToolRequest
from hibernate.capture.aliases import Aliases
from hibernate.capture.factory_variables import would_be_copied
from hibernate.capture.live_values import LiveValues
from hibernate.capture.mutations import CannotRepeat, Watch, resources_in
from hibernate.capture.object_state import CONTAINERS
from hibernate.capture.saveable import Foreign
from hibernate.capture.stack import context_of_call, dump_stack, fingerprint_of
from hibernate.capture.versions import versions_of
from hibernate.errors import UnsaveableState
from hibernate.frames import Frame, values_in
from hibernate.model import transitions
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.runtime.boundary.drift import short_arguments
from hibernate.runtime.boundary.pending import PendingBoundary, Stop
from hibernate.runtime.files.working_files import WorkingFiles
from hibernate.runtime.state.journal import Journal, is_journal_slot
from hibernate.runtime.state.journal_entries import Entry, Versions
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.dump import dump_outcome
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.parcels import Parcel, wrap
from hibernate.snapshot.pickling import CannotSave, Needs, Shared, find_within
from hibernate.snapshot.skeleton import Draft
from hibernate.tasks.paths import TaskPath, current_path, find_part
from hibernate.tasks.task import AgentTask
from hibernate.tasks.tracker import Dropped
from hibernate.tasks.warnings import warn_once

_SHORT_OUTCOME_BYTES = 65536
_NEVER_AGAIN = "-"  # In place of a fingerprint, for changes that no replay can make again.
_CHANGED = "the journal cannot repeat what `{}` changed in its arguments, or in variables that it closes over"
_RETURN_THE_CHANGE = "Have the tool return what it changes."


class Checkpointer:
    """Save each boundary as it begins and as it ends.

    No method that changes the working copy awaits, so a commit sees all of a change or none of it.
    """

    def __init__(
        self,
        copy: WorkingCopy,
        journal: Journal,
        files: WorkingFiles,
        changed: asyncio.Event,
        live: LiveValues,
    ) -> None:
        self._copy, self._journal, self._changed = copy, journal, changed
        self._resources = copy.host.resources
        self.files, self.live = files, live
        self.before_lone_snapshot: Callable[[], None] = lambda: None
        self.after_snapshot: Callable[[list[Frame[Any]]], None] = lambda frames: None
        self._names = Aliases(copy.manifest)
        self._unseen: Request | None = None  # The last effect, if its result did not come from its tool.

    def enter(
        self, request: Request, frames: list[Frame[Any]] | None, saved_slot: str | None
    ) -> PendingBoundary:
        """Begin a boundary: save the stack there or, if that cannot be done, give it a slot in the journal.

        `frames` is the stack, if it leads here. `saved_slot` is set if the snapshot is of this await.
        """
        journal = self._journal
        transitions.go_on(self._copy.manifest)
        if self._unseen and self._copy.manifest.settled_unseen:
            self._copy.manifest.settled_unseen = self.marks_of(self._unseen)
        if saved_slot:
            return self._claim(request, saved_slot, frames)
        slot = journal.next_slot(self.fingerprint(request)) if journal.replaying else None
        if frames and not (slot and journal.knows(slot)):
            pending = PendingBoundary(request, secrets.token_hex(8), frames, self._changed)
            try:
                draft = self._dump(frames, pending.slot, request)
            except Foreign as foreign:
                self.note_foreign(foreign)
            else:
                if not journal.unclaimed:  # Otherwise the run has drifted, and is about to stop.
                    self._replace_snapshot(draft, frames)
                return pending
        return self._claim(request, slot or journal.next_slot(self.fingerprint(request)), None)

    def is_replayed(self, request: Request) -> bool:
        """Tell whether the journal has this boundary, so that `enter` takes no snapshot at it."""
        journal = self._journal
        return journal.replaying and journal.knows(journal.next_slot(self.fingerprint(request)))

    def save_stack(self, request: Request, frames: list[Frame[Any]]) -> bool:
        """Save the stack at an await that is no boundary, and tell whether that could be done.

        It cannot if the call holds nested functions, local classes or objects that belong to the process.
        """
        slot, shared = secrets.token_hex(8), self._resources.shared
        with contextlib.suppress(CannotSave, Foreign, UnsaveableState):
            has_bytecode = Needs.from_text(wrap(request, shared).needs).python
            if not (has_bytecode or find_within(request, shared, would_be_copied)):
                draft = self._dump(frames, slot, request)
                self._replace_snapshot(draft, frames)
                return True
        return False

    def save_again(self, pending: PendingBoundary) -> bool:
        """Prepare for a hibernation between a call's attempts, which may have changed its values.

        Return False if a wake would not find those values as they are now.
        """
        if not pending.frames:
            return not (pending.watch and pending.watch.find_changes())
        try:
            draft = self._dump(pending.frames, pending.slot, pending.request, will_wait=True)
        except (UnsaveableState, Foreign):
            return False
        self._replace_snapshot(draft, pending.frames, keeps_calls=True)
        return True

    def enter_within(self, request: ToolRequest, slot: str, path: str) -> PendingBoundary:
        """Begin an effect inside a tool, where there is never a stack to save."""
        pending = PendingBoundary(request, slot, None, asyncio.Event(), begun=True, path=path)
        pending.watch, pending.arguments = self.watch(request), short_arguments(request)
        if pending.watch:
            pending.watch.starts_afresh = False
        return pending

    def settle(
        self, pending: PendingBoundary, outcome: Outcome, *, binding: bool, parcel: Parcel | None = None
    ) -> Outcome:
        """Save how a boundary ended, and return that outcome.

        `binding` says that it made an effect or gave a value that cannot be had again, such as a signal.
        `parcel` is the outcome, if that has been pickled already.
        """
        shared, request = self._resources.shared, pending.request
        draft, is_stack_lost = None, False
        if not request.can_touch_state:
            # The stack is as it was saved, so a short outcome is all that is new.
            parcel = parcel or dump_outcome(request.to_journal(outcome), request.name, shared)
        # A module's list or a context variable's value may have changed, whatever the call was given.
        is_stale = pending.frames and self._copy.snapshots.shared_contents.may_have_changed()
        is_long = parcel and parcel.size > _SHORT_OUTCOME_BYTES
        if pending.frames and (request.can_touch_state or is_stale or is_long):
            # The stack is saved again, because a tool may change its arguments or return one of them.
            try:
                again = request if outcome.error else None  # For a retry.
                draft = self._dump(pending.frames, pending.slot, again, outcome)
            except (UnsaveableState, Foreign):
                is_stack_lost = request.can_touch_state
        if draft and pending.frames:
            self._replace_snapshot(draft, pending.frames)
        else:
            entry = self.entry_for(pending, outcome, binding=binding, parcel=parcel)
            self._close(entry._replace(changed_to=_NEVER_AGAIN) if is_stack_lost else entry)
        pending.ended, pending.outcome = True, outcome
        if type(pending.task) is AgentTask:  # A cut before its task goes on has to have the outcome.
            pending.task.unpark()
            pending.task.ran_at = self.live.table.clock = self.live.table.clock + pending.is_in_cut
        transitions.go_on(self._copy.manifest)
        return outcome

    def entry_for(
        self,
        pending: PendingBoundary,
        outcome: Outcome,
        *,
        binding: bool,
        parcel: Parcel | None,
        is_inner: bool = False,
    ) -> Entry:
        """Return the journal's entry for a boundary that has ended, with what it changed in its values."""
        request = pending.request
        parcel = parcel or dump_outcome(outcome, request.name, self._resources.shared)
        entry = self._entry(pending)._replace(
            outcome=parcel, binding=binding, arguments=pending.arguments, signal=pending.signal
        )
        if pending.has_saved_files:
            after = self.files.note_inner_outcome() if is_inner else self.files.note_outcome()
            before = pending.files_before and pending.files_before.version
            entry = entry._replace(files=(before, after), passes_sleepers=pending.saved_files_at_rest)
        if not ((watch := pending.watch) and pending.begun):
            return entry
        if pending.can_keep_changes:
            with contextlib.suppress(CannotRepeat, CannotSave):
                recorded = watch.record(request.to_journal(outcome), self._resources.shared)
                changes, paths = recorded or (None, None)
                passes_sleepers = watch.passes_sleepers if changes else entry.passes_sleepers
                return entry._replace(changes=changes, paths=paths, passes_sleepers=passes_sleepers)
        if not pending.is_in_cut:  # Otherwise the next cut has the changes, and only a crash comes between.
            warn_once(self._copy.manifest.location or "", _CHANGED.format(request.name), _RETURN_THE_CHANGE)
        # If only other tasks made the changes, a replay makes them again, and the fingerprint shows that.
        may_recur = not (pending.can_keep_changes or watch.is_unrepeatable())
        return entry._replace(changed_to=self.fingerprint_of_values(request) if may_recur else _NEVER_AGAIN)

    async def prepare_replay(self, pending: PendingBoundary, entry: Entry) -> Callable[[], Outcome]:
        """Load a saved outcome. The function that this returns repeats the call's changes, and gives it."""
        request, watch, host = pending.request, pending.watch, self._copy.host
        assert entry.outcome is not None
        load: Callable[[Shared], Callable[[], Outcome]]
        if entry.changes and watch:
            await self._resources.provide(resources_in(entry.changes))
            parcel, load = entry.changes, functools.partial(watch.load, entry.changes, entry.paths or {})
        else:
            await self._resources.provide(entry.outcome.shared)
            parcel, load = entry.outcome, functools.partial(self._load, entry.outcome)
        stop = Stop(StopCode.DRIFTED, f"On waking, {_CHANGED.format(entry.name)}. {_RETURN_THE_CHANGE}")
        try:
            repeat = (
                await host.io(load, self._resources.shared) if parcel.blocks else load(self._resources.shared)
            )
        except CannotRepeat:
            raise stop from None

        def replay() -> Outcome:
            if entry.changed_to and entry.changed_to != self.fingerprint_of_values(request):
                raise stop
            try:
                return request.from_journal(repeat())
            except CannotRepeat:
                raise stop from None

        return replay

    def abandon(self, pending: PendingBoundary) -> None:
        """Save that the agent has cancelled this boundary."""
        self._journal.undelivered.pop(pending.slot, None)
        self._close(self._entry(pending)._replace(files=self._files_at_cancel(pending)))

    def _files_at_cancel(self, pending: PendingBoundary) -> Versions | None:
        """Save what a cancelled call has written so far or, in a replay, write that again."""
        with contextlib.suppress(Exception, Dropped):  # Then the wake is ending, and saves nothing more.
            if pending.entry and pending.entry.files:
                self.files.repeat_at_once(*pending.entry.files, is_alone=False)
                return pending.entry.files
            if pending.begun and not pending.is_wait and self.files.may_have_changed:
                self.files.save_at_once()
                return pending.files_before and pending.files_before.version, self.files.note_outcome()
        return None

    def note_unseen(self, request: Request | None) -> None:
        """Remember a call whose changes to its values may be missing, or with None forget it.

        While the agent is in memory, its fingerprint follows whatever else the agent puts in those values.
        """
        self._unseen = request
        self._copy.manifest.settled_unseen = self.marks_of(request) if request else None

    def marks_of(self, request: Request) -> str:
        """Return fingerprints, one of which a repeat of this call would share.

        They are of all its values, and of each list, dict or set that it is given, since a counter beside
        such a queue does not make it another call.
        """
        marks = [self.fingerprint_of_values(request)]
        for name, value in request.arguments().items() if isinstance(request, ToolRequest) else ():
            if isinstance(value, CONTAINERS) and value:
                marks.append(fingerprint((request.name, name, value), self._resources.shared))
        return " ".join(marks)

    def has_changed(self, pending: PendingBoundary) -> bool:
        """Tell whether another task has changed the boundary's arguments since it began."""
        is_as_made = pending.fingerprint in ("", pending.fingerprint and self.fingerprint(pending.request))
        return pending.has_changed or not is_as_made

    def note_foreign(self, foreign: Foreign) -> None:
        """Note why boundaries go to the journal. A cause that is empty leaves the last one standing."""
        if foreign.cause:
            self._copy.manifest.journal_cause = f"At {foreign.where}, {foreign.cause}."
        if foreign.cause and foreign.remedy is not None:
            warn_once(foreign.where, foreign.cause, foreign.remedy)

    def forget_names(self) -> None:
        """Forget the names that the journal knew tools by, as it is being emptied."""
        self._names.clear()

    def watch(self, request: Request) -> Watch | None:
        """Start watching the values that a tool call can change, if there are any."""
        if not isinstance(request, ToolRequest):
            return None
        values, shared = request.own_values(), self._resources.shared
        if (context := context_of_call(shared)) and context.can_change:
            arguments, function = values or ((), None)
            values = (arguments, *context.named.values()), function
        return Watch(*values, shared) if values else None

    def fingerprint(self, request: Request) -> str:
        """Return the digest by which the journal knows this request."""
        with _refusing_deep_values(request):
            return fingerprint_of(request, self._resources.shared, self._names)

    def fingerprint_of_values(self, request: Request) -> str:
        """Return a digest of the call's arguments, and of the variables that its tool closes over."""
        own = self.fingerprint(request)
        if not isinstance(request, ToolRequest) or request.tool.entry.holds(request.tool):
            return own
        closure = getattr(request.tool.function, "__closure__", None) or ()
        cells = {str(number): cell for number, cell in enumerate(closure)}
        with _refusing_deep_values(request):
            return own + fingerprint(values_in(cells), self._resources.shared) if cells else own

    @staticmethod
    def _load(parcel: Parcel, shared: Shared) -> Callable[[], Outcome]:
        outcome = Outcome(*parcel.unwrap(shared))
        return lambda: outcome

    def _entry(self, pending: PendingBoundary) -> Entry:
        call = self._copy.manifest.calls.get(pending.slot)
        return Entry(pending.slot, pending.request.name, None, False, origin=call.origin if call else None)

    def _claim(self, request: Request, slot: str, frames: list[Frame[Any]] | None) -> PendingBoundary:
        watch = None if frames else self.watch(request)
        is_new = not self._journal.knows(slot)
        entry = self._journal.claim(slot)
        is_new |= entry is not None and entry.outcome is None
        pending = PendingBoundary(
            request, slot, frames, self._changed, is_new=is_new, entry=entry, watch=watch
        )
        pending.signal = entry.signal if entry else None
        if not frames:
            self._journal.save_times()
            pending.arguments = None if entry and entry.outcome else short_arguments(request)
            part, path = find_part.get()(), current_path() or TaskPath()
            pending.path = f"{part.place or part.name} {path.within(part)}" if part else path.within(None)
            path.last_slot = slot
            if isinstance(request, ToolRequest) and request.can_touch_state:
                is_own = is_journal_slot(slot)
                pending.fingerprint = (
                    slot.partition(".")[0].partition("@")[0] if is_own else self.fingerprint(request)
                )
        return pending

    def _close(self, entry: Entry) -> None:
        manifest = self._copy.manifest
        manifest.calls.pop(entry.slot, None)
        manifest.waits.pop(entry.slot, None)
        manifest.again = [slot for slot in manifest.again if slot != entry.slot]
        self._journal.add(entry)

    def _replace_snapshot(self, draft: Draft, frames: list[Frame[Any]], *, keeps_calls: bool = False) -> None:
        manifest = self._copy.manifest
        calls, raised = manifest.calls, manifest.raised
        self._journal.clear()
        if keeps_calls:
            manifest.calls, manifest.raised = calls, raised
        self._names.clear()
        manifest.versions = versions_of(frame.function for frame in frames)
        self.keep_snapshot(draft)
        self.after_snapshot(frames)

    def keep_snapshot(self, draft: Draft) -> None:
        """Make the draft the agent's snapshot, with its workspaces as they were last saved."""
        self._copy.replace_snapshot(draft)
        if self.files.is_used:
            self.files.note_snapshot()

    def _dump(
        self,
        frames: list[Frame[Any]],
        slot: str,
        request: Request | None,
        outcome: Outcome | None = None,
        *,
        will_wait: bool = False,
    ) -> Draft:
        self.before_lone_snapshot()
        self.live.frames_met.clear()
        return dump_stack(
            self._copy.snapshots, frames, slot, self._resources.shared, request, outcome, self.live, will_wait
        )


@contextlib.contextmanager
def _refusing_deep_values(request: Request) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnsaveableState(
            f"The arguments of `{request.name}` are nested too deeply to be saved."
        ) from None
