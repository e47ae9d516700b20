"""Tell which of the covered languages a text has, and which of its sentences are not English."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import compress, pairwise
from typing import NamedTuple

from hibernate.redact.languages.definitions import Language, language, languages
from hibernate.redact.languages.lexicons import class_in, dictionary, index
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.words import UNKNOWN, class_of

Range = tuple[int, int]

MANY_SIGNS = 12  # With more of the index's words, it is not worth looking at how each is written.
WEAK, STRONG = 1, 2  # The votes that a word gives. One that only English has takes one away.

# A full stop after a short word is taken for an abbreviation's.
SENTENCE = lazy(r"(?:[^\n\0.!?]++|(?<![a-z]{4})\.|[.!?](?! ))++")
# A word that is no part of an address, a path or an identifier.
WORD = lazy(r"(?<![\w@/\\$%=-])(?<!\w\.)[A-Za-z]++(?![\w@(=\\]|[./]\w{2})")

_WORD_BYTES = bytes(byte if chr(byte).isalnum() or chr(byte) == "_" else ord(" ") for byte in range(128)) * 2
_ENGLISH = frozenset(b"the and is of for with you this that from are was".split())
_CODE = lazy(r" = |\w\(|\b__|^\s*(?:import|from|def|class|return) ")
_ACCENTED_WORD = lazy(r"(?<![^\W\d])[A-Za-z]*+[\xdf-\u017f][^\W\d]*+")


class Spoken(NamedTuple):
    """The languages with spaces that a text has."""

    languages: list[Language]
    sentences: list[Range]  # Those that are in these languages.
    english: list[Range]  # Those that are not, and are not near one that is or near one of their cues.


class _Sentence(NamedTuple):
    place: Range
    words: list[str]
    votes: Counter[str]
    has_cue: bool
    is_code: bool


def spaced(text: str, view: str, signs: set[bytes]) -> Spoken | None:
    """Return the languages of a text that is not all English, or else None. `signs` are its index words."""
    if not (
        len(signs) > MANY_SIGNS
        or (signs and _has_sign(view, signs))
        or (not text.isascii() and _accented_words(text, view))
    ):
        return None
    sentences = [_read(text, view, sentence.span(), signs) for sentence in SENTENCE.finditer(view)]
    if not (candidates := _leading(sentences)):
        return None
    margins = [_margin(sentence, candidates) for sentence in sentences]
    if sum(margins) > 0:
        # A sentence with little sign of either, such as a signature, is in the language of the rest.
        places = [sentence.place for sentence, margin in zip(sentences, margins, strict=True) if margin >= -1]
        return Spoken(list(map(language, candidates)), places, [])
    foreign = [
        margin >= STRONG and len(one.words) > 1 for one, margin in zip(sentences, margins, strict=True)
    ]
    signed = [is_foreign or sentence.has_cue for is_foreign, sentence in zip(foreign, sentences, strict=True)]
    if not (codes := _leading(list(compress(sentences, signed)))):
        return None
    english = [
        one.place for number, one in enumerate(sentences) if not any(signed[max(number - 2, 0) : number + 1])
    ]
    return Spoken(list(map(language, codes)), [one.place for one in compress(sentences, foreign)], english)


def _read(text: str, view: str, place: Range, signs: set[bytes]) -> _Sentence:
    found = list(WORD.finditer(view, *place))
    votes: Counter[str] = Counter()
    for word in found:
        votes.update(dict(_votes(text, word, signs)))
    words, cues = [word[0].lower() for word in found], index().announcing
    has_cue = any(
        word.encode() in cues and _strengths(one[0].encode()) for word, one in zip(words, found, strict=True)
    )
    return _Sentence(place, words, votes, has_cue, bool(_CODE.search(view, *place)))


def _leading(sentences: list[_Sentence]) -> list[str]:
    """Return the codes of the languages that have the most votes, or nearly, in any sentence."""
    codes = set[str]()
    for sentence in sentences:
        if (most := max(sentence.votes.values(), default=0)) >= STRONG:
            codes.update(
                code
                for code, count in sentence.votes.items()
                if count == most or count > max(most / 2, STRONG)
            )
    return sorted(codes)


def _margin(sentence: _Sentence, codes: list[str]) -> int:
    """Return by how many votes a sentence is more likely to be in one of these languages than in English."""
    english = sum(
        len(word) > 1 and class_of(word) in "wrGS" and all(class_in(code, word) == UNKNOWN for code in codes)
        for word in sentence.words
    )
    return max(sentence.votes.values(), default=0) - english - STRONG * sentence.is_code


def _has_sign(view: str, signs: set[bytes]) -> bool:
    """Tell whether the index's words in a text are enough to load a language. Among English, one is not."""
    spaced = b" %b " % view.encode().translate(_WORD_BYTES)
    forms = (form for sign in signs for form in (sign, sign.title(), sign.upper()))
    written = [form for form in forms if _strengths(form) and b" %b " % form in spaced]
    if not written:
        return False
    if any(_is_cue(word, cues) for word in written for cues in index().cues.values()):
        return True
    votes = [max(_strengths(word).values()) for word in written]
    if _ENGLISH.isdisjoint(spaced.lower().split()):
        return sum(votes) >= STRONG
    return sum(votes) >= 2 * STRONG and STRONG in votes


def _is_cue(written: bytes, cues: frozenset[bytes]) -> bool:
    return written in cues or written.lower() in cues


@lru_cache(maxsize=4096)  # It is given only the index's words.
def _strengths(written: bytes) -> dict[str, int]:
    """Return how strong a sign a word is of each language. "Los" and "EST" are a name and a code."""
    known, key = index(), written.lower()
    is_word = written == key or (len(key) > 2 + written.isupper() and class_of(key.decode()) == UNKNOWN)
    return {
        code: STRONG if is_strong else WEAK
        for code in known.common
        if (is_strong := _is_cue(written, known.cues[code]) or (is_word and key in known.common[code]))
        or (written == key and key in known.weak[code])
    }


def _accented_words(text: str, view: str) -> bool:
    """Tell whether a text has a word with accents that the English lexicon lacks."""
    found = _ACCENTED_WORD.finditer(text)
    return any(class_of(view[word.start() : word.end()]) == UNKNOWN for word in found)


def _votes(text: str, word: re.Match[str], signs: set[bytes]) -> Iterator[tuple[str, int]]:
    """Yield the code of each language that a word is a sign of, with how strong a sign it is."""
    key = word[0].lower()
    if key.encode() in signs:
        yield from _strengths(word[0].encode()).items()
    elif not (written := text[word.start() : word.end()].lower()).isascii():
        for code, letters in _alphabets():
            if letters.issuperset(written) and class_in(code, key) in "wr" and class_of(key) not in "wr":
                yield code, STRONG


@cache
def _alphabets() -> list[tuple[str, frozenset[str]]]:
    plain = "abcdefghijklmnopqrstuvwxyz"
    return [(one.code, frozenset(plain + one.get("letters"))) for one in languages() if one.is_spaced]


def unspaced(text: str) -> list[Language]:
    """Return the languages without spaces whose scripts a text has."""
    if text.isascii() or max(text) < "\u2e00":
        return []
    return [one for one in languages() if not one.is_spaced and _script_of(one).search(text)]


def unspaced_in(sentence: str, candidates: list[Language]) -> list[Language]:
    """Return the languages that a sentence may be in, of some that share a script."""
    possible = [one for one in candidates if _script_of(one).search(sentence)]
    if certain := [one for one in possible if _script_of(one, "own_script").search(sentence)]:
        return certain
    possible = [one for one in possible if _has_letters(one, sentence)] or possible
    if len(possible) < 2:
        return possible
    scores = [_familiar_pairs(one, sentence) for one in possible]
    return [one for one, score in zip(possible, scores, strict=True) if score >= 0.8 * max(scores)]


def _has_letters(language: Language, sentence: str) -> bool:
    letters = "".join(_script_of(language).findall(sentence))
    return b"?" not in letters.encode(language.get("encoding", "utf-8"), errors="replace")


def _familiar_pairs(language: Language, sentence: str) -> int:
    known = dictionary(language.code)
    pairs = ((one + other, known.at(one)) for one, other in pairwise(sentence.translate(known.variants)))
    return sum(
        pair in entries.words or pair in entries.alone or pair in entries.places for pair, entries in pairs
    )


def is_covered_letter(letter: str) -> bool:
    """Tell whether a covered language is written with a letter."""
    if letter < "\u0250":
        return any(letter.lower() in letters for _, letters in _alphabets())
    return any(_script_of(one).match(letter) for one in languages() if not one.is_spaced)


@cache
def _script_of(language: Language, setting: str = "script") -> re.Pattern[str]:
    """Return a pattern for a run of a language's letters."""
    letters = language.get(setting)
    return lazy(f"[{letters}]+" if letters else "(?!)")
