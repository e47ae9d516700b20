"""Take a *cut*: one snapshot of all of an agent's tasks, at a moment when none of them can run.

A new boundary waits for a cut that has it, so that no wake has to run code again to come back to it. Where
there can be none, the boundary goes to the journal.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hibernate.api.tools import ToolRequest
from hibernate.capture.cut import Cut, TaskTree
from hibernate.capture.live_values import LiveValues
from hibernate.capture.open_work import OpenWork
from hibernate.capture.saveable import Foreign
from hibernate.capture.saved_tasks import (
    Failure,
    Progress,
    SavedBoundary,
    SavedTask,
    Unrested,
    locks_held_by,
    save_task,
    where_is,
    why_foreign,
)
from hibernate.capture.stack import may_wait
from hibernate.capture.versions import versions_of
from hibernate.frames import CompiledFunction, Frame
from hibernate.model import transitions
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.state.journal import Journal
from hibernate.snapshot.skeleton import Draft
from hibernate.tasks.cancellation import cancels_seen
from hibernate.tasks.idling import idling
from hibernate.tasks.paths import TaskPath, path_of
from hibernate.tasks.task import AgentTask
from hibernate.tasks.tracker import TaskTracker, is_shield, outside_agent
from hibernate.tasks.waits import NextTurn

Task = asyncio.Task[Any]

# How long boundaries wait for a task to get past a socket or a thread. That may in turn wait for them.
_PATIENCE_SECONDS, _POLL_SECONDS = 0.25, 0.02
_TURNS_FOR_A_SPIN = 50
_SLICE_SECONDS = 0.01
_RELEASED_AT_ONCE = 32
_MOST_TASKS_RELOADED = 64


class _Noted(NamedTuple):
    """A task as it was saved, for when a snapshot has it."""

    frames: list[Frame[Any]]
    numbers: list[int]  # The await that each frame was at.
    path: TaskPath | None
    pending: PendingBoundary | None


class Cuts:
    """Decides when a running agent gets a cut, and takes it."""

    def __init__(
        self,
        gate: Gate,
        journal: Journal,
        tracker: TaskTracker,
        checkpointer: Checkpointer,
        boundaries: Mapping[Task, PendingBoundary],
        open_work: OpenWork,
    ) -> None:
        self._gate, self._journal, self._tracker, self._table = gate, journal, tracker, tracker.table
        self._checkpointer, self._boundaries, self._open_work = checkpointer, boundaries, open_work
        self._copy, self._shared = gate.inbox.copy, gate.inbox.host.resources.shared
        self._live: LiveValues = checkpointer.live
        self._tree = TaskTree(self._live, self._shared, self._save)
        checkpointer.before_lone_snapshot, checkpointer.after_snapshot = self._tree.unpark_all, self._confirm
        self.cancelled_late: dict[Task, bool] = {}  # With whether the cancellation may end clean-up.
        self.is_enabled = True  # False while the runtime's own work runs in place of the agent's code.
        self.is_resuming = False  # The restored tasks have yet to catch up with what happened meanwhile.
        self.watched: set[PendingBoundary] = set()  # Calls that have begun, and have `values`.
        self.on_cut: Callable[[], None] = lambda: None
        self._held: dict[PendingBoundary, asyncio.Future[None]] = {}
        self._runner: asyncio.Task[None] | None = None
        self._one_at_a_time, self._quiet = asyncio.Lock(), asyncio.Event()
        self._saved_at = self._tried_at = -1  # On the table's clock.
        self._unconfirmed: dict[AgentTask, _Noted] = {}  # Saved in no snapshot yet.
        self._obstacle: tuple[Task, int, Foreign] | None = (
            None  # A task, when it ran, and why it is in the way.
        )
        self._is_patient = True

    @property
    def is_current(self) -> bool:
        """True if none of the agent's code has run since the latest snapshot."""
        return self._saved_at == self._table.clock

    @property
    def is_worth_trying(self) -> bool:
        """True if the agent is at rest, and has run since a cut was last taken or tried."""
        is_idle = self.is_enabled and self._tracker.turns.is_quiet and not (self._held or self.is_resuming)
        return is_idle and self._table.clock not in (self._saved_at, self._tried_at)

    def note_restored(self) -> None:
        """Note that the agent is just as its snapshot has it."""
        self._saved_at = self._table.clock

    def note_start(self) -> None:
        """Note that the agent's code is about to run again."""
        self._look_at_calls(agent_has_run=False)

    def note_quiet(self) -> None:
        """Note that the agent's code has run as far as it can."""
        self._look_at_calls(agent_has_run=True)
        self._quiet.set()

    def note_failure(self, task: AgentTask, pending: PendingBoundary) -> None:
        """Keep what a retry needs, if a boundary's error is about to end this task and do nothing else."""
        manifest = self._copy.manifest
        if pending.slot not in manifest.raised or (locks := locks_held_by(task.stack()[0])) is None:
            return
        call = manifest.raised[pending.slot]
        if call and (call.progress or call.inner_since is not None):  # Those are in chunks of the manifest's.
            return
        try:
            with self._live.saving():
                saved = save_task(
                    task, self._progress(task, pending, is_over=False), self._live, self._shared
                )
        except Foreign:
            return
        saved.observers = []
        task.failure = Failure(saved, {pending.slot: call.model_dump_json().encode() if call else b""}, locks)

    async def hold(self, pending: PendingBoundary) -> None:
        """Wait until a cut has this new boundary, or until it is clear that it goes to the journal."""
        self._held[pending] = released = asyncio.get_running_loop().create_future()
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._serve(), context=outside_agent())
        try:
            with idling("tasks"):
                await released
        finally:
            self._held.pop(pending, None)

    async def take_if_possible(self) -> None:
        """Take a cut of an agent that is at rest, and commit it."""
        if (foreign := await self._try(is_leaving=True)) is None and self.is_current:
            await self._copy.commit()
        pendings = self._boundaries.values()
        is_asleep = (pendings or self._tracker.deadlines.live) and all(one.is_waiting for one in pendings)
        if foreign and is_asleep and not self._copy.manifest.journal_cause:
            self._checkpointer.note_foreign(foreign)

    def close(self) -> None:
        if self._runner:
            self._runner.cancel()

    async def _serve(self) -> None:
        while self._held:
            failure, waiting = None, list(self._held.items())
            try:
                foreign = await self._take_patiently()
                waiting = [one for one in self._held.items() if foreign or one[0].is_in_cut or one[1].done()]
            except Exception as error:
                failure, foreign = error, None
            if foreign and waiting:
                self._checkpointer.note_foreign(foreign)
            for count, (pending, released) in enumerate(waiting, 1):
                self._held.pop(pending, None)
                if not released.done():
                    released.set_exception(failure) if failure else released.set_result(None)
                if count % _RELEASED_AT_ONCE == 0:
                    await asyncio.sleep(0)

    async def _take_patiently(self) -> Foreign | None:
        """Take a cut for the boundaries that are held, or return why there can be none for now."""
        loop, give_up_at = asyncio.get_running_loop(), None
        while self._is_wanted():
            foreign = await self._until_quiet() or await self._try(is_leaving=False)
            if foreign is None:
                if self._is_wanted():
                    await asyncio.sleep(0)
                continue
            give_up_at = give_up_at or loop.time() + _PATIENCE_SECONDS
            if not (type(foreign) is Unrested and self._is_patient and loop.time() < give_up_at):
                self._is_patient = False
                return foreign
            self._quiet.clear()
            with idling("pause"):
                await wait_for_event(self._quiet, _POLL_SECONDS)
        return None

    def _is_wanted(self) -> bool:
        """Tell whether a boundary is held that no cut has, and that its task has not given up."""
        return not all(pending.is_in_cut or released.done() for pending, released in self._held.items())

    async def _until_quiet(self) -> Foreign | None:
        """Wait until no task can run, or return why that is not to be waited for."""
        turns, give_up_at = self._tracker.turns, None
        while self.is_resuming or self._is_delivering():
            with idling("poll"):
                await asyncio.sleep(0.001)
        for turn in range(1 << 62):
            if turns.is_quiet or (turn >= _TURNS_FOR_A_SPIN and self._only_spins()):
                break
            if turn >= _TURNS_FOR_A_SPIN:
                give_up_at = give_up_at or time.monotonic() + _PATIENCE_SECONDS * (
                    1 + len(self._tracker.tasks) / 100
                )
                if time.monotonic() > give_up_at or not self._is_patient:
                    return Foreign(self._place(), "its tasks never all wait at once", "")
            await asyncio.sleep(0)
        return None

    def _is_delivering(self) -> bool:
        """Tell whether saved outcomes are on their way to boundaries that the snapshot has."""
        waiting = (pending.slot for pending in self._boundaries.values() if pending.is_in_cut)
        undelivered = self._journal.undelivered
        return bool(undelivered) and next(iter(undelivered)) in waiting

    def _only_spins(self) -> bool:
        """Tell whether the only tasks that can run are in `asyncio.sleep(0)`, which is a wait like others."""
        tasks = [
            getattr(handle._args[0], "__self__", None) for handle in self._tracker.turns.ready if handle._args
        ]  # type: ignore[attr-defined]
        is_spinning = (type(task) is AgentTask and type(task.leaf()) is NextTurn for task in tasks)
        return all(is_spinning) and not any(task._must_cancel for task in tasks)  # type: ignore[union-attr]

    async def _try(self, *, is_leaving: bool) -> Foreign | None:
        """Take a cut if the agent is at rest, or return why it cannot be saved."""
        async with self._one_at_a_time:
            try:
                self._refuse_early(looks_again=is_leaving)
                self._tree.tidy(is_leaving=is_leaving)
                await self._park()
                if self._is_at_rest():
                    self._refuse_early(looks_again=is_leaving)
                    self._take(is_leaving=is_leaving)
            except Foreign as foreign:
                self._tried_at = self._table.clock
                return foreign
        return None

    def _is_at_rest(self) -> bool:
        return not self._tracker.dropped and (self._tracker.turns.is_quiet or self._only_spins())

    async def _park(self) -> None:
        """Park the tasks of a large agent, a few at a time, so that other agents are not kept waiting."""
        since = time.monotonic()
        for tasks in self._tree.to_park(self._boundaries.__contains__):
            if time.monotonic() - since > _SLICE_SECONDS:
                await asyncio.sleep(0)
                since = time.monotonic()
            if not self._is_at_rest():
                return
            self._tree.park(tasks)

    def _refuse_early(self, *, looks_again: bool) -> None:
        """Raise `Foreign` for what can be told without saving any task."""
        tracker, journal = self._tracker, self._journal
        if journal.unclaimed or journal.undelivered or (journal.replaying and tracker.has_timers()):
            raise Foreign(self._place(), "", None)
        for task in tracker.foreign_tasks:
            raise why_foreign(task, is_at_boundary=task in self._boundaries)
        if self._obstacle and not looks_again:
            task, ran_at, foreign = self._obstacle
            if getattr(task, "ran_at", 0) == ran_at and not task.done():
                raise foreign.with_traceback(None)
        self._obstacle = None
        if tracker.has_own_timers():
            raise Unrested(
                self._place(), "a callback from `call_later` is due", "Use asyncio.sleep in a task."
            )
        if self.watched:
            self.note_start()
        for pending in self.watched:
            if pending.values and pending.values.by_tools and not pending.ended:
                cause = f"a tool has changed the values of `{pending.request.name}`, which is still under way"
                raise Foreign(self._place(), cause, None)

    def _take(self, *, is_leaving: bool) -> None:
        manifest, tracker, checkpointer = self._copy.manifest, self._tracker, self._checkpointer
        pendings = list(self._boundaries.values())
        for task, pending in self._boundaries.items():
            if _may_ask(pending) and not pending.has_changed and checkpointer.has_changed(pending):
                pending.has_changed = True
                task.unpark()  # type: ignore[attr-defined]
            if pending.values and pending.values.by_agent:
                task.unpark()  # type: ignore[attr-defined]
        main = next(task for task in self._table.running if not task.number)
        cancels_raised = main.context.get(cancels_seen, 0)

        def make(*tasks: Any) -> Cut:
            self._refuse_foreign_futures()
            counts = self._table.count, tracker.deadlines.count, self._table.clock
            return Cut(*tasks, counts, self._journal.keys.saved(), cancels_raised)  # type: ignore[call-arg]

        waits = is_leaving or any(may_wait(pending.request) for pending in self._held)
        self._live.frames_met.clear()
        try:
            draft = self._tree.dump(self._copy.snapshots, make, may_wait=waits)
        except Foreign as foreign:
            if type(foreign) is Foreign and len(tracker.tasks) > _MOST_TASKS_RELOADED:
                self._obstacle = self._obstacle or (main, main.ran_at, foreign)
            raise
        self._keep(draft, pendings, main)
        manifest.cancels_raised, manifest.boundary_ms = cancels_raised, self._copy.host.clock.now_ms()
        if not pendings:
            manifest.location = self._where_it_rests()
        transitions.go_on(manifest)
        self.on_cut()
        is_small = len(tracker.tasks) <= _MOST_TASKS_RELOADED
        is_in_call = any(one.begun and not one.blocked_by for one in pendings)
        if self._copy.host.leaves_at_every_snapshot and self._held and is_small and not is_in_call:
            self._gate.halted = True

    def _keep(self, draft: Draft, pendings: list[PendingBoundary], main: AgentTask) -> None:
        """Make the draft the agent's snapshot, and give its boundaries the slots that it knows them by."""
        manifest = self._copy.manifest
        self._journal.keep_only({pending.slot: pending.slot_in_cut for pending in pendings})
        self._checkpointer.forget_names()
        for task, pending in self._boundaries.items():
            if pending.watch and (not pending.is_in_cut or not pending.begun or pending.values):
                pending.watch = task.context.run(self._checkpointer.watch, pending.request)  # type: ignore[attr-defined]
                if pending.values and pending.watch:
                    pending.values.follow(pending.watch)
            if pending.fingerprint:
                is_kept = _may_ask(pending)
                pending.fingerprint = self._checkpointer.fingerprint(pending.request) if is_kept else ""
            pending.slot, pending.is_in_cut = pending.slot_in_cut, True
        functions = set[CompiledFunction]()
        for frames, _, path, pending_there in self._unconfirmed.values():
            functions.update([frame.function for frame in frames])
            if path:
                path.last_slot, path.readings = pending_there.slot if pending_there else "", ("", 0)
        agent = main.stack()[0][0].function
        manifest.versions = manifest.versions | versions_of([agent, *functions - {agent}])
        for timer in reversed(self._tracker.deadlines.live.values()):
            if timer.is_saved:
                break
            timer.is_saved = True
        self._copy.replace_snapshot(draft)
        self._confirm([])

    def _confirm(self, frames: list[Frame[Any]]) -> None:
        """Note what the new snapshot has. `frames` is its stack, if it is that of a lone task."""
        for task, noted in self._unconfirmed.items():
            task.is_saved = True
            for frame, number in zip(noted.frames, noted.numbers, strict=True):
                frame.saved_number = number
        for frame in self._live.generator_frames():  # No wake will clean up one that the snapshot lacks.
            frame.saved_number = 0
        for frame in (*frames, *self._live.frames_met):
            frame.saved_number = frame.number
        for task in self._table.failed_and_observed:
            task.failure = None
        for collection in (self._unconfirmed, self._live.frames_met, self._table.failed_and_observed):
            collection.clear()
        self._saved_at, self._is_patient, self._obstacle = self._table.clock, True, None
        if self._copy.manifest.journal_cause:
            self._copy.manifest.journal_cause = None

    def _save(self, task: AgentTask) -> SavedTask:
        pending = self._boundaries.get(task)
        if pending and pending.entry and pending.entry.outcome and not pending.outcome:
            raise Foreign(where_is(task), "", None)  # It is being replayed.
        frames = task.stack()[0]
        try:
            if self._open_work.is_in_transaction(frames):
                raise Unrested(where_is(task), "a database transaction is open", "Commit it first.")
            saved = save_task(task, self._progress(task, pending), self._live, self._shared)
        except Foreign as foreign:
            self._obstacle = (task, task.ran_at, foreign) if type(foreign) is Foreign else None
            raise
        if task._fut_waiter is not None:
            self._tracker.futures.discard(task._fut_waiter)
        self._unconfirmed[task] = _Noted(frames, [frame.number for frame in frames], path_of(task), pending)
        return saved

    def _progress(
        self, task: AgentTask, pending: PendingBoundary | None, *, is_over: bool = True
    ) -> Progress:
        boundary = None
        if pending:
            pending.slot_in_cut = pending.slot_in_cut or secrets.token_hex(8)
            as_begun = (
                pending.values.as_begun() if pending.values and not (is_over and pending.ended) else None
            )
            outcome = pending.outcome if is_over else None
            boundary = SavedBoundary(
                pending.slot_in_cut, pending.request, outcome, as_begun, pending.has_changed, pending.signal
            )
        path = path_of(task)
        counts = self._journal.keys.saved_for(path.within(None) if path else "")
        return Progress(boundary, counts, self.cancelled_late.get(task))

    def _refuse_foreign_futures(self) -> None:
        """Raise if the agent has a pending future that no task awaits, such as a thread's."""
        futures = self._tracker.futures
        for future in list(futures):
            if future.done():
                futures.discard(future)
            elif not is_shield(future):
                raise Unrested(self._place(), "a thread or a Future is pending", "Await it first.")

    def _look_at_calls(self, *, agent_has_run: bool) -> None:
        for pending in self.watched:
            if pending.values and not pending.ended:
                pending.values.look(agent_has_run=agent_has_run)

    def _where_it_rests(self) -> str:
        """Return the line of the task that ran last, for an agent that is at no boundary."""
        return where_is(max(self._table.running, key=lambda task: (bool(task.stack()[0]), task.ran_at)))

    def _place(self) -> str:
        return self._copy.manifest.location or "its start"


def _may_ask(pending: PendingBoundary) -> bool:
    """Tell whether it is a call whose arguments can change while a person is asked about them."""
    request = pending.request
    return bool(pending.fingerprint and isinstance(request, ToolRequest) and request.tool.approval)
