"""Make every agent in `hibernate_env` leave memory as soon as each of its boundaries is saved."""

import contextvars

from hibernate.runtime.driver import Driver
from hibernate.runtime.wake import Wake
from hibernate.testing.worker import attending

WAYS = ["in memory", "hibernated", "killed"]


def leave_at_every_boundary(monkeypatch, way):
    """Patch the runtime to leave in this way, and return a list that gains an item at each wake."""
    wakes, current, run, perform = [], contextvars.ContextVar("wake"), Wake.run, Driver._perform

    async def run_noted(self):
        wakes.append(way)
        current.set(self)
        return await run(self)

    async def perform_and_leave(self, pending):
        outcome = await perform(self, pending)
        if pending.begun and way == "hibernated":
            current.get().drain()
        elif pending.begun and way == "killed":
            await attending.get().die()
        return outcome

    monkeypatch.setattr(Wake, "run", run_noted)
    monkeypatch.setattr(Driver, "_perform", perform_and_leave)
    return wakes
