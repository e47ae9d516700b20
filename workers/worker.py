"""`hibernate worker`: takes wakes from RQ without forking, and runs many agents on one event loop."""

import asyncio
import logging
import signal

from hibernate.errors import RedisUnavailable
from hibernate.runtime.backend import Backend
from hibernate.runtime.host import Host, hosting, wait_for_event
from hibernate.runtime.leases import Lease
from hibernate.runtime.loop import AgentLoop
from hibernate.runtime.registry import check_agents
from hibernate.runtime.wake import Wake
from hibernate.scheduler import scheduling

log = logging.getLogger("hibernate")


def serve(backend: Backend, *, concurrency: int) -> None:
    """Run until SIGTERM or SIGINT, then hand every agent on at its next boundary."""
    with asyncio.Runner(loop_factory=AgentLoop) as runner, scheduling(backend):
        runner.run(_serve(backend, concurrency))


async def _serve(backend: Backend, concurrency: int) -> None:
    async with hosting(backend) as host:
        worker = _Worker(host, concurrency)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, worker.stop)
        if not backend.in_process:
            await host.commits.open_early()
        log.info("Worker ready on queue %s for: %s", backend.settings.queue, ", ".join(check_agents()))
        await worker.run()


class _Worker:
    def __init__(self, host: Host, concurrency: int) -> None:
        self._host, self._concurrency = host, concurrency
        self._wakes: dict[asyncio.Task[object], Wake] = {}
        self._stopping = asyncio.Event()

    def stop(self) -> None:
        log.info("Stopping at each agent's next boundary. A second signal stops at once.")
        self._stopping.set()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)  # Being killed is safe.
        for wake in self._wakes.values():
            wake.drain()

    async def run(self) -> None:
        while not self._stopping.is_set():
            if self._is_full():
                await wait_for_event(self._stopping, 0.01)
                continue
            try:
                lease = await asyncio.get_running_loop().run_in_executor(self._host.threads, self._take)
            except RedisUnavailable:  # The scheduler reports it.
                await wait_for_event(self._stopping, 0.5)
                continue
            if lease:
                self._begin(Wake(self._host, lease))
        if self._wakes:
            await asyncio.wait(self._wakes)

    def _is_full(self) -> bool:
        """Agents that only linger take no place, or they could keep out one that has work to do."""
        if len(self._wakes) < self._concurrency:
            return False
        return sum(wake.resting_since is None for wake in self._wakes.values()) >= self._concurrency

    def _take(self) -> Lease | None:
        ref = self._host.cache.queues.take(self._host.settings.queue)
        return self._host.leases.acquire(ref) if ref else None

    def _begin(self, wake: Wake) -> None:
        task: asyncio.Task[object] = asyncio.create_task(wake.run())
        self._wakes[task] = wake
        task.add_done_callback(self._wakes.pop)
        if self._stopping.is_set():
            wake.drain()
