"""Wait for an agent's end, or follow its events. Pauses are yielded, for callers to sleep through."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator

from hibernate.client.status import Status
from hibernate.control.events import Event, open_event
from hibernate.errors import BadArgument, RedisUnavailable, ResultTimeout
from hibernate.model.manifest import ENDED
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1
_STORE_LOOK_SECONDS = 10
_CURSOR = re.compile(r"[0-9]{1,18}-[0-9]{1,18}")


class Watch:
    """One caller's polling of one agent."""

    def __init__(self, backend: Backend, stored: StoredAgent) -> None:
        self._backend, self._stored = backend, stored
        self._next_store_look = 0.0
        self._pause = _SHORTEST_PAUSE

    def until_ended(self, seconds: float | None, status: Callable[[], Status]) -> Iterator[float]:
        """Yield pauses until the agent has ended. Raise `ResultTimeout` after `seconds`."""
        if simulation := self._backend.simulation:
            yield from simulation.until_ended(self._stored.ref, seconds)
            return
        give_up = time.monotonic() + (math.inf if seconds is None else seconds)
        while not self._has_ended():
            if (left := give_up - time.monotonic()) > 0:
                yield min(self._next_pause(), left)
            elif (found := status()).state in ENDED:
                return
            else:
                because = f": {found.reason}" if found.reason else "."
                hint = " Is a worker running?" if found.state == "ready" and not found.reason else ""
                raise ResultTimeout(f"The agent has not ended yet. Its state is {found.state}{because}{hint}")

    def events(self, after: str | None, follow: bool) -> Iterator[list[Event] | float]:
        """Yield pages of the events after a cursor and, with `follow`, pauses until the agent has ended."""
        if after not in (None, "") and not (isinstance(after, str) and _CURSOR.fullmatch(after)):
            raise BadArgument(f"after= must be the `cursor` of an earlier event, not {after!r:.80}.")
        return self._events(after, follow)

    def _events(self, after: str | None, follow: bool) -> Iterator[list[Event] | float]:
        is_last_round = not follow
        while True:
            if page := self._backend.cache.events.read(self._stored.ref, after=after):
                after, self._pause = page[-1][0], _SHORTEST_PAUSE
                yield [event for entry in page if (event := open_event(self._stored, *entry))]
            elif is_last_round:
                return
            elif not (is_last_round := self._has_ended()):
                yield from self._until_next_look(after)

    def _until_next_look(self, after: str | None) -> Iterable[float]:
        simulation = self._backend.simulation
        return simulation.until_event(self._stored.ref, after) if simulation else [self._next_pause()]

    def _has_ended(self) -> bool:
        """Tell whether the agent has ended. Redis hints at that, and the store decides."""
        try:
            state = self._backend.cache.state(self._stored.ref)
        except RedisUnavailable:  # As in a failover. The store can tell too.
            state = None
        now = time.monotonic()
        if state is None or state in ENDED or self._backend.in_process or now > self._next_store_look:
            self._next_store_look = now + _STORE_LOOK_SECONDS
            summary = self._stored.read_summary()
            return summary is None or summary.state in ENDED
        return False

    def _next_pause(self) -> float:
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)
        return self._pause
