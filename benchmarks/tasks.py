"""What a wide `gather` costs for each of its calls, and what a lone step costs beside another commit.

Set BEFORE to a checkout of that commit.
"""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import hibernate
from hibernate.keys.generation import generate_keys
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import RedisServer
from hibernate.testing.harness.workers import Workers, new_process

SIZES = (100, 1000, 10_000)
# The width of the semaphore, and whether the calls raise.
GATHERS = {
    "gather": (SIZES[-1], False),
    "gather that raises": (SIZES[-1], True),
    "under a semaphore": (10, False),
    "raising under a semaphore": (10, True),
}
_CALLS_AT_LEAST = 1000  # A smaller gather is repeated.
_STEPS, _ROUNDS = 1000, 9
_SECONDS = 900

Rows = dict[str, dict[str, float]]


class _Site:
    """A Redis, a folder and workers of their own. `checkout` has the workers' hibernate."""

    def __init__(self, lifetime: contextlib.ExitStack, checkout: Path) -> None:
        folder = Path(lifetime.enter_context(tempfile.TemporaryDirectory()))
        self.redis = lifetime.enter_context(RedisServer(folder / "redis"))
        settings = {
            **generate_keys(),
            "HIBERNATE_REDIS_URL": self.redis.url,
            "HIBERNATE_STORE_URL": str(folder / "store"),
            "PYTHONPATH": os.pathsep.join(map(str, (checkout, folder))),
        }
        (folder / "task_agents.py").write_bytes(Path(__file__).with_name("task_agents.py").read_bytes())
        self._environment, self._lifetime = os.environ | settings, lifetime
        self._workers = Workers(folder / "log", functools.partial(new_process, env=self._environment))
        lifetime.callback(self._workers.close)
        self.worker = self.add_worker()

    @functools.cached_property
    def client(self) -> hibernate.Client:
        with mock.patch.dict(os.environ, self._environment):
            return self._lifetime.enter_context(hibernate.Client())

    def add_worker(self, *options: str) -> subprocess.Popen[bytes]:
        command = (sys.executable, "-P", "-m", "hibernate")  # With -P, it is not this folder's hibernate.
        return self._workers.start(*command, "worker", "task_agents", *options)

    def run(self, agent: str, *args: object) -> Any:
        return self.client.start(agent, *args).result(_SECONDS)

    def run_with_its_own_client(self, agent: str, number: int) -> None:
        """Run an agent that the checkout's own code has started, since its worker may not read ours."""
        code = f"import hibernate; hibernate.Client().start({agent!r}, {number}).result({_SECONDS})"
        subprocess.run([sys.executable, "-P", "-c", code], env=self._environment, check=True)

    @contextlib.contextmanager
    def costs(self, count: int) -> Iterator[list[float]]:
        """Yield a list that gets the KB sent to Redis and the worker's ms of CPU, divided by `count`."""
        costs: list[float] = []
        before = self._spent()
        yield costs
        costs += [(after - earlier) / count for earlier, after in zip(before, self._spent(), strict=True)]

    def _spent(self) -> tuple[float, float]:
        fields = Path(f"/proc/{self.worker.pid}/stat").read_text().rpartition(")")[2].split()
        seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return self.redis.client.info("stats")["total_net_input_bytes"] / 1000, seconds * 1000


def _gathers(site: _Site, rows: Rows) -> None:
    for way, (width, fails) in GATHERS.items():
        site.run("fan_out", 5, width, fails)
        for size in SIZES:
            repeats = max(_CALLS_AT_LEAST // size, 1)
            with site.costs(size * repeats) as costs:
                for _ in range(repeats):
                    assert site.run("fan_out", size, width, fails) == size
            for figure, cost in zip(("KB to Redis a call", "CPU ms a call"), costs, strict=True):
                rows[f"{way}, {size:,}, {figure}"]["hibernate"] = cost


def _children(site: _Site, rows: Rows) -> None:
    """Measure the parent's worker while its children end one by one, in another worker."""
    site.add_worker("--queue", "children")
    for count in SIZES[:2]:
        parent = site.client.start("parent", f"of {count}", count)
        eventually(lambda: parent.status().waiting_for == ["go"], _SECONDS)  # noqa: B023
        with site.costs(count) as costs:
            parent.signal("go")
            eventually(lambda: len(parent.status().waiting_for) == count, _SECONDS)  # noqa: B023
            for number in range(count):
                (child := site.client.get(f"of {count}-{number}")).signal("go", 1)
                child.result(_SECONDS)
            assert parent.result(_SECONDS) == count
        rows[f"{count:,} children, CPU ms each"]["hibernate"] = costs[1]


def _lone_steps(sites: dict[str, _Site], rows: Rows) -> None:
    costs = defaultdict(list)
    for _ in range(_ROUNDS):
        for name, site in sites.items():
            with site.costs(_STEPS) as spent:
                site.run_with_its_own_client("steps", _STEPS)
            costs[name].append(spent[1])
    rows["a lone step, CPU ms"] = {name: statistics.median(each) for name, each in costs.items()}


def tasks() -> Rows:
    rows: Rows = defaultdict(dict)
    with contextlib.ExitStack() as lifetime:
        site = _Site(lifetime, Path(__file__).parents[1])
        if before := os.environ.get("BEFORE"):
            _lone_steps({"hibernate": site, "before": _Site(lifetime, Path(before))}, rows)
        _gathers(site, rows)
        _children(site, rows)
        for cause, seconds in zip(
            ("a cut or rewriting", "a collection"), site.run("longest_stall"), strict=True
        ):
            rows[f"longest stall from {cause}, ms"]["hibernate"] = 1000 * seconds
    return rows
