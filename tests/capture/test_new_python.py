"""Saved on the oldest Python, woken on the newest. `.ci/run` names an installation on each."""

import os
import subprocess
import sys

import pytest

from hibernate.testing.harness.polling import eventually
from support.deploying import Edit, shut_down, try_edits
from support.site import reaches
from support.warehouse import WAREHOUSE, items

SYNTAX = """
    import sys, collections, datetime, decimal, enum, itertools, pathlib, uuid, pydantic

    class Plan_$(enum.Enum):
        GOLD = 1

    class Customer_$(pydantic.BaseModel):
        plan: Plan_$
        folder: pathlib.Path

    @dataclasses.dataclass
    class Desk_$:
        left: int = 0

        def __enter__(self):
            return self

        def __exit__(self, *error):
            self.left += 1

        @resumable
        async def wait(self, n):
            return f"{n!r:>{2}} {'a'} {await receive('go')}"

    @agent
    async def $():
        customer = Customer_$(plan=Plan_$.GOLD, folder="a/b")
        values = decimal.Decimal("1.5"), uuid.UUID(int=1), datetime.date(2020, 1, 2), collections.deque([1])
        counter, history = itertools.count(7), hibernate.History([customer])
        await step(f"$ {sys.version_info[:2]}")
        with Desk_$() as desk:
            for key, n in {"a": 1}.items():
                try:
                    raise KeyError(key)
                except KeyError as error:
                    if (lambda: f"{n}")():
                        got = [await desk.wait(one) for one in sorted({n}, key=lambda x: -x)], error.args
        await step(f"$ {sys.version_info[:2]}")
        return got, desk.left, next(counter), [customer] == await history.load(), list(map(str, values))
"""
RESULT = (
    ([" 1 a sent"], ("a",)),
    1,
    7,
    True,
    ["1.5", "00000000-0000-0000-0000-000000000001", "2020-01-02", "deque([1])"],
)
LAMBDA = """
    @agent
    async def $():
        double = lambda n: 2 * n
        await receive("go")
        return double(1)
"""


def python_for(variable):
    if path := os.environ.get(variable):
        version = subprocess.check_output([path, "-c", "import sys; print(sys.version_info[:2])"], text=True)
        return path, version.strip()
    return pytest.skip(f"{variable} does not name a Python that has hibernate; .ci/run sets it")


def test_sleepers_cross_to_the_newest_python(site, monkeypatch):
    (oldest, before), (newest, after) = python_for("OLDEST_PYTHON"), python_for("NEWEST_PYTHON")
    assert before != after
    edits = {
        "same": Edit(SYNTAX, {}, RESULT, steps=(before, after)),
        # Its labels are then compared one by one.
        "edited": Edit(SYNTAX, {"    return got": "    await sleep(0)\n    return got"}, RESULT),
        "bytecode": Edit(LAMBDA, {}, stops="holds a lambda"),
    }
    monkeypatch.setattr(sys, "executable", oldest)
    try_edits(site, edits, before_waking=lambda: monkeypatch.setattr(sys, "executable", newest))


@pytest.mark.parametrize("order", [("OLDEST_PYTHON", "NEWEST_PYTHON"), ("NEWEST_PYTHON", "OLDEST_PYTHON")])
def test_a_tree_of_tasks_crosses_between_pythons(site, monkeypatch, order):
    first, second = (python_for(variable)[0] for variable in order)
    site.write(WAREHOUSE)
    case = site.client.start("warehouse", 3, 4)
    for number, python in enumerate((first, second, first)):
        monkeypatch.setattr(sys, "executable", python)
        worker = site.worker()
        case.signal("order", number)
        eventually(lambda: len(site.ledger) == 4 * (number + 1) or case.status().reason)  # noqa: B023
        assert not case.status().reason
        assert reaches(case, "hibernated").journal is None
        shut_down(worker)
    monkeypatch.setattr(sys, "executable", second)
    site.worker()
    case.signal("order", None)
    assert case.result(timeout=60) == (items(3, 4), False)
