"""Read Redis's figures for the whole fleet: queues, timers, workers and its own memory."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from redis import ResponseError
from rq import Queue
from rq.worker_registration import WORKERS_BY_QUEUE_KEY

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

_GRACE_MS = 1000  # A timer that fired just now is not late.
_OUR_JOB = re.compile(rb"wake-\w+-\w+-(\d+)")


class QueueDepth(NamedTuple):
    """The jobs that wait on one RQ queue, and the stock RQ workers that serve it."""

    name: str
    jobs: int
    oldest_at_ms: int | None
    rq_workers: int


class Timers(NamedTuple):
    """How many timers are set, how many are late, and when the first is due."""

    waiting: int
    overdue: int
    first_at_ms: int | None


class Gauges:
    def __init__(self, scripts: Scripts) -> None:
        self._redis, self._prefix = scripts.redis, scripts.prefix

    def queues(self, also: set[str]) -> list[QueueDepth]:
        """Return the depth of each queue that RQ knows, and of those in `also`."""
        prefix, found = Queue.redis_queue_namespace_prefix, []
        with reporting():
            keys = (key.decode(errors="replace") for key in self._redis.smembers(Queue.redis_queues_keys))
            for name in sorted(also | {key.removeprefix(prefix) for key in keys}):
                first = _OUR_JOB.fullmatch(self._redis.lindex(prefix + name, 0) or b"")
                workers = self._redis.scard(WORKERS_BY_QUEUE_KEY % name)
                oldest = int(first[1]) // 1000 if first else None
                found.append(QueueDepth(name, self._redis.llen(prefix + name), oldest, workers))
        return found

    def timers(self, now_ms: int) -> Timers:
        key = self._prefix + "timers"
        with reporting(), self._redis.pipeline() as pipeline:
            pipeline.zcard(key).zcount(key, 0, now_ms - _GRACE_MS).zrange(key, 0, 0, withscores=True)
            waiting, overdue, first = pipeline.execute()
        return Timers(waiting, overdue, int(first[0][1]) if first else None)

    def untold(self) -> int:
        """Return how many agents the attention hook has yet to handle."""
        with reporting():
            return int(self._redis.zcard(self._prefix + "attention"))

    def memory(self) -> tuple[int | None, int | None]:
        """Return the bytes in use and the limit, each None if the server does not say."""
        with reporting(), suppress(ResponseError):
            info = self._redis.info("memory")
            return info.get("used_memory"), info.get("maxmemory") or None
        return None, None

    def doubt_store(self, queues: Sequence[str], for_ms: int) -> list[str]:
        """Ask all workers to try the store. Return those of `queues` for which one has found it sound."""
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            pipeline.set(self._prefix + "store-doubted", 1, px=for_ms)
            _, found = pipeline.mget(f"{self._prefix}store-sound:{queue}" for queue in queues).execute()
        return [queue for queue, is_sound in zip(queues, found, strict=True) if is_sound]

    def is_store_doubted(self) -> bool:
        with reporting():
            return bool(self._redis.exists(self._prefix + "store-doubted"))

    def vouch_for_store(self, queues: Sequence[str], for_ms: int) -> None:
        """Record that a worker of these queues can use the store."""
        with reporting():
            for queue in queues:
                self._redis.set(f"{self._prefix}store-sound:{queue}", 1, px=for_ms)

    def write_heartbeat(self, name: str, sealed: bytes, *, now_ms: int, for_ms: int) -> None:
        """Record a process's sealed heartbeat, which lasts `for_ms`."""
        present, key = self._prefix + "present", f"{self._prefix}process:{name}"
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            pipeline.set(key, sealed, px=for_ms).zadd(present, {name: now_ms + for_ms})
            pipeline.zremrangebyscore(present, 0, now_ms).execute()

    def delete_heartbeat(self, name: str) -> None:
        """Remove a process from the list of live ones."""
        with reporting():
            self._redis.zrem(self._prefix + "present", name)

    def present(self) -> list[bytes]:
        """Return the sealed heartbeats of the live processes."""
        with reporting():
            names = self._redis.zrange(self._prefix + "present", 0, -1)
            keys = [f"{self._prefix}process:{name.decode()}" for name in names]
            return list(filter(None, self._redis.mget(keys))) if keys else []
