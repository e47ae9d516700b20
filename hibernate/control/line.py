"""Take turns with an inbox's other senders, so that a slow one is not overtaken for ever."""

import contextlib
import secrets
import time

from hibernate.errors import RedisUnavailable
from hibernate.model.messages import Message, SignalsBefore
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.inboxes import Inboxes, InboxView

_FIRST_TURN_MS, _LONGEST_TURN_MS = 1000, 16_000
_PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS = 0.002, 0.25


class Line:
    """One message's place among the senders of an inbox.

    A sender joins the line once it has lost a race for a number, or finds others in it. The line only spares
    requests: a sender that overstays its turn loses its place, and the store still decides every race.
    """

    def __init__(self, inboxes: Inboxes, stored: StoredAgent, message: Message) -> None:
        self._inboxes, self._stored, self._message = inboxes, stored, message
        self._turn_ms = _FIRST_TURN_MS
        self.sender = ""  # Its name in the line, once it has joined.

    def begin(self, view: InboxView) -> int:
        """Wait for any senders that are in line, and return the inbox's last number as Redis has it."""
        return self._wait() if view.ahead else self._note(view)

    def after_loss(self, taken: int) -> int:
        """Wait for a turn, and return the inbox's last number. Another message has the number `taken`."""
        last = self._wait()
        self._turn_ms = min(2 * self._turn_ms, _LONGEST_TURN_MS)  # The value may be long, or the store slow.
        return self._stored.inbox.count(max(taken, last))

    def leave(self) -> None:
        """Give up the place, after an error. A delivery does so by itself."""
        if self.sender:
            with contextlib.suppress(RedisUnavailable):  # Then the turn runs out instead.
                self._inboxes.leave_line(self._stored.ref, self.sender)

    def _wait(self) -> int:
        self.sender = self.sender or secrets.token_hex(8)
        while (view := self._inboxes.look(self._stored.ref, self.sender, turn_ms=self._turn_ms)).ahead:
            time.sleep(min(view.ahead * _PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS))
        return self._note(view)

    def _note(self, view: InboxView) -> int:
        if view.last > view.floor:
            self._message.signals_before = SignalsBefore(view.floor, view.last, view.doubts)
        return view.last
