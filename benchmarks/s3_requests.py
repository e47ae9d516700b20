"""Count the S3 requests that each kind of work makes, collections included. Prints them as JSON."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import botocore.handlers

import hibernate
from hibernate.storage.backend import open_backend
from hibernate.workers.worker import serve

ROUNDS = 100
requests: Counter[str] = Counter()


def count(event_name: str, **_: Any) -> None:
    kinds = {"PutObject": "PUT or LIST", "ListObjectsV2": "PUT or LIST", "GetObject": "GET"}
    requests[kinds.get(event_name.rpartition(".")[2], "DELETE")] += 1


@hibernate.tool(effect="read")
async def read(number: int) -> str:
    return f"{number} " * 500


@hibernate.tool
async def effect(number: int) -> str:
    return f"{number} " * 500


finished = threading.Semaphore(0)


@hibernate.agent
async def worker_of(kind: str) -> None:
    history = hibernate.History()
    for number in range(ROUNDS):
        if kind == "signal and wake":
            finished.release()
            await hibernate.receive("go")
        history.append(await (effect if kind == "once call" else read)(number))
        if kind == "timed flush":
            await hibernate.checkpoint(milestone="flushes at once, as the timer would")
    finished.release()


def measure(client: hibernate.Client, kind: str) -> dict[str, float]:
    requests.clear()
    handle = client.start(worker_of, kind)
    for _ in range(ROUNDS if kind == "signal and wake" else 0):
        finished.acquire()
        time.sleep(0.15)  # For it to hibernate; asking would add requests.
        handle.signal("go")
    finished.acquire()
    time.sleep(0.5)
    return {name: total / ROUNDS for name, total in requests.items()}


def drive(report: Callable[[object], None]) -> None:
    client = hibernate.Client()
    time.sleep(1)
    report({kind: measure(client, kind) for kind in ("timed flush", "once call", "signal and wake")})


def main() -> None:
    botocore.handlers.BUILTIN_HANDLERS.append(("before-send.s3", count))
    threading.Thread(
        target=drive, args=[lambda found: print(json.dumps(found), flush=True)], daemon=True
    ).start()
    serve(open_backend(), concurrency=1)


if __name__ == "__main__":
    main()
