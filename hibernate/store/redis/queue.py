"""Pop jobs from RQ's queues. Each stays on a list in Redis until it is handled, so a kill loses none."""

import collections
import contextlib
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from redis import Redis
from rq import Queue

from hibernate.errors import RedisFull, RedisUnavailable
from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import POPPED_JOBS, Scripts

_WAIT_SECONDS = 0.25  # Nothing can end a wait early, so a worker takes this long to stop.
_RETRY_MS = 1000


class Popped(NamedTuple):
    """The id of a job that has been popped, with its queue's name."""

    queue: str
    job: str


class WakeQueues:
    """The queues that one worker serves. Only one thread at a time may use it."""

    def __init__(self, redis: Redis, names: Sequence[str], lease_ms: int = 10_000) -> None:
        """Serve the queues with these names. A job that is not handled in `lease_ms` goes back."""
        scripts = Scripts(redis, "rq")
        self._run, self._redis, self._lease_ms = scripts.run, scripts.redis, lease_ms
        self._keys = [Queue.redis_queue_namespace_prefix + name for name in names]
        self._names = collections.deque(names)
        # Redis can wait on several queues at once only with a pop that keeps no copy.
        self._threads = ThreadPoolExecutor(len(names), thread_name_prefix="hibernate-pop")
        self._waits: dict[str, Future[Popped | None]] = {}

    def pop(self) -> Popped | None:
        """Return the next job from any of the queues, or None if none comes within a short wait."""
        if not self.has_spare_jobs:
            self._names.rotate()  # So that a busy queue starves no other.
            if found := self._run("pop", None, self._lease_ms, *self._names):
                return Popped(*(part.decode(errors="replace") for part in found))
        if len(self._names) == 1:
            return self._wait_for_job(self._names[0])
        if not self.has_spare_jobs:
            for name in set(self._names).difference(self._waits):
                self._waits[name] = self._threads.submit(self._wait_for_job, name)
            wait(self._waits.values(), return_when=FIRST_COMPLETED)
        return self._waits.pop(next(name for name, one in self._waits.items() if one.done())).result()

    @property
    def has_spare_jobs(self) -> bool:
        """True if a wait on one queue has ended since `pop` returned a job from another."""
        return any(one.done() for one in self._waits.values())

    def put_back_spare_jobs(self) -> None:
        """Put back any jobs that finished waits have popped, so that other workers can take them."""
        for name in [name for name, one in self._waits.items() if one.done()]:
            with contextlib.suppress(RedisUnavailable):
                if popped := self._waits.pop(name).result():
                    self.put_back(popped)

    def put_back(self, popped: Popped) -> None:
        """Put a job back at the front of its queue."""
        self._run("unpop", None, *popped, "back")

    def put_back_later(self, popped: Popped) -> None:
        """Let a job go back to its queue after a pause."""
        self._run("unpop", None, *popped, "later", _RETRY_MS)

    def finish(self, popped: Popped) -> None:
        """Take a job that has been handled off the list of popped jobs."""
        self._run("unpop", None, *popped, "done")

    def close(self) -> None:
        self._threads.shutdown()
        self.put_back_spare_jobs()

    def _wait_for_job(self, name: str) -> Popped | None:
        source = Queue.redis_queue_namespace_prefix + name
        began = time.monotonic()
        with contextlib.suppress(RedisFull), reporting():  # The script can still pop from a full Redis.
            if job := self._redis.blmove(source, POPPED_JOBS + name, _WAIT_SECONDS, "LEFT", "RIGHT"):
                return Popped(name, job.decode(errors="replace"))
        time.sleep(max(began + 0.02 - time.monotonic(), 0))  # fakeredis and a full Redis answer at once.
        return None
