"""The code of the golden agents. Their stored state refers to it, so only add to it."""

import asyncio
import dataclasses
import os
import random

import hibernate


@dataclasses.dataclass
class Order:
    email: str
    cents: int


@hibernate.tool
def pay(cents):
    return f"paid {cents}"


@hibernate.tool
def hang():
    hibernate.current_call().save_progress("half")
    raise TimeoutError


def noise(size):
    return random.Random(size).randbytes(size)


@hibernate.resumable
async def ask(order):
    try:
        raise KeyError(order.email)
    except KeyError as error:
        return error.args[0], await hibernate.receive("go")


@hibernate.agent
async def rich():
    order = Order("ines@example.com", 4900)
    history = hibernate.History({"n": n} for n in range(1100))
    history.append(hibernate.Artifact(b"large" * 500_000))
    notes, buffer, numbers = [], bytearray(noise(20_000)), list(range(5000))
    for step in range(12):
        notes.append(f"note {step} " * 50)
        await hibernate.checkpoint(milestone="first" if step == 0 else "latest")
    answer = await ask(order)
    *entries, last = await history.load()
    assert entries == [{"n": n} for n in range(1100)] and await last.load() == b"large" * 500_000
    assert notes == [f"note {step} " * 50 for step in range(12)]
    assert buffer == noise(20_000) and numbers == list(range(5000))
    return answer, await hibernate.receive("early")


@hibernate.agent
async def journalled():
    return await asyncio.gather(pay(1), hibernate.receive("go"))


@hibernate.agent
async def stopped():
    return await hang()


@hibernate.agent
async def timer():
    await hibernate.sleep(5)
    return "rang"


@hibernate.agent
async def echo(value):
    if isinstance(value, Exception):
        raise value
    return value


@hibernate.agent
async def kid():
    return await hibernate.receive("go"), await hibernate.receive("go")


@hibernate.agent
async def parent():
    nightly = hibernate.Cron("30 2 * * *", "America/New_York")
    child = await hibernate.spawn(kid, id="kid")
    return await child.result(), nightly


@hibernate.tool
def book(seat):
    return f"booked {seat}"


@book.compensate
def unbook(booking, seat):
    with open("ledger", "a") as file:
        print(f"undid {booking}", file=file)


@hibernate.tool(approval=True)
def confirm(seats):
    return seats


@hibernate.agent
async def booker():
    await hibernate.checkpoint(milestone="start")
    return await confirm([await book(seat) for seat in range(10)])


def embed(texts):
    return [[text.count("a") + 1, text.count("o") + 1] for text in texts]


@hibernate.tool(effect="read")
def summarize(entries):
    return "summary" if not os.path.exists("ledger") else "paid for again"


@hibernate.agent
async def planner():
    plan, notes = hibernate.Plan("Ship", ["Write"]), hibernate.Notes("team", embedder=embed)
    plan.advance("Write")
    plan.decide("Keep ids", why="Reports join on them")
    plan.accept(plan.propose("a.py", "diff"))
    await notes.put("fruit", "banana", category="food")
    history = hibernate.History(f"entry {n}" for n in range(40))
    before = await history.window(150, count=len, summarize=summarize)
    await hibernate.receive("go")
    assert await history.window(150, count=len, summarize=summarize) == before
    (match,) = await notes.search("papaya", k=1)
    return before[0], plan.task("Write").stage, len(plan.accepted), match.value
