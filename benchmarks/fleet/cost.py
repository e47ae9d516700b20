"""What one wake costs the worker and Redis, and what a sleeper costs Redis before it goes cold."""

import os
import statistics
from collections import defaultdict
from pathlib import Path

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation, contender, with_before
from benchmarks.fleet.population import settled_bytes
from benchmarks.measures import Rows

_ROUNDS = 5
_SLEEPERS = {"small": "", "conversation": "/conversation"}


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def wake_all(site: Installation, count: int) -> dict[str, float]:
    """Wake each sleeper once, and return the CPU milliseconds for each wake, by process."""
    pids = {"worker": site.marks.of("ready")[0].pid, "Redis": site.redis.process.pid}
    before = {name: _cpu_seconds(pid) for name, pid in pids.items()}
    site.marks.clear("stepped")
    site.send(range(count))
    site.rest(step.number for step in reversed(site.marks.wait("stepped", count)))
    return {name: 1000 * (_cpu_seconds(pid) - before[name]) / count for name, pid in pids.items()}


def cost(arena: Arena, fraction: float) -> Rows:
    rows: Rows = defaultdict(dict)
    count = max(round(200 * fraction), 10)
    for sleeper, option in _SLEEPERS.items():
        sites, costs = {}, defaultdict(list)
        for name in [*with_before("hibernate/MinIO"), "hibernate"]:
            site = sites[name] = contender(arena, name + option)
            empty = settled_bytes(site.redis.client)
            site.add_sleepers(count)
            warm = (settled_bytes(site.redis.client) - empty) / count
            rows[f"Redis bytes for each warm sleeper, {sleeper}"][name] = warm
        for name, site in [*sites.items()] * _ROUNDS:
            for process, milliseconds in wake_all(site, count).items():
                costs[f"{process} CPU for each wake, {sleeper}, ms", name].append(milliseconds)
        for (title, name), each in costs.items():
            rows[title][name] = statistics.median(each)
        for site in sites.values():
            site.close()
    return rows
