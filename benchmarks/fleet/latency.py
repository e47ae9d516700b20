"""From just before the client's send to the sleeping agent's next line."""

import random
import statistics
import time
from collections.abc import Mapping

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import contender
from benchmarks.fleet.site import Site
from benchmarks.measures import Rows

_NAMES = ["RQ", "Temporal", "LangGraph", "DBOS", "hibernate/MinIO", "hibernate/cold", "hibernate"]
_SLEEPERS = 10


def time_signals(turns: Mapping[str, tuple[Site, list[int]]]) -> dict[str, list[float]]:
    """Return each signal's latency in milliseconds, by site. The sites take turns, in a random order."""
    milliseconds: dict[str, list[float]] = {name: [] for name in turns}
    for round_ in zip(*(numbers for _, numbers in turns.values()), strict=True):
        for name, number in random.sample(list(zip(turns, round_, strict=True)), len(turns)):
            site = turns[name][0]
            site.marks.clear()
            time.sleep(random.uniform(0.03, 0.08))  # To be idle, and out of step with anything that polls.
            sent = site.send([number])
            (woke,) = site.marks.wait("woke")
            site.marks.wait("stepped")
            site.rest([number])
            milliseconds[name].append(1000 * (woke.at - sent))
    return milliseconds


def signal(arena: Arena, fraction: float) -> Rows:
    sites = {name: contender(arena, name) for name in _NAMES}
    for site in sites.values():
        site.add_sleepers(_SLEEPERS)
    arena.settle()
    numbers = [turn % _SLEEPERS for turn in range(_SLEEPERS + max(round(300 * fraction), 10))]
    found = time_signals({name: (site, numbers) for name, site in sites.items()})
    timed = {name: each[_SLEEPERS:] for name, each in found.items()}  # The first round warms up.
    return {
        "signal, median ms": {name: statistics.median(each) for name, each in timed.items()},
        "signal, p99 ms": {
            name: statistics.quantiles(each, n=100, method="inclusive")[-1] for name, each in timed.items()
        },
    }
