"""A Temporal workflow that waits for a signal. It stays in the worker's cache, so nothing is replayed."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity, client, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.fleet.marking import mark

T = TypeVar("T")


@activity.defn
async def step(number: int) -> int:
    mark("stepped", number)
    return number


@workflow.defn
class Sleeper:
    def __init__(self) -> None:
        self._signals = self._total = 0

    @workflow.signal
    def go(self) -> None:
        self._signals += 1

    @workflow.update
    def add(self, value: int) -> int:
        self._total += value
        return self._total

    @workflow.run
    async def run(self, number: int) -> None:
        while True:
            await workflow.wait_condition(lambda: self._signals > 0)
            self._signals -= 1
            if not workflow.unsafe.is_replaying():
                mark("woke", number)
            # A local activity is recorded with the workflow's task, which saves a trip through the server.
            await workflow.execute_local_activity(step, number, start_to_close_timeout=timedelta(minutes=1))


class Client:
    senders = 16

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()  # The SDK is async only.
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._client = self._await(client.Client.connect(os.environ["BENCH_SERVER"]))

    def start(self, number: int) -> None:
        self._await(
            self._client.start_workflow(Sleeper.run, number, id=f"agent-{number}", task_queue="bench")
        )

    def send(self, number: int) -> None:
        self._await(self._client.get_workflow_handle(f"agent-{number}").signal(Sleeper.go))

    def ask(self, number: int) -> None:
        self._await(self._client.get_workflow_handle(f"agent-{number}").execute_update(Sleeper.add, 1))

    def is_at_rest(self, number: int) -> bool:
        found = self._await(self._client.get_workflow_handle(f"agent-{number}").describe())
        return not found.raw_description.HasField("pending_workflow_task")

    def _await(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()


async def _serve() -> None:
    """Run a worker with the default pollers, since more, or autoscaled ones, are no faster."""
    worker = Worker(
        await client.Client.connect(os.environ["BENCH_SERVER"]),
        task_queue="bench",
        workflows=[Sleeper],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),  # The sandbox only costs time.
        max_cached_workflows=10_000,
        # A task that waits longer than this loses its cached workflow, and has to replay.
        sticky_queue_schedule_to_start_timeout=timedelta(minutes=1),
    )
    mark("ready")
    await worker.run()


if __name__ == "__main__":
    asyncio.run(_serve())
