"""The worker, which takes wakes from RQ without forking and runs many agents on one event loop."""

import asyncio
import contextlib
import gc
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from hibernate import log
from hibernate.api.registry import check_agents
from hibernate.errors import RedisUnavailable
from hibernate.runtime.process.host import Host, hosting, wait_for_event
from hibernate.runtime.process.leases import Lease
from hibernate.scheduler import scheduling
from hibernate.storage.backend import Backend
from hibernate.store.redis.queue import Popped, WakeQueues
from hibernate.tasks.loop import AgentLoop
from hibernate.workers.application_jobs import ApplicationJobs
from hibernate.workers.health import Pulse
from hibernate.workers.quarantine import Quarantine
from hibernate.workers.wakes import Wakes

_JOBS_AT_ONCE = 16
_HEAD_START_SECONDS = 1
_BEAT_SECONDS = 0.25


def serve(
    backend: Backend,
    *,
    concurrency: int,
    queues: Sequence[str] = (),
    modules: Sequence[str] = (),
    on_attention: str | None = None,
    name: str | None = None,
    pulse: Pulse | None = None,
) -> None:
    """Run a worker until SIGTERM or SIGINT, or until a setting such as a key stops being valid.

    It then hands every agent on. `modules` are what another process has to import to run the same agents, and
    `name` is the worker's name in its leases. `pulse` is for the health checks.
    """
    gc.freeze()  # A full collection stops every agent, and can now skip the imported modules.
    queues = queues or [backend.settings.queue]
    scheduler = scheduling(backend, on_attention=on_attention, queues=queues, concurrency=concurrency)
    with asyncio.Runner(loop_factory=AgentLoop) as runner, scheduler:
        runner.run(_serve(backend, concurrency, queues, modules, name, pulse))


async def _serve(
    backend: Backend,
    concurrency: int,
    queues: Sequence[str],
    modules: Sequence[str],
    name: str | None,
    pulse: Pulse | None,
) -> None:
    async with hosting(backend, name=name) as host:
        worker = _Worker(host, concurrency, queues, modules)
        is_child = multiprocessing.parent_process() is not None
        worker.wakes.stop_on_signals(is_child=is_child, waits_for_others=worker.quarantine.has_processes)
        if not backend.in_process:
            await host.commits.open_early()
        log.info(
            "worker_ready",
            "Worker ready on queue %(queues)s for: %(agents)s",
            queues=", ".join(queues),
            agents=", ".join(check_agents()),
        )
        beating = pulse and asyncio.create_task(_beat(pulse, worker.wakes))
        with host.store_health.checking(queues):
            await worker.run()
        if beating:
            beating.cancel()
    backend.raise_if_refused()


async def _beat(pulse: Pulse, wakes: Wakes) -> None:
    """Say how this process is, until cancelled. It is on the event loop, so that a blocked loop shows."""
    while True:
        pulse.beat(wakes.load(), is_serving=not wakes.stopping.is_set())
        await asyncio.sleep(_BEAT_SECONDS)


class _Worker:
    """Takes jobs from the queues while it has free places, and starts a wake for each."""

    def __init__(self, host: Host, concurrency: int, queues: Sequence[str], modules: Sequence[str]) -> None:
        self._host, self._queue_names = host, frozenset(queues)
        self._popped: Popped | None = None  # The job that has been popped and not yet handled.
        self._queues = WakeQueues(host.backend.redis, queues, round(host.settings.lease_seconds * 1000))
        self.quarantine, self._application_jobs = (
            Quarantine(host.backend, modules),
            ApplicationJobs(host.backend),
        )
        self.wakes = Wakes(host, concurrency)

    async def run(self) -> None:
        """Take jobs until the worker is stopped. Then put back any unhandled job, and wait for the wakes."""
        watching = asyncio.create_task(self.wakes.hand_over_in_outages())
        # Taking has its own thread, so that it never queues behind the agents' reads and writes.
        with ThreadPoolExecutor(1, thread_name_prefix="hibernate-take") as thread:
            taking = asyncio.create_task(self._take_until_stopped(thread))
            taking.add_done_callback(lambda _: self.wakes.stop())
            await self.wakes.stopping.wait()
            self.quarantine.stop()
            await asyncio.wait([taking])
        if self._popped:
            with contextlib.suppress(RedisUnavailable):
                await asyncio.to_thread(self._queues.put_back, self._popped)
        await asyncio.to_thread(self._queues.close)
        await self.wakes.finish()
        watching.cancel()
        await asyncio.to_thread(self.quarantine.close)
        await asyncio.to_thread(self._application_jobs.close)
        taking.result()

    async def _take_until_stopped(self, thread: ThreadPoolExecutor) -> None:
        wakes, loop = self.wakes, asyncio.get_running_loop()
        while not wakes.stopping.is_set():
            wakes.changed.clear()
            is_able = self._host.store_health.should_take_jobs(self._queue_names)
            if (free := wakes.free_slots() if is_able else 0) <= 0:
                if self._queues.has_spare_jobs:
                    await loop.run_in_executor(thread, self._queues.put_back_spare_jobs)
                await wait_for_event(wakes.changed, 0.1)  # No event fires when the store's health changes.
                continue
            try:
                for lease in await loop.run_in_executor(thread, self._take, min(free, _JOBS_AT_ONCE)):
                    wakes.begin(lease)
            except RedisUnavailable:  # The scheduler reports it.
                await self._wait_out_outage()

    async def _wait_out_outage(self) -> None:
        """Wait until Redis answers, and a little longer, so that live workers can renew their leases."""
        while not self.wakes.stopping.is_set():
            with contextlib.suppress(RedisUnavailable):
                await asyncio.to_thread(self._host.cache.now_ms)
                return await wait_for_event(self.wakes.stopping, _HEAD_START_SECONDS)
            await wait_for_event(self.wakes.stopping, 0.2)
        return None

    def _take(self, most: int) -> list[Lease]:
        """Pop a job, and return up to `most` leases for it and the jobs behind it. This blocks."""
        popped = self._popped = self._popped or self._queues.pop()
        if popped is None or self.wakes.stopping.is_set():
            return []
        leases, taken = self._host.leases.take(*popped, most=most)
        for ref in taken.suspects:
            with contextlib.suppress(RedisUnavailable):
                if not self.quarantine.run(ref) and (lease := self._host.leases.acquire(ref, "aside")):
                    leases.append(lease)
        if taken.other_jobs:
            (self._queues.finish if self._application_jobs.run(*popped) else self._queues.put_back_later)(
                popped
            )
        self._popped = None
        return leases
