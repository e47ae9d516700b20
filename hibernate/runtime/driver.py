"""Take an agent across a boundary: save it, pass the gate, call the handler, and commit the outcome."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from hibernate.api.boundaries import Boundary, CheckpointRequest, Request, WaitRequest
from hibernate.capture.live_values import LiveValues
from hibernate.capture.open_work import OpenWork
from hibernate.capture.saveable import position
from hibernate.capture.saved_tasks import SavedBoundary, why_foreign
from hibernate.capture.versions import versions_of
from hibernate.errors import Cancelled, NeverAwaited, UnreadableState, UnsaveableState, WrongKey
from hibernate.frames import Frame
from hibernate.model import transitions
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.drift import replay_drifted
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.boundary.pending import PendingBoundary, Stop
from hibernate.runtime.boundary.uncaught import Uncaught
from hibernate.runtime.files.working_files import WorkingFiles
from hibernate.runtime.handlers.children import pass_on_cancels
from hibernate.runtime.handlers.dispatch import handle
from hibernate.runtime.state.absences import note_end_of
from hibernate.runtime.state.journal import Journal
from hibernate.runtime.state.journal_entries import Entry
from hibernate.snapshot.dump import dump_outcome
from hibernate.storage.records.source import TaskStack, stacks_of
from hibernate.tasks.adoption import AdoptingTracker
from hibernate.tasks.cancellation import cancels_seen, cancels_seen_by_task, note_told
from hibernate.tasks.futures import silence_callbacks
from hibernate.tasks.paths import path_of
from hibernate.tasks.task import AgentTask, TaskTable
from hibernate.tasks.timers import Timer, Timers, slot_of
from hibernate.tasks.tracker import Dropped
from hibernate.tasks.turns import Turns

_CLEAN_UP_SECONDS = 5
_DOUBT_MS = 500  # A deadline is this much later while Redis's time is in doubt, so that it is not early.


class Driver:
    """The runtime's side of every boundary that the agent's tasks await in one wake.

    In the agent's task, `_cross` saves the stack and `_follow` waits. The rest runs in a task of its own,
    so that cancelling the agent's task cuts off no effect: `_drive` catches stops, `_perform` replays or
    commits, and `_carry_out` passes the gate and calls the handler.
    """

    _checkpointer_type = Checkpointer

    def __init__(self, gate: Gate, journal: Journal, files: WorkingFiles, changed: asyncio.Event) -> None:
        host, copy = gate.inbox.host, gate.inbox.copy
        self._host, self._copy, self._journal, self._gate, self._changed = host, copy, journal, gate, changed
        table = TaskTable()
        self._tracker = tracker = AdoptingTracker(
            can_stay_open=lambda manager, frame: self.live.can_stay_open(manager, frame),
            cross=self._cross,
            save_if_possible=self._save_if_possible,
            on_change=changed.set,
            stop=self.stop_for,
            is_winding_down=lambda: copy.manifest.winding_down,
            is_of_factory=lambda function: id(function) in self.live.stand_ins(with_values=False),
            table=table,
            turns=Turns(table),
            deadlines=Timers(asyncio.get_running_loop()),
        )
        self.live: LiveValues = LiveValues(tracker, host.resources)
        self.open_work = OpenWork(host.resources)
        self._checkpointer = self._checkpointer_type(copy, journal, files, changed, self.live)
        self._files = files
        self.context = BoundaryContext(gate, journal, tracker, self._checkpointer, self.open_work)
        self._boundaries, self._replay, self._cuts = (
            self.context.boundaries,
            self.context.replay,
            self.context.cuts,
        )
        self.uncaught = Uncaught(copy.manifest, table)
        self._cuts.on_cut, copy.has_many_tasks = self.uncaught.note_cut, lambda: len(tracker.tasks) > 1
        tracker.turns.on_start, tracker.turns.on_quiet = self._cuts.note_start, self._note_quiet
        tracker.on_task_end, tracker.deadlines.on_fire = self._note_end, self._note_fired
        tracker.deadlines.now_ms = host.clock.now_ms
        tracker.deadlines.at_most_ms = lambda: host.clock.at_most_ms() or host.clock.now_ms() + _DOUBT_MS
        self.last_stacks: list[TaskStack] | None = None  # As they were when the agent was dropped.
        self.root: Frame[Any] | None = None  # The frame of the agent's own function.
        self.main_task: asyncio.Task[None] | None = None
        self.stop: Stop | None = None  # The first cause to stop for a person.
        self.after_boundary: Callable[[], Awaitable[None]] | None = None  # It runs after each commit.
        self._cancels = self.context.cancels
        self._refusals = 0

    async def drop(self) -> None:
        """End the agent's tasks and their handlers, without running the agent's clean-up."""
        if not self._tracker.dropped:
            self.last_stacks = stacks_of(self._tracker, self.main_task)
            self._tracker.dropped = Dropped
            self._tracker.table.drop()
            self._cuts.close()
            self._copy.group.cancel()
            self.live.close_unbegun()
            for timer in list(self._tracker.deadlines.live.values()):
                timer.cancel()
            for handler in self.context.handlers:
                handler.cancel()
            try:
                await self._tracker.let_tasks_begin()
            finally:
                for task in self._tracker.tasks:
                    silence_callbacks(task)
                for task in self._tracker.tasks:
                    task.cancel()
            if tasks := [*self._tracker.tasks, *self.context.handlers]:
                await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)

    def stop_for(self, cause: Stop | UnreadableState) -> None:
        """Let no boundary begin any more, and have the agent leave in `needs_attention`."""
        self.stop, self._gate.halted = self.stop or Stop(StopCode(cause.code), str(cause)), True
        self._changed.set()

    def _note_quiet(self) -> None:
        self._cuts.note_quiet()
        if len(self._tracker.tasks) > 1 or not self._boundaries:
            self._changed.set()

    def _note_end(self, task: asyncio.Task[Any]) -> None:
        self._cancels.late.pop(task, None)
        if type(task) is AgentTask and (path := path_of(task)):
            self._journal.keys.forget(path.within(None))

    def _note_fired(self, timer: Timer) -> None:
        """Give the firing of a saved timer its place among the outcomes, for a wake after a crash."""
        self._tracker.note_fired(None)
        if timer.is_saved and self._copy.manifest.state == "hibernated":
            transitions.go_on(self._copy.manifest)
            self._copy.commit_later()
            self._changed.set()
        if timer.is_saved:
            self._journal.add(
                Entry(slot_of(timer.saved), "sleep", dump_outcome(Outcome(), "sleep"), binding=False)
            )
            self.uncaught.timeouts += [slot_of(timer.saved)] * timer.saved.is_timeout

    async def _cross(self, boundary: Boundary[Any]) -> Any:
        """Take the current task across a boundary, and return or raise its outcome."""
        task = asyncio.current_task()
        assert task is not None
        try:
            if self._tracker.dropped or self._files.problem:
                raise Dropped
            if sys.exception() is None:  # Clean-up comes first.
                self._tracker.open_calls.raise_if_lost(task)
            assert boundary.request is not None
            if (frames := self._frames_above(boundary)) and not (boundary.slot or self._journal.replaying):
                await self.open_work.check_stack(frames, boundary.request.name)
            has_files = frames and not boundary.slot and self._files.may_have_changed
            if has_files and not self._checkpointer.is_replayed(boundary.request):
                await self._save_files()
            pending = self._boundaries[task] = self._enter(boundary, frames)
        except (Dropped, NeverAwaited, UnsaveableState) as refusal:
            if isinstance(refusal, UnsaveableState):
                self._host.on_unsaveable(refusal)
            # Code that catches this in a loop must not hold up the worker.
            self._refusals += 1
            await asyncio.sleep(0 if self._refusals < 100 else 1)
            raise
        try:
            if self._cancels.is_due_at(task, pending):
                self._abandon(pending)
                raise asyncio.CancelledError
            outcome = await self._follow(task, pending)
        finally:
            if not self._tracker.dropped:
                del self._boundaries[task]
                self._cuts.watched.discard(pending)
                if not self._is_routine(pending):
                    self._changed.set()
        self.open_work.note_resuming()
        if isinstance(outcome.error, Cancelled):
            note_told(outcome.error)
        elif outcome.error:
            self.uncaught.note_raised(pending.slot, outcome.error)
            if pending.is_in_cut and type(task) is AgentTask and task.serial:
                self._cuts.writer.note_failure(task, pending)
        pending.outcome = None
        if task in self._cancels.late:
            self._cancels.deliver_soon(task)
        return outcome.unwrap()

    async def _save_if_possible(self, boundary: Boundary[Any]) -> None:
        """Replace the snapshot with one at this await. It is committed with the next boundary."""
        assert self.root is not None and boundary.request is not None
        frames, manifest = self.root.chain(), self._copy.manifest
        is_straight = frames[-1].awaited is boundary and self._is_alone(frames)
        if not is_straight or self._tracker.dropped or self.stop or self._journal.replaying:
            return
        try:
            await self.open_work.check_stack(frames, boundary.request.name)
        except UnsaveableState:  # The next boundary raises it.
            return
        if self._files.may_have_changed:
            await self._save_files()
        if self._checkpointer.save_stack(boundary.request, frames):
            self.uncaught.note_boundary()
            manifest.cancels_raised = cancels_seen.get()

    async def _save_files(self) -> None:
        """Save the workspaces just before a snapshot of the agent's only task, which calls this."""

        async def save() -> Outcome:
            try:
                await self._files.save()
            except Exception as error:
                self.context.failure = self.context.failure or error
                self._changed.set()
                await asyncio.Future[None]()  # Until the agent is dropped.
            return Outcome()

        was_enabled, self._cuts.is_enabled = self._cuts.is_enabled, False  # It is not at rest here.
        try:
            await self.context.start_handler(save())
        finally:
            self._cuts.is_enabled = was_enabled

    def _is_routine(self, pending: PendingBoundary) -> bool:
        """Tell whether the end of this boundary gives the supervisor nothing to act on."""
        is_busy = self._gate.halted or self._copy.should_flush_soon or len(self._tracker.tasks) > 1
        return not (is_busy or isinstance(pending.request, WaitRequest))

    async def _follow(self, task: asyncio.Task[Any], pending: PendingBoundary) -> Outcome:
        """Wait for the boundary's handler. A cancellation ends it only where that loses nothing."""
        handler = self.context.start_handler(self._drive(task, pending))
        while True:
            try:
                return await asyncio.shield(handler)
            except asyncio.CancelledError:
                if self._tracker.dropped or handler.cancelled():
                    raise
                is_spared = self._cancels.is_spared(pending)
                if not is_spared and (pending.can_give_back or not pending.is_firm):
                    handler.cancel()
                    if pending.signal and not self.stop:
                        self._gate.inbox.give_back(*pending.signal)
                    self._abandon(pending)
                    raise
                # Under asyncio.timeout, raising now would show an effect as a failure to retry.
                # The cancellation is delivered at the task's next boundary, if it still stands.
                self._cancels.late[task] = pending.is_clean_up and not is_spared

    def _enter(self, boundary: Boundary[Any], frames: list[Frame[Any]] | None) -> PendingBoundary:
        """Save the stack at this boundary, or give it a slot in the journal."""
        assert boundary.request is not None
        pending = self._checkpointer.enter(boundary.request, frames, boundary.slot)
        manifest, task = self._copy.manifest, asyncio.current_task()
        assert task is not None
        pending.task = task
        if boundary.in_cut:
            self._restore(pending, boundary.in_cut)
        elif frames is None and type(task) is AgentTask and task.stack()[1] is boundary:
            pending.can_be_cut, pending.is_held = True, pending.is_new and not pending.entry
        elif frames is None and pending.is_new and not manifest.journal_cause:
            self._checkpointer.note_foreign(why_foreign(task, is_at_boundary=True))
        self.uncaught.note_boundary()
        if call := manifest.calls.get(pending.slot):
            pending.has_not_acted = call.needs_approval or (
                pending.slot in manifest.waits and call.has_not_acted
            )
        pending.has_inner_effects = call is not None and call.inner_since is not None
        if pending.watch:
            pending.watch.has_concurrent_calls = any(other.watch for other in self._boundaries.values())
        pending.cancels_seen = cancels_seen_by_task()
        if manifest.winding_down and pending.is_new:  # That ends if it catches the cancel and goes on.
            boundaries = (pending, *self._boundaries.values())
            manifest.winding_down = any(one.cancels_seen != manifest.cancels for one in boundaries)
        manifest.boundary_ms = self._host.clock.now_ms()
        if pending.frames:
            manifest.cancels_raised = cancels_seen.get()
        elif (
            pending.is_new and self.root and not pending.is_in_cut
        ):  # Older code could not replay this, though it has the snapshot.
            manifest.versions = manifest.versions | versions_of(frame.function for frame in self.root.chain())
        if pending.frames and pending.is_new and self._journal.unclaimed:
            self.stop_for(self.drift(pending.request))
        if frames and boundary.slot:
            self._cuts.note_saved()
        return pending

    def _restore(self, pending: PendingBoundary, saved: SavedBoundary) -> None:
        """Give a boundary of the snapshot's what was saved with it."""
        manifest = self._copy.manifest
        pending.is_in_cut, pending.slot_in_cut, pending.has_changed = True, saved.slot, saved.has_changed
        if saved.outcome and saved.slot not in manifest.again:
            pending.outcome, pending.ended, pending.is_new = saved.outcome, True, False
            pending.signal = saved.signal
        elif (call := manifest.calls.get(saved.slot) or manifest.raised.get(saved.slot)) and call.attempt:
            self.context.watch_values(pending, saved.as_begun)
        elif (wait := manifest.waits.get(saved.slot)) and wait.until_ms is not None:
            pending.may_expire = wait.until_ms > self._host.clock.now_ms()

    def _frames_above(self, boundary: Boundary[Any]) -> list[Frame[Any]] | None:
        """Return the stack that leads to this boundary, if that is all that there is to save of the agent."""
        assert self.root is not None
        task, frames = asyncio.current_task(), self.root.chain()
        own = task.stack()[0] if type(task) is AgentTask and task.serial else []
        for frame in reversed((*frames, *own)):
            if frame.number and not frame.function.is_ours:
                self._copy.manifest.location = position(frame)
                break
        if frames[-1].awaited is not boundary or boundary.in_cut:
            return None
        return frames if boundary.slot or self._is_alone(frames) else None

    def _is_alone(self, frames: list[Frame[Any]]) -> bool:
        """Tell whether the main task is all that the agent has. A helper's `call_later` counts too."""
        tracker = self._tracker
        # An earlier release journalled what a helper awaited, and that replay has to end first.
        is_pending = tracker.has_own_timers() or self._journal.unclaimed
        return tracker.is_alone() and not (is_pending and any(one.function.is_adopted for one in frames))

    async def _drive(self, task: asyncio.Task[Any], pending: PendingBoundary) -> Outcome:
        """Handle the boundary. If the agent has to stop instead, wait until it is dropped."""
        if pending.outcome:  # The snapshot has it.
            return pending.outcome
        try:
            if pending.is_new and not (pending.is_saved or pending.undoes):
                if pending.can_be_cut:
                    await self._hold(pending)
                if not pending.is_in_cut and (refusal := await self._refusal_of_journal(task, pending)):
                    return Outcome(error=refusal)
            return await self._perform(pending)
        except (Stop, UnreadableState) as stop:
            self.stop_for(stop)
        except WrongKey:  # Halting lets other tasks' effects end, which dropping the agent would not.
            self._gate.halted = True
        except Exception as error:
            self.context.failure = self.context.failure or error
        return await pending.wait_until_dropped()

    async def _hold(self, pending: PendingBoundary) -> None:
        """Wait for a cut that has this new boundary. In a replay, it first waits for the saved ones."""
        if self._replay.is_under_way and not (self.stop or pending.entry):
            with pending.blocked("replay"):
                await self._replay.turn(pending.slot, None, is_new=pending.request.has_effect)
        if not pending.entry:
            await self._cuts.hold(pending)
        pending.is_held = False

    async def _refusal_of_journal(
        self, task: asyncio.Task[Any], pending: PendingBoundary
    ) -> Exception | None:
        """Return why a boundary cannot go to the journal either, if it cannot."""
        try:  # Only now that the task is suspended do its frames show all that they hold.
            await self.open_work.check_task(task, pending.request.name)
        except UnsaveableState as refusal:
            self._host.on_unsaveable(refusal)
            return refusal
        return None

    async def _perform(self, pending: PendingBoundary) -> Outcome:
        """Give the boundary's saved outcome again, or carry it out and commit its outcome."""
        request, entry = pending.request, pending.entry
        manifest = self._copy.manifest
        # Like a new effect, a failed one waits to see that no effect was made because of its error.
        is_retried = pending.slot in manifest.again and pending.slot not in manifest.calls
        new_effect = request.has_effect and (pending.is_new or is_retried)
        replay = await self._checkpointer.prepare_replay(pending, entry) if entry and entry.outcome else None
        if not self.stop and (entry or self._replay.is_under_way):
            # An outcome that a drifted run added would be missing from the replay once the code is mended.
            adds_outcome = (
                pending.is_new and request.is_expected_on_replay and not self._journal.may_redo_old_reads
            )
            is_new = new_effect or adds_outcome or (pending.is_new and self._gate.owes_cancel(pending))
            with pending.blocked("replay"):
                is_in_order = await self._replay.turn(pending.slot, entry, is_new=is_new)
            if adds_outcome and self._journal.unclaimed and not is_in_order:
                raise self.drift(request)
        if entry and replay:
            pending.ended = True
            await self.context.repeat_changes_to_files(entry)
            pending.outcome = replay()
            return pending.outcome
        if pending.is_new and not pending.is_saved:  # Otherwise its snapshot has done this.
            self._copy.save_published()
        try:
            outcome = await self._carry_out(pending, new_effect)
        except Cancelled:
            outcome = await self._settle_as_cancelled(pending)
        manifest.boundary_ms = self._host.clock.now_ms()
        # A replay may make new reads each time, and get no further.
        is_progress = (
            pending.frames or pending.has_effect or is_retried or (pending.is_in_cut and not manifest.again)
        )
        if is_progress and not outcome.error:
            transitions.make_progress(manifest)
        if isinstance(request, CheckpointRequest) and request.milestone and not outcome.error:
            transitions.forget_failures(manifest)
            self._copy.note("milestone", name=request.milestone)
            manifest.milestones.append(request.milestone)
            await self._copy.flush()
        elif pending.would_end_again and pending.frames and not self.after_boundary:
            self._copy.commit_later()
        elif isinstance(request, WaitRequest) and not self.after_boundary:
            await self._copy.commit_without_waiting()  # If it is lost, the wait only ends again.
        else:
            await self._copy.commit()
        if self.after_boundary:
            await self.after_boundary()
        return outcome

    async def _settle_as_cancelled(self, pending: PendingBoundary) -> Outcome:
        await pass_on_cancels(self._copy)  # Doing this first spares children spawned in clean-up.
        cancelled, manifest = Cancelled(), self._copy.manifest
        cancelled.number = manifest.cancels
        if wait := manifest.waits.get(pending.slot):
            note_end_of(self._copy, wait, "cancel")
        if pending.frames:
            manifest.cancels_raised = manifest.cancels
        return self._checkpointer.settle(pending, Outcome(error=cancelled), binding=False)

    async def _carry_out(self, pending: PendingBoundary, is_new_effect: bool) -> Outcome:
        """Pass the gate, and call the handler for this kind of request."""
        request = pending.request
        # A wait begins even when the agent is halted, so that its timer runs meanwhile.
        if self.stop or not isinstance(request, WaitRequest):
            await self._gate.pass_through(pending, may_cancel=pending.slot not in self._copy.manifest.calls)
        if is_new_effect and self._journal.unclaimed:
            raise self.drift(request)
        pending.begun = True
        return await handle(self.context, pending)

    def _abandon(self, pending: PendingBoundary) -> None:
        if not (self.stop or (pending.is_held and not pending.is_in_cut)):  # Nothing knows of that one yet.
            self.uncaught.note_abandoned(pending.slot)
            self._checkpointer.abandon(pending)

    def drift(self, asked: Request | None) -> Stop:
        """Return the stop for a replay that has asked for something else than before, or has ended early."""
        if not self.stop and asked and (reason := asked.explain_drift()):
            return Stop(StopCode.DRIFTED, reason)
        has_old_reads = not self.stop and self._journal.allow_old_reads_again()
        return replay_drifted(self._copy, self._journal.unclaimed, asked, has_old_reads=has_old_reads)
