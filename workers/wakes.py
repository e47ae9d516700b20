"""Track the wakes that one process is running, and limit how many run at once."""

import asyncio
import math
import os
import signal
import time
from collections.abc import Callable

from hibernate import log
from hibernate.runtime.process.host import Host
from hibernate.runtime.process.leases import Lease
from hibernate.runtime.process.places import Place
from hibernate.runtime.wake import Wake
from hibernate.storage.backend import Load
from hibernate.workers.deadline import exit_at_deadline

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
STOPPING = "Stopping at each agent's next boundary. A second signal stops at once."
_STOP_SECONDS = 21  # A second more than an agent gets to reach a boundary.
_WATCH_SECONDS = 0.2
_NO_STORE = "A worker could not use the store, so it gave the agent up. {}"
_WAITS = "Its worker cannot use the store, and no other has said that it can. {}"
_STOPPED = "A worker was stopped before it could save the agent to the store."


class Wakes:
    """The running wakes of one process."""

    def __init__(self, host: Host, concurrency: int) -> None:
        self._host = host
        self._newest: Place | None = None
        self._running: dict[asyncio.Task[object], Wake] = {}
        self._stop_by, self._begun = math.inf, 0
        self.stopping, self.changed = asyncio.Event(), asyncio.Event()
        host.places.count, host.places.on_free = concurrency, self.changed.set
        host.on_refusal = self.stop  # Other workers have the right settings.
        host.backend.load = self.load

    def load(self) -> Load:
        """Return this process's figures. Any thread may call this."""
        wakes = list(self._running.copy().values())
        lag = max((wake.store_lag_seconds() for wake in wakes), default=0)
        return Load(len(wakes), self._host.places.taken, self._begun, lag)

    def free_slots(self) -> int:
        """Return how many more wakes to begin.

        While agents in memory stand in line for places, one new wake joins them, so the queue still moves.
        """
        places = self._host.places
        if places.line:
            return int(self._newest not in places.line)
        return places.count - places.taken

    def begin(self, lease: Lease, *, why_unknown: str | None = None) -> asyncio.Task[object]:
        """Start a wake in a new task. While stopping, it hands the agent back."""
        wake = Wake(self._host, lease, why_unknown=why_unknown)
        if may_run := not self.stopping.is_set():
            self._newest = wake.place
            wake.place.claim()
        task: asyncio.Task[object] = asyncio.create_task(wake.run() if may_run else wake.decline())
        self._running[task], self._begun = wake, self._begun + 1
        task.add_done_callback(self._forget)
        return task

    def stop(self) -> None:
        """Make every wake stop at its agent's next boundary, and run no new one."""
        self._stop_by = min(self._stop_by, time.monotonic() + _STOP_SECONDS)
        self.stopping.set()
        self.changed.set()
        for wake in self._running.values():
            wake.drain()

    def stop_on_signals(
        self, *, is_child: bool, waits_for_others: Callable[[], bool] = lambda: False
    ) -> None:
        """Call `stop` on SIGTERM or SIGINT. A second signal kills the process, unless it is a child.

        A child may get one signal twice: from its parent, and with the whole process group.
        `waits_for_others` tells whether processes of its own are still stopping.
        """
        loop = asyncio.get_running_loop()

        def stop(*_: object) -> None:
            exit_at_deadline(lambda: bool(self._host.leases.running_calls()) or waits_for_others())
            if not is_child:  # This is not left to the loop, which an agent may be blocking.
                default_signals()
                log.info("worker_stopping", STOPPING, ref=None)
            if not loop.is_closed():
                loop.call_soon_threadsafe(self.stop)

        for number in STOP_SIGNALS:
            signal.signal(number, stop)
        os.register_at_fork(after_in_child=default_signals)  # For the processes that tools fork.

    async def hand_over_in_outages(self, *, always: bool = False) -> None:
        """Give up the agents that wait for the store while another worker can use it, until cancelled.

        With `always`, no other worker has to say so. Once stopping, any agent that is late is given up too.
        """
        health, has_notes = self._host.store_health, False
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            is_late, problem = time.monotonic() > self._stop_by, health.problem
            waiting = health.waiting_agents() if problem else ()
            for wake in list(self._running.values()) if is_late or waiting or has_notes else ():
                can_go = always or self.stopping.is_set() or wake.can_go_to(health.served_by_others)
                if is_late or (wake.ref in waiting and can_go):
                    wake.hand_over(_NO_STORE.format(problem) if problem else _STOPPED, must=is_late)
                elif not self.stopping.is_set():
                    await wake.explain(_WAITS.format(problem) if wake.ref in waiting else None)
            if waiting or has_notes:
                has_notes = any(wake.has_note for wake in self._running.values())

    async def finish(self) -> None:
        """Wait until every wake has ended."""
        while self._running:
            await asyncio.wait(self._running)

    def _forget(self, task: asyncio.Task[object]) -> None:
        del self._running[task]
        self.changed.set()


def default_signals() -> None:
    """Let SIGTERM and SIGINT kill the process again."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
