"""Pop jobs from RQ's queues. One of ours says only "look at this agent", so losing or doubling it is safe."""

import collections
import secrets
import time
from collections.abc import Sequence
from typing import Any

from redis import Redis
from rq import Queue

from hibernate.store.connection import reporting

_WAIT_SECONDS = 1


class WakeQueues:
    def __init__(self, redis: Redis, names: Sequence[str]) -> None:
        self._redis: Any = redis
        self._keys = collections.deque(Queue.redis_queue_namespace_prefix + name for name in names)
        self._interruptions = f"{Queue.redis_queue_namespace_prefix}stop-{secrets.token_hex(8)}"

    def pop(self) -> tuple[str, str] | None:
        """A queue's name and a job's id. Waits up to a second for one."""
        self._keys.rotate()  # So that a busy queue starves no other.
        with reporting():
            popped = self._redis.blpop([self._interruptions, *self._keys], _WAIT_SECONDS)
        if popped is None or (key := popped[0].decode()) == self._interruptions:
            time.sleep(0.02)  # fakeredis may answer at once instead of blocking.
            return None
        return key.removeprefix(Queue.redis_queue_namespace_prefix), popped[1].decode(errors="replace")

    def put_back(self, queue: str, job: str) -> None:
        with reporting():
            self._redis.lpush(Queue.redis_queue_namespace_prefix + queue, job)

    def interrupt(self) -> None:
        """Ends the wait in `pop`."""
        with reporting(), self._redis.pipeline() as pipeline:
            pipeline.rpush(self._interruptions, "").expire(self._interruptions, 2 * _WAIT_SECONDS).execute()
