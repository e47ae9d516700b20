"""Find street addresses in text with no spaces, by widening a core such as a street's number both ways."""

from collections.abc import Iterator
from functools import cache

from hibernate.redact.languages.definitions import Language
from hibernate.redact.languages.lexicons import dictionary
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Span

MAX_BEFORE, MAX_PARTS, MAX_PLACE = 40, 8, 8

_REGIONS = "都道府県省市区"  # A space may follow the name of one.
_POSTCODE_BEFORE = lazy(r"(?<![\dA-Za-z-])(?:\d{3}-\d{4}|\d{3}|\d{5,6}) ?\Z")
_POSTCODE_AFTER = lazy(r"[, (]{1,2}\d{6}(?![\dA-Za-z])")


class _Finder:
    def __init__(self, language: Language) -> None:
        letters = language.get("script")
        self._dictionary = dictionary(language.code)
        self._core = lazy("|".join(language.get("addresses.core")))
        self._rest = lazy(language.get("addresses.rest"))
        self._lead = lazy(language.any_of("addresses.leads", "cues.ADDRESS"))
        self._cue = lazy(
            language.any_of(*(f"cues.{kind}" for kind in language.get("cues")), "names.honorifics")
        )
        self._backwards = lazy(rf"(?:[{letters}]|[A-Z]|\d{{1,2}}+(?!\d|-\d{{3}})| (?=[{_REGIONS}]))*")

    def find(self, text: str) -> Iterator[Span]:
        position = 0
        while core := self._core.search(text, position):
            start, end = self._start(text, core.start(), position), core.end()
            for _ in range(MAX_PARTS):
                part = self._rest.match(text, end)
                if not part or any(len(cue[0]) > 1 for cue in self._cue.finditer(part[0])):
                    break
                end = part.end()
            if after := _POSTCODE_AFTER.match(text, end):
                end = after.end()
            if before := _POSTCODE_BEFORE.search(text, max(start - 12, position), start):
                start = before.start()
            yield Span(start, end, "ADDRESS")
            position = end

    def _start(self, text: str, core: int, earliest: int) -> int:
        """Return where an address begins: after the last word that leads up to one, or at its first place."""
        run = self._backwards.match(text[max(earliest, core - MAX_BEFORE) : core][::-1])
        start = position = core - (run.end() if run else 0)
        first_place = None
        while position < core:
            lead = self._lead.match(text, position)
            places = self._dictionary.at(text[position]).places
            length = next((n for n in range(MAX_PLACE, 1, -1) if text[position : position + n] in places), 0)
            if length > (len(lead[0]) if lead else 0):
                first_place = position if first_place is None else first_place
                position += length
            elif lead and (first_place is None or len(lead[0]) > 1):
                start = position = min(lead.end(), core)
                first_place = None
            else:
                position += 1
        return first_place if first_place is not None and first_place - start > 3 else start


finder = cache(_Finder)
