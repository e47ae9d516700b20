"""Code that the journal runs again sees the same times, and asks for the same reads, or it stops."""

import asyncio
import itertools
import re
from datetime import timedelta
from typing import Annotated

import pytest

import hibernate
from hibernate import agent, checkpoint, now, receive, sleep, tool
from hibernate.redact import Personal
from support.library import in_library


def test_a_deadline_under_a_library_does_not_slide(start):
    sent = []
    remind = tool(lambda: sent.append(now()), name="remind")

    @in_library
    async def chase():
        deadline = now() + timedelta(days=9)
        while now() < deadline:
            await remind()
            await sleep(timedelta(days=4))

    @agent
    async def main():
        await chase()

    start(main).result(timeout=timedelta(days=30))
    assert [(time - sent[0]).days for time in sent] == [0, 4, 8]


def test_each_task_and_thread_gets_its_own_times_again(start):
    runs, orders = [], itertools.count()
    remember = runs.append

    async def branch(number):
        await sleep(60 * number)
        times = [now()]
        await asyncio.sleep(number)
        times += [now(), await asyncio.to_thread(now)]
        await sleep(3600)
        return number, [*times, now()]

    @in_library
    async def helper():
        numbers = [1, 2, 3]
        remember((now(), sorted(await asyncio.gather(*map(branch, numbers))), next(orders)))
        await sleep(86400)
        return now()

    @agent
    async def main():
        return now(), await helper()

    began, ended = start(main).result(timeout=timedelta(days=2))
    assert len(runs) == 2 and runs[0][:2] == runs[1][:2] and ended - began > timedelta(days=1)
    first, *_, last = runs[0][1][2][1]
    assert [(time - began).total_seconds() // 60 for time in (first, last)] == [3, 63]


def test_a_time_that_a_replay_does_not_read_again_is_not_given_later(start):
    is_first = iter([True])

    @in_library
    async def helper():
        if next(is_first, False):
            now(), now()
        await sleep(86400)
        return now()

    @agent
    async def main():
        return await helper()

    began = now()
    assert start(main).result(timeout=timedelta(days=2)) - began >= timedelta(days=1)


@pytest.fixture
def drafts():
    return []


@pytest.fixture
def reviewing(drafts):
    """An agent whose prompt ends in the first of `tails`."""
    tails = ["one"]

    @tool(effect="read")
    def model(prompt, pin: Annotated[str, Personal()] = ""):
        drafts.append(prompt)
        return f"draft {len(drafts)}"

    @in_library
    async def reply():
        draft = await model(f"{'Write a kind reply. ' * 20}Case {tails[0]}.", "x7Qz")
        return draft if await receive("ok") else None

    @agent
    async def main():
        await checkpoint(milestone="start")
        return (await asyncio.gather(reply()))[0]

    return main, tails


@pytest.fixture
def drifted(start, settle, reviewing):
    main, tails = reviewing
    settle(case := start(main))
    tails[0] = "two"
    case.signal("ok", True)
    assert settle(case).state == "needs_attention"
    return case


def test_the_message_shows_where_the_two_calls_differ(drifted, drafts):
    reason = drifted.status().reason
    assert re.match(r"drifted: .*`model` with .*Case one\..*`model` with .*Case two\.", reason)
    assert "x7Qz" not in reason and "checkpoint()" not in reason and len(drafts) == 1


def test_putting_the_code_back_and_retrying_works(drifted, reviewing, drafts):
    reviewing[1][0] = "one"
    drifted.retry()
    assert (drifted.result(), len(drafts)) == ("draft 1", 1)


def test_the_checkpoint_that_the_message_names_works(drifted):
    drifted.rollback(int(re.search(r"roll back to checkpoint (\d+)", drifted.status().reason)[1]))
    assert drifted.result() == "draft 2"


def test_a_skipped_read_is_drift_at_the_end_too(start, settle):
    cache, look_up = {}, tool(lambda: "fresh", effect="read", name="look_up")
    remember = cache.setdefault

    @in_library
    async def helper():
        if not cache:
            remember("rate", await look_up())
        await sleep(60)

    @agent
    async def main():
        await helper()

    assert "`look_up`, and this time it ended without it" in settle(start(main)).reason


def test_the_fixture_shows_drift_however_late_it_comes(start, hibernate_env):
    numbers, send = itertools.count(), tool(lambda text: None, name="send")

    @in_library
    async def helper():
        for _ in range(12):
            await sleep(60)
        await send(next(numbers))
        await sleep(60)

    @agent
    async def main():
        await helper()

    case = start(main)
    hibernate_env.advance(3600)
    assert case.status().reason.startswith("drifted")


def test_a_personal_argument_in_the_message_is_redacted_for_operators(site):
    logins = iter(["zqxwv", "vwxqz"])
    send = tool(lambda password: None, name="send")

    @in_library
    async def helper():
        await send(next(logins))
        await sleep(0.05)

    @agent
    async def main():
        await helper()

    with pytest.raises(hibernate.NeedsAttention, match=r"zqxwv.*vwxqz"):
        hibernate.run(main, id="x")
    shown = site.cli("status", "x").stdout + site.cli("log", "x").stdout
    assert "drifted" in shown and "zqxwv" not in shown and "vwxqz" not in shown
