"""Load a history's entries or an artifact: in an agent, in a tool, or anywhere else."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from hibernate.errors import UnreadableState
from hibernate.runtime.branches import current_branches
from hibernate.runtime.host import current_host

T = TypeVar("T")


async def load_off_loop(load: Callable[[], T]) -> T:
    """On a worker, this waits out an outage."""
    host = current_host.get(None)
    async with stopping_if_unreadable():
        return await (host.io(load) if host else asyncio.to_thread(load))


@contextlib.asynccontextmanager
async def stopping_if_unreadable() -> AsyncIterator[None]:
    """An exception would end the agent, though a backup or a deploy can mend the cause."""
    try:
        yield
    except UnreadableState as error:
        if branches := current_branches():
            branches.stop(error)
            await asyncio.Future[None]()  # Until the agent is dropped.
        raise
