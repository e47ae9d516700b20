"""Wait for something that another process does."""

import contextlib
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.02


def eventually(
    condition: Callable[[], T], seconds: float = 60, errors: Iterable[type[BaseException]] = ()
) -> T:
    """Call `condition` until it returns a true value, and return that value.

    One of `errors` counts as false. After `seconds`, this raises `AssertionError`.
    """
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        with contextlib.suppress(*errors):
            if result := condition():
                return result
        time.sleep(_POLL_SECONDS)
    raise AssertionError(f"The condition was still not true after {seconds} s: {condition}")
