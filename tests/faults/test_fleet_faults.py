"""Families that are signalled, paused and cancelled while workers are killed and Redis is emptied."""

import contextlib
import os
import random
import time
from collections import Counter

import pytest

import hibernate
from support.site import stop

APP = """
@hibernate.tool
def pay(what):
    log(f"{what} {hibernate.current_call().key}")

@pay.reconcile
def find(key, what):
    return None if f"{what} {key}" in logged() else hibernate.NOT_DONE

@hibernate.agent
async def kid(name):
    number = await hibernate.receive("go")
    await hibernate.sleep(0.1)
    await pay(f"{name}-{number}")
    return number

@hibernate.agent
async def parent(name, count):
    found = []
    try:
        for index in range(count):
            child = await hibernate.spawn(kid, f"{name}.{index}")
            await child.signal("go", await hibernate.receive("next"))
            found += await asyncio.gather(child.result(), hibernate.sleep(0.05))
        await hibernate.receive("end")
        return found[::2]
    finally:
        await pay(f"{name}-closed")
"""
FAMILIES, STEPS = 6, 5


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
def test_nothing_is_lost_or_doubled(site, own_redis, seed):
    site.write(APP)
    chance, workers = random.Random(seed), [site.worker(), site.worker()]
    cases = [site.client.start("parent", f"p{number}", STEPS) for number in range(FAMILIES)]
    doomed, kept = cases[:2], cases[2:]
    for step in range(STEPS):
        for case in cases:
            with contextlib.suppress(hibernate.AgentFinished):
                for _ in range(2):
                    case.signal("next", step, dedupe_key=str(step))
                chance.choice([case.pause, case.resume, lambda case=case: case.pause(0.2)])()
                if case in doomed and step == 3:
                    case.cancel()
            time.sleep(chance.uniform(0, 0.1))
            if chance.random() < 0.15:
                own_redis.client.flushall()
        stop(workers.pop(chance.randrange(2)))
        workers.append(site.worker())
    for case in cases:
        with contextlib.suppress(hibernate.AgentFinished):
            case.resume()
            case.signal("end")
    assert [case.result(timeout=120) for case in kept] == [list(range(STEPS))] * len(kept)
    for case in doomed + site.client.list(agent="kid"):
        with contextlib.suppress(hibernate.AgentCancelled):
            case.result(timeout=60)
    assert [case.status().state for case in doomed] == ["cancelled"] * 2
    paid = Counter(line.split()[0] for line in site.ledger)
    assert set(paid.values()) == {1}
    for number in range(2, FAMILIES):
        assert {f"p{number}-closed", *(f"p{number}.{step}-{step}" for step in range(STEPS))} <= set(paid)
