"""From just before the client's send to the sleeping agent's next line."""

import random
import statistics
import time
from collections.abc import Mapping

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import contender, with_before
from benchmarks.fleet.site import Site
from benchmarks.measures import Rows

_NAMES = [
    "RQ",
    "Temporal",
    "LangGraph",
    "DBOS",
    "hibernate/MinIO",
    "hibernate/cold",
    "hibernate/memory",
    "hibernate",
]
_SLEEPERS = 10


def time_signals(turns: Mapping[str, tuple[Site, list[int]]], until: str = "woke") -> dict[str, list[float]]:
    """Return the milliseconds from each signal to the mark `until`, by site. The sites take random turns."""
    milliseconds: dict[str, list[float]] = {name: [] for name in turns}
    for round_ in zip(*(numbers for _, numbers in turns.values()), strict=True):
        for name, number in random.sample(list(zip(turns, round_, strict=True)), len(turns)):
            site = turns[name][0]
            site.marks.clear()
            time.sleep(random.uniform(0.03, 0.08))  # To be idle, and out of step with anything that polls.
            sent = site.send([number])
            (woke,) = site.marks.wait(until)
            site.marks.wait("stepped")
            site.rest([number])
            milliseconds[name].append(1000 * (woke.at - sent))
    return milliseconds


def _time(arena: Arena, names: list[str], count: float, until: str) -> dict[str, list[float]]:
    sites = {name: contender(arena, name) for name in names}
    for site in sites.values():
        site.add_sleepers(_SLEEPERS)
    arena.settle()
    numbers = [turn % _SLEEPERS for turn in range(_SLEEPERS + max(round(count), 10))]
    found = time_signals({name: (site, numbers) for name, site in sites.items()}, until)
    for site in sites.values():
        site.close()
    return {name: each[_SLEEPERS:] for name, each in found.items()}  # The first round warms up.


def remote(arena: Arena, fraction: float) -> Rows:
    """Time signals through a relay that makes MinIO as slow as S3."""
    rows: Rows = {}
    for title, name, until in (
        ("signal to the next line", "hibernate/S3", "woke"),
        ("signal to the next line, conversation", "hibernate/S3/conversation", "woke"),
        ("signal to an effect", "hibernate/S3/effect", "stepped"),
    ):
        timed = _time(arena, with_before(name), 50 * fraction, until)
        rows[f"{title}, as on S3, ms"] = {
            name.partition("/")[0]: statistics.median(timed[name]) for name in timed
        }
    return rows


def signal(arena: Arena, fraction: float) -> Rows:
    timed = _time(arena, _NAMES, 300 * fraction, "woke")
    return {
        "signal, median ms": {name: statistics.median(each) for name, each in timed.items()},
        "signal, p99 ms": {
            name: statistics.quantiles(each, n=100, method="inclusive")[-1] for name, each in timed.items()
        },
    }


def ask(arena: Arena, fraction: float) -> Rows:
    """Time a request's round trip, which for Temporal is an update."""
    names = ["Temporal", "hibernate/MinIO/memory", "hibernate/memory", "hibernate"]
    sites = {name: contender(arena, f"{name}/ask") for name in names}
    milliseconds: dict[str, list[float]] = {name: [] for name in names}
    for site in sites.values():
        site.add_sleepers(_SLEEPERS)
    arena.settle()
    for turn in range(_SLEEPERS + max(round(300 * fraction), 10)):
        for name in random.sample(names, len(names)):
            time.sleep(random.uniform(0.03, 0.08))
            milliseconds[name].append(1000 * sites[name].ask(turn % _SLEEPERS))
            sites[name].rest([turn % _SLEEPERS])
    return {
        "ask, median ms": {name: statistics.median(each[_SLEEPERS:]) for name, each in milliseconds.items()}
    }
