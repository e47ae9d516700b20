"""Make several requests to the store at the same time."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8
_FEWEST_FOR_THREADS = 3
_SLOW_SECONDS = 0.001  # A store that answers sooner is done before threads have started.


def at_once(request: Callable[[T], R], items: Sequence[T], *, only_if_slow: bool = False) -> list[R]:
    """Call `request` on each item, in threads unless there are few, and return the results in order.

    With `only_if_slow`, the first request is made alone, and threads are used only if it was slow.
    """
    started = time.monotonic()
    first = list(map(request, items[:1])) if only_if_slow else []
    is_fast = only_if_slow and time.monotonic() - started < _SLOW_SECONDS
    if len(items) < _FEWEST_FOR_THREADS or is_fast:
        return first + list(map(request, items[len(first) :]))
    with ThreadPoolExecutor(_THREADS, thread_name_prefix="hibernate-request") as threads:
        return first + list(threads.map(request, items[len(first) :]))
