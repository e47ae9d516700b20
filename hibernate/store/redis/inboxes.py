"""Ask and tell Redis about an agent's inbox, as a sender.

The store alone decides which number a message gets. Redis saves requests to the store in four ways:

- It vouches that the agent takes signals, so that a sender need not read the head. A sender that finds no
  such word gets a token, reads the head, and gives the token back. Whoever is about to write a head that
  refuses signals first *shuts* the inbox, which voids every token. So does a restart or a failover of Redis.
- It knows which messages are signals. Each message repeats that, so a worker can pass over a backlog.
- It keeps a *line* of the senders that have lost a race for a number, so that none of them starves.
- It carries a short message's sealed bytes to the worker, as *mail*.
"""

import threading
from typing import NamedTuple

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

LONGEST_MAIL_BYTES = 4096
_REPLY_NOTICE_MS = 60_000
_BLOCK_SECONDS = 0.05  # Redis may take a tenth of a second longer.
_MOST_BLOCKING = 4  # Each holds a connection and a thread, so further senders poll.


class InboxView(NamedTuple):
    """What Redis knows of one inbox."""

    ahead: int  # How many senders are in line before this one.
    last: int  # The number of the last message that Redis has heard of.
    is_open: bool  # Redis vouches that the agent takes signals.
    token: str  # For `Vouch`. It is empty if Redis would not take a sender's word.
    settled: int  # At least this many messages are not unread signals.
    floor: int  # Every message after this number, up to `last`, is a signal,
    doubts: list[int]  # except perhaps for these.


class Vouch(NamedTuple):
    """A sender's word that the head, which it read after it got this token, takes signals."""

    token: str = ""
    settled: int = 0


class Inboxes:
    """The operations of senders on one installation's inboxes."""

    def __init__(self, scripts: Scripts) -> None:
        self._scripts, self._run = scripts, scripts.run
        self._blocking = threading.Semaphore(_MOST_BLOCKING)

    def look(self, ref: str, sender: str = "", *, turn_ms: int | None = None) -> InboxView:
        """Return what Redis knows. With `turn_ms`, the sender has a place in the line for that long."""
        ahead, last, is_open, token, *rest = self._run("look_at_inbox", ref, sender, turn_ms)
        return InboxView(ahead, last, bool(is_open), token.decode(), *rest)

    def leave_line(self, ref: str, sender: str) -> None:
        self._run("leave_line", ref, sender)

    def deliver(
        self,
        ref: str,
        *,
        message: int,
        is_order: bool,
        sealed: bytes = b"",
        sender: str = "",
        vouch: Vouch | None = None,
    ) -> bool:
        """Announce a message that is in the store, and take its sender out of the line.

        Return False if Redis does not know the agent.
        """
        mail = sealed if len(sealed) <= LONGEST_MAIL_BYTES else b""
        return bool(self._run("deliver", ref, message, is_order, mail, sender, *(vouch or Vouch())))

    def announce_reply(self, ref: str, id: str) -> None:
        """Tell a request's sender that the store has its reply."""
        self._run("announce_reply", ref, id, _REPLY_NOTICE_MS)

    def has_reply(self, ref: str, id: str, *, may_block: bool = False) -> bool:
        """Tell whether a reply has been announced. With `may_block`, this may wait a moment for that."""
        redis, key = self._scripts.redis, f"{self._scripts.prefix}replied:{ref}:{id}"
        with reporting():
            if not (may_block and self._blocking.acquire(blocking=False)):
                return bool(redis.exists(key))
            try:  # The notice goes back into its list, for others who sent the same request.
                return redis.execute_command("BLMOVE", key, key, "LEFT", "LEFT", _BLOCK_SECONDS) is not None
            finally:
                self._blocking.release()

    def shut(self, ref: str, *, for_good: bool = False) -> None:
        """Make senders read the agent's head, until its lease is next released or else for good."""
        self._run("shut_inbox", ref, "erased" if for_good else "shut")
