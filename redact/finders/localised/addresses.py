"""Find street addresses in the languages that have spaces: first the street, then the parts around it."""

from collections.abc import Iterator
from functools import cache

from hibernate.redact.finders.localised.address_patterns import AddressPatterns
from hibernate.redact.languages.definitions import Language
from hibernate.redact.languages.lexicons import class_in
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Guess, Span
from hibernate.redact.words import class_of

MAX_PARTS = 10  # The most parts that are read after the street.
LOOK_BEHIND, LOOK_AHEAD = 80, 120

_LETTERS = lazy(r"[a-z]{2,}")
_PART_ENDS = lazy(r" ?(?:[,.;!?)(*\"'\n\r\0/-]|\Z)")
_NO_ABBREVIATION = lazy(r"(?:[a-z]{5}|\d)\Z")


class _Finder:
    def __init__(self, language: Language) -> None:
        self._code, self._patterns = language.code, AddressPatterns(language)

    def find(self, view: str) -> Iterator[Span]:
        for pattern, needs_unusual_word in self._patterns.streets:
            position = 0
            while street := pattern.search(view, position):
                start, position = street.span("street" if "street" in street.re.groupindex else 0)
                if not needs_unusual_word or self._is_unusual(view[start:position]):
                    start, position = self._start(view, start), self._end(view, position)
                    value = view[start:position]
                    is_sure = not (needs_unusual_word or value.islower()) and any(map(str.isdigit, value))
                    yield Span(start, position, "ADDRESS" if is_sure else Guess("ADDRESS"))

    def _start(self, view: str, start: int) -> int:
        before = self._patterns.before.search(view, max(0, start - LOOK_BEHIND), start)
        return (
            before.start() if before and (not before["place"] or self._is_place(before["place"])) else start
        )

    def _end(self, view: str, end: int) -> int:
        """Return where the last part that surely belongs ends. Doubtful ones count if a surer one follows."""
        position, follows_postcode = end, False
        for _ in range(MAX_PARTS):
            part = self._patterns.part.match(view, position, position + LOOK_AHEAD)
            if not part or (
                "." in part["gap"] and _NO_ABBREVIATION.search(view, max(position - 5, 0), position)
            ):
                break
            position, place, is_same_line = part.end(), part["place"], "\n" not in part["gap"]
            if place and (cue := self._patterns.cue.search(view, part.start("place"), position)):
                if cue.start() == part.start("place"):
                    break
                place, position = view[part.start("place") : cue.start() - 1], cue.start() - 1
            if not place:
                belongs = is_same_line or not part[0].strip(" ,.\n").isalpha()
            elif self._is_place(place) or (follows_postcode and part[0] == f" {place}" and len(place) > 3):
                belongs = True
            elif place.islower():
                if not (belongs := len(place) > 3 and self._is_unusual(place)):
                    break
            else:
                belongs = is_same_line and bool(_PART_ENDS.match(view, position) or self._is_unusual(place))
            end, follows_postcode = position if belongs else end, bool(part["postcode"])
        return end

    def _is_place(self, words: str) -> bool:
        return any(
            class_in(self._code, one) in "pP" or class_of(one) in "pP"
            for one in _LETTERS.findall(words.lower())
        )

    def _is_unusual(self, words: str) -> bool:
        found = _LETTERS.findall(words.lower())
        return any(class_in(self._code, one) in "ugsSpP" and class_of(one) not in "wr" for one in found)


finder = cache(_Finder)
