import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

import hibernate
from hibernate import BadArgument, WrongState, agent, tool
from hibernate.testing import Environment, NeverIdle


@tool(effect="read")
async def ping():
    pass


class One:
    @tool
    def twin(self):
        pass


class Other:
    @tool
    def twin(self):
        pass


@agent
async def pinger():
    return await ping()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda env: env.mock("pingg", print), "no tool called 'pingg'. Did you mean 'ping'"),
        (lambda env: env.crash("zzzzzz"), "Import the module"),
        (lambda env: env.mock("twin", print), "More than one tool.*One.twin.*Other.twin"),
        (lambda env: env.mock(pinger, print), "`pinger` is not a tool"),
        (lambda env: env.mock(ping, "pong"), "For a fixed result"),
        (lambda env: env.mock(ping, ping), "plain or async function"),
        (lambda env: env.mock(ping, print, reconcile=1), "plain or async function"),
        (lambda env: env.crash(ping, when="during"), '"before" or "after", not \'during\''),
        (lambda env: env.advance(-1), "cannot go back"),
        (lambda env: env.advance(timedelta(seconds=-1)), "cannot go back"),
        (lambda env: env.advance(datetime(2000, 1, 1, tzinfo=UTC)), "cannot go back"),
        (lambda env: env.advance(datetime(2099, 1, 1)), "zone|aware"),
        (lambda env: env.advance("1d"), "timedelta or a number"),
        (lambda env: env.advance(float("nan")), "timedelta or a number"),
        (lambda env: env.advance(float("inf")), "up to 100 years"),
    ],
)
def test_bad_input_names_the_cause_and_changes_nothing(hibernate_env, misuse, message):
    before = hibernate_env.now, ping.function
    with pytest.raises(BadArgument, match=message):
        misuse(hibernate_env)
    assert (hibernate_env.now, ping.function) == before


def test_an_agent_that_is_not_imported_is_reported(hibernate_env):
    hibernate_env.client.start("nobody")
    with pytest.raises(hibernate.HibernateError, match="knows an agent named 'nobody'"):
        hibernate_env.advance(timedelta(weeks=3))


async def spin():
    while True:
        pass


async def hang():
    await asyncio.Event().wait()


async def yield_for_ever():
    while True:
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("step", "hint"),
    [
        (ping, r"at test_misuse.py:\d+"),
        (lambda: asyncio.sleep(1), ""),
        (lambda: hibernate.sleep(1), r"at test_misuse.py:\d+"),
        (yield_for_ever, ""),
        (spin, r"The code is at test_misuse.py:\d+"),
        (tool(hang), "calling `hang`"),
    ],
)
def test_an_agent_that_never_ends_fails_the_test_and_leaves_nothing_running(step, hint):
    @agent
    async def endless():
        while True:
            await step()

    threads = set(threading.enumerate())
    with Environment() as env:
        assert env.client.start(pinger).result() is None
        env.timeout = 0.5
        with pytest.raises(NeverIdle, match=f"after 0.5 s of real time: `endless` \\('e'\\).*{hint}"):
            env.client.start(endless, id="e").result()
    assert set(threading.enumerate()) <= threads


def test_a_tool_cannot_run_the_agents_but_can_wait_for_one(hibernate_env):
    @tool(effect="read")
    def delegate():
        with pytest.raises(WrongState, match="not from an agent or a tool"):
            hibernate_env.run_until_idle()
        return hibernate.Client().start(pinger).result(), "waited"

    @agent
    async def boss():
        return await delegate()

    assert hibernate_env.client.start(boss).result() == (None, "waited")


def test_a_closed_environment_says_so():
    with Environment() as env:
        cached = hibernate.Client()
        handle = cached.start(pinger)
    misuses = env.run_until_idle, lambda: env.mock(ping, print), lambda: cached.start(pinger), handle.result
    for misuse in misuses:
        with pytest.raises(WrongState, match="closed"):
            misuse()
