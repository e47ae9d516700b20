"""What one wake costs the worker and Redis, and what a sleeper costs Redis before it goes cold."""

import os
from pathlib import Path

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation
from benchmarks.fleet.population import settled_bytes
from benchmarks.measures import Rows


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _measure(arena: Arena, count: int, *, on_s3: bool) -> dict[str, float]:
    site = Installation(arena, on_s3=on_s3, linger_seconds=0)
    pids = {"worker": site.add_worker().pid, "Redis": site.redis.process.pid}
    empty = settled_bytes(site.redis.client)
    site.add_sleepers(count)
    before = {name: _cpu_seconds(pid) for name, pid in pids.items()}
    site.send(range(count))
    site.rest(step.number for step in reversed(site.marks.wait("stepped", count)))
    found = {
        f"{name} CPU for each wake, ms": 1000 * (_cpu_seconds(pid) - before[name]) / count
        for name, pid in pids.items()
    }
    found["Redis bytes for each warm sleeper"] = (settled_bytes(site.redis.client) - empty) / count
    site.close()
    return found


def cost(arena: Arena, fraction: float) -> Rows:
    rows: Rows = {}
    for name in ("hibernate/MinIO", "hibernate"):
        for title, figure in _measure(arena, max(round(1000 * fraction), 10), on_s3="/" in name).items():
            rows.setdefault(title, {})[name] = figure
    return rows
