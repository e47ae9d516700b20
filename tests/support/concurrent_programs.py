"""Generate random programs of helpers, tasks, locks, timeouts and generators, and run them on plain asyncio.

Every wait has a long duration of its own, so the order of events does not depend on how long a tool takes.
"""

import asyncio
import itertools
import random
import selectors
import textwrap

PRELUDE = """
import asyncio, contextlib, contextvars, functools, random

RAN = []  # Each line that ran, whatever was saved.
label = contextvars.ContextVar("label", default="none")

class Boom(Exception):
    pass

class World:
    def __init__(self):
        self.log, self.tasks, self.count = [], [], 0
        self.lock, self.limit, self.event = asyncio.Lock(), asyncio.Semaphore(2), asyncio.Event()
        self.queue, self.condition = asyncio.Queue(1), asyncio.Condition()

    def note(self, *what):
        self.log.append((*what, label.get()))
        RAN.append(self.log[-1])

    def seconds(self):
        self.count += 1
        return random.Random(self.count).randrange(10**3, 10**6)

    def name(self):
        self.count += 1
        return f"{self.count:06}"

    def start(self, call):
        task = asyncio.create_task(call, name=self.name())
        self.tasks.append(task)
        return task

    async def run(self, helper):
        return await helper(self)

def logged(function):
    @functools.wraps(function)
    async def wrapper(w):
        try:
            return await function(w)
        finally:
            w.note("left", function.__name__)
    return wrapper

async def step(w, number):
    seconds = w.seconds()
    await call(number)
    await nap(seconds)

async def stop(w, tasks):
    for task in tasks:
        task.cancel()
    w.note("stopped", [type(one).__name__ for one in await asyncio.gather(*tasks, return_exceptions=True)])

def numbers(w, count):
    try:
        for number in range(count):
            w.note("yields", number)
            yield number
    finally:
        w.note("numbers closed")

def doubled(w, count):
    yield from numbers(w, count)
    yield count

async def pages(w, count):
    try:
        for number in range(count):
            await step(w, number)
            yield number
    finally:
        w.note("pages closed")

@contextlib.contextmanager
def scope(w, name):
    token = label.set(name)
    try:
        yield name
    except Boom:
        w.note("scope swallowed")
    finally:
        label.reset(token)

@contextlib.asynccontextmanager
async def session(w):
    await step(w, 0)
    try:
        yield
    finally:
        w.note("closing")
        await asyncio.sleep(w.seconds())
"""
ON_HIBERNATE = """
import hibernate
from hibernate import agent, sleep as nap

@hibernate.tool(effect="read")
async def call(number):
    return number
"""
ON_ASYNCIO = """
from asyncio import sleep as nap

def agent(function):
    return function

async def call(number):
    return number
"""
MAIN = """
@agent
async def main():
    w = World()
    try:
        await helper_0(w)
    except Exception as error:
        w.note("raised", type(error).__name__)
    while running := [task for task in w.tasks if not task.done()]:
        await stop(w, running)
    return w.log, [task.cancelled() or repr(task.exception() or task.result()) for task in w.tasks]
"""

# In these, A, B and C are new helpers, BODY and MORE are blocks, and N is a number of the statement's own.
_SIMPLE = [
    "await step(w, N)",
    "await step(w, N)",
    "await asyncio.sleep(w.seconds())",
    "await asyncio.sleep(0)",
    "label.set('set at N')",
    "w.event.set()",
    "w.event.clear()",
    "if w.count % 3 == 0:\n    raise Boom(N)",
    "w.note('woken', await asyncio.wait_for(w.event.wait(), w.seconds()))",
    "async with asyncio.timeout(w.seconds()):\n    w.note('got', await w.queue.get())\n"
    "    w.queue.task_done()",
    "async with asyncio.timeout(w.seconds()):\n    await w.queue.put(N)\n    await w.queue.put(-N)",
    "async with asyncio.timeout(w.seconds()):\n    await w.queue.join()",
    "async with asyncio.timeout(w.seconds()), w.condition:\n    await w.condition.wait()\n"
    "    w.note('notified')",
    "async with w.condition:\n    w.condition.notify()",
    "ids_N = numbers(w, 3)\nnext(ids_N)\nawait step(w, N)\nw.note(list(ids_N))",
]
_CALLING = [
    "w.note(await A(w))",
    "w.note(await w.run(A))",
    "async def nested_N():\n    nonlocal own\n    own += await A(w)\n"
    "await asyncio.gather(nested_N(), nested_N())",
    "w.note(await asyncio.gather(w.start(A(w)), w.start(B(w)), w.start(C(w))))",
    "w.note([repr(one) for one in await asyncio.gather(A(w), B(w), A(w), return_exceptions=True)])",
    "w.start(A(w)).add_done_callback(lambda task: w.note('done', task.cancelled()))",
    "task_N = w.start(A(w))\nawait step(w, N)\nw.note(await task_N)",
    "task_N = w.start(A(w))\nawait step(w, N)\nawait stop(w, [task_N])",
    "async with asyncio.TaskGroup() as group_N:\n    group_N.create_task(A(w), name=w.name())\n"
    "    group_N.create_task(B(w), name=w.name())\n    await step(w, N)",
    "tasks_N = [w.start(A(w)), w.start(B(w))]\n"
    "done, _ = await asyncio.wait(tasks_N, timeout=w.seconds(), return_when=asyncio.FIRST_COMPLETED)\n"
    "w.note([task in done for task in tasks_N])",
    "tasks_N = [w.start(A(w)), w.start(B(w))]\n"
    "await asyncio.wait(tasks_N, return_when=asyncio.FIRST_EXCEPTION)",
    "for next_N in asyncio.as_completed([w.start(A(w)), w.start(B(w))], timeout=3 * w.seconds()):\n"
    "    w.note(await next_N)\n    await step(w, N)",
    "w.note(await asyncio.wait_for(A(w), 2 * w.seconds()))",
    "async with asyncio.timeout(w.seconds()):\n    w.note(await asyncio.shield(w.start(A(w))))",
]
_BLOCKS = [
    "try:\n    BODY\nexcept Exception as error:\n    w.note(type(error).__name__)\n    MORE",
    "try:\n    BODY\nfinally:\n    w.note('finally N')",
    "try:\n    BODY\nexcept asyncio.CancelledError:\n    w.note('cancelled N')\n"
    "    await step(w, N)\n    raise",
    "with contextlib.suppress(TimeoutError):\n    async with asyncio.timeout(2 * w.seconds()):\n        BODY",
    "for item_N in doubled(w, 1):\n    BODY",
    "for item_N in (2 * one for one in range(3) if one):\n    w.note(item_N)\n    BODY",
    "async with contextlib.aclosing(pages(w, 2)) as pages_N:\n    async for item_N in pages_N:\n        BODY",
    "with scope(w, 'scope N'):\n    BODY",
    "async with session(w):\n    BODY",
    "async with contextlib.AsyncExitStack() as stack_N:\n    await stack_N.enter_async_context(session(w))\n"
    "    stack_N.enter_context(scope(w, 'stack N'))\n    BODY",
]
_LOCKED = [
    "async with w.lock:\n    w.note('locked N')\n    await step(w, N)",
    "async with w.limit:\n    await step(w, N)",
]


def generate(seed):
    """Return the source of a program, less the lines that say what it runs on."""
    chance, numbers, helpers = random.Random(seed), itertools.count(1), []

    def helper(depth):
        number = len(helpers)
        helpers.append("")
        body = textwrap.indent(f"own = {number}\n{block(depth, 2)}\nreturn own", "    ")
        helpers[number] = "@logged\n" * (chance.random() < 0.2) + f"async def helper_{number}(w):\n{body}\n"
        return f"helper_{number}"

    def block(depth, nesting):
        return "\n".join(statement(depth, nesting) for _ in range(chance.randint(1, 2 + (depth > 1))))

    def statement(depth, nesting):
        kinds = [_SIMPLE, _LOCKED, _CALLING, _BLOCKS]
        (kind,) = chance.choices(kinds, [3, 1, 3 * depth, 2 * bool(nesting)])
        number, lines = next(numbers), []
        text = chance.choice(kind).replace("_N", f"_{number}")
        for form in ("N)", " N'"):
            text = text.replace(form, form.replace("N", str(number)))
        for name in "ABC":
            if f"{name}(w)" in text or f"({name})" in text:
                called = helper(depth - 1)
                text = text.replace(f"{name}(w)", f"{called}(w)").replace(f"({name})", f"({called})")
        for line in text.splitlines():
            is_block = line.strip() in ("BODY", "MORE")
            lines.append(textwrap.indent(block(depth, nesting - 1), line[:-4]) if is_block else line)
        text = "\n".join([*lines, f"w.note({number})"])
        if kind is not _BLOCKS and chance.random() < 0.6:
            text = f"with contextlib.suppress(Exception):\n{textwrap.indent(text, '    ')}"
        return text

    helper(2)
    return "\n".join([PRELUDE, *helpers, MAIN])


def abort_in_order(group):
    """Stand in for `TaskGroup._abort`, which goes through a set, and so differs from run to run."""
    group._aborting = True
    for task in sorted(group._tasks, key=asyncio.Task.get_name):
        task.cancel()


class _Skipping(selectors.DefaultSelector):
    now = 0.0
    shortest_gap = float("inf")

    def select(self, timeout=None):
        assert timeout is not None, "The program would wait for ever."
        self.now += timeout
        if timeout % 86400:  # asyncio waits for a day at most.
            self.shortest_gap = min(self.shortest_gap, timeout)
        return super().select(0)


def run_on_asyncio(main):
    """Return the result on a stock event loop whose clock skips, and the shortest time between two timers."""
    loop = asyncio.SelectorEventLoop(selector := _Skipping())
    loop.time, loop._clock_resolution = lambda: selector.now, 1e-4
    loop.set_exception_handler(lambda loop, context: None)
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(main()), selector.shortest_gap
