"""Show a soak's progress and its verdict in a terminal."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import rich.progress
from rich.console import Console

from hibernate.cli.output import say, say_line
from hibernate.testing.soak.options import Options
from hibernate.testing.soak.run import Progress
from hibernate.testing.soak.verdict import TITLES
from hibernate.text import counted

_LINE_SECONDS, _REAL_TIME_LINE_SECONDS = 15, 600
_VIOLATIONS_SHOWN, _TRAIL_SHOWN = 10, 60


@contextlib.contextmanager
def showing_progress(options: Options) -> Iterator[Callable[[Progress], None]]:
    """Yield a function that shows progress: as bars on a terminal, and otherwise as an occasional line."""
    console, tasks, next_line = Console(stderr=True, highlight=False), dict[str, rich.progress.TaskID](), 0.0
    decimals = max(2 - math.floor(math.log10(options.days)), 0)
    columns = (
        rich.progress.SpinnerColumn(),
        "{task.description}",
        rich.progress.BarColumn(None),
        "{task.fields[figures]}",
    )

    def show(now: Progress) -> None:
        nonlocal next_line
        run = "With faults" if now.has_faults else "No faults  "
        figures = f"day {now.day:.{decimals}f} of {options.days:g}, {now.ended:,} of {now.started:,} ended"
        figures += f", {counted(now.effects, 'effect')}"
        figures += f", {counted(now.kills, 'kill')}" * now.has_faults
        if is_new := run not in tasks:
            tasks[run] = display.add_task(run, total=options.days, figures="")
        display.update(tasks[run], completed=now.day, figures=figures)
        if not console.is_terminal and (is_new or time.monotonic() > next_line):
            next_line = time.monotonic() + (_REAL_TIME_LINE_SECONDS if options.real_time else _LINE_SECONDS)
            say(f"{run.strip()}: {figures}", on_stderr=True)

    with rich.progress.Progress(
        *columns, console=console, expand=True, disable=not console.is_terminal, refresh_per_second=4
    ) as display:
        yield show


def show_verdict(verdict: dict[str, Any]) -> None:
    """Print each check's result, the first violation's trail, and whether the soak passed."""
    faults = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in verdict["faults"].items())
    outcomes = ", ".join(f"{count:,} {state}" for state, count in verdict["outcomes"].items())
    done = f"{counted(verdict['effects'], 'effect')}, {counted(verdict['signals'], 'signal')}"
    say(f"Cases: {outcomes}. {done}.")
    if verdict["unsent"]:
        unsent = counted(verdict["unsent"], "step")
        say((f"Never sent: {unsent}, due after the end or waiting for an agent to ask.", "yellow"))
    say(f"Faults: {faults}.\n")
    for name, check in verdict["checks"].items():
        if check["violations"]:
            say(("FAIL  ", "bold red"), f"{TITLES[name]}: {counted(check['violations'], 'violation')}")
        elif check["examined"]:
            say(("ok    ", "green"), TITLES[name], (f" ({check['examined']:,} examined)", "dim"))
        else:
            say(("none  ", "yellow"), TITLES[name], (" (this soak gave no evidence)", "dim"))
    violations = verdict["violations"]
    say()
    if first := next((one for one in violations if one["trail"]), None):
        say_line(f"The trail of {first['agent']}{', at its end' * (len(first['trail']) > _TRAIL_SHOWN)}:")
        for row in first["trail"][-_TRAIL_SHOWN:]:
            details = " ".join(
                f"{name}={value}" for name, value in row.items() if name not in ("at", "from", "event")
            )
            say_line((f"{row['at'][5:23]} {row['from']:<6} ", "dim"), f"{row['event']} {details}", indent=2)
        say()
    # The violations come after the trail, which would otherwise push them off the screen.
    for one in violations[:_VIOLATIONS_SHOWN]:
        about = filter(None, (one["check"], one["agent"], one["run"] == "reference" and "with no faults"))
        say_line((", ".join(about), "bold"), f": {one['message']}")
    if violations:
        say((f"Failed with seed {verdict['seed']}: {counted(len(violations), 'violation')}.", "bold red"))
        say(f"Evidence and workers' logs: {verdict['evidence']}")
    else:
        say((f"Passed with seed {verdict['seed']}, in {verdict['seconds']:,.0f} s.", "bold green"))
    say(f"Report: {verdict['report']}")
