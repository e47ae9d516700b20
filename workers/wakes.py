"""The wakes that one process is running."""

import asyncio
import signal

from hibernate.runtime.host import Host, log
from hibernate.runtime.leases import Lease
from hibernate.runtime.wake import Wake

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Wakes:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._running: dict[asyncio.Task[object], Wake] = {}
        self.stopping, self.changed = asyncio.Event(), asyncio.Event()

    def begin(self, lease: Lease) -> asyncio.Task[object]:
        wake = Wake(self._host, lease)
        task: asyncio.Task[object] = asyncio.create_task(wake.run())
        self._running[task] = wake
        task.add_done_callback(self._forget)
        if self.stopping.is_set():
            wake.drain()
        return task

    def room(self, concurrency: int) -> int:
        """Agents that only linger take no place, or they could keep out one that has work to do."""
        if len(self._running) < concurrency:
            return concurrency - len(self._running)
        return concurrency - sum(not wake.is_resting for wake in self._running.values())

    def stop(self) -> None:
        self.stopping.set()
        self.changed.set()
        for wake in self._running.values():
            wake.drain()

    def stop_on_signals(self, *, is_child: bool) -> None:
        """A child may get one signal twice: from its parent, and with the whole process group."""
        loop = asyncio.get_running_loop()

        def stop() -> None:
            self.stop()
            if not is_child:
                log.info("Stopping at each agent's next boundary. A second signal stops at once.")
                for number in STOP_SIGNALS:
                    loop.remove_signal_handler(number)
                    signal.signal(number, signal.SIG_DFL)  # Being killed is safe.

        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, stop)

    async def finish(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    def _forget(self, task: asyncio.Task[object]) -> None:
        del self._running[task]
        self.changed.set()
