"""Keep a value whose kind is certain from being merged into a vaguer span, which could not be dropped."""

from collections.abc import Callable, Iterator
from operator import itemgetter

from hibernate.redact.spans import Guess, Span, merge, pieces_between

# The form of such a value says more than the word before it does.
BY_FORM = frozenset(("CARD", "CARD_LAST4", "CVV", "EMAIL", "IBAN", "SSN"))
_kind = itemgetter(2)
_PARTS_OF_OTHERS = ("NAME", "ADDRESS", "POSTCODE")


def guesses_around_the_rest(view: str, spans: list[Span]) -> list[Span]:
    """Return the spans, with each guess cut short where it overlaps a value that is sure."""
    if Guess not in map(type, map(_kind, spans)):
        return spans
    sure = [span for span in spans if type(span.kind) is not Guess and span.kind not in _PARTS_OF_OTHERS]
    return around(view, spans, sure, lambda span: type(span.kind) is Guess)


def around(
    view: str, spans: list[Span], fixed: list[Span], is_cut: Callable[[Span], bool] = bool
) -> list[Span]:
    """Return the spans, with only the parts that lie outside `fixed` of those that are to be cut."""
    if not (fixed := merge(fixed)):
        return spans
    return [part for span in spans for part in (_outside(view, span, fixed) if is_cut(span) else (span,))]


def _outside(view: str, span: Span, fixed: list[Span]) -> Iterator[Span]:
    if not (pieces := pieces_between(span, fixed)):
        yield span
    for start, end in pieces:
        yield from _trimmed(view, start, end, span.kind)


def _trimmed(view: str, start: int, end: int, kind: str) -> Iterator[Span]:
    """Yield what is left of a span, unless that is only punctuation, or the words beside a number."""
    piece, marks = view[start:end], " .,:;/()-\n"
    is_value = kind in _PARTS_OF_OTHERS or "~" in piece or any(map(str.isdigit, piece))
    if start < end and piece.strip(marks) and is_value:
        yield Span(end - len(piece.lstrip(marks)), start + len(piece.rstrip(marks)), Guess(kind))
