"""How long a test of a three-week agent takes under `hibernate_env`, set-up included."""

import statistics
import time
from datetime import timedelta

import hibernate
from benchmarks.measures import Rows
from hibernate.testing import Environment

_DAYS, _RUNS = 21, 7


@hibernate.tool
def send(day: int) -> int:
    return day


@hibernate.agent
async def daily(calls: int) -> list[int]:
    sent = []
    for day in range(_DAYS):
        await hibernate.sleep(timedelta(days=1))
        for _ in range(calls):
            sent.append(await send(day))
    return sent


def _seconds(calls: int) -> float:
    began = time.monotonic()
    with Environment() as env:
        handle = env.client.start(daily, calls)
        env.advance(timedelta(days=_DAYS))
        if len(handle.result(0)) != calls * _DAYS:
            raise RuntimeError("The agent did not make every call.")
    return time.monotonic() - began


def fixture() -> Rows:
    return {
        f"three weeks, {calls} a day, s": {
            "hibernate": statistics.median(_seconds(calls) for _ in range(_RUNS))
        }
        for calls in (1, 3, 10)
    }
