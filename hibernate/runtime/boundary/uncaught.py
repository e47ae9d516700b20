"""Tell which boundaries' errors ended an agent, so that a retry makes those boundaries again."""

import asyncio
import sys
from typing import Any

from hibernate.model.manifest import Call, Manifest, Wait
from hibernate.tasks.task import AgentTask, TaskTable


class Uncaught:
    """Track the boundaries' errors that the agent's code has not acted on yet."""

    def __init__(self, manifest: Manifest, table: TaskTable) -> None:
        self._manifest, self._table = manifest, table
        self.timeouts: list[str] = []  # The slots of the snapshot's timeouts that have fired.
        self._errors: dict[str, tuple[BaseException, asyncio.Task[Any] | None]] = {}  # By slot.
        self._latest: set[str] = set()  # No boundary has begun since these.
        self._cut_short: dict[str, tuple[Call | None, Wait | None]] = {}  # While one of them was under way.

    def note_raised(self, slot: str, error: BaseException) -> None:
        """Note that this boundary's error is being raised in the current task."""
        if slot in self._manifest.raised:
            self._errors[slot] = error, asyncio.current_task()
            self._latest.add(slot)

    def note_boundary(self) -> None:
        """Forget the errors that the current task has acted on by going on to a boundary."""
        self.timeouts.clear()
        if self._errors:
            task, handled = asyncio.current_task(), _behind(sys.exception(), any_link=True)
            for slot, (error, its_task) in list(self._errors.items()):
                if its_task is task or id(error) in handled or slot not in self._manifest.raised:
                    del self._errors[slot]
                    self._manifest.forget_error(slot)
            self._latest.clear()
        if not self._errors:
            self._cut_short.clear()

    def note_cut(self) -> None:
        """Forget the errors that a snapshot is now past. A task that one has ended keeps it for a retry."""
        for known in (self._errors, self._latest, self._cut_short):
            known.clear()
        self.timeouts.clear()

    def note_abandoned(self, slot: str) -> None:
        """Remember a wait or an approval that was cancelled while an error was under way."""
        call, wait = self._manifest.calls.get(slot), self._manifest.waits.get(slot)
        if self._errors and (wait or (call and call.asked is not None)):
            self._cut_short[slot] = call, wait

    def reopen(self, error: BaseException, *, goes_on: bool) -> None:
        """Mark the boundaries whose errors caused this uncaught one, so that a retry makes them again.

        An error that was only being handled does not count, since the fault is then the handler's. Tasks that
        the error cut short keep their approvals and, if the agent `goes_on`, their timers.
        """
        manifest, causes = self._manifest, _behind(error, any_link=False)
        errors = self._errors.items()
        slots = [slot for slot, (raised, task) in errors if id(raised) in causes and _can_be_waited_for(task)]
        for task in self._table.failed_and_observed:
            if task.for_retry and id(task._exception) in causes:
                for slot, call in task.for_retry.calls.items():
                    manifest.raised.setdefault(slot, Call.model_validate_json(call) if call else None)
                    slots.append(slot)
        if not slots and any(isinstance(link, TimeoutError) for link in causes.values()):
            slots += self.timeouts[-1:]
        if not slots:
            return
        slots += [slot for slot in self._latest if self._ended_its_task(slot)]  # `gather` raises only one.
        manifest.again = list(dict.fromkeys([*manifest.again, *slots, *self._cut_short]))
        for slot, (call, wait) in self._cut_short.items():
            if call:
                (manifest.calls if goes_on else manifest.raised)[slot] = call
            if wait and goes_on:
                manifest.waits[slot] = wait

    def _ended_its_task(self, slot: str) -> bool:
        error, task = self._errors[slot]
        if task is None or not task.done() or task.cancelled():
            return False
        return id(error) in _behind(task.exception(), any_link=False)


def _can_be_waited_for(task: asyncio.Task[Any] | None) -> bool:
    """Tell whether the agent would wait for this task's retry, and not just ask it for its result."""
    return type(task) is not AgentTask or task.is_awaited or not task.is_observed


def _behind(error: BaseException | None, *, any_link: bool) -> dict[int, BaseException]:
    found, links = dict[int, BaseException](), [error]
    while links:
        if (link := links.pop()) is not None and id(link) not in found:
            found[id(link)] = link
            links += [link.__cause__, link.__context__ if any_link else None]
            links += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
    return found
