"""The parts of a running agent that a boundary's handler works with."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from hibernate.api.tools import ToolRequest
from hibernate.capture.open_work import OpenWork
from hibernate.model.outcome import Outcome
from hibernate.runtime.boundary.call_values import CallValues
from hibernate.runtime.boundary.cancels import Cancels
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.boundary.cut_writer import CutWriter
from hibernate.runtime.boundary.cuts import Cuts
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.boundary.replay import Replay
from hibernate.runtime.state.journal import Journal
from hibernate.runtime.state.journal_entries import Entry
from hibernate.snapshot.parcels import Parcel
from hibernate.tasks.tracker import TaskTest, TaskTracker, outside_agent


class BoundaryContext:
    """One wake has one context, which all of its boundaries share."""

    def __init__(
        self,
        gate: Gate,
        journal: Journal,
        tracker: TaskTracker,
        checkpointer: Checkpointer,
        open_work: OpenWork,
    ) -> None:
        self.host, self.copy, self.inbox = gate.inbox.host, gate.inbox.copy, gate.inbox
        self.gate, self.journal, self.tracker, self.checkpointer = gate, journal, tracker, checkpointer
        self.files = checkpointer.files
        self.boundaries: dict[asyncio.Task[Any], PendingBoundary] = {}  # By the agent's task that awaits it.
        self.failure: Exception | None = None  # An error of the runtime's, not of the agent's.
        # It is called just before the commit of a new wait, with the seconds until its timer.
        self.before_wait: Callable[[PendingBoundary, float | None], None] = lambda pending, seconds: None
        self.handlers: set[asyncio.Task[Outcome]] = set()
        self.replay = Replay(journal, tracker, self.boundaries)
        self.cancels = cancels = Cancels(self.copy.manifest, tracker, self.boundaries)
        writer = CutWriter(
            journal, tracker, checkpointer, self.boundaries, open_work, self.copy, cancels.late
        )
        self.cuts = Cuts(gate, journal, tracker, checkpointer, self.boundaries, writer)
        tracker.on_timer = self.replay.note_timer
        gate.has_deadline_within = self._has_deadline_within

    def _has_deadline_within(self, seconds: float) -> bool:
        """Tell whether one of the agent's asyncio sleeps or timeouts ends so soon."""
        then = asyncio.get_running_loop().time() + seconds
        return any(timer.when() <= then for timer in self.tracker.deadlines.live.values())

    def start_handler(self, work: Coroutine[Any, Any, Outcome]) -> asyncio.Task[Outcome]:
        """Run the runtime's side of a boundary, in a task that ends if the agent is dropped."""
        handler = asyncio.create_task(work, context=outside_agent())
        self.handlers.add(handler)
        handler.add_done_callback(self.handlers.discard)
        return handler

    def start_chore(self, work: Coroutine[Any, Any, None]) -> None:
        """Run other work of the runtime's in the same way. An error in it ends the wake."""

        def note_error(task: asyncio.Task[Any]) -> None:
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.failure = self.failure or error
                self.tracker.on_change()

        self.start_handler(work).add_done_callback(note_error)  # type: ignore[arg-type]

    def watch_values(self, pending: PendingBoundary, as_begun: object = None) -> None:
        """Follow who changes the values of a call that is beginning, if other tasks run beside it."""
        request, watch = pending.request, pending.watch
        is_beside_others = pending.is_in_cut or pending.can_be_cut
        if is_beside_others and watch and watch.has_mutable_value and pending.values is None:
            assert isinstance(request, ToolRequest)
            pending.values = CallValues(request, watch, self.host.resources.shared, as_begun)
            self.cuts.watched.add(pending)

    async def repeat_changes_to_files(self, entry: Entry) -> None:
        """Make the changes that a call made to the agent's workspaces, as its outcome is given again."""
        if entry.files:
            await self.files.repeat(*entry.files, is_alone=len(self.tracker.tasks) == 1)

    async def unwrap(self, parcel: Parcel) -> Any:
        """Load a saved value, opening the resources that it refers to."""
        await self.host.resources.provide(parcel.shared)
        shared = self.host.resources.shared
        return await self.host.io(parcel.unwrap, shared) if parcel.blocks else parcel.unwrap(shared)

    def all_blocked(self, *causes: str, also: TaskTest | None = None) -> bool:
        """Tell whether every task of the agent is at a boundary that is blocked for one of these causes."""
        blocked = {task for task, pending in self.boundaries.items() if pending.blocked_by in causes}
        return self.tracker.all_blocked(blocked, also)

    def forget_stale_waits(self) -> None:
        """Drop the waits that a replay did not come back to, which would wake the agent for ever."""
        manifest = self.copy.manifest
        for slot in set(manifest.waits).difference(pending.slot for pending in self.boundaries.values()):
            if manifest.waits.pop(slot).call:
                del manifest.calls[slot]
