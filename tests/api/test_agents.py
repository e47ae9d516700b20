import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import hibernate
from hibernate import agent, checkpoint, receive, resource, run, sleep, tool
from hibernate.client.records import read_record
from hibernate.settings import load_settings
from support.site import reaches

# These run in this process, on a real Redis. Each `sleep` drops the agent and rebuilds it from bytes.
pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("site")]


def test_hibernating_runs_nothing_twice_and_no_clean_up():
    events = []

    class Manager:
        def __enter__(self):
            note("enter")

        def __exit__(self, *details):
            note("exit")

    global note
    note = events.append

    @agent
    async def main():
        marker = [1]
        events.append(id(marker))
        try:
            with Manager():
                await sleep(timedelta(milliseconds=50))
        except BaseException:
            events.append("except")
        finally:
            events.append("finally")
        return marker

    began = time.monotonic()
    assert run(main) == [1]
    assert time.monotonic() - began >= 0.05
    assert events[1:] == ["enter", "exit", "finally"]


@agent(name="collector")
async def collect(count, timeout=None):
    return [await receive("item", timeout=timeout) for _ in range(count)], await receive("other")


def test_signals_are_buffered_in_order_by_name(site):
    case = site.client.start(collect, 3, id="é:/{1} \ud800")
    case.signal("other", "first sent")
    for n in range(4):
        case.signal("item", {n})
    assert run("collector", id=case.id) == ([{0}, {1}, {2}], "first sent")
    with pytest.raises(hibernate.AgentFinished, match="completed"):
        case.signal("item")


def test_racing_senders_lose_no_signal(any_site):
    case = any_site.client.start(collect, 24)
    with ThreadPoolExecutor(5) as threads:
        result = threads.submit(run, collect, id=case.id)
        list(threads.map(lambda n: case.signal("item", n), range(24)))
        case.signal("other")
        assert sorted(result.result()[0]) == list(range(24))


def test_a_signal_that_reached_only_the_store_beats_the_timeout(site, monkeypatch):
    case = site.client.start(collect, 1, kwargs={"timeout": 1})
    with ThreadPoolExecutor() as threads:
        result = threads.submit(run, collect, id=case.id)
        status = reaches(case, "hibernated")
        monkeypatch.setattr("hibernate.store.redis.inboxes.Inboxes.deliver", lambda *args, **kwargs: True)
        case.signal("item", 1)
        case.signal("other", 2)
        assert result.result() == ([1], 2)
    assert abs(status.wake_at - datetime.now(UTC)) < timedelta(seconds=30)
    assert status.location == f"test_agents.py:{collect.__code__.co_firstlineno + 2}"


def test_an_uncaught_exception_fails_the_agent_with_its_cause(site):
    with pytest.raises(
        hibernate.AgentFailed, match=r"SignalTimeout: No signal for receive\('item'\)"
    ) as caught:
        run(collect, 1, 0, id="x")
    assert isinstance(caught.value.__cause__, TimeoutError)
    assert site.client.get("x").status().state == "failed"


@pytest.mark.parametrize("error", [SystemExit(3), asyncio.CancelledError()], ids=repr)
def test_no_exception_escapes_into_the_worker(error):
    @agent
    async def main():
        raise error

    with pytest.raises(hibernate.AgentFailed, match=type(error).__name__):
        run(main)


def test_starting_an_id_again_gives_the_same_agent(any_site):
    runs = []

    @agent
    async def echo(value):
        runs.append(value)
        return value

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: any_site.client.start(echo, n, id="x", tags={"team": "a"}), [9] * 4))
    assert [run(echo, 9, id="x"), run(echo, 9, id="x")] == runs * 2 == [9, 9]
    assert [
        case.id for case in any_site.client.list(tags={"team": "a"}, agent="echo", state="completed")
    ] == ["x"]
    assert any_site.client.list(tags={"team": "b"}) == []
    with pytest.raises(hibernate.WrongState, match="belongs to a `echo` agent"):
        any_site.client.start(collect, 1, id="x")


def test_run_works_inside_a_running_loop():
    @agent
    async def main():
        return 1

    async def notebook():
        return run(main)

    assert asyncio.run(notebook()) == 1


def test_resources_are_made_once_saved_by_name_and_cleaned_up():
    events = []

    @resource
    def database():
        events.append("open")
        yield (connection := sqlite3.connect(":memory:", check_same_thread=False))
        connection.close()
        events.append("close")

    @resource
    async def cache():
        yield {"hits": 0}
        events.append("async close")

    @tool(effect="read")
    def query(db):
        return db is database()

    @agent
    async def main():
        held = {"db": database(), "cache": await cache()}
        await sleep(0.05)
        rows = held["db"].execute("select ?", [await sleep(0.05)]).fetchall()
        return rows, await query(held["db"]), held["cache"] is await cache()

    assert run(main) == ([(None,)], True, True)
    assert events == ["open", "async close", "close"]


def test_a_resource_is_made_again_for_the_worker_that_wakes_the_agent(site):
    made = []

    @resource
    async def client():
        made.append(asyncio.Lock())
        return made[-1]

    @tool
    def pay():
        raise TimeoutError

    @agent
    async def main():
        held = await client()
        await pay()
        return made.index(held)

    with pytest.raises(hibernate.NeedsAttention):
        run(main, id="x")
    case = site.client.get("x")
    case.resolve(case.status().pending_calls[0].id, result=None)
    assert run(main, id="x") == 1


def test_the_store_catches_up_with_a_busy_agent_and_keeps_milestones(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_FLUSH_SECONDS", "0.1")

    @tool(effect="read")
    async def watch(note):
        while not (record := read_record(load_settings(), "x"))["pending_calls"]:
            await asyncio.sleep(0.05)
        return record

    @agent
    async def main():
        await checkpoint(milestone="planned")
        for _ in range(10):
            await sleep(0.01)
        return await watch("hello")

    record = run(main, id="x")
    assert (record["milestones"], record["pending_calls"][0]["arguments"]) == (["planned"], {"note": "hello"})


def rebuilds_over_ten_sleeps(run):
    seen = []

    @agent
    async def main():
        state = []
        seen.append(state)
        for _ in range(10):
            await sleep(0.02)
            seen.append(state)

    run(main)
    return len({id(state) for state in seen}) - 1


@pytest.mark.parametrize(("linger", "is_dropped"), [("0", True), ("600", False)])
def test_the_linger_time_decides_whether_a_short_wait_drops_the_agent(monkeypatch, linger, is_dropped):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", linger)
    assert bool(rebuilds_over_ten_sleeps(run)) == is_dropped


def test_with_no_linger_time_every_wait_drops_the_agent(hibernate_env):
    """On the real clock, a short sleep may be over before the agent has been saved."""
    assert rebuilds_over_ten_sleeps(lambda main: hibernate_env.client.start(main).result()) == 10
