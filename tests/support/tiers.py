"""Divides the tests between `make test` and the rest of `make test-all`, which are marked `slow`.

A test's own mark, `quick` or `slow`, decides. Without one, a test is slow if it uses real servers or
processes. Of a test that runs agents in memory for many cases, a varied few are quick.
"""

from collections import Counter, defaultdict

import pytest

_QUICK_CASES = 3
_REAL_FIXTURES = {"bare_site", "any_site", "either_site", "redis_server", "minio_environment"}


def spread_soaks(items):
    """Spaces the soaks evenly over the first two thirds of the run.

    Several at once starve each other's workers, and one that starts last holds up the run.
    """
    soaks = [item for item in items if "soak" in item.fixturenames]
    places = {item: number for number, item in enumerate(items)}
    places |= {item: len(items) * 2 / 3 * number / len(soaks) for number, item in enumerate(soaks)}
    items.sort(key=places.get)


def mark_slow_tests(items):
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("quick") or item.get_closest_marker("slow"):
            continue
        if _REAL_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        elif "hibernate_env" in item.fixturenames:
            cases[item.parent, item.originalname].append(item)
    for same_test in cases.values():
        for item in _all_but_a_varied_few(same_test):
            item.add_marker(pytest.mark.slow)


def _all_but_a_varied_few(cases):
    """Each case that is taken is the first of those whose parameters have been taken least."""
    if len(cases) <= _QUICK_CASES:
        return []
    left, taken = list(cases), Counter()
    for _ in range(_QUICK_CASES):
        case = min(left, key=lambda case: sum(taken[value] for value in _values_of(case)))
        taken.update(_values_of(case))
        left.remove(case)
    return left


def _values_of(case):
    return [(name, id(value)) for name, value in case.callspec.params.items()]
