"""An application that uses every kind of task, lock and generator, and holds no nested function."""

WAREHOUSE = """
import contextlib, contextvars, sys, uuid
from hibernate import agent, receive, tool

PICKER = contextvars.ContextVar("picker")

@tool
async def ship(item):
    log(f"shipped {item}")
    await asyncio.sleep(0.02)

@ship.reconcile
def was_shipped(key, item):
    return None if f"shipped {item}" in logged() else hibernate.NOT_DONE

class Floor:
    def __init__(self):
        self.queue, self.docks, self.open = asyncio.Queue(2), asyncio.Semaphore(2), asyncio.Event()
        self.change, self.shipped = asyncio.Condition(), []

    @contextlib.asynccontextmanager
    async def dock(self):
        async with self.docks:
            yield

    async def pick(self, name):
        PICKER.set(name)
        await self.open.wait()
        while True:
            item = await self.queue.get()
            async with self.dock():
                await asyncio.wait_for(asyncio.shield(ship(item)), 3600)
            assert PICKER.get() == name
            async with self.change:
                self.shipped.append(item)
                self.change.notify_all()
            self.queue.task_done()

    async def count_to(self, count):
        async with self.change:
            while len(self.shipped) < count:
                await self.change.wait()

@contextlib.contextmanager
def shift():
    yield
    log("shift ended")

def items_of(order, count):
    for number in range(count):
        yield f"{order}.{number}"

async def orders():
    while (order := await receive("order")) is not None:
        yield order

async def take_orders(floor, count):
    async for order in orders():
        for item in items_of(order, count):
            await floor.queue.put(item)
            floor.open.set()
    await floor.queue.join()

@agent
async def warehouse(orders, count):
    floor, nap = Floor(), asyncio.create_task(asyncio.sleep(86400))
    with shift():
        async with asyncio.timeout(3600), asyncio.TaskGroup() as group:
            pickers = [group.create_task(floor.pick(name)) for name in "abc"]
            await asyncio.gather(take_orders(floor, count), floor.count_to(orders * count))
            for picker in pickers:
                picker.cancel()
    return sorted(floor.shipped), nap.done()
"""


def items(orders, count):
    return sorted(f"{order}.{number}" for order in range(orders) for number in range(count))
