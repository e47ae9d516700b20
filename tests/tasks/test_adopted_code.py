"""The user's own code goes on from its line. What cannot be saved goes to the journal, which says why."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import re
import threading
import uuid

import pytest

import hibernate
from hibernate import agent, receive, sleep
from support.library import in_library
from support.tree_tools import DAY, LINES, MADE, echo, note, ship


async def work():
    note(ticket := uuid.uuid4().hex)
    await sleep(DAY)
    return await ship(ticket)


def retrying(times):
    def decorate(function):
        @functools.wraps(function)
        async def wrapper(*args):
            for _ in range(times):
                with contextlib.suppress(KeyError):
                    return await function(*args)
            return None

        return wrapper

    return decorate


def unnamed(function):
    async def inner():
        return await function()

    return inner


@retrying(2)
@retrying(3)
async def decorated():
    return await work()


@unnamed
async def without_wraps():
    return await work()


class Base:
    async def method(self):
        return await work()


class Desk(Base):
    async def method(self):
        return await super().method()

    async def __call__(self):
        return await self.__private()

    async def __private(self):
        return await work()

    @classmethod
    async def of_class(cls):
        return await work()

    @staticmethod
    async def static():
        return await work()

    @retrying(2)
    async def decorated(self):
        return await work()

    async def __aenter__(self):
        self.ticket = await work()
        return self

    async def __aexit__(self, *error):
        await sleep(DAY)


async def nested():
    async def inner():
        return await work()

    return await inner()


async def recursive(depth=3):
    return await (recursive(depth - 1) if depth else work())


async def in_enter():
    async with Desk() as desk:
        return desk.ticket


async def tickets():
    yield await work()


async def in_generator():
    return "".join([ticket async for ticket in tickets()])


@contextlib.asynccontextmanager
async def ticket_held():
    yield await work()
    await sleep(DAY)


async def in_manager():
    async with contextlib.AsyncExitStack() as stack:
        ticket = await stack.enter_async_context(ticket_held())
        await sleep(DAY)
    return ticket


class Job:
    def __init__(self, is_task):
        self.is_task = is_task

    def __await__(self):
        return (asyncio.create_task(work()) if self.is_task else work()).__await__()


async def awaits_a_job(is_task):
    return await Job(is_task)


CALLS = {
    "__await__ of a call": functools.partial(awaits_a_job, False),
    "__await__ of a task": functools.partial(awaits_a_job, True),
    "function": work,
    "decorated": decorated,
    "without wraps": without_wraps,
    "made by a factory": unnamed(work),
    "method": lambda: Desk().method(),
    "object": lambda: Desk()(),
    "class method": Desk.of_class,
    "static method": Desk.static,
    "decorated method": lambda: Desk().decorated(),
    "partial": functools.partial(recursive, 1),
    **{one.__name__: one for one in (nested, recursive, in_enter, in_generator, in_manager)},
}


@agent
async def calls(kind, is_in_task):
    return (await asyncio.gather(CALLS[kind]()))[0] if is_in_task else await CALLS[kind]()


@pytest.mark.quick
@pytest.mark.parametrize("is_in_task", [False, True])
@pytest.mark.parametrize("kind", CALLS)
def test_no_line_of_a_helper_runs_twice(start, kind, is_in_task):
    case = start(calls, kind, is_in_task)
    assert (case.status().state, case.status().journal) == ("hibernated", None)
    assert [case.result()] == LINES == MADE


@contextlib.contextmanager
def seat():
    note("taken")
    try:
        yield
    finally:
        note("given up")


def numbers():
    try:
        yield from (1, 2)
    finally:
        note("closed")


def test_no_clean_up_runs_because_the_agent_left_memory(start):
    async def helper():
        try:
            with seat():
                for number in numbers():
                    note(number)
                    await sleep(DAY)
        finally:
            note("finally")

    @agent
    async def main():
        await asyncio.gather(helper())

    start(main).result()
    assert LINES == ["taken", 1, 2, "closed", "given up", "finally"]


async def rows(lock):
    async with lock:
        try:
            for number in range(5):
                yield await ship(number)
        finally:
            await ship("released")


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


def test_a_generator_that_a_loop_leaves_is_closed_at_once(start, no_collections):
    @agent
    async def main():
        async for _ in rows(lock := asyncio.Lock()):
            break
        async with lock:
            await sleep(DAY)
            await ship("end")

    start(main).result()
    assert MADE == [0, "released", "end"]


@pytest.mark.parametrize("is_collected_early", [False, True])
def test_a_generator_in_a_cycle_makes_no_call_outside_its_agent(start, no_collections, is_collected_early):
    @hibernate.tool
    async def release():
        MADE.append(hibernate.current_call().agent_id)

    async def holds(box):
        try:
            yield await echo(None)
        finally:
            await release()

    @agent
    async def main():
        box = []
        box.append(holds(box))
        await anext(box[0])
        del box
        if is_collected_early:
            gc.collect()
        await sleep(DAY)

    (case := start(main)).result()
    gc.collect()
    assert MADE in ([], [case.id])


@pytest.mark.parametrize("count", [1, 80])
def test_a_task_keeps_the_attributes_that_the_agent_gave_it(start, count):
    @agent
    async def main():
        tasks = [asyncio.create_task(asyncio.sleep(DAY * (1 + number % 2))) for number in range(count)]
        await echo(None)
        for number, task in enumerate(tasks):
            task.number, task.context = number, tasks
        await sleep(3 * DAY)
        await sleep(DAY)
        return [task.number for task in tasks if task.context is tasks]

    assert start(main).result() == list(range(count))


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("in_tool", [False, True])
def test_an_error_that_nothing_asks_for_is_logged_once(start, caplog, is_kept, in_tool):
    @hibernate.tool(effect="read")
    async def look():
        return {}["missing"] if in_tool else None

    async def background():
        await sleep(DAY)
        (await look())["missing"]

    @agent
    async def main():
        kept = [asyncio.create_task(background())][:is_kept]
        for _ in range(3):
            await sleep(DAY * 2)
        return len(kept)

    start(main).result()
    assert caplog.text.count("nothing awaited it") + caplog.text.count("never retrieved") == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [2, 70])
def test_a_call_of_asyncios_may_wait_for_its_turn(start, count):
    async def limited(call, limit):
        async with limit:
            return await call

    @agent
    async def main():
        limit, queue = asyncio.Semaphore(count // 2), asyncio.Queue()
        calls = [asyncio.wait_for(work(), 2 * DAY) for _ in range(count)]
        calls += [asyncio.sleep(DAY, "slept"), queue.put("put"), queue.get()]
        return await asyncio.gather(*(limited(call, limit) for call in calls))

    case = start(main)
    assert case.status().journal is None
    assert case.result() == [*LINES, "slept", None, "put"] and len(LINES) == count


def test_polling_a_task_without_a_pause_lets_it_run(start):
    @agent
    async def main():
        task = asyncio.create_task(ship(1))
        while not task.done():
            await asyncio.sleep(0)
        return task.result()

    assert start(main).result() == 1


CUSTOMER = contextvars.ContextVar("customer")


def test_each_task_keeps_its_own_context_variables(start):
    async def serve(name):
        token = CUSTOMER.set(name)
        await sleep(DAY)
        own = CUSTOMER.get()
        CUSTOMER.reset(token)
        await sleep(DAY)
        return own, CUSTOMER.get()

    @agent
    async def main():
        CUSTOMER.set("nobody")
        return await asyncio.gather(serve("ada"), serve("bob")), CUSTOMER.get()

    assert start(main).result() == ([("ada", "nobody"), ("bob", "nobody")], "nobody")


BACKGROUND = set()


def test_a_task_that_a_modules_set_keeps_alive_is_saved_with_its_callbacks(start):
    @agent
    async def main():
        ended = []
        task = asyncio.create_task(work())
        BACKGROUND.add(task)
        task.add_done_callback(BACKGROUND.discard)
        task.add_done_callback(lambda task: ended.append(task.result()))
        del task
        await sleep(2 * DAY)
        return ended

    assert start(main).result() == LINES == MADE and len(MADE) == 1 and not BACKGROUND


LIMIT = threading.BoundedSemaphore(1)


async def holds_a_lock():
    guard = threading.Lock()
    await receive("go")
    return guard.locked()


async def holds_a_match():
    found = re.match("a", "a")
    await receive("go")
    return found[0]


async def in_a_modules_block():
    with LIMIT:
        await receive("go")


async def releases_in_finally():
    LIMIT.acquire()
    try:
        await receive("go")
    finally:
        LIMIT.release()


async def under_except_star():
    try:
        raise KeyError
    except* KeyError:
        await receive("go")


CAUSES = {
    holds_a_lock: "`guard`",
    holds_a_match: "`found`",
    in_a_modules_block: "`with LIMIT`",
    releases_in_finally: "release `LIMIT`",
    under_except_star: "except*",
    in_library(holds_a_lock): "`some_library.call`",
}


@pytest.mark.quick
@pytest.mark.parametrize("is_in_task", [False, True])
@pytest.mark.parametrize("number", range(len(CAUSES)))
def test_what_cannot_be_saved_goes_to_the_journal_and_is_named(hibernate_env, start, number, is_in_task):
    @agent
    async def main():
        await ship("before")
        call = list(CAUSES)[number]()
        await (asyncio.gather(call, echo(1)) if is_in_task else call)
        await asyncio.gather(ship("after"), receive("end"))

    case = start(main)
    assert case.status().state == "hibernated" and list(CAUSES.values())[number] in case.status().journal
    assert case.status().journal.startswith("At test_adopted_code.py:")
    assert LIMIT.acquire(blocking=False) and LIMIT.release() is None
    case.signal("go")
    hibernate_env.run_until_idle()
    assert case.status().journal is None
    case.signal("end")
    assert (case.result(), MADE) == (None, ["before", "after"])


def test_the_clean_up_of_a_task_that_is_left_gets_no_warning(start, caplog):
    async def background():
        try:
            await asyncio.sleep(DAY)
        finally:
            await ship("cleaned up")

    @agent
    async def main():
        task = asyncio.create_task(background())
        await ship(task.done())

    assert (start(main).result(), MADE, caplog.text) == (None, [False, "cleaned up"], "")


def test_a_task_in_a_thread_holds_up_no_boundary_that_it_waits_for(start):
    released = threading.Event()

    @hibernate.tool
    def release():
        released.set()

    @agent
    async def main():
        return await asyncio.gather(asyncio.to_thread(released.wait, 10), release())

    assert start(main).result() == [True, None]
