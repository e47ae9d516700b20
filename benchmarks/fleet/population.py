"""What a great many sleepers cost: memory, Redis, the store, wake time, and rebuilding Redis."""

import contextlib
import random
import statistics
import time
from collections.abc import Iterator

from redis import Redis

from benchmarks.arena import Arena
from benchmarks.fleet.latency import time_signals
from benchmarks.fleet.lineup import Installation
from benchmarks.fleet.site import megabytes
from benchmarks.measures import Rows
from hibernate.testing.harness.polling import eventually

_BATCH = 500
_WARM_UPS = 10
_MOST_SECONDS_TO_REBUILD = 3600


@contextlib.contextmanager
def _unsynced(redis: Redis) -> Iterator[None]:
    redis.config_set("appendfsync", "no")
    yield
    redis.config_set("appendfsync", "always")
    eventually(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])


def _populate(site: Installation, numbers: range) -> None:
    """Start agents and see each asleep, keeping the client a batch ahead of the workers."""
    batches = [numbers[first : first + _BATCH] for first in range(0, len(numbers), _BATCH)]
    with _unsynced(site.redis.client):
        for previous, batch in zip([(), *batches], [*batches, ()], strict=True):
            site.start(batch)
            site.rest(previous)


def settled_bytes(redis: Redis) -> int:
    """Return all of Redis's memory but its buffers, once keys have stopped expiring."""
    keys = -1
    while keys != (keys := redis.dbsize()):
        time.sleep(2)
    memory = redis.info("memory")
    return int(memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"])


def _rebuild(site: Installation) -> dict[str, float]:
    """Empty Redis, and measure its rebuilding from the store."""
    redis = site.redis.client
    (due,) = set(redis.scan_iter("hibernate:*:due", count=10_000))

    def is_rebuilt() -> bool:  # The marker never comes due, so it sorts last.
        return any(member.startswith(b"rebuilt ") for member in redis.zrange(due, -10, -1))

    eventually(is_rebuilt)
    timers, began = set(redis.zrangebyscore(due, "-inf", "(+inf")), time.monotonic()
    redis.flushall()
    eventually(is_rebuilt, seconds=_MOST_SECONDS_TO_REBUILD)
    return {
        "rebuilding Redis, s": time.monotonic() - began,
        "timers lost in the rebuild": len(timers.difference(redis.zrange(due, 0, -1))),
    }


def _grow(site: Installation, few: int, many: int) -> dict[str, float]:
    """Return the costs of a sleeper as the growth from few to many, which leaves out what is fixed."""
    workers = [site.add_worker(), site.add_worker()]  # Two, to be quicker.
    _populate(site, range(few))
    redis_before, before = settled_bytes(site.redis.client), [megabytes(one, "VmRSS") for one in workers]
    _populate(site, range(few, many))
    redis_after, after = settled_bytes(site.redis.client), [megabytes(one, "VmRSS") for one in workers]
    site.stop(workers[1])
    sizes = [path.stat().st_size for path in site.store.rglob("*") if path.is_file()]
    return {
        f"a worker's MB after {few:,} sleepers": max(before),
        f"a worker's MB after {many:,} sleepers": max(after),
        "workers' bytes for each sleeper": 1e6 * (sum(after) - sum(before)) / (many - few),
        "Redis bytes for each sleeper": (redis_after - redis_before) / (many - few),
        "store bytes for each sleeper": sum(sizes) / many,
        "store objects for each sleeper": len(sizes) / many,
    }


def sleepers(arena: Arena, fraction: float) -> Rows:
    signals = _WARM_UPS + max(round(300 * fraction), 20)
    few = max(round(1000 * fraction), signals)  # So that each signal is its agent's first.
    many = max(round(100_000 * fraction), 2 * few)
    small, large = (Installation(arena, linger_seconds=0, cache_seconds=0) for _ in range(2))
    found = _grow(large, few, many)
    small.add_worker()
    _populate(small, range(few))
    arena.settle()
    turns = {
        "cold wake among few, ms": (small, random.sample(range(few), signals)),
        "cold wake among many, ms": (large, random.sample(range(many), signals)),
    }
    found |= {title: statistics.median(each[_WARM_UPS:]) for title, each in time_signals(turns).items()}
    found |= _rebuild(large)
    return {title: {"hibernate": figure} for title, figure in found.items()}
