"""Count tokens with the caller's function, and cut text to a budget."""

import bisect
import math
import numbers
import re
from collections.abc import Callable
from typing import Any

from hibernate.errors import BadArgument

Count = Callable[[Any], float]

_GAP = " [...] "
_PART_OF_A_WORD = re.compile(r"\S{0,80}\s")


def check_whole(number: int, name: str, least: int) -> int:
    """Return a whole number that is at least `least`, or raise `BadArgument`."""
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or number < least:
        raise BadArgument(f"{name} must be a whole number, {least} or more, not {number!r:.80}.")
    return int(number)


def check_count(count: Count) -> None:
    if not callable(count):
        raise BadArgument(f"count= must be a function that gives a number of tokens, not {count!r:.80}.")


def tokens_of(entry: object, count: Count) -> int:
    """Return an entry's tokens, rounded up so that no order of adding can overrun a budget."""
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
    """Return at most `length` characters from a text's two ends, or all of it if that is no longer."""
    if length + len(_GAP) >= len(text):
        return text
    return _end_of(text[::-1], length - length // 2)[::-1] + _GAP + _end_of(text, length // 2)


def _end_of(text: str, length: int) -> str:
    """Return the end of a text in whole words.

    Half of a sum would mislead a model, and redaction would not recognise half of an email.
    """
    start = len(text) - length
    part = _PART_OF_A_WORD.match(text, start - 1)
    return text[part.end() if part else start :]


def most_that_fit(limit: int, fits: Callable[[int], bool]) -> int:
    """Return the largest number from 1 to `limit` that was seen to fit, or else 0."""
    return bisect.bisect_left(range(1, limit + 1), True, key=lambda size: not fits(size))
