"""Have a worker flush a lingering agent, for a reader that needs the store to have its latest state."""

import contextlib
import time

from hibernate.errors import RedisUnavailable
from hibernate.store.redis.cache import Cache

_PATIENCE_SECONDS, _POLL_SECONDS = 5, 0.01


def catch_up(cache: Cache, ref: str) -> None:
    """Return once the store has the agent as it waits, unless it is running or its worker does not answer."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    with contextlib.suppress(RedisUnavailable):
        first = rest = (control := cache.control(ref)) and control.rest
        while rest and first and rest.inbox_seen == first.inbox_seen and time.monotonic() < give_up:
            cache.ask_to_leave(ref)
            time.sleep(_POLL_SECONDS)
            rest = (control := cache.control(ref)) and control.rest
