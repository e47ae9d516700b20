"""From kill -9 of a worker in the middle of a call to the same call on another worker."""

import random
import statistics
import time

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation
from benchmarks.measures import Rows

LEASE_SECONDS = 10
_GRACE_SECONDS = LEASE_SECONDS / 2


def _kill(arena: Arena, tool: str, seconds_into_call: float) -> tuple[float, float]:
    """Kill a worker in a call. Return the seconds before the kill, and from it to the next call."""
    site = Installation(arena, lease_seconds=LEASE_SECONDS)
    site.add_worker()
    site.add_worker()
    site.start([0], "caller", tool, 3600)
    (first,) = site.marks.wait("called")
    site.marks.clear()
    time.sleep(seconds_into_call)
    killed = time.monotonic()
    site.kill(first.pid)
    (second,) = site.marks.wait("called")
    site.close()
    if second.at < killed:
        raise RuntimeError("The call was made again while its worker was still alive.")
    return killed - first.at, second.at - killed


def takeover(arena: Arena, fraction: float) -> Rows:
    kills = max(round(6 * fraction), 1)
    # One at random in each part of the time in which a `once` call's deadline outlasts the lease.
    phases = [(part + random.random()) / kills * _GRACE_SECONDS for part in range(kills)]
    read, once = ([_kill(arena, tool, phase) for phase in phases] for tool in ("async read", "async once"))
    found = {}
    for effect, times in {"read": read, "once": once}.items():
        found[f"takeover of a {effect} call, median s"] = statistics.median(taken for _, taken in times)
        found[f"takeover of a {effect} call, most s"] = max(taken for _, taken in times)
    found["takeover of a once call, most s after lease, deadline and grace"] = max(
        taken - max(LEASE_SECONDS, LEASE_SECONDS + _GRACE_SECONDS - phase) for phase, taken in once
    )
    return {title: {"hibernate": figure} for title, figure in found.items()}
