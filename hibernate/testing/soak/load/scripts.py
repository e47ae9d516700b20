"""The default scenario. Short cases arrive all through the soak, so that what is stored should level off."""

import sys
from datetime import timedelta
from operator import itemgetter
from pathlib import Path

from hibernate.testing.soak.load.agents import cashier, order, research, settlement, warehouse
from hibernate.testing.soak.load.services import author, front_desk, subscriber
from hibernate.testing.soak.scenario import Case, Scenario

_LEAST_HOURS = 120  # In a soak that is shorter than this, the load's hours shrink.
_LAST_ARRIVAL_HOURS = 24  # Before the end.


def billing_dispute(case: Case) -> None:
    hour = _arrive(case)
    case.start("dispute", case.email, case.phone, hour, id=case.email)
    count, dollars = case.random.randint(1, 6), 0
    for number in range(count):
        case.wait(case.random.choice((0, 0, 1, 3, 20)) * hour)
        dollars += (claim := case.random.randint(5, 70))
        text = f"Charged twice. Ring me on {case.phone}."
        case.signal(
            "message", {"number": number, "dollars": claim, "text": text, "is_last": number == count - 1}
        )
    if dollars > 100:
        case.wait(case.random.randint(0, 8) * hour)
        case.approve() if case.random.random() < 0.8 else case.deny()
    case.check_signals(itemgetter("seen"))


def long_research(case: Case) -> None:
    hour = _hour(case)
    days = int(case.span / hour) // 24 - 1
    case.wait(case.random.randrange(24) * hour)
    case.start(research, case.email, case.phone, case.number, days, hour)
    for number in range(days // 4):
        case.wait(case.random.randint(72, 96) * hour)
        case.signal("feedback", f"note {number} from {case.email}")
    case.check_signals(itemgetter("seen"))


def parent_and_children(case: Case) -> None:
    hour, parts = _arrive(case), case.random.randint(2, 4)
    case.start(order, case.email, case.phone, parts, hour)
    for part in range(parts):
        case.wait(case.random.choice((0, 2, 14)) * hour)
        case.signal("release", 1000 * (part + 1) + case.random.randrange(1000))
    case.check_signals(itemgetter("seen"))


def concurrent_tasks(case: Case) -> None:
    hour = _arrive(case)
    case.start(warehouse, case.email, case.phone, case.random.randint(2, 5), hour)
    case.wait(case.random.choice((0, 3, 14)) * hour)
    case.signal("clearance", f"cleared by {case.email}")
    case.check_signals(itemgetter("seen"))


def failing_tools(case: Case) -> None:
    hour, troubles = _arrive(case), case.random.sample(["declined", "refused", "dropped", "garbled"], 4)
    receipt = case.random.choice(("dropped", "garbled", "garbled"))
    case.start(settlement, case.email, case.phone, troubles, receipt, hour)


def requests(case: Case) -> None:
    hour, count = _arrive(case), case.random.randint(2, 4)
    case.start(cashier, case.email, case.phone, count, hour)
    for _ in range(count):
        case.wait(case.random.choice((0, 3)) * hour)
        case.ask("deposit", case.random.randrange(1000))


def workspace(case: Case) -> None:
    hour = _arrive(case)
    case.start(author, case.email, case.phone, case.random.randint(2, 5), hour)


def schedule(case: Case) -> None:
    _arrive(case)
    case.start(subscriber, case.email, case.phone)


def reused_id(case: Case) -> None:
    hour = _arrive(case)
    case.start(front_desk, case.email, case.phone, case.random.randint(2, 3), hour)


def _hour(case: Case) -> timedelta:
    """Return the load's unit of time, which is an hour unless the soak is short."""
    return min(timedelta(hours=1), case.span / _LEAST_HOURS)


def _arrive(case: Case) -> timedelta:
    """Let the case begin at a random time, and return the load's unit of time."""
    hour = _hour(case)
    case.wait(case.random.randrange(int(case.span / hour) - _LAST_ARRIVAL_HOURS) * hour)
    return hour


sys.path.append(str(Path(__file__).with_name("before")))
scenario = Scenario(
    [
        billing_dispute,
        long_research,
        parent_and_children,
        concurrent_tasks,
        billing_dispute,
        failing_tools,
        requests,
        workspace,
        schedule,
        reused_id,
    ],
    modules=["soak_disputes"],
    deploy=Path(__file__).with_name("after"),
    nightly=True,
)
