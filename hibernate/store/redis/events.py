"""Keep each agent's events in a bounded Redis stream.

An event's id is a time, so a reader's cursor still holds after Redis has been emptied.
"""

import secrets
from collections.abc import Sequence

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

KEPT_BYTES = 8 * 2**20
_PAGE = 1000


class EventStreams:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    def key(self, ref: str) -> str:
        return f"{self._scripts.prefix}events:{ref}"

    def append(self, ref: str, events: Sequence[bytes], *, keep_ms: int) -> None:
        """Add sealed events to the agent's stream, which expires `keep_ms` after the last."""
        self._scripts.run("emit", ref, secrets.token_hex(4), keep_ms, KEPT_BYTES, *events)

    def last_id(self, ref: str) -> str | None:
        with reporting():
            newest = self._scripts.redis.xrevrange(self.key(ref), count=1)
        return newest[0][0].decode() if newest else None

    def id_before(self, ref: str, id: str, count: int) -> str | None:
        """Return the id after which come the `count` events up to `id`, or None if there are no more."""
        with reporting():
            entries = self._scripts.redis.xrevrange(self.key(ref), id, count=count + 1)
        return entries[-1][0].decode() if len(entries) > count else None

    def read(self, ref: str, *, after: str | None) -> list[tuple[str, bytes]]:
        """Return the next page of events after the id `after`, each with its own id."""
        with reporting():
            entries = self._scripts.redis.xrange(self.key(ref), f"({after}" if after else "-", count=_PAGE)
        return [(id.decode(), fields.get(b"event", b"")) for id, fields in entries]
