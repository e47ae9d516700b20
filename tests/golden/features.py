"""Agents that use what came with format 2. Their stored state refers to this code, so only add to it.

Only `in_callback` holds bytecode, so the others wake on any version of Python.
"""

import asyncio
import collections
import contextlib
import contextvars
import dataclasses
import decimal
import enum
import os
import time
from datetime import timedelta

import numpy
import pydantic

import hibernate

NEVER = timedelta(days=99 * 365)
SOON = 45  # Seconds. These are stored unexpired, and have passed when a test wakes them.


def log(text):
    with open("ledger", "a") as file:
        print(text, file=file)


def is_being_made():
    return os.path.exists("making")


def page(handle, status):
    log(f"paged {handle.id}")


@hibernate.tool
def pay(what):
    log(f"paid {what}")
    return what


@hibernate.agent
async def echo(*args, **kwargs):
    return args, kwargs


@hibernate.agent
async def holds(value):
    await hibernate.receive("go")
    return value


# Requests, published values, restarts and reused ids


class Amount(pydantic.BaseModel):
    cents: int


@hibernate.agent
async def till():
    total, held = 0, await hibernate.receive_request("total")
    while (request := await hibernate.receive_request("add", model=Amount)).value.cents:
        if request.value.cents < 0:
            await request.fail(ValueError("Only add."))
            continue
        total += request.value.cents
        hibernate.publish(total=total, owner="ada@example.com")
        await request.reply(total)
    await request.reply(None)
    await held.reply(total)


@hibernate.agent
async def first_life():
    hibernate.publish(life=1)
    await pay("first life")
    await hibernate.restart(second_life, "carried")


@hibernate.agent
async def second_life(value):
    return value, await hibernate.receive("go"), await pay("second life")


# Calls that wait: for a retry, a limit or an approval


@hibernate.tool(retries=hibernate.Retry(3))
def ship():
    call = hibernate.current_call()
    if is_being_made():
        call.save_progress(call.key)
        raise hibernate.RetryAfter(SOON)
    return call.attempt, call.progress == call.key


@hibernate.agent
async def shipper():
    return await ship()


def tenant_of(tenant):
    return tenant


@hibernate.tool(effect="idempotent", limit=hibernate.Limit("desk", concurrent=1, key=tenant_of))
def serve(tenant, name):
    """The worker is killed in this, after its first inner effect."""
    first = pay.call_sync(f"{name} first")
    while is_being_made():
        time.sleep(0.1)
    return first, pay.call_sync(f"{name} second")


@hibernate.agent
async def customer(name):
    return await serve("acme", name)


@hibernate.tool(effect="idempotent")
def tell(request):
    log(f"told {request.agent_id} {request.reminder}")


@hibernate.tool(approval=hibernate.Approval(timeout=NEVER, remind=NEVER / 1.01, notify=tell))
def refund(cents):
    return cents


@hibernate.tool(approval=hibernate.Approval(timeout=SOON, notify=tell))
def hurried_refund(cents):
    return cents


@hibernate.agent
async def refunder(is_hurried):
    try:
        return await (hurried_refund if is_hurried else refund)(4900)
    except hibernate.Denied as denial:
        return denial.by


# Repairs


@hibernate.agent
async def asks_a_person():
    return await hibernate.escalate("Which account?")


@hibernate.tool
def wire():
    if is_being_made():
        raise KeyError("reply")
    log("wired")
    return "wired"


@hibernate.agent
async def wirer():
    return await asyncio.gather(pay("fee"), wire())


@hibernate.agent
async def traveller():
    await hibernate.checkpoint(milestone="start")
    return await pay(await hibernate.receive("city")), await hibernate.receive("go")


@hibernate.tool(effect="idempotent")
def stamp(number):
    return number


@hibernate.agent
async def clerk():
    """Its trail is long enough for a tally."""
    for number in range(150):
        await stamp(number)
    await hibernate.receive("go")
    return await hibernate.briefing(2000, count=len)


@hibernate.agent
async def reader(*names):
    return [await hibernate.receive(name) for name in names]


# Tasks and generators


async def take_turn(name, lock, order):
    async with lock:
        order.append(name)


async def consume(queue):
    return [await queue.get(), await queue.get()]


async def until_notified(condition, order):
    async with condition:
        await condition.wait_for(order.__len__)
    return "notified"


async def fail():
    raise LookupError("early")


def note_end(task):
    log(f"ended {task.get_name()}")


def squares():
    yield from [0, 1]
    for number in range(2, 5):
        yield number * number


async def payments():
    try:
        for name in "xy":
            yield await pay(name)
    finally:
        log("closed payments")


@contextlib.contextmanager
def noting(name):
    yield name
    log(f"left {name}")


@contextlib.asynccontextmanager
async def paying(name):
    yield name
    await pay(name)


@hibernate.agent
async def tree():
    lock, semaphore, event, condition = (
        asyncio.Lock(),
        asyncio.Semaphore(0),
        asyncio.Event(),
        asyncio.Condition(),
    )
    queue, full, order, numbers = asyncio.Queue(), asyncio.PriorityQueue(), [], squares()
    for number in (2, 1):
        full.put_nowait(number)
    failed, seen = asyncio.create_task(fail()), [next(numbers)]
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(noting("block"))
        await stack.enter_async_context(paying("exit"))
        stream = await stack.enter_async_context(contextlib.aclosing(payments()))
        seen.append(await anext(stream))
        async with asyncio.timeout(NEVER.total_seconds()), asyncio.TaskGroup() as group:
            async with lock:
                for name in "abc":
                    group.create_task(take_turn(name, lock, order))
                waits = [
                    group.create_task(consume(queue), name="consumer"),
                    group.create_task(event.wait()),
                    group.create_task(semaphore.acquire()),
                    group.create_task(until_notified(condition, order)),
                    group.create_task(full.join()),
                ]
                waits[0].add_done_callback(note_end)
                await hibernate.receive("go")
            event.set()
            semaphore.release()
            while not full.empty():
                await queue.put(await full.get())
                full.task_done()
            async with lock, condition:
                condition.notify_all()
        seen.append(await anext(stream))
    return order, [task.result() for task in waits], [*seen, *numbers], repr(failed.exception())


@contextlib.asynccontextmanager
async def slow(event, *, to_enter=False, to_leave=False):
    if to_enter:
        await event.wait()
    yield
    if to_leave:
        await event.wait()


async def slow_to_close(event):
    try:
        yield
    finally:
        await event.wait()


@contextlib.asynccontextmanager
async def around():
    yield


@around()
async def decorated(event):
    await event.wait()


async def enters(event):
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(slow(event, to_enter=True))


async def leaves(event):
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(slow(event, to_leave=True))


async def closes_stack(event):
    stack = contextlib.AsyncExitStack()
    await stack.enter_async_context(slow(event, to_leave=True))
    await stack.aclose()


async def closes(event):
    async with contextlib.aclosing(slow_to_close(event)) as stream:
        await anext(stream)


async def calls_later(event):
    call = asyncio.sleep(0)
    await event.wait()
    await call


async def takes_back(condition):
    async with condition:
        await condition.wait()


@hibernate.agent
async def in_twins():
    """Each of its tasks waits inside a function that stands for one of the standard library's."""
    event, condition, tasks = asyncio.Event(), asyncio.Condition(), []
    for helper in (decorated, enters, leaves, closes_stack, closes, calls_later):
        tasks.append(asyncio.create_task(helper(event)))
    tasks.append(asyncio.create_task(takes_back(condition)))
    await hibernate.checkpoint()
    async with condition:
        condition.notify()
        await hibernate.receive("go")
    event.set()
    return len(await asyncio.gather(*tasks))


@hibernate.agent
async def in_callback():
    """contextlib wraps a callback in a nested function."""
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(take_signal)
    return "called back"


async def take_signal():
    await hibernate.receive("go")


@hibernate.tool(effect="read")
def flaky():
    if is_being_made():
        raise ConnectionRefusedError
    return "mended"


async def uses_flaky():
    return await pay("before flaky"), await flaky()


@hibernate.agent
async def late_failure():
    """A call's error has ended its task, which a retry takes up again."""
    task = asyncio.create_task(uses_flaky())
    await hibernate.receive("go")
    return await task


async def one_of_many(number, event):
    await event.wait()
    return number


@hibernate.agent
async def crowd():
    """It has enough tasks for pages."""
    event = asyncio.Event()
    tasks = [asyncio.create_task(one_of_many(number, event)) for number in range(200)]
    await hibernate.checkpoint()
    await hibernate.receive("go")
    event.set()
    return await asyncio.gather(*tasks)


@hibernate.agent
async def napper():
    return await asyncio.gather(asyncio.sleep(SOON, "rested"), give_up())


async def give_up():
    try:
        return await asyncio.wait_for(hibernate.receive("never"), SOON)
    except TimeoutError:
        return "gave up"


PROCESS_LOCK = asyncio.Lock()


@hibernate.tool
def take(items):
    log("took")
    return items.pop()


@hibernate.agent
async def replayer():
    """A module's lock puts it on the journal, which has a time and a change to an argument."""
    async with PROCESS_LOCK:
        items, began = [1, 2], hibernate.now()
        taken, stamped = await take(items), await stamp(began)
        await hibernate.receive("go")
    return items, taken, stamped == began


# Values


class Tier(enum.Enum):
    GOLD = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: int


class Tally(collections.Counter):
    pass


class Desk:
    @classmethod
    def open(cls):
        return "open"


DESK = Desk()
TENANT = contextvars.ContextVar("tenant")


@hibernate.resource(alive=bool)
def connection():
    return {"made_by_maker": is_being_made()}


@hibernate.agent
async def keeper():
    held, desk, method, token = connection(), DESK, Desk.open, TENANT.set("acme")
    decimal.getcontext().prec = 3
    array, tally, point = numpy.arange(6), Tally("aab"), Point(1)
    view, tally.label, items = array[2:4], "letters", iter({"a": 1, "b": 2}.items())
    history = hibernate.History([Tier.GOLD, Access.READ | Access.WRITE])
    next(items)
    try:
        raise OSError(2, "gone") from KeyError("cause")
    except OSError as caught:
        error = caught
    await hibernate.receive("go")
    view[0], tenant = 9, TENANT.get()
    TENANT.reset(token)
    return {
        "resource": held,
        "module's": desk is DESK and method(),
        "context": (tenant, TENANT.get(None), str(decimal.Decimal(1) / 3)),
        "array": array.tolist(),
        "subclass": (type(tally).__name__, dict(tally), tally.label),
        "point": point == Point(1),
        "iterator": list(items),
        "enums": await history.load() == [Tier.GOLD, Access.READ | Access.WRITE],
        "error": (repr(error), repr(error.__cause__)),
    }


@hibernate.tool(effect="read")
def read_card():
    return {"cvv": "123", "brand": "visa"}


@hibernate.agent
async def cardholder():
    card = await read_card()
    await hibernate.receive("go")
    return card


@hibernate.agent
async def letter(message, customer):
    await hibernate.receive("go")
    return message, customer


@hibernate.agent
async def noter():
    notes = hibernate.Notes("offers", expire={"long": NEVER, "short": SOON})
    await notes.put("kept", Tier.GOLD, category="long")
    await notes.put("lapsed", 5, category="short")
    await hibernate.receive("go")
    return [(note.key, note.value.name, note.source) for note in await notes.list()]
