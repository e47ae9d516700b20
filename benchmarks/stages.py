"""Where a step's time goes: the median milliseconds in each stage, as JSON. Takes a contender's job."""

import json
import statistics
import time
from collections import Counter, defaultdict
from typing import Any

import hibernate
from benchmarks.contenders.pacing import JOB, PACER
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.store.redis.commit import Commit
from hibernate.store.redis.commit_pipeline import CommitPipeline

STEPS_TIMED = 100
made: dict[int, object] = {}  # Each step takes its own out, so that only the agent holds it.
step: Counter[str] = Counter()
seconds: dict[str, list[float]] = defaultdict(list)


def timed(owner: type, name: str, stage: str, *, is_async: bool = False) -> None:
    """Wrap a method, so that its time counts towards this stage of the current step."""
    method = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = method(*args, **kwargs)
        step[stage] += time.perf_counter() - start
        return result

    async def async_wrapper(*args: Any) -> Any:
        start = time.perf_counter()
        result = await method(*args)
        step[stage] += time.perf_counter() - start
        return result

    setattr(owner, name, async_wrapper if is_async else wrapper)


@hibernate.tool(effect="read")
async def fetch(number: int) -> object:
    item = made.pop(number)
    return hibernate.Artifact(item) if JOB.work == "artifacts" else item


@hibernate.agent
async def collector() -> None:
    items = hibernate.History() if JOB.work == "history" else []
    for number in range(JOB.steps):
        step.clear()
        start = time.perf_counter()
        items.append(await fetch(number))
        step["tasks and the event loop"] = time.perf_counter() - start - sum(step.values())
        for stage, spent in step.items():
            seconds[stage].append(spent)


def main() -> None:
    timed(hibernate.History, "append", "copy the value in")
    timed(hibernate.Artifact, "__init__", "copy the value in")
    timed(Checkpointer, "enter", "pickle the stack")
    timed(Checkpointer, "settle", "pickle the result")
    timed(WorkingCopy, "_seal", "seal")
    timed(WorkingCopy, "_prepare", "seal")
    timed(CommitPipeline, "send", "send", is_async=True)
    timed(Commit, "verdict", "wait for Redis to sync", is_async=True)
    made.update((number, PACER.item(number)) for number in range(JOB.steps))
    hibernate.run(collector)
    print(
        json.dumps(
            {stage: 1000 * statistics.median(spent[-STEPS_TIMED:]) for stage, spent in seconds.items()}
        )
    )


if __name__ == "__main__":
    main()
