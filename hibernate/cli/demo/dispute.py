"""Run the billing dispute, and kill its worker in the middle of the refund."""

import time
from typing import Any

from hibernate.cli.demo.fleet import Fleet, demo_fleet
from hibernate.cli.demo.ledger import ledger
from hibernate.cli.output import print_json, say
from hibernate.cli.record_view import show_record
from hibernate.client import Handle
from hibernate.client.records import read_record
from hibernate.model.manifest import ENDED
from hibernate.settings import load_settings

_STEPS = list(range(1, 13))


class _Timeline:
    """The demo's events, which are printed as they come unless it is `quiet`."""

    def __init__(self, quiet: bool) -> None:
        self._quiet, self._began = quiet, time.monotonic()
        self.events: list[dict[str, Any]] = []

    def add(self, who: str, text: str, style: str = "", step: int | None = None) -> None:
        seconds = round(time.monotonic() - self._began, 1)
        self.events.append({"seconds": seconds, "who": who, "step": step, "text": text})
        if not self._quiet:
            say((f"{seconds:5.1f}s  {who:<14} ", "dim"), f"{step:2}/12  " if step else " " * 7, (text, style))


def run_dispute(as_json: bool) -> bool:
    """Run the dispute, print what happened, and tell whether it was refunded exactly once."""
    timeline = _Timeline(quiet=as_json)
    with demo_fleet("hibernate.cli.demo.dispute_agent") as fleet:
        case = fleet.client.start("demo_dispute", "T-4711", id=f"demo-{fleet.run_id}")
        timeline.add("demo", f"started the agent {case.id}")
        _follow(fleet, case, timeline)
        refunds, record = len(ledger("billing").read()), read_record(load_settings(), case.id)
    steps = [event["step"] for event in timeline.events if event["step"]]
    passed = record["state"] == "completed" and refunds == 1 and fleet.kills == 1 and steps == _STEPS
    if as_json:
        counts = {"steps": len(steps), "refunds": refunds, "kills": fleet.kills}
        print_json({"id": case.id, "passed": passed, **counts, "timeline": timeline.events, "record": record})
        return passed
    verdict = (
        f"The billing ledger shows {refunds} refund. {len(steps)} steps ran; workers killed: {fleet.kills}."
    )
    say("\n", (verdict, "bold green" if passed else "bold red"))
    say("\nThe stored state, redacted (", (f"hibernate inspect {case.id}", "bold"), "):\n")
    show_record(record)
    return passed


def _follow(fleet: Fleet, case: Handle[Any], timeline: _Timeline) -> None:
    """Show the agent's steps until it ends. Send its approval, and kill its worker during the refund."""
    happenings, approved = ledger("timeline"), False
    give_up = time.monotonic() + 60 + 3 * load_settings().lease_seconds
    fleet.start_worker()
    while True:
        status = case.status()
        for entry in happenings.read_new():
            timeline.add(
                f"worker {entry['pid']}",
                entry["text"],
                "" if "step" in entry else "yellow",
                entry.get("step"),
            )
            if entry["event"] == "refund sent" and not fleet.kills:
                fleet.kill(entry["pid"])
                timeline.add("demo", f"kill -9 {entry['pid']}, in the middle of the refund", "bold red")
                timeline.add("demo", f"started a new worker, {fleet.start_worker()}")
        if status.state in (*ENDED, "needs_attention"):
            return
        if status.state == "hibernated" and not approved:
            timeline.add("demo", f"the agent hibernates at {status.location}; sending the approval", "cyan")
            case.signal("approval", {"ok": True})
            approved = True
        fleet.check()
        if time.monotonic() > give_up:
            raise fleet.failure(f"The agent is still {status.state}.")
        time.sleep(0.02)
