"""Move the clock that all of a soak's processes share past the time in which nothing would happen."""

import math
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from rq import Queue

from hibernate.storage.backend import open_cache
from hibernate.testing.soak.backend import SkippingRedis
from hibernate.testing.soak.servers import SKIPPED_KEY
from hibernate.testing.soak.site import Site

# What falls due within this time is woken together, or every agent's own minute would take a round.
WINDOW_MS = 300_000


class IdlePeriod(NamedTuple):
    """A time in which no live worker has anything to do."""

    is_recovering: bool  # An agent waits for a dead worker's lease, or backs off.
    due_ms: list[int]  # The next times, as far as one window.


class ClockSkipper:
    """Find out whether the fleet is idle, and move the clock on if so. `skip.lua` does both at once."""

    def __init__(self, site: Site) -> None:
        self._shared = site.shared
        # This goes past the relay, since a lost reply would leave it unknown what time it is.
        self._redis = SkippingRedis(connection_pool=site.redis.client.connection_pool)
        parts = files("hibernate.store.redis.lua") / "prelude.lua", files(__package__) / "skip.lua"
        self._script = self._redis.register_script("".join(part.read_text() for part in parts))
        self._cache = open_cache(self._redis, site.backend.keys)

    def look(self, dead: Sequence[str], *, to_ms: int | None = None) -> IdlePeriod | None:
        """Return the idle period that the fleet is in, or None while it is busy.

        If it is idle, the clock moves to `to_ms`. `dead` names the workers whose leases only have to run out.
        """
        keys, target = self._cache.scripts.keys(None), "" if to_ms is None else to_ms
        queues = Queue.redis_queue_namespace_prefix
        found = self._script(keys, [SKIPPED_KEY, self._cache.identity(), target, WINDOW_MS, queues, *dead])
        if not found:
            return None
        self._shared.least_skipped = found[0]
        return IdlePeriod(bool(found[1]), found[2])

    def skip(self, idle: IdlePeriod, planned_ms: Sequence[int], dead: Sequence[str]) -> bool:
        """Move the clock to what is due or planned next, and on to the last such time within a window.

        Return False if the fleet was busy again, so that the clock stayed.
        """
        shared, times = self._shared, [*idle.due_ms, *planned_ms]
        first = min(times)
        to_ms = first if idle.is_recovering else max(at for at in times if at <= first + WINDOW_MS)
        shared.most_skipped += max(math.ceil((to_ms - shared.now_ms()) / 1000), 0)
        if shared.most_skipped > shared.least_skipped:
            shared.skipped_to_ms = shared.at_most_ms()
        try:
            return self.look(dead, to_ms=to_ms) is not None
        finally:
            shared.most_skipped = shared.least_skipped
            shared.last_ms = shared.now_ms()
