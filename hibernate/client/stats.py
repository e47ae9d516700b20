"""Gather the figures that `hibernate stats` shows for the whole fleet."""

import contextlib
import functools
import itertools
from collections import Counter
from typing import Any, get_args

from hibernate.client.fleet import Fleet
from hibernate.client.list_row import ListRow, name_of, read_row
from hibernate.client.listing import Filter, Search
from hibernate.client.sleep_sites import count_sites
from hibernate.control.heartbeats import Process, read_heartbeats
from hibernate.model.manifest import State
from hibernate.storage.backend import Backend
from hibernate.store.redis.index import UNSURE, IndexIsShort, Query
from hibernate.timing import to_datetime

# If more agents than this are active, their heads are not read, and each is counted as Redis has it.
_MOST_HEADS_READ = 1000
_MOST_BUCKETS_READ = 1000
_UNKNOWN = "(unknown)"

Tally = Counter[tuple[str | None, str]]  # By name and state.


def read_stats(fleet: Fleet | None, *, with_sites: bool = False) -> dict[str, Any]:
    """Return the fleet's figures. Those that come from Redis are None if there is no Redis.

    `fleet` is None for a new store. `with_sites` adds how many agents sleep at each await.
    """
    tally, stored, source = Tally(), Counter[str](), "store"
    rows = list[ListRow]()  # Those whose heads were read.
    if fleet and fleet.backend:
        with contextlib.suppress(IndexIsShort):
            (tally, rows), stored = _from_index(fleet, fleet.backend), _logs_in_index(fleet, fleet.backend)
            source = "index"
    if fleet and source == "store":
        for row in Search(fleet, Filter(), with_logs=True).rows():
            if row.is_log:
                stored[row.agent or _UNKNOWN] += 1
            else:
                tally[row.agent, row.current.state] += 1
                rows += [row] * with_sites
    states = dict.fromkeys(get_args(State), 0)
    agents: dict[str, dict[str, int]] = {}
    for (name, state), count in tally.items():
        states[state] += count
        agents.setdefault(name or _UNKNOWN, dict.fromkeys(states, 0))[state] += count
    counts: dict[str, Any] = {
        "total": tally.total(),
        "states": states,
        "agents": dict(sorted(agents.items())),
        "stored": dict(sorted(stored.items())),
        "source": source,
    }
    if fleet and with_sites:
        counts["sites"] = count_sites(fleet, rows, with_index=source == "index")
    if not (fleet and fleet.backend):
        return counts | dict.fromkeys(("queues", "timers", "workers", "limits", "untold", "redis"))
    return counts | _from_redis(fleet.backend)


def _from_index(fleet: Fleet, backend: Backend) -> tuple[Tally, list[ListRow]]:
    """Count agents from the index, and correct the count of the active ones from their heads."""
    index, identity = backend.cache.index, backend.cache.identity()
    counts, name = index.counts(identity), functools.cache(functools.partial(name_of, fleet))
    tally, unsure = Tally(), sum(count.agents for count in counts if count.mark == UNSURE)
    for count in counts:
        tally[name(count.name), count.state] += count.agents
    rows = []
    if 0 < unsure <= _MOST_HEADS_READ:
        entries = itertools.islice(index.search(Query(only_unsure=True), identity), unsure)
        for row in fleet.map(functools.partial(read_row, fleet), entries):
            if tally[key := (name(row.entry.name), row.entry.state)]:  # It may have moved since the count.
                tally[key] -= 1
                tally[key[0], row.current.state] += 1
                rows.append(row)
    return +tally, rows


def _logs_in_index(fleet: Fleet, backend: Backend) -> Counter[str]:
    found = Counter[str]()
    for count in backend.cache.index.counts(backend.cache.identity(), of_logs=True):
        found[name_of(fleet, count.name) or _UNKNOWN] += count.agents
    return found


def _from_redis(backend: Backend) -> dict[str, Any]:
    gauges, now_ms, roster = backend.cache.gauges, backend.cache.now_ms(), read_heartbeats(backend)
    timers, (used_bytes, limit_bytes) = gauges.timers(now_ms), gauges.memory()

    def seconds_since(at_ms: int | None) -> float | None:
        return None if at_ms is None else max(now_ms - at_ms, 0) / 1000

    served = Counter(queue for process in roster for queue in process.queues)
    return {
        "queues": {
            queue.name: {
                "depth": queue.jobs,
                "longest_wait_seconds": seconds_since(queue.oldest_at_ms),
                "workers": served[queue.name] + queue.rq_workers,
            }
            for queue in gauges.queues({backend.settings.queue, *served})
        },
        "timers": {
            "waiting": timers.waiting,
            "overdue": timers.overdue,
            "most_overdue_seconds": seconds_since(timers.first_at_ms) if timers.overdue else None,
            "first_at": timers.first_at_ms and to_datetime(timers.first_at_ms).isoformat(),
        },
        "workers": [process.model_dump(exclude={"format", "limits"}) for process in roster],
        "limits": _limits(backend, roster),
        "untold": gauges.untold(),
        "redis": {"used_bytes": used_bytes, "limit_bytes": limit_bytes},
    }


def _limits(backend: Backend, roster: list[Process]) -> list[dict[str, Any]]:
    """Return each limit that a running worker defines, with its calls, summed over its keys."""
    allowed = {name: words for process in roster for name, words in process.limits.items()}
    running, waiting = Counter[str](), Counter[str]()
    for bucket, counts in (backend.cache.limits.usage(most=_MOST_BUCKETS_READ) if allowed else {}).items():
        digest = bucket.partition(".")[0]
        running[digest], waiting[digest] = running[digest] + counts[0], waiting[digest] + counts[1]
    digests = {name: backend.keys.limit_digest(name) for name in sorted(allowed)}
    return [
        {"name": name, "allows": allowed[name], "running": running[digest], "waiting": waiting[digest]}
        for name, digest in digests.items()
    ]
