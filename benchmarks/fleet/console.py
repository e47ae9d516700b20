"""How long the console's pages take among few and many agents, and for a short and a long agent."""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from unittest import mock

import httpx

import hibernate
from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation
from benchmarks.fleet.listing import copy_sleeper
from benchmarks.measures import Rows
from hibernate.control.tokens import create_token
from hibernate.scheduler import scheduling
from hibernate.storage.backend import Backend, open_backend
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port

_RUNS = 21
LISTS = {  # With how many rows of agents each must have.
    "the overview": ("/", 0),
    "a list": ("/agents", 50),
    "a list of a rare state": ("/agents?state=paused", 5),
    "a list of a rare name": ("/agents?agent=rare", 5),
    "the inbox": ("/inbox", 0),
}
TABS = {"an agent": "", "its timeline": "/timeline", "its conversation": "/conversation"}


@contextlib.contextmanager
def _opened(site: Installation) -> Iterator[Backend]:
    with (
        mock.patch.dict(os.environ, site.environment, clear=True),
        contextlib.closing(open_backend()) as backend,
    ):
        yield backend


def _serve(arena: Arena, site: Installation) -> httpx.Client:
    with _opened(site) as backend:
        headers = {"Authorization": f"Bearer {create_token(backend, 'bench', 'view', [], None)}"}
    command = [sys.executable, "-m", "hibernate", "console", "--port", str(port := free_port())]
    process = arena.lifetime.enter_context(
        subprocess.Popen(command, env=site.environment, stderr=subprocess.DEVNULL)
    )
    arena.lifetime.callback(process.terminate)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=600, trust_env=False)
    eventually(lambda: client.get("/login").is_success, errors=[httpx.ConnectError])
    arena.lifetime.callback(client.close)
    return client


def _fleet_of(arena: Arena, count: int) -> httpx.Client:
    site = Installation(arena, linger_seconds=0)
    site.add_worker()
    site.add_sleepers(1)
    site.close()
    site.redis.client.config_set("appendfsync", "no")
    with _opened(site) as backend:
        copy_sleeper(backend, site, count)
        site.redis.client.flushall()
        with scheduling(backend):
            eventually(
                functools.partial(backend.cache.index.is_whole, backend.cache.identity()), seconds=3600
            )
    return _serve(arena, site)


def _in_turns(pages: dict[str, tuple[httpx.Client, str]], rows: int = 0) -> dict[str, float]:
    """Return the median milliseconds of each page. They take turns, so that noise falls on both."""
    times: dict[str, list[float]] = {title: [] for title in pages}
    for _ in range(_RUNS):
        for title, (client, path) in pages.items():
            began = time.monotonic()
            text = client.get(path).raise_for_status().text
            times[title].append(1000 * (time.monotonic() - began))
            if text.count('<td class="id">') != rows:
                raise RuntimeError(f"{path} did not list {rows} agents.")
    return {title: statistics.median(each) for title, each in times.items()}


def console(arena: Arena, fraction: float) -> Rows:
    fleets = {"few": _fleet_of(arena, 1000), "many": _fleet_of(arena, max(round(100_000 * fraction), 1000))}
    site, found, refs = Installation(arena, linger_seconds=0), {}, {}
    site.redis.client.config_set("appendfsync", "no")
    site.add_worker()
    with _opened(site), hibernate.Client() as client:
        for size, steps in {"short": 500, "long": max(round(50_000 * fraction), 500)}.items():
            case = client.start("stepper", steps)
            eventually(lambda case=case: case.status().state == "hibernated", seconds=3600)
            refs[size] = case.ref
    site.close()
    agents = _serve(arena, site)
    arena.settle()
    for title, (path, rows) in LISTS.items():
        found |= _in_turns({f"{title}, {size}, ms": (one, path) for size, one in fleets.items()}, rows)
    for title, tab in TABS.items():
        found |= _in_turns(
            {f"{title}, {size}, ms": (agents, f"/agents/{ref}{tab}") for size, ref in refs.items()}
        )
    return {title: {"hibernate": figure} for title, figure in found.items()}
