"""python -m benchmarks [--scale 10] [history] [list] [artifacts] [once] [stages] [saver]
       python -m benchmarks [window] [recall] [unchanged] [workspace]
       python -m benchmarks [--fraction 0.1] [signal] [wakes] [cost] [busy] [sleepers] [timers] [takeover]
                                             [listing] [check] [requests] [remote] [ask] [limits] [console]
       python -m benchmarks [redaction] [languages] [fixture] [tasks]

Set BEFORE to a checkout of another commit, to run it beside this one in cost, remote, requests, tasks
and redaction.
With no name it runs every measure, or with an option every measure on that option's line.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from benchmarks import measures
from benchmarks.arena import Arena
from benchmarks.checking import check
from benchmarks.contender import Job
from benchmarks.fixture import fixture
from benchmarks.fleet import (
    console,
    cost,
    crowding,
    latency,
    limits,
    listing,
    population,
    punctuality,
    recovery,
    requests,
    throughput,
)
from benchmarks.measures import Rows
from benchmarks.recall import recall
from benchmarks.redaction.labelled import LANGUAGES
from benchmarks.redaction.languages import languages
from benchmarks.redaction.measure import redaction
from benchmarks.tasks import GATHERS, SIZES, tasks
from benchmarks.unchanged import unchanged
from benchmarks.window import window
from benchmarks.workspace import workspace


def stages(arena: Arena, scale: int) -> Rows:
    """Time the stages of a step for each kind of state, each in a process of its own."""
    rows: Rows = {}
    for work, steps in {"history": 5000, "list": 1000, "artifacts": 125}.items():
        job = json.dumps(dataclasses.asdict(Job(work, work, steps * scale, arena.redis.url)))
        environment = {**os.environ, **arena.settings(work, on_s3=False)}
        found = subprocess.check_output([sys.executable, "-m", "benchmarks.stages", job], env=environment)
        for stage, milliseconds in json.loads(found).items():
            rows.setdefault(f"{stage}, ms", {})[work] = milliseconds
    return rows


class Target(NamedTuple):
    """A bound on one of our figures."""

    row: str
    against: tuple[str, ...] | str | None  # Our figure is divided by the best of these peers, or by that row.
    bound: float
    at_least: bool = False
    under: bool = False  # The bound itself is a miss.
    of: str = "hibernate"


FLEET = {
    "signal": latency.signal,
    "ask": latency.ask,
    "remote": latency.remote,
    "wakes": throughput.wakes,
    "cost": cost.cost,
    "requests": requests.requests,
    "busy": crowding.busy,
    "sleepers": population.sleepers,
    "timers": punctuality.timers,
    "limits": limits.limits,
    "takeover": recovery.takeover,
    "listing": listing.listing,
    "console": console.console,
    "check": check,
}
UNSCALED = {"window": window, "recall": recall, "unchanged": unchanged, "workspace": workspace}
WITHOUT_SERVERS = {"redaction": redaction, "languages": languages, "fixture": fixture, "tasks": tasks}
MEASURES = {
    "history": measures.history,
    "list": measures.plain_list,
    "artifacts": measures.artifacts,
    "once": measures.once,
    "stages": stages,
    "saver": measures.saver,
    **UNSCALED,
    **FLEET,
    **WITHOUT_SERVERS,
}
PEERS = ("blob", "DBOS", "LangGraph")
TARGETS = [
    Target("history step at the end, ms", ("DBOS",), 0.9),
    Target("history step at the end, ms", ("floor",), 4),
    Target("history step at the end, ms", "history step 100, ms", 1.25),
    Target("list step at the end, ms", ("blob",), 0.12),
    Target("history, MB stored", None, 12),
    Target("history wake, ms", PEERS, 0.1),
    Target("history wake, ms", PEERS[1:], 0.1),
    Target("history wake and load all, ms", PEERS, 0.5),
    Target("history wake and load all, ms", PEERS[1:], 0.5),
    Target("artifact step, ms", PEERS, 0.5),
    Target("artifacts wake, ms", PEERS, 0.1),
    Target("artifacts wake, peak MB", None, 150),
    Target("artifacts wake and load all, ms", PEERS, 1),
    Target("saver, MB stored", None, 10, under=True),
    *(
        Target("saver, mean of all steps, ms", ("LangGraph",), 1, of=ours)
        for ours in ("hibernate", "hibernate/MinIO")
    ),
    Target(
        "an effect with unchanged state, folder, CPU ms",
        "a read step with unchanged state, folder, CPU ms",
        2,
    ),
    *(
        target
        for step in ("a read", "an effect")
        for target in (
            Target(f"workspace, {step} that changes one file, ms", f"workspace, a walk beside {step}, ms", 2),
            Target(
                f"workspace, {step} that changes one file, mean KB sent",
                None,
                50,
                under=True,
                of="hibernate/MinIO",
            ),
        )
    ),
    Target("signal, median ms", ("DBOS",), 0.6, of="hibernate/memory"),
    Target("ask, median ms", ("Temporal",), 1, of="hibernate/memory"),
    *(Target(f"signal to {what}, as on S3, ms", ("before",), 0.5) for what in ("the next line", "an effect")),
    *(
        Target("wakes a second", ("DBOS",), bound, at_least=True, of=ours)
        for ours, bound in {"hibernate/memory": 1.25, "hibernate": 0.75, "hibernate/MinIO": 0.45}.items()
    ),
    *(
        Target(f"worker CPU for each wake, {sleeper}, ms", ("before",), bound, of="hibernate/MinIO")
        for sleeper, bound in {"small": 0.4, "conversation": 0.3}.items()
    ),
    *(
        Target(f"{work}, {kind}", None, bound)
        for work in ("a signal, a read and the next sleep", "the same for the conversation")
        for kind, bound in {"PUTs": 2.2, "GETs": 3}.items()
    ),
    Target("an effect, PUTs", None, 1.1),
    *(Target(f"busy, {tool}, most at once", "busy agents", 1, at_least=True) for tool in crowding.TOOLS),
    *(
        Target(f"busy, {tool}, {fault}", None, 0)
        for fault in ("leases lost", "calls made twice", "never ended")
        for tool in crowding.TOOLS
    ),
    Target("Redis bytes for each sleeper", None, 1000),
    Target("cold wake among many, ms", "cold wake among few, ms", 1.25),
    *(
        Target(f"{command}, s", "ls of one agent, s", 2)
        for command in (
            "ls",
            "ls of a rare state",
            "ls of a rare name",
            "ls of one tag",
            "ls of a rare reason",
            "stats",
        )
    ),
    *(
        Target(f"{way}, {size:,}, {figure}", f"{way}, {SIZES[0]:,}, {figure}", 2)
        for way in GATHERS
        for size in SIZES[1:]
        for figure in ("KB to Redis a call", "CPU ms a call")
    ),
    Target("1,000 children, CPU ms each", "100 children, CPU ms each", 2),
    Target("longest stall from a cut or rewriting, ms", None, 100),
    Target("a lone step, CPU ms", ("before",), 1.1),
    Target("three weeks, 1 a day, s", None, 1, under=True),
    *(
        target
        for store in ("folder", "MinIO")
        for target in (
            Target(f"check, {store}, s", None, 10, under=True),
            Target(f"search, warm, {store}, ms", None, 50, under=True),
            Target(f"search, after another process's put, {store}, ms", None, 50, under=True),
            Target(f"search, a process's first, {store}, ms", None, 50, under=True),
            Target(f"window, 50,000, {store}, ms", f"window, 1,000, {store}, ms", 1.5),
        )
    ),
    *(Target(f"{page}, many, ms", f"{page}, few, ms", 2) for page in console.LISTS),
    *(Target(f"{page}, long, ms", f"{page}, short, ms", 2) for page in console.TABS),
    Target("timers lost in the rebuild", None, 0),
    Target("use of the limit, %", None, 90, at_least=True),
    Target("calls above the limit in the busiest second", None, 0),
    Target("timers never fired", None, 0),
    Target("timers fired twice", None, 0),
    Target("timers fired early", None, 0),
    Target("takeover of a read call, most s", None, recovery.LEASE_SECONDS + 1),
    Target("takeover of a once call, most s after lease, deadline and grace", None, 1),
    Target("synth, direct identifiers fully covered, %", None, 93, at_least=True),
    Target("synth, precision, %", None, 95, at_least=True),
    Target("nano, direct identifiers fully covered, %", None, 85, at_least=True),
    *(
        Target(f"{name}, {figure} {way}, %", None, bound, under=True)
        for name, figure, bound in (
            ("airline", "left readable", 0.5),
            ("airline", "other text masked", 2),
            ("retail", "left readable", 0.5),
            ("retail", "other text masked", 2),
            ("layouts", "left readable", 4),
        )
        for way in ("by detect", "by record")
    ),
    *(Target(f"{code}, fully covered, %", None, 90, at_least=True) for code in LANGUAGES),
    *(Target(f"{code}, other text masked, %", None, 5, under=True) for code in LANGUAGES),
    Target("records, fully covered, %", None, 98, at_least=True),
    Target("other languages, left readable by record, %", None, 2, under=True),
    Target("conversations through detect, kB/s", ("Presidio",), 1000, at_least=True),
    *(
        Target(f"conversations through {way}, kB/s", ("before",), 0.9, at_least=True)
        for way in ("detect", "record")
    ),
    Target("import and first call of detect, ms", ("before",), 1.11),
    *(
        Target(f"worst shape for {way}, time per byte at 2 MB over 0.2 MB", None, 2)
        for way in ("detect", "record")
    ),
]


def verdicts(rows: Rows, scale: int) -> Iterator[str]:
    """Yield a line for each target that these rows bear on, which says whether it was met."""
    for title, against, bound, at_least, under, ours in TARGETS:
        row = rows.get(title, {})
        # There is no "before" unless BEFORE is set.
        if ours in row and (not isinstance(against, tuple) or any(name.startswith(against) for name in row)):
            if isinstance(against, tuple):
                divisor, name = (max if at_least else min)(
                    (value, name) for name, value in rows[title].items() if name.startswith(against)
                )
            else:
                divisor, name = (rows[against]["hibernate"], f"our {against}") if against else (1, "")
            found, bound = rows[title][ours] / divisor, bound * scale if "stored" in title else bound
            is_met = found >= bound if at_least else found < bound if under else found <= bound
            outcome = "met" if is_met else "MISSED"
            limit = f"{'at least' if at_least else 'under' if under else 'at most'} {bound}"
            title += ours.removeprefix("hibernate").replace("/", ", on ")
            yield f"{outcome:7}{title}: {found:.2f}{name and f'x {name}'} ({limit})"


def to_text(figure: float | None) -> str:
    return "" if figure is None else f"{figure:,.{0 if figure >= 100 or isinstance(figure, int) else 2}f}"


def to_table(rows: Rows) -> Table:
    names = list(dict.fromkeys(name for row in rows.values() for name in reversed(row)))
    table = Table("", *names)
    for title, row in rows.items():
        table.add_row(title, *(to_text(row.get(name)) for name in names))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--scale", type=int)
    parser.add_argument("--fraction", type=float)
    options, terminal = parser.parse_args(), Console(width=160, highlight=False)
    if unknown := set(options.only).difference(MEASURES):
        parser.error(f"there is no measure named {unknown.pop()}")
    if any(size is not None and not 0 < size < math.inf for size in (options.scale, options.fraction)):
        parser.error("--scale and --fraction take a number above 0")
    sizes = {name: options.fraction if name in FLEET else options.scale for name in MEASURES}
    sizes |= dict.fromkeys([*UNSCALED, *WITHOUT_SERVERS])
    for name in options.only or [name for name in MEASURES if sizes[name]] or MEASURES:
        if name in WITHOUT_SERVERS:
            rows = WITHOUT_SERVERS[name]()
        else:
            with contextlib.ExitStack() as lifetime:
                rows = MEASURES[name](Arena(lifetime), sizes[name] or 1)
        if rows:
            terminal.print(to_table(rows), *verdicts(rows, options.scale or 1), sep="\n")


if __name__ == "__main__":
    main()
