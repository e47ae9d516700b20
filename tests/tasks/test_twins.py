"""The twins of asyncio's functions do what those do."""

import asyncio

import pytest

import hibernate


async def wait_briefly(condition):
    async with condition:
        await asyncio.wait_for(condition.wait(), 0.001)


def test_a_condition_of_another_loop_is_refused(hibernate_env):
    global shared
    shared = asyncio.Condition()
    with pytest.raises(TimeoutError):
        asyncio.run(wait_briefly(shared))

    @hibernate.agent
    async def main():
        try:
            await wait_briefly(shared)
        except RuntimeError as error:
            return str(error)

    assert "bound to a different event loop" in hibernate_env.client.start(main).result()
