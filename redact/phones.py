"""Find one phone number in a text, however either is written."""

import re
from collections.abc import Iterator

import phonenumbers
from phonenumbers import MatchType

from hibernate.redact.characters import as_ascii
from hibernate.redact.lazy_patterns import lazy

_MIN_DIGITS, _MAX_DIGITS = 7, 17
_WRITTEN = lazy(r"\(?\+?[\d ()./-]+")
_BETWEEN = r"[ ()./-]{0,3}"
_MAX_CHARACTERS = 3 * _MAX_DIGITS
_BEGINNING = lazy(r"(?<![A-Za-z\d])(?<!\d[./-])(?:\+|\d)")
_RUN_BACKWARDS = lazy(r"(?:\d|[ ()./-](?![ ./-]{3}))*\+?")


class Phone:
    """A number as an operator typed it."""

    def __init__(self, typed: str) -> None:
        self._typed = _with_plus(as_ascii(typed))
        self.last_digits = _digits(self._typed)[-_MIN_DIGITS:]
        self._ending = re.compile(_BETWEEN.join(self.last_digits) + r"(?![A-Za-wyz\d]|x(?!\d)|[.-]\d\d)")

    @classmethod
    def parse(cls, typed: str) -> "Phone | None":
        """Return the number, or None if the text cannot be a phone number."""
        view = as_ascii(typed)
        is_one = _WRITTEN.fullmatch(view) and _MIN_DIGITS <= len(_digits(view)) <= _MAX_DIGITS
        return cls(typed) if is_one else None

    def is_exact_in(self, text: str) -> bool | None:
        """Tell whether the number is in a text with its country code, or return None if it is absent.

        The result is False if it matches, but one of the two lacks a country code.
        """
        return max((is_exact for _, is_exact in self.find(text)), default=None)

    def find(self, text: str) -> Iterator[tuple[str, bool]]:
        """Yield each way that it is written there, and whether both have the country code."""
        view = as_ascii(text)
        for ending in self._ending.finditer(view):
            for written in _numbers_that_end_at(view, ending.start(), ending.end()):
                number = _with_plus(written)
                if phonenumbers.is_number_match(self._typed, number) == MatchType.EXACT_MATCH:
                    yield written, True
                elif _is_national_match(self._typed, number):
                    yield written, False


def _numbers_that_end_at(view: str, last_digits: int, end: int) -> list[str]:
    """Return each way to read a number that ends here.

    A space may separate two numbers, or the groups of one. After a plus sign, it is all one number.
    """
    run = _RUN_BACKWARDS.match(view[max(last_digits - _MAX_CHARACTERS, 0) : last_digits][::-1])
    start = last_digits - (run.end() if run else 0)
    if view[start] == "+" and len(_digits(view[start:end])) <= _MAX_DIGITS:
        return [view[start:end]]
    return [view[found.start() : end] for found in _BEGINNING.finditer(view, start, last_digits + 1)]


def _is_national_match(one: str, other: str) -> bool:
    pairs = [(one, other)]
    if "+" not in one + other:  # Either may have its country code with no plus sign, as WhatsApp writes it.
        pairs += [(f"+{a}", b) for a, b in ((one, other), (other, one)) if _is_possible(f"+{a}")]
    return any(phonenumbers.is_number_match(*pair) == MatchType.NSN_MATCH for pair in pairs)


def _is_possible(number: str) -> bool:
    return phonenumbers.is_possible_number_string(number, "ZZ")


def _with_plus(number: str) -> str:
    return re.sub(r"^[ (]*(?:\+|00(?=[ ]?[1-9](?:\D*\d){8}))", "+", number)


def _digits(text: str) -> str:
    return "".join(filter(str.isdigit, text))
