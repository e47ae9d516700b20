"""The host: what all the agents on one event loop share."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

from hibernate import log
from hibernate.api.resources import Pool, current_pool
from hibernate.control.events import Emitter
from hibernate.control.nightly import Nightly
from hibernate.errors import StoreUnavailable, Unavailable, UnsaveableState, WrongKey
from hibernate.model.manifest import Manifest
from hibernate.observing import carrying_trace, observe
from hibernate.runtime.process.clock import Clock
from hibernate.runtime.process.hooks import installed_hooks
from hibernate.runtime.process.leases import LeaseLost, Leases
from hibernate.runtime.process.limiter import Limiter
from hibernate.runtime.process.places import Places
from hibernate.runtime.process.store_health import StoreHealth
from hibernate.settings import DEFAULT_WORKSPACE_FOLDER
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import CurrentHead
from hibernate.store.redis.commit_pipeline import CommitPipeline
from hibernate.tasks.adoption import keep_sources
from hibernate.timing.backoff import Backoff
from hibernate.workspace.claim import sweep

P = ParamSpec("P")
T = TypeVar("T")


_POLL_SECONDS, _SWEEP_SECONDS = 0.2, 60
_OUTAGE_SECONDS = Backoff(0.05, 2)


class Host:
    """The backend, clock, leases, resources and threads with which a process runs agents.

    The test environment has a subclass, which overrides `leaves_at_every_snapshot`, `io` and `wants_record`.
    """

    leaves_at_every_snapshot = False  # In a test, an agent goes on only from what was saved.
    shortest_sleep_seconds: float = 0  # An `asyncio.sleep` up to this, or a short wait, stays in memory.

    def __init__(self, backend: Backend, clock: Clock, *, enqueues: bool, name: str | None) -> None:
        self.backend, self.settings, self.cache = backend, backend.settings, backend.cache
        self.enqueues = enqueues  # False under `run`, which polls its agents and needs no jobs.
        self.clock, self.nightly = clock, Nightly(backend)
        self.limiter = Limiter(backend, self.io)
        self.leases = Leases(backend, self.clock, self.nightly.hear_of, self.limiter, name)
        self.emitter, self.store_health = Emitter(backend), StoreHealth(backend)
        self.on_spawn: Callable[[str], None] = lambda ref: None  # It is given each new child.
        self.on_unsaveable: Callable[[UnsaveableState], None] = lambda error: None
        self.on_refusal: Callable[[], None] = lambda: None
        self.hooks = installed_hooks()
        self.resources, self.places = Pool(), Places(backend.settings.linger_megabytes * 1e6)
        self.commits = CommitPipeline(backend.cache, backend.redis_url)
        # These are apart from the loop's own executor, which user code can fill.
        self.threads = ThreadPoolExecutor(16, thread_name_prefix="hibernate-io")
        self._spare_threads = ThreadPoolExecutor(16, thread_name_prefix="hibernate-spare")

    async def io(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call Redis or the store off the loop. An outage is waited out, as a result may still be unsaved."""
        call, pauses = carrying_trace(functools.partial(function, *args, **kwargs)), None
        began = time.monotonic()
        try:
            while True:
                try:
                    return await asyncio.get_running_loop().run_in_executor(self.threads, call)
                except Unavailable as error:
                    pauses = pauses or backoff(error)
                    if isinstance(error, StoreUnavailable):
                        self.store_health.note_failure(call, log.about.get()[0], error, began)
                await asyncio.sleep(next(pauses))
        finally:
            self.store_health.note_end(call)

    async def try_io(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call Redis or the store once, even while an outage holds up all other threads."""
        call = functools.partial(copy_context().run, function, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._spare_threads, call)

    def wants_record(self, head: CurrentHead, manifest: Manifest) -> bool:
        """Tell whether the flush that follows this head is to write a new record."""
        return True

    async def now_ms(self) -> int:
        """Ask Redis for its time."""
        return await self.io(self.clock.read, self.cache.now_ms)

    async def keep_up_with_nightly(self) -> None:
        """Reload the nightly rules whenever they may have changed, until cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self.nightly.is_behind or self.nightly.is_old:
                with contextlib.suppress(WrongKey):  # `keep_up_with_keys` acts on it.
                    await self.io(self.nightly.refresh)

    async def sweep_workspaces(self) -> None:
        """Remove the files that killed workers left on this machine, at once and then every minute."""
        while True:
            for folder in {self.settings.workspace_folder, DEFAULT_WORKSPACE_FOLDER}:
                await self.try_io(sweep, folder)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def keep_up_with_keys(self) -> None:
        """Reload the keys now and then, and call `on_refusal` if this process has to stop."""
        keys = self.backend.keys
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if keys.is_old:
                await self.io(keys.refresh_if_old)
            if self.backend.refusal:
                self.on_refusal()


current_host: ContextVar[Host] = ContextVar("hibernate_host")


def backoff(error: Unavailable) -> Iterator[float]:
    """Log an outage, and return the pauses between tries for as long as it lasts."""
    log.warning("outage", "%(problem)s Trying again until it answers.", error=error)
    return _OUTAGE_SECONDS.pauses()


@contextlib.asynccontextmanager
async def hosting(backend: Backend, *, enqueues: bool = True, name: str | None = None) -> AsyncIterator[Host]:
    """Yield a running host for this event loop, and close it afterwards.

    `name` is the worker's name in its leases.
    """
    host = Host(backend, Clock(), enqueues=enqueues, name=name)
    keep_sources()
    host.leases.start()
    current_host.set(host)
    current_pool.set(host.resources)
    asyncio.get_running_loop().set_exception_handler(_log_without_values)
    routines = host.keep_up_with_nightly, host.keep_up_with_keys, host.sweep_workspaces
    chores = [asyncio.create_task(routine()) for routine in routines]
    try:
        with observe("host", backend=backend):
            yield host
    finally:
        for chore in chores:
            chore.cancel()
        await host.leases.let_effects_end()
        await host.limiter.close()
        host.leases.close()
        host.emitter.close()
        await host.resources.close()
        await host.commits.close()
        host.threads.shutdown()
        host._spare_threads.shutdown()


def _log_without_values(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log a task's error by its type. asyncio's own handler prints values, which may be personal."""
    error = context.get("exception")
    if isinstance(error, Exception) and not isinstance(error, LeaseLost):  # The wake says so itself.
        log.warning(
            "task_failed",
            "A task or callback raised %(error)s, and nothing awaited it.",
            ref=None,
            error=error,
        )


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set, or until `seconds` have passed."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
