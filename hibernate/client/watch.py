"""Wait for an agent's end or reply, or follow its events. Pauses are yielded, for callers to sleep."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator

from hibernate.client.status import Status
from hibernate.control.events import Event, open_event
from hibernate.control.replies import open_reply
from hibernate.control.send import SentRequest
from hibernate.errors import AgentFinished, BadArgument, RedisUnavailable, ResultTimeout
from hibernate.model.manifest import ENDED
from hibernate.model.outcome import Outcome
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1
_FIRST_REPLY_LOOK_SECONDS, _STORE_LOOK_SECONDS = 1, 10
_BLOCKING_SECONDS = 0.02  # A reply that takes longer gains little from being seen at once.
_CURSOR = re.compile(r"[0-9]{1,18}-[0-9]{1,18}")


class Watch:
    """One caller's polling of one agent."""

    def __init__(self, backend: Backend, stored: StoredAgent) -> None:
        self._backend, self._stored = backend, stored
        self._next_store_look = 0.0
        self._pause = _SHORTEST_PAUSE
        self._reuses: int | None = None  # Of the agent that was first seen with this id.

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
                raise ResultTimeout(f"The agent has not ended yet. {_describe(found)}")

    def until_replied(self, sent: SentRequest, seconds: float | None, *, may_be_old: bool) -> Iterator[float]:
        """Yield pauses until the request has a reply, the agent has ended or `seconds` have passed."""
        replies, id = self._stored.replies, sent.id
        if simulation := self._backend.simulation:
            yield from simulation.until(
                self._stored.ref, lambda: bool(replies.read(id)) or self._was_for_earlier_agent(sent), seconds
            )
            return
        began = time.monotonic()
        # The store is asked too, less and less often, in case Redis loses its notice.
        look_at = began + _FIRST_REPLY_LOOK_SECONDS
        if may_be_old and replies.read(id):
            return
        may_block = not self._backend.in_process and (seconds is None or seconds > 2 * _LONGEST_PAUSE)
        while not self._is_announced(
            id, may_block=may_block and time.monotonic() < began + _BLOCKING_SECONDS
        ):
            now = time.monotonic()
            if now >= look_at or self._backend.in_process:
                if replies.read(id):
                    return
                look_at = now + min(max(now - began, _FIRST_REPLY_LOOK_SECONDS), _STORE_LOOK_SECONDS)
            waited = now - began
            if (seconds is not None and waited >= seconds) or (
                waited > _LONGEST_PAUSE and self._has_ended(sent)
            ):
                return
            yield min(max(waited / 16, _SHORTEST_PAUSE / 2), _LONGEST_PAUSE)

    def reply(self, sent: SentRequest, status: Callable[[], Status]) -> Outcome:
        """Return the request's reply, or raise an error that says why it has none."""
        if (data := self._stored.replies.read(sent.id)) is None:
            found, is_reused = status(), self._was_for_earlier_agent(sent)
            if (data := self._stored.replies.read(sent.id)) is None:  # It may have replied as it ended.
                if is_reused:
                    raise AgentFinished("The agent has ended without a reply, and a new one has its id.")
                if found.state in ENDED:
                    raise AgentFinished(f"The agent has ended as {found.state}, without a reply.")
                raise ResultTimeout(f"The agent has not replied yet. {_describe(found)}")
        return open_reply(data)

    def _was_for_earlier_agent(self, sent: SentRequest) -> bool:
        summary = self._stored.read_summary()
        return summary is not None and sent.number <= summary.reused_after

    def _is_announced(self, id: str, *, may_block: bool) -> bool:
        with contextlib.suppress(RedisUnavailable):
            return self._backend.cache.inboxes.has_reply(self._stored.ref, id, may_block=may_block)
        return False

    def events(self, after: str | None, follow: bool) -> Iterator[list[Event] | float]:
        """Yield pages of the events after a cursor and, with `follow`, pauses until the agent has ended."""
        return self._events(self.cursor(after), follow)

    def cursor(self, after: str | None) -> str | None:
        """Check a cursor, and return it. For "now", return that of the newest event."""
        if after == "now":
            after = self._backend.cache.events.last_id(self._stored.ref)
        if after not in (None, "") and not (isinstance(after, str) and _CURSOR.fullmatch(after)):
            raise BadArgument(f'after= must be "now" or the `cursor` of an earlier event, not {after!r:.80}.')
        return after or None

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

    def _has_ended(self, sent: SentRequest | None = None) -> bool:
        """Tell whether the agent has ended. Redis hints at that, and the store decides."""
        try:
            state = self._backend.cache.state(self._stored.ref)
        except RedisUnavailable:  # As in a failover. The store can tell too.
            state = None
        now = time.monotonic()
        if state is None or state in ENDED or self._backend.in_process or now > self._next_store_look:
            self._next_store_look = now + _STORE_LOOK_SECONDS
            summary = self._stored.read_summary()
            if summary and sent:
                return summary.state in ENDED or sent.number <= summary.reused_after
            if summary and self._reuses not in (None, summary.reuses):
                raise AgentFinished("The agent has ended, and a new one has been started with its id.")
            self._reuses = summary.reuses if summary else None
            return summary is None or summary.state in ENDED
        return False

    def _next_pause(self) -> float:
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)
        return self._pause


def _describe(status: Status) -> str:
    because = f": {status.reason}" if status.reason else "."
    hint = " Is a worker running?" if status.state == "ready" and not status.reason else ""
    return f"Its state is {status.state}{because}{hint}"
