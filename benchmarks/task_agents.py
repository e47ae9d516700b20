"""The agents that `tasks.py` measures. Their worker also times what holds up its event loop."""

import asyncio
import functools
import gc
import time
from collections.abc import Callable
from typing import Any

import hibernate

_longest = [0.0, 0.0]  # Without Python's garbage collections, and of those alone.
_collecting = [0.0, 0.0]  # The seconds in all, and when the latest began.


def _time_collection(phase: str, details: object) -> None:
    if phase == "start":
        _collecting[1] = time.thread_time()
    else:
        _collecting[0] += (seconds := time.thread_time() - _collecting[1])
        _longest[1] = max(_longest[1], seconds)


def _timed(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        began = time.thread_time() - _collecting[0]
        try:
            return function(*args, **kwargs)
        finally:
            _longest[0] = max(_longest[0], time.thread_time() - _collecting[0] - began)

    return call


if hasattr(hibernate, "add_package"):  # The commit to compare with may have no cuts.
    from hibernate.capture.cut import TaskTree
    from hibernate.runtime.boundary.cuts import Cuts
    from hibernate.tasks.adoption import AdoptingTracker

    gc.callbacks.append(_time_collection)
    for owner, name in ((TaskTree, "park"), (Cuts, "_take"), (AdoptingTracker, "_frame_for")):
        setattr(owner, name, _timed(getattr(owner, name)))


@hibernate.tool(effect="read")
async def fetch(number: int, fails: bool) -> dict[str, int]:
    if fails:
        raise KeyError(number)
    return {"number": number}


@hibernate.agent
async def fan_out(count: int, width: int, fails: bool) -> int:
    limit = asyncio.Semaphore(width)

    async def one(number: int) -> dict[str, int]:
        async with limit:
            return await fetch(number, fails)

    calls = [one(number) for number in range(count)]
    return len(await asyncio.gather(*calls, return_exceptions=True))


@hibernate.agent
async def child() -> int:
    number: int = await hibernate.receive("go")
    return number


@hibernate.agent
async def parent(name: str, count: int) -> int:
    children = [
        await hibernate.spawn(child, id=f"{name}-{number}", queue="children") for number in range(count)
    ]
    await hibernate.receive("go")
    return sum(await asyncio.gather(*(one.result() for one in children)))


@hibernate.agent
async def steps(count: int) -> None:
    for number in range(count):
        await fetch(number, False)


@hibernate.agent
async def longest_stall() -> list[float]:
    return _longest
