"""What tools change in modules' objects and in context variables' values is the same across a wake."""

import pytest

from hibernate.contrib._contexts import ContextWatch
from support.redeploying import LEDGER

MODULE = """
import contextvars, decimal
trail, tenant = contextvars.ContextVar("trail"), contextvars.ContextVar("tenant", default="main")
LOG, INBOXES, TOTALS = [], {}, {"eu": {"calls": 0}}

@tool
def record(text):
    LOG.append(text)

@tool
def mark(text):
    trail.get().append(text)

@tool
def round_up():
    decimal.getcontext().prec = 2

@tool
def count(total):
    total["calls"] += 1

@tool
def charge(cents): ...

@charge.compensate
def refund(result, cents):
    note((cents, tenant.get()))

async def then_wait(call):
    await call
    await receive("go")

@agent
async def main():
"""
WAIT = "await receive('go')"
REPLAYED = "await asyncio.gather(receive('go'))"  # The wake goes back to the boundary before it.


def program(*lines):
    return MODULE + "".join(f"    {line}\n" for line in lines)


CASES = {
    "a module's list": (["log = LOG", "await record(1)", REPLAYED, "return log"], [1]),
    "a variable's value": (["trail.set([])", "await mark(1)", REPLAYED, "return trail.get()"], [1]),
    "a variable's value, on the journal": (
        ["trail.set([])", "await asyncio.gather(mark(1), then_wait(mark(2)))", "return sorted(trail.get())"],
        [1, 2],
    ),
    "decimal's context": (
        ["x = decimal.getcontext()", "await round_up()", "before = x.prec", WAIT, "return before, x.prec"],
        (28, 28),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_tools_change_outlasts_a_wake(deployment, name):
    lines, result = CASES[name]
    deployment.start(program(*lines))
    assert deployment.wake() is None
    assert deployment.case.result() == result


def test_a_change_to_an_object_that_a_global_took_in_reaches_its_sleeper(deployment):
    module = deployment.deploy(program("inbox = INBOXES['a'] = []", WAIT, REPLAYED, "return inbox"))
    case = deployment.environment.client.start(module.main)
    deployment.environment.run_until_idle()
    module.INBOXES["a"].append("hello")
    case.signal("go")
    deployment.environment.run_until_idle()
    case.signal("go")
    assert case.result() == ["hello"]


def test_a_replay_does_not_repeat_a_change_to_a_part_of_a_modules_object(deployment):
    source = program("await then_wait(count(TOTALS['eu']))", "return TOTALS['eu']")
    deployment.start(source)
    deployment.deploy(source)
    assert deployment.wake() is None
    assert deployment.case.result() == {"calls": 0}


def test_a_frameworks_context_keeps_a_list_that_loaded_as_itself(monkeypatch):
    monkeypatch.setattr("hibernate.contrib._contexts._shared", dict)
    context = {"items": [1]}
    ContextWatch(context).repeat({"items": context["items"]})
    assert context == {"items": [1]}


def test_a_compensation_sees_the_variables_that_its_call_saw(deployment):
    calls = ["tenant.reset(token)", "await charge(1)", "tenant.set('b')", "await charge(2)", WAIT]
    deployment.start(program("token = tenant.set('a')", "await checkpoint('mark')", *calls))
    deployment.case.rollback("mark", compensate=True)
    deployment.environment.run_until_idle()
    assert LEDGER == [(2, "b"), (1, "main")]
