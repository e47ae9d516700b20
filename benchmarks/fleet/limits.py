"""Many agents in one limit's line: what they cost while they wait, and how fully they then use the limit."""

import bisect
import time

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation
from benchmarks.fleet.site import megabytes
from benchmarks.measures import Rows

_RATE = 40  # As in contenders/ours.py: both the calls a second and the places.
_IDLE_SECONDS = 10


def limits(arena: Arena, fraction: float) -> Rows:
    count = max(round(10_000 * fraction), 20 * _RATE)
    site = Installation(arena)
    worker, hold = site.add_worker(), site.store.with_name("hold")
    hold.touch()
    site.start(range(_RATE), "limited", str(hold))  # These take every place, so that the others wait.
    site.marks.wait("called", _RATE)
    found, first = {}, _RATE
    for name, last in {"a tenth": _RATE + count // 10, "all": _RATE + count}.items():
        site.start(range(first, last), "limited", str(hold))
        site.rest(range(first, last))
        time.sleep(_IDLE_SECONDS)
        found[f"a worker's MB with {name} of the waiters"] = megabytes(worker, "VmRSS")
        found[f"Redis commands a second with {name} of the waiters"] = _commands_a_second(site)
        first = last
    hold.unlink()
    times = [one.at for one in site.marks.wait("called", first)[_RATE:]]
    busiest = max(bisect.bisect_left(times, at + 1) - index for index, at in enumerate(times))
    found["use of the limit, %"] = 100 * (count - _RATE) / (times[-1] - times[_RATE - 1]) / _RATE
    found["calls above the limit in the busiest second"] = max(busiest - _RATE, 0)
    return {title: {"hibernate": figure} for title, figure in found.items()}


def _commands_a_second(site: Installation) -> float:
    before = site.redis.client.info("stats")["total_commands_processed"]
    time.sleep(_IDLE_SECONDS)
    return float(site.redis.client.info("stats")["total_commands_processed"] - before) / _IDLE_SECONDS
