"""Decide which ranges of a text are withheld for their language, and put markers in their place."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter

from hibernate.redact.annotations import Field
from hibernate.redact.fields import UNCOVERED
from hibernate.redact.languages.coverage import is_uncovered_name
from hibernate.redact.rules import Rules
from hibernate.redact.spans import Span, merge, pieces_between, stripped

Change = tuple[int, int, str]  # A range, and what takes its place.

_GUESSED = ("NAME", "ADDRESS")  # These are found by their words, which mean nothing in another language.
_LONG_NUMBER = re.compile(r"-?\d{5}")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_MOST_NAMES, _LONGEST_KEPT_NAME = 4096, 200


class FieldMarks(dict[str, str]):
    """Says of each field what the user has marked it with, or else that its name is not covered."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    def of(self, name: str) -> str:
        """Return a kind, or `UNCOVERED` and a language, or an empty string."""
        return name.kind if type(name) is Field else self[name]

    def __missing__(self, name: str) -> str:
        mark = self._rules.kind_of_field(name)
        if not mark and (language := is_uncovered_name(name)):
            is_allowed = not without_ranges(name, whole(name, language), self._rules.allowed_ranges(name))
            mark = "" if is_allowed else UNCOVERED + language
        if len(self) >= _MOST_NAMES:
            self.clear()
        if len(name) <= _LONGEST_KEPT_NAME:
            self[name] = mark
        return mark


def whole(text: str, language: str) -> list[Span]:
    """Return all of a text but the spaces around it, or nothing if it has no letter or digit."""
    return [stripped(text, language)] if _LETTER_OR_DIGIT.search(text) else []


def is_long_number(number: str) -> bool:
    """Tell whether a number is long enough to be a postcode, a phone number or an id."""
    return bool(_LONG_NUMBER.match(number))


def without_ranges(text: str, spans: list[Span], ranges: Sequence[tuple[int, int]]) -> list[Span]:
    """Cut sorted ranges out of some spans. A piece that has no letter or digit goes too."""
    if not ranges:
        return spans
    cuts, kept = merge(Span(start, end, "") for start, end in ranges), list[Span]()
    for span in spans:
        if not (pieces := pieces_between(span, cuts)):
            kept.append(span)
        for start, end in pieces:
            kept += [Span(start + a, start + b, span.kind) for a, b, _ in whole(text[start:end], "")]
    return kept


def without_guesses(spans: Iterable[Span], withheld: list[Span]) -> Iterator[Span]:
    """Yield the spans, except the names and addresses in withheld text.

    `withheld` is widened over any that reach out of it, once the spans have been read.
    """
    wider = []
    for span in spans:
        at = bisect_right(withheld, span.start, key=itemgetter(1))
        if span.kind in _GUESSED and at < len(withheld) and withheld[at].start < span.end:
            wider.append(span._replace(kind=withheld[at].kind))
        else:
            yield span
    withheld[:] = merge([*withheld, *wider])


def withhold(
    text: str, tokens: Sequence[Change], withheld: list[Span], hide: Callable[[str, str, list[Change]], str]
) -> Iterator[Change]:
    """Yield the tokens, with a marker in place of each withheld range and of the tokens that touch it.

    `hide` makes a marker from a language, a text and its tokens. A range that is all tokens needs none.
    """
    token_at = range_at = 0
    for start, end, _ in merge([*withheld, *(Span(start, end, "") for start, end, _ in tokens)]):
        first, language = token_at, ""
        while token_at < len(tokens) and tokens[token_at][0] < end:
            token_at += 1
        while range_at < len(withheld) and withheld[range_at].start < end:
            language, range_at = language or withheld[range_at].kind, range_at + 1
        inside = tokens[first:token_at]
        gaps = zip([start, *(one[1] for one in inside)], [*(one[0] for one in inside), end], strict=True)
        if any(text[a:b].strip() for a, b in gaps):
            moved = [(a - start, b - start, token) for a, b, token in inside]
            yield start, end, hide(language, text[start:end], moved)
        else:
            yield from inside
