"""Run a worker's agents, and move its clocks from one timer to the next."""

import asyncio
import math
import time
from collections.abc import Callable

from hibernate.storage.backend import Backend
from hibernate.testing.activity import Activity
from hibernate.testing.installation import VirtualClock, VirtualRedis
from hibernate.testing.worker import Worker

_TICK_SECONDS = 0.02
_LOOKS = 3  # How often a poll may have to see the same thing before it acts.
_SHORTEST_STRIDE_MS, _LONGEST_STRIDE_MS = 1000, 86_400_000
_CLOSING_SECONDS = 10


class Stopped(BaseException):
    """The test has given up waiting."""


class Timeline:
    """The test's worker and its two clocks, which are Redis's and the event loop's.

    While a thread or a socket is awaited, real time passes for timeouts, and Redis's clock stands still.
    So the times that a test sees do not depend on the speed of its machine.
    """

    def __init__(self, backend: Backend, redis: VirtualRedis) -> None:
        self._redis = redis
        self.worker = Worker(backend, VirtualClock(redis))
        self._loop = self.worker.loop

    def run(self, end: Callable[[], float], is_done: Callable[[], bool], on_idle: Callable[[], None]) -> None:
        """Run agents and fire their timers, until `is_done()` or the time `end()`, in milliseconds.

        `end` is called once the agents are idle. If it gives infinity, this stops when nothing is due.
        """
        self._run_until_idle()
        until_ms = end()
        while not is_done() and self._redis.now_ms < until_ms:
            on_idle()
            if (next_ms := min(self._next_ms(), until_ms)) == math.inf:
                break
            self._move_to(int(next_ms))
            self._run_until_idle()
        self._finish(self.worker.catch_up())

    def close(self) -> None:
        self._finish(self.worker.close())
        self._loop.close()

    def _run_until_idle(self) -> None:
        """Run until every agent waits or has ended, moving the clock only for those in memory."""
        worker, loop = self.worker, self._loop
        looks, stride_ms = 0, _SHORTEST_STRIDE_MS
        while True:
            progress = worker.progress
            worker.look_for_work()
            activity = self._run_until_quiet()
            if worker.progress != progress:
                looks, stride_ms = 0, _SHORTEST_STRIDE_MS
            elif activity is Activity.WORKING:
                pass
            elif looks < _LOOKS and loop.hasten_polls():
                looks += 1
            elif activity is Activity.WAITING:
                break
            elif activity is Activity.IN_TOOL and loop.next_timer() is None:
                self._wait()  # Only another thread can end this.
            else:
                # Not all the way to a distant timer: a poll may be counting the seconds.
                self._move_to(int(min(self._next_ms(), self._redis.now_ms + stride_ms)))
                looks, stride_ms = 0, min(2 * stride_ms, _LONGEST_STRIDE_MS)
        if problems := worker.problems:
            worker.problems = []
            raise problems[0]

    def _run_until_quiet(self) -> Activity:
        """Run until no task awaits a thread or a socket, and return what the tasks are doing.

        It also returns after a tick of real time, since what is awaited may itself wait for another agent.
        """
        self._loop.run_ready()
        while not self._loop.must_stop:
            if (activity := self.worker.activity()) is not Activity.WORKING:
                self._loop.waited = 0
                return activity
            if self._wait():
                return activity
        raise Stopped

    def _wait(self) -> bool:
        """Wait for a thread or a socket, and tell whether a tick of real time has passed.

        Less than a tick is not counted, so that quick tools take no time.
        """
        loop = self._loop
        loop.run_ready(_TICK_SECONDS)
        if has_ticked := loop.waited >= _TICK_SECONDS:
            loop.pass_time(loop.waited)
            loop.waited = 0
        return has_ticked

    def _next_ms(self) -> float:
        """Return when the next timer is due, in memory or in Redis, or else infinity."""
        seconds, due_ms = self._loop.next_timer(), self.worker.next_due_ms()
        timer_ms = math.inf if seconds in (None, math.inf) else self._redis.now_ms + round(seconds * 1000)
        return max(min(timer_ms, math.inf if due_ms is None else due_ms), self._redis.now_ms)

    def _move_to(self, at_ms: int) -> None:
        self._loop.pass_time((at_ms - self._redis.now_ms) / 1000)
        self._redis.set_time(at_ms)

    def _finish(self, task: asyncio.Task[None]) -> None:
        """Run the loop until this task has ended, or has taken too long."""
        give_up = time.perf_counter() + _CLOSING_SECONDS
        self._loop.run_ready()
        while not task.done() and time.perf_counter() < give_up:
            self._wait()
