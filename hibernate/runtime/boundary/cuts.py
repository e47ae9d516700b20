"""Decide when to take a *cut*: one snapshot of all of an agent's tasks, while none of them can run.

A new boundary waits for a cut that has it, so that no wake has to run code again to come back to it. Where
there can be none, the boundary goes to the journal.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from hibernate.capture.saveable import Foreign
from hibernate.capture.saved_tasks import (
    Unrested,
    why_foreign,
)
from hibernate.capture.stack import may_wait
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.boundary.cut_writer import CutWriter
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.state.journal import Journal
from hibernate.tasks.idling import idling
from hibernate.tasks.task import AgentTask
from hibernate.tasks.tracker import TaskTracker, outside_agent
from hibernate.tasks.waits import NextTurn

Task = asyncio.Task[Any]

# How long boundaries wait for a task to get past a socket or a thread. That may in turn wait for them.
_PATIENCE_SECONDS, _POLL_SECONDS = 0.25, 0.02
_TURNS_FOR_A_SPIN = 50
_RELEASED_AT_ONCE = 32
_MOST_TASKS_RELOADED = 64


class Cuts:
    """Decides when a running agent gets a cut, and takes it."""

    def __init__(
        self,
        gate: Gate,
        journal: Journal,
        tracker: TaskTracker,
        checkpointer: Checkpointer,
        boundaries: Mapping[Task, PendingBoundary],
        writer: CutWriter,
    ) -> None:
        self._gate, self._journal, self._tracker, self._table = gate, journal, tracker, tracker.table
        self._checkpointer, self._boundaries, self._copy = checkpointer, boundaries, gate.inbox.copy
        self.writer = writer
        self.writer.on_snapshot = self.note_saved
        self.is_enabled = True  # False while the runtime's own work runs in place of the agent's code.
        self.is_resuming = False  # The restored tasks have yet to catch up with what happened meanwhile.
        self.watched: set[PendingBoundary] = set()  # Calls that have begun, and have `values`.
        self.on_cut: Callable[[], None] = lambda: None
        self._held: dict[PendingBoundary, asyncio.Future[None]] = {}
        self._runner: asyncio.Task[None] | None = None
        self._one_at_a_time, self._quiet = asyncio.Lock(), asyncio.Event()
        self._saved_at = self._tried_at = -1  # On the table's clock.
        self._is_patient = True

    @property
    def is_current(self) -> bool:
        """True if none of the agent's code has run since the latest snapshot."""
        return self._saved_at == self._table.clock

    @property
    def is_worth_trying(self) -> bool:
        """True if the agent is at rest, and has run since a cut was last taken or tried."""
        is_idle = self._tracker.turns.is_quiet and not (
            self._held or self.is_resuming or self._tracker.dropped
        )
        return self.is_enabled and is_idle and self._table.clock not in (self._saved_at, self._tried_at)

    def note_saved(self) -> None:
        """Note that the agent is just as its snapshot has it."""
        self._saved_at, self._is_patient = self._table.clock, True

    def note_stale(self) -> None:
        """Note that the agent needs another cut before it leaves memory, though none of its code has run."""
        self._saved_at = self._tried_at = -1

    def note_start(self) -> None:
        """Note that the agent's code is about to run again."""
        self._look_at_calls(agent_has_run=False)

    def note_quiet(self) -> None:
        """Note that the agent's code has run as far as it can."""
        self._look_at_calls(agent_has_run=True)
        self._quiet.set()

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
        while self.is_resuming or self._is_delivering():
            with idling("poll"):
                await asyncio.sleep(0.001)
        turns, give_up_at = 0, None
        while not (self._tracker.turns.is_quiet or (turns >= _TURNS_FOR_A_SPIN and self._only_spins())):
            if turns >= _TURNS_FOR_A_SPIN:
                patience = _PATIENCE_SECONDS * (1 + len(self._tracker.tasks) / 100)
                give_up_at = give_up_at or time.monotonic() + patience
                if time.monotonic() > give_up_at or not self._is_patient:
                    return Foreign(self._place(), "its tasks never all wait at once", "")
            turns += 1
            await asyncio.sleep(0)
        return None

    def _is_delivering(self) -> bool:
        """Tell whether saved outcomes are on their way to boundaries that the snapshot has."""
        waiting = (pending.slot for pending in self._boundaries.values() if pending.is_in_cut)
        undelivered = self._journal.undelivered
        return bool(undelivered) and next(iter(undelivered)) in waiting

    def _only_spins(self) -> bool:
        """Tell whether the only tasks that can run are in `asyncio.sleep(0)`, which is a wait like others."""
        steps = (handle._args[0] for handle in self._tracker.turns.ready if handle._args)
        tasks: list[Any] = [getattr(step, "__self__", None) for step in steps]
        is_spinning = (type(task) is AgentTask and type(task.leaf()) is NextTurn for task in tasks)
        return all(is_spinning) and not any(task._must_cancel for task in tasks)

    async def _try(self, *, is_leaving: bool) -> Foreign | None:
        """Take a cut if the agent is at rest, or return why it cannot be saved."""
        async with self._one_at_a_time:
            try:
                self._refuse_early(looks_again=is_leaving)
                await self.writer.park(self._is_at_rest, is_leaving=is_leaving)
                files, clock = self._checkpointer.files, self._table.clock
                if files.may_have_changed and self._is_at_rest():
                    await files.save()
                if self._is_at_rest():
                    self._refuse_early(looks_again=is_leaving)
                    if self._table.clock != clock and files.may_have_changed:  # Its code has run meanwhile.
                        files.save_at_once()
                    self._take(is_leaving=is_leaving)
            except Foreign as foreign:
                self._tried_at = self._table.clock
                return foreign
        return None

    def _is_at_rest(self) -> bool:
        return not self._tracker.dropped and (self._tracker.turns.is_quiet or self._only_spins())

    def _refuse_early(self, *, looks_again: bool) -> None:
        """Raise `Foreign` for what can be told without saving any task."""
        tracker, journal = self._tracker, self._journal
        if journal.unclaimed or journal.undelivered or (journal.replaying and tracker.has_timers()):
            raise Foreign(self._place(), "", None)
        for task in tracker.foreign_tasks:
            raise why_foreign(task, is_at_boundary=task in self._boundaries)
        self.writer.refuse_if_still_in_the_way(looks_again=looks_again)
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
        self.writer.write(may_wait=is_leaving or any(may_wait(pending.request) for pending in self._held))
        self.on_cut()
        if self._copy.host.leaves_at_every_snapshot and self._held and self._tracker.turns.is_quiet:
            is_in_call = any(one.begun and not one.blocked_by for one in self._boundaries.values())
            self._gate.halted |= len(self._tracker.tasks) <= _MOST_TASKS_RELOADED and not is_in_call

    def _look_at_calls(self, *, agent_has_run: bool) -> None:
        for pending in self.watched:
            if pending.values and not pending.ended:
                pending.values.look(agent_has_run=agent_has_run)

    def _place(self) -> str:
        return self._copy.manifest.location or "its start"
