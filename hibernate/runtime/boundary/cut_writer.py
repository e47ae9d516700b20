"""Write a cut: make one snapshot of all of an agent's tasks, and give its boundaries their slots in it."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hibernate.api.tools import ToolRequest
from hibernate.capture.cut import Cut, TaskTree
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
)
from hibernate.capture.versions import versions_of
from hibernate.frames import CompiledFunction, Frame
from hibernate.model import transitions
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.state.journal import Journal
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.skeleton import Draft
from hibernate.tasks.cancellation import cancels_seen
from hibernate.tasks.paths import TaskPath, path_of
from hibernate.tasks.task import AgentTask
from hibernate.tasks.tracker import TaskTracker, is_shield

Task = asyncio.Task[Any]

_SLICE_SECONDS = 0.01
_MANY_TASKS = 64


class _Noted(NamedTuple):
    """A task as it was saved, for when a snapshot has it."""

    frames: list[Frame[Any]]
    numbers: list[int]  # The await that each frame was at.
    path: TaskPath | None
    pending: PendingBoundary | None


class CutWriter:
    """Saves the tasks of one running agent, at moments when none of them can run."""

    def __init__(
        self,
        journal: Journal,
        tracker: TaskTracker,
        checkpointer: Checkpointer,
        boundaries: Mapping[Task, PendingBoundary],
        open_work: OpenWork,
        copy: WorkingCopy,
        cancelled_late: Mapping[Task, bool],
    ) -> None:
        self._journal, self._tracker, self._table = journal, tracker, tracker.table
        self._checkpointer, self._boundaries, self._open_work = checkpointer, boundaries, open_work
        self._copy, self._shared, self._live = copy, copy.host.resources.shared, checkpointer.live
        self._tree = TaskTree(self._live, self._shared, self._save)
        checkpointer.before_lone_snapshot, checkpointer.after_snapshot = self._tree.unpark_all, self._confirm
        self._cancelled_late = cancelled_late
        self.on_snapshot: Callable[[], None] = lambda: None
        self._unconfirmed: dict[AgentTask, _Noted] = {}  # Saved in no snapshot yet.
        self._obstacle: tuple[Task, int, Foreign] | None = None  # A task, when it ran, and what it holds.

    def refuse_if_still_in_the_way(self, *, looks_again: bool) -> None:
        """Raise why a task could not be saved the last time, if it has not run since."""
        if self._obstacle and not looks_again:
            task, ran_at, foreign = self._obstacle
            if getattr(task, "ran_at", 0) == ran_at and not task.done():
                raise foreign.with_traceback(None)
        self._obstacle = None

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
        task.for_retry = Failure(
            saved, {pending.slot: call.model_dump_json().encode() if call else b""}, locks
        )

    async def park(self, is_at_rest: Callable[[], bool], *, is_leaving: bool) -> None:
        """Park the tasks of a large agent, a few at a time, so that other agents are not kept waiting."""
        self._tree.tidy(is_leaving=is_leaving)
        since = time.monotonic()
        for tasks in self._tree.to_park(self._boundaries.__contains__):
            if time.monotonic() - since > _SLICE_SECONDS:
                await asyncio.sleep(0)
                since = time.monotonic()
            if not is_at_rest():
                return
            self._tree.park(tasks)

    def write(self, *, may_wait: bool) -> None:
        """Replace the agent's snapshot with a cut, or raise `Foreign`."""
        manifest, tracker, checkpointer = self._copy.manifest, self._tracker, self._checkpointer
        pendings = list(self._boundaries.values())
        for task, pending in self._boundaries.items():
            if _may_ask(pending) and not pending.has_changed and checkpointer.has_changed(pending):
                pending.has_changed = True
                task.unpark()  # type: ignore[attr-defined]
            if pending.values and pending.values.by_agent:
                task.unpark()  # type: ignore[attr-defined]
        main = next(task for task in self._table.running if not task.serial)
        cancels_raised = main.own_context.get(cancels_seen, 0)

        def make(*tasks: Any) -> Cut:
            self._refuse_foreign_futures()
            counts = self._table.count, tracker.deadlines.count, self._table.clock
            return Cut(*tasks, counts, self._journal.keys.saved(), cancels_raised)  # type: ignore[call-arg]

        self._live.frames_met.clear()
        try:
            draft = self._tree.dump(self._copy.snapshots, make, may_wait=may_wait)
        except Foreign as foreign:
            if type(foreign) is Foreign and len(tracker.tasks) > _MANY_TASKS:
                self._obstacle = self._obstacle or (main, main.ran_at, foreign)
            raise
        self._keep(draft, pendings, main)
        manifest.cancels_raised, manifest.boundary_ms = cancels_raised, self._copy.host.clock.now_ms()
        if not pendings:
            manifest.location = self._where_it_rests()
        transitions.go_on(manifest)

    def _keep(self, draft: Draft, pendings: list[PendingBoundary], main: AgentTask) -> None:
        """Make the draft the agent's snapshot, and give its boundaries the slots that it knows them by."""
        manifest = self._copy.manifest
        self._journal.keep_only({pending.slot: pending.slot_in_cut for pending in pendings})
        self._checkpointer.forget_names()
        for task, pending in self._boundaries.items():
            if pending.watch and (not pending.is_in_cut or not pending.begun or pending.values):
                pending.watch = task.own_context.run(self._checkpointer.watch, pending.request)  # type: ignore[attr-defined]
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
        self._checkpointer.keep_snapshot(draft)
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
            task.for_retry = None
        for collection in (self._unconfirmed, self._live.frames_met, self._table.failed_and_observed):
            collection.clear()
        self._obstacle, self._table.saved_at = None, self._table.clock
        self.on_snapshot()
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
        return Progress(boundary, counts, self._cancelled_late.get(task))

    def _refuse_foreign_futures(self) -> None:
        """Raise if the agent has a pending future that no task awaits, such as a thread's."""
        futures = self._tracker.futures
        for future in list(futures):
            if future.done():
                futures.discard(future)
            elif not is_shield(future):
                where = self._copy.manifest.location or "its start"
                raise Unrested(where, "a thread or a Future is pending", "Await it first.")

    def _where_it_rests(self) -> str:
        """Return the line of the task that ran last, for an agent that is at no boundary."""
        return where_is(max(self._table.running, key=lambda task: (bool(task.stack()[0]), task.ran_at)))


def _may_ask(pending: PendingBoundary) -> bool:
    """Tell whether it is a call whose arguments can change while a person is asked about them."""
    request = pending.request
    return bool(pending.fingerprint and isinstance(request, ToolRequest) and request.tool.approval)
