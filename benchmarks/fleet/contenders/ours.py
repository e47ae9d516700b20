"""The agents that `hibernate worker` runs, and their client."""

import asyncio
import itertools
import logging
import os
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import hibernate
from benchmarks.fleet.conversation import Message, conversation, turn
from benchmarks.fleet.marking import mark


@hibernate.tool(effect="read")
async def step(number: int) -> int:
    mark("stepped", number)
    return number


@hibernate.agent
async def sleeper(number: int) -> None:
    while True:
        await hibernate.receive("go", timeout=timedelta(days=30))
        mark("woke", number)
        await step(number)


@hibernate.tool(effect="read")
async def next_turn(number: int, length: int) -> list[Message]:
    mark("stepped", number)
    return turn(number, length)


@hibernate.agent
async def talker(number: int) -> None:
    messages = conversation(number)
    for length in itertools.count(len(messages), 3):
        await hibernate.receive("go", timeout=timedelta(days=30))
        mark("woke", number)
        messages += await next_turn(number, length)
        del messages[:3]  # So that it stays at 18 KB.


@hibernate.tool
async def pay(number: int, is_last: bool = True) -> None:
    if is_last:
        mark("stepped", number)


@hibernate.agent
async def payer(number: int) -> None:
    while True:
        await hibernate.receive("go", timeout=timedelta(days=30))
        mark("woke", number)
        await pay(number)


@hibernate.agent
async def answerer(number: int) -> None:
    while True:
        request = await hibernate.receive_request("add")
        number += request.value
        await request.reply(number)


@hibernate.agent
async def effects(number: int) -> None:
    while True:
        for left in reversed(range(await hibernate.receive("go"))):
            await pay(number, not left)


@hibernate.tool(effect="read")
async def answer(number: int) -> str:
    return f"Order {number} left the warehouse today, and should arrive within three working days."


@hibernate.agent
async def stepper(steps: int) -> None:
    history = hibernate.History[dict[str, str]]()
    for number in range(steps):
        history.append({"role": "assistant", "content": await answer(number)})
    await hibernate.receive("go")


@hibernate.agent
async def alarm(number: int, count: int) -> None:
    due = await hibernate.receive("go") + number / count
    mark("set", number)
    await hibernate.sleep_until(datetime.fromtimestamp(due, UTC))
    mark("fired", number, clock=time.time)


@hibernate.tool(effect="read", limit=hibernate.Limit("provider", rate="40/s", concurrent=40))
async def call_provider(number: int, hold: str) -> None:
    mark("called", number)
    while os.path.exists(hold):
        await asyncio.sleep(0.5)


@hibernate.agent
async def limited(number: int, hold: str) -> None:
    await call_provider(number, hold)


async def _wait(number: int, seconds: float) -> None:
    mark("called", number)
    await asyncio.sleep(seconds)
    mark("returned", number)


def _block(number: int, seconds: float) -> None:
    mark("called", number)
    time.sleep(seconds)
    mark("returned", number)


def _not_done(key: str, number: int, seconds: float) -> object:
    return hibernate.NOT_DONE


TOOLS = {
    f"{kind} {effect}": hibernate.tool(function, effect=effect, name=f"{kind}_{effect}")
    for kind, function in {"async": _wait, "def": _block}.items()
    for effect in ("read", "once")
}
TOOLS["async once"].reconcile(_not_done)
TOOLS["def once"].reconcile(_not_done)


@hibernate.agent
async def caller(number: int, tool: str, seconds: float) -> None:
    await TOOLS[tool](number, seconds)
    mark("ended", number)


class _MarkLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for kind, words in {"ready": "Worker ready", "lost": "went to another worker"}.items():
            if words in record.getMessage():
                mark(kind)


logging.getLogger("hibernate").addHandler(_MarkLog())


class Client:
    senders = 2

    def __init__(self) -> None:
        self._client = hibernate.Client()
        self._handles: dict[int, hibernate.Handle[None]] = {}

    def start(self, number: int, agent: str = os.environ.get("BENCH_AGENT", "sleeper"), *args: Any) -> None:
        agents = {
            one.__name__: one for one in (sleeper, talker, payer, answerer, effects, alarm, caller, limited)
        }
        self._handles[number] = self._client.start(agents[agent], number, *args, id=f"agent-{number}")

    def send(self, number: int, value: object = "go") -> None:
        self._handles[number].signal("go", value)

    def ask(self, number: int) -> None:
        self._handles[number].ask("add", 1)

    def is_at_rest(self, number: int) -> bool:
        return self._handles[number].status().state in ("hibernated", "completed")
