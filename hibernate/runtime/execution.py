"""Run an agent's code, and take it across each boundary."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Boundary, CheckpointRequest, Request, WaitRequest
from hibernate.api.context_variables import SavedContext, new_context
from hibernate.api.registry import inside_agent
from hibernate.api.tools import ToolRequest
from hibernate.capture.arguments import Start
from hibernate.capture.context_managers import can_stay_open
from hibernate.capture.factory_variables import closed_over_by, factory_variables
from hibernate.capture.open_work import OpenWork
from hibernate.capture.stack import position
from hibernate.capture.versions import versions_of
from hibernate.errors import Cancelled, NeverAwaited, UnreadableState, UnsaveableState, WrongKey
from hibernate.frames import Frame, current_stack
from hibernate.frames.unawaited import adopting_calls, open_calls
from hibernate.model.outcome import Outcome
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.boundary.drift import DRIFTED, replay_drifted
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.boundary.pending import PendingBoundary, Stop
from hibernate.runtime.boundary.replay import Replay
from hibernate.runtime.boundary.uncaught import Uncaught
from hibernate.runtime.handlers.children import pass_on_cancels
from hibernate.runtime.handlers.tool_call import ToolCall
from hibernate.runtime.handlers.wait import WaitHandler
from hibernate.runtime.restore import restore_agent
from hibernate.runtime.state.absences import note_end_of
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal import Journal, current_journal
from hibernate.snapshot.chunks import made_by_agent
from hibernate.snapshot.parcels import Parcel
from hibernate.tasks.cancellation import cancels_seen, cancels_seen_by_task, note_told, was_made_in_clean_up
from hibernate.tasks.paths import set_path
from hibernate.tasks.tracker import Dropped, TaskTest, TaskTracker, outside_agent
from hibernate.tasks.warnings import warn_about_helpers, warn_once

_CLEAN_UP_SECONDS = 5
_LATE_CANCEL_SECONDS = 1


class Execution:
    """The agent's tasks run user code. Each boundary is carried out by a task of ours, its driver."""

    def __init__(self, gate: Gate, journal: Journal, changed: asyncio.Event) -> None:
        host, copy = gate.inbox.host, gate.inbox.copy
        self.host, self.copy, self.inbox, self.journal, self.gate = host, copy, gate.inbox, journal, gate
        self._changed = changed
        self.tracker = TaskTracker(
            can_stay_open=lambda value, frame: can_stay_open(value, host.resources.shared, frame),
            cross=self._cross,
            save_if_possible=self._save_if_possible,
            on_change=changed.set,
            stop=self._stop_for,
            is_winding_down=lambda: copy.manifest.winding_down,
        )
        self.checkpointer = Checkpointer(copy, journal, host.resources, changed)
        self._open_work = OpenWork(host.resources)
        self.uncaught = Uncaught(copy.manifest)
        self.root: Frame[Any] | None = None
        self.boundaries: dict[asyncio.Task[Any], PendingBoundary] = {}
        self.replay = Replay(journal, self.tracker, self.boundaries)
        self.tracker.on_timer = self.replay.note_timer
        self._drivers: set[asyncio.Task[Outcome]] = set()
        self._cancelled_late: dict[asyncio.Task[Any], bool] = {}  # With whether it may end clean-up.
        self._refusals = 0
        self._main: asyncio.Task[None] | None = None
        self.outcome: Outcome | None = None
        self.attention: str | None = None
        self.failure: Exception | None = None  # Of the runtime, not of the agent.
        self.after_boundary: Callable[[], Awaitable[None]] | None = None  # Once its outcome is committed.

    async def unwrap(self, parcel: Parcel) -> Any:
        await self.host.resources.provide(parcel.shared)
        shared = self.host.resources.shared
        return await self.host.io(parcel.unwrap, shared) if parcel.blocks else parcel.unwrap(shared)

    async def load(self, agent: Agent[..., Any]) -> Start | None:
        """Gives the arguments if the agent has not run yet."""
        token = adopting_calls.set(self.tracker.open_calls)
        try:
            restored = await restore_agent(self.copy, agent)
        finally:
            adopting_calls.reset(token)
        if isinstance(restored, Start):
            return restored
        self.root = restored
        return None

    def start(self, agent: Agent[..., Any], start: Start | None) -> None:
        context = new_context(self._saved_context())
        context.run(current_stack.set, self.tracker)
        context.run(inside_agent.set, True)
        context.run(made_by_agent.set, True)
        context.run(factory_variables.set, closed_over_by(agent))
        context.run(current_copy.set, self.copy)
        context.run(current_journal.set, self.journal)
        context.run(cancels_seen.set, self.copy.manifest.cancels_raised)
        context.run(open_calls.set, self.tracker.open_calls)
        self._main = asyncio.create_task(self._run(agent, start), context=context)
        set_path(self._main, self.journal.main_task)

    def _saved_context(self) -> SavedContext | None:
        return self.root.context if self.root else None

    async def _run(self, agent: Agent[..., Any], start: Start | None) -> None:
        self._open_work.note_resuming()
        try:
            if start:
                self.root = agent(*start.args, **start.kwargs)  # type: ignore[assignment]
            outcome = Outcome(await self._work())
            self.tracker.refuse_forgotten_calls()
        except BaseException as error:
            outcome = Outcome(error=error)
        # As with asyncio.run, tasks that are left are cancelled. Effects in them still run to their end.
        while not self.tracker.dropped and (others := self.tracker.others()):
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        if self.journal.unclaimed and not self.tracker.dropped:
            self._stop_for(self._drift(None))
        elif not self.tracker.dropped:
            self.outcome = outcome

    async def _work(self) -> Any:
        assert self.root is not None
        if (boundary := self.root.chain()[-1].awaited) and boundary.outcome and boundary.outcome.error:
            self.uncaught.note_raised(boundary.slot, boundary.outcome.error)
        del boundary
        return await self.root

    async def drop(self) -> None:
        """Throw the frames away, without running their clean-up."""
        if not self.tracker.dropped:
            self.tracker.dropped = Dropped
            for driver in self._drivers:
                driver.cancel()
            try:
                await self.tracker.let_tasks_begin()
            finally:
                for task in self.tracker.tasks:
                    task.cancel()
            if tasks := [*self.tracker.tasks, *self._drivers]:
                await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)

    def all_blocked(self, *rests: str, also: TaskTest | None = None) -> bool:
        return self.tracker.all_blocked(
            {task for task, pending in self.boundaries.items() if pending.rest in rests}, also
        )

    def start_driver(self, work: Coroutine[Any, Any, Outcome]) -> asyncio.Task[Outcome]:
        """Run the runtime's side of a boundary, in a task that ends if the agent is dropped."""
        driver = asyncio.create_task(work, context=outside_agent())
        self._drivers.add(driver)
        driver.add_done_callback(self._drivers.discard)
        return driver

    def forget_stale_waits(self) -> None:
        """A wait that a replay did not come back to would otherwise wake the agent for ever."""
        for slot in set(self.copy.manifest.waits).difference(
            pending.slot for pending in self.boundaries.values()
        ):
            if self.copy.manifest.waits.pop(slot).approval:
                del self.copy.manifest.calls[slot]

    def _stop_for(self, cause: Stop | UnreadableState) -> None:
        self.attention, self.gate.halted = self.attention or f"{cause.code}: {cause}", True
        self._changed.set()

    async def _cross(self, boundary: Boundary[Any]) -> Any:
        task = asyncio.current_task()
        assert task is not None
        try:
            if self.tracker.dropped:
                raise Dropped
            if sys.exception() is None:  # Clean-up comes first.
                self.tracker.open_calls.raise_if_lost(task)
            assert boundary.request is not None
            if (frames := self._frames_above(boundary)) and not (boundary.slot or self.journal.replaying):
                await self._open_work.check_stack(frames, boundary.request.name)
            pending = self.boundaries[task] = self._enter(boundary, frames)
        except (Dropped, NeverAwaited, UnsaveableState) as refusal:
            if isinstance(refusal, UnsaveableState):
                self.host.on_unsaveable(refusal)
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
            if not self.tracker.dropped:
                del self.boundaries[task]
                if not self._is_routine(pending):
                    self._changed.set()
        self._open_work.note_resuming()
        if isinstance(outcome.error, Cancelled):
            note_told(outcome.error)
        elif outcome.error:
            self.uncaught.note_raised(pending.slot, outcome.error)
        if task in self._cancelled_late:
            self.tracker.loop.call_later(
                _LATE_CANCEL_SECONDS, self._cancel_again, task, context=outside_agent()
            )
        return outcome.unwrap()

    async def _save_if_possible(self, boundary: Boundary[Any]) -> None:
        """Replace the snapshot with one at this await. It is committed with the next boundary."""
        assert self.root is not None and boundary.request is not None
        frames, manifest = self.root.chain(), self.copy.manifest
        is_straight = frames[-1].awaited is boundary and not self.tracker.others()
        if not is_straight or self.tracker.dropped or self.attention or self.journal.replaying:
            return
        try:
            await self._open_work.check_stack(frames, boundary.request.name)
        except UnsaveableState:  # The next boundary raises it.
            return
        if self.checkpointer.save_stack(boundary.request, frames):
            self.uncaught.note_boundary()
            manifest.cancels_raised = cancels_seen.get()

    def _is_routine(self, pending: PendingBoundary) -> bool:
        """Whether its end gives the wake nothing to act on."""
        is_busy = self.gate.halted or self.copy.should_flush_soon or len(self.tracker.tasks) > 1
        return not (is_busy or isinstance(pending.request, WaitRequest))

    def _cancel_again(self, task: asyncio.Task[Any]) -> None:
        """For a task that came to no further boundary."""
        if task in self._cancelled_late and task not in self.boundaries:
            del self._cancelled_late[task]
            if task.cancelling():
                task.uncancel()
                task.cancel()

    async def _follow(self, task: asyncio.Task[Any], pending: PendingBoundary) -> Outcome:
        driver = self.start_driver(self._drive(task, pending))
        while True:
            try:
                return await asyncio.shield(driver)
            except asyncio.CancelledError:
                if self.tracker.dropped or driver.cancelled():
                    raise
                is_spared = self._is_spared(pending)
                if not (pending.is_firm or is_spared):
                    driver.cancel()
                    self._abandon(pending)
                    raise
                # Under asyncio.timeout, raising now would show an effect as a failure to retry.
                # The cancellation is delivered at the task's next boundary, if it still stands.
                self._cancelled_late[task] = pending.is_clean_up and not is_spared

    def _is_spared(self, pending: PendingBoundary) -> bool:
        """After a cancel, the first task to end makes asyncio cancel the others, in their own clean-up.

        A timeout still ends clean-up, and so does a task there that cancels one of its own.
        """
        is_meant = self.tracker.timers_just_fired or was_made_in_clean_up()
        return self.copy.manifest.winding_down and pending.is_clean_up and not is_meant

    def _enter(self, boundary: Boundary[Any], frames: list[Frame[Any]] | None) -> PendingBoundary:
        assert boundary.request is not None
        pending = self.checkpointer.enter(boundary.request, frames, boundary.slot)
        manifest = self.copy.manifest
        self.uncaught.note_boundary()
        pending.is_asking = (call := manifest.calls.get(pending.slot)) is not None and call.needs_approval
        pending.has_inner_effects = call is not None and call.inner_since is not None
        if pending.watch:
            pending.watch.has_rivals = any(other.watch for other in self.boundaries.values())
        pending.cancels_seen = cancels_seen_by_task()
        if manifest.winding_down and pending.is_new:  # Not once it has caught the cancel, and goes on.
            boundaries = (pending, *self.boundaries.values())
            manifest.winding_down = any(one.cancels_seen != manifest.cancels for one in boundaries)
        manifest.boundary_ms = self.host.clock.now_ms()
        if pending.frames:
            manifest.cancels_raised = cancels_seen.get()
        elif pending.is_new and self.root:  # Older code could not replay this, though it has the snapshot.
            manifest.versions = manifest.versions | versions_of(frame.function for frame in self.root.chain())
        if pending.frames and pending.is_new and self.journal.unclaimed:
            self._stop_for(self._drift(pending.request))
        return pending

    def _frames_above(self, boundary: Boundary[Any]) -> list[Frame[Any]] | None:
        assert self.root is not None
        frames = self.root.chain()
        if frames[-1].number:
            self.copy.manifest.location = position(frames[-1])
        if frames[-1].awaited is not boundary:
            if asyncio.current_task() is self._main:
                warn_about_helpers()
            return None
        if self.tracker.others():
            warn_once(
                position(frames[-1]), "a task that the agent started is still running", "Await it first."
            )
            return None
        return frames

    async def _drive(self, task: asyncio.Task[Any], pending: PendingBoundary) -> Outcome:
        if pending.is_new and not (pending.frames or pending.undoes):
            try:  # Only now that the task is suspended do its frames show all that they hold.
                await self._open_work.check_task(task, pending.request.name)
            except UnsaveableState as refusal:
                self.host.on_unsaveable(refusal)
                return Outcome(error=refusal)
        try:
            return await self._perform(pending)
        except (Stop, UnreadableState) as stop:
            self._stop_for(stop)
        except WrongKey:  # Not a failure, which would cut off the effects of other branches.
            self.gate.halted = True
        except Exception as error:
            self.failure = self.failure or error
        return await pending.stand_still()

    async def _perform(self, pending: PendingBoundary) -> Outcome:
        request, entry = pending.request, pending.entry
        manifest = self.copy.manifest
        # Like a new effect, a failed one waits to see that no effect was made because of its error.
        is_retried = pending.slot in manifest.again and pending.slot not in manifest.calls
        new_effect = request.has_effect and (pending.is_new or is_retried)
        replay = await self.checkpointer.prepare_replay(pending, entry) if entry and entry.outcome else None
        if not self.attention and (entry or self.replay.is_under_way):
            # An outcome that a drifted run added would be missing from the replay once the code is mended.
            adds_outcome = pending.is_new and _is_expected(request) and not self.journal.may_redo_old_reads
            is_new = new_effect or adds_outcome or (pending.is_new and self.gate.owes_cancel(pending))
            with pending.resting("replay"):
                is_in_order = await self.replay.turn(pending.slot, entry, is_new=is_new)
            if adds_outcome and self.journal.unclaimed and not is_in_order:
                raise self._drift(request)
        if replay:
            pending.ended = True
            return replay()
        try:
            outcome = await self._carry_out(pending, new_effect)
        except Cancelled:
            outcome = await self._settle_as_cancelled(pending)
        manifest.boundary_ms = self.host.clock.now_ms()
        # A replay may make new reads each time, and get no further.
        is_progress = pending.frames or pending.has_effect or is_retried
        if is_progress and not (outcome.error or manifest.has_gone_back):
            manifest.failures = 0
        if isinstance(request, CheckpointRequest) and request.milestone and not outcome.error:
            manifest.failures, manifest.has_gone_back = 0, False
            self.copy.note("milestone", name=request.milestone)
            manifest.milestones.append(request.milestone)
            await self.copy.flush()
        elif isinstance(request, WaitRequest) and not self.after_boundary:
            await self.copy.commit_without_waiting()  # If it is lost, the wait only ends again.
        else:
            await self.copy.commit()
        if self.after_boundary:
            await self.after_boundary()
        return outcome

    async def _settle_as_cancelled(self, pending: PendingBoundary) -> Outcome:
        await pass_on_cancels(self.copy)  # First, to spare the children of its clean-up.
        cancelled, manifest = Cancelled(), self.copy.manifest
        cancelled.number = manifest.cancels
        if wait := manifest.waits.get(pending.slot):
            note_end_of(self.copy, wait, "cancel")
        if pending.frames:
            manifest.cancels_raised = manifest.cancels
        return self.checkpointer.settle(pending, Outcome(error=cancelled), binding=False)

    async def _carry_out(self, pending: PendingBoundary, is_new_effect: bool) -> Outcome:
        request = pending.request
        # A wait begins even when the agent is halted, so that its timer runs meanwhile.
        if self.attention or not isinstance(request, WaitRequest):
            await self.gate.pass_through(pending, may_cancel=pending.slot not in self.copy.manifest.calls)
        if is_new_effect and self.journal.unclaimed:
            raise self._drift(request)
        pending.begun = True
        match request:
            case ToolRequest():
                return await ToolCall(self, pending, request).perform()
            case WaitRequest():
                return await WaitHandler(self, pending, request).perform()
        return self.checkpointer.settle(pending, Outcome(), binding=False)

    def _abandon(self, pending: PendingBoundary) -> None:
        if not self.attention:
            self.uncaught.note_abandoned(pending.slot)
            self.checkpointer.abandon(pending)

    def _drift(self, asked: Request | None) -> Stop:
        if not self.attention and asked and (reason := asked.explain_drift()):
            return Stop(DRIFTED, reason)
        has_old_reads = not self.attention and self.journal.allow_old_reads_again()
        return replay_drifted(self.copy, self.journal.unclaimed, asked, has_old_reads=has_old_reads)


def _is_expected(request: Request) -> bool:
    """Tell whether a replay would have to come back for this boundary, once it has ended."""
    return isinstance(request, ToolRequest) or (isinstance(request, WaitRequest) and bool(request.signals))
