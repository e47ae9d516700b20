"""Wakes a second in one worker process: each sleeper takes a signal, runs a step and waits again."""

import statistics
from collections import defaultdict

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import contender
from benchmarks.fleet.site import Site
from benchmarks.measures import Rows

_NAMES = ["RQ", "Temporal", "LangGraph", "DBOS", "hibernate/MinIO", "hibernate/memory", "hibernate"]
_NAMES += [f"hibernate/{option}conversation" for option in ("MinIO/", "memory/", "")]
_ROUNDS = 3


def _rates(site: Site, count: int, began: float, title: str) -> dict[str, float]:
    steps = site.marks.wait("stepped", count)
    asleep = site.rest(step.number for step in reversed(steps))
    return {title: count / (steps[-1].at - began), f"{title}, until asleep": count / (asleep - began)}


def _while_sending(site: Site, count: int) -> dict[str, float]:
    """Measure wakes while the client is still sending the signals."""
    site.marks.clear()
    return _rates(site, count, site.send(range(count)), "wakes a second")


def _in_bulk(site: Site, count: int) -> dict[str, float]:
    """Measure wakes when every signal is sent in one transaction, as DBOS can do."""
    site.marks.clear()
    return _rates(site, count, site.send_bulk(range(count)), "wakes a second")


def _queued_beforehand(site: Site, count: int) -> dict[str, float]:
    """Measure wakes whose signals are already sent, from when a new worker says that it is ready."""
    site.stop_workers()
    site.marks.clear()
    site.send(range(count))
    site.add_worker()
    return _rates(site, count, site.marks.wait("ready")[0].at, "queued wakes a second")


def wakes(arena: Arena, fraction: float) -> Rows:
    count = max(round(1000 * fraction), 10)
    sites = {name: contender(arena, name) for name in _NAMES}
    for site in sites.values():
        site.add_sleepers(count)
    turns = [("DBOS/bulk", sites["DBOS"], _in_bulk)]
    turns += [(name, site, _while_sending) for name, site in sites.items()]
    # Last, since they replace the warm worker.
    queued = [(name, sites[name], _queued_beforehand) for name in ("hibernate/MinIO", "hibernate")]
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, site, measure in turns * _ROUNDS + queued * _ROUNDS:
        arena.settle()
        for title, rate in measure(site, count).items():
            rates[title][name].append(rate)
    return {
        title: {name: statistics.median(each) for name, each in row.items()} for title, row in rates.items()
    }
