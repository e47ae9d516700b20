"""Find people's names in the languages that have capitals and spaces.

Each word of a sentence becomes one letter, and a pattern over those letters finds the names.

With a capital   G  a given name             A  a given name or a word     U  unknown
                 S  a surname                B  a surname or a word        X  unknown, and all in capitals
                 P  a place or a name        R  mostly a word              W  a word
                 L  a place                  I  an initial                 O  a word such as "Hospital"
                 D  and N are R and W where any word has a capital: first in a sentence, or as a German noun
In lower case    g, s, a, b, r, u and w likewise, d a particle, n a preposition of place, e an article
Between words    T  a title or "my name is" has just ended, t a greeting or a role, a comma any other break
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from hibernate.redact.finders.name_context import is_in_code
from hibernate.redact.languages.definitions import Language
from hibernate.redact.languages.identify import Range
from hibernate.redact.languages.lexicons import class_in, is_frequent_in
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Guess, Span
from hibernate.redact.words import ORDINARY, class_of

SHORTEST_IN_COMPOUND = 4

# From the classes that `words` defines.
_CAPITALISED = dict(zip("gsGSrPpuw", "GSABRPLUW", strict=True))
_IN_CAPITALS = dict(zip("gsGSrPpuw", "GSABDPNXN", strict=True))
_LOWER_CASE = dict(zip("gsGSrPpuw", "gsabrbwuw", strict=True))
_CAPITAL_ANYWAY = {"R": "D", "W": "N"}

_REST = r"(?:d{0,3}[GSABRPUIWLXD]|(?<=[GAId])N|d{1,2}(?<=[GAI].)N){0,6}"
_LOWER_REST = r"(?:d{0,3}[gsu]|(?<=[gasu])d{0,2}[br]|(?<=[ga])d{0,2}a){0,4}"
_SURE = (
    rf"(?<=T)[dn]{{0,3}}[GSABRPUIWLXDN]{_REST}",
    rf"(?<=T)d{{0,3}}[gsabru]{_LOWER_REST}",
    rf"(?<=t)d{{0,2}}[GSABRPUD]{_REST}",
    rf"(?:G|I++d{{0,2}}[GSABRPUWLXD]|[SA](?=[WLX])|[WLX](?=[GAS])){_REST}",
    rf"(?:[SABRPUX](?=d{{0,2}}[GSABRPUI])|D(?=[SABRPUI]|G(?![GSABRPUD]))|[AB](?=D)){_REST}",
)
_LIKELY = (
    rf"(?:(?<![ne])[SABRU]|(?<![ned])P|(?<=t)[WL]|[WL](?=U)){_REST}",
    rf"(?:g|(?<=t)[sab]|[abru](?=d{{0,2}}[gs])|a(?=u)){_LOWER_REST}",
)
_NAME = lazy(
    rf"(?P<thing>O(?:d{{0,2}}[OGSABRPUWLX]){{1,3}})|(?P<sure>{'|'.join(_SURE)})|{'|'.join(_LIKELY)}|"
    rf"(?P<uncased>s{_LOWER_REST})"
)
_WORD = lazy(r"[A-Z]'[A-Z][a-z]++|[A-Za-z]++(?:-[A-Za-z]++){0,3}+")
_TITLE_CASE = lazy(r"\b[A-Z][a-z]")
_INNER_CAPITAL = lazy(r"(?:Ma?c|D[aei]|L[ae]|[A-Z]')[A-Z]")
_BEGINS_SENTENCE = lazy(r"[.!?~\n|>]|^ ?[-*\"']++ ?$|: ['\"]")
_AFTER_CUE = lazy(r"[.,]? ?[:,]?[ \n*\"']{0,4}")
_INITIALS_AFTER = lazy(r", (?:[A-Z]\.){1,3}(?! ?[A-Z][a-z]++ [A-Z])(?: (?:van|de|der|den)\b){0,2}")
_NUMBERED = lazy(r"(?<=[A-Z]{2})-\d")  # As in ORD-1042.
_ON_A_TICKET = lazy(r"(?<=[A-Z]{2}/)[A-Z]{2,}\b(?![/.]\w)")  # As in KING/ADA.
_PARTICLES = ("el", "al", "de", "van", "von", "bin", "ibn")  # Names bring these into any language.


class _Finder:
    """The words that bear on names, in some languages taken together."""

    def __init__(self, languages: tuple[Language, ...]) -> None:
        def words(setting: str) -> frozenset[str]:
            return frozenset[str]().union(*(language.words(f"names.{setting}") for language in languages))

        self._codes = [language.code for language in languages]
        self._has_capital_nouns = any(language.get("capitalises_nouns") for language in languages)
        self._cues = [(role, cue) for language in languages for role, cue in _cues_of(language)]
        self._cues.sort(key=lambda cue: cue[0] == "T")
        self._articles, self._prefixes, self._things = words("articles"), words("prefixes"), words("things")
        self._small = dict.fromkeys(self._articles, "e") | dict.fromkeys(words("before_places"), "n")
        self._small |= dict.fromkeys(words("particles"), "d")

    def find(self, view: str, start: int, end: int) -> Iterator[Span]:
        letters, places = self._letters(view, start, end)
        is_cased = bool(_TITLE_CASE.search(view, start, end))
        for name in _NAME.finditer(letters):
            first, last = name.start(), places[name.end() - 1][1]
            shortest = 2 if letters[first - 1] in "Tt" else 3
            if name["thing"] or (name["uncased"] and is_cased) or last - places[first][0] < shortest:
                continue
            if _NUMBERED.match(view, last):
                continue
            if not is_in_code(view, places[first][0], last) or _ON_A_TICKET.match(view, places[first][0]):
                while letters[first - 1] == "d" and self._is_in_surname(view[slice(*places[first - 1])]):
                    first -= 1
                initials = _INITIALS_AFTER.match(view, last)
                kind = "NAME" if name["sure"] else Guess("NAME")
                yield Span(places[first][0], initials.end() if initials else last, kind)

    def _is_in_surname(self, particle: str) -> bool:
        """Tell whether a particle before a name is part of it, and not a preposition."""
        return particle[0].isupper() or particle in self._prefixes

    def _letters(self, view: str, start: int, end: int) -> tuple[str, list[Range]]:
        """Return the letters for some sentences, and where each one's word is."""
        found = (
            (role, one) for role, cue in self._cues for one in cue.finditer(view, max(start - 24, 0), end)
        )
        cues = {one.end(): (role, one.start()) for role, one in found}
        roles = {place: role for last, (role, first) in cues.items() for place in range(first, last)}
        letters, places = [","], [(start, start)]
        position, is_shouted = start, view[start:end].isupper()
        for word in _WORD.finditer(view, start, end):
            cue = cues.get(position) or cues.get(position + 1)
            gap = view[position : word.start()]
            joint, is_first = _joint(gap, letters[-1], cue and (cue[0], position - cue[1]))
            if joint:
                letters.append(joint)
                places.append((position, position))
            written, after = word[0].lower() if is_shouted else word[0], view[word.end() : word.end() + 1]
            letter = self._letter(written, is_first or position == start, after)
            previous = view[slice(*places[-1])]
            letters.append(self._in_context(letter, written, roles.get(word.start()), letters[-1], previous))
            places.append(word.span())
            position = word.end()
        return "".join(letters), places

    def _in_context(self, letter: str, word: str, role: str | None, before: str, previous: str) -> str:
        """Return a word's letter, given the role of any cue that has it, and the letter and word before."""
        is_in_name = before in "TGASUB"
        follows_prefix = before == "d" and self._is_in_surname(previous)
        if role and letter != "I":
            # "Filho", "Mann" and "de Heer" are surnames too.
            is_surname = (role == "t" and is_in_name) or (follows_prefix and word.istitle() and len(word) > 3)
            return letter if is_surname else "w"
        if follows_prefix and letter in ("PRWL" if previous.istitle() and len(previous) > 3 else "P"):
            return "B"
        if letter == "P" and before == "w" and len(previous) == 1:
            return "L"  # So short a word is a preposition.
        follows_article = previous.lower() in self._articles and before != "d"
        if letter in "ABU" and self._has_capital_nouns and follows_article:
            return "D"
        return "O" if word.lower() in self._things and not (word.islower() or is_in_name) else letter

    def _letter(self, word: str, is_first: bool, after: str) -> str:
        key = word.lower()
        if len(word) == 1 and word.isupper() and after != "'":
            return "I" if after == "." else "w" if is_first else "X"
        if (key in _PARTICLES and not (word.islower() or is_first)) or (key == "d" and after == "'"):
            return "d"
        if key in self._small or len(word) == 1:
            return self._small.get(key, "w")
        kind = self._class_of(key)
        if word.islower():
            return _LOWER_CASE[kind]
        if word.isupper():  # A short one is initials, or more likely an acronym.
            return _IN_CAPITALS[kind] if len(word) > 3 or kind in "gGr" else "X" if len(word) == 2 else "N"
        letter = _CAPITALISED[kind]
        if letter == "U" and not (word.istitle() or _INNER_CAPITAL.match(word)):
            return "w"  # It is a brand or an identifier.
        if self._has_capital_nouns:
            return "D" if letter == "U" and self._is_compound(key) else _CAPITAL_ANYWAY.get(letter, letter)
        # A rare word that begins a sentence may as well be a name.
        is_plain = is_first and (letter != "W" or any(is_frequent_in(code, key) for code in self._codes))
        return _CAPITAL_ANYWAY.get(letter, letter) if is_plain else letter

    def _class_of(self, word: str) -> str:
        if "-" in word:
            kinds = [self._class_of(part) for part in word.split("-")]
            if ORDINARY in kinds and not word.startswith(("al-", "el-", "ben-")):
                return "S" if {"g", "s", "G"} & set(kinds) else ORDINARY
            return next((kind for kind in "gGsuSP" if kind in kinds), ORDINARY).lower()
        kinds = [class_in(code, word) for code in self._codes]
        if len(kinds) > 1 and any(
            kind == ORDINARY and is_frequent_in(code, word)
            for code, kind in zip(self._codes, kinds, strict=True)
        ):
            return ORDINARY
        return next((kind for kind in "GSrwgsPp" if kind in kinds), "") or class_of(word)

    def _is_compound(self, word: str) -> bool:
        def is_word(part: str) -> bool:
            return self._class_of(part) in "wr"

        cuts = range(SHORTEST_IN_COMPOUND - 1, min(len(word) - SHORTEST_IN_COMPOUND + 1, 30))
        heads = (cut for cut in cuts if is_word(word[cut:]))
        return any(len(word) > 12 or is_word(word[:cut]) or is_word(word[: cut - 1]) for cut in heads)


def _joint(gap: str, before: str, cue: tuple[str, int] | None) -> tuple[str, bool]:
    """Return the letter for what lies between two words, if any, and whether the second begins a sentence.

    `cue` is the role and the length of one that ends there.
    """
    if cue and before not in "IGS" and _AFTER_CUE.fullmatch(gap):
        ends_sentence = "." in gap and cue[1] > 4  # After a short title, it marks an abbreviation.
        return "t" if ends_sentence or "," in gap else cue[0], ends_sentence or (
            "\n" in gap and cue[0] == "t"
        )
    if gap in (" ", "'", " '") or (before == "I" and gap in (".", ". ", ".-")):
        return "", False
    return ",", bool(_BEGINS_SENTENCE.search(gap))


@cache
def _cues_of(language: Language) -> list[tuple[str, re.Pattern[str]]]:
    return [
        (role, lazy(language.any_of(f"names.{name}")))
        for role, name in (("t", "introducers"), ("T", "titles"))
    ]


_finder = cache(_Finder)


def find(view: str, languages: Sequence[Language], sentences: Sequence[Range]) -> Iterator[Span]:
    finder = _finder(tuple(languages))
    for start, end in _joined(view, sentences):
        yield from finder.find(view, start, end)


def _joined(view: str, sentences: Sequence[Range]) -> Iterator[Range]:
    """Join sentences that follow one another, since a name may follow its cue on the next line."""
    first = last = 0
    for start, end in sentences:
        if start - last > 2 or "\0" in view[last:start] or end - first > 10_000:
            yield first, last
            first = start
        last = end
    yield first, last
