"""A call has the same key after a backup is restored, and no two calls share one."""

import asyncio
import itertools
import random
import shutil

import pytest

from hibernate import agent, checkpoint, current_call, receive, sleep, tool
from hibernate.testing import Environment
from support.site import reaches, stop

APP = """
import random, uuid

@hibernate.tool
def pay(what, noise=None):
    log(f"{what} {hibernate.current_call().key}")

@hibernate.tool(effect="read")
async def look():
    await asyncio.sleep(random.random() / 50)

@hibernate.tool(effect="idempotent")
async def batch():
    await asyncio.gather(branch("inner 1"), branch("inner 2"))

async def branch(what):
    await look()
    await pay(what)

@hibernate.agent
async def child():
    await pay("child")

@hibernate.agent
async def main():
    await pay("before")
    await hibernate.receive("go")
    for _ in range(random.randrange(3)):
        await look()
    await pay("first", uuid.uuid4())
    for turn in range(2):
        await asyncio.gather(*(branch(f"branch {turn} {number}") for number in range(4)))
        await hibernate.checkpoint()
    for calls in ([branch(f"listed {n}") for n in range(5)], map(pay, "abcde")):
        for call in asyncio.as_completed(calls):
            await call
    await batch()
    await (await hibernate.spawn(child, id=str(uuid.uuid4()))).result()
"""


def test_a_restored_backup_makes_each_effect_under_the_key_that_it_had(site, redis_server):
    site.write(APP)
    worker, case = site.worker(), site.client.start("main", id="main")
    reaches(case, "hibernated")
    stop(worker)
    shutil.copytree(site.folder / "store", site.folder / "backup")
    runs = []
    for _ in range(2):
        worker, before = site.worker(), len(site.ledger)
        case.signal("go")
        case.result(timeout=60)
        site.client.start("child", id="started after the backup").result(timeout=60)
        runs.append(sorted(site.ledger[before:]))
        stop(worker)
        shutil.rmtree(site.folder / "store")
        shutil.copytree(site.folder / "backup", site.folder / "store")
        redis_server.client.flushall()
    assert runs[0] == runs[1] and len({line.split()[-1] for line in site.ledger}) == 24


@pytest.fixture
def keys():
    return []


@pytest.fixture
def pay(keys):
    @tool
    async def pay(what):
        keys.append(current_call().key)

    return pay


def test_each_fork_and_rollback_draws_new_keys(start, settle, pay, keys):
    pay.compensate(lambda result, what: keys.append(current_call().key))

    @agent
    async def main():
        await checkpoint(milestone="start")
        await pay(1), await pay(1)
        await receive("go")

    settle(case := start(main))
    for _ in range(2):
        settle(case.fork(at="start", accept_effects=True))
        case.rollback("start", compensate=True)
        settle(case)
    assert len(set(keys)) == len(keys) == 14


def test_each_rollback_of_on_error_draws_new_keys(start, settle, pay, keys):
    pay.compensate(lambda result, what: keys.append(current_call().key))

    @agent(on_error="rollback")
    async def main():
        await checkpoint(milestone="start")
        await pay(1)
        raise ValueError

    assert settle(start(main)).state == "failed"
    assert len(set(keys)) == len(keys) == 7


def test_two_installations_share_no_key(pay, keys):
    @agent
    async def main():
        await pay(1)

    for _ in range(2):
        with Environment() as env:
            env.client.start(main, id="same").result()
    assert len(set(keys)) == 2


@pytest.mark.parametrize("seed", range(8))
def test_no_key_is_given_twice_though_each_replay_starts_its_tasks_in_another_order(start, pay, keys, seed):
    plan, orders = random.Random(seed), itertools.count(seed)
    rounds = [[plan.randrange(1, 4) for _ in range(plan.randrange(1, 5))] for _ in range(3)]

    async def branch(name, payments):
        for number in range(payments):
            await pay((name, number))
            await sleep(60 + name)

    def shuffled(items):
        return random.Random(next(orders)).sample(items, len(items))

    @agent
    async def main():
        for counts in rounds:
            await pay("between")
            await asyncio.gather(*(branch(*one) for one in shuffled(list(enumerate(counts)))))

    start(main).result(timeout=86400)
    assert len(set(keys)) == len(keys) == 3 + sum(map(sum, rounds))
