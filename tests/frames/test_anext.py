"""`anext(it, default)` where it is not rewritten, so that the built-in itself drives our steps."""

import asyncio

import pytest

import hibernate


class Pages:
    @hibernate.resumable
    async def __anext__(self):
        await hibernate.sleep(60)
        raise StopAsyncIteration


class Messages:
    def __anext__(self):
        return hibernate.receive("message")


async def plain_helper():
    return await anext(Pages(), "end")


@hibernate.agent
async def reads_streams():
    return await asyncio.gather(plain_helper(), anext(Messages(), None))


def test_it_suspends_under_the_journal(hibernate_env):
    case = hibernate_env.client.start(reads_streams)
    hibernate_env.advance(3600)
    case.signal("message", "hello")
    assert case.result() == ["end", "hello"]


@hibernate.resumable
async def pauses():
    await asyncio.sleep(0)


def test_a_call_is_still_awaited_only_once():
    async def wait_for(call):
        await call

    async def twice():
        call = pauses()
        first, second = await asyncio.gather(wait_for(call), wait_for(call), return_exceptions=True)
        assert first is None and "cannot reuse" in str(second)
        await (call := pauses())
        with pytest.raises(RuntimeError, match="cannot reuse"):
            await call

    asyncio.run(twice())
