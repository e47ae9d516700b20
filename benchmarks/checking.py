"""How long `hibernate check` takes over 5,000 sleepers, on a folder and on MinIO."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.arena import Arena
from benchmarks.measures import Rows
from hibernate import Client
from hibernate.storage.agent_key import key_object
from hibernate.storage.backend import Backend, open_backend
from hibernate.storage.copy import open_chunks, reachable, write_chunks
from hibernate.storage.packs import Packs
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.workers import Workers, new_process

_RUNS = 3
_OLD = """
import dataclasses
import hibernate

@dataclasses.dataclass
class Order:
    cents: int

@hibernate.resumable
async def approval(messages):
    return await hibernate.receive("go", timeout=30 * 86400), messages

@hibernate.agent
async def sleeper():
    order, messages = Order(500), [{"role": "user", "content": f"{n} words " * 50} for n in range(10)]
    await approval(messages)
    return order
"""
# Each sleeper's await has to be looked for, and each is upgraded.
_NEW = (
    _OLD.replace("agent\n", "agent(version=2)\n").replace(
        "return order", "await hibernate.sleep(fee)\n    return order"
    )
    + """
@sleeper.upgrade(from_version=1)
def add_fee(old):
    return old | {"fee": 1}
"""
)


def _first_sleeper(folder: Path) -> str:
    """Have a worker put one agent of the old code to sleep, and return its ref."""
    (folder / "app.py").write_text(_OLD)
    workers = Workers(folder / "workers.log", new_process)
    with contextlib.chdir(folder), Client() as client:
        try:
            workers.start(sys.executable, "-B", "-m", "hibernate", "worker", "app")
            case = client.start("sleeper")
            eventually(lambda: workers.check() or case.status().state == "hibernated")
        finally:
            workers.stop(workers.processes, grace_seconds=60)
    return case.ref


def _copy_sleeper(backend: Backend, ref: str, count: int) -> None:
    """Store copies of a sleeper. Redis has none of their chunks, as after a day asleep."""
    model = backend.agent(ref)
    current, summary = model.read_head(), model.read_summary()
    assert current and summary
    packs = Packs(model, current.head.packs)
    chunks = list(
        open_chunks(
            model,
            packs,
            reachable(model, packs, filter(None, [current.head.retained[-1].root, current.head.readings])),
        )
    )
    assert current.head.copies
    hot = packs.read_inline(current.head.copies)

    def copy(number: int) -> None:
        stored = backend.agent(backend.keys.ref(f"copy-{number}"))
        stored.key = model.key
        wrapped = backend.keys.vault.seal(model.key.secret, f"{stored.ref}/key")
        backend.store.put(key_object(stored.ref), wrapped, replacing=None)
        own = {"packs": write_chunks(stored, chunks, 1)}
        sealed = (one._replace(data=stored.seal(one.name, model.open(one.name, one.data))) for one in hot)
        copies = Packs(stored, []).build_inline(list(sealed), 1)
        head = stored.seal_head(
            summary.model_copy(update=own), current.head.model_copy(update={**own, "copies": copies})
        )
        stored.write_head(head, replacing=None)
        backend.track(stored.ref)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(copy, range(count)))


def _seconds(folder: Path, count: int) -> float:
    began, command = time.monotonic(), [sys.executable, "-B", "-m", "hibernate", "check", "app", "--json"]
    if json.loads(subprocess.check_output(command, cwd=folder))["agents"] != count:
        raise RuntimeError(f"It did not check {count} agents.")
    return time.monotonic() - began


def check(arena: Arena, fraction: float) -> Rows:
    rows: Rows = {}
    count, folder = max(round(5000 * fraction), 1), arena.new_folder()
    arena.redis.client.config_set("appendfsync", "no")
    for store in arena.each_store("check"):
        ref = _first_sleeper(folder)
        with contextlib.closing(open_backend()) as backend:
            _copy_sleeper(backend, ref, count - 1)
        (folder / "app.py").write_text(_NEW)
        rows[f"check, {store}, s"] = {
            "hibernate": statistics.median(_seconds(folder, count) for _ in range(_RUNS))
        }
    return rows
