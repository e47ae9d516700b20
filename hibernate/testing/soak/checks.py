"""The checkers of what agents did. Each is given a run, and the run without faults, which may be the same."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise

from hibernate.model.manifest import ENDED
from hibernate.testing.harness.ledger import Entry
from hibernate.testing.soak import rounds
from hibernate.testing.soak.findings import Breach, Finding, Observed
from hibernate.testing.soak.options import DAY_MS, SPREAD_SECONDS
from hibernate.testing.soak.skipping import WINDOW_MS
from hibernate.timing import to_datetime

_LATE_MS = 3 * WINDOW_MS  # A window of the skipping clock, and time to recover from faults.
_DRIFT_DAYS = 1  # How far late wakes, and the nights that they then meet, may put one run behind the other.
_AT_ONCE_MS = 30_000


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
    for case in sorted(run.outcomes.keys() & reference.outcomes.keys()):
        entries, when = _comparable_effects(run, reference, case)
        ours, theirs = (Counter({one["key"]: one["tool"] for one in side}.values()) for side in entries)
        for tool in sorted(ours.keys() | theirs.keys()):
            if (count := ours[tool]) != (expected := theirs[tool]):
                breaches.append(
                    Breach(f"`{tool}` took effect {count} times{when}, and {expected} with no faults.", case)
                )
    return Finding(len({entry["key"] for entry in run.ledger}), breaches)


def signals(run: Observed, reference: Observed) -> Finding:
    """Each acknowledged signal seen once, in order"""
    sent: dict[int, dict[int, object]] = defaultdict(dict)
    for entry in run.sent:
        if entry["action"] == "signal" and entry["answer"] == "acknowledged":
            sent[entry["case"]][entry["step"]] = entry["value"]
    examined, breaches = 0, list(_wrongly_refused(run))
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
    both, breaches = run.ended & reference.ended, []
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
    for case, outcome in reference.outcomes.items():
        if _waits(outcome) and _is_left_behind(reference, run, case):
            ended = f"It ended with {_short(run.outcomes[case]['result'])}"
            breaches.append(Breach(f"{ended}, and with no faults was left {_standing(outcome)}", case))
    breaches += _failed_children(run, reference)
    return Finding(0 if run is reference else len(both), breaches)


def timers(run: Observed, reference: Observed) -> Finding:
    """No timer early or lost"""
    breaches = []
    for timer in run.first_wakes:
        due = f"A timer that was due on day {run.day(timer['due_ms']):.3f}"
        if (early_ms := timer["due_ms"] - timer["woke_ms"]) > 0:
            breaches.append(Breach(f"{due} fired {early_ms / 1000:,} s early.", timer["case"]))
        elif timer["woke_ms"] > latest_wake_ms(run, timer["due_ms"]) and not _was_escalated(run, timer):
            breaches.append(
                Breach(f"{due} fired {timedelta(seconds=-early_ms // 1000)} late.", timer["case"])
            )
    left = *run.outcomes.values(), *run.children
    sleepers = [one for one in left if one["state"] == "hibernated" and one["wake_at_ms"]]
    for outcome in sleepers:
        if outcome["at_ms"] > latest_wake_ms(run, outcome["wake_at_ms"]):
            day = run.day(outcome["wake_at_ms"])
            breaches.append(Breach(f"A timer that was due on day {day:.3f} never fired.", outcome["case"]))
    return Finding(len(run.first_wakes) + len(sleepers), breaches)


def stuck(run: Observed, reference: Observed) -> Finding:
    """No agent stuck"""
    breaches = [Breach(f"On day {run.day(one['at_ms']):.2f}: {one['what']}") for one in run.troubles]
    for case in run.plan.cases:
        if not (outcome := run.outcomes.get(case.number)):
            breaches.append(Breach(f"Case {case.number} never started, or could not be read.", case.number))
        elif outcome["state"] not in ENDED and not _waits(outcome):
            breaches.append(Breach(f"It was left {_standing(outcome)}", case.number))
        elif _is_left_behind(run, reference, case.number):
            breaches.append(
                Breach(f"It ended with no faults, but was left {_standing(outcome)}", case.number)
            )
        elif days := _days_fallen_silent(run, reference, case.number):
            silent = f"For its last {days:.1f} days it did nothing, which it never did with no faults"
            breaches.append(Breach(f"{silent}. It was left {_standing(outcome)}", case.number))
    breaches += _stuck_children(run, reference)
    return Finding(len(run.plan.cases), breaches)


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


def _has_all_ended(case: int, run: Observed) -> bool:
    return case in run.ended and all(child["state"] in ENDED for child in run.by_case.children[case])


def _comparable_effects(run: Observed, reference: Observed, case: int) -> tuple[list[list[Entry]], str]:
    """Those of each run that lateness cannot change, and words for which they are."""
    entries = [one.by_case.ledger[case] for one in (run, reference)]
    if _has_all_ended(case, run) and _has_all_ended(case, reference):
        return entries, ""
    # Its children may be anywhere.
    own = [[one for one in side if one["agent"] == run.outcomes[case]["agent"]] for side in entries]
    if case in run.ended and case in reference.ended:
        return own, ""
    if _rests_alike(run, reference, case) and not _is_brisk(own[1]):
        next_ms = run.outcomes[case]["wake_at_ms"] or math.inf  # That may have come before the workers ended.
        return [[one for one in side if one["at_ms"] < next_ms] for side in own], ""
    if times_ms := rounds.after_as_many_sleeps(run, reference, case):
        before = zip(own, times_ms, strict=True)
        return [[one for one in side if one["at_ms"] < ms] for side, ms in before], " in as many sleeps"
    return [[], []], ""


def _failed_children(run: Observed, reference: Observed) -> Iterator[Breach]:
    """A parent that is given a failure deals with it, and one that lives may yet ask."""
    for child in (one for one in run.children if one["state"] == "failed"):
        case, what = child["case"], f"The child {child['agent']} failed"
        is_lost = child["agent"] not in run.awaited and (child["is_detached"] or case in run.ended)
        if not is_lost:
            continue
        ours, theirs = (
            sum(other["state"] == "failed" for other in one.by_case.children[case])
            for one in (run, reference)
        )
        if ours > theirs and _has_all_ended(case, reference):
            yield Breach(f"{what}, and with no faults fewer did: {child['reason']}", case)
        elif not run.plan.scenario.may_fail and (run is reference or not theirs):
            yield Breach(f"{what}, and no parent asked for its result: {child['reason']}", case)


def _stuck_children(run: Observed, reference: Observed) -> Iterator[Breach]:
    for child in (one for one in run.children if one["state"] not in ENDED):
        case, left = child["case"], f"The child {child['agent']} was left {_standing(child)}"
        if not _waits(child):
            yield Breach(left, case)
        elif not child["wake_at_ms"] and case in run.ended and _has_all_ended(case, reference):
            yield Breach(f"{left} With no faults, every child ended.", case)


def _days_fallen_silent(run: Observed, reference: Observed, case: int) -> float:
    """0 unless it waits in both runs, and has done so for far longer than it ever did with no faults."""
    if case in run.ended or case not in reference.outcomes or not _waits(reference.outcomes[case]):
        return 0
    days, usual = (
        rounds.silences_ms(run, case)[-1] / DAY_MS,
        max(rounds.silences_ms(reference, case)) / DAY_MS,
    )
    return days if days > usual + _DRIFT_DAYS else 0


def _was_escalated(run: Observed, timer: Entry) -> bool:
    """An `escalate` in one branch holds the timers of the others until it is answered."""
    answers = (one["at_ms"] for one in run.by_case.sent[timer["case"]] if one["action"] == "resolve")
    return any(
        timer["due_ms"] < at_ms and timer["woke_ms"] <= latest_wake_ms(run, at_ms) for at_ms in answers
    )


def _rests_alike(run: Observed, reference: Observed, case: int) -> bool:
    """Whether both runs left it waiting for no timer, or for the same one, as a cron does."""
    ours, theirs = run.outcomes[case], reference.outcomes[case]
    if not (_waits(ours) and _waits(theirs)):
        return False
    if not (ours["wake_at_ms"] or theirs["wake_at_ms"]):
        return True
    # A night ends at one time for all, and in real time the two runs begin apart.
    is_own_timer = not ours["reason"] and run.plan.origin_ms == reference.plan.origin_ms
    return is_own_timer and ours["wake_at_ms"] == theirs["wake_at_ms"]


def _is_brisk(entries: list[Entry]) -> bool:
    """A cron that is quicker than a wake may be late misses some of its times."""
    gaps = (later["at_ms"] - earlier["at_ms"] for earlier, later in pairwise(entries))
    return any(_AT_ONCE_MS < gap < _LATE_MS for gap in gaps)


def _is_left_behind(run: Observed, other: Observed, case: int) -> bool:
    """Whether it ended in the other run alone. One that sleeps may just be a little later in this one."""
    outcome, ended = run.outcomes[case], other.outcomes.get(case)
    if outcome["state"] in ENDED or not ended or ended["state"] not in ENDED:
        return False
    sleeps = (outcome.get("wake_at_ms") or 0) > outcome["at_ms"]
    return not sleeps or run.day(outcome["at_ms"]) - other.day(ended["ended_ms"]) > _DRIFT_DAYS


def _waits(outcome: Entry) -> bool:
    return outcome["state"] in ("hibernated", "paused") or (outcome["reason"] or "").startswith("escalated")


def _wrongly_refused(run: Observed) -> Iterator[Breach]:
    """Only an agent that has ended may turn a sender away."""
    for one in run.sent:
        if one["answer"] in ("AgentFinished", "AgentNotFound") and one["case"] in run.outcomes:
            ended_ms = run.outcomes[one["case"]].get("ended_ms", math.inf)
            if one["at_ms"] + _AT_ONCE_MS < ended_ms:
                step = f"Step {one['step']} ({one['action']})"
                yield Breach(f"{step} was refused with {one['answer']} before it had ended.", one["case"])


def _standing(outcome: Entry) -> str:
    where = f" at {outcome['location']}" if outcome.get("location") else ""
    waits = f", waiting for {', '.join(outcome['waiting_for'])}" if outcome.get("waiting_for") else ""
    return f"{outcome['state']}{where}{waits}. {outcome['reason'] or ''}".strip()


def _short(value: object) -> str:
    return f"{json.dumps(value):.200}"
