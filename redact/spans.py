"""The ranges of a text that hold personal values, and the built-in kinds of value."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from operator import itemgetter
from typing import NamedTuple

KINDS = frozenset(
    ("NAME", "EMAIL", "PHONE", "ADDRESS", "POSTCODE", "DOB", "IP", "SECRET", "SSN", "GOV_ID", "USER_ID")
) | frozenset(("CARD", "CARD_LAST4", "CVV", "IBAN", "ACCOUNT", "PAYMENT_ID"))


class Span(NamedTuple):
    """A range of characters, and the kind that names its token: `EMAIL` gives `<EMAIL_1>`."""

    start: int
    end: int
    kind: str


class Guess(str):
    """A kind that only a checksum or a weak sign supports. Such a value is hidden, but never dropped."""


# For hot loops: `Span(...)` runs Python code, and this does not.
span_from: Callable[[tuple[int, int, str]], Span] = partial(tuple.__new__, Span)


def stripped(text: str, kind: str) -> Span:
    """Return the span of all of a text but the spaces around it."""
    return Span(len(text) - len(text.lstrip()), len(text.rstrip()), kind)


def pieces_between(span: Span, cuts: list[Span]) -> list[tuple[int, int]]:
    """Return what lies before, between and after the merged `cuts` in a span, or nothing if none is in it.

    A piece is empty, or ends before it starts, where a cut reaches the span's edge.
    """
    position, pieces = span.start, []
    for at in range(bisect_right(cuts, span.start, key=itemgetter(1)), len(cuts)):
        if cuts[at].start >= span.end:
            break
        pieces.append((position, cuts[at].start))
        position = cuts[at].end
    return [*pieces, (position, span.end)] if pieces else []


def merge(spans: Iterable[Span]) -> list[Span]:
    """Sort spans and join those that overlap. Of two equal ones, the first given decides the kind."""
    merged: list[Span] = []
    reach = -1
    for span in sorted(spans, key=itemgetter(0)):
        start, end, _ = span
        if start >= reach:
            merged.append(span)
        elif end <= reach:
            continue
        elif start == merged[-1].start:
            merged[-1] = span
        else:
            merged[-1] = Span(merged[-1].start, end, merged[-1].kind)
        reach = end
    return merged
