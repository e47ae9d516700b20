"""The checkers of what agents did.

Each is given a run and the reference, which is the run without faults. The two may be the same.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise

from hibernate.model.manifest import ENDED
from hibernate.testing.harness.ledger import Entry
from hibernate.testing.soak import endless_agents
from hibernate.testing.soak.findings import Breach, Finding, RunEvidence
from hibernate.testing.soak.options import DAY_MS, SPREAD_SECONDS
from hibernate.testing.soak.skipping import WINDOW_MS
from hibernate.timing import to_datetime

_LATE_MS = 3 * WINDOW_MS  # A window of the skipping clock, and time to recover from faults.
_DRIFT_DAYS = 1  # How far late wakes, and the nights that they then meet, may put one run behind the other.
_AT_ONCE_MS = 30_000


def effects(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that no `once` effect was repeated, and that each case made as many as in the reference."""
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


def signals(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that each acknowledged signal was seen once and in order, and none was wrongly refused."""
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


def results(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that each case ended as it did in the reference, and that no failure went unseen."""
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
            breaches.append(Breach(f"{ended}, and with no faults was left {_describe_state(outcome)}", case))
    breaches += [*_failed_children(run, reference), *_other_replies(run, reference)]
    return Finding(0 if run is reference else len(both), breaches)


def timers(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that no timer fired early, too late or never."""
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


def stuck(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that every agent ended or was left waiting, and that the run itself did not stall."""
    breaches = [Breach(f"On day {run.day(one['at_ms']):.2f}: {one['what']}") for one in run.troubles]
    for case in run.plan.cases:
        if not (outcome := run.outcomes.get(case.number)):
            breaches.append(Breach(f"Case {case.number} never started, or could not be read.", case.number))
        elif outcome["state"] not in ENDED and not _waits(outcome):
            breaches.append(Breach(f"It was left {_describe_state(outcome)}", case.number))
        elif _is_left_behind(run, reference, case.number):
            breaches.append(
                Breach(f"It ended with no faults, but was left {_describe_state(outcome)}", case.number)
            )
        elif days := _days_fallen_silent(run, reference, case.number):
            silent = f"For its last {days:.1f} days it did nothing, which it never did with no faults"
            breaches.append(Breach(f"{silent}. It was left {_describe_state(outcome)}", case.number))
    breaches += _stuck_children(run, reference)
    return Finding(len(run.plan.cases), breaches)


def personal_data(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that no planted value was stored or logged in the clear."""
    leaks = dict.fromkeys((leak["case"], leak["value"], leak["where"]) for leak in run.leaks)
    breaches = [Breach(f"{value!r} is in {where}, in the clear.", case) for case, value, where in leaks]
    return Finding(sum(len(run.plan.cases[case]._planted) for case in run.outcomes), breaches)


def latest_wake_ms(run: RunEvidence, due_ms: int) -> float:
    """Return the latest time at which a timer may fire.

    A night may hold it back, even one that begins just after the timer was due.
    """
    if night := run.plan.night:
        span = next(night.spans(to_datetime(due_ms)))
        if span.start.timestamp() * 1000 <= due_ms + _LATE_MS:
            return (span.end.timestamp() + SPREAD_SECONDS) * 1000 + _LATE_MS
    return due_ms + _LATE_MS


def _has_all_ended(case: int, run: RunEvidence) -> bool:
    """Tell whether a case's agent and all its children have ended."""
    return case in run.ended and all(child["state"] in ENDED for child in run.by_case.children[case])


def _comparable_effects(run: RunEvidence, reference: RunEvidence, case: int) -> tuple[list[list[Entry]], str]:
    """Return the effects of a case, in each run, that lateness cannot change.

    The second value is words for a message, which say what part of the case those effects are from.
    """
    entries = [one.by_case.ledger[case] for one in (run, reference)]
    if _has_all_ended(case, run) and _has_all_ended(case, reference):
        return entries, ""
    # Its children may have come any distance, so only its own effects are compared.
    own = [[one for one in side if one["agent"] == run.outcomes[case]["agent"]] for side in entries]
    if case in run.ended and case in reference.ended:
        return own, ""
    if _rests_alike(run, reference, case) and not _is_frequent(own[1]):
        next_ms = run.outcomes[case]["wake_at_ms"] or math.inf  # It may have fired before the run ended.
        return [[one for one in side if one["at_ms"] < next_ms] for side in own], ""
    if times_ms := endless_agents.after_as_many_sleeps(run, reference, case):
        before = zip(own, times_ms, strict=True)
        return [[one for one in side if one["at_ms"] < ms] for side, ms in before], " in as many sleeps"
    return [[], []], ""


def _other_replies(run: RunEvidence, reference: RunEvidence) -> Iterator[Breach]:
    """Yield a breach for each request whose reply is not the one that it got in the reference."""
    expected = {(one["case"], one["step"]): one["reply"] for one in reference.sent if "reply" in one}
    for one in (one for one in run.sent if "reply" in one):
        if (reply := one["reply"]) != (theirs := expected.get((one["case"], one["step"]), reply)):
            what = f"Step {one['step']} got the reply {_short(reply)}"
            yield Breach(f"{what}, and with no faults {_short(theirs)}.", one["case"])


def _failed_children(run: RunEvidence, reference: RunEvidence) -> Iterator[Breach]:
    """Yield a breach for each child whose failure no parent was given, or can still ask for."""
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


def _stuck_children(run: RunEvidence, reference: RunEvidence) -> Iterator[Breach]:
    """Yield a breach for each child that has stopped, or waits for good only under faults."""
    for child in (one for one in run.children if one["state"] not in ENDED):
        case, left = child["case"], f"The child {child['agent']} was left {_describe_state(child)}"
        if not _waits(child):
            yield Breach(left, case)
        elif not child["wake_at_ms"] and case in run.ended and _has_all_ended(case, reference):
            yield Breach(f"{left} With no faults, every child ended.", case)


def _days_fallen_silent(run: RunEvidence, reference: RunEvidence, case: int) -> float:
    """Return for how many days a waiting agent has done nothing, or 0 if that is usual for it.

    It is usual unless it is far longer than any such time in the reference.
    """
    if case in run.ended or case not in reference.outcomes or not _waits(reference.outcomes[case]):
        return 0
    days, usual = (
        endless_agents.silences_ms(run, case)[-1] / DAY_MS,
        max(endless_agents.silences_ms(reference, case)) / DAY_MS,
    )
    return days if days > usual + _DRIFT_DAYS else 0


def _was_escalated(run: RunEvidence, timer: Entry) -> bool:
    """Tell whether a late timer was held back by an `escalate` in another of the agent's tasks."""
    answers = (one["at_ms"] for one in run.by_case.sent[timer["case"]] if one["action"] == "resolve")
    return any(
        timer["due_ms"] < at_ms and timer["woke_ms"] <= latest_wake_ms(run, at_ms) for at_ms in answers
    )


def _rests_alike(run: RunEvidence, reference: RunEvidence, case: int) -> bool:
    """Tell whether both runs left the agent waiting for no timer, or for the same one, as a cron does."""
    ours, theirs = run.outcomes[case], reference.outcomes[case]
    if not (_waits(ours) and _waits(theirs)):
        return False
    if not (ours["wake_at_ms"] or theirs["wake_at_ms"]):
        return True
    # A night ends at one time for all, and in real time the two runs begin apart.
    is_own_timer = not ours["reason"] and run.plan.origin_ms == reference.plan.origin_ms
    return is_own_timer and ours["wake_at_ms"] == theirs["wake_at_ms"]


def _is_frequent(entries: list[Entry]) -> bool:
    """Tell whether effects come so often that a late wake would make a cron miss some of its times."""
    gaps = (later["at_ms"] - earlier["at_ms"] for earlier, later in pairwise(entries))
    return any(_AT_ONCE_MS < gap < _LATE_MS for gap in gaps)


def _is_left_behind(run: RunEvidence, other: RunEvidence, case: int) -> bool:
    """Tell whether a case ended only in the other run. One that sleeps may be a little later in this one."""
    outcome, ended = run.outcomes[case], other.outcomes.get(case)
    if outcome["state"] in ENDED or not ended or ended["state"] not in ENDED:
        return False
    sleeps = (outcome.get("wake_at_ms") or 0) > outcome["at_ms"]
    return not sleeps or run.day(outcome["at_ms"]) - other.day(ended["ended_ms"]) > _DRIFT_DAYS


def _waits(outcome: Entry) -> bool:
    """Tell whether an agent was left asleep, paused, or waiting for the answer to an `escalate`."""
    return outcome["state"] in ("hibernated", "paused") or (outcome["reason"] or "").startswith("escalated")


def _wrongly_refused(run: RunEvidence) -> Iterator[Breach]:
    """Yield a breach for each step that was refused although its agent had not ended."""
    for one in run.sent:
        if one["answer"] in ("AgentFinished", "AgentNotFound") and one["case"] in run.outcomes:
            ended_ms = run.outcomes[one["case"]].get("ended_ms", math.inf)
            if one["at_ms"] + _AT_ONCE_MS < ended_ms:
                step = f"Step {one['step']} ({one['action']})"
                yield Breach(f"{step} was refused with {one['answer']} before it had ended.", one["case"])


def _describe_state(outcome: Entry) -> str:
    """Describe the state in which an agent was left."""
    where = f" at {outcome['location']}" if outcome.get("location") else ""
    waits = f", waiting for {', '.join(outcome['waiting_for'])}" if outcome.get("waiting_for") else ""
    return f"{outcome['state']}{where}{waits}. {outcome['reason'] or ''}".strip()


def _short(value: object) -> str:
    return f"{json.dumps(value):.200}"
