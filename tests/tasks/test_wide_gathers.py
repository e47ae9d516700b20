"""With many tasks, those that do not run are pickled once, on pages."""

import asyncio

import pytest

import hibernate
from hibernate import agent, receive, sleep
from hibernate.capture import saved_tasks
from hibernate.capture.pages import Page
from hibernate.runtime.boundary import cut_writer
from support.tree_tools import DAY, LINES, MADE, echo, note, ship

WAYS = ["gather", "wait", "as_completed", "group"]


async def results_of(calls, way):
    if way == "gather":
        return await asyncio.gather(*calls)
    if way == "as_completed":
        return sorted([await one for one in asyncio.as_completed(calls)])
    if way == "wait":
        await asyncio.wait(tasks := [asyncio.create_task(call) for call in calls])
    else:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in calls]
    return [task.result() for task in tasks]


@pytest.mark.quick
@pytest.mark.parametrize("way", WAYS)
def test_tasks_that_end_before_a_cut_or_in_any_wake_keep_their_results(start, way):
    async def one(number):
        note(number)
        if number % 4:
            await sleep(number % 4 * DAY)
        return number

    @agent
    async def main():
        return await results_of([one(number) for number in range(150)], way)

    assert start(main).result() == list(range(150)) == sorted(LINES)


def test_parked_tasks_see_what_others_change_in_the_values_that_they_share(start):
    async def one(number, shared, ready):
        mine = {"number": number}
        shared["all"].append(mine)
        await ready.wait()
        return mine["number"], mine.get("seen"), shared["round"]

    @agent
    async def main():
        shared, ready = {"all": [], "round": 0}, asyncio.Event()
        tasks = [asyncio.create_task(one(number, shared, ready)) for number in range(100)]
        for shared["round"] in range(3):
            await echo(None)
            shared["all"][shared["round"]]["seen"] = True
        await sleep(DAY)
        ready.set()
        return await asyncio.gather(*tasks)

    assert start(main).result() == [(number, number < 3 or None, 2) for number in range(100)]


def test_an_error_that_ended_a_task_goes_on_its_page(start, monkeypatch):
    left_outside, make = [], Page.__init__

    def make_and_look(page, *args):
        make(page, *args)
        left_outside.append(sum(isinstance(value, KeyError) for value in page.shared))

    @hibernate.tool(effect="read")
    async def fail():
        raise KeyError

    async def one(limit):
        async with limit:
            await fail()

    @agent
    async def main():
        limit = asyncio.Semaphore(10)
        return len(await asyncio.gather(*(one(limit) for _ in range(200)), return_exceptions=True))

    monkeypatch.setattr(Page, "__init__", make_and_look)
    assert start(main).result() == 200 and len(left_outside) > 5 and not any(left_outside)


def test_a_cut_does_not_save_the_tasks_that_have_not_run(start, monkeypatch):
    saves = []

    def count(*args):
        saves.append(1)
        return saved_tasks.save_task(*args)

    async def one(number, limit):
        async with limit:
            return await echo(number)

    @agent
    async def main():
        limit = asyncio.Semaphore(4)
        return await asyncio.gather(*(one(number, limit) for number in range(400)))

    monkeypatch.setattr(cut_writer, "save_task", count)
    assert start(main).result() == list(range(400))
    assert len(saves) < 400 * 25  # Saving all at each cut would be 400 * 50 at the least.


@pytest.mark.parametrize("width", [5, 200])
def test_a_crash_in_a_wide_gather_repeats_no_effect(hibernate_env, start, width):
    @hibernate.tool(effect="read")
    def halfway(): ...

    async def one(number, limit):
        async with limit:
            await (halfway() if number == 100 else ship(number))
            if number % 7 == 0:
                raise KeyError(number)
            return number

    @agent
    async def main():
        limit = asyncio.Semaphore(width)
        results = await asyncio.gather(*(one(number, limit) for number in range(200)), return_exceptions=True)
        await receive("go")
        return [getattr(result, "args", result) for result in results]

    hibernate_env.mock(
        ship, ship.function, reconcile=lambda _, what: what if what in MADE else hibernate.NOT_DONE
    )
    hibernate_env.crash(halfway)
    (case := start(main)).signal("go")
    assert case.result() == [number if number % 7 else (number,) for number in range(200)]
    assert sorted(MADE) == [number for number in range(200) if number != 100]


def test_children_that_end_one_by_one_while_their_parent_sleeps(start):
    @agent
    async def child(number):
        await sleep(DAY * (1 + number % 5))
        return number

    @agent
    async def main():
        children = [await hibernate.spawn(child, number) for number in range(70)]
        return await asyncio.gather(*(one.result() for one in children))

    assert start(main).result() == list(range(70))
