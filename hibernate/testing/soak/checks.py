"""The checkers of what agents did. Each is given a run, and the run without faults, which may be the same."""

import json
from collections import Counter, defaultdict
from datetime import timedelta

from hibernate.snapshot.manifest import ENDED
from hibernate.testing.soak.evidence import Entry
from hibernate.testing.soak.findings import Breach, Finding, Observed
from hibernate.testing.soak.options import SPREAD_SECONDS
from hibernate.testing.soak.skipping import WINDOW_MS
from hibernate.timing import to_datetime

_LATE_MS = 3 * WINDOW_MS  # A window of the skipping clock, and time to recover from faults.


def effects(run: Observed, reference: Observed) -> Finding:
    """Each effect once"""
    made = Counter(
        (entry["case"], entry["tool"], entry["key"])
        for entry in run.ledger
        if entry["effect"] == "once" and not entry.get("found")
    )
    breaches = [
        Breach(f"`{tool}` took effect {count} times under the key {key}.", case)
        for (case, tool, key), count in made.items()
        if count > 1
    ]
    here, there = _keys_by_case(run), _keys_by_case(reference)
    for case in _ended(run) & _ended(reference):
        for tool in sorted(here[case].keys() | there[case].keys()):
            if (count := here[case][tool]) != (expected := there[case][tool]):
                breaches.append(
                    Breach(f"`{tool}` took effect {count} times, and {expected} with no faults.", case)
                )
    return Finding(sum(tools.total() for tools in here.values()), breaches)


def signals(run: Observed, reference: Observed) -> Finding:
    """Each acknowledged signal seen once, in order"""
    sent: dict[int, dict[int, object]] = defaultdict(dict)
    for entry in run.sent:
        if entry["action"] == "signal" and entry["answer"] == "acknowledged":
            sent[entry["case"]][entry["step"]] = entry["value"]
    examined, breaches = 0, []
    for case, outcome in run.outcomes.items():
        if (seen := outcome.get("seen")) is not None:
            examined += len(values := list(sent[case].values()))
            if seen != values:
                at = next(
                    (n for n, pair in enumerate(zip(seen, values, strict=False)) if pair[0] != pair[1]), None
                )
                at = min(len(seen), len(values)) if at is None else at
                breaches.append(
                    Breach(
                        f"It saw {len(seen)} signals, and {len(values)} were acknowledged. "
                        f"From number {at + 1} it saw {_short(seen[at:])}, not {_short(values[at:])}.",
                        case,
                    )
                )
    return Finding(examined, breaches)


def results(run: Observed, reference: Observed) -> Finding:
    """Results equal to a run with no faults"""
    both, breaches = _ended(run) & _ended(reference), []
    for case in sorted(both):
        ours, theirs = (json.dumps(one.outcomes[case]["result"], sort_keys=True) for one in (run, reference))
        outcome = run.outcomes[case]
        if ours != theirs:
            same = next(
                (at for at, pair in enumerate(zip(ours, theirs, strict=False)) if len(set(pair)) > 1), 0
            )
            start = max(same - 60, 0)
            shown = [f"{'…' * bool(start)}{text[start : start + 200]}" for text in (ours, theirs)]
            breaches.append(Breach(f"It ended with {shown[0]}, and with no faults with {shown[1]}.", case))
        elif run is reference and outcome["state"] == "failed" and not run.plan.scenario.may_fail:
            breaches.append(Breach(f"It failed: {outcome['reason']}", case))
    return Finding(0 if run is reference else len(both), breaches)


def timers(run: Observed, reference: Observed) -> Finding:
    """No timer early or lost"""
    breaches = []
    for timer in run.first_wakes:
        due = f"A timer that was due on day {run.day(timer['due_ms']):.3f}"
        if (early_ms := timer["due_ms"] - timer["woke_ms"]) > 0:
            breaches.append(Breach(f"{due} fired {early_ms / 1000:,} s early.", timer["case"]))
        elif timer["woke_ms"] > latest_wake_ms(run, timer["due_ms"]):
            breaches.append(
                Breach(f"{due} fired {timedelta(seconds=-early_ms // 1000)} late.", timer["case"])
            )
    sleepers = [one for one in run.outcomes.values() if one["state"] == "hibernated" and one["wake_at_ms"]]
    for outcome in sleepers:
        if outcome["at_ms"] > latest_wake_ms(run, outcome["wake_at_ms"]):
            day = run.day(outcome["wake_at_ms"])
            breaches.append(Breach(f"A timer that was due on day {day:.3f} never fired.", outcome["case"]))
    return Finding(len(run.first_wakes) + len(sleepers), breaches)


def stuck(run: Observed, reference: Observed) -> Finding:
    """No agent stuck"""
    breaches = [Breach(f"On day {run.day(one['at_ms']):.2f}: {one['what']}") for one in run.troubles]
    ended_elsewhere = _ended(reference)
    for case, outcome in run.outcomes.items():
        state, reason = outcome["state"], outcome["reason"] or ""
        waits = state in ("hibernated", "paused") or reason.startswith("escalated")
        # One that sleeps may have been a moment behind when the soak ended.
        is_behind = case in ended_elsewhere and not (outcome.get("wake_at_ms") or 0) > outcome["at_ms"]
        if state not in ENDED and (is_behind or not waits):
            breaches.append(Breach(f"It was left {_standing(outcome)}", case))
    return Finding(len(run.outcomes), breaches)


def personal_data(run: Observed, reference: Observed) -> Finding:
    """No planted personal value stored or logged"""
    leaks = dict.fromkeys((leak["case"], leak["value"], leak["where"]) for leak in run.leaks)
    breaches = [Breach(f"{value!r} is in {where}, in the clear.", case) for case, value, where in leaks]
    return Finding(sum(len(run.plan.cases[case]._planted) for case in run.outcomes), breaches)


def latest_wake_ms(run: Observed, due_ms: int) -> float:
    """A night may hold it, also one that begins just after it was due."""
    if night := run.plan.night:
        span = next(night.spans(to_datetime(due_ms)))
        if span.start.timestamp() * 1000 <= due_ms + _LATE_MS:
            return (span.end.timestamp() + SPREAD_SECONDS) * 1000 + _LATE_MS
    return due_ms + _LATE_MS


def _ended(run: Observed) -> set[int]:
    return {case for case, outcome in run.outcomes.items() if outcome["state"] in ENDED}


def _keys_by_case(run: Observed) -> dict[int, Counter[str]]:
    found: dict[int, Counter[str]] = defaultdict(Counter)
    for case, tool, _ in {(entry["case"], entry["tool"], entry["key"]) for entry in run.ledger}:
        found[case][tool] += 1
    return found


def _standing(outcome: Entry) -> str:
    where = f" at {outcome['location']}" if outcome.get("location") else ""
    waits = f", waiting for {', '.join(outcome['waiting_for'])}" if outcome.get("waiting_for") else ""
    return f"{outcome['state']}{where}{waits}. {outcome['reason'] or ''}".strip()


def _short(value: object) -> str:
    return f"{json.dumps(value):.200}"
