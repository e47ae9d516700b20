"""The test environment, which the `hibernate_env` fixture provides."""

import contextlib
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Self, get_args

from hibernate.api.boundaries import Duration, to_seconds
from hibernate.api.tools import Tool
from hibernate.client import Client
from hibernate.errors import BadArgument, WrongState
from hibernate.storage.backend import override_backend
from hibernate.testing.errors import CrashNeverHappened
from hibernate.testing.interception import Interception, When, find_tool
from hibernate.testing.memory_store import MemoryStore
from hibernate.testing.runner import Runner
from hibernate.testing.simulator import Simulator
from hibernate.timing import to_milliseconds


class Environment:
    """An installation in memory, with a worker that runs only when asked and a clock that skips ahead.

    While it is open, every `Client` that is made in this process belongs to it.
    """

    timeout: float = 20
    """For how many real seconds agents may run without all coming to rest."""

    def __init__(self) -> None:
        self._store = MemoryStore()
        self._interceptions: dict[Tool[..., Any], Interception] = {}
        with contextlib.ExitStack() as lifetime:
            lifetime.callback(self._store.close)
            runner = lifetime.enter_context(contextlib.closing(Runner()))
            self._simulator = Simulator(self._store, runner, lambda: self.timeout)
            self._timeline = self._simulator.timeline
            lifetime.enter_context(override_backend(self._simulator.backend))
            lifetime.callback(self._simulator.close)
            self.client = Client()
            self._lifetime = lifetime.pop_all()

    @property
    def now(self) -> datetime:
        """The virtual time, in UTC."""
        return self._simulator.now()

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
            is_past = to_milliseconds(duration, "The time for advance()") < self._simulator.redis.now_ms
        else:
            to_seconds(duration, "The duration for advance()")
            is_past = (duration.total_seconds() if isinstance(duration, timedelta) else duration) < 0
        if is_past:
            raise BadArgument(f"The clock cannot go back, as advance({duration!r}) asks. It is {self.now}.")
        if not self._simulator.try_to_run(duration):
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
        """Raise `CrashNeverHappened` if a crash is still to come. The fixture calls this after each test."""
        __tracebackhide__ = True
        for tool, interception in self._interceptions.items():
            if interception.crashes:
                raise CrashNeverHappened(
                    f"The crash {interception.crashes[0]} `{tool.entry.name}` never happened: no agent "
                    "called that tool afterwards. Call crash() first, then run_until_idle() or advance()."
                )

    def close(self) -> None:
        """Stop the worker, and undo every mock. The environment's clients then refuse to work."""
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
