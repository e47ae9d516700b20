"""Boundaries under frames that cannot be saved."""

import asyncio
import contextlib
import contextvars
import itertools
import os
import sqlite3
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hibernate
from hibernate import agent, receive, run, sleep, tool
from support.library import in_library

# These run in this process, on a real Redis. Each `sleep` drops the agent and rebuilds it from bytes.
pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("site")]


@pytest.fixture
def made():
    return []


@pytest.fixture
def pay(made):
    @tool
    async def pay(what, seconds=0):
        await asyncio.sleep(seconds)
        made.append(what)
        return what

    return pay


def test_a_library_is_replayed_from_the_journal_with_one_warning(pay, made, caplog):
    runs = []

    @in_library
    async def helper():
        runs.append(1)
        results = []
        for n in (1, 1, 2):
            results.append(await pay(n))
            await sleep(0.05)
        return results

    @agent
    async def main():
        return await helper(), await pay("after")

    assert run(main) == ([1, 1, 2], "after")
    assert made == [1, 1, 2, "after"] and len(runs) > 1
    assert caplog.text.count("`some_library.call`, a library's code") == 1
    assert "add_package('some_library')" in caplog.text


def test_generators_and_live_managers_are_journalled_and_released(pay, made, caplog):
    lock, events = threading.Lock(), []

    @contextlib.asynccontextmanager
    async def session():
        events.append("open")
        try:
            yield
        finally:
            events.append("close")

    async def pages():
        yield await pay("page")

    @agent
    async def main():
        for n in (n for n in (1, 2)):
            with lock:
                async with session():
                    await pay(n)
                    await sleep(0.05)
        async for page in pages():
            await sleep(0.05)
            await pay(page + "!")

    run(main)
    assert made == [1, 2, "page", "page!"] and not lock.locked()
    assert events == ["open", "close"] * (len(events) // 2) and len(events) > 4
    assert "`with lock`" in caplog.text


def test_branches_end_in_their_first_order_on_replay(pay, made, caplog):
    seen = []

    @agent
    async def main():
        await helper()

    @in_library
    async def helper():
        order = [
            await call for call in asyncio.as_completed([pay("slow", 0.8), pay("quick"), pay("middle", 0.4)])
        ]
        tasks = [asyncio.create_task(pay("late", 0.5)), asyncio.create_task(pay("early"))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        seen.append([*order, *(task.result() for task in done)])
        await asyncio.gather(*tasks, sleep(1.5))

    run(main)
    assert seen == [["quick", "middle", "slow", "early"]] * 2
    assert len(made) == 5


def test_task_groups_hibernate_and_their_tasks_stay_readable(pay, made):
    runs = []

    @hibernate.resumable
    async def branch(name):
        try:
            await sleep(0.5)
            return await pay(name)
        finally:
            runs.append(f"{name} cleaned up")

    @agent
    async def main():
        runs.append("entered")
        async with asyncio.TaskGroup() as group:
            one, other = group.create_task(branch("one")), group.create_task(branch("other"))
        await sleep(0.05)
        return one.result(), other.result()

    assert run(main) == ("one", "other")
    assert sorted(made) == ["one", "other"]
    assert sorted(runs) == ["entered", "one cleaned up", "other cleaned up"]


def test_a_busy_branch_keeps_the_agent_in_memory(site):
    @tool
    def answer():
        site.client.get("x").signal("go", 1)

    async def slow_branch():
        await asyncio.to_thread(time.sleep, 0.3)
        await asyncio.sleep(0.3)
        await answer()

    @agent
    async def main():
        return await asyncio.gather(receive("go", timeout=30), slow_branch())

    assert run(main, id="x") == [1, None]


def test_an_asyncio_timeout_fires_and_fires_again_on_replay(site, pay, made):
    @tool
    def send_late_signal():
        site.client.get("x").signal("go", "late")

    @in_library
    async def helper():
        try:
            answer = await asyncio.wait_for(receive("go"), 0.3)
        except TimeoutError:
            answer = await pay("gave up")
        await send_late_signal()
        await sleep(0.05)
        return answer

    @agent
    async def main():
        return await helper(), await receive("go", timeout=0)

    assert run(main, id="x") == ("gave up", "late")
    assert made == ["gave up"]


@pytest.mark.parametrize("then", ["another effect", "an ordinary boundary", "the end"])
def test_drift_stops_the_agent_before_anything_repeats(pay, made, then):
    wakes = itertools.count()

    @in_library
    async def helper():
        wake = next(wakes)
        if wake == 0 or then == "another effect":
            await pay(wake)
            await sleep(0.05)

    @agent
    async def main():
        await helper()
        if then == "an ordinary boundary":
            await pay("next")

    for _ in range(2):
        with pytest.raises(hibernate.NeedsAttention, match=r"drifted.*`pay`"):
            run(main, id="x")
    assert made == [0]


def test_a_new_effect_waits_for_a_slower_branch_to_claim_its_own(pay, made):
    delays = iter([0, 0.5])

    @in_library
    async def first():
        await asyncio.sleep(next(delays))
        await pay("first")

    @in_library
    async def second():
        await sleep(0.3)
        await pay("second")

    @agent
    async def main():
        await asyncio.gather(first(), second())

    run(main)
    assert made == ["first", "second"]


def test_a_read_that_is_not_asked_for_again_is_drift(pay, made):
    wakes = itertools.count()

    @tool(effect="read")
    def echo(value):
        return value

    @in_library
    async def helper():
        value = await echo(next(wakes))
        await sleep(0.05)
        return await pay(value)

    @agent
    async def main():
        return await helper()

    with pytest.raises(hibernate.NeedsAttention, match=r"`echo` with \(value=0\).*`echo` with \(value=1\)"):
        run(main)
    assert made == []


def test_an_agent_does_not_end_in_the_middle_of_an_effect(pay, made):
    @tool(effect="read")
    async def fail():
        await asyncio.sleep(0.1)
        raise KeyError

    @agent
    async def main():
        await asyncio.gather(pay("slow", 0.5), fail())

    with pytest.raises(hibernate.AgentFailed, match="KeyError"):
        run(main)
    assert made == ["slow"]


def test_a_wide_gather_keeps_its_manifest_small(site, pay, made):
    @agent
    async def main():
        results = await asyncio.gather(*(pay(n) for n in range(300)))
        await asyncio.gather(sleep(0.05))
        return results

    assert run(main, id="x") == list(range(300))
    assert sorted(made) == list(range(300))
    manifest = site.client.get("x")._stored.read_head().manifest
    assert manifest.journal and len(manifest.trail.newest) < 16
    assert len(manifest.clone(trail=manifest.trail._replace(newest=())).to_bytes()) < 1700


def test_a_change_to_a_tools_arguments_is_kept(made):
    @tool
    def pay(order):
        made.append(order.pop("cents"))

    @in_library
    async def helper():
        order = {"cents": 5}
        await pay(order)
        await sleep(0.05)
        if order:
            await pay(order)

    @agent
    async def main():
        await helper()

    run(main)
    assert made == [5]


def test_an_effect_that_a_timeout_skipped_is_skipped_on_replay(pay, made):
    @in_library
    async def helper():
        try:
            async with asyncio.timeout(0.2):
                await pay("hold", 0.4)
                await pay("refund")
        except TimeoutError:
            await pay("release")
        await sleep(0.05)

    @agent
    async def main():
        await helper()

    run(main)
    assert made == ["hold", "release"]


@pytest.mark.parametrize("blocked_at", [0.1, 0.25])
def test_an_asyncio_timeout_that_passes_while_the_loop_is_blocked_still_fires(blocked_at):
    @agent
    async def main():
        loop = asyncio.get_running_loop()
        loop.call_later(blocked_at, time.sleep, 1.2, context=contextvars.Context())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.3):
                await receive("never", timeout=3600)
        return "timed out"

    assert run(main) == "timed out"


def test_a_task_cancelled_during_an_effect_ends_without_another_boundary(pay, made):
    @agent
    async def main():
        async def background():
            await pay("last", 1)
            await asyncio.Event().wait()

        task = asyncio.create_task(background())
        await asyncio.sleep(0.2)
        return task.done()

    assert (run(main), made) == (False, ["last"])


def test_waiting_on_a_thread_beside_a_signal_keeps_the_agent_in_memory():
    @agent
    async def main():
        with ThreadPoolExecutor() as pool:
            thread = asyncio.wrap_future(pool.submit(time.sleep, 0.3))
            signal = asyncio.ensure_future(receive("never", timeout=5))
            done, _ = await asyncio.wait([thread, signal], return_when=asyncio.FIRST_COMPLETED)
        return done == {thread}

    assert run(main)


def test_a_block_on_a_resource_is_entered_again_after_a_wake(tmp_path):
    @hibernate.resource
    def database():
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
            connection.execute("create table moves (what)")
            yield connection

    @agent
    async def main():
        with database() as connection, tempfile.TemporaryDirectory() as scratch:
            await sleep(0.05)
            connection.execute("insert into moves values ('debit')")
            connection.execute("insert into moves values ('credit')")
            assert os.path.isdir(scratch)
        return connection.execute("select * from moves").fetchall()

    assert run(main) == [("debit",), ("credit",)]


def test_a_handler_may_wait_though_its_exception_cannot_be_saved():
    @agent
    async def main():
        try:
            raise KeyError(threading.Lock())
        except KeyError:
            await sleep(0.05)
            return "handled"

    assert run(main) == "handled"
