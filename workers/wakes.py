"""Track the wakes that one process is running, and limit how many run at once."""

import asyncio
import os
import signal

from hibernate import log
from hibernate.runtime.process.host import Host
from hibernate.runtime.process.leases import Lease
from hibernate.runtime.wake import Wake

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
STOPPING = "Stopping at each agent's next boundary. A second signal stops at once."


class Wakes:
    """The running wakes of one process."""

    def __init__(self, host: Host, concurrency: int) -> None:
        self._host, self._concurrency = host, concurrency
        self._running: dict[asyncio.Task[object], Wake] = {}
        self.stopping, self.changed = asyncio.Event(), asyncio.Event()
        host.on_refusal = self.stop  # Other workers have the right settings.

    def free_slots(self) -> int:
        """Return how many more wakes can begin, at least. A waiting agent gives its place to a busy one."""
        if len(self._running) < self._concurrency:
            return self._concurrency - len(self._running)
        return self._concurrency - sum(wake.needs_place for wake in self._running.values())

    def begin(self, lease: Lease) -> asyncio.Task[object]:
        """Start a wake in a new task. With no free place, or while stopping, it hands the agent back."""
        wake = Wake(self._host, lease)
        may_run = not self.stopping.is_set() and self._find_slot()
        task: asyncio.Task[object] = asyncio.create_task(wake.run() if may_run else wake.decline())
        self._running[task] = wake
        task.add_done_callback(self._forget)
        return task

    def stop(self) -> None:
        """Make every wake stop at its agent's next boundary, and run no new one."""
        self.stopping.set()
        self.changed.set()
        for wake in self._running.values():
            wake.drain()

    def stop_on_signals(self, *, is_child: bool) -> None:
        """Call `stop` on SIGTERM or SIGINT. A second signal kills the process, unless it is a child.

        A child may get one signal twice: from its parent, and with the whole process group.
        """
        loop = asyncio.get_running_loop()

        def stop(*_: object) -> None:
            if not is_child:  # This is not left to the loop, which an agent may be blocking.
                default_signals()
                log.info("worker_stopping", STOPPING, ref=None)
            if not loop.is_closed():
                loop.call_soon_threadsafe(self.stop)

        for number in STOP_SIGNALS:
            signal.signal(number, stop)
        os.register_at_fork(after_in_child=default_signals)  # For the processes that tools fork.

    async def finish(self) -> None:
        """Wait until every wake has ended."""
        while self._running:
            await asyncio.wait(self._running)

    def _find_slot(self) -> bool:
        """Tell whether a place is free, after asking a waiting agent to give one up if need be."""
        if len(self._running) < self._concurrency:
            return True
        holders = [wake for wake in self._running.values() if wake.holds_place]
        return len(holders) < self._concurrency or any(wake.give_way() for wake in holders)

    def _forget(self, task: asyncio.Task[object]) -> None:
        del self._running[task]
        self.changed.set()


def default_signals() -> None:
    """Let SIGTERM and SIGINT kill the process again."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
