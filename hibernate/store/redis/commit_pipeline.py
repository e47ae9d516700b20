"""Send commits from the event loop, over one connection that all its agents share.

No commit waits for the reply to another, so Redis can sync many to disk at once, and none costs a change of
thread.
"""

import asyncio
import collections
import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

from redis.exceptions import NoScriptError, RedisError, ResponseError

from hibernate.errors import RedisUnavailable
from hibernate.store.redis.cache import Cache
from hibernate.store.redis.commit import Commit, Verdict
from hibernate.store.redis.connection import REPLY_SECONDS, async_connection, unavailable
from hibernate.store.redis.handshake import is_from_replica

Listener = Callable[[Verdict | None], None]


def _packed(command: list[bytes]) -> list[bytes]:
    """Encode a command in Redis's protocol. redis-py's own packer takes a tenth of a whole step."""
    pieces = [b"*%d" % len(command)]
    for part in command:
        pieces += b"\r\n$%d\r\n" % len(part), part
    return [b"".join([*pieces, b"\r\n"])]


class CommitPipeline:
    """Sends commits in order, and matches each reply to the oldest unanswered one."""

    def __init__(self, cache: Cache, url: str) -> None:
        self._cache, self._url = cache, url
        self._connection: Any = None
        self._reader: asyncio.Task[None] | None = None
        self._sent: collections.deque[tuple[Commit, Listener]] = collections.deque()
        self._replies = 0
        self._lock = asyncio.Lock()

    async def send(self, commit: Commit, listener: Listener) -> None:
        """Send a commit without waiting for its verdict. Commits arrive in the order of the calls.

        `listener` is always called: with the verdict, or with None if there is none.
        """
        is_queued = False
        try:
            async with self._lock:
                if self._reader is None:
                    await self._connect()
                if not self._connection.is_connected:  # Reconnecting now would mismatch the replies.
                    raise unavailable(ConnectionError("the connection was closed"))
                self._sent.append((commit, listener))
                is_queued, connection = True, self._connection
                packed = _packed([*self._cache.commit_command(commit.grant), *commit.arguments()])
                await connection.send_packed_command(packed, check_health=False)
        except RedisError as error:
            raise unavailable(error) from error
        finally:
            if not is_queued:
                listener(None)

    async def open_early(self) -> None:
        """Connect now if possible, so that the first commit does not have to wait."""
        with contextlib.suppress(RedisError, RedisUnavailable):
            async with self._lock:
                await self._connect()

    async def close(self) -> None:
        if self._reader:
            self._reader.cancel()
            await asyncio.wait([self._reader])

    async def _connect(self) -> None:
        connection = async_connection(self._url)
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                await connection.send_command("SCRIPT", "LOAD", self._cache.commit_script)
                await connection.read_response()
        except BaseException as error:
            await connection.disconnect(nowait=True)
            if isinstance(error, TimeoutError):
                raise unavailable(error) from error
            raise
        self._connection = connection
        self._reader = asyncio.create_task(self._read(connection), context=contextvars.Context())

    async def _read(self, connection: Any) -> None:
        """Read replies until the connection fails, and then fail every unanswered commit."""
        problem: Exception = TimeoutError("it did not answer in time")
        watching = asyncio.create_task(self._watch(asyncio.current_task()))
        try:
            while True:
                try:
                    reply = await connection.read_response(disconnect_on_error=False)
                except ResponseError as error:
                    if isinstance(error, NoScriptError) or is_from_replica(error):
                        raise  # A new connection fixes either.
                    self._settle(unavailable(error))
                else:
                    self._settle(Verdict(reply))
        except Exception as error:
            problem = error
        finally:
            watching.cancel()
            self._reader = None
            while self._sent:
                self._settle(unavailable(problem))
            if connection._writer:  # Closing would wait for unsent bytes, and so would their sender.
                connection._writer.transport.abort()
            with contextlib.suppress(RedisError):
                await connection.disconnect(nowait=True)

    def _settle(self, answer: Verdict | RedisUnavailable) -> None:
        commit, listener = self._sent.popleft()
        self._replies += 1
        listener(answer if isinstance(answer, Verdict) else None)
        commit.answer(answer)

    async def _watch(self, reader: asyncio.Task[Any] | None) -> None:
        """Cancel the reader if Redis leaves commits unanswered for too long.

        It counts its own ticks, so that user code which blocked the loop is not taken for a silent Redis.
        """
        ticks, replies = 0, self._replies
        while ticks < REPLY_SECONDS:
            await asyncio.sleep(1)
            ticks, replies = ticks + 1 if self._sent and replies == self._replies else 0, self._replies
        assert reader is not None
        reader.cancel()
