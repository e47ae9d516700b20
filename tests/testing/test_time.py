import asyncio
import functools
import random
import time
from datetime import UTC, datetime, timedelta

import pytest

import hibernate
from hibernate import Cron, agent, now, tool

DAY = timedelta(days=1)


@tool(effect="read")
async def stamp(label=None):
    return now()


@agent
async def napper(naps):
    woke = []
    for seconds in naps:
        await hibernate.sleep(seconds)
        woke.append(await stamp(seconds))
    return woke


@agent
async def listener(timeout=None):
    try:
        return await hibernate.receive("go", timeout=timeout)
    except TimeoutError:
        return now()


def test_nothing_runs_and_no_time_passes_until_asked(hibernate_env):
    start, handle = hibernate_env.now, hibernate_env.client.start(napper, [60])
    assert handle.status().state == "ready"
    hibernate_env.run_until_idle()
    assert (handle.status().state, handle.status().wake_at) == ("hibernated", start + timedelta(minutes=1))
    assert hibernate_env.now == now() == start


def test_a_timer_fires_at_its_millisecond(hibernate_env):
    handle = hibernate_env.client.start(napper, [DAY])
    hibernate_env.advance(DAY - timedelta(milliseconds=1))
    assert handle.status().state == "hibernated"
    hibernate_env.advance(0.001)
    assert handle.status().state == "completed"


@pytest.mark.parametrize("seed", range(3))
def test_timers_fire_in_order_however_the_time_is_cut_up(hibernate_env, seed):
    chance, start, seen = random.Random(seed), hibernate_env.now, []
    hibernate_env.mock(stamp, lambda label: seen.append(now()))
    plans = [[chance.choice([0, 0.25, 1, 59, 86400, 10**6]) for _ in range(5)] for _ in range(4)]
    for plan in plans:
        hibernate_env.client.start(napper, plan)
    due = sorted(start + timedelta(seconds=sum(plan[: n + 1])) for plan in plans for n in range(5))
    while len(seen) < len(due):
        hibernate_env.advance(chance.choice([0.1, 60, 86400, 10**6]))
        assert seen == [moment for moment in due if moment <= hibernate_env.now]


def test_cron_keeps_its_local_hour_across_a_clock_change(hibernate_env):
    @agent
    async def daily():
        woke = []
        for _ in range(3):
            await hibernate.sleep_until(Cron("0 9 * * *", "Europe/London"))
            woke.append((now().day, now().hour))
        return woke

    hibernate_env.advance(datetime(2099, 3, 27, 12, tzinfo=UTC))
    handle = hibernate_env.client.start(daily)
    hibernate_env.advance(3 * DAY)
    assert handle.result(timeout=0) == [(28, 9), (29, 8), (30, 8)]


def test_a_receive_times_out_unless_its_signal_came(hibernate_env):
    start = hibernate_env.now
    answered, ignored = (hibernate_env.client.start(listener, 14 * DAY) for _ in range(2))
    hibernate_env.advance(13 * DAY)
    answered.signal("go", "yes")
    hibernate_env.advance(30 * DAY)
    assert (answered.result(0), ignored.result(0)) == ("yes", start + 14 * DAY)


def test_a_pause_holds_a_timer_until_it_ends(hibernate_env):
    start, handle = hibernate_env.now, hibernate_env.client.start(napper, [60])
    hibernate_env.run_until_idle()
    handle.pause(until=now() + DAY)
    hibernate_env.advance(3600)
    assert handle.status().state == "paused"
    assert handle.result() == [start + DAY]


def test_wake_and_cancel_take_no_time(hibernate_env):
    start = hibernate_env.now
    woken, cancelled = (hibernate_env.client.start(napper, [DAY]) for _ in range(2))
    hibernate_env.run_until_idle()
    woken.wake()
    cancelled.cancel()
    hibernate_env.run_until_idle()
    assert (woken.result(0), cancelled.status().state) == ([start], "cancelled")


def test_a_nightly_rule_holds_agents_until_morning_or_until_it_is_removed(hibernate_env):
    hibernate_env.advance(datetime(2099, 1, 1, 21, tzinfo=UTC))
    rule = hibernate_env.client.add_nightly("22:00-06:00", tz="UTC", spread=0)
    handle = hibernate_env.client.start(napper, [7200, 18 * 3600])
    hibernate_env.advance(datetime(2099, 1, 3, 1, tzinfo=UTC))
    assert handle.status().reason.startswith("Nightly")
    hibernate_env.client.remove_nightly(rule.id)
    hibernate_env.run_until_idle()
    assert handle.result(0) == [datetime(2099, 1, 2, 6, tzinfo=UTC), datetime(2099, 1, 3, 1, tzinfo=UTC)]


@pytest.mark.parametrize("years", [0, 1, 99])
def test_back_off_passes_on_the_clock_and_other_timers_fire_meanwhile(hibernate_env, years):
    hibernate_env.advance(365 * years * DAY)
    attempts = []

    @tool(effect="read", retries=11)
    def flaky():
        attempts.append(now())
        return 1 / (len(attempts) == 12)

    @agent
    async def persistent():
        return await flaky()

    start = hibernate_env.now
    handle, other = hibernate_env.client.start(persistent), hibernate_env.client.start(napper, [7])
    hibernate_env.run_until_idle()
    assert (handle.result(0), other.result(0)) == (1, [start + timedelta(seconds=7)])
    for number in range(11):
        longest = timedelta(milliseconds=min(200 * 2**number, 30_000))  # In floats, 0.75 * 0.2 > 0.15.
        waited = attempts[number + 1] - attempts[number]
        assert 0.75 * longest <= waited <= longest + timedelta(milliseconds=1)


def test_asyncio_sleep_is_skipped_and_a_tools_timeout_still_holds(hibernate_env):
    @tool(effect="read", timeout=3600)
    async def slow(seconds):
        await (asyncio.sleep(seconds) if seconds else asyncio.Event().wait())

    @agent
    async def patient(seconds):
        start = now()
        try:
            await slow(seconds)
        except TimeoutError:
            return "timed out", (now() - start).total_seconds()
        return "done", (now() - start).total_seconds()

    handles = [hibernate_env.client.start(patient, seconds) for seconds in (0.1, 3599, 3601, None)]
    hibernate_env.run_until_idle()
    assert [handle.result(0) for handle in handles] == [("done", 0.1), ("done", 3599)] + [
        ("timed out", 3600)
    ] * 2


@pytest.mark.parametrize("sleep", ["thread", "to_thread", "httpx"])
def test_real_work_is_waited_for_and_takes_no_virtual_time(hibernate_env, sleep):
    @tool(effect="read", timeout=60)
    def thread():
        time.sleep(0.1)

    @tool(effect="read", timeout=60)
    async def to_thread():
        await asyncio.to_thread(time.sleep, 0.1)

    @tool(effect="read", timeout=60)
    async def httpx():
        import httpx

        async def answer(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            reply = b"HTTP/1.1 204 No Content\r\n\r\n"
            await asyncio.to_thread(time.sleep, 0.1)
            writer.write(reply)
            writer.close()

        server = await asyncio.start_server(answer, "127.0.0.1", 0)
        async with server, httpx.AsyncClient(trust_env=False) as client:
            (await client.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")).raise_for_status()

    tools = {"thread": thread, "to_thread": to_thread, "httpx": httpx}

    @agent
    async def worker(name):
        await tools[name]()
        return now()

    start = hibernate_env.now
    assert hibernate_env.client.start(worker, sleep).result() == start


@pytest.mark.parametrize("is_async", [False, True])
def test_a_thread_that_timed_out_may_still_land_so_its_call_is_not_repeated(hibernate_env, is_async):
    landed = {}

    @tool(timeout=0.05)
    def late():
        time.sleep(0.4)
        landed[hibernate.current_call().key] = hibernate.current_call().attempt

    late.reconcile(lambda key: landed.get(key, hibernate.NOT_DONE))
    if is_async:
        hibernate_env.mock(late, functools.partial(asyncio.to_thread, late.function))

    @agent
    async def waits_for_late():
        return await late()

    assert hibernate_env.client.start(waits_for_late).result() == 1


def test_result_advances_only_as_far_as_it_must(hibernate_env):
    start, handle = hibernate_env.now, hibernate_env.client.start(napper, [DAY])
    hibernate_env.client.start(napper, [2 * DAY])
    with pytest.raises(hibernate.ResultTimeout, match="hibernated at test_time"):
        handle.result(timeout=3600)
    assert hibernate_env.now == start + timedelta(hours=1)
    assert handle.result() == [start + DAY] == [hibernate_env.now]


def test_waiting_for_an_agent_that_nothing_will_wake_says_so(hibernate_env):
    handle = hibernate_env.client.start(listener)
    with pytest.raises(hibernate.ResultTimeout, match=r"waiting for 'go'\. Nothing in this test is due"):
        handle.result()
    with pytest.raises(hibernate.ResultTimeout, match="follow=False"):
        list(handle.events())


def test_following_events_runs_the_agent_from_one_to_the_next(hibernate_env):
    @agent
    async def talker():
        for day in range(3):
            hibernate.emit("day", day)
            await hibernate.sleep(DAY)

    start, handle = hibernate_env.now, hibernate_env.client.start(talker)
    assert [(event.value, now() - start) for event in handle.events()] == [(n, n * DAY) for n in range(3)]
    assert handle.status().state == "completed"


def test_children_run_too_whatever_their_queue(hibernate_env):
    @agent
    async def parent():
        children = [await hibernate.spawn(napper, [n * DAY], queue=f"q{n}") for n in (2, 1)]
        return [await child.result() for child in children], now()

    start, handle = hibernate_env.now, hibernate_env.client.start(parent, queue="parents")
    hibernate_env.advance(2 * DAY)
    assert handle.result(0) == ([[start + 2 * DAY], [start + DAY]], start + 2 * DAY)
