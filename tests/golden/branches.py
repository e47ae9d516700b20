"""Agents with helpers, tasks and generators. Run as a script, this stores them in `./branches`."""

import asyncio
import contextlib
import shutil
import time

import hibernate


@hibernate.tool
def pay(what):
    with open("ledger", "a") as file:
        print(what, file=file)
    return what


async def work(name):
    await pay(f"{name} before")
    await hibernate.receive("go")
    return await pay(f"{name} after")


async def plain():
    return [await work("a"), await work("b")]


async def gather():
    return await asyncio.gather(work("a"), work("b"))


async def tasks():
    first, second = asyncio.create_task(work("a")), asyncio.create_task(work("b"))
    return [await first, await second]


async def group():
    async with asyncio.TaskGroup() as group:
        both = [group.create_task(work(name)) for name in "ab"]
    return [task.result() for task in both]


async def wait():
    done, _ = await asyncio.wait([asyncio.create_task(work(name)) for name in "ab"])
    return [task.result() for task in done]


async def as_completed():
    return [await one for one in asyncio.as_completed([work("a"), work("b")])]


async def wait_for():
    return [await asyncio.wait_for(work(name), 50 * 365 * 86400) for name in "ab"]


async def timeout():
    async with asyncio.timeout(50 * 365 * 86400):  # Its deadline is stored, so it must be far off.
        return await asyncio.shield(plain())


async def sleep():
    await pay("early")
    await asyncio.sleep(0.2)
    return await plain()


async def semaphore():
    async def limited(name):
        async with limit:
            return await work(name)

    limit = asyncio.Semaphore(1)
    return await asyncio.gather(limited("a"), limited("b"))


async def queue():
    async def produce():
        for name in "ab":
            await results.put(await work(name))

    results, producer = asyncio.Queue(), asyncio.create_task(produce())
    both = [await results.get(), await results.get()]
    await producer
    return both


async def results():
    for name in "ab":
        yield await work(name)


async def generator():
    return [result async for result in results()]


@contextlib.asynccontextmanager
async def holding():
    yield await work("a")


async def manager():
    async with holding() as first:
        return [first, await work("b")]


HELPERS = [plain, gather, tasks, group, wait, as_completed, wait_for, timeout, sleep, semaphore, queue]
HELPERS = {helper.__name__: helper for helper in (*HELPERS, generator, manager)}


@hibernate.agent
async def main(construct):
    return sorted(await HELPERS[construct]())


@hibernate.agent
async def directly():
    """Its own frame is in a loop over a generator, a block and a gather."""
    for names in (names for names in ["ab"]):
        with contextlib.ExitStack():
            return await asyncio.gather(*map(work, names))
    return None


if __name__ == "__main__":
    import subprocess
    import sys

    shutil.copy(__file__, "app.py")
    with hibernate.Client() as client:
        with subprocess.Popen([sys.executable, "-m", "hibernate", "worker", "app"]) as worker:
            cases = [client.start("main", name, id=name) for name in HELPERS]
            for case in (*cases, client.start("directly", id="directly")):
                while "go" not in case.status().waiting_for:
                    time.sleep(0.05)
            time.sleep(3)
            worker.terminate()
        shutil.copytree(".hibernate/store", "branches/store", ignore=shutil.ignore_patterns("claim"))
        shutil.copy(".hibernate/keys.json", "branches/test-keys.json")
