"""Let replayed boundaries end in their original order, and hold new ones until the replay is over.

Without this, `asyncio.wait` or a list that branches append to would come out differently after a wake.
"""

import asyncio
import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from hibernate.runtime.branches import Branches, let_results_travel
from hibernate.runtime.journal import Entry, Journal

# How long a branch that is busy in plain code gets to reach the boundary that the others wait for.
_PATIENCE_SECONDS = 30


@dataclass(order=True)
class _Waiter:
    rank: float  # Its place among the entries that ended; infinite if it has none.
    cancelled: bool
    arrival: int
    slot: str = field(compare=False)
    has_effect: bool = field(compare=False)
    go: asyncio.Future[None] = field(compare=False)


class Replay:
    def __init__(self, journal: Journal, is_stuck: Callable[[], bool], branches: Branches) -> None:
        self._journal = journal
        self._is_stuck, self._branches = is_stuck, branches
        self._waiters: list[_Waiter] = []
        self._arrivals = itertools.count()
        self._pump: asyncio.Task[None] | None = None

    @property
    def is_under_way(self) -> bool:
        return bool(self._waiters or self._journal.undelivered or self._journal.unclaimed_effects)

    async def turn(self, slot: str, entry: Entry | None, *, new_effect: bool) -> None:
        """A boundary that was cancelled the first time waits here to be cancelled again."""
        cancelled = entry is not None and entry.outcome is None
        rank, go = self._journal.undelivered.get(slot, math.inf), asyncio.get_running_loop().create_future()
        waiter = _Waiter(rank, cancelled, next(self._arrivals), slot, new_effect, go)
        if entry and not cancelled and slot not in self._journal.undelivered:
            return  # The others gave up waiting for it.
        if self._is_next(waiter) and (len(self._branches.tasks) == 1 or not (entry or self._waiters)):
            self._pass(waiter)
            return
        heapq.heappush(self._waiters, waiter)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._release_in_order())
        await waiter.go

    def _is_next(self, waiter: _Waiter) -> bool:
        if waiter.cancelled:
            return False
        if self._journal.undelivered:
            return next(iter(self._journal.undelivered)) == waiter.slot
        return not (waiter.has_effect and self._journal.unclaimed_effects)

    def _pass(self, waiter: _Waiter) -> None:
        undelivered = self._journal.undelivered
        while undelivered and next(iter(undelivered.values())) <= waiter.rank:
            undelivered.popitem(last=False)

    async def _release_in_order(self) -> None:
        now = asyncio.get_running_loop().time
        since, was_stuck = now(), False
        while self._waiters:
            await let_results_travel()
            waiter = self._waiters[0]
            if self._branches.has_timers() and any(
                other.cancelled and not other.go.done() for other in self._waiters
            ):
                since = now()  # A branch waits for the timer that cancelled it the first time.
            out_of_patience = not waiter.cancelled and now() - since > _PATIENCE_SECONDS
            if waiter.go.done():
                heapq.heappop(self._waiters)
            elif self._is_next(waiter) or out_of_patience or (was_stuck and self._is_stuck()):
                heapq.heappop(self._waiters)
                self._pass(waiter)
                waiter.go.set_result(None)
                since, was_stuck = now(), False
            else:
                was_stuck = self._is_stuck()
                await asyncio.sleep(0.005)
