"""Write the report: one self-contained HTML file, with the verdict and charts over the days."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import jinja2
import numpy

from hibernate.model.manifest import State
from hibernate.testing.harness.ledger import Entry
from hibernate.testing.soak import charts
from hibernate.testing.soak.charts import Chart, Points, Style, chart
from hibernate.testing.soak.findings import RunEvidence
from hibernate.testing.soak.verdict import NOT_FAULTS, TITLES
from hibernate.timing import to_datetime

_BINS = 21
_MOST_SHOWN = 200


def write_report(path: Path, verdict: dict[str, Any], run: RunEvidence, reference: RunEvidence) -> None:
    source = (files(__package__) / "report.html").read_text(encoding="utf-8")
    page = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    ).render(
        verdict=verdict, titles=TITLES, charts=_charts(run, reference), frame=charts, most_shown=_MOST_SHOWN
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _charts(run: RunEvidence, reference: RunEvidence) -> list[Chart]:
    days = run.plan.options.days
    deploy = next((run.day(fault["at_ms"]) for fault in run.faults if fault["kind"] == "deploy"), None)

    def plot(title: str, style: Style, series: dict[str, Points]) -> Chart:
        return chart(title, style, series, days, deploy)

    def sampled(one: RunEvidence, value: Callable[[Entry], float]) -> Points:
        return [(one.day(sample["at_ms"]), value(sample)) for sample in one.between(one.samples, 0, 1.001)]

    def both(value: Callable[[Entry], float]) -> dict[str, Points]:
        return {"with faults": sampled(run, value), "without": sampled(reference, value)}

    def counted(kind: str) -> Points:
        bins = _binned(run, ((fault["at_ms"], 1) for fault in run.faults if fault["kind"] == kind))
        return [(days * number / _BINS, len(bins[number])) for number in range(_BINS)]

    def spread(values: Iterable[tuple[float, float]]) -> dict[str, Points]:
        bins = sorted(_binned(run, values).items())
        return {
            label: [(days * (n + 0.5) / _BINS, float(numpy.percentile(some, share))) for n, some in bins]
            for label, share in (("median", 50), ("95th percentile", 95))
        }

    kinds = sorted(
        {fault["kind"] for fault in run.faults} - {*NOT_FAULTS}, key=lambda kind: (kind != "kill", kind)
    )
    states = {
        state: sampled(run, lambda sample, state=state: sample["states"].get(state, 0))  # type: ignore[misc]
        for state in sorted(get_args(State), key=lambda state: state != "hibernated")
    }
    return [
        plot("Agents by state, children included, until they expire", "areas", states),
        plot("Faults", "bars", {kind.replace("_", " "): counted(kind) for kind in kinds}),
        plot(
            "From one tool to the next, in ms",
            "lines",
            spread((step["at_ms"], step["ms"]) for step in run.steps),
        ),
        plot("From a timer to the next line, in real ms", "lines", spread(_wake_delays(run))),
        plot("The store, in MB", "lines", both(lambda sample: sample["store_bytes"] / 1e6)),
        plot("Redis's keys, in MB", "lines", both(lambda sample: sample["redis_bytes"] / 1e6)),
        plot(
            "The largest worker, in MB",
            "lines",
            both(lambda one: max(one["workers"].values(), default=0) / 1e6),
        ),
    ]


def _binned(run: RunEvidence, values: Iterable[tuple[float, float]]) -> dict[int, list[float]]:
    """Group the values of (time, value) pairs into equal parts of the soak."""
    bins = defaultdict(list)
    for at_ms, value in values:
        bins[min(max(int(_BINS * run.day(at_ms) / run.plan.options.days), 0), _BINS - 1)].append(value)
    return bins


def _wake_delays(run: RunEvidence) -> Iterable[tuple[float, float]]:
    """Yield each timer's time and how late it fired, not counting skipped time.

    Timers that were early, or that a night held, are left out.
    """
    night = run.plan.night
    for timer in run.first_wakes:
        due = to_datetime(timer["due_ms"])
        if timer["woke_ms"] >= timer["due_ms"] and (not night or next(night.spans(due)).start > due):
            yield timer["woke_ms"], timer["woke_ms"] - max(timer["due_ms"], timer["skipped_to_ms"])
