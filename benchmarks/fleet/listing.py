"""How long `ls` and `stats` take among a great many agents, and what the index costs Redis."""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from unittest import mock

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation
from benchmarks.fleet.population import settled_bytes
from benchmarks.measures import Rows
from hibernate.scheduler import scheduling
from hibernate.storage.agent_key import key_object
from hibernate.storage.backend import Backend, open_backend
from hibernate.testing.harness.polling import eventually

_RUNS, _RARE, _TAGS = 5, 5, 17
_COMMANDS = {  # With how many agents each must find.
    "ls": ("ls", 100),
    "ls of a rare state": ("ls --state paused", _RARE),
    "ls of a rare name": ("ls --agent rare", _RARE),
    "ls of one tag": ("ls --tag customer=0", 1),
    "ls of a rare reason": ("ls --reason code_changed", _RARE),
    "stats": ("stats", None),
}


def copy_sleeper(backend: Backend, site: Installation, count: int) -> None:
    """Write copies of a sleeper's key and head, which is all that a list reads. The rare ones are oldest."""
    model = backend.agent(backend.keys.ref("agent-0"))
    current, summary = model.read_head(), model.read_summary()
    assert current and summary
    rare = [{"state": "paused"}, {"agent": "rare"}, {"state": "failed", "reason": "code_changed: It moved."}]
    for number in range(count):
        changes = {"id": f"copy-{number}", "started_at_ms": summary.started_at_ms - count + number}
        changes |= rare[number % len(rare)] if number < len(rare) * _RARE else {}
        tags = {"customer": str(number), **{f"tag {each}": "x" for each in range(_TAGS - 1)}}
        stored = backend.agent(backend.keys.ref(f"copy-{number}"))
        stored.key = model.key
        head = current.head.model_copy(update={"manifest": current.manifest.clone(**changes, tags=tags)})
        copy = summary.model_copy(update=changes | {"tag_digests": backend.keys.tag_digests(tags)})
        (site.store / stored.folder).mkdir()
        (site.store / stored.folder / "head").write_bytes(stored.seal_head(copy, head))
        wrapped = backend.keys.vault.seal(model.key.secret, f"{stored.ref}/key")
        (site.store / key_object(stored.ref)).write_bytes(wrapped)


def _seconds(command: str, agents: int | None = None, runs: int = _RUNS) -> float:
    times = []
    for _ in range(runs):
        began = time.monotonic()
        printed = subprocess.check_output([sys.executable, "-m", "hibernate", *command.split(), "--json"])
        times.append(time.monotonic() - began)
        if agents is not None and len(json.loads(printed)) != agents:
            raise RuntimeError(f"`{command}` did not find {agents} agents.")
    return statistics.median(times)


def listing(arena: Arena, fraction: float) -> Rows:
    count, site = max(round(100_000 * fraction), 200), Installation(arena, linger_seconds=0)
    site.add_worker()
    site.add_sleepers(1)
    site.close()
    redis = site.redis.client
    redis.config_set("appendfsync", "no")
    with (
        mock.patch.dict(os.environ, site.environment, clear=True),
        contextlib.closing(open_backend()) as backend,
    ):
        found = {"ls of one agent, s": _seconds("ls", 1)}
        copy_sleeper(backend, site, count)
        redis.flushall()
        found["ls with Redis empty, s"] = _seconds("ls", 100, runs=1)
        empty, began = settled_bytes(redis), time.monotonic()
        with scheduling(backend):
            eventually(
                functools.partial(backend.cache.index.is_whole, backend.cache.identity()), seconds=3600
            )
            found["rebuilding Redis, s"] = time.monotonic() - began
        found["Redis bytes for each sleeper"] = (settled_bytes(redis) - empty) / count
        found |= {f"{title}, s": _seconds(*command) for title, command in _COMMANDS.items()}
    return {title: {"hibernate": figure} for title, figure in found.items()}
