"""A window and a briefing as an agent ages.

Each is timed in an agent that has just woken from the store alone. The summariser takes no time.
"""

import random
import statistics
import time
from typing import Any

import hibernate
from benchmarks.arena import Arena
from benchmarks.measures import Rows
from hibernate.runtime.state.context import current_copy

SHORT, LONG, MAX_TOKENS, ROUNDS = 1_000, 50_000, 8_000, 40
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


def window(arena: Arena, scale: int) -> Rows:
    rows: Rows = {}
    for store in arena.each_store("window", HIBERNATE_LEASE_SECONDS="60"):
        found = hibernate.run(windows) | hibernate.run(briefings, SHORT) | hibernate.run(briefings, LONG)
        rows |= {
            f"{row}, {store}, ms": {"hibernate": 1000 * statistics.mean(times)}
            for row, times in found.items()
        }
    return rows
