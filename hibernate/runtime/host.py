"""What the agents on one event loop share."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from hibernate.errors import Unavailable
from hibernate.runtime.backend import Backend
from hibernate.runtime.leases import Leases
from hibernate.runtime.resources import Pool, current_pool

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("hibernate")


class Host:
    def __init__(self, backend: Backend, *, enqueues: bool) -> None:
        self.backend, self.settings, self.cache = backend, backend.settings, backend.cache
        self.enqueues = enqueues  # False where the caller comes back for the agent itself.
        self.leases = Leases(backend)
        self.resources = Pool()
        # Apart from the loop's own executor, which user code can fill.
        self.threads = ThreadPoolExecutor(16, thread_name_prefix="hibernate-io")

    async def io(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call Redis or the store off the loop. Waits out an outage, as a result may still be unsaved."""
        delay = 0.05
        while True:
            try:
                call = functools.partial(function, *args, **kwargs)
                return await asyncio.get_running_loop().run_in_executor(self.threads, call)
            except Unavailable as error:
                if delay == 0.05:
                    log.warning("%s Trying again until it answers.", error)
            await asyncio.sleep(delay)
            delay = min(2 * delay, 2)

    async def now_ms(self) -> int:
        """Redis's clock, so that the workers' own clocks do not matter."""
        return await self.io(self.cache.now_ms)


@contextlib.asynccontextmanager
async def hosting(backend: Backend, *, enqueues: bool = True) -> AsyncIterator[Host]:
    host = Host(backend, enqueues=enqueues)
    current_pool.set(host.resources)
    asyncio.get_running_loop().set_exception_handler(_log_without_values)
    try:
        yield host
    finally:
        host.leases.close()
        await host.resources.close()
        host.threads.shutdown()


def _log_without_values(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio's own handler prints exceptions' messages and tasks' results, which may be personal."""
    if isinstance(error := context.get("exception"), Exception):
        log.warning("A task or callback raised %s, and nothing awaited it.", type(error).__name__)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
