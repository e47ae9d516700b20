"""Many timers, due at even steps through one second, with one worker process."""

import contextlib
import math
import statistics
import time

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation
from benchmarks.fleet.marks import Stalled
from benchmarks.measures import Rows


def timers(arena: Arena, fraction: float) -> Rows:
    count = max(round(10_000 * fraction), 10)
    site = Installation(arena, linger_seconds=0)
    site.add_worker()
    began = time.monotonic()
    site.start(range(count), "alarm", count)
    site.rest(range(count))
    # Telling them the time is a second round like that one. It gets some room.
    second = math.ceil(time.time() + 1.6 * (time.monotonic() - began) + 3)
    site.send(range(count), second)
    site.marks.wait("set", count)
    site.rest(range(count))
    arena.settle()
    if (spare := second - time.time()) <= 0:
        raise RuntimeError(
            "The timers came due before all agents were asleep. Run this on a quieter machine."
        )
    time.sleep(spare)
    with contextlib.suppress(Stalled):  # Counted below.
        site.marks.wait("fired", count)
        site.rest(range(count))
    site.stop_workers()  # A second firing that is under way still counts.
    lateness = [one.at - (second + one.number / count) for one in site.marks.of("fired")]
    found = {
        "timers fired": site.marks.agents("fired"),
        "timers never fired": count - site.marks.agents("fired"),
        "timers fired twice": site.marks.repeats("fired"),
        "timers fired early": sum(seconds < 0 for seconds in lateness),
        "timers' lateness, median s": statistics.median(lateness or [math.inf]),
        "timers' lateness, most s": max(lateness, default=math.inf),
    }
    return {title: {"hibernate": figure} for title, figure in found.items()}
