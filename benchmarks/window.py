"""A window and a briefing as an agent ages: PYTHONPATH=tests python -m benchmarks.window

Each is timed in an agent that has just woken from the store alone. The summariser takes no time.
"""

import contextlib
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import hibernate
from hibernate.runtime.keys import generate_keys
from hibernate.runtime.presence import current_copy
from support.servers import RedisServer, minio

SHORT, LONG, MAX_TOKENS, ROUNDS = 1_000, 50_000, 8_000, 40
MOST_RATIO = 1.5
WORDS = ["order", "parcel", "late", "refund", "the", "was", "and", "not", "sent", "back"]

Times = dict[str, list[float]]


def count(message: dict[str, Any]) -> float:
    return len(message["content"]) / 4 + 4


def summarize(messages: list[Any]) -> str:
    return "So far, so good. " * 40


def messages(number: int) -> list[dict[str, Any]]:
    rng = random.Random(0)
    return [{"role": "user", "content": " ".join(rng.choices(WORDS, k=80))} for _ in range(number)]


@hibernate.agent
async def windows() -> Times:
    histories, times = {size: hibernate.History(messages(size)) for size in (SHORT, LONG)}, Times()
    for _ in range(ROUNDS):
        for size, history in histories.items():  # In turns, so that a busy machine slows both alike.
            # What is read depends on where the last segment ends, so that is varied.
            history.extend(messages(23))
            await history.window(MAX_TOKENS, count=count, summarize=summarize, pinned=1)
            for name, summariser in (("window", None), ("window with a summary", summarize)):
                await hibernate.sleep(0.001)
                began = time.perf_counter()
                shown = await history.window(MAX_TOKENS, count=count, summarize=summariser, pinned=1)
                times.setdefault(f"{name}, {size:,}", []).append(time.perf_counter() - began)
                assert MAX_TOKENS / 3 < sum(map(count, shown)) <= MAX_TOKENS
                del shown
    for size, history in [*histories.items()] * 3:
        await hibernate.sleep(0.001)
        began = time.perf_counter()
        await history.load()
        times.setdefault(f"load of all, {size:,}", []).append(time.perf_counter() - began)
    return times


@hibernate.agent
async def briefings(calls: int) -> Times:
    for number in range(calls):  # What that many reads leave in the trail.
        current_copy.get().note("returned", call=f"{number:012x}", tool="search", attempt=1)
    times = []
    for _ in range(5):
        await hibernate.sleep(0.001)
        began = time.perf_counter()
        await hibernate.briefing(MAX_TOKENS, count=len, goal="Be quick")
        times.append(time.perf_counter() - began)
    return {f"briefing, {calls:,}": times}


def main() -> int:
    misses = 0
    with contextlib.ExitStack() as lifetime:
        folder = Path(lifetime.enter_context(tempfile.TemporaryDirectory()))
        lifetime.callback((redis := RedisServer(folder)).kill)
        os.environ.update(generate_keys(), AWS_EC2_METADATA_DISABLED="true", HIBERNATE_REDIS_URL=redis.url)
        os.environ.update(
            HIBERNATE_LINGER_SECONDS="0", HIBERNATE_CACHE_SECONDS="0", HIBERNATE_LEASE_SECONDS="60"
        )
        os.environ.update(lifetime.enter_context(minio(folder)))
        for store, url in {"folder": str(folder / "store"), "MinIO": "s3://tests/window"}.items():
            os.environ["HIBERNATE_STORE_URL"] = url
            times = hibernate.run(windows) | hibernate.run(briefings, SHORT) | hibernate.run(briefings, LONG)
            print(f"{store + ', mean ms':<28}{SHORT:>10,}{LONG:>10,}{'ratio':>8}")
            for name in ("window", "window with a summary", "load of all", "briefing"):
                short, long = (1000 * statistics.mean(times[f"{name}, {size:,}"]) for size in (SHORT, LONG))
                is_missed = name.startswith("window") and long / short > MOST_RATIO
                print(f"  {name:<26}{short:>10.1f}{long:>10.1f}{long / short:>8.2f}{'  MISSED' * is_missed}")
                misses += is_missed
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
