"""Our CPU time. Each run has a process of its own, so no cache has seen its text."""

import math
import pickle
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from benchmarks.measures import Rows
from benchmarks.redaction.shapes import SHAPES, Shape
from hibernate.redact import detect
from hibernate.redact.redactor import Redactor

Way = Callable[[list[str]], object]

WAYS: dict[str, Way] = {
    "detect": lambda texts: [detect(text) for text in texts],
    "record": lambda texts: Redactor().record(texts),
}
_MOST_SECONDS = 300
_MOST_RUNS = 5
_ENOUGH_SECONDS = 1  # Shorter runs are noisy, so they are repeated.


def kilobytes_a_second(way: str, groups: list[list[str]], warm_up: list[str]) -> float:
    size = sum(len(text.encode()) for texts in groups for text in texts)
    return size / 1000 / statistics.median(_seconds(way, groups, warm_up) for _ in range(_MOST_RUNS))


def linearity() -> Rows:
    rows: Rows = {}
    for name in WAYS:
        large, growth = {}, {}
        for title, shape in SHAPES.items():
            small, large[title] = (_shape_seconds(name, shape, size) for size in (1_000_000, 10_000_000))
            growth[title] = large[title] / 10 / small if math.isfinite(small) else math.inf
            print(
                f"{name}, {title}: {large[title]:.2f} s for 10 MB, {growth[title]:.2f}x per byte", flush=True
            )
        rows[f"worst shape for {name}, time per byte at 10 MB over 1 MB"] = {
            "hibernate": max(growth.values())
        }
        rows[f"slowest shape for {name}, s for 10 MB"] = {"hibernate": max(large.values())}
    return rows


def _shape_seconds(way: str, shape: Shape, size: int) -> float:
    text, warm_up = shape(size), [shape(1000)]
    runs: list[float] = []
    while len(runs) < _MOST_RUNS and sum(runs) < _ENOUGH_SECONDS:
        runs.append(_seconds(way, [[text]], warm_up))
    return statistics.median(runs)


def _seconds(way: str, groups: list[list[str]], warm_up: list[str]) -> float:
    """Return the CPU seconds of one run in a new process, or infinity if it has to be stopped."""
    # Not a fork, which would pay for copying each of the parent's pages that it touches.
    done = subprocess.run(
        [sys.executable, "-m", __name__], input=pickle.dumps((way, groups, warm_up)), stdout=subprocess.PIPE
    )
    if done.returncode == -signal.SIGALRM:
        return math.inf
    done.check_returncode()
    return float(done.stdout)


def _time_one_run() -> None:
    way, groups, warm_up = pickle.load(sys.stdin.buffer)
    signal.alarm(_MOST_SECONDS)  # On Linux, a limit on CPU time would make the CPU clock coarse.
    WAYS[way](warm_up)
    started = time.process_time()
    for texts in groups:
        WAYS[way](texts)
    print(time.process_time() - started)


if __name__ == "__main__":
    _time_one_run()
