"""Take an agent across a boundary: save it, pass the gate, call the handler, and commit the outcome."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from hibernate.api.boundaries import Boundary, CheckpointRequest, Request, WaitRequest
from hibernate.capture.context_managers import can_stay_open
from hibernate.capture.open_work import OpenWork
from hibernate.capture.stack import position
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
from hibernate.runtime.handlers.children import pass_on_cancels
from hibernate.runtime.handlers.dispatch import handle
from hibernate.runtime.state.absences import note_end_of
from hibernate.runtime.state.journal import Journal
from hibernate.tasks.cancellation import cancels_seen, cancels_seen_by_task, note_told, was_made_in_clean_up
from hibernate.tasks.tracker import Dropped, TaskTracker, outside_agent
from hibernate.tasks.warnings import warn_about_helpers, warn_once

_CLEAN_UP_SECONDS = 5
_LATE_CANCEL_SECONDS = 1


class Driver:
    """The runtime's side of every boundary that the agent's tasks await in one wake.

    In the agent's task, `_cross` saves the stack and `_follow` waits. The rest runs in a task of its own,
    so that cancelling the agent's task cuts off no effect: `_drive` catches stops, `_perform` replays or
    commits, and `_carry_out` passes the gate and calls the handler.
    """

    _checkpointer_type = Checkpointer

    def __init__(self, gate: Gate, journal: Journal, changed: asyncio.Event) -> None:
        host, copy = gate.inbox.host, gate.inbox.copy
        self._host, self._copy, self._journal, self._gate, self._changed = host, copy, journal, gate, changed
        self._tracker = TaskTracker(
            can_stay_open=lambda value, frame: can_stay_open(value, host.resources.shared, frame),
            cross=self._cross,
            save_if_possible=self._save_if_possible,
            on_change=changed.set,
            stop=self.stop_for,
            is_winding_down=lambda: copy.manifest.winding_down,
        )
        self._checkpointer = self._checkpointer_type(copy, journal, host.resources, changed)
        self.context = BoundaryContext(gate, journal, self._tracker, self._checkpointer)
        self._boundaries, self._replay = self.context.boundaries, self.context.replay
        self.open_work = OpenWork(host.resources)
        self.uncaught = Uncaught(copy.manifest)
        self.root: Frame[Any] | None = None  # The frame of the agent's own function.
        self.main_task: asyncio.Task[None] | None = None
        self.stop: Stop | None = None  # The first cause to stop for a person.
        self.failure: Exception | None = None  # An error of the runtime's, not of the agent's.
        self.after_boundary: Callable[[], Awaitable[None]] | None = None  # It runs after each commit.
        self._cancelled_late: dict[asyncio.Task[Any], bool] = {}  # With whether it may end clean-up.
        self._refusals = 0

    async def drop(self) -> None:
        """End the agent's tasks and their handlers, without running the agent's clean-up."""
        if not self._tracker.dropped:
            self._tracker.dropped = Dropped
            for handler in self.context.handlers:
                handler.cancel()
            try:
                await self._tracker.let_tasks_begin()
            finally:
                for task in self._tracker.tasks:
                    task.cancel()
            if tasks := [*self._tracker.tasks, *self.context.handlers]:
                await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)

    def stop_for(self, cause: Stop | UnreadableState) -> None:
        """Let no boundary begin any more, and have the agent leave in `needs_attention`."""
        self.stop, self._gate.halted = self.stop or Stop(StopCode(cause.code), str(cause)), True
        self._changed.set()

    async def _cross(self, boundary: Boundary[Any]) -> Any:
        """Take the current task across a boundary, and return or raise its outcome."""
        task = asyncio.current_task()
        assert task is not None
        try:
            if self._tracker.dropped:
                raise Dropped
            if sys.exception() is None:  # Clean-up comes first.
                self._tracker.open_calls.raise_if_lost(task)
            assert boundary.request is not None
            if (frames := self._frames_above(boundary)) and not (boundary.slot or self._journal.replaying):
                await self.open_work.check_stack(frames, boundary.request.name)
            pending = self._boundaries[task] = self._enter(boundary, frames)
        except (Dropped, NeverAwaited, UnsaveableState) as refusal:
            if isinstance(refusal, UnsaveableState):
                self._host.on_unsaveable(refusal)
            # Code that catches this in a loop must not hold up the worker.
            self._refusals += 1
            await asyncio.sleep(0 if self._refusals < 100 else 1)
            raise
        try:
            is_late = task in self._cancelled_late and pending.is_new
            if is_late and (self._cancelled_late[task] or not pending.is_clean_up):
                del self._cancelled_late[task]
                if task.cancelling():
                    self._abandon(pending)
                    raise asyncio.CancelledError
            outcome = await self._follow(task, pending)
        finally:
            if not self._tracker.dropped:
                del self._boundaries[task]
                if not self._is_routine(pending):
                    self._changed.set()
        self.open_work.note_resuming()
        if isinstance(outcome.error, Cancelled):
            note_told(outcome.error)
        elif outcome.error:
            self.uncaught.note_raised(pending.slot, outcome.error)
        if task in self._cancelled_late:
            self._tracker.loop.call_later(
                _LATE_CANCEL_SECONDS, self._cancel_again, task, context=outside_agent()
            )
        return outcome.unwrap()

    async def _save_if_possible(self, boundary: Boundary[Any]) -> None:
        """Replace the snapshot with one at this await. It is committed with the next boundary."""
        assert self.root is not None and boundary.request is not None
        frames, manifest = self.root.chain(), self._copy.manifest
        is_straight = frames[-1].awaited is boundary and not self._tracker.others()
        if not is_straight or self._tracker.dropped or self.stop or self._journal.replaying:
            return
        try:
            await self.open_work.check_stack(frames, boundary.request.name)
        except UnsaveableState:  # The next boundary raises it.
            return
        if self._checkpointer.save_stack(boundary.request, frames):
            self.uncaught.note_boundary()
            manifest.cancels_raised = cancels_seen.get()

    def _is_routine(self, pending: PendingBoundary) -> bool:
        """Tell whether the end of this boundary gives the supervisor nothing to act on."""
        is_busy = self._gate.halted or self._copy.should_flush_soon or len(self._tracker.tasks) > 1
        return not (is_busy or isinstance(pending.request, WaitRequest))

    def _cancel_again(self, task: asyncio.Task[Any]) -> None:
        """Deliver a cancellation that was held back, to a task that has come to no further boundary."""
        if task in self._cancelled_late and task not in self._boundaries:
            del self._cancelled_late[task]
            if task.cancelling():
                task.uncancel()
                task.cancel()

    async def _follow(self, task: asyncio.Task[Any], pending: PendingBoundary) -> Outcome:
        """Wait for the boundary's handler. A cancellation ends it only where that loses nothing."""
        handler = self.context.start_handler(self._drive(task, pending))
        while True:
            try:
                return await asyncio.shield(handler)
            except asyncio.CancelledError:
                if self._tracker.dropped or handler.cancelled():
                    raise
                is_spared = self._is_spared(pending)
                if not (pending.is_firm or is_spared):
                    handler.cancel()
                    self._abandon(pending)
                    raise
                # Under asyncio.timeout, raising now would show an effect as a failure to retry.
                # The cancellation is delivered at the task's next boundary, if it still stands.
                self._cancelled_late[task] = pending.is_clean_up and not is_spared

    def _is_spared(self, pending: PendingBoundary) -> bool:
        """Tell whether this clean-up is to be protected from a cancellation.

        After a cancel, the first task to end makes asyncio cancel the others, in their own clean-up.
        A timeout still ends clean-up, and so does a task there that cancels one of its own.
        """
        is_meant = self._tracker.timers_just_fired or was_made_in_clean_up()
        return self._copy.manifest.winding_down and pending.is_clean_up and not is_meant

    def _enter(self, boundary: Boundary[Any], frames: list[Frame[Any]] | None) -> PendingBoundary:
        """Save the stack at this boundary, or give it a slot in the journal."""
        assert boundary.request is not None
        pending = self._checkpointer.enter(boundary.request, frames, boundary.slot)
        manifest = self._copy.manifest
        self.uncaught.note_boundary()
        pending.is_asking = (call := manifest.calls.get(pending.slot)) is not None and call.needs_approval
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
        elif pending.is_new and self.root:  # Older code could not replay this, though it has the snapshot.
            manifest.versions = manifest.versions | versions_of(frame.function for frame in self.root.chain())
        if pending.frames and pending.is_new and self._journal.unclaimed:
            self.stop_for(self.drift(pending.request))
        return pending

    def _frames_above(self, boundary: Boundary[Any]) -> list[Frame[Any]] | None:
        """Return the stack that leads to this boundary, or None if it cannot be saved from here."""
        assert self.root is not None
        frames = self.root.chain()
        if frames[-1].number:
            self._copy.manifest.location = position(frames[-1])
        if frames[-1].awaited is not boundary:
            if asyncio.current_task() is self.main_task:
                warn_about_helpers()
            return None
        if self._tracker.others():
            warn_once(
                position(frames[-1]), "a task that the agent started is still running", "Await it first."
            )
            return None
        return frames

    async def _drive(self, task: asyncio.Task[Any], pending: PendingBoundary) -> Outcome:
        """Handle the boundary. If the agent has to stop instead, wait until it is dropped."""
        if pending.is_new and not (pending.frames or pending.undoes):
            try:  # Only now that the task is suspended do its frames show all that they hold.
                await self.open_work.check_task(task, pending.request.name)
            except UnsaveableState as refusal:
                self._host.on_unsaveable(refusal)
                return Outcome(error=refusal)
        try:
            return await self._perform(pending)
        except (Stop, UnreadableState) as stop:
            self.stop_for(stop)
        except WrongKey:  # Halting lets other tasks' effects end, which dropping the agent would not.
            self._gate.halted = True
        except Exception as error:
            self.failure = self.failure or error
        return await pending.wait_until_dropped()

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
        if replay:
            pending.ended = True
            return replay()
        try:
            outcome = await self._carry_out(pending, new_effect)
        except Cancelled:
            outcome = await self._settle_as_cancelled(pending)
        manifest.boundary_ms = self._host.clock.now_ms()
        # A replay may make new reads each time, and get no further.
        is_progress = pending.frames or pending.has_effect or is_retried
        if is_progress and not outcome.error:
            transitions.make_progress(manifest)
        if isinstance(request, CheckpointRequest) and request.milestone and not outcome.error:
            transitions.forget_failures(manifest)
            self._copy.note("milestone", name=request.milestone)
            manifest.milestones.append(request.milestone)
            await self._copy.flush()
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
        if not self.stop:
            self.uncaught.note_abandoned(pending.slot)
            self._checkpointer.abandon(pending)

    def drift(self, asked: Request | None) -> Stop:
        """Return the stop for a replay that has asked for something else than before, or has ended early."""
        if not self.stop and asked and (reason := asked.explain_drift()):
            return Stop(StopCode.DRIFTED, reason)
        has_old_reads = not self.stop and self._journal.allow_old_reads_again()
        return replay_drifted(self._copy, self._journal.unclaimed, asked, has_old_reads=has_old_reads)
