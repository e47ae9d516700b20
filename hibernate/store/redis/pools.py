"""Pools in which a thread waits its turn for a connection.

redis-py's plain pool raises once all its connections are in use. Its blocking pool does not work with
Sentinel, and lets a thread that asks again at once, as the one that pops jobs does, starve the others.
"""

import collections
import threading
from typing import Any

import redis
from redis.sentinel import SentinelConnectionPool

from hibernate.store.redis.handshake import Diagnosed

NO_LIMIT = 2**31
_MOST_CONNECTIONS = 100


class _Places:
    """A semaphore that serves its waiters in the order in which they came."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiters: collections.deque[threading.Event] = collections.deque()
        self._lock = threading.RLock()  # The garbage collector may release a connection at any point.

    def take(self, seconds: float) -> bool:
        """Take a place, and return False if none came free in time."""
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            self._waiters.append(turn := threading.Event())
        has_place = False
        try:
            has_place = turn.wait(seconds)
        finally:
            if not has_place:
                self._give_up(turn)
        return has_place

    def give_back(self) -> None:
        with self._lock:
            if self._waiters:
                self._waiters.popleft().set()
            else:
                self._free += 1

    def _give_up(self, turn: threading.Event) -> None:
        with self._lock:
            if turn.is_set():  # The place came just too late.
                self.give_back()
            else:
                self._waiters.remove(turn)


class WaitingPool(redis.ConnectionPool):
    """A pool that waits for a free connection for as long as a connection waits for a reply."""

    def __init__(self, *, max_connections: int = _MOST_CONNECTIONS, **options: Any) -> None:
        self._most, self._wait_seconds = max_connections, options["socket_timeout"]
        super().__init__(max_connections=NO_LIMIT, **options)

    def reset(self) -> None:
        """Start with every place free. redis-py calls this at first, and again in a forked child."""
        self._places, self._lent = _Places(self._most), set[object]()
        super().reset()

    def get_connection(self, *args: Any, **options: Any) -> Any:
        self._checkpid()
        if not self._places.take(self._wait_seconds):
            raise Diagnosed(
                f"all {self._most} connections of this process stayed busy for {self._wait_seconds:g} s. "
                "Check that Redis answers, or raise max_connections in HIBERNATE_REDIS_URL"
            )
        try:
            connection = super().get_connection(*args, **options)
        except BaseException:
            self._places.give_back()
            raise
        self._lent.add(connection)
        return connection

    def release(self, connection: Any) -> None:
        self._checkpid()
        # redis-py also releases a connection that it failed to open, and one of the parent's after a fork.
        was_lent = connection in self._lent
        self._lent.discard(connection)
        try:
            super().release(connection)
        finally:
            if was_lent:
                self._places.give_back()


class WaitingSentinelPool(SentinelConnectionPool, WaitingPool):
    pass
