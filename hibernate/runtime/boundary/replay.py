"""Let replayed boundaries end in their original order, and hold new ones until the replay is over.

Without this, `asyncio.wait` or a list that tasks append to would come out differently after a wake.
"""

import asyncio
import heapq
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hibernate.capture.mutations import Watch
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.state.journal import Journal, is_journal_slot
from hibernate.runtime.state.journal_entries import Entry
from hibernate.tasks.idling import idling
from hibernate.tasks.tracker import (
    TaskTracker,
    let_results_settle,
    waits_at,
    waits_for_lock,
    waits_for_timer_or_lock,
)

Task = asyncio.Task[Any]

# How long a task that is busy in plain code gets to reach the boundary that the others wait for.
_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.005
_MOST_COMPARED = 16  # Calls, at each timer. With more under way, all count as disturbed.
# An outcome waits this long for other tasks' plain code, so that its changes are kept.
_POLLS_FOR_REST = 50


@dataclass(order=True)
class _Waiter:
    rank: float  # Its place among the entries that ended; infinite if it has none.
    cancelled: bool
    arrival: int
    slot: str = field(compare=False)
    is_new: bool = field(compare=False)
    entry: Entry | None = field(compare=False)
    go: asyncio.Future[bool] = field(compare=False)


class Replay:
    """Hold each boundary back until it is its turn."""

    def __init__(
        self, journal: Journal, tracker: TaskTracker, boundaries: Mapping[Task, PendingBoundary]
    ) -> None:
        self._journal, self._tracker, self._boundaries = journal, tracker, boundaries
        self._one_at_a_time = asyncio.Lock()
        self._was_restless = self._has_timer_fired = False
        self._waiters: list[_Waiter] = []
        self._arrivals = itertools.count()
        self._pump: asyncio.Task[None] | None = None

    @property
    def is_under_way(self) -> bool:
        return bool(self._waiters or self._journal.undelivered or self._journal.unclaimed)

    @property
    def is_delivering(self) -> bool:
        """True if a saved outcome waits only for its turn, or a task may yet come back for one."""
        return not self._is_stuck() or any(waiter.rank < math.inf for waiter in self._waiters)

    async def turn(self, slot: str, entry: Entry | None, *, is_new: bool, must_queue: bool = False) -> bool:
        """Wait until this boundary may go on. Return False if that is only because no task can otherwise.

        A boundary that was cancelled the first time waits here to be cancelled again.
        """
        cancelled = entry is not None and entry.outcome is None
        rank, go = self._journal.undelivered.get(slot, math.inf), asyncio.get_running_loop().create_future()
        waiter = _Waiter(rank, cancelled, next(self._arrivals), slot, is_new, entry, go)
        if entry and not cancelled and slot not in self._journal.undelivered:
            return True  # The others gave up waiting for it.
        is_alone = len(self._tracker.tasks) == 1 and not must_queue
        if not cancelled and self._is_next(waiter) and (is_alone or not (entry or self._waiters)):
            self._pass(waiter)
            return True
        heapq.heappush(self._waiters, waiter)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._release_in_order())
        with idling("tasks"):
            return await waiter.go

    async def come_to_rest(self, watch: Watch | None) -> bool:
        """Wait until no task is in plain code, or has an outcome on its way. Return False if one stays so.

        A replay can find that same moment again, so what a call has changed is recorded and repeated there.
        With no `watch`, a task in `asyncio.sleep` counts as being at rest.
        """
        async with self._one_at_a_time:
            polls = 1 if self._was_restless else _POLLS_FOR_REST
            while polls:
                # A replay's timers keep other times, so it passes over only those that changed nothing here.
                if watch:
                    may_differ = watch.is_disturbed or (self._has_timer_fired and watch.shares_closure)
                    watch.passes_sleepers = not (may_differ or self._is_at_rest(passes_sleepers=False))
                if await self._stays_at_rest(watch):
                    break
                polls -= not any(pending.ended for pending in self._boundaries.values())
                await _until_next_poll()
            self._was_restless = not polls
            return bool(polls)

    async def wait_for_outcomes(self) -> None:
        """Let the calls that are in `come_to_rest` go first."""
        async with self._one_at_a_time:
            pass

    def note_timer(self) -> None:
        """Find out whether the code that this timer wakes changes what a call under way can reach."""
        self._has_timer_fired = True
        watches = [one.watch for one in self._boundaries.values() if one.watch and not one.watch.is_disturbed]
        befores = [watch.current_states() for watch in watches] if len(watches) <= _MOST_COMPARED else None

        def compare() -> None:
            for number, watch in enumerate(watches):
                pairs = zip(befores[number], watch.current_states(), strict=True) if befores else None
                watch.is_disturbed |= pairs is None or not all(old.is_same(new) for old, new in pairs)

        if watches:
            self._tracker.after_results_settle(compare)

    async def _stays_at_rest(self, watch: Watch | None) -> bool:
        """Tell whether the tasks are at rest. It looks twice, as a result may be on its way to one."""
        passes_sleepers = watch.passes_sleepers if watch else True
        if not self._is_at_rest(passes_sleepers):
            return False
        if len(self._tracker.tasks) > 1:
            await let_results_settle()
        return self._is_at_rest(passes_sleepers) and not (passes_sleepers and watch and watch.is_disturbed)

    def _is_at_rest(self, passes_sleepers: bool) -> bool:
        waiting = {task for task, pending in self._boundaries.items() if not pending.ended}
        also = waits_for_timer_or_lock if passes_sleepers else waits_for_lock
        return len(waiting) == len(self._boundaries) and self._tracker.all_blocked(waiting, also)

    def _is_stuck(self) -> bool:
        rests = ("wait", "replay", "stopped")
        resting = {task for task, pending in self._boundaries.items() if pending.blocked_by in rests}
        return self._tracker.all_blocked(resting, _waits_at_leaf) and not self._tracker.has_timers()

    def _is_next(self, waiter: _Waiter) -> bool:
        if waiter.cancelled:  # Whatever cancelled one of the snapshot's has come again by then, or will not.
            return not (is_journal_slot(waiter.slot) or self._journal.undelivered or self._journal.replaying)
        if self._journal.undelivered:
            return next(iter(self._journal.undelivered)) == waiter.slot
        return not (waiter.is_new and self._journal.unclaimed)

    def _pass(self, waiter: _Waiter) -> None:
        undelivered = self._journal.undelivered
        while undelivered and next(iter(undelivered.values())) <= waiter.rank:
            undelivered.popitem(last=False)

    async def _release_in_order(self) -> None:
        now = asyncio.get_running_loop().time
        since, was_stuck = now(), False
        while self._waiters:
            await let_results_settle()
            waiter = self._waiters[0]
            if self._tracker.has_timers() and any(
                other.cancelled and not other.go.done() for other in self._waiters
            ):
                since = now()  # A task waits for the timer that cancelled it the first time.
            out_of_patience = not waiter.cancelled and now() - since > _PATIENCE_SECONDS
            if waiter.go.done():
                heapq.heappop(self._waiters)
                continue
            entry = waiter.entry
            is_next = self._is_next(waiter)
            is_next = is_next and not (
                entry and entry.was_at_rest and not self._is_at_rest(entry.passes_sleepers)
            )
            if is_next or out_of_patience or (was_stuck and self._is_stuck()):
                heapq.heappop(self._waiters)
                self._pass(waiter)
                waiter.go.set_result(is_next or out_of_patience)
                since, was_stuck = now(), False
            else:
                was_stuck = self._is_stuck()
                await _until_next_poll()


def _waits_at_leaf(task: Task) -> bool:
    return waits_at(task) is not None


async def _until_next_poll() -> None:
    with idling("poll"):
        await asyncio.sleep(_POLL_SECONDS)
