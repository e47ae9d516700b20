"""Move the clock that all of a soak's processes share past the time in which nothing would happen."""

import math
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from rq import Queue

from hibernate.storage.backend import open_cache
from hibernate.testing.soak.joining import SkippingRedis
from hibernate.testing.soak.servers import SKIPPED_KEY
from hibernate.testing.soak.site import Site

# What falls due within this time is woken together, or every agent's own minute would take a round.
WINDOW_MS = 300_000


class Lull(NamedTuple):
    is_recovering: bool  # An agent waits for a dead worker's lease, or backs off.
    due_ms: list[int]  # The next times, as far as one window.


class Skipper:
    def __init__(self, site: Site) -> None:
        self._board = site.board
        # Not by the relay: a lost reply would leave it unknown what time it is.
        self._redis = SkippingRedis(connection_pool=site.redis.client.connection_pool)
        parts = files("hibernate.store.redis.lua") / "prelude.lua", files(__package__) / "skip.lua"
        self._script = self._redis.register_script("".join(part.read_text() for part in parts))
        self._cache = open_cache(self._redis, site.backend.keys)

    def look(self, dead: Sequence[str], *, to_ms: int | None = None) -> Lull | None:
        """None while the fleet is busy."""
        keys, target = self._cache.scripts.keys(None), "" if to_ms is None else to_ms
        queues = Queue.redis_queue_namespace_prefix
        found = self._script(keys, [SKIPPED_KEY, self._cache.identity(), target, WINDOW_MS, queues, *dead])
        if not found:
            return None
        self._board.least_skipped = found[0]
        return Lull(bool(found[1]), found[2])

    def skip(self, lull: Lull, planned_ms: Sequence[int], dead: Sequence[str]) -> bool:
        """To what is due or planned next, and as far as the last thing in a window from there."""
        board, times = self._board, [*lull.due_ms, *planned_ms]
        first = min(times)
        to_ms = first if lull.is_recovering else max(at for at in times if at <= first + WINDOW_MS)
        board.most_skipped += max(math.ceil((to_ms - board.now_ms()) / 1000), 0)
        if board.most_skipped > board.least_skipped:
            board.skipped_to_ms = board.at_most_ms()
        try:
            return self.look(dead, to_ms=to_ms) is not None
        finally:
            board.most_skipped = board.least_skipped
            board.last_ms = board.now_ms()
