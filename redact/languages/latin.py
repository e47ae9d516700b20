"""Tell whether words in Latin letters are in a language that is not covered.

Two things must agree: the covered languages lack many of the words, and a model of letter sequences takes
them for another language. The model is large, so it is loaded only when the words first raise a doubt.
"""

import threading
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from hibernate.redact.characters import as_ascii
from hibernate.redact.languages.definitions import languages
from hibernate.redact.languages.field_words import in_english
from hibernate.redact.languages.identify import is_covered_letter
from hibernate.redact.languages.lexicons import class_in, index, is_english, is_frequent_in
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.words import UNKNOWN, class_of

UNNAMED = "unknown-language"
MAX_CACHED_WORDS, MAX_CACHED_BYTES, MAX_JUDGED_WORDS = 20_000, 32, 300
FORM_CHARACTERS = 300  # A form has shown a value by here.

_CODES_AND_NAMES = (
    "af:Afrikaans az:Azerbaijani ca:Catalan cs:Czech cy:Welsh da:Danish et:Estonian eu:Basque fi:Finnish "
    "ga:Irish gl:Galician ha:Hausa hr:Croatian hu:Hungarian id:Indonesian is:Icelandic la:Latin "
    "lt:Lithuanian lv:Latvian ms:Malay mt:Maltese no:Norwegian ro:Romanian sk:Slovak sl:Slovene so:Somali "
    "sq:Albanian sv:Swedish sw:Swahili tl:Tagalog tr:Turkish uz:Uzbek vi:Vietnamese yo:Yoruba zu:Zulu "
)
_NAMES = dict(pair.split(":") for pair in _CODES_AND_NAMES.split())
# A word that touches one of these marks is part of an address, a path or an identifier.
_WORD_BYTES = bytes(
    ord("0" if one.isdigit() else one if one.isalpha() or one in "_./\\-@='" else " ")
    for one in map(chr, range(128))
).ljust(256)
_MAY_SPELL_A_NAME = lazy(b"[A-Za-z]{4}|[a-z]{2}")
_OTHER_SCRIPT = lazy("[\u0370-\u1dff\u1f00-\U0010ffff]")
_ACCENTED = lazy("[\xc0-\u024f\u0259\u1e00-\u1eff]")
_UNSPACED = lazy("[\u3040-\u30ff\u3400-\u9fff]{1,2}")
_WORD = lazy(r"[^\W\d_]+")
_CHUNK = lazy(r"[^\s~]++")
_PLAIN_WORD = lazy(r"[(\"'*]{0,2}(?:[A-Za-z]{1,4}'(?=[a-z]{3}))?([A-Za-z]++)(?:-[a-z]++)?[)\"'*,.:;!?]{0,3}")
_CODE = lazy(r"[={}\[\]<$`\\]|^--?[a-z]|\w\(|^[.~]?/\w|::|&&|[a-z]_[a-z]+$")
_VALUE = lazy(r"\d(?:[ ./-]?\d){5}|: ?\S*\d|\b(?:19|20)\d\d\b")

_english: set[bytes] = set()  # Only words of the dictionary are kept: a name would outlive its erasure.
_loading = threading.Lock()


class Prose(NamedTuple):
    """The words of some text, as they are written, less those that may be names."""

    words: list[str]
    code: int  # How many of its other pieces look like code.
    unspaced: int  # About how many words it has in a covered script with no spaces.
    has_value: bool  # It has a long number, or a label with a value.


def words_in(view: str) -> list[bytes]:
    return view.encode().translate(_WORD_BYTES).split()


def odd_words(view: str) -> set[bytes]:
    """Return, quickly, those of `words_in` that English lacks and that are not likely to be names."""
    odd = set[bytes]()
    if " " not in view:
        return odd
    is_form = None
    for word in set(words_in(view)) - _english:
        if not (bare := word.strip(b".'")).isalpha():
            is_impersonal = not _MAY_SPELL_A_NAME.search(bare)  # Its digits are all zeros by now.
        elif not (is_impersonal := len(bare) == 1 or (kind := class_of(bare.decode())) in "wrGSpP"):
            if bare.islower():
                is_impersonal = is_english(bare.decode())
                odd.update([] if is_impersonal else [word])
            elif kind == UNKNOWN and (bare.istitle() or view.isupper()):
                # With a capital, it may be prose even so, as it is in a form or on a ticket.
                is_form = bool(_VALUE.search(view, 0, FORM_CHARACTERS)) if is_form is None else is_form
                odd.update([word] if is_form and not is_english(bare.decode().lower()) else [])
        if is_impersonal and len(word) <= MAX_CACHED_BYTES:
            if len(_english) >= MAX_CACHED_WORDS:
                _english.clear()
            _english.add(word)
    return odd


def has_other_letter(text: str) -> bool:
    accented = () if text.isascii() else set(_ACCENTED.findall(text))
    return any(one.isalpha() and not is_covered_letter(one) for one in accented)


def prose_in(text: str, view: str) -> Prose:
    """Return the words of one sentence."""
    words, code, is_shouted = [], 0, view.isupper()
    label_end = view.find(":", 0, 40) if not view.partition(":")[2][:1].isalnum() else -1
    for count, chunk in enumerate(_CHUNK.finditer(view)):
        if not (word := _PLAIN_WORD.fullmatch(view, *chunk.span())):
            code += bool(_CODE.search(chunk[0]))
        elif len(word[1]) > 1 and not _OTHER_SCRIPT.match(text, word.start(1)):
            is_first = not count and word[1].istitle() and class_of(word[1]) not in "gsP"
            is_label = word.start() < label_end and word[1].istitle() and class_of(word[1]) not in "gsP"
            # The first word of a list of names or of a title says nothing.
            is_plain = is_first and not view[chunk.end() + 1 : chunk.end() + 3].istitle()
            if word[1].islower() or is_label or is_plain or (is_shouted and len(word[1]) > 3):
                words.append(text[word.start(1) : word.end(1)].lower())
    code += len(words) * (" = " in view)
    if not words and has_other_letter(text):  # Names are all that there is to judge by.
        words = [word.lower() for word in _WORD.findall(text) if has_other_letter(word)]
    return Prose(
        words, code, 0 if text.isascii() else len(_UNSPACED.findall(text)), bool(_VALUE.search(view))
    )


def joined(pieces: list[Prose]) -> Prose:
    return Prose(
        [word for piece in pieces for word in piece.words],
        sum(piece.code for piece in pieces),
        sum(piece.unspaced for piece in pieces),
        any(piece.has_value for piece in pieces),
    )


def language_of(prose: Prose) -> str:
    """Return the name of the language if it is not covered, or else an empty string."""
    if prose.code > len(prose.words) / 3 or prose.unspaced >= len(prose.words):
        return ""
    words = prose.words[:: len(prose.words) // MAX_JUDGED_WORDS + 1]
    keys = {word: as_ascii(word) for word in words if not (word.isascii() and word.encode() in _english)}
    foreign = [
        word for word in words if word in keys and (has_other_letter(word) or not _is_english(keys[word]))
    ]
    if not foreign:
        return ""
    # Short words are in every dictionary.
    count = len(foreign) + sum(len(word) > 2 for word in words) - sum(len(word) > 2 for word in foreign)
    is_label = prose.has_value and (
        (count == 1 and _is_long_and_unknown(as_ascii(words[0]))) or not "".join(foreign).isascii()
    )
    if len(foreign) < max(count / 3, 1 if is_label else 2):
        return ""

    def unknown_to(code: str, *, rare_too: bool) -> int:
        return sum(has_other_letter(word) or not _is_in(code, keys[word], rare_too) for word in foreign)

    codes = _likely_codes([keys[word] for word in foreign])
    if any(unknown_to(code, rare_too=True) <= 0.1 * count for code in codes):
        return ""
    chances = _chances(" ".join(words))
    covered = {code: chances.get(code, 0) for code in ("en", *(one.code for one in languages()))}
    codes += [code for code in index().common if covered[code] >= max(covered.values()) / 3]
    unknown = min((unknown_to(code, rare_too=True) for code in codes), default=len(foreign))
    rare = min((unknown_to(code, rare_too=False) for code in codes), default=len(foreign))
    best = max(chances, key=chances.__getitem__)
    # A short list of drugs or packages is like no covered language, but like no other one either.
    is_jargon = (
        count < 7 and chances[best] < 0.3 and not (prose.has_value or has_other_letter("".join(words)))
    )
    if is_jargon or not _is_another(count, unknown, rare, sum(covered.values()), prose):
        return ""
    return _NAMES.get(best, UNNAMED) if chances[best] > 0.8 else UNNAMED


def _is_long_and_unknown(word: str) -> bool:
    """Tell whether a lone word is unlikely to be a name or an abbreviation."""
    return len(word) > 6 and class_of(word) == UNKNOWN


def _is_another(words: int, unknown: int, rare: int, chance_covered: float, prose: Prose) -> bool:
    """Weigh the two signs. The model gives any few words a chance of about one in ten of being covered."""
    if words < 3 and prose.has_value:
        return chance_covered < (0.15 if unknown > 0 or rare == 2 else 0.02)
    if words < 3:
        return unknown == 2 and chance_covered < 0.02
    if chance_covered < 0.02:
        return rare >= 0.3 * words
    if chance_covered < 0.15:
        return (unknown >= 0.3 * words and unknown >= 3) or (prose.has_value and rare >= 0.5 * words)
    return unknown >= 4 and unknown >= 0.6 * words


def _likely_codes(keys: list[str]) -> list[str]:
    known = index()
    votes = Counter(
        code
        for key in map(str.encode, keys)
        for code in known.common
        if key in known.common[code] or key in known.cues[code]
    )
    return [code for code, count in votes.items() if count >= max(votes.values()) / 2]


def _is_in(code: str, key: str, rare_too: bool) -> bool:
    if rare_too and len(key) > 3:
        is_known = class_in(code, key) != UNKNOWN or class_of(key) in "gs"
        return is_known or (len(key) > 12 and bool(in_english(key)))  # It may be a compound.
    return is_frequent_in(code, key) or key.encode() in index().cues[code]


def _is_english(key: str) -> bool:
    return is_english(key) or class_of(key) in "pP"


def _chances(words: str) -> dict[str, float]:
    with _loading:
        model = _model()
    return dict(model.rank(words))


@cache
def _model() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
