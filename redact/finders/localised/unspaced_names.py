"""Find people's names in text with no spaces, as part of its likeliest division into words."""

import math
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from hibernate.redact.languages.definitions import Language
from hibernate.redact.languages.lexicons import dictionary, is_english
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Guess, Span
from hibernate.redact.words import class_of

MAX_RUN = 2000  # A longer run of letters is divided in pieces, which bounds the memory.
MAX_WHOLE = 6  # So few letters may well be a name, if they are all of a value or of a table's cell.
MAX_SPELLED = 2  # The most characters of a given name that is not listed.

# These are costs, as `Entries` has them.
UNKNOWN_CHARACTER, UNKNOWN_IN_NAME, UNKNOWN_SURNAME, AFTER_PREFIX = 14.0, 11.5, 12.0, 4.0
# Each of these is taken off a name's cost. With more than the last, the name is sure.
AFTER_TITLE, AFTER_INTRODUCER, AFTER_COLON, BEFORE_HONORIFIC, AT_AN_EDGE, SURE = 6.0, 3.5, 2.0, 7.0, 1.0, 3.0

_GUESS = Guess("NAME")
_AFTER_CUE = lazy(r"[ :=*\u300c\u3010\u3011\"']{0,6}")
_AROUND_VALUE = lazy(r"[\n|\t]*")
_DOTS = ("\xb7", "\u2027")  # Chinese puts one between the parts of a foreign name, which it spells by sound.
_KATAKANA = "[\u30a1-\u30fa\u30fc\uff9e\uff9f]"  # Japanese spells foreign names, and readings, in this.
_TWO_KATAKANA = lazy(_KATAKANA * 2)
_KATAKANA_WORDS = lazy(f"(?<!{_KATAKANA}){_KATAKANA}{{2,12}}+(?:[ =\u30fb]{_KATAKANA}{{1,12}}+){{0,3}}")
_LATIN_WORD = lazy("[A-Za-z]{2,20}+")
_LATIN_WORDS = lazy(r"(?<![A-Za-z\d@./_-])[A-Za-z]{2,20}+(?:[ /][A-Za-z]{2,20}+){1,5}(?![A-Za-z\d@/_(])")
_ROMANISED = lazy("[gsGSPu]*[gs][gsGSPur]+|[gsGSPur]+[gs]|^g.$")  # In the classes of the English lexicon.


class _Cues(NamedTuple):
    """The places in a text at which a name is more likely to begin, and to end."""

    before: dict[int, float]
    honorifics: set[int]
    followers: set[int]  # A word begins there that often follows a name.


class _Finder:
    def __init__(self, language: Language) -> None:
        self._dictionary, any_of = dictionary(language.code), language.any_of
        self._run = lazy(rf"(?:[{language.get('script')}] ?){{1,{MAX_RUN}}}+")
        self._before = [
            (AFTER_INTRODUCER, lazy(any_of("names.introducers"))),
            (AFTER_TITLE, lazy(any_of("names.titles"))),
        ]
        self._prefixes = language.phrases("names.prefixes")
        self._after = [lazy(f" ?{any_of(f'names.{name}')}") for name in ("honorifics", "followers")]

    def find(self, text: str) -> Iterator[Span]:
        cues = _Cues({}, *({found.start() for found in after.finditer(text)} for after in self._after))
        for bonus, pattern in self._before:
            for cue in pattern.finditer(text):
                gap = (_AFTER_CUE.match(text, cue.end()) or [""])[0]
                # One character is often just the end of a longer word.
                cues.before[cue.end() + len(gap)] = bonus - (len(cue[0]) == 1) + AFTER_COLON * (":" in gap)
        for run in self._run.finditer(text):
            first, last = run.start(), run.end() - run[0].endswith(" ")
            if last - first <= MAX_WHOLE and _AROUND_VALUE.fullmatch(
                text[max(first - 1, 0) : first] + text[last : last + 1]
            ):
                cues.before.setdefault(first, AFTER_INTRODUCER)
            pieces = self._divide(text, first, last, cues)
            for piece in pieces:
                if piece.kind and (piece.end - piece.start > 1 or not isinstance(piece.kind, Guess)):
                    yield _whole_katakana_word(text, piece)
            if text[first - 1 : first] in _DOTS and text[first - 2 : first - 1].isalpha():
                yield Span(first, _spelled_by_sound(pieces)[-1].end, _GUESS)
            if text[last : last + 1] in _DOTS and text[last + 1 : last + 2].isalpha():
                yield Span(_spelled_by_sound(pieces[::-1])[-1].start, last + 1, _GUESS)
        yield from self._in_katakana(text, cues)
        yield from _romanised(text)

    def _divide(self, text: str, first: int, last: int, cues: _Cues) -> list[Span]:
        """Return the cheapest division of a run of letters. The pieces that are not names have no kind."""
        # For each place: the least cost of the text up to it, and the start and kind of its last piece.
        best = [(0.0, 0, ""), *[(math.inf, 0, "")] * (last - first)]
        for start in range(first, last):
            so_far, _, previous = best[start - first]
            entries, is_space = self._dictionary.at(text[start]), text[start] == " "
            options = [(start + 1, 0 if is_space else UNKNOWN_CHARACTER, "")]
            for end in range(start + 1, min(start + entries.longest, last) + 1):
                if (cost := entries.words.get(text[start:end])) is not None:
                    options.append((end, cost, ""))
            if not (is_space or (previous and start in cues.honorifics)):
                before = cues.before.get(start, AT_AN_EDGE * (start == first or text[start - 1] == " "))
                names = list(self._names_at(text, start, last, has_title=before >= AFTER_TITLE))
                if (
                    start + 1 in cues.honorifics
                    and text[start] >= "\u3400"
                    and (before or text[start - 1] < "\u3400")
                ):
                    names.append((start + 1, UNKNOWN_SURNAME + 2))
                for end, cost in names:
                    is_edge = end == last or text[end] == " " or end in cues.followers
                    bonus = before + (BEFORE_HONORIFIC if end in cues.honorifics else AT_AN_EDGE * is_edge)
                    options.append((end, cost - bonus, "NAME" if bonus > SURE else _GUESS))
            for end, cost, kind in options:
                if so_far + cost < best[end - first][0]:
                    best[end - first] = so_far + cost, start, kind
        pieces, end = [], last
        while end > first:
            _, start, kind = best[end - first]
            pieces.append(Span(start, end, kind))
            end = start
        return pieces[::-1]

    def _names_at(self, text: str, start: int, last: int, *, has_title: bool) -> Iterator[tuple[int, float]]:
        """Yield the end and the cost of each name that could begin here."""
        entries = self._dictionary.at(text[start])
        for end, cost in self._given(text, start, last):
            if end > start + 1:
                yield end, self._dictionary.no_surname + cost
        for end in range(start + 1, min(start + entries.longest, last) + 1):
            if (alone := entries.alone.get(text[start:end])) is not None:
                yield end, alone
            surname = entries.surnames.get(
                text[start:end], UNKNOWN_SURNAME if has_title and end == start + 1 else None
            )
            if surname is not None and end < last:
                is_spaced = text[end] == " "  # A space after a long surname is a sign of a name.
                for after, given in self._given(text, end + is_spaced, last):
                    yield after, surname + given - 2 * AT_AN_EDGE * (is_spaced and end > start + 1)
        if text[start] in self._prefixes and start + 1 < last:
            after_it = self._dictionary.at(name := text[start + 1])
            as_given = after_it.characters.get(name, math.inf) + AFTER_PREFIX
            yield start + 2, AFTER_PREFIX + min(after_it.surnames.get(name, math.inf), as_given)

    def _given(self, text: str, start: int, last: int) -> Iterator[tuple[int, float]]:
        entries, spelled = self._dictionary.at(text[start : start + 1]), 0.0
        for end in range(start + 1, min(start + entries.longest, last) + 1):
            if (cost := entries.given.get(text[start:end])) is not None:
                yield end, cost
        for end, character in enumerate(text[start : min(start + MAX_SPELLED, last)], start + 1):
            if character < "\u3400" and character != "\u3005":  # It is kana, which spells only listed names.
                break
            spelled += self._dictionary.at(character).characters.get(character, UNKNOWN_IN_NAME)
            yield end, spelled

    def _in_katakana(self, text: str, cues: _Cues) -> Iterator[Span]:
        for found in _KATAKANA_WORDS.finditer(text):
            parts = [(part, self._dictionary.at(part[0])) for part in re.split("[ =\u30fb]", found[0])]
            is_cued = cues.before.get(found.start(), 0) >= AFTER_TITLE or found.end() in cues.honorifics
            is_listed = len(parts) > 1 and any(part in entries.alone for part, entries in parts)
            is_labelled = cues.before.get(found.start(), 0) > AFTER_TITLE
            is_labelled |= len(parts) > 1 and found.end() in cues.honorifics
            if is_labelled or ((is_cued or is_listed) and not all(part in one.words for part, one in parts)):
                yield Span(*found.span(), _GUESS)


finder = cache(_Finder)


def _whole_katakana_word(text: str, name: Span) -> Span:
    """Widen a name that begins or ends inside a word that is spelled by sound."""
    start, end = name.start, name.end
    while start > max(name.start - 12, 0) and _TWO_KATAKANA.match(text, start - 1):
        start -= 1
    while end < name.end + 12 and _TWO_KATAKANA.match(text, end - 1):
        end += 1
    return Span(start, end, name.kind)


def _spelled_by_sound(pieces: list[Span]) -> list[Span]:
    """Return the first piece, and the next few that are names or single characters."""
    count = 1
    while count < min(len(pieces), 4) and (
        pieces[count].kind or pieces[count].end - pieces[count].start == 1
    ):
        count += 1
    return pieces[:count]


def _romanised(text: str) -> Iterator[Span]:
    """Yield names in Latin letters, which tickets and banks write all in one case."""
    for found in _LATIN_WORDS.finditer(text):
        words = list(_LATIN_WORD.finditer(text, *found.span()))
        if not found[0].islower():
            words = [word for word in words if not word[0].islower()]
        classes = "".join(class_of(word[0]) for word in words)
        if name := _ROMANISED.search(
            classes.replace("u", "s") if not any(is_english(word[0].lower()) for word in words) else classes
        ):
            yield Span(words[name.start()].start(), words[name.end() - 1].end(), _GUESS)
