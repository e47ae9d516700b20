"""An agent that only waits takes none of a worker's places, even if it has to stay in memory."""

import pytest

APP = """
SHARED = asyncio.Lock()

@hibernate.agent
async def child(number):
    return number

async def through(guard, number):
    async with guard:
        return await (await hibernate.spawn(child, number)).result()

@hibernate.agent
async def semaphore():
    limit = asyncio.Semaphore(1)
    return sum(await asyncio.gather(*(through(limit, number) for number in range(3))))

@hibernate.agent
async def shared_lock():
    return sum(await asyncio.gather(*(through(SHARED, number) for number in range(3))))

@hibernate.agent
async def queue():
    results = asyncio.Queue()

    async def produce():
        results.put_nowait(await through(asyncio.Lock(), 3))

    return (await asyncio.gather(produce(), results.get()))[1]

@hibernate.agent
async def future():
    done = asyncio.get_running_loop().create_future()

    async def produce():
        done.set_result(await asyncio.shield(through(asyncio.Lock(), 3)))

    return (await asyncio.gather(produce(), done))[1]

@hibernate.agent
async def polling():
    task = asyncio.create_task(through(asyncio.Lock(), 3))
    while not task.done():
        await asyncio.sleep(0.2)
    return task.result()
"""


@pytest.mark.parametrize("parent", ["semaphore", "shared_lock", "queue", "future", "polling"])
def test_parents_that_wait_in_memory_let_their_children_run(site, parent):
    site.write(APP)
    parents = [site.client.start(parent) for _ in range(2)]
    site.worker("--concurrency", "2")
    assert [one.result(timeout=60) for one in parents] == [3, 3]
