"""Find the first value of the right shape after a word that announces it, whatever words lie between."""

import re
from collections.abc import Iterator
from functools import cache

from hibernate.redact.finders import checks
from hibernate.redact.finders.localised import shapes
from hibernate.redact.finders.localised.shapes import START, digits_in
from hibernate.redact.languages.definitions import NEVER, Language
from hibernate.redact.languages.lexicons import class_in
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.searching import passes
from hibernate.redact.spans import Guess, Span
from hibernate.redact.words import class_of

# The most characters between a cue and its value, in a language with spaces and in one without.
MAX_GAP, MAX_UNSPACED_GAP = 60, 20
MAX_VALUE = 100

# Every language has borrowed these.
_BORROWED = {
    "ACCOUNT": "iban",
    "CVV": "cvv|cvc",
    "PHONE": "tel|fax|sms|whatsapp",
    "SECRET": "password|pwd|pin|puk|otp|token|api.?key",
    "USER_ID": "login|user|username|account|id|nick|nickname|instagram|insta|snap|telegram|(?-i:LINE)",
}
_SHORT = ("CVV", "CARD_LAST4", "POSTCODE")
_ENDS_SEARCH = lazy(r"\0|\n\s*\n|[\u3002;]|(?<=[a-z]{6})[.!] (?=[A-Z][a-z]* [a-z])")
_NOT_A_WORD = lazy(r"\d|[A-Za-z][_.@#$%&*!][A-Za-z]|^[a-z]{1,3}-[a-z]{5}|[a-z][A-Z]|_|^@")
_ABBREVIATION_OR_ORDINAL = lazy(r"(?:[A-Za-z]{1,4}\.)+[A-Za-z]{0,3}|\d+[a-z]{1,3}")
_CARD = lazy(r"[\d -]{13,23}")


class _Finder:
    def __init__(self, language: Language) -> None:
        self._language, self._context = language, shapes.context(language)
        self._gap = MAX_GAP if language.is_spaced else MAX_UNSPACED_GAP
        self._cues = {
            kind: lazy(
                rf"{language.any_of(f'cues.{kind}')}|{START}(?i:{_BORROWED.get(kind, NEVER)})(?![A-Za-z_])"
            )
            for kind in language.get("cues")
            if kind != "ADDRESS"
        }
        self._is_vague = lazy(rf"{language.any_of('vague')}|(?i:{'|'.join(_BORROWED.values())})").fullmatch
        self._is_link = lazy(rf"(?:[\W_]|{language.any_of('links')}){{0,12}}+").fullmatch
        between = rf"[^\d.\n\0]{{0,{self._gap // 2}}}?" if language.is_spaced else " ?"
        self._cues_after = {
            kind: lazy(f"({shapes.shape_of(kind, language)}){between}{language.any_of(f'cues_after.{kind}')}")
            for kind in language.get("cues_after", ())
        }

    def find(self, text: str) -> Iterator[tuple[int, Span]]:
        """Yield each value after its distance from its cue. The nearest cue knows its kind best."""
        for kind, cue in self._cues.items():
            for found in cue.finditer(text):
                if span := self._first_value(text, found, kind):
                    yield span.start - found.end(), span
        for kind, pattern in self._cues_after.items():
            yield from ((0, Span(*found.span(1), kind)) for found in pattern.finditer(text))

    def kind_near(self, text: str, start: int, end: int) -> str:
        """Return the kind of a cue that is too far before a long number to announce it, or is after it."""
        before = text[max(start - 2 * self._gap, 0) : start].rpartition("\0")[2]
        around = before + " " + text[end : end + self._gap].partition("\0")[0]
        return next((kind for kind in ("GOV_ID", "ACCOUNT", "PHONE") if self._cues[kind].search(around)), "")

    def _first_value(self, text: str, cue: re.Match[str], kind: str) -> Span | None:
        last = cue.end() + self._gap // (2 if kind in _SHORT else 1)
        if stop := _ENDS_SEARCH.search(text, cue.end(), last):
            last = stop.start()
        shape, position = _shape(kind, self._language), cue.end()
        while (found := shape.search(text, position, last + MAX_VALUE)) and found.start() <= last:
            start, position = found.span()
            if (label := self._cues["GOV_ID"].match(text, start)) and text[
                label.end() : label.end() + 1
            ] == " ":
                position = label.end()  # An acronym such as SIRET is no part of the code after it.
                continue
            value, gap = shapes.without_trailing_words(found[0]), text[cue.end() : start]
            end = start + len(value)
            if self._fits(kind, value, gap, text[end : end + 1]):
                if self._context.is_impersonal(text, start, end, earliest=cue.start()):
                    return None
                if kind != "GOV_ID" and _CARD.fullmatch(value) and passes(checks.is_card, text, start, end):
                    return Span(start, end, "CARD")
                is_sure = self._is_link(gap) and not self._is_vague(cue[0])
                return Span(start, end, kind if is_sure else Guess(kind))
        return None

    def _fits(self, kind: str, value: str, gap: str, after: str) -> bool:
        digits = digits_in(value)
        if kind == "DOB":
            return True
        if kind in ("SECRET", "USER_ID") and digits < len(value) - 2 and not value[0].isdigit():
            return (after in ("'", '"') and gap.endswith(after)) or self._is_handle(
                value.split()[0], gap, kind
            )
        if shapes.is_date(value) and not (len(value) == 4 and len(gap) < self._gap / 5 and kind != "GOV_ID"):
            return False
        if kind in ("GOV_ID", "ACCOUNT"):
            is_plate = digits >= 2 and len(value) > digits + 2 and value.isupper()
            return digits >= 5 or is_plate or (digits == 4 and len(gap) < 3)
        return digits > 5 or (digits >= 3 and kind != "PHONE" and len(gap) < self._gap / 2)

    def _is_handle(self, value: str, gap: str, kind: str) -> bool:
        """Tell a login or a password from the words before it."""
        if _NOT_A_WORD.search(value):
            return not _ABBREVIATION_OR_ORDINAL.fullmatch(value)
        is_word = class_of(value) in "wr" or not value.isalpha()
        if is_word or (self._language.is_spaced and class_in(self._language.code, value.lower()) in "wr"):
            return kind == "SECRET" and gap.strip("* ") == ":"
        return len(gap) < 9 and len(value) > 3


@cache
def _shape(kind: str, language: Language) -> re.Pattern[str]:
    return lazy(shapes.shape_of(kind, language))


finder = cache(_Finder)
