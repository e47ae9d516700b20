"""The checkers of what should level off: Redis, the store, workers' memory and the time of a step."""

from collections import defaultdict
from statistics import median, quantiles

from hibernate.testing.soak.findings import Breach, Finding, RunEvidence

_MIDDLE, _END = (0.4, 0.6), (0.8, 1.0)
_THIRDS = (0, 1 / 3), (2 / 3, 1)  # The first and the last.
_LEAST_SAMPLES, _LEAST_STEPS = 5, 20
# Growth under these is noise.
_REDIS_BYTES, _STORE_BYTES, _WORKER_BYTES, _STEP_MS = 100_000, 500_000, 20_000_000, 20
_STEP_RATIO = 3


def redis_memory(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that Redis's memory for each case has levelled off by the middle of the run."""
    return _for_each_case(run, "redis_bytes", "Redis", _REDIS_BYTES)


def storage(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that the store's size for each case has levelled off by the middle of the run."""
    return _for_each_case(run, "store_bytes", "The store", _STORE_BYTES)


def worker_memory(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that no long-lived worker went on growing in the second half of its life."""
    lives: dict[str, list[int]] = defaultdict(list)
    for sample in run.samples:
        for name, size in sample["workers"].items():
            lives[name].append(size)
    long_lives, breaches = [sizes for sizes in lives.values() if len(sizes) >= 4 * _LEAST_SAMPLES], []
    for sizes in long_lives:
        # The first half of its life is for warming up.
        middle, end = (
            median(sizes[int(len(sizes) * start) : int(len(sizes) * stop)]) for start, stop in (_MIDDLE, _END)
        )
        if end - middle > _WORKER_BYTES:
            breaches.append(
                Breach(f"A worker grew from {_mb(middle)} in the middle of its life to {_mb(end)}.")
            )
    return Finding(len(long_lives), breaches)


def step_time(run: RunEvidence, reference: RunEvidence) -> Finding:
    """Check that steps in the last third of the run were not much slower than in the first."""
    examined, breaches = 0, []
    for has_effect, what in ((True, "an effect"), (False, "a read")):
        first, last = (
            [step["ms"] for step in run.between(run.steps, *part) if step["effect"] == has_effect]
            for part in _THIRDS
        )
        if min(len(first), len(last)) >= _LEAST_STEPS:
            examined += len(first) + len(last)
            # The quickest tenth, which faults and a busy machine disturb least.
            before, after = (quantiles(times, n=10)[0] for times in (first, last))
            if after / _machines_slowdown(run) > max(_STEP_RATIO * before, before + _STEP_MS):
                breaches.append(Breach(f"A step to {what} slowed from {before:.1f} ms to {after:.1f} ms."))
    return Finding(examined, breaches)


def _machines_slowdown(run: RunEvidence) -> float:
    """Return how many times slower the machine itself was in the last third, or 1."""
    first, last = ([one["yardstick_ms"] for one in run.between(run.samples, *part)] for part in _THIRDS)
    return max(median(last) / median(first), 1) if first and last else 1


def _for_each_case(run: RunEvidence, field: str, what: str, noise_bytes: int) -> Finding:
    """Check the growth of a sampled size, divided by the cases that have begun and have not expired."""
    middle, end = (
        [one for one in run.between(run.samples, *part) if one["kept"]] for part in (_MIDDLE, _END)
    )
    if min(len(middle), len(end)) < _LEAST_SAMPLES:
        return Finding(0, [])
    each = [median(one[field] / one["kept"] for one in part) for part in (middle, end)]
    before, after = (median(one[field] for one in part) for part in (middle, end))
    growth, breaches = run.plan.scenario.growth, []
    if each[1] > growth * each[0] and after > max(growth * before, before + noise_bytes):
        breaches.append(
            Breach(
                f"{what} grew from {_mb(before)} in the middle of the soak to {_mb(after)} at its end: "
                f"{each[1] / max(each[0], 1):.1f} times as much for each case, where {growth:g} is allowed. "
                "If your agents keep more and more, as a busy one does in its audit trail, "
                "raise Scenario(growth=): 2 allows steady growth."
            )
        )
    return Finding(len(middle) + len(end), breaches)


def _mb(size: float) -> str:
    return f"{size / 1e6:,.2f} MB"
