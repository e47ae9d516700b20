"""Watch a running agent: flush it in time, and say when it should leave this worker, and in what state."""

import asyncio
import math
import time

from hibernate.model import transitions
from hibernate.model.manifest import State
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.execution import Execution
from hibernate.runtime.handlers.children import pass_on_cancels
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.process.leases import Lease, LeaseLost
from hibernate.snapshot.redaction_policy import without_dropped
from hibernate.tasks.idling import idling
from hibernate.tasks.timers import Timer
from hibernate.tasks.tracker import TURNS_TO_SETTLE, waits_for_lock

_PATIENCE_SECONDS = 20  # For plain code to reach a boundary. Effects get as long as they need.
_POLL_SECONDS = 0.1
_SHORT_WAIT_SECONDS = 1  # An agent does not count as hibernated during a shorter wait.
_MANY, _SECONDS_FOR_EACH, _SETTLING_SECONDS_FOR_EACH = 32, 0.0001, 0.002


class Supervisor:
    """Watch one running agent from the wake's own task."""

    def __init__(self, run: Execution, lease: Lease, changed: asyncio.Event) -> None:
        self._execution, self._driver, self._context = run, run.driver, run.context
        self._lease, self._changed = lease, changed
        self._copy, self._manifest, self._host = run.context.copy, run.context.copy.manifest, run.context.host
        self._is_draining = False
        self._leave_by = math.inf
        self._resting_since: float | None = None
        self._last_ran = -1, 0.0  # On the table's clock, and on this process's.
        self._is_idle = False  # The agent was only waiting when it was last looked at.
        self._is_pinned = False  # An asyncio timer, lock or queue kept it in memory then.
        self._place, self._context.before_wait = self._context.gate.place, self._rest_with_commit
        self._place.evict = lease.on_asked_to_leave = self._drain_if_idle
        self._is_flush_asked, lease.on_asked_to_flush = False, self._ask_for_flush

    def drain(self) -> None:
        """Make the agent leave at its next boundary."""
        self._is_draining = self._context.gate.halted = True
        self._changed.set()

    def _ask_for_flush(self) -> None:
        self._is_flush_asked = True
        self._changed.set()

    def _drain_if_idle(self) -> None:
        """If the agent is only waiting, make it leave without running more code."""
        if self._is_idle and self._waits_at_all() and not self._context.tracker.has_timers():
            self.drain()

    async def until_it_leaves(self) -> State | None:
        """Wait until the agent has to leave. Return the state to leave in, or None if its code has ended."""
        context, manifest = self._context, self._manifest
        while True:
            self._changed.clear()
            self._is_idle = self._is_pinned = False
            await context.inbox.read_orders()
            await pass_on_cancels(self._copy)
            if (failure := context.files.problem or context.failure) or self._lease.lost:
                raise failure or LeaseLost
            context.gate.halted |= context.files.is_wanted_by_another
            if self._execution.outcome:
                return None
            may_rest = not self._is_settling()
            if may_rest and context.cuts.is_worth_trying and self._wants_cut():
                await context.cuts.take_if_possible()
                continue
            if manifest.winding_down and self._is_saved_at_rest() and not context.gate.must_halt():
                context.cancels.tell_resting_tasks()
            if state := self._reason_to_leave() or (await self._hibernates() if may_rest else None):
                return state
            self._is_idle = may_rest and self._waits_at_all()
            self._is_pinned = context.tracker.has_timers() if self._is_idle else self._waits_in_memory()
            if may_rest and self._is_waiting() and manifest.state != "hibernated":
                await self._rest()
            elif self._copy.seconds_to_flush() <= 0 or self._copy.should_flush_soon or self._is_flush_asked:
                self._is_flush_asked = False
                await self._copy.flush()
            elif self._copy.commit_due_at <= time.monotonic() and not self._is_about_to_commit():
                await self._copy.commit()
            else:
                await self._until_next_look()

    def _is_about_to_commit(self) -> bool:
        """Tell whether the agent is late only because the loop is busy. If so, put its commit off again."""
        boundaries = self._context.boundaries.values()
        is_on_its_way = not self._context.tracker.turns.is_quiet or any(
            not (pending.begun or pending.blocked_by) or pending.ended for pending in boundaries
        )
        if is_on_its_way:
            self._copy.commit_later()
        return is_on_its_way

    async def _rest(self) -> None:
        """Mark the agent as hibernated, and save that to the store or, where that will do, to Redis."""
        copy = self._copy
        self._hibernate(pinned=self._is_pinned, unflushed=not self._is_pinned and self._may_rest_unflushed())
        await (copy.commit() if copy.is_resting_unflushed else copy.flush(is_committed=True))

    def _rest_with_commit(self, pending: PendingBoundary, seconds: float | None) -> None:
        """Let a lone task's commit of its wait say that it rests, which would otherwise take another."""
        context = self._context
        is_lone = pending.frames and not (context.tracker.deadlines.live or context.tracker.has_timers())
        is_long = seconds is None or seconds > 2 * self._short_wait
        if is_lone and is_long and not self._manifest.winding_down and self._may_rest_unflushed():
            self._hibernate(pinned=False, unflushed=True)

    def _may_rest_unflushed(self) -> bool:
        return bool(self._linger) and self._copy.may_rest_unflushed

    def _hibernate(self, *, pinned: bool, unflushed: bool) -> None:
        transitions.hibernate_in_memory(self._manifest, pinned=pinned)
        self._manifest.timer_ms = self._context.tracker.deadlines.next_ms()
        self._resting_since, self._copy.is_resting_unflushed = None, unflushed

    async def _until_next_look(self) -> None:
        resting, count = self._manifest.state == "hibernated", len(self._context.boundaries)
        self._resting_since = (self._resting_since or time.monotonic()) if resting else None
        if self._is_pinned:
            self._place.give_up(is_pinned=True)
        elif self._is_idle:
            self._place.give_up(
                idle_bytes=lambda: self._copy.estimated_bytes + self._context.inbox.kept_bytes
            )
        with idling("poll"):
            await wait_for_event(self._changed, self._seconds_to_next_look())
            if count > _MANY:  # Each look takes time in proportion to them.
                await asyncio.sleep(count * _SECONDS_FOR_EACH)

    def _is_settling(self) -> bool:
        """Tell whether an agent with many open boundaries has run too lately to be saved at rest.

        That takes time in proportion to them, so it is not done each time that one of them ends.
        """
        count, clock = len(self._context.boundaries), self._context.tracker.table.clock
        if (
            count <= _MANY
            or not self._linger
            or self._manifest.winding_down
            or self._context.gate.must_halt()
        ):
            return False
        if clock != self._last_ran[0]:
            self._last_ran = clock, time.monotonic()
        return time.monotonic() < self._last_ran[1] + count * _SETTLING_SECONDS_FOR_EACH

    def _wants_cut(self) -> bool:
        """Tell whether the agent is to be saved where it rests, though no new boundary asks for that."""
        context, deadlines = self._context, self._context.tracker.deadlines
        boundaries = context.boundaries.values()
        if context.gate.must_halt():
            return all(
                pending.blocked_by or not (pending.has_effect or pending.ended) for pending in boundaries
            )
        newest = next(reversed(deadlines.live.values()), None)
        if self._manifest.winding_down or (newest and not newest.is_saved and not self._is_soon(newest)):
            return True
        return all(pending.is_waiting for pending in boundaries) and not self._is_deadline_soon()

    def _is_soon(self, timer: Timer) -> bool:
        """Tell whether a sleep or a timeout ends too soon for the agent to leave memory for it."""
        shortest = 0 if timer.saved.is_timeout else self._host.shortest_sleep_seconds
        return timer.when() <= asyncio.get_running_loop().time() + max(self._short_wait, shortest)

    def _is_deadline_soon(self) -> bool:
        return any(map(self._is_soon, self._context.tracker.deadlines.live.values()))

    def _is_saved_at_rest(self) -> bool:
        """Tell whether the snapshot has every task just where it waits."""
        cuts = self._context.cuts
        is_owed_cancel = any(task not in self._context.boundaries for task in self._context.cancels.late)
        return (
            cuts.is_current
            and self._context.tracker.turns.is_quiet
            and not (cuts.is_resuming or is_owed_cancel)
        )

    def _reason_to_leave(self) -> State | None:
        context, held_as = self._context, self._context.gate.held_as()
        if held_as == "cancelled":
            return held_as
        if not context.gate.must_halt():
            return None
        busy = [pending for pending in context.boundaries.values() if not pending.blocked_by]
        if any(pending.has_effect for pending in busy):
            return None
        if stop := self._driver.stop:
            return transitions.stop(self._manifest, stop.code, without_dropped(str(stop)))
        if self._only_waits() and not held_as:
            return None  # It hibernates instead.
        # Only a stopping worker gives up on a read. A task may be stuck behind one that stands still.
        if self._is_draining or (context.gate.halted and not busy):
            self._leave_by = min(self._leave_by, time.monotonic() + _PATIENCE_SECONDS)
        else:
            self._leave_by = math.inf
        causes = ("wait", "pause", "stopped")
        if self._is_saved_at_rest():
            is_blocked = all(pending.blocked_by in causes for pending in context.boundaries.values())
        else:
            is_blocked = not context.cuts.is_resuming and context.all_blocked(*causes, also=waits_for_lock)
        if is_blocked or time.monotonic() > self._leave_by:
            return held_as or "ready"
        return None

    async def _hibernates(self) -> State | None:
        if self._seconds_to_linger() > 0 or not self._only_waits():
            return None
        # A task looks blocked while a result is on its way to it, which may be so at any one turn.
        for _ in range(TURNS_TO_SETTLE if len(self._context.tracker.tasks) > 1 else 0):
            await asyncio.sleep(0)
            if not self._only_waits():
                return None
        self._manifest.timer_ms = self._context.tracker.deadlines.next_ms()
        return "hibernated"

    def _only_waits(self) -> bool:
        return self._is_waiting() and not self._context.tracker.has_timers()

    def _is_waiting(self) -> bool:
        """Tell whether only a message, or a timer that outlasts a short wait, can move the agent on."""
        soon = asyncio.get_running_loop().time() + self._short_wait if self._linger else -math.inf
        return (
            all(pending.due_at > soon for pending in self._context.boundaries.values())
            and self._waits_at_all()
            and not self._is_deadline_soon()
        )

    def _waits_at_all(self) -> bool:
        context, boundaries = self._context, self._context.boundaries.values()
        if context.cuts.is_resuming or not all(one.is_waiting for one in boundaries):
            return False
        return self._is_saved_at_rest() or (bool(boundaries) and context.all_blocked("wait"))

    def _waits_in_memory(self) -> bool:
        """Tell whether the agent waits for what may need its place: a child, or another agent's lock."""
        if boundaries := self._context.boundaries.values():
            return all(one.is_waiting for one in boundaries) and self._context.tracker.all_suspended()
        return self._context.all_blocked(also=waits_for_lock)

    @property
    def _linger(self) -> float:
        if self._context.gate.halted:
            return 0
        # Releasing an agent clears its crashes, which would otherwise add up with each death of a worker.
        is_brief = self._lease.grant.crashes or not self._place.may_linger or self._manifest.is_in_line
        return min(self._host.settings.linger_seconds, _SHORT_WAIT_SECONDS if is_brief else math.inf)

    @property
    def _short_wait(self) -> float:
        return min(self._linger, _SHORT_WAIT_SECONDS)

    def _seconds_to_linger(self) -> float:
        rested = time.monotonic() - self._resting_since if self._resting_since else 0
        return self._linger - rested

    def _seconds_to_next_look(self) -> float:
        lingering = self._seconds_to_linger() if self._resting_since else 0
        if lingering > 0 and self._is_idle and not self._is_pinned:  # Thousands may linger, so none polls.
            return min(self._copy.seconds_to_flush(), lingering)
        # Nothing tells of a plain task that blocks or of a timer that is cancelled, so those are polled.
        unannounced = self._context.gate.halted or (
            len(self._context.tracker.tasks) > 1 and self._manifest.waits
        )
        return min(
            self._copy.seconds_to_flush(),
            self._copy.commit_due_at - time.monotonic(),
            max(self._host.settings.store_lag_seconds, _POLL_SECONDS),
            _POLL_SECONDS if unannounced else 1,
            lingering if lingering > 0 else 1,
        )
