"""Run an agent's code, and take it across each boundary."""

import asyncio
import contextlib
import contextvars
import secrets
from typing import Any

from hibernate.errors import UnreadableState, UnsaveableState
from hibernate.frames import Frame, current_stack, restore
from hibernate.runtime.agents import Agent
from hibernate.runtime.boundaries import Boundary, CheckpointRequest, Outcome, Request, WaitRequest
from hibernate.runtime.branches import Branches, Dropped, outside_agent
from hibernate.runtime.calls import ToolCall
from hibernate.runtime.crossing import Crossing, Stop
from hibernate.runtime.foreign import warn_about_helpers, warn_once
from hibernate.runtime.host import Host
from hibernate.runtime.inbox import Inbox
from hibernate.runtime.journal import Entry, Journal
from hibernate.runtime.registry import inside_agent
from hibernate.runtime.replay import Replay
from hibernate.runtime.stack import (
    Foreign,
    Snapshot,
    Start,
    can_stay_open,
    dump_outcome,
    dump_stack,
    position,
)
from hibernate.runtime.tools import ToolRequest
from hibernate.runtime.waits import perform_wait
from hibernate.runtime.working_copy import WorkingCopy
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.pickling import loads, shared_names

_CLEAN_UP_SECONDS = 5
_LATE_CANCEL_SECONDS = 1
_RETURN_THE_CHANGE = "Have the tool return what it changes."


class Execution:
    """The agent's tasks run user code. Each boundary is carried out by a task of ours, its driver."""

    def __init__(
        self, host: Host, copy: WorkingCopy, inbox: Inbox, journal: Journal, changed: asyncio.Event
    ) -> None:
        self.host, self.copy, self.inbox, self.journal = host, copy, inbox, journal
        self._changed = changed
        self.branches = Branches(
            saveable=lambda value: can_stay_open(value, host.resources.shared),
            cross=self._cross,
            on_change=changed.set,
        )
        self._replay = Replay(journal, self._is_stuck, self.branches)
        self.root: Frame[Any] | None = None
        self.crossings: dict[asyncio.Task[Any], Crossing] = {}
        self._drivers: set[asyncio.Task[Outcome]] = set()
        self._cancelled_late: set[asyncio.Task[Any]] = set()
        self._refusals = 0
        self._main: asyncio.Task[None] | None = None
        self.outcome: Outcome | None = None
        self.attention: str | None = None
        self.failure: Exception | None = None  # Of the runtime, not of the agent.
        self.halted = False  # No new boundary begins.

    async def loads(self, data: bytes) -> Any:
        await self.host.resources.provide(shared_names(data))
        return loads(data, self.host.resources.shared)

    async def load(self) -> Start | None:
        """Gives the arguments if the agent has not run yet."""
        saved: Start | Snapshot = await self.loads(await self.copy.read(self.copy.manifest.snapshot))
        if isinstance(saved, Start):
            return saved
        boundary: Boundary[Any] = Boundary(saved.request, saved.slot, saved.outcome)
        boundary.keep_quiet()
        self.root = restore(saved.frames, boundary)
        return None

    def start(self, agent: Agent[..., Any], start: Start | None) -> None:
        context = contextvars.copy_context()
        context.run(current_stack.set, self.branches)
        context.run(inside_agent.set, True)
        self._main = asyncio.create_task(self._run(agent, start), context=context)

    async def _run(self, agent: Agent[..., Any], start: Start | None) -> None:
        try:
            if start:
                self.root = agent(*start.args, **start.kwargs)  # type: ignore[assignment]
            assert self.root is not None
            outcome = Outcome(await self.root)
        except BaseException as error:
            outcome = Outcome(error=error)
        # As with asyncio.run, tasks that are left are cancelled. Effects in them still run to their end.
        while not self.branches.dropped and (others := self.branches.others()):
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        if self.journal.unclaimed_effects:
            self.attention = self.attention or self._drift()
        elif not self.branches.dropped:
            self.outcome = outcome

    async def drop(self) -> None:
        """Throw the frames away, without running their clean-up."""
        if not self.branches.dropped:
            self.branches.dropped = Dropped
            tasks = [*self.branches.tasks, *self._drivers]
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)

    def all_blocked(self, *rests: str) -> bool:
        return self.branches.all_blocked(
            {task for task, crossing in self.crossings.items() if crossing.rest in rests}
        )

    def forget_stale_waits(self) -> None:
        """A wait that a replay did not come back to would otherwise wake the agent for ever."""
        for slot in set(self.copy.manifest.waits).difference(
            crossing.slot for crossing in self.crossings.values()
        ):
            del self.copy.manifest.waits[slot]

    def _is_stuck(self) -> bool:
        return self.all_blocked("wait", "replay", "stopped") and not self.branches.has_timers()

    async def _cross(self, boundary: Boundary[Any]) -> Any:
        task = asyncio.current_task()
        assert task is not None
        try:
            if self.branches.dropped:
                raise Dropped
            crossing = self.crossings[task] = self._enter(boundary)
        except (Dropped, UnsaveableState):
            # Code that catches this in a loop must not hold up the worker.
            self._refusals += 1
            await asyncio.sleep(0 if self._refusals < 100 else 1)
            raise
        try:
            if task in self._cancelled_late and crossing.is_new:
                self._cancelled_late.remove(task)
                if task.cancelling():
                    self._abandon(crossing)
                    raise asyncio.CancelledError
            outcome = await self._follow(task, crossing)
        finally:
            if not self.branches.dropped:
                del self.crossings[task]
                self._changed.set()
        if task in self._cancelled_late:
            self.branches.loop.call_later(
                _LATE_CANCEL_SECONDS, self._cancel_again, task, context=outside_agent()
            )
        return outcome.unwrap()

    def _cancel_again(self, task: asyncio.Task[Any]) -> None:
        """For a task that came to no further boundary."""
        if task in self._cancelled_late and task not in self.crossings:
            self._cancelled_late.remove(task)
            if task.cancelling():
                task.uncancel()
                task.cancel()

    async def _follow(self, task: asyncio.Task[Any], crossing: Crossing) -> Outcome:
        driver = asyncio.create_task(self._drive(crossing), context=outside_agent())
        self._drivers.add(driver)
        driver.add_done_callback(self._drivers.discard)
        while True:
            try:
                return await asyncio.shield(driver)
            except asyncio.CancelledError:
                if self.branches.dropped or driver.cancelled():
                    raise
                if not crossing.is_firm:
                    driver.cancel()
                    self._abandon(crossing)
                    raise
                # Under asyncio.timeout, raising now would show an effect as a failure to retry.
                # The cancellation is delivered at the task's next boundary, if it still stands.
                self._cancelled_late.add(task)

    def _enter(self, boundary: Boundary[Any]) -> Crossing:
        """Take a snapshot if there is a stack to save, or else find the boundary's slot in the journal."""
        request, journal, shared = boundary.request, self.journal, self.host.resources.shared
        assert request is not None
        self.copy.manifest.state = "running"
        frames = self._frames_above(boundary)
        if boundary.slot:
            return self._claim(request, boundary.slot, frames)
        slot = journal.next_slot(self._fingerprint(request)) if journal.replaying else None
        if frames and not (slot and journal.knows(slot)):
            try:
                crossing = Crossing(request, secrets.token_hex(8), frames, self._changed)
                snapshot = dump_stack(frames, crossing.slot, shared, request=request)
            except Foreign as foreign:
                warn_once(foreign.where, foreign.cause, foreign.remedy)
            else:
                if journal.unclaimed_effects:
                    self.attention = self.attention or self._drift()
                else:
                    self._replace_snapshot(snapshot)
                return crossing
        return self._claim(request, slot or journal.next_slot(self._fingerprint(request)), None)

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

    def _fingerprint(self, request: Request) -> str:
        try:
            return fingerprint(request.identity(), self.host.resources.shared)
        except RecursionError:
            raise UnsaveableState(
                f"The arguments of `{request.name}` are nested too deeply to be saved."
            ) from None

    def _claim(self, request: Request, slot: str, frames: list[Frame[Any]] | None) -> Crossing:
        is_new = not self.journal.knows(slot)
        entry = self.journal.claim(slot)
        is_new |= entry is not None and entry.outcome is None
        return Crossing(request, slot, frames, self._changed, is_new=is_new, entry=entry)

    async def _drive(self, crossing: Crossing) -> Outcome:
        try:
            return await self._perform(crossing)
        except (Stop, UnreadableState) as stop:
            self.attention = self.attention or str(stop)
        except Exception as error:
            self.failure = self.failure or error
        return await self._stand_still(crossing)

    async def _stand_still(self, crossing: Crossing) -> Outcome:
        """Until the agent is dropped."""
        with crossing.resting("stopped"):
            return await asyncio.Future[Outcome]()

    async def pause(self, crossing: Crossing, seconds: float) -> None:
        """Between a call's attempts, where the agent may leave."""
        with crossing.resting("pause"):
            await asyncio.sleep(seconds)
        if self.halted or self.attention:
            await self._stand_still(crossing)

    async def _perform(self, crossing: Crossing) -> Outcome:
        request, entry = crossing.request, crossing.entry
        new_effect = request.has_effect and crossing.is_new
        if not self.attention:
            with crossing.resting("replay"):
                await self._replay.turn(crossing.slot, entry, new_effect=new_effect)
        if entry and entry.outcome:
            if entry.changed_to and entry.changed_to != self._fingerprint(request):
                raise Stop(f"On waking, {_changed_arguments(entry.name)}. {_RETURN_THE_CHANGE}")
            outcome: Outcome = await self.loads(entry.outcome)
            return outcome
        if self.halted or self.attention:
            await self._stand_still(crossing)
        if new_effect and self.journal.unclaimed_effects:
            raise Stop(self._drift())
        crossing.begun = True
        match request:
            case ToolRequest():
                outcome = await ToolCall(self, crossing, request).perform()
            case WaitRequest():
                outcome = await perform_wait(self, crossing, request)
            case _:
                outcome = self.settle(crossing, Outcome(), binding=False)
        milestone = request.milestone if isinstance(request, CheckpointRequest) else None
        if milestone:
            self.copy.manifest.milestones[milestone] = self.copy.manifest.snapshot
        await (self.copy.flush() if milestone else self.copy.commit())
        return outcome

    def settle(self, crossing: Crossing, outcome: Outcome, *, binding: bool) -> Outcome:
        """Put the boundary's outcome into the working copy, all at once, ready to be committed."""
        shared, name = self.host.resources.shared, crossing.request.name
        snapshot = None
        if crossing.frames:
            # The stack is saved again, because a tool may change its arguments or return one of them.
            with contextlib.suppress(UnsaveableState, Foreign):
                snapshot = dump_stack(crossing.frames, crossing.slot, shared, outcome=outcome)
        if snapshot:
            self._replace_snapshot(snapshot)
        else:
            data, changed_to = dump_outcome(outcome, name, shared), self._changed_to(crossing)
            self._close(crossing, Entry(crossing.slot, name, data, binding, changed_to))
        crossing.ended, self.copy.manifest.state = True, "running"
        return outcome

    def _changed_to(self, crossing: Crossing) -> str | None:
        if crossing.frames or crossing.slot.startswith(now := self._fingerprint(crossing.request)):
            return None
        warn_once(
            self.copy.manifest.location or "", _changed_arguments(crossing.request.name), _RETURN_THE_CHANGE
        )
        return now

    def _abandon(self, crossing: Crossing) -> None:
        if not self.attention:
            self._close(crossing, Entry(crossing.slot, crossing.request.name, None, binding=False))

    def _close(self, crossing: Crossing, entry: Entry) -> None:
        self.copy.manifest.calls.pop(crossing.slot, None)
        self.copy.manifest.waits.pop(crossing.slot, None)
        self.journal.add(entry)

    def _replace_snapshot(self, snapshot: bytes) -> None:
        self.journal.clear()
        self.copy.manifest.snapshot = self.copy.add("snapshot", snapshot)

    def _drift(self) -> str:
        names = ", ".join(f"`{name}`" for name in sorted(set(self.journal.unclaimed_effects.values())))
        return (
            f"The run has drifted: it had called {names}, and on waking it did not make the same call "
            "with the same arguments. Code under the journal runs again (see docs/agents.md): get changing "
            "values (time, random ids) from a tool, or put `await checkpoint()` after making them."
        )


def _changed_arguments(tool: str) -> str:
    return f"the journal cannot repeat a change to the arguments of `{tool}` made during its call"
