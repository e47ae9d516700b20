"""Limit how many agents a process runs at once, and how much memory its waiting agents keep."""

import asyncio
import contextlib
import sys
from collections.abc import Callable

LONGEST_IN_LINE_SECONDS = 5


class Places:
    """The places of one process. An agent has one while it is busy, and gives it up while it only waits."""

    def __init__(self, budget_bytes: float) -> None:
        self.count, self.taken, self.grants = sys.maxsize, 0, 0
        self.on_free: Callable[[], None] = lambda: None
        self.line: dict[Place, None] = {}  # Those that wait for a place, in order.
        self.idle: dict[Place, int] = {}  # The bytes of each waiting agent, longest idle first.
        self._bytes_left = budget_bytes

    def pass_on(self) -> None:
        """Give the free places to those that have waited longest."""
        while self.line and self.taken < self.count:
            next(iter(self.line)).grant()
        self.on_free()

    def add_idle(self, place: "Place", size: int) -> bool:
        """Count a waiting agent's memory, and tell whether the budget has room for it.

        As many agents as there are places may stay beyond the budget, since that many might be running.
        """
        self.idle[place] = size
        self._bytes_left -= size
        while self._bytes_left < 0 and self.idle and len(self.idle) + self.taken > self.count:
            self.remove_idle(oldest := next(iter(self.idle)))
            oldest.evict()
        return self._bytes_left >= 0

    def remove_idle(self, place: "Place") -> None:
        self._bytes_left += self.idle.pop(place, 0)


class Place:
    """One wake's claim to a place."""

    def __init__(self, places: Places) -> None:
        self._places, self._granted = places, asyncio.Event()
        self.evict: Callable[[], object] = lambda: None  # It makes the waiting agent leave memory.
        self.may_linger = True  # The budget had room for it when it last began to wait.
        self._is_pinned = False

    @property
    def is_held(self) -> bool:
        return self._granted.is_set()

    def claim(self) -> None:
        """Take a place, or join the line for one. A pinned agent never waits, as others may wait for it."""
        places = self._places
        places.remove_idle(self)
        if not self.is_held:
            if self._is_pinned or (places.taken < places.count and not places.line):
                self.grant()
            else:
                places.line[self] = None

    async def wait(self) -> bool:
        """Wait in line, and tell whether that gave a place. In a slow line, another worker is likelier to."""
        for _ in range(LONGEST_IN_LINE_SECONDS):
            if self.is_held:
                break
            grants = self._places.grants
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._granted.wait()
            if self._places.grants == grants:
                break
        return self.is_held

    def grant(self) -> None:
        self._places.line.pop(self, None)
        self._places.taken += 1
        self._places.grants += 1
        self._granted.set()

    def give_up(self, *, is_pinned: bool = False, idle_bytes: Callable[[], int] | None = None) -> None:
        """Free the place. With `idle_bytes`, the agent stays in memory for as long as the budget allows."""
        places, self._is_pinned = self._places, is_pinned
        places.line.pop(self, None)
        if self.is_held:
            places.taken -= 1
            self._granted.clear()
            places.pass_on()
        if idle_bytes is None:
            places.remove_idle(self)
        elif self not in places.idle:
            self.may_linger = places.add_idle(self, idle_bytes())
