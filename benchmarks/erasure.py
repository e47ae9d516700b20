"""What `erase --subject` costs as a fleet grows, and what indexing every email adds to a flush.

    python -m benchmarks.erasure [AGENTS ...]

It prints CPU time and counts of requests, since those do not depend on what else the machine is doing.
"""

import contextlib
import io
import json
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import hibernate
from hibernate.cli.erase import erase
from hibernate.keys.generation import generate_keys
from hibernate.storage.agent_key import key_object
from hibernate.storage.backend import Backend, open_backend
from hibernate.storage.flush import Flush
from hibernate.storage.packs import Packs, Sealed
from hibernate.storage.records.record import Recorder
from hibernate.storage.records.subject_index import add_subjects
from hibernate.store.objects.folder import FolderStore
from hibernate.testing.harness.servers import RedisServer

_FLUSHES = 50
_WORDS = ["order", "refund", "parcel", "late", "please", "thanks", "the", "was", "for", "my", "again"]


def _message(length: int) -> str:
    return " ".join(random.choices(_WORDS, k=length // 6))


@hibernate.agent
async def ticket(customer: str) -> int:
    history = hibernate.History([{"role": "user", "content": _message(200)} for _ in range(5)])
    await hibernate.checkpoint()
    return len(history)


@hibernate.agent
async def flusher(kind: str) -> None:
    history, kept = hibernate.History(), list[object]()
    for number in range(_FLUSHES):
        if kind == "2 KB of History":
            history.append(_message(2000))
        elif kind == "1.6 MB artifact":
            kept.append(hibernate.Artifact(random.randbytes(1_600_000)))
        else:
            kept.append(hibernate.Artifact(f"For p{number}@example.com: {_message(2000)}"))
        await hibernate.checkpoint("flushes at once")


@contextlib.contextmanager
def _counting() -> Iterator[Counter[str]]:
    """Count the requests that folder stores get in the block, under S3's names."""
    requests = Counter[str]()

    def counted(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            requests[name] += 1
            requests["GET"] -= name == "PUT"  # A folder reads what it is about to replace.
            return method(*args, **kwargs)

        return call

    names = {
        "get_range": "GET",
        "put": "PUT",
        "delete": "DELETE",
        "children": "LIST",
        "delete_history": "LIST",
    }
    methods = {method: counted(name, getattr(FolderStore, method)) for method, name in names.items()}
    with mock.patch.multiple(FolderStore, **methods):
        yield requests


def _copy_model(backend: Backend, folder: Path, numbers: range) -> None:
    """Store copies of the model agent, each sealed under its own ref and with its own entry in the index."""

    def put(key: str, data: bytes, *, replacing: str | None) -> str:
        os.makedirs(os.path.dirname(path := f"{folder}/{key}"), exist_ok=True)
        with open(path, "wb") as file:
            return str(file.write(data))

    model = backend.agent(backend.keys.ref("model"))
    current, summary = model.read_head(), model.read_summary()
    assert current and summary
    packs = Packs(model, current.head.packs)
    indexes = packs.indexes(packs.listed)
    opened = [
        [(name, model.open(name, data), *index[name][2:]) for name, data in packs.read_sealed(index).items()]
        for index in (indexes[pack.name] for pack in packs.listed)
    ]
    with mock.patch.object(backend.store, "put", put):
        for number in numbers:
            stored, listed = backend.agent(backend.keys.ref(f"copy-{number}")), []
            stored.key, own = model.key, Packs(stored, [])
            for chunks in opened:
                sealed = (Sealed(name, stored.seal(name, data), *rest) for name, data, *rest in chunks)
                for pack, data in own.build(sealed, 1):
                    own.write(pack, data)
                    listed.append(pack)
            heads = (one.model_copy(update={"packs": listed}) for one in (summary, current.head))
            stored.write_head(stored.seal_head(*heads), replacing=None)  # type: ignore[arg-type]
            wrapped = backend.keys.vault.seal(model.key.secret, f"{stored.ref}/key")
            put(key_object(stored.ref), wrapped, replacing=None)
            add_subjects(stored, [(f"p{number}@example.com", "EMAIL")])


def _erase(subject: str) -> dict[str, object]:
    """Erase a subject, and return the cost. Call it in a new process, whose peak memory is its own."""
    began = time.process_time()
    with _counting() as requests, contextlib.redirect_stdout(printed := io.StringIO()):
        erase(subject=subject, yes=True, as_json=True)
    if len(json.loads(printed.getvalue())["agents"]) != 3:
        raise RuntimeError(f"It did not erase the 3 agents of {subject}.")
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"CPU s": round(time.process_time() - began, 2), "peak MB": peak_mb, **requests}


def _measure_flushes(kind: str) -> dict[str, float]:
    """Return a flush's CPU time, and the time and requests that indexing every email adds."""
    spent = Counter[str]()

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            began = time.thread_time()
            try:
                return method(*args)
            finally:
                spent[name] += (time.thread_time() - began) * 1000 / _FLUSHES

        return call

    find_emails, requests = Recorder.find_emails, {}
    for is_wide in (False, True):  # The first run also warms the detector up.
        spent.clear()
        with (
            _counting() as requests[is_wide],
            mock.patch.object(Flush, "run", timed("flush, CPU ms", Flush.run)),
            mock.patch.object(
                Recorder, "find_emails", timed("of it emails", find_emails) if is_wide else lambda *_: []
            ),
        ):
            hibernate.run(flusher, kind)
    more = {
        f"more {name}": (requests[True][name] - requests[False][name]) / _FLUSHES for name in ("PUT", "GET")
    }
    return {name: round(figure, 2) for name, figure in {**spent, **more}.items()}


def main(sizes: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as lifetime:
        redis = lifetime.enter_context(RedisServer(Path(folder) / "redis"))
        store = Path(folder) / "store"
        os.environ.update(generate_keys(), HIBERNATE_REDIS_URL=redis.url, HIBERNATE_STORE_URL=str(store))
        hibernate.run(ticket, "someone@example.com", id="model")
        backend = lifetime.enter_context(contextlib.closing(open_backend()))
        for before, size in zip([0, *sizes], sizes, strict=False):
            _copy_model(backend, store, range(before, size))
            for how, subject in {"index": f"kit{size}@example.com", "scan": f"zq{size}x"}.items():
                for _ in range(3):
                    hibernate.run(ticket, subject)
                with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
                    print(f"{size:,} agents, by {how}:", process.submit(_erase, subject).result(), flush=True)
        for kind in ("2 KB of History", "1.6 MB artifact", "artifact with a new email"):
            print(f"{kind}:", _measure_flushes(kind), flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [10_000, 100_000])
