import copy
import dataclasses
import enum
import json
import random
import threading

import numpy as np
import pytest

import hibernate
from hibernate import Artifact, BadArgument, IllegalMove, Plan, UnsaveableState
from support.saving import dumps, loads
from support.site import reaches

STAGES = ["under-review", "planned", "in-progress", "ready-for-review", "completed"]


@pytest.mark.parametrize("seed", range(5))
def test_tasks_make_only_declared_moves_and_a_refusal_changes_nothing(seed):
    rng = random.Random(seed)
    moves = [tuple(rng.sample(STAGES, 2)) for _ in range(seed)]
    plan, expected = Plan("Ship it", ["a", "b", "c"], moves=moves), dict.fromkeys("abc", STAGES[0])
    for _ in range(150):
        title, stage = rng.choice("abc"), rng.choice(STAGES)
        if STAGES.index(stage) - STAGES.index(expected[title]) in (0, 1) or (expected[title], stage) in moves:
            expected[title] = plan.move(title, stage).stage
            assert expected[title] == stage
        else:
            with pytest.raises(IllegalMove, match=f"from '{expected[title]}' to '{stage}'"):
                plan.move(title, stage)
        assert {task.title: task.stage for task in plan.tasks} == expected
        assert [task.title for task in plan.done] == [one for one in "abc" if expected[one] == "completed"]
        assert len(plan.open) + len(plan.done) == 3
        before, plan = plan, loads(dumps(plan))
        assert plan == before


def test_own_stages_and_a_task_that_is_held():
    stage = enum.StrEnum("Stage", ["todo", "done"])
    plan = Plan("Ship it", stages=stage)
    task = plan.add("a")
    plan.advance("a")
    assert (task.stage, plan.add("a"), plan.move(task, stage.done)) == ("done", task, task)
    with pytest.raises(IllegalMove, match="last stage"):
        plan.advance(task)
    with pytest.raises(IllegalMove, match=r"no stage 'dnoe'\. It has: todo, done"):
        plan.move(task, "dnoe")
    with pytest.raises(dataclasses.FrozenInstanceError):
        task.stage = "todo"
    assert repr(plan) == "<Plan with 1 of 1 tasks done>"


@pytest.mark.parametrize(
    "make", [lambda n: f"diff {n}", lambda n: {"a": np.arange(n)}, lambda n: Artifact(n)]
)
def test_a_review_stands_for_the_same_change_and_for_no_other(make):
    plan = Plan("Ship it")
    plan.accept(plan.propose("a.py", make(3)), by="maria")
    plan = loads(dumps(plan))
    assert (plan.propose("a.py", make(3)).status, plan.pending) == ("accepted", [])
    second, third = plan.propose("a.py", make(4)), plan.propose("a.py", make(5))
    assert [one.status for one in plan.proposals] == ["accepted", "superseded", "pending"]
    with pytest.raises(IllegalMove, match="superseded"):
        plan.accept(second.number)
    assert plan.propose("a.py", make(4)) is plan.reject("a.py", reason="No") is second
    assert (third.status, plan.propose("a.py", make(4)).reason) == ("superseded", "No")
    assert plan.propose("b.py", make(3)).status == "pending"


def test_the_first_answer_counts_and_the_change_is_a_copy():
    plan, change = Plan("Ship it"), ["one line"]
    plan.accept(plan.propose("a.py", change), by="maria")
    change.append("another")
    assert plan.accept("a.py", by="noor").by == "maria"
    with pytest.raises(IllegalMove, match="is accepted, so it cannot be rejected"):
        plan.reject(1)
    assert [one.change for one in plan.accepted] == [["one line"]]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda plan: Plan(""),
        lambda plan: Plan("g", "one task"),
        lambda plan: Plan("g", stages=["only"]),
        lambda plan: Plan("g", stages=["a", "b", "a"]),
        lambda plan: Plan("g", stages={"a", "b"}),
        lambda plan: Plan("g", moves=[("planned", "lost")]),
        lambda plan: Plan("g", moves=("planned", "completed")),
        lambda plan: plan.add(None),
        lambda plan: plan.move("b", "planned"),
        lambda plan: plan.move("a", ["planned"]),
        lambda plan: plan.decide("Use SQLite", " "),
        lambda plan: plan.accept(2),
        lambda plan: plan.accept(True),
        lambda plan: plan.accept(Plan("g").propose("another plan's")),
        lambda plan: plan.accept(1, by=7),
        lambda plan: plan.propose("a.py", threading.Lock()),
    ],
)
def test_bad_input_changes_nothing(mistake):
    plan = Plan("Ship it", ["a"])
    plan.propose("a.py")
    before = copy.deepcopy(plan)
    with pytest.raises((BadArgument, UnsaveableState)):
        mistake(plan)
    assert plan == before


APP = """
    class Sprint(hibernate.Plan):
        pass

    class Plan:
        def __init__(self):
            self.goal, self.tasks = "of a phone contract", 3

    @hibernate.resumable
    async def wait(plan):
        await hibernate.receive("go")

    @hibernate.agent
    async def main():
        other, plan = Plan(), Sprint("Help ada@example.org", ["Read", "Write\\nFORGED\\x1b[2J", "Send"])
        await hibernate.checkpoint(milestone="begun")
        for _ in range(4):
            plan.advance("Read")
        plan.advance("Send")
        plan.decide("Write first", why="It is quicker")
        plan.accept(plan.propose("The greeting", "Dear Ada"))
        plan.propose("The ending", "Yours")
        await wait(plan)
        return other.tasks
"""


def test_its_progress_shows_in_inspect(site):
    site.write(APP)
    site.worker()
    reaches(site.client.start("main", id="one"), "hibernated")
    text = site.cli("inspect", "one").stdout
    assert text.partition("\nPlan")[2].partition("\n\n")[0].splitlines() == [
        " `plan` in main, 1 of 3 tasks done",
        "  goal:      Help <EMAIL_1>",
        "  tasks:     1 under-review, 1 planned, 1 completed",
        "  proposals: 1 accepted, 1 pending",
        "  decisions: 1",
        "  [under-review] Write\\nFORGED\\x1b[2J",
        "  [planned] Send",
        "  [proposal, pending] The ending",
    ]
    (plan,) = json.loads(site.cli("inspect", "one", "--json", "--reveal", "--at", "begun").stdout)["plans"]
    assert (plan["goal"], plan["done"], plan["total"]) == ("Help ada@example.org", 0, 3)


def test_it_can_go_to_a_tool_under_the_journal(hibernate_env):
    @hibernate.tool
    def report(plan):
        return len(plan.decisions)

    async def foreign():
        plan = Plan("Ship it")
        plan.decide("Go", why="It is time")
        count = await report(plan)
        await hibernate.sleep(60)
        return count

    @hibernate.agent
    async def main():
        return await foreign()

    assert hibernate.run(main) == 1
