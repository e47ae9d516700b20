"""Our CPU time. Each run has a process of its own, so no cache has seen its text."""

import math
import os
import pickle
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.measures import Rows
from benchmarks.redaction.one_run import WAYS
from benchmarks.redaction.shapes import SHAPES, Shape

_START_UP = """
import time
started = time.process_time()
from hibernate.redact import detect
detect("Jane Roe, jane@example.com, 212-555-0147.")
print(time.process_time() - started)
"""
_TURNS = 15
_MOST_RUNS = 5
_ENOUGH_SECONDS = 1  # Shorter runs are noisy, so they are repeated.


def kilobytes_a_second(way: str, groups: list[list[str]], warm_up: list[str]) -> dict[str, float]:
    size = sum(len(text.encode()) for texts in groups for text in texts)
    seconds = _in_turns(lambda environment: _seconds(way, groups, warm_up, environment))
    return {name: size / 1000 / least for name, least in seconds.items()}


def start_up_milliseconds() -> dict[str, float]:
    def seconds(environment: dict[str, str]) -> float:
        return float(subprocess.check_output([sys.executable, "-P", "-c", _START_UP], env=environment))

    return {name: 1000 * least for name, least in _in_turns(seconds).items()}


def _in_turns(seconds: Callable[[dict[str, str]], float]) -> dict[str, float]:
    """Return the least time of this checkout and, if BEFORE names another, of that one."""
    environments = {"hibernate": dict(os.environ)}
    if before := os.environ.get("BEFORE"):
        environments["before"] = {**os.environ, "PYTHONPATH": before}
    runs = [{name: seconds(one) for name, one in environments.items()} for _ in range(_TURNS)]
    return {name: min(run[name] for run in runs) for name in environments}


def linearity() -> Rows:
    rows: Rows = {}
    for name in WAYS:
        large, growth = {}, {}
        for title, shape in SHAPES.items():
            small, large[title] = (_shape_seconds(name, shape, size) for size in (200_000, 2_000_000))
            growth[title] = large[title] / 10 / small if math.isfinite(small) else math.inf
            print(
                f"{name}, {title}: {large[title]:.2f} s for 2 MB, {growth[title]:.2f}x per byte", flush=True
            )
        rows[f"worst shape for {name}, time per byte at 2 MB over 0.2 MB"] = {
            "hibernate": max(growth.values())
        }
        rows[f"slowest shape for {name}, s for 2 MB"] = {"hibernate": max(large.values())}
    return rows


def _shape_seconds(way: str, shape: Shape, size: int) -> float:
    text, warm_up = shape(size), [shape(1000)]
    runs: list[float] = []
    while len(runs) < _MOST_RUNS and sum(runs) < _ENOUGH_SECONDS:
        runs.append(_seconds(way, [[text]], warm_up))
    return statistics.median(runs)


def _seconds(
    way: str, groups: list[list[str]], warm_up: list[str], environment: dict[str, str] | None = None
) -> float:
    """Return the CPU seconds of one run in a new process, or infinity if it has to be stopped."""
    # Not a fork, which would pay for copying each of the parent's pages that it touches.
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("one_run.py")],
        input=pickle.dumps((way, groups, warm_up)),
        stdout=subprocess.PIPE,
        env=environment,
    )
    if done.returncode == -signal.SIGALRM:
        return math.inf
    done.check_returncode()
    return float(done.stdout)
