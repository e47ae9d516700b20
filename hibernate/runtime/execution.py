"""Run an agent's code, and take it across each boundary."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from hibernate.errors import Cancelled, NeverAwaited, UnreadableState, UnsaveableState, WrongKey
from hibernate.frames import Frame, current_stack
from hibernate.frames.unawaited import adopting_calls, open_calls
from hibernate.runtime.absences import note_end_of
from hibernate.runtime.agent_context import SavedContext, new_context
from hibernate.runtime.agents import Agent
from hibernate.runtime.arguments import Start
from hibernate.runtime.boundaries import Boundary, CheckpointRequest, Outcome, Request, WaitRequest
from hibernate.runtime.branches import Branches, Dropped, TaskTest, outside_agent
from hibernate.runtime.calls import ToolCall
from hibernate.runtime.cancels import cancels_seen, cancels_seen_by_task, note_told, was_made_in_clean_up
from hibernate.runtime.cascade import pass_on_cancels
from hibernate.runtime.crossing import Crossing, Stop
from hibernate.runtime.drift import DRIFTED, replay_drifted
from hibernate.runtime.factory_variables import closed_over_by, factory_variables
from hibernate.runtime.foreign import warn_about_helpers, warn_once
from hibernate.runtime.gate import Gate
from hibernate.runtime.journal import Journal, current_journal
from hibernate.runtime.managers import can_stay_open
from hibernate.runtime.open_work import OpenWork
from hibernate.runtime.placement import Placement
from hibernate.runtime.presence import current_copy
from hibernate.runtime.registry import inside_agent
from hibernate.runtime.replay import Replay
from hibernate.runtime.restoring import restore_agent
from hibernate.runtime.stack import position
from hibernate.runtime.task_paths import set_path
from hibernate.runtime.tools import ToolRequest
from hibernate.runtime.uncaught import Uncaught
from hibernate.runtime.versions import versions_of
from hibernate.runtime.waits import Waiting
from hibernate.snapshot.chunks import made_by_agent
from hibernate.snapshot.parcels import Parcel

_CLEAN_UP_SECONDS = 5
_LATE_CANCEL_SECONDS = 1


class Execution:
    """The agent's tasks run user code. Each boundary is carried out by a task of ours, its driver."""

    def __init__(self, gate: Gate, journal: Journal, changed: asyncio.Event) -> None:
        host, copy = gate.inbox.host, gate.inbox.copy
        self.host, self.copy, self.inbox, self.journal, self.gate = host, copy, gate.inbox, journal, gate
        self._changed = changed
        self.branches = Branches(
            can_stay_open=lambda value, frame: can_stay_open(value, host.resources.shared, frame),
            cross=self._cross,
            save_if_possible=self._save_if_possible,
            on_change=changed.set,
            stop=self._stop_for,
            is_winding_down=lambda: copy.manifest.winding_down,
        )
        self.placement = Placement(copy, journal, host.resources, changed)
        self._open_work = OpenWork(host.resources)
        self.uncaught = Uncaught(copy.manifest)
        self.root: Frame[Any] | None = None
        self.crossings: dict[asyncio.Task[Any], Crossing] = {}
        self.replay = Replay(journal, self.branches, self.crossings)
        self.branches.on_timer = self.replay.note_timer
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
        token = adopting_calls.set(self.branches.open_calls)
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
        context.run(current_stack.set, self.branches)
        context.run(inside_agent.set, True)
        context.run(made_by_agent.set, True)
        context.run(factory_variables.set, closed_over_by(agent))
        context.run(current_copy.set, self.copy)
        context.run(current_journal.set, self.journal)
        context.run(cancels_seen.set, self.copy.manifest.cancels_raised)
        context.run(open_calls.set, self.branches.open_calls)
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
            self.branches.refuse_forgotten_calls()
        except BaseException as error:
            outcome = Outcome(error=error)
        # As with asyncio.run, tasks that are left are cancelled. Effects in them still run to their end.
        while not self.branches.dropped and (others := self.branches.others()):
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        if self.journal.unclaimed and not self.branches.dropped:
            self._stop_for(self._drift(None))
        elif not self.branches.dropped:
            self.outcome = outcome

    async def _work(self) -> Any:
        assert self.root is not None
        if (boundary := self.root.chain()[-1].awaited) and boundary.outcome and boundary.outcome.error:
            self.uncaught.note_raised(boundary.slot, boundary.outcome.error)
        del boundary
        return await self.root

    async def drop(self) -> None:
        """Throw the frames away, without running their clean-up."""
        if not self.branches.dropped:
            self.branches.dropped = Dropped
            for driver in self._drivers:
                driver.cancel()
            try:
                await self.branches.let_tasks_begin()
            finally:
                for task in self.branches.tasks:
                    task.cancel()
            if tasks := [*self.branches.tasks, *self._drivers]:
                await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)

    def all_blocked(self, *rests: str, also: TaskTest | None = None) -> bool:
        return self.branches.all_blocked(
            {task for task, crossing in self.crossings.items() if crossing.rest in rests}, also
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
            crossing.slot for crossing in self.crossings.values()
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
            if self.branches.dropped:
                raise Dropped
            if sys.exception() is None:  # Clean-up comes first.
                self.branches.open_calls.raise_if_lost(task)
            assert boundary.request is not None
            if (frames := self._frames_above(boundary)) and not (boundary.slot or self.journal.replaying):
                await self._open_work.check_stack(frames, boundary.request.name)
            crossing = self.crossings[task] = self._enter(boundary, frames)
        except (Dropped, NeverAwaited, UnsaveableState) as refusal:
            if isinstance(refusal, UnsaveableState):
                self.host.on_unsaveable(refusal)
            # Code that catches this in a loop must not hold up the worker.
            self._refusals += 1
            await asyncio.sleep(0 if self._refusals < 100 else 1)
            raise
        try:
            is_late = task in self._cancelled_late and crossing.is_new
            if is_late and (self._cancelled_late[task] or not crossing.is_clean_up):
                del self._cancelled_late[task]
                if task.cancelling():
                    self._abandon(crossing)
                    raise asyncio.CancelledError
            outcome = await self._follow(task, crossing)
        finally:
            if not self.branches.dropped:
                del self.crossings[task]
                if not self._is_routine(crossing):
                    self._changed.set()
        self._open_work.note_resuming()
        if isinstance(outcome.error, Cancelled):
            note_told(outcome.error)
        elif outcome.error:
            self.uncaught.note_raised(crossing.slot, outcome.error)
        if task in self._cancelled_late:
            self.branches.loop.call_later(
                _LATE_CANCEL_SECONDS, self._cancel_again, task, context=outside_agent()
            )
        return outcome.unwrap()

    async def _save_if_possible(self, boundary: Boundary[Any]) -> None:
        """Replace the snapshot with one at this await. It is committed with the next boundary."""
        assert self.root is not None and boundary.request is not None
        frames, manifest = self.root.chain(), self.copy.manifest
        is_straight = frames[-1].awaited is boundary and not self.branches.others()
        if not is_straight or self.branches.dropped or self.attention or self.journal.replaying:
            return
        try:
            await self._open_work.check_stack(frames, boundary.request.name)
        except UnsaveableState:  # The next boundary raises it.
            return
        if self.placement.save_stack(boundary.request, frames):
            self.uncaught.note_boundary()
            manifest.cancels_raised = cancels_seen.get()

    def _is_routine(self, crossing: Crossing) -> bool:
        """Whether its end gives the wake nothing to act on."""
        is_busy = self.gate.halted or self.copy.should_flush_soon or len(self.branches.tasks) > 1
        return not (is_busy or isinstance(crossing.request, WaitRequest))

    def _cancel_again(self, task: asyncio.Task[Any]) -> None:
        """For a task that came to no further boundary."""
        if task in self._cancelled_late and task not in self.crossings:
            del self._cancelled_late[task]
            if task.cancelling():
                task.uncancel()
                task.cancel()

    async def _follow(self, task: asyncio.Task[Any], crossing: Crossing) -> Outcome:
        driver = self.start_driver(self._drive(task, crossing))
        while True:
            try:
                return await asyncio.shield(driver)
            except asyncio.CancelledError:
                if self.branches.dropped or driver.cancelled():
                    raise
                is_spared = self._is_spared(crossing)
                if not (crossing.is_firm or is_spared):
                    driver.cancel()
                    self._abandon(crossing)
                    raise
                # Under asyncio.timeout, raising now would show an effect as a failure to retry.
                # The cancellation is delivered at the task's next boundary, if it still stands.
                self._cancelled_late[task] = crossing.is_clean_up and not is_spared

    def _is_spared(self, crossing: Crossing) -> bool:
        """After a cancel, the first task to end makes asyncio cancel the others, in their own clean-up.

        A timeout still ends clean-up, and so does a task there that cancels one of its own.
        """
        is_meant = self.branches.timers_just_fired or was_made_in_clean_up()
        return self.copy.manifest.winding_down and crossing.is_clean_up and not is_meant

    def _enter(self, boundary: Boundary[Any], frames: list[Frame[Any]] | None) -> Crossing:
        assert boundary.request is not None
        crossing = self.placement.enter(boundary.request, frames, boundary.slot)
        manifest = self.copy.manifest
        self.uncaught.note_boundary()
        crossing.is_asking = (call := manifest.calls.get(crossing.slot)) is not None and call.needs_approval
        crossing.has_inner_effects = call is not None and call.inner_since is not None
        if crossing.watch:
            crossing.watch.has_rivals = any(other.watch for other in self.crossings.values())
        crossing.cancels_seen = cancels_seen_by_task()
        if manifest.winding_down and crossing.is_new:  # Not once it has caught the cancel, and goes on.
            crossings = (crossing, *self.crossings.values())
            manifest.winding_down = any(one.cancels_seen != manifest.cancels for one in crossings)
        manifest.boundary_ms = self.host.clock.now_ms()
        if crossing.frames:
            manifest.cancels_raised = cancels_seen.get()
        elif crossing.is_new and self.root:  # Older code could not replay this, though it has the snapshot.
            manifest.versions = manifest.versions | versions_of(frame.function for frame in self.root.chain())
        if crossing.frames and crossing.is_new and self.journal.unclaimed:
            self._stop_for(self._drift(crossing.request))
        return crossing

    def _frames_above(self, boundary: Boundary[Any]) -> list[Frame[Any]] | None:
        assert self.root is not None
        frames = self.root.chain()
        if frames[-1].number:
            self.copy.manifest.location = position(frames[-1])
        if frames[-1].awaited is not boundary:
            if asyncio.current_task() is self._main:
                warn_about_helpers()
            return None
        if self.branches.others():
            warn_once(
                position(frames[-1]), "a task that the agent started is still running", "Await it first."
            )
            return None
        return frames

    async def _drive(self, task: asyncio.Task[Any], crossing: Crossing) -> Outcome:
        if crossing.is_new and not (crossing.frames or crossing.undoes):
            try:  # Only now that the task is suspended do its frames show all that they hold.
                await self._open_work.check_task(task, crossing.request.name)
            except UnsaveableState as refusal:
                self.host.on_unsaveable(refusal)
                return Outcome(error=refusal)
        try:
            return await self._perform(crossing)
        except (Stop, UnreadableState) as stop:
            self._stop_for(stop)
        except WrongKey:  # Not a failure, which would cut off the effects of other branches.
            self.gate.halted = True
        except Exception as error:
            self.failure = self.failure or error
        return await crossing.stand_still()

    async def _perform(self, crossing: Crossing) -> Outcome:
        request, entry = crossing.request, crossing.entry
        manifest = self.copy.manifest
        # Like a new effect, a failed one waits to see that no effect was made because of its error.
        is_retried = crossing.slot in manifest.again and crossing.slot not in manifest.calls
        new_effect = request.has_effect and (crossing.is_new or is_retried)
        replay = await self.placement.prepare_replay(crossing, entry) if entry and entry.outcome else None
        if not self.attention and (entry or self.replay.is_under_way):
            # An outcome that a drifted run added would be missing from the replay once the code is mended.
            adds_outcome = crossing.is_new and _is_expected(request) and not self.journal.may_redo_old_reads
            is_new = new_effect or adds_outcome or (crossing.is_new and self.gate.owes_cancel(crossing))
            with crossing.resting("replay"):
                is_in_order = await self.replay.turn(crossing.slot, entry, is_new=is_new)
            if adds_outcome and self.journal.unclaimed and not is_in_order:
                raise self._drift(request)
        if replay:
            crossing.ended = True
            return replay()
        try:
            outcome = await self._carry_out(crossing, new_effect)
        except Cancelled:
            outcome = await self._settle_as_cancelled(crossing)
        manifest.boundary_ms = self.host.clock.now_ms()
        # A replay may make new reads each time, and get no further.
        is_progress = crossing.frames or crossing.has_effect or is_retried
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

    async def _settle_as_cancelled(self, crossing: Crossing) -> Outcome:
        await pass_on_cancels(self.copy)  # First, to spare the children of its clean-up.
        cancelled, manifest = Cancelled(), self.copy.manifest
        cancelled.number = manifest.cancels
        if wait := manifest.waits.get(crossing.slot):
            note_end_of(self.copy, wait, "cancel")
        if crossing.frames:
            manifest.cancels_raised = manifest.cancels
        return self.placement.settle(crossing, Outcome(error=cancelled), binding=False)

    async def _carry_out(self, crossing: Crossing, is_new_effect: bool) -> Outcome:
        request = crossing.request
        # A wait begins even when the agent is halted, so that its timer runs meanwhile.
        if self.attention or not isinstance(request, WaitRequest):
            await self.gate.pass_through(crossing, may_cancel=crossing.slot not in self.copy.manifest.calls)
        if is_new_effect and self.journal.unclaimed:
            raise self._drift(request)
        crossing.begun = True
        match request:
            case ToolRequest():
                return await ToolCall(self, crossing, request).perform()
            case WaitRequest():
                return await Waiting(self, crossing, request).perform()
        return self.placement.settle(crossing, Outcome(), binding=False)

    def _abandon(self, crossing: Crossing) -> None:
        if not self.attention:
            self.uncaught.note_abandoned(crossing.slot)
            self.placement.abandon(crossing)

    def _drift(self, asked: Request | None) -> Stop:
        if not self.attention and asked and (reason := asked.explain_drift()):
            return Stop(DRIFTED, reason)
        has_old_reads = not self.attention and self.journal.allow_old_reads_again()
        return replay_drifted(self.copy, self.journal.unclaimed, asked, has_old_reads=has_old_reads)


def _is_expected(request: Request) -> bool:
    """Tell whether a replay would have to come back for this boundary, once it has ended."""
    return isinstance(request, ToolRequest) or (isinstance(request, WaitRequest) and bool(request.signals))
