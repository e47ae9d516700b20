"""Cancel an agent's tasks where no boundary does it: late, after an effect, or in one of asyncio's waits."""

import asyncio
from collections.abc import Mapping
from typing import Any

from hibernate.errors import Cancelled
from hibernate.model.manifest import Manifest
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.tasks.cancellation import note_told, was_made_in_clean_up
from hibernate.tasks.task import AgentTask
from hibernate.tasks.tracker import TaskTracker, outside_agent

Task = asyncio.Task[Any]

_LATE_CANCEL_SECONDS = 1


class Cancels:
    """The cancellations of one running agent's tasks."""

    def __init__(
        self, manifest: Manifest, tracker: TaskTracker, boundaries: Mapping[Task, PendingBoundary]
    ) -> None:
        self._manifest, self._tracker, self._boundaries = manifest, tracker, boundaries
        # The tasks whose cancellation an effect has held back, with whether it may end clean-up.
        self.late: dict[Task, bool] = {}

    def tell_resting_tasks(self) -> None:
        """Raise `Cancelled` in each task that sleeps or waits on an event or a queue, unless it was told."""
        cancels = self._manifest.cancels
        tasks = [task for task in self._tracker.tasks if type(task) is AgentTask and task._fut_waiter]
        leaves = [(task, leaf) for task in tasks if (leaf := task.leaf()) and leaf.cancels_seen < cancels]
        told = [task for task, leaf in leaves if leaf.can_be_told]
        # Whoever holds a lock is told, and lets go. If nothing is left that could, its waiters are told.
        if not (told or self._boundaries or self._tracker.deadlines.live):
            told = [task for task, _ in leaves]
        for task in (task for task in told if not task._fut_waiter.done()):
            (cancelled := Cancelled()).number = cancels
            task.own_context.run(note_told, cancelled)
            task._fut_waiter.set_exception(cancelled)

    def is_spared(self, pending: PendingBoundary) -> bool:
        """Tell whether this clean-up is to be protected from a cancellation.

        After a cancel, the first task to end makes asyncio cancel the others, in their own clean-up.
        A timeout still ends clean-up, and so does a task there that cancels one of its own.
        """
        is_meant = self._tracker.timers_just_fired or was_made_in_clean_up()
        return self._manifest.winding_down and pending.is_clean_up and not is_meant

    def is_due_at(self, task: Task, pending: PendingBoundary) -> bool:
        """Tell whether a cancellation that was held back is to be raised in place of this boundary."""
        if task in self.late and pending.is_new and (self.late[task] or not pending.is_clean_up):
            del self.late[task]
            return bool(task.cancelling())
        return False

    def deliver_soon(self, task: Task) -> None:
        """Arrange to cancel a task that is past the effect which held its cancellation back."""
        self._tracker.loop.call_later(_LATE_CANCEL_SECONDS, self._cancel_again, task, context=outside_agent())

    def _cancel_again(self, task: Task) -> None:
        """Deliver a cancellation that was held back, to a task that has come to no further boundary."""
        if task not in self._boundaries:
            self.deliver_now(task)

    def deliver_now(self, task: Task) -> None:
        """Cancel the task again, if its cancellation was held back."""
        if task in self.late:
            del self.late[task]
            if task.cancelling():
                task.uncancel()
                task.cancel()
