"""Run every checker on both runs, and sum the soak up."""

from bisect import bisect
from collections import Counter
from dataclasses import asdict
from datetime import datetime
from typing import Any

from hibernate.testing.harness.ledger import Entry
from hibernate.testing.soak import checks, creep
from hibernate.testing.soak.findings import Breach, RunEvidence
from hibernate.testing.soak.shared_state import open_shared_state
from hibernate.timing import to_datetime

# With their titles in the report. A checker's name is its key in the JSON.
CHECKERS = {
    checks.effects: "Each effect once",
    checks.signals: "Each acknowledged signal seen once, in order",
    checks.results: "Results equal to a run with no faults",
    checks.timers: "No timer early or lost",
    checks.stuck: "No agent stuck",
    checks.personal_data: "No planted personal value stored or logged",
    creep.redis_memory: "Redis memory not creeping",
    creep.storage: "Storage not creeping",
    creep.worker_memory: "Worker memory not creeping",
    creep.step_time: "Step time not creeping",
}
TITLES = {checker.__name__: title for checker, title in CHECKERS.items()}
NOT_FAULTS = ("deploy", "resolved")
_MOST_TRAILS = 20  # For each checker.
_NEAR_MS = 3000  # A trail shows the faults that are this close to one of its rows.


def judge(run: RunEvidence, reference: RunEvidence) -> dict[str, Any]:
    """Return the verdict on a run with faults and its reference, as `--json` prints it."""
    summary, violations = {}, list[Entry]()
    for checker in CHECKERS:
        findings = [(one, checker(one, reference)) for one in (run, reference)]
        breaches = [(one, breach) for one, finding in findings for breach in finding.breaches]
        examined = sum(finding.examined for _, finding in findings)
        summary[checker.__name__] = {"examined": examined, "violations": len(breaches)}
        for number, (one, breach) in enumerate(breaches):
            violations.append(_violation(checker.__name__, one, breach, has_trail=number < _MOST_TRAILS))
    faults = Counter(fault["kind"] for fault in run.faults)
    return {
        "ok": not violations,
        **asdict(run.plan.options),
        "violations": violations,
        "kills": faults["kill"],
        "faults": {kind: count for kind, count in sorted(faults.items()) if kind not in NOT_FAULTS},
        "lost_replies": open_shared_state(run.folder).lost_replies,
        "resolved_by_a_person": faults["resolved"],
        "deployed": bool(faults["deploy"]),
        "effects": len({entry["key"] for entry in run.ledger}),
        "signals": sum(entry["action"] == "signal" for entry in run.sent),
        "unsent": sum(len(case._steps) for case in run.plan.cases)
        - len({(one["case"], one["step"]) for one in run.sent if one["answer"] != "chosen"}),
        "outcomes": dict(Counter(outcome["state"] for outcome in run.outcomes.values())),
        "checks": summary,
    }


def _violation(check: str, run: RunEvidence, breach: Breach, *, has_trail: bool) -> Entry:
    outcome = run.outcomes.get(-1 if breach.case is None else breach.case)
    return {
        "check": check,
        "run": run.name,
        "seed": run.plan.options.seed,
        "agent": outcome and outcome["agent"],
        "message": breach.message,
        "trail": _trail(run, outcome) if outcome and has_trail else [],
    }


def _trail(run: RunEvidence, outcome: Entry) -> list[Entry]:
    """Return the agent's audit trail, merged with what the outside world saw of it."""
    case, trail = outcome["case"], []
    for entry in outcome["trail"]:
        details = {name: value for name, value in entry.items() if name != "at" and value is not None}
        trail.append((datetime.fromisoformat(entry["at"]).timestamp() * 1000, "agent", details))
    for entry in (one for one in run.ledger if one["case"] == case):
        event = "found" if entry.get("found") else "effect"
        trail.append(
            (
                entry["at_ms"],
                "ledger",
                {"event": event, **{name: entry[name] for name in ("tool", "key", "pid")}},
            )
        )
    for entry in (one for one in run.sent if one["case"] == case and one["answer"] != "chosen"):
        details = {name: entry[name] for name in ("name", "step", "answer") if name in entry}
        trail.append((entry["at_ms"], "sender", {"event": entry["action"], **details}))
    moments = sorted(at_ms for at_ms, _, _ in trail)
    for fault in (one for one in run.faults if one["kind"] != "resolved"):  # Its own trail has those.
        near = moments[max((place := bisect(moments, fault["at_ms"])) - 1, 0) : place + 1]
        if fault.get("case", case) == case and any(abs(fault["at_ms"] - at_ms) < _NEAR_MS for at_ms in near):
            details = {name: fault[name] for name in ("where", "pid") if name in fault}
            trail.append((fault["at_ms"], "soak", {"event": fault["kind"], **details}))
    trail.sort(key=lambda row: row[0])
    return [
        {"at": to_datetime(round(at_ms)).isoformat(), "from": source, **details}
        for at_ms, source, details in trail
    ]
