"""Compare an agent that never ends by its own timers, since late wakes make its two runs drift apart."""

import math
from itertools import pairwise, takewhile

from hibernate.testing.harness.ledger import Entry
from hibernate.testing.soak.findings import RunEvidence

_LONG_MS = 60_000  # A shorter sleep may end before the store has it, and so be slept twice.


def after_as_many_sleeps(run: RunEvidence, reference: RunEvidence, case: int) -> list[float]:
    """Return, for each run, a time in the last long sleep that both finished, or [] if there is none."""
    both = list(zip(_sleeps(run, case), _sleeps(reference, case), strict=False))
    return [(sleep["since_ms"] + sleep["due_ms"]) / 2 for sleep in both[-1]] if both else []


def silences_ms(run: RunEvidence, case: int) -> list[float]:
    """Return the lengths of the gaps between the agent's timers and effects. The last lasts to the end."""
    outcome, about = run.outcomes[case], run.by_case
    own = (one for one in (*about.timers[case], *about.ledger[case]) if one["agent"] == outcome["agent"])
    moments = sorted(one["at_ms"] for one in (*about.sent[case][:1], *own))
    return [later - earlier for earlier, later in pairwise([*moments, outcome["at_ms"]])] or [0]


def _sleeps(run: RunEvidence, case: int) -> list[Entry]:
    """Return the agent's long sleeps, until a signal, a timeout or another task decides what it does."""
    signals = (one["at_ms"] for one in run.by_case.sent[case] if one["action"] == "signal")
    first_signal_ms, agent = min(signals, default=math.inf), run.outcomes[case]["agent"]
    timers = (one for one in run.by_case.timers[case] if one["agent"] == agent and "since_ms" in one)
    long = sorted((one for one in timers if _lasts_ms(one) >= _LONG_MS), key=lambda one: one["since_ms"])
    if any(later["since_ms"] < earlier["due_ms"] for earlier, later in pairwise(long)):
        return []
    return list(takewhile(lambda one: one["is_sleep"] and one["due_ms"] < first_signal_ms, long))


def _lasts_ms(timer: Entry) -> float:
    return float(timer["due_ms"] - timer["since_ms"])
