"""Boundaries that race keep asyncio's order, and a `receive` that loses leaves its signal in the inbox."""

import asyncio

import pytest

import hibernate
from hibernate import agent, receive
from hibernate.runtime.driver import Driver
from hibernate.testing.worker import attending
from support.tree_tools import echo


async def race(turns):
    """Cancels a `receive` so many turns after its rival has ended, and gives the signal however it comes."""
    rival, message = asyncio.create_task(receive("rival")), asyncio.create_task(receive("message"))
    await asyncio.wait([rival, message], return_when=asyncio.FIRST_COMPLETED)
    for _ in range(turns):
        await asyncio.sleep(0)
    if message.cancel():
        await echo(None)
        assert message.cancelled()
        return await receive("message", timeout=5)
    await rival
    return message.result()


@agent
async def races(count):
    await receive("start")
    return [await race(turns) for turns in range(count)]


def send_all(case, count):
    for number in range(count):
        case.signal("rival")
        case.signal("message", number)
    case.signal("start")


@pytest.mark.parametrize("dies_after", [None, *range(2, 8)])
def test_no_signal_is_lost_or_given_twice(hibernate_env, monkeypatch, dies_after):
    perform, ended = Driver._perform, []

    async def perform_and_die(self, pending):
        ended.append(outcome := await perform(self, pending))
        if len(ended) == dies_after:
            await attending.get().die()
        return outcome

    monkeypatch.setattr(Driver, "_perform", perform_and_die)
    send_all(case := hibernate_env.client.start(races, 6), 6)
    assert case.result() == list(range(6))


@pytest.mark.quick
def test_nor_on_a_real_redis(site):
    send_all(site.client.start(races, 12, id="x"), 12)
    assert hibernate.run(races, 12, id="x") == list(range(12))


@pytest.mark.quick
def test_gathered_effects_begin_in_the_order_of_their_calls(site):
    begun = []

    @hibernate.tool
    async def post(number):
        begun.append(number)

    @agent
    async def main():
        await asyncio.gather(*map(post, range(20)))

    hibernate.run(main)
    assert begun == list(range(20))
