"""Start the restored tasks of an agent, and bring them up to date with what happened while it was away."""

import asyncio
import functools
import itertools
import math
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any

from hibernate.api.context_variables import new_context
from hibernate.capture.live_values import EndedTask
from hibernate.capture.saved_tasks import SavedTask
from hibernate.frames import BaseGenerator, Frame, Step, frames_under, held_values
from hibernate.model.manifest import TAKEN_BACK
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.restore import Restored, RestoredTask
from hibernate.runtime.state.journal_entries import Entry
from hibernate.tasks import futures
from hibernate.tasks.cancellation import restore_cancels
from hibernate.tasks.idling import idling
from hibernate.tasks.loop import time_out
from hibernate.tasks.paths import set_path
from hibernate.tasks.task import AgentTask
from hibernate.tasks.timers import SavedTimer, Timer, slot_of
from hibernate.tasks.waits import AsCompleted

_MOST_IN_TURN = 32  # With more overdue waits than this, neighbours end together.
_TURNS_BEFORE_POLLING = 20


class Resumption:
    """Brings one snapshot's tasks to life. They go to their awaits, in the order of their last steps."""

    def __init__(self, context: BoundaryContext, restored: Restored, base: Callable[[Context], None]) -> None:
        """`base` sets the runtime's own variables in a task's context."""
        self._context, self._restored, self._base = context, restored, base
        self._tracker, self._journal, self._manifest = context.tracker, context.journal, context.copy.manifest
        self._observed: list[tuple[Any, list[Any]]] = []  # Each pending future, with its saved observers.
        self._as_agent = copy_context()  # The callbacks that are added in it count as the agent's.
        base(self._as_agent)
        self._tracker.base_context = self._as_agent.copy()
        self._ended: list[tuple[Any, EndedTask]] = []
        self._is_as_saved = all(one.locks is None for one in restored.tasks)

    def start(self, run_main: Callable[[], Coroutine[Any, Any, None]]) -> AgentTask:
        """Start every task, and return the main one. It runs `run_main` in place of its outermost frame."""
        return self._as_agent.run(self._start_all, run_main)

    def _start_all(self, run_main: Callable[[], Coroutine[Any, Any, None]]) -> AgentTask:
        tracker, cut, tasks = self._tracker, self._restored.cut, self._restored.tasks
        tracker.table.count = max([0, *self._restored.loaded.tasks]) + 1
        if cut:
            tracker.table.count, tracker.deadlines.count, tracker.table.clock = cut.counts
            tracker.table.saved_at = tracker.table.clock
            self._journal.keys.restore(*cut.keys)
            self._context.cuts.is_resuming = True
        tracker.deadlines.starts_again = self._starts_again
        for value, saved in self._restored.loaded.objects.values():
            self._revive(value, saved)
        for one in sorted(tasks, key=lambda one: one.saved.ran_at if one.saved else 0):
            self._start(one, one.root if one.task.serial else run_main())
        for future, observers in self._observed:
            futures.add_observers(future, observers)
        if cut or self._ended:
            self._context.start_chore(self._after_first_turn(is_cut=bool(cut)))
        main = self._restored.main.task
        del self._restored  # A generator is closed when the agent lets go of it, so this must hold none.
        return main

    def _revive(self, value: Any, saved: Any) -> None:
        timers = self._tracker.deadlines
        if type(saved) is EndedTask:
            self._end_again(value, saved)
        elif issubclass(type(value), BaseGenerator):
            value.belong_to(self._tracker)
        elif type(value) is AsCompleted:
            value.restore(saved, timers)
        elif type(value) is asyncio.TaskGroup:
            futures.restore_group(value, saved)
        elif type(value) is asyncio.Timeout:
            futures.restore_timeout(value, saved, timers, functools.partial(time_out, value))
        else:
            value.restore(saved[0])
            self._observed += [] if value.done() else [(value, saved[1])]

    def _end_again(self, task: AgentTask, saved: EndedTask) -> None:
        asyncio.Task.__init__(
            task, _end_as(saved.ending), loop=self._tracker.loop, name=saved.name, context=Context()
        )
        task.agents_table, task.is_saved, task.for_retry = self._tracker.table, True, saved.failure
        task.saved_at = self._tracker.table.clock
        task.restore_attributes(saved.attributes)
        self._ended.append((task, saved))
        if saved.failure:
            self._tracker.table.failed.add(task)

    def _start(self, restored: RestoredTask, coroutine: Any) -> None:
        task, saved, frames = restored.task, restored.saved, frames_under(restored.root)
        blank = self._restored.loaded.contexts.get(task.serial)
        context = new_context(saved.context if saved else frames[0].context if frames else None, blank)
        self._base(context)
        task.outermost, task.is_saved = restored.root, True
        name = saved.name if saved else None
        self._tracker.loop.create_task(coroutine, context=context, restored=task, name=name)  # type: ignore[call-arg]
        set_path(task, self._journal.main_task.restored(*saved.path) if saved else self._journal.main_task)
        if saved:
            self._restore_state(task, saved, frames)
        if restored.locks:
            frames[0].before_resuming = functools.partial(_acquire_all, restored.locks)

    def _restore_state(self, task: AgentTask, saved: SavedTask, frames: list[Frame[Any]]) -> None:
        (seen, is_clean_up), cut = saved.cancels, self._restored.cut
        assert cut is not None
        # A rollback does not bring back a cancel that the agent has since dealt with.
        is_dealt_with = self._manifest.cancels_raised > cut.cancels_raised
        task.own_context.run(
            restore_cancels, self._manifest.cancels_raised if is_dealt_with else seen, is_clean_up
        )
        task.cancels_before = saved.cancelling
        task.restore_attributes(saved.attributes)
        self._journal.keys.restore_for(saved.path[0], saved.progress.key_counts)
        if saved.progress.is_cancelled_late is not None:
            self._context.cancels.late[task] = saved.progress.is_cancelled_late
        self._observed.append((task, saved.observers))
        for value in held_values(frames):  # If the task is cancelled, these calls are excused.
            if issubclass(type(value), Step) and value._open_call:
                value._open_call.task = task

    def _starts_again(self, timer: SavedTimer) -> bool:
        """Tell whether a timeout that has passed starts again, as for a retry or after a rollback."""
        manifest, slot = self._manifest, slot_of(timer)
        gap = manifest.interrupted
        is_taken_back = bool(gap and (gap.cause, gap.since_ms) == (TAKEN_BACK, manifest.boundary_ms))
        starts_again = (is_taken_back or bool(manifest.again)) and slot not in self._journal.undelivered
        self._is_as_saved &= not starts_again
        return starts_again

    async def _after_first_turn(self, *, is_cut: bool) -> None:
        """Link up what had to wait until the ended tasks were done again, and the others at their awaits."""
        self._as_agent.run(self._link_up)
        if is_cut:
            if self._is_as_saved:
                self._context.cuts.note_saved()
            await _CatchUp(self._context).run()

    def _link_up(self) -> None:
        ended, observed, self._ended, self._observed = self._ended, self._observed, [], []
        for task, saved in ended:
            task._cancel_message, task.is_observed = saved.ending.message, saved.is_observed
            self._tracker.table.name(task)  # So it can be parked before the next cut.
            self._tracker.table.note_error(task)
            if saved.is_observed:
                task._log_traceback = False
        for future, _ in observed:
            if isinstance(future, futures.Gathering | futures.Shielded):
                future.watch()
        for future, observers in observed:
            if len(observers) > 1:
                futures.sort_observers(future, observers)


class _CatchUp:
    """Ends the restored timers and waits that are overdue, in the order in which they were due."""

    def __init__(self, context: BoundaryContext) -> None:
        self._context, self._journal, self._timers = context, context.journal, context.tracker.deadlines
        self._waits = [pending for pending in context.boundaries.values() if not pending.may_expire]
        saved = [timer for timer in self._timers.live.values() if timer.is_saved]
        self._unfired = []
        for timer in saved:
            entry = self._journal.claim(slot_of(timer.saved))
            if entry is None:
                self._unfired.append(timer)
            else:  # An earlier wake fired it, and it takes its turn among the saved outcomes.
                context.start_chore(self._fire_in_turn(timer, entry))

    async def _fire_in_turn(self, timer: Timer, entry: Entry) -> None:
        await self._context.replay.turn(entry.slot, entry, is_new=False, must_queue=True)
        timer.is_saved = False  # The journal has its firing already.
        timer.fire()

    async def run(self) -> None:
        context = self._context
        try:
            await self._until(lambda: not self._journal.undelivered or not context.replay.is_delivering)
            await self._end_overdue()
        finally:
            context.cuts.is_resuming = False
            context.tracker.on_change()
        for timer in self._unfired:
            timer.arm()

    async def _end_overdue(self) -> None:
        now_ms, waits = self._context.host.clock.now_ms(), self._context.copy.manifest.waits
        due: list[tuple[float, int, Timer | PendingBoundary]] = [
            (timer.saved.deadline_ms or math.inf, timer.saved.number, timer) for timer in self._unfired
        ]
        due += [(getattr(waits.get(one.slot), "until_ms", 0) or 0, -1, one) for one in self._waits]
        overdue = [item for at_ms, _, item in sorted(due, key=lambda one: one[:2]) if at_ms <= now_ms]

        def turn_of(item: Timer | PendingBoundary) -> object:
            """Return what the neighbours have in common that end together."""
            if len(overdue) > _MOST_IN_TURN:
                return type(item)
            return item.saved.deadline_ms if isinstance(item, Timer) else item

        for number, (_, run) in enumerate(itertools.groupby(overdue, turn_of)):
            items = list(run)
            if number or isinstance(items[0], Timer):
                await self._until(self._is_settled)
            if isinstance(items[0], Timer):
                await self._until(lambda: self._context.tracker.turns.is_quiet, turns=_TURNS_BEFORE_POLLING)
            for item in items:
                self._end(item)

    @staticmethod
    def _end(item: Timer | PendingBoundary) -> None:
        if isinstance(item, Timer):
            item.fire()
        else:
            item.may_expire = True
            if item.news:
                item.news.set()

    def _is_settled(self) -> bool:
        """Tell whether each wait has looked for its signal, and each outcome has reached its task."""
        pendings = self._context.boundaries.values()
        is_looking = (
            one.ended or not (one.is_waiting or one.blocked_by == "stopped")
            for one in pendings
            if one.is_wait and not one.is_held  # A new one is held until this has ended.
        )
        return not any(is_looking) and not any(one.ended for one in pendings)

    @staticmethod
    async def _until(is_so: Callable[[], bool], turns: float = math.inf) -> None:
        for turn in itertools.count():
            if is_so() or turn >= turns:
                return
            with idling("poll"):
                await asyncio.sleep(0 if turn < _TURNS_BEFORE_POLLING else 0.001)


async def _end_as(ending: futures.Ended) -> Any:
    if ending.is_cancelled:
        raise asyncio.CancelledError(*([] if ending.message is None else [ending.message]))
    if ending.error is not None:
        raise ending.error
    return ending.value


async def _acquire_all(locks: list[Any]) -> None:
    for lock in locks:
        await lock.acquire()
