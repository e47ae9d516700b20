"""`asyncio.sleep` and timeouts are deadlines that outlast the agent's time in memory."""

import asyncio
import contextlib
import time
from datetime import timedelta

import pytest

import hibernate
from hibernate import agent, now, receive
from hibernate.tasks.loop import AgentLoop
from support.tree_tools import DAY, LINES, MADE, echo, note, ship


def days_since(began):
    return round((now() - began).total_seconds() / DAY, 2)


def test_a_long_sleep_hibernates_until_its_end(hibernate_env, start):
    @agent
    async def main():
        note("before")
        return await asyncio.sleep(3 * DAY, "rested")

    began, case = now(), start(main)
    status = case.status()
    assert (status.state, status.journal) == ("hibernated", None)
    assert abs(status.wake_at - began - timedelta(days=3)) < timedelta(seconds=1)
    assert (case.result(), days_since(began), LINES) == ("rested", 3, ["before"])


async def with_timeout(call, seconds):
    async with asyncio.timeout(seconds):
        await call


async def with_wait(call, seconds):
    if (await asyncio.wait([asyncio.ensure_future(call)], timeout=seconds))[1]:
        raise TimeoutError


async def with_as_completed(call, seconds):
    for one in asyncio.as_completed([call], timeout=seconds):
        await one


@pytest.mark.quick
@pytest.mark.parametrize("limit", [with_timeout, asyncio.wait_for, with_wait, with_as_completed])
def test_a_timeout_does_not_start_again_on_a_wake(hibernate_env, start, limit):
    async def chat():
        while True:
            await ship(await receive("message"))

    @agent
    async def main(limit):
        began = now()
        with pytest.raises(TimeoutError):
            await limit(chat(), 3.5 * DAY)
        return days_since(began)

    case = start(main, limit)
    for day in range(3):
        hibernate_env.advance(DAY)
        case.signal("message", day)
    assert (case.result(), MADE) == (3.5, [0, 1, 2])


def test_deadlines_that_passed_during_a_pause_end_in_their_order(hibernate_env, start):
    async def after(wait, days):
        await wait(days * DAY)
        note(days)
        await wait(DAY)

    @agent
    async def main():
        waits = [(asyncio.sleep, 3), (hibernate.sleep, 4), (asyncio.sleep, 1), (hibernate.sleep, 2)]
        await asyncio.gather(*(after(*one) for one in waits))

    (case := start(main)).pause()
    hibernate_env.advance(9 * DAY)
    assert (case.status().state, LINES) == ("paused", [])
    case.resume()
    case.result()
    assert LINES == [1, 2, 3, 4]


def test_a_timeout_can_be_put_off_after_a_wake(hibernate_env, start):
    @agent
    async def main():
        began = now()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(2 * DAY) as limit:
                await receive("more")
                limit.reschedule(limit.when() + DAY)
                await receive("never")
        return days_since(began), limit.expired()

    case = start(main)
    hibernate_env.advance(DAY)
    case.signal("more")
    assert case.result() == (3, True)


def test_a_background_task_runs_for_weeks(hibernate_env, start):
    async def remind(sent):
        while True:
            await asyncio.sleep(DAY)
            sent.append(await ship(len(sent)))

    @agent
    async def main():
        reminders = asyncio.create_task(remind(sent := []))
        await receive("paid")
        reminders.cancel()
        await asyncio.wait([reminders])
        return sent

    case = start(main)
    hibernate_env.advance(21.5 * DAY)
    case.signal("paid")
    assert case.result() == list(range(21)) == MADE


def test_a_crash_does_not_move_a_deadline(hibernate_env, start):
    async def look_later():
        await hibernate.sleep(DAY)
        await echo(1)

    @agent
    async def main():
        began = now()
        await asyncio.gather(asyncio.sleep(2 * DAY), look_later())
        return days_since(began)

    hibernate_env.crash(echo)
    assert start(main).result() == 2


@pytest.mark.parametrize("count", [1, 80])
def test_a_local_may_hold_the_loop_and_its_times(start, count):
    async def poll():
        loop, turns = asyncio.get_running_loop(), 0
        deadline = loop.time() + 2.5 * DAY
        while loop.time() < deadline:
            note(turns := turns + 1)
            await asyncio.sleep(DAY)
        return turns, loop is asyncio.get_running_loop()

    @agent
    async def main():
        return await asyncio.gather(*(poll() for _ in range(count)))

    case = start(main)
    assert case.status().state == "hibernated" and case.status().location.startswith("test_deadlines.py:")
    assert case.result() == [(3, True)] * count and len(LINES) == 3 * count


def test_the_loops_time_does_not_depend_on_when_the_machine_started(monkeypatch):
    with contextlib.closing(AgentLoop()) as loop:
        before = loop.time()
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 30 * DAY)
    with contextlib.closing(AgentLoop()) as loop:
        assert abs(loop.time() - before) < DAY


LIMIT = asyncio.Semaphore(1)


def test_a_long_sleep_that_cannot_be_saved_says_why(start, caplog):
    @agent
    async def main():
        async with LIMIT:
            await asyncio.sleep(DAY)

    start(main).result()
    assert "`with LIMIT`" in caplog.text
