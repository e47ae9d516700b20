"""Divides the tests between `make test` and the rest of `make test-all`, which are marked `slow`.

A test's own mark, `quick` or `slow`, decides. Without one, a test is slow if it uses real servers or
processes. Of a test that runs agents in memory for many cases, a varied few are quick.
"""

from collections import Counter, defaultdict

import pytest

_QUICK_CASES = 3
_REAL_FIXTURES = {"bare_site", "any_site", "either_site", "redis_server", "minio_environment"}


def mark_slow_tests(items):
    """Also moves the tests that were marked as slow to the front, so that no run ends waiting for one."""
    items.sort(key=lambda item: _mark_of(item) != "slow" and "soak" not in item.fixturenames)
    cases = defaultdict(list)
    for item in items:
        if _mark_of(item):
            continue
        if _REAL_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        elif "hibernate_env" in item.fixturenames:
            cases[item.parent, item.originalname].append(item)
    for same_test in cases.values():
        for item in _all_but_a_varied_few(same_test):
            item.add_marker(pytest.mark.slow)


def _mark_of(item):
    marks = {mark.name for mark in item.iter_markers()}
    return "slow" if "slow" in marks else "quick" if "quick" in marks else None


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
