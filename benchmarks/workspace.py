"""What it costs to save one changed file of 2 KB, among 5,000 files of 200 MB in all."""

import contextlib
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import hibernate
from benchmarks.arena import Arena
from benchmarks.fleet.relay import Relay
from benchmarks.measures import Rows

_FILES, _FOLDERS, _FILE_BYTES, _STEPS = 5000, 100, 40_000, 100
_meter: dict[str, Callable[[], int]] = {}


def _path(root: Path, number: int) -> Path:
    return root / f"folder-{number % _FOLDERS}" / f"file-{number}.bin"


@hibernate.tool(effect="read")
def fill(root: Path) -> None:
    for number in range(_FILES):
        _path(root, number).parent.mkdir(exist_ok=True)
        _path(root, number).write_bytes(os.urandom(_FILE_BYTES))


async def _edit(root: Path) -> None:
    _path(root, random.randrange(_FILES)).write_bytes(os.urandom(2000))


_TOOLS = {
    "a read": hibernate.tool(effect="read", name="edit as a read")(_edit),
    "an effect": hibernate.tool(effect="idempotent", name="edit as an effect")(_edit),
}


def _walk(root: Path) -> float:
    """Return the milliseconds of a walk that stats every file."""
    began = time.perf_counter()
    for folder, _, names in os.walk(root):
        for name in names:
            os.lstat(os.path.join(folder, name))
    return 1000 * (time.perf_counter() - began)


@hibernate.agent
async def editor() -> dict[str, float]:
    root, began = hibernate.Workspace().path, time.perf_counter()
    await fill(root)
    await hibernate.checkpoint("filled")
    found = {"writing and saving all, s": time.perf_counter() - began}
    for name in _TOOLS:
        steps, walks, sizes = [], [], []
        for _ in range(_STEPS):
            walks.append(_walk(root))
            sent, began = _meter["sent"](), time.perf_counter()
            await _TOOLS[name](root)
            steps.append(1000 * (time.perf_counter() - began))
            sizes.append((_meter["sent"]() - sent) / 1000)
        found[f"{name} that changes one file, ms"] = statistics.median(steps)
        found[f"a walk beside {name}, ms"] = statistics.median(walks)
        found[f"{name} that changes one file, mean KB sent"] = statistics.mean(sizes)
        found[f"{name} that changes one file, median KB sent"] = statistics.median(sizes)
    await hibernate.sleep(2)
    began = time.perf_counter()
    assert root.is_dir()
    return found | {"loading all, s": time.perf_counter() - began}


def workspace(arena: Arena, scale: int) -> Rows:
    """Time the steps on a folder store, and count their bytes to Redis and MinIO, through a relay."""
    rows: Rows = defaultdict(dict)
    port = urlsplit(arena.s3_environment["AWS_ENDPOINT_URL"]).port
    assert port is not None
    with contextlib.closing(Relay(port, {})) as relay:
        _meter["sent"] = lambda: relay.bytes_sent + arena.bytes_sent_to_redis()
        for store in arena.each_store("workspace"):
            with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=f"http://127.0.0.1:{relay.port}"):
                for title, figure in hibernate.run(editor).items():
                    if ("KB" in title) == (store == "MinIO") or title.endswith(", s"):
                        rows[f"workspace, {title}"]["hibernate" + "/MinIO" * (store == "MinIO")] = figure
    return rows
