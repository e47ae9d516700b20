"""Sleepers of format 1 have as much protection against moves as what they stored allows."""

import pytest

from support.deploying import check
from support.golden import GOLDEN, install
from support.redeploying import edited

pytestmark = pytest.mark.quick

WAIT = '    await hibernate.receive("go")\n    assert await history.window'
ACCEPT = '    plan.accept(plan.propose("a.py", "diff"))\n'
BOOKED = "await confirm([await book(seat) for seat in range(10)])"


def test_the_golden_agents_under_edits(site, monkeypatch):
    def stopped(changes):
        (site.folder / "app.py").write_text(edited((GOLDEN / "app.py").read_text(), changes))
        return {group["agent"]: group["reason"] for group in check(site)["groups"] if group["reason"]}

    install(site, monkeypatch, GOLDEN / "format-1", GOLDEN / "app.py")
    safe = {'"a.py"': '"b.py"', WAIT: f"    await pay(1)\n{WAIT}", BOOKED: f"{BOOKED}, await pay(2)"}
    assert stopped(safe) == {}
    helper = 'async def go():\n    await hibernate.receive("go")\n\n\n@hibernate.agent\nasync def planner'
    in_a_helper = {
        WAIT: WAIT.replace('hibernate.receive("go")', "go()"),
        "@hibernate.agent\nasync def planner": helper,
    }
    assert stopped(in_a_helper) == {}
    moved = {
        ACCEPT: "",
        WAIT: WAIT.replace("\n", f"\n{ACCEPT}"),
        BOOKED: "await confirm([]), await pay(2)",
    }
    reasons = stopped(moved)
    assert reasons.keys() == {"planner", "booker"}
    assert "`plan.accept(" in reasons["planner"] and "has moved after it" in reasons["planner"]
    assert "a call of `book` is gone from before it, and `pay(2)` after it is new" in reasons["booker"]
