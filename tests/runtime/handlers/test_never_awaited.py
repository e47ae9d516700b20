"""A call that nothing awaits is an error in its caller."""

import asyncio
import contextlib

import pytest

import hibernate
from hibernate import agent, resumable, sleep, tool

SENT = []


@pytest.fixture(autouse=True)
def nothing_sent():
    SENT.clear()


@tool
def send(text):
    SENT.append(text)


@resumable
async def notify():
    await send("notice")


@agent
async def drops_a_call():
    send("receipt")
    await send("next")


@agent
async def drops_a_wait():
    sleep(3600)
    await send("next")


@agent
async def drops_a_helper():
    notify()
    await send("next")


@agent
async def drops_its_last_call():
    send("receipt")


@agent
async def returns_a_call():
    return send("receipt")


@agent
async def holds_a_call_over_a_wake():
    held = [send("receipt")]  # noqa: F841
    await sleep(3600)


@agent
async def drops_a_call_in_a_task():
    async def branch():
        send("receipt")

    await asyncio.gather(branch())
    await send("next")


@agent
async def holds_a_call_over_a_timeout():
    held = send("receipt")  # noqa: F841
    with contextlib.suppress(TimeoutError):
        await hibernate.receive("never", timeout=5)


@agent
async def holds_a_call_beside_a_task():
    held = [asyncio.create_task(sleep(3600)), send("receipt")]  # noqa: F841
    await asyncio.sleep(1)


@agent
async def drops_a_gather():
    asyncio.gather(send("A"), send("B"))


@agent
async def drops_a_task():
    async def branch():
        await send("receipt")

    asyncio.create_task(branch())  # noqa: RUF006


@tool(retries=2)
def forgets():
    send("receipt")


@tool(effect="read")
async def hands_back():
    return send("receipt")


forgets.reconcile(lambda key: "done")


@agent
async def in_a_def_tool():
    await forgets()


@agent
async def in_an_async_tool():
    await hands_back()


@pytest.mark.parametrize(
    "main",
    [
        drops_a_call,
        drops_a_wait,
        drops_a_helper,
        drops_its_last_call,
        returns_a_call,
        holds_a_call_over_a_wake,
        drops_a_call_in_a_task,
        holds_a_call_over_a_timeout,
        holds_a_call_beside_a_task,
        drops_a_gather,
        drops_a_task,
        in_a_def_tool,
        in_an_async_tool,
    ],
)
def test_the_agent_fails_before_another_effect(start, settle, main):
    status = settle(start(main))
    assert (status.state, status.reason.partition(":")[0], SENT) == ("failed", "NeverAwaited", [])


def test_the_error_names_the_call_and_its_line(start, settle):
    line = drops_a_call.__code__.co_firstlineno + 2
    assert f"`send` at test_never_awaited.py:{line} was never" in settle(start(drops_a_call)).reason


def test_a_tool_that_is_run_by_itself_raises_too():
    with pytest.raises(hibernate.NeverAwaited):
        forgets.call_sync()


@agent
async def awaits_later():
    later = send("1")
    await sleep(3600)
    await later


@agent
async def closes():
    send("never").close()
    await send("1")


async def bounded(limit, call):
    async with limit:
        await call


@agent
async def is_cut_short_by_a_cancel():
    task = asyncio.create_task(bounded(asyncio.Semaphore(0), send("never")))
    await asyncio.sleep(1)
    task.cancel()
    await asyncio.wait([task])
    del task
    await send("1")


@agent
async def is_cut_short_by_a_timeout():
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(1):
            await bounded(asyncio.Semaphore(0), send("never"))
    await send("1")


@agent
async def leaves_tasks_that_have_begun():
    tasks = [asyncio.create_task(one) for one in (sleep(3600), bounded(asyncio.Semaphore(0), send("never")))]
    await send("1")
    tasks.append(asyncio.create_task(send("never")))
    tasks[-1].cancel()


@tool(effect="idempotent")
def delegates():
    return send("1")


@agent
async def has_a_def_tool_that_returns_the_call():
    await delegates()


@pytest.mark.parametrize(
    "main",
    [
        awaits_later,
        closes,
        is_cut_short_by_a_cancel,
        is_cut_short_by_a_timeout,
        leaves_tasks_that_have_begun,
        has_a_def_tool_that_returns_the_call,
    ],
)
def test_code_that_forgot_nothing_goes_on(start, settle, main):
    assert (settle(start(main)).state, SENT) == ("completed", ["1"])
