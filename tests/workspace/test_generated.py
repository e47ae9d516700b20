"""Generated agents must see the same files as plain asyncio does, however often they leave memory."""

import asyncio
import os
import random

import pytest

import hibernate
from support.folders import change, describe
from support.leaving import WAYS, leave_at_every_boundary

SEEDS = range(int(os.environ.get("SEEDS", "3")))
STEPS = ["plain", "plain", "read", "once", "inner", "failing", "together", "sleep", "look"]
HOLDERS = {
    "workspace": lambda files: files,
    "path": lambda files: files.path,
    "text": lambda files: str(files.path),
}


def folder_of(held):
    return held.path if isinstance(held, hibernate.Workspace) else held


@hibernate.tool(effect="read")
async def edit(held, seed):
    change(folder_of(held), seed)


@hibernate.tool(effect="once")
def edit_once(held, seed):
    change(folder_of(held), seed)


@hibernate.tool(effect="idempotent")
async def edit_around(held, seed):
    change(folder_of(held), seed)
    await edit_once(held, seed + 1)
    change(folder_of(held), seed + 2)


@hibernate.tool(effect="read")
async def edit_and_fail(held, seed):
    change(folder_of(held), seed)
    raise KeyError


@hibernate.tool(effect="read")
async def nothing(seed):
    return seed


async def edit_beside(held, seed):
    await nothing(seed)
    change(folder_of(held), seed)
    await edit(held, seed + 1)


async def follow(held, steps, sleep):
    seen = []
    for step, seed in steps:
        if step == "plain":
            change(folder_of(held), seed)
        elif step == "together":
            await asyncio.gather(edit_beside(held, seed), nothing(-seed), sleep(seed % 3 * 100))
        elif step == "sleep":
            await sleep(3600)
        elif step == "look":
            seen.append(describe(folder_of(held)))
        else:
            tool = {"read": edit, "once": edit_once, "inner": edit_around, "failing": edit_and_fail}[step]
            try:
                await tool(held, seed)
            except KeyError:
                seen.append("failed")
    return [*seen, describe(folder_of(held))]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_files_are_those_of_a_run_without_hibernate(
    hibernate_env, monkeypatch, tmp_path, placed, way, holder, seed
):
    pick = random.Random(f"{seed} {holder}")
    steps = [(pick.choice(STEPS), pick.randrange(10**6)) for _ in range(25)]
    expected = asyncio.run(follow(tmp_path, steps, lambda seconds: asyncio.sleep(0)))

    @placed
    async def work():
        return await follow(HOLDERS[holder](hibernate.Workspace()), steps, hibernate.sleep)

    @hibernate.agent
    async def generated():
        return await work()

    leave_at_every_boundary(monkeypatch, way)
    handle = hibernate_env.client.start(generated)
    hibernate_env.advance(86400 * 2)
    assert handle.result(timeout=0) == expected
