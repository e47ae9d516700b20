"""Each agent's events: a bounded Redis stream. Its ids are times, so they outlast an emptied Redis."""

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
        self._scripts.run("emit", ref, secrets.token_hex(4), keep_ms, KEPT_BYTES, *events)

    def read(self, ref: str, *, after: str | None) -> list[tuple[str, bytes]]:
        """The next events, each with its id."""
        with reporting():
            entries = self._scripts.redis.xrange(self.key(ref), f"({after}" if after else "-", count=_PAGE)
        return [(id.decode(), fields.get(b"event", b"")) for id, fields in entries]
