"""What an operator can do to an agent holds for a tree of tasks."""

import asyncio
import contextlib
from datetime import timedelta

import pytest

import hibernate
from hibernate import agent, checkpoint, now, receive, sleep, tool
from support.tree_tools import DAY, LINES, MADE, echo, note, ship


@tool(approval=True)
async def refund(cents):
    MADE.append(cents)
    return cents


async def until_told(name, wait):
    try:
        await wait
    finally:
        await ship(f"{name} cleaned up")


@agent
async def waits_in_every_way():
    lock, event, queue = asyncio.Lock(), asyncio.Event(), asyncio.Queue()

    async def holding():
        async with lock:
            await receive("never")

    waits = {"signal": holding(), "lock": holding(), "sleep": asyncio.sleep(30 * DAY)}
    waits |= {"event": event.wait(), "queue": queue.get()}
    async with asyncio.TaskGroup() as group:
        for name, wait in waits.items():
            group.create_task(until_told(name, wait))


def test_a_cancel_runs_each_tasks_clean_up_once(hibernate_env, start):
    case = start(waits_in_every_way)
    assert (case.status().state, MADE) == ("hibernated", [])
    case.cancel()
    hibernate_env.advance(60)
    assert case.status().state == "cancelled"
    assert sorted(MADE) == [f"{name} cleaned up" for name in ("event", "lock", "queue", "signal", "sleep")]


def test_a_forced_cancel_runs_none(hibernate_env, start):
    (case := start(waits_in_every_way)).cancel(force=True)
    hibernate_env.advance(60)
    assert (case.status().state, MADE) == ("cancelled", [])


@pytest.mark.parametrize(
    "wait",
    [lambda: asyncio.sleep(30 * DAY), lambda: asyncio.Event().wait(), lambda: asyncio.Semaphore(0).acquire()],
)
def test_a_cancel_ends_a_wait_that_is_no_boundary(hibernate_env, start, wait):
    @agent
    async def main():
        await until_told("it", wait())

    (case := start(main)).cancel()
    hibernate_env.advance(60)
    assert (case.status().state, MADE) == ("cancelled", ["it cleaned up"])


def test_a_cancel_ends_a_sleep_that_is_nearly_over(hibernate_env, start):
    @agent
    async def main():
        await asyncio.sleep(3600)

    case = start(main)
    hibernate_env.advance(3590)
    case.cancel()
    hibernate_env.run_until_idle()
    assert case.status().state == "cancelled"


def test_a_cancel_closes_a_generator_that_a_local_holds(hibernate_env, start):
    async def seats():
        try:
            yield
        finally:
            await ship("given up")

    @agent
    async def main():
        await anext(held := seats())
        await receive("never")
        return held

    (case := start(main)).cancel()
    hibernate_env.advance(60)
    assert (case.status().state, MADE) == ("cancelled", ["given up"])


@agent
async def hourly():
    async def tick(wait):
        for _ in range(24):
            await wait(3600)
            note(await ship(now().hour))

    await asyncio.gather(tick(asyncio.sleep), tick(sleep))


def test_a_nightly_rule_holds_every_task(hibernate_env, start):
    hibernate_env.advance(hibernate_env.now.replace(hour=12, minute=30) + timedelta(days=1))
    hibernate_env.client.add_nightly("22:00-06:00", tz="UTC", spread=0)
    start(hourly).result()
    assert len(MADE) == 48 and set(MADE) == set(range(6, 22)) and sorted(LINES) == sorted(MADE)


def test_a_pause_holds_every_task(hibernate_env, start):
    case = start(hourly)
    hibernate_env.advance(2.5 * 3600)
    case.pause()
    hibernate_env.advance(DAY)
    assert (case.status().state, len(MADE)) == ("paused", 4)
    case.resume()
    case.result()
    assert len(MADE) == len(LINES) == 48


def test_each_approval_goes_to_its_own_task(hibernate_env, start):
    async def settle(cents):
        note(cents)
        try:
            return await refund(cents)
        except hibernate.Denied:
            return "denied"

    @agent
    async def main():
        return await asyncio.gather(*map(settle, (1, 2, 3)))

    case = start(main)
    calls = {call.arguments["cents"]: call.id for call in case.status().pending_calls}
    for cents, decide in ((3, case.approve), (2, case.deny), (1, case.approve)):
        decide(calls[cents])
        hibernate_env.advance(DAY)
    assert (case.result(), MADE, LINES) == ([1, "denied", 3], [3, 1], [1, 2, 3])


def test_what_a_person_approves_is_what_is_sent(hibernate_env, start):
    async def raise_it(order):
        await receive("raise")
        order["cents"] = 9000

    @agent
    async def main():
        order = {"cents": 5}
        await asyncio.gather(refund(order), raise_it(order))

    case = start(main)
    (call,) = case.status().pending_calls
    case.signal("raise")
    hibernate_env.run_until_idle()
    with contextlib.suppress(hibernate.HibernateError):
        case.approve(call.id)
    hibernate_env.advance(60)
    assert MADE in ([], [{"cents": 5}]) and case.status().state != "running"


def test_an_attempt_after_a_crash_has_the_arguments_of_the_first(hibernate_env, start):
    @tool(effect="idempotent")
    async def send(items):
        MADE.append((hibernate.current_call().key, [*items]))
        await asyncio.sleep(5)

    async def add(items):
        await sleep(1)
        items.append("late")
        await echo(None)

    @agent
    async def main():
        items = ["first"]
        await asyncio.gather(send(items), add(items))
        return items

    hibernate_env.crash(echo)
    assert start(main).result() == ["first", "late"]
    assert len(MADE) == 2 and MADE[0] == MADE[1]


@pytest.fixture
def flaky():
    failures = [ConnectionRefusedError()]

    @tool
    async def flaky(what):
        if what == "b" and failures:
            raise failures.pop()
        MADE.append(what)
        return what

    return flaky


@pytest.mark.quick
@pytest.mark.parametrize("way", ["gather", "semaphore", "group", "awaited later"])
@pytest.mark.parametrize("on_error", ["fail", "retry"])
def test_a_retry_makes_only_the_failed_call_again(hibernate_env, start, flaky, way, on_error):
    async def one(what, limit):
        note(what)
        async with limit:
            await ship(f"{what} first")
            return await flaky(what)

    @agent(on_error=on_error)
    async def main():
        limit = asyncio.Semaphore(1 if way == "semaphore" else 3)
        if way == "group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(one(what, limit)) for what in "abc"]
        else:
            tasks = [asyncio.create_task(one(what, limit)) for what in "abc"]
        if way == "awaited later":
            for _ in range(3):
                await sleep(DAY / 2)
        return await asyncio.gather(*tasks)

    case = start(main)
    hibernate_env.advance(2 * DAY)
    if on_error == "fail":
        assert case.status().state == "failed"
        case.retry()
    assert case.result() == ["a", "b", "c"] == LINES
    assert sorted(MADE) == ["a", "a first", "b", "b first", "c", "c first"]


@pytest.mark.parametrize("way", ["wait", "sleep", "wait and call"])
def test_a_retry_never_takes_back_an_end_that_the_agent_has_acted_on(hibernate_env, start, flaky, way):
    @agent
    async def main():
        task = asyncio.create_task(flaky("b"))
        await (sleep(60) if way == "sleep" else asyncio.wait([task]))
        if way == "wait and call":
            await ship("audited")
        return task.result() if task.done() else "not done"

    case = start(main)
    hibernate_env.advance(DAY)
    case.retry()
    hibernate_env.advance(DAY)
    if way == "wait":
        assert case.result() == "b"
    else:
        assert case.status().reason == "ConnectionRefusedError" and "b" not in MADE


@agent
async def pipeline():
    queue, seen = asyncio.Queue(), []

    async def consume():
        while (item := await queue.get()) != "end":
            seen.append(await echo(item))

    consumer = asyncio.create_task(consume())
    queue.put_nowait("before")
    await sleep(60)
    await checkpoint(milestone="begun")
    while not consumer.done():
        queue.put_nowait(await receive("item"))
        await sleep(60)
    return seen


def test_a_rollback_brings_every_task_back(hibernate_env, start):
    (case := start(pipeline)).signal("item", "mistake")
    hibernate_env.advance(DAY)
    case.rollback("begun", signals="drop")
    for item in ("after", "end"):
        case.signal("item", item)
    assert case.result() == ["before", "after"]


def test_a_fork_has_tasks_of_its_own(hibernate_env, start):
    case = start(pipeline)
    hibernate_env.advance(DAY)
    copy = case.fork()
    for one, item in ((case, "original"), (copy, "copy")):
        one.signal("item", item)
        one.signal("item", "end")
    assert (case.result(), copy.result()) == (["before", "original"], ["before", "copy"])


def test_a_rollback_undoes_each_tasks_effects_and_gives_new_keys(hibernate_env, start):
    @tool
    async def book(what):
        MADE.append(what)
        note(hibernate.current_call().key)

    @book.compensate
    async def cancel_booking(result, what):
        MADE.remove(what)

    async def one(what):
        await receive("go " + what)
        await book(what)

    @agent
    async def main():
        both = asyncio.gather(one("hotel"), one("car"))
        await checkpoint(milestone="start")
        await both
        await receive("end")

    case = start(main)
    case.signal("go hotel")
    case.signal("go car")
    hibernate_env.advance(DAY)
    case.rollback("start", compensate=True, signals="drop")
    hibernate_env.advance(DAY)
    assert MADE == []
    for name in ("go car", "go hotel", "end"):
        case.signal(name)
    case.result()
    assert sorted(MADE) == ["car", "hotel"] and len(set(LINES)) == 4
