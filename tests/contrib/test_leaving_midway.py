"""An agent may leave its worker at any turn of a framework's run."""

import asyncio
import gc
import importlib
import warnings

import pytest

import hibernate
from hibernate.tasks.loop import AgentLoop
from hibernate.tasks.tracker import current_tracker, outside_agent
from hibernate.testing.worker import attending
from support.shop import LEDGER, empty_ledger, log, refund  # noqa: F401

fw = None


@pytest.fixture(autouse=True, params=["pydantic_ai", "openai_agents"])
def framework(request):
    global fw
    pytest.importorskip(request.param.removeprefix("openai_"))
    fw = importlib.import_module(f"support.scripted_{request.param}")


async def refunding(cents, turns_late=0):
    for _ in range(turns_late):
        await asyncio.sleep(0)
    return fw.output(await fw.run(fw.build([[("refund", {"cents": cents})]], [refund], log), str(cents)))


@hibernate.agent
async def small_refund():
    return await refunding(1)


@pytest.mark.slow
def test_a_drop_as_a_task_is_made_leaves_no_coroutine_never_awaited(hibernate_env, monkeypatch):
    create_task, drops = AgentLoop.create_task, []

    async def drop(tracker, wake):
        wake.has_died = True
        await tracker.cross.__self__.drop()
        wake.task.cancel()

    def counting(loop, coroutine, **options):
        nonlocal tasks_to_go
        if (tracker := current_tracker(options.get("context"))) and not (tasks_to_go := tasks_to_go - 1):
            drops.append(create_task(loop, drop(tracker, attending.get()), context=outside_agent()))
        return create_task(loop, coroutine, **options)

    monkeypatch.setattr(AgentLoop, "create_task", counting)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        tasks_to_go = 0
        while tasks_to_go <= 0:
            tasks_to_go = len(drops) + 1
            assert hibernate_env.client.start(small_refund).result() == "refunded 1"
        gc.collect()
    assert len(drops) > 10 and LEDGER.count("refund 1") == len(drops) + 1
    assert [str(one.message) for one in warned if "never awaited" in str(one.message)] == []


@hibernate.agent
async def two_large_refunds(turns_late):
    await asyncio.gather(refunding(20_000), refunding(30_000, turns_late))


@pytest.mark.slow
def test_it_hibernates_only_once_every_run_has_come_to_its_wait(hibernate_env):
    for turns_late in range(60):
        case = hibernate_env.client.start(two_large_refunds, turns_late)
        hibernate_env.run_until_idle()
        assert (turns_late, len(case.status().pending_calls)) == (turns_late, 2)
