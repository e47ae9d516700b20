"""Lay out the audit trail so that weeks of it stay readable: by day, a row for a call, and repeats folded."""

import itertools
from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

Row = dict[str, Any]

_OF_A_CALL = ("attempt", "attempt_failed", "attempt_withdrawn", "returned", "raised")
_ROUTINE = ("woken", "waiting", "signal", "returned")
_FEWEST_FOLDED, _LEAST_GAP_SECONDS = 12, 600
_LAID_OUT = (
    "at",
    "event",
    "by",
    "name",
    "tool",
    "call",
    "waiting_for",
    "reason",
    "until",
    "attempt",
    "within",
)


class Run(NamedTuple):
    """Neighbouring rows, newest first. A long run of routine ones has a summary, and is shown folded."""

    rows: list[Row]
    summary: list[tuple[str, int]]


def days_of(entries: list[Row]) -> list[tuple[str, list[Run]]]:
    """Return each day with its runs, newest first."""
    rows = _with_calls_joined(entries)
    for earlier, later in itertools.pairwise(rows):
        gap = _seconds_between(earlier["at"], later["at"])
        later["gap_seconds"] = gap if gap >= _LEAST_GAP_SECONDS else None
    by_day = itertools.groupby(reversed(rows), lambda row: row["at"][:10])
    return [(day[0]["at"], _runs(day)) for day in (list(group) for _, group in by_day)]


def _with_calls_joined(entries: list[Row]) -> list[Row]:
    """Return a row for each entry, but only one for all of a call's attempts, at the place of its last."""
    rows: dict[object, Row] = {}
    for number, entry in enumerate(entries):
        if entry["event"] not in _OF_A_CALL or "tool" not in entry:
            rest = {name: value for name, value in entry.items() if name not in _LAID_OUT}
            rows[number] = entry | {"rest": rest}
            continue
        before = rows.pop(entry["call"], {"failures": []})
        row: Row = {**before, "is_call": True, "error": None, "message": None, **entry}
        rows[entry["call"]] = row
        if entry["event"] == "attempt":
            row["began_at"], row["duration_ms"] = entry["at"], None
        elif entry["event"] == "attempt_failed":
            row["failures"] = [*before["failures"], entry]
        if entry["event"] in ("returned", "raised") and row.get("duration_ms") is None and "began_at" in row:
            row["duration_ms"] = 1000 * _seconds_between(row["began_at"], entry["at"])
    return list(rows.values())


def _runs(rows: list[Row]) -> list[Run]:
    runs = []
    for is_routine, group in itertools.groupby(
        rows, lambda row: row["event"] in _ROUTINE and not row.get("failures")
    ):
        run = list(group)
        # The newest few stay in view, since they are what the agent has just done.
        runs.append(Run(run[:4], []))
        if is_routine and len(run) >= 4 + _FEWEST_FOLDED:
            runs.append(
                Run(run[4:], Counter(row.get("tool") or row["event"] for row in run[4:]).most_common(5))
            )
        else:
            runs[-1] = Run(run, [])
    return runs


def _seconds_between(earlier: str, later: str) -> float:
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
