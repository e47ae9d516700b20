"""Count with the caller's counter, and cut text to a budget."""

import bisect
import math
import numbers
from collections.abc import Callable
from typing import Any

from hibernate.errors import BadArgument

Count = Callable[[Any], float]

_GAP = " [...] "


def check_whole(number: int, name: str, least: int) -> int:
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or number < least:
        raise BadArgument(f"{name} must be a whole number, {least} or more, not {number!r:.80}.")
    return int(number)


def check_count(count: Count) -> None:
    if not callable(count):
        raise BadArgument(f"count= must be a function that gives a number of tokens, not {count!r:.80}.")


def tokens_of(entry: object, count: Count) -> int:
    """Rounded up, so that no order of adding makes a sum too large."""
    try:
        tokens = count(entry)
    except Exception as error:
        error.add_note(f"count= was given a {type(entry).__name__}.")
        raise
    if not isinstance(tokens, numbers.Real) or not 0 <= tokens < math.inf:
        found = repr(tokens) if isinstance(tokens, numbers.Real) else f"a {type(tokens).__name__}"
        raise BadArgument(f"count= must be a plain def that gives a number, 0 or more, but it gave {found}.")
    return math.ceil(tokens)


def without_middle(text: str, length: int) -> str:
    """Keeps `length` characters, or all if that is no longer."""
    if length + len(_GAP) >= len(text):
        return text
    return text[: length - length // 2] + _GAP + text[len(text) - length // 2 :]


def most_that_fit(limit: int, fits: Callable[[int], bool]) -> int:
    """The largest of 1 to `limit` that was seen to fit, or else 0."""
    return bisect.bisect_left(range(1, limit + 1), True, key=lambda size: not fits(size))
