import asyncio
import contextlib
import sqlite3
import threading
from datetime import timedelta

import pytest

import hibernate
from hibernate import UnsaveableState, agent, now, tool
from support.library import in_library


@tool(effect="read")
async def echo(value=None):
    return value


@tool
def effect(value=None):
    return value


class Counting:
    """Knows how often it has been through bytes."""

    loads = 0

    def __reduce__(self):
        return Counting, (), {"loads": self.loads + 1}


class Moody:
    """Loads at first, which is when saving tries a type out."""

    def __init__(self):
        self.is_broken = False

    def __setstate__(self, state):
        if state["is_broken"]:
            raise ValueError("not today")
        vars(self).update(state)


BOUNDARIES = {
    "read": echo,
    "once": effect,
    "checkpoint": hibernate.checkpoint,
    "no sleep": lambda: hibernate.sleep(0),
    "sleep": lambda: hibernate.sleep(60),
    "buffered signal": lambda: hibernate.receive("sent"),
}


@pytest.mark.parametrize("kind", BOUNDARIES)
def test_every_boundary_goes_on_from_bytes_once(hibernate_env, kind):
    @agent
    async def counter():
        thing, seen = Counting(), []
        for _ in range(3):
            await BOUNDARIES[kind]()
            seen.append(thing.loads)
        return seen

    handle = hibernate_env.client.start(counter)
    for _ in range(3):
        handle.signal("sent")
    assert handle.result() == [1, 2, 3]


@pytest.mark.parametrize("kind", BOUNDARIES)
def test_unsaveable_state_fails_the_test_with_its_name(hibernate_env, kind):
    @agent
    async def locker():
        guard = threading.Lock()
        await BOUNDARIES[kind]()
        return guard.locked()

    handle = hibernate_env.client.start(locker)
    with pytest.raises(UnsaveableState, match=r"`locker`.*`guard` \(_thread.lock\).*test_state.py:\d+"):
        hibernate_env.run_until_idle()
    with pytest.raises(hibernate.AgentFailed, match="`guard`"):
        handle.result()


@pytest.mark.parametrize("kind", BOUNDARIES)
def test_state_that_does_not_load_fails_the_test_with_its_name(hibernate_env, kind):
    @agent
    async def holder():
        unneeded, innocent, cart = threading.Lock(), [1], Moody()  # noqa: F841
        await hibernate.checkpoint()
        cart.is_broken = True
        await BOUNDARIES[kind]()
        return innocent, cart

    hibernate_env.client.start(holder).signal("sent")
    with pytest.raises(
        UnsaveableState, match=r"`cart` \(.*Moody\) at test_state.py:\d+ .* not load.*not today"
    ):
        hibernate_env.run_until_idle()


def test_an_effect_whose_result_cannot_be_saved_fails_the_test(hibernate_env):
    @agent
    async def opener():
        await effect()

    hibernate_env.mock(effect, threading.Lock)
    hibernate_env.client.start(opener)
    with pytest.raises(UnsaveableState, match="The result of `effect`"):
        hibernate_env.run_until_idle()


def test_an_ordinary_failure_is_left_for_the_test_to_look_at(hibernate_env):
    @agent
    async def failing():
        await echo()
        raise KeyError("x")

    handle = hibernate_env.client.start(failing)
    hibernate_env.run_until_idle()
    with pytest.raises(hibernate.AgentFailed, match="KeyError"):
        handle.result()


def test_resources_history_and_artifacts_work(hibernate_env):
    @hibernate.resource
    def database():
        return sqlite3.connect(":memory:")

    @hibernate.resource
    async def pool():
        async def keep_alive():
            while True:
                await asyncio.sleep(3600)

        await asyncio.sleep(0.01)
        task = asyncio.create_task(keep_alive())
        yield ["connection"]
        task.cancel()

    @agent
    async def keeper():
        db, connections = database(), await pool()
        history, blob = hibernate.History(), hibernate.Artifact(b"x" * 10**6)
        for day in range(3):
            history.extend([day] * 50)
            await hibernate.sleep(86400)
        return db.execute("select 1").fetchone(), connections, await history.load(-1), len(await blob.load())

    handle = hibernate_env.client.start(keeper)
    for _ in range(3):
        hibernate_env.advance(86400)
    assert handle.status().state == "completed"
    assert handle.result() == ((1,), ["connection"], [2], 10**6)


def test_foreign_frames_are_not_replayed_at_each_call(hibernate_env):
    steps = []

    async def framework():
        for n in range(100):
            steps.append(n)
            yield sum(await asyncio.gather(echo(n), effect(n)))

    @agent
    async def framed():
        return sum([n async for n in framework()])

    assert hibernate_env.client.start(framed).result() == 9900
    assert steps == list(range(100))


def test_foreign_frames_that_sleep_are_replayed_at_every_wake(hibernate_env):
    entered = []

    @in_library
    async def framework():
        entered.append(now())
        for day in range(30):
            await hibernate.sleep(86400)
            await effect(day)
        return await hibernate.receive("go")

    @agent
    async def framed():
        answer, thing = await framework(), Counting()
        await hibernate.sleep(60)
        return answer, thing.loads

    start, handle = now(), hibernate_env.client.start(framed)
    hibernate_env.advance(timedelta(days=20))
    assert (handle.status().state, handle.status().wake_at) == ("hibernated", start + timedelta(days=21))
    handle.pause()
    hibernate_env.run_until_idle()
    assert handle.status().state == "paused"
    handle.resume()
    hibernate_env.advance(timedelta(days=10))
    handle.signal("go", "yes")
    assert (handle.result(), now()) == (("yes", 1), start + timedelta(days=30, minutes=1))
    assert len(entered) > 30 and set(entered) == {start}


def test_a_replay_waits_again_for_the_asyncio_timer_that_ended_a_wait(hibernate_env):
    async def helper():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hibernate.receive("never"), 3600)
        await hibernate.sleep(86400)
        return await effect("done")

    @agent
    async def replayed():
        return await helper()

    assert hibernate_env.client.start(replayed).result() == "done"


def test_parallel_waits_each_end_at_their_own_time(hibernate_env):
    async def branch(gate, days):
        async with gate:
            await hibernate.sleep(timedelta(days=days))
            return await effect(days), await clock()

    @tool(effect="read")
    async def clock():
        return now()

    @agent
    async def forked(width):
        gate = asyncio.Semaphore(width)
        return await asyncio.gather(*(branch(gate, days) for days in (3, 1, 2)))

    start, handles = now(), [hibernate_env.client.start(forked, width) for width in (3, 1)]
    hibernate_env.run_until_idle()
    assert now() == start
    hibernate_env.advance(timedelta(days=6))
    days = [[(at - start) / timedelta(days=1) for _, at in handle.result(0)] for handle in handles]
    assert days == [[3, 1, 2], [3, 4, 6]]


def test_an_agent_that_asyncio_keeps_in_memory_is_idle_and_hears_signals(hibernate_env):
    @agent
    async def pinned():
        try:
            async with asyncio.timeout(14 * 86400):
                return await hibernate.receive("go")
        except TimeoutError:
            return now()

    start, (answered, ignored) = now(), [hibernate_env.client.start(pinned) for _ in range(2)]
    hibernate_env.advance(timedelta(days=7))
    assert (answered.status().state, now()) == ("hibernated", start + timedelta(days=7))
    answered.signal("go", "yes")
    assert (answered.result(0), ignored.result()) == ("yes", start + timedelta(days=14))


def test_a_crash_shows_that_a_replay_drifts(hibernate_env):
    numbers = iter(range(10))

    @in_library
    async def helper():
        return await effect(next(numbers)), await echo()

    @agent
    async def drifter():
        return await helper()

    hibernate_env.crash(echo)
    handle = hibernate_env.client.start(drifter)
    hibernate_env.run_until_idle()
    assert handle.status().reason.startswith("drifted")


def test_unsaveable_state_fails_the_test_even_if_the_agent_catches_the_error(hibernate_env):
    @hibernate.agent
    async def main():
        lock = threading.Lock()
        with contextlib.suppress(Exception):
            await hibernate.checkpoint()
        return lock.locked()

    hibernate_env.client.start(main)
    with pytest.raises(hibernate.UnsaveableState, match="`lock`"):
        hibernate_env.run_until_idle()


def test_old_checkpoints_are_collected(hibernate_env):
    @hibernate.tool(effect="read")
    async def look(): ...

    @hibernate.agent
    async def main():
        while True:
            await look()
            await hibernate.sleep(3600)

    case = hibernate_env.client.start(main)
    hibernate_env.advance(50 * 3600)
    assert len(case.checkpoints()) <= 30


def test_the_clock_moves_for_a_resource_that_is_opening_but_not_for_what_it_leaves_running(hibernate_env):
    async def keep_alive():
        while True:
            await asyncio.sleep(1)

    @hibernate.resource
    async def slow_connection():
        await asyncio.sleep(60)
        yield (pings := asyncio.create_task(keep_alive())).get_name()
        pings.cancel()

    @hibernate.agent
    async def connects():
        await slow_connection()
        await hibernate.receive("never")

    began, case = hibernate_env.now, hibernate_env.client.start(connects)
    hibernate_env.run_until_idle()
    assert (case.status().waiting_for, (hibernate_env.now - began).seconds) == (["never"], 60)
