"""Let the boundaries of many tasks share one commit, since each commit has every open call and wait."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from hibernate.tasks.idling import idling

# A commit takes time in proportion to what is open, so commits are that much further apart.
_SECONDS_FOR_EACH, _FEW = 0.0002, 32


class GroupCommit:
    """Makes one commit at a time, for all the callers that have come since the last one began."""

    def __init__(self, commit: Callable[[], Awaitable[None]], count_open: Callable[[], int]) -> None:
        self._commit, self._count_open = commit, count_open
        self._next: asyncio.Task[None] | None = None  # It has not read the working copy yet.
        self._tasks: list[asyncio.Task[None]] = []
        self._ended_at = -float("inf")

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    async def join(self) -> None:
        """Return once a commit that began after this call has ended."""
        if self._next is None:
            self._next = asyncio.create_task(self._run(self._tasks[-1:]))
            self._next.add_done_callback(self._tasks.remove)
            self._tasks.append(self._next)
        await asyncio.shield(self._next)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._next = None

    async def _run(self, earlier: list[asyncio.Task[None]]) -> None:
        loop = asyncio.get_running_loop()
        if earlier:
            await asyncio.wait(earlier)
        count = self._count_open()
        with idling("poll"):
            await asyncio.sleep(
                self._ended_at + count * _SECONDS_FOR_EACH - loop.time() if count > _FEW else 0
            )
        self._next = None
        try:
            await self._commit()
        finally:
            self._ended_at = loop.time()


class InOrder:
    """Lets blocks that run at once end in the order in which they began."""

    def __init__(self) -> None:
        self._last: asyncio.Event | None = None

    @contextlib.asynccontextmanager
    async def block(self) -> AsyncIterator[None]:
        earlier, self._last = self._last, (ended := asyncio.Event())
        try:
            yield
            if earlier:
                await earlier.wait()
        finally:
            ended.set()
