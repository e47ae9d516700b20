"""python -m benchmarks.checking [SLEEPERS]: how long `hibernate check` takes, on a folder and on MinIO."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from benchmarks.fleet.site import clean_environment
from hibernate import Client
from hibernate.runtime.backend import Backend, open_backend
from hibernate.runtime.keys import generate_keys
from hibernate.runtime.storage.agent_key import key_object
from hibernate.runtime.storage.copying import open_chunks, reachable, write_chunks
from hibernate.runtime.storage.packs import Packs
from support.servers import RedisServer, eventually, minio

_RUNS, _TARGET_SECONDS_EACH = 3, 10 / 5000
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
    (folder / "app.py").write_text(_OLD)
    command = [sys.executable, "-B", "-m", "hibernate", "worker", "app"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as worker, Client() as client:
        try:
            case = client.start("sleeper")
            eventually(lambda: case.status().state == "hibernated")
        finally:
            worker.terminate()
    return case.ref


def _copy_sleeper(backend: Backend, ref: str, count: int) -> None:
    """Redis has none of their chunks, as after a day asleep."""
    model = backend.agent(ref)
    current, summary = model.read_head(), model.read_summary()
    assert current and summary
    packs = Packs(model, current.head.packs)
    chunks = list(open_chunks(model, packs, reachable(model, packs, [current.head.retained[-1].root])))

    def copy(number: int) -> None:
        stored = backend.agent(backend.keys.ref(f"copy-{number}"))
        stored.key = model.key
        wrapped = backend.keys.vault.seal(model.key.secret, f"{stored.ref}/key")
        backend.store.put(key_object(stored.ref), wrapped, replacing=None)
        own = {"packs": write_chunks(stored, chunks, 1)}
        head = stored.seal_head(summary.model_copy(update=own), current.head.model_copy(update=own))
        stored.write_head(head, replacing=None)
        backend.track(stored.ref)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(copy, range(count)))


def _time_checks(folder: Path, count: int) -> Iterator[str]:
    (folder / "app.py").write_text(_NEW)
    for _ in range(_RUNS):
        began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-B", "-m", "hibernate", "check", "app", "--json"]
        if json.loads(subprocess.check_output(command, cwd=folder))["agents"] != count:
            raise RuntimeError(f"It did not check {count} agents.")
        seconds, cpu = time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
        ratio = seconds / count / _TARGET_SECONDS_EACH
        yield f"{seconds:.1f} s ({cpu:.1f} s of CPU), {ratio:.2f} times the target"


def main(count: int) -> None:
    with contextlib.ExitStack() as lifetime:
        folder = Path(lifetime.enter_context(tempfile.TemporaryDirectory()))
        redis = RedisServer(folder)
        lifetime.callback(redis.kill)
        environment = clean_environment() | generate_keys() | lifetime.enter_context(minio(folder))
        environment |= {"AWS_EC2_METADATA_DISABLED": "true", "HIBERNATE_REDIS_URL": redis.url}
        for name, url in {"folder": str(folder / "store"), "MinIO": "s3://tests/checking"}.items():
            with mock.patch.dict(os.environ, environment | {"HIBERNATE_STORE_URL": url}, clear=True):
                ref = _first_sleeper(folder)
                with contextlib.closing(open_backend()) as backend:
                    _copy_sleeper(backend, ref, count - 1)
                for line in _time_checks(folder, count):
                    print(f"{count:,} sleepers, {name}: {line}", flush=True)
            redis.client.flushall()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
