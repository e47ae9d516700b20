"""Many agents in the middle of a slow tool call, in one worker process."""

import contextlib
import itertools

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation
from benchmarks.fleet.marks import Marks, Stalled
from benchmarks.fleet.site import megabytes
from benchmarks.measures import Rows

TOOLS = ("async read", "async once", "def read", "def once")
_CALL_SECONDS = 5


def _most_at_once(marks: Marks) -> int:
    changes = [(one.at, 1) for one in marks.of("called")] + [(one.at, -1) for one in marks.of("returned")]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def _crowd(arena: Arena, tool: str, count: int) -> dict[str, float]:
    site = Installation(arena)
    site.start(range(count), "caller", tool, _CALL_SECONDS)  # First, so that the client sets no pace.
    arena.settle()
    worker = site.add_worker("--concurrency", str(count))
    calls = site.marks.wait("called", count)
    with contextlib.suppress(Stalled):  # Counted below.
        site.marks.wait("ended", count)
        site.rest(range(count))
    found = {
        "most at once": _most_at_once(site.marks),
        "s from the first call to the last": calls[-1].at - calls[0].at,
        "leases lost": len(site.marks.of("lost")),
        "calls made twice": site.marks.repeats("called"),
        "never ended": count - site.marks.agents("ended"),
        "peak MB": megabytes(worker, "VmHWM"),
    }
    site.close()
    return found


def busy(arena: Arena, fraction: float) -> Rows:
    count = max(round(1000 * fraction), 10)
    rows: Rows = {"busy agents": {"hibernate": count}}
    for tool in TOOLS:
        for title, figure in _crowd(arena, tool, count).items():
            rows[f"busy, {tool}, {title}"] = {"hibernate": figure}
    return rows
