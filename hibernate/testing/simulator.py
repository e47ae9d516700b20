"""Run a test's agents on a thread of their own, whenever the test or its code would wait for them."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime

from hibernate.api.boundaries import Duration, to_seconds
from hibernate.client.list_row import handle_by_ref
from hibernate.errors import HibernateError, ResultTimeout
from hibernate.model.manifest import ENDED
from hibernate.testing.errors import NeverIdle
from hibernate.testing.installation import VirtualRedis, open_in_memory
from hibernate.testing.memory_store import MemoryStore
from hibernate.testing.runner import Runner
from hibernate.testing.timeline import Stopped, Timeline
from hibernate.timing import to_datetime, to_milliseconds
from hibernate.workers.descendants import Descendants

_STOPPING_SECONDS = 1
_CLOSING_SECONDS = 15
_PAUSE_SECONDS = 0.002
_MOST_NAMED = 3
_NEVER = "Nothing in this test is due to move it on, so it would be waited for for ever."


class Simulator:
    """An installation in memory, and the `Simulation` of its backend."""

    def __init__(self, store: MemoryStore, runner: Runner, timeout: Callable[[], float]) -> None:
        """`timeout` returns the real seconds for which agents may run without all coming to rest."""
        self._store, self._runner, self._timeout = store, runner, timeout
        self.redis = VirtualRedis(int(time.time()) * 1000)
        self.backend = open_in_memory(self.redis, store, self)
        self.timeline = runner.begin(lambda: Timeline(self.backend, self.redis)).result()
        self._running = threading.Lock()

    def now(self) -> datetime:
        return to_datetime(self.redis.now_ms)

    def until_ended(self, ref: str, seconds: float | None) -> Iterator[float]:
        yield from self._run_until(lambda: self._has_ended(ref), seconds)
        if not self._has_ended(ref):
            never = _NEVER if seconds is None else ""
            raise ResultTimeout(f"The agent has not ended. {self._describe(ref)} {never}".strip())

    def until_event(self, ref: str, after: str | None) -> Iterator[float]:
        def has_news() -> bool:
            return self._has_ended(ref) or bool(self.backend.cache.events.read(ref, after=after))

        yield from self._run_until(has_news)
        if not has_news():
            raise ResultTimeout(f"The agent has not ended. {_NEVER} Use events(follow=False).")

    def until(self, ref: str, is_done: Callable[[], bool], seconds: float | None) -> Iterator[float]:
        return self._run_until(lambda: is_done() or self._has_ended(ref), seconds)

    def run(self, ref: str) -> str | None:
        descendants = Descendants(self.backend, ref)
        for one in dict.fromkeys([ref, *descendants.look().living]):
            self.try_to_run(0, lambda: True, retrying=one)

        def is_over() -> bool:
            # Looking at all the descendants is slow, so it is done only when one may have stopped.
            may_be_over = self.backend.cache.gauges.untold() or self._has_ended(ref, "needs_attention")
            return bool(may_be_over) and descendants.look().is_final

        for pause in self._run_until(is_over):
            time.sleep(pause)
        outlook = descendants.look()
        if not outlook.is_final and ref not in outlook.living:
            state = self._describe(outlook.living[0])
            raise ResultTimeout(f"A child of the agent has not ended. {state} {_NEVER}")
        return outlook.stop if outlook.is_final else None

    def try_to_run(
        self,
        limit: Duration | datetime | None,
        is_done: Callable[[], bool] = lambda: False,
        *,
        retrying: str | None = None,
    ) -> bool:
        """Run agents until `is_done()` or the limit. Return False if they are being run already.

        With no limit, it stops when nothing more is due. `retrying` is the ref of an agent to retry first.
        """
        __tracebackhide__ = True
        self._store.refuse_if_closed()
        if not self._running.acquire(blocking=False):
            return False

        def end_ms() -> float:
            if isinstance(limit, datetime):
                return to_milliseconds(limit, "The time")
            if limit is None:
                return math.inf
            return self.redis.now_ms + math.ceil(round(to_seconds(limit, "The duration") * 1000, 3))

        def job() -> None:
            self.timeline.worker.loop.must_stop = False
            if retrying:
                self.timeline.worker.wake(retrying, "retry")
            # With no limit, an agent that sleeps and wakes for ever must not count as progress.
            self.timeline.run(
                end_ms, is_done, (lambda: None) if limit is None else self._runner.note_progress
            )

        try:
            self._watch(job)
        finally:
            self._running.release()
        return True

    def close(self) -> None:
        """Close the worker, unless an agent's code is still blocking its thread."""
        if not self._runner.is_busy:
            self.timeline.worker.loop.must_stop = False
            closing = self._runner.begin(self.timeline.close)
            if self._runner.ends_within(_CLOSING_SECONDS):
                closing.result()

    def _watch(self, job: Callable[[], None]) -> None:
        """Run the job on the agents' thread, and raise `NeverIdle` if it takes too long."""
        __tracebackhide__ = True
        if self._runner.is_busy:
            raise NeverIdle(self._why_not_idle())
        future = self._runner.begin(job)
        try:
            if not self._runner.ends_within(self._timeout()):
                raise NeverIdle(self._why_not_idle())
        finally:
            self._stop_running()
        if isinstance(problem := future.exception(), HibernateError):
            raise problem.with_traceback(None)  # Its message has the user's line, and its frames are ours.
        future.result()

    def _stop_running(self) -> None:
        """Make the agents' thread give up its job: by asking, and then by an exception."""
        if self._runner.is_busy:
            self.timeline.worker.loop.must_stop = True
            if not self._runner.ends_within(_STOPPING_SECONDS):
                self._runner.interrupt(Stopped)
                self._runner.ends_within(_STOPPING_SECONDS)

    def _why_not_idle(self) -> str:
        """Return the message of `NeverIdle`."""
        named = []
        for manifest in self.timeline.worker.running()[:_MOST_NAMED]:
            tools = ", ".join(f"`{call.tool}`" for call in list(manifest.calls.values()))
            where = f" at {manifest.location}" if manifest.location else ""
            named.append(
                f"`{manifest.agent}` ({manifest.id!r}){where}{f', calling {tools}' if tools else ''}"
            )
        line = self._runner.users_line()
        return (
            f"Agents were still running after {self._timeout():g} s of real time: {'; '.join(named)}. "
            f"{f'The code is at {line}. ' if line else ''}Look for a loop that never ends or a tool that "
            "never returns. If it is only slow, raise hibernate_env.timeout."
        )

    def _run_until(self, is_done: Callable[[], bool], seconds: float | None = None) -> Iterator[float]:
        """Run agents until `is_done()`, yielding pauses while another thread is running them."""
        while not is_done():
            if self.try_to_run(seconds, is_done):
                return
            yield _PAUSE_SECONDS  # Agents are being run already, perhaps by the one whose tool this is.

    def _has_ended(self, ref: str, *or_in_states: str) -> bool:
        summary = self.backend.agent(ref).read_summary()
        return summary is None or summary.state in (*ENDED, *or_in_states)

    def _describe(self, ref: str) -> str:
        """Return a sentence that says what state an agent is in, and what it waits for."""
        status = handle_by_ref(self.backend, ref).status()
        waits = f", waiting for {', '.join(map(repr, status.waiting_for))}" if status.waiting_for else ""
        until = f", until {status.wake_at}" if status.wake_at else ""
        where = f" at {status.location}" if status.location else ""
        end = f": {status.reason}" if status.reason else "."
        return f"Its state is {status.state}{where}{waits}{until}{end}"
