"""What the `hibernate_env` fixture gives."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Self, get_args

from hibernate.api.boundaries import Duration, to_seconds
from hibernate.api.tools import Tool
from hibernate.client import Client
from hibernate.errors import BadArgument, HibernateError, WrongState
from hibernate.testing.errors import CrashNeverHappened, NeverIdle
from hibernate.testing.installation import VirtualRedis, open_in_memory
from hibernate.testing.interception import Interception, When, find_tool
from hibernate.testing.memory_store import MemoryStore
from hibernate.testing.redirects import redirecting
from hibernate.testing.runner import Runner
from hibernate.testing.timeline import Stopped, Timeline
from hibernate.timing import to_datetime, to_milliseconds

_STOPPING_SECONDS = 1
_CLOSING_SECONDS = 15
_MOST_NAMED = 3


class Environment:
    """An installation in memory, with a worker that runs only when asked and a clock that skips ahead.

    While it is open, every `Client` that is made in this process belongs to it.
    """

    timeout: float = 20
    """For how many real seconds agents may run without all coming to rest."""

    def __init__(self) -> None:
        self._redis = VirtualRedis(int(time.time()) * 1000)
        self._store = MemoryStore()
        backend = open_in_memory(self._redis, self._store)
        self._interceptions: dict[Tool[..., Any], Interception] = {}
        self._running = threading.Lock()
        with contextlib.ExitStack() as lifetime:
            lifetime.callback(self._store.close)
            self._runner = lifetime.enter_context(contextlib.closing(Runner()))
            self._timeline = self._runner.begin(lambda: Timeline(backend, self._redis)).result()
            lifetime.enter_context(redirecting(self, backend))
            lifetime.callback(self._stop_worker)
            self.client = Client()
            self._lifetime = lifetime.pop_all()

    @property
    def now(self) -> datetime:
        """The virtual time, in UTC."""
        return to_datetime(self._redis.now_ms)

    def run_until_idle(self) -> None:
        """Run every agent until all wait or have ended.

        The clock moves only as far as running agents need: through a back-off, a crash or `asyncio.sleep`.
        """
        __tracebackhide__ = True
        self.advance(0)

    def advance(self, duration: Duration | datetime) -> None:
        """Run until idle, then let a duration pass, or the time until a datetime. Timers fire in order."""
        __tracebackhide__ = True
        if isinstance(duration, datetime):
            is_past = to_milliseconds(duration, "The time for advance()") < self._redis.now_ms
        else:
            to_seconds(duration, "The duration for advance()")
            is_past = (duration.total_seconds() if isinstance(duration, timedelta) else duration) < 0
        if is_past:
            raise BadArgument(f"The clock cannot go back, as advance({duration!r}) asks. It is {self.now}.")
        if not self._try_to_run(duration):
            raise WrongState(
                "Agents are being run already. Call this from the test, not from an agent or a tool."
            )

    def mock(
        self, tool: object, function: Callable[..., Any], *, reconcile: Callable[..., Any] | None = None
    ) -> None:
        """Until the test ends, call `function` in place of the tool's own, and `reconcile` if given."""
        found = find_tool(tool)
        for given in (function,) if reconcile is None else (function, reconcile):
            if not callable(given) or isinstance(given, Tool):
                raise BadArgument(
                    f"`{found.entry.name}` can be mocked with a plain or async function, not {given!r:.80}. "
                    "For a fixed result, pass `lambda *args, **kwargs: result`."
                )
        self._intercept(found).mock(function, reconcile)
        if found.compensator:  # The real one would undo something that was never done.
            why = f"`{found.entry.name}` is mocked, so mock its compensation too."
            self._intercept(found.compensator).forbid_unless_mocked(why)

    def crash(self, tool: object, when: When = "after") -> None:
        """Have the worker die once, just before the tool's next call or before its result is saved."""
        found = find_tool(tool)
        if when not in get_args(When):
            raise BadArgument(f'when= must be "before" or "after", not {when!r:.80}.')
        self._intercept(found).crash(when)

    def check_crashes(self) -> None:
        """Raises `CrashNeverHappened` if one is still to come. The fixture calls it after each test."""
        __tracebackhide__ = True
        for tool, interception in self._interceptions.items():
            if interception.crashes:
                raise CrashNeverHappened(
                    f"The crash {interception.crashes[0]} `{tool.entry.name}` never happened: no agent "
                    "called that tool afterwards. Call crash() first, then run_until_idle() or advance()."
                )

    def close(self) -> None:
        self._lifetime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close()
        if kind is None:
            self.check_crashes()

    def _intercept(self, tool: Tool[..., Any]) -> Interception:
        self._store.refuse_if_closed()
        if tool not in self._interceptions:
            self._interceptions[tool] = Interception(tool)
            self._lifetime.callback(self._interceptions[tool].undo)
        return self._interceptions[tool]

    def _try_to_run(
        self,
        limit: Duration | datetime | None,
        is_done: Callable[[], bool] = lambda: False,
        *,
        retrying: str | None = None,
    ) -> bool:
        """Up to the limit, or until `is_done`. False if agents are being run already."""
        __tracebackhide__ = True
        self._store.refuse_if_closed()
        if not self._running.acquire(blocking=False):
            return False

        def end_ms() -> float:
            if isinstance(limit, datetime):
                return to_milliseconds(limit, "The time")
            if limit is None:
                return math.inf
            return self._redis.now_ms + math.ceil(round(to_seconds(limit, "The duration") * 1000, 3))

        def job() -> None:
            self._timeline.worker.loop.must_stop = False
            if retrying:
                self._timeline.worker.wake(retrying, "retry")
            # With no limit, an agent that sleeps and wakes for ever must not count as progress.
            self._timeline.run(
                end_ms, is_done, (lambda: None) if limit is None else self._runner.note_progress
            )

        try:
            self._watch(job)
        finally:
            self._running.release()
        return True

    def _watch(self, job: Callable[[], None]) -> None:
        __tracebackhide__ = True
        if self._runner.is_busy:
            raise NeverIdle(self._why_not_idle())
        future = self._runner.begin(job)
        try:
            if not self._runner.ends_within(self.timeout):
                raise NeverIdle(self._why_not_idle())
        finally:
            self._stop_running()
        if isinstance(problem := future.exception(), HibernateError):
            raise problem.with_traceback(None)  # Its message has the user's line, and its frames are ours.
        future.result()

    def _stop_running(self) -> None:
        if self._runner.is_busy:
            self._timeline.worker.loop.must_stop = True
            if not self._runner.ends_within(_STOPPING_SECONDS):
                self._runner.interrupt(Stopped)
                self._runner.ends_within(_STOPPING_SECONDS)

    def _stop_worker(self) -> None:
        if not self._runner.is_busy:
            self._timeline.worker.loop.must_stop = False
            closing = self._runner.begin(self._timeline.close)
            if self._runner.ends_within(_CLOSING_SECONDS):
                closing.result()

    def _why_not_idle(self) -> str:
        named = []
        for manifest in self._timeline.worker.running()[:_MOST_NAMED]:
            tools = ", ".join(f"`{call.tool}`" for call in list(manifest.calls.values()))
            where = f" at {manifest.location}" if manifest.location else ""
            named.append(
                f"`{manifest.agent}` ({manifest.id!r}){where}{f', calling {tools}' if tools else ''}"
            )
        line = self._runner.users_line()
        return (
            f"Agents were still running after {self.timeout:g} s of real time: {'; '.join(named)}. "
            f"{f'The code is at {line}. ' if line else ''}Look for a loop that never ends or a tool that "
            "never returns. If it is only slow, raise hibernate_env.timeout."
        )
