"""Find people's names, judging capitalised words by the lexicon and by the words around them."""

from collections.abc import Iterator

from hibernate.redact.characters import CAPITAL, DIGIT, shape_of
from hibernate.redact.finders import addresses, casing, streets, unknown_names
from hibernate.redact.finders import name_context as context
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Guess, Span
from hibernate.redact.words import (
    DICTIONARY_CLASSES,
    GIVEN,
    ORDINARY,
    SURNAME,
    UNKNOWN,
    class_of,
    places_of_two_words,
)

MAX_CACHED_PHRASES = 4096
GUESSED_NAME = Guess("NAME")

_PARTICLES = (
    "van|von|der|den|de|del|della|di|da|do|dos|du|la|le|ten|ter|bin|ibn|al|el|das|bint|binti|zu|af|e|y"
)
REST_OF_WORD = r"(?:(?:'|[a-z]{1,2})[A-Z])?[a-z]{1,24}(?:-[A-Z][a-z]{1,24}){0,2}"
BETWEEN = rf" (?:(?:{_PARTICLES}|[A-Z]\.?) ){{0,2}}"
_RUN = lazy_ascii(rf"\b[A-Z]{REST_OF_WORD}(?:{BETWEEN}[A-Z]{REST_OF_WORD}){{0,7}}\b")
# This matches, in a text's shape, capitalised words with any initials and particles between them.
_PHRASE = lazy_ascii(
    rb"A(?<![Aa0_]A)(?!'a)[a'][Aa'-]{0,60}+(?: (?:A\.? |a{1,3}+ ){0,2}A[a'][Aa'-]{0,60}+){0,7}+"
)
_CAPITALISED_WORD = lazy_ascii(r"[A-Z][A-Za-z]*")
_LOWER_CASE_WORD = lazy_ascii(r"[a-z]{3,20}+(?= [a-z])")
# These are so common that it pays to refuse them first: a date, and the label of an amount.
_NOT_A_PERSON = lazy_ascii(r"(?:May|June|April|August) \d\d?(?:[a-z]{2})?\b|\w++\**:[* ]*+\$")
_CORNER = lazy_ascii("|".join(streets.CORNERS))
_SHOUTED_PAIR = lazy_ascii(rb"AAA(?:,? |/)A(?:AA|\.? AA)")

_SURNAME_ENDING = lazy_ascii(
    r"(?:[oe]va?|[sc]k[iay]|s[es]?[oe]n|dottir|nen|[vw]ic[hz]?|[cz][yi]k|enko|escu|oulos|akis|yan|ez|berg|mann|"
    r"strom|qvist|[ei][nlt]{2}i|shvili|oglu|moto|[mw]ura|kawa)$|^(?:Mc|O')[A-Z]"
)
# This matches the classes of a run's words, as `words` defines them. An "i" is an initial or a particle.
_CANDIDATE = lazy_ascii(
    r"(?P<sure>gi*[gGsSuPrp](?:i*[gGsSuP])*|[GPsuS]i*[gsu](?:i*[gGsSuP])*|[GP]i*[GS](?!r)|s[GSP]|ri[gsu]|[gGPsu]i+[GSPrw]|"
    r"gw$|ur$)|"
    r"(?P<likely>[gs]|[GP][pP]$)|(?P<possible>[GSPu](?:[GSP])?)"
)
_UNCASED_WORD = lazy_ascii(
    r"(?<![\w./@-])([A-Za-z]{3,20}+)(?=((?:,? |/)(?:[A-Za-z]\.? )?([A-Za-z]{2,24}+))(?![\w(=]|\.\w))"
)


# The start, end, strength and classes of a possible name, and whether it is the whole run.
_Candidate = tuple[int, int, str, str, bool]

# This caches only phrases of dictionary words that do not read as a name, such as "Total Price".
_impersonal_phrases: dict[str, list[_Candidate]] = {}


def find(text: str, view: str, shape: bytes) -> list[Span]:
    """Return the names in a text, and the addresses and details that are known by the names in them."""
    if CAPITAL not in shape:
        if " " not in view:
            return []
        return [*(_uncased(text, view) if _has_given_name(view) else ()), *_in_one_case(text, view, shape)]
    spans = _capitalised(text, view, shape)
    if _SHOUTED_PAIR.search(shape):
        spans += _uncased(text, view)
        if view.isupper():
            spans += _in_one_case(text, view, shape)
    return spans


def _in_one_case(text: str, view: str, shape: bytes) -> list[Span]:
    """Return the names and addresses in English that is all in capitals, or has none."""
    is_english = unknown_names.ENGLISH.search(view)
    if not (is_english or (DIGIT in shape and "\n" in view and "\0" not in view)):
        return []
    view = casing.recased(text, view)
    shape = shape_of(view)
    if "\n" not in view and shape.count(b"A") * 3 > view.count(" ") * 2 + 3:  # It is another language.
        return []
    spans = addresses.find(view, shape) if DIGIT in shape else []
    for corner in _CORNER.finditer(view):
        spans += filter(None, [streets.find_corner(view, corner.end())])
    if not (is_english or spans):
        return []
    for start, end, kind in _capitalised(text, view, shape):
        # Here a lone unknown word is as likely to be a slip of the keys, and a short one slang.
        words = view[start:end].split()
        is_weak = len(words) == 1 and (end - start < 4 or class_of(words[0]) not in "gs")
        if not ((is_weak and text[start:end].isascii()) or unknown_names.is_technical(view, start, end)):
            spans.append(Span(start, end, Guess(kind)))
    return spans


def _capitalised(text: str, view: str, shape: bytes) -> list[Span]:
    found: list[Span] = []
    doubtful: list[tuple[int, int]] = []
    details: list[Span] = []
    in_this_text: dict[str, list[_Candidate]] = {}
    is_ascii, addressed = text.isascii(), 0
    candidates: list[_Candidate] | None
    for phrase in _PHRASE.finditer(shape):
        offset, phrase_end = phrase.span()
        words = view[offset:phrase_end]
        if not (is_ascii or text[offset:phrase_end].isascii()):
            candidates = _candidates(words, text[offset:phrase_end])
        elif (candidates := _impersonal_phrases.get(words)) is None:
            candidates = in_this_text.get(words)
        if candidates is None:
            candidates = _candidates(words)
            if len(in_this_text) < MAX_CACHED_PHRASES:
                in_this_text[words] = candidates
        if not candidates:
            continue
        is_one_word = candidates[0][3] in "GSP" and " " not in words  # Most are "May", "Price" or a town.
        if (
            not is_one_word
            and phrase_end > addressed
            and streets.may_be_one(shape, offset, phrase_end, words)
        ):
            for street in streets.find_in_phrase(text, view, max(offset, addressed), phrase_end):
                details.append(street)
                addressed = street.end
        for start, end, strength, classes, is_alone in candidates:
            start, end = start + offset, end + offset
            if classes == UNKNOWN and _is_foreign(text[start:end]):
                strength = "likely"
            elif is_one_word and _NOT_A_PERSON.match(view, start):
                continue
            if context.is_name(view, start, end, strength, classes):
                kind = "NAME"
            elif _may_be_guessed(view, start, end, classes, is_alone):
                kind = GUESSED_NAME
            else:
                if is_alone and strength == "possible":
                    doubtful.append((start, end))
                continue
            if not context.is_in_code(view, start, end):
                found.append(Span(*context.whole_name(view, start, end, is_alone), kind))
                if len(classes) > 1 and (detail := context.detail_after(view, end)):
                    details.append(detail)
    if found and doubtful:
        details += context.listed_with(view, found, doubtful)
    return found + details


def _may_be_guessed(view: str, start: int, end: int, classes: str, is_alone: bool) -> bool:
    if classes == UNKNOWN:
        is_apart = is_alone or unknown_names.follows_first_word(view, start, end)
        return is_apart and unknown_names.is_name(view, start, end)
    return is_alone and len(classes) == 1 and unknown_names.acts_as_person(view, start, end)


def _is_foreign(word: str) -> bool:
    """Tell whether a word has accented Latin letters. In other alphabets every word is unknown."""
    return not word.isascii() and max(word) < "\u0250"


def _candidates(phrase: str, written: str = "") -> list[_Candidate]:
    """Return the parts of a phrase that may be names, and how strongly each suggests it.

    `written` is the phrase with its accents, if it has any.
    """
    candidates: list[_Candidate] = []
    is_impersonal = not written
    for run in _RUN.finditer(phrase):
        places, classes = _words_of(run[0], run.start(), written)
        for match in _CANDIDATE.finditer(classes):
            start, end = places[match.start()][0], places[match.end() - 1][1]
            is_impersonal &= match.lastgroup == "possible"
            if end == run.end() or context.INSTITUTIONS.isdisjoint(phrase[end : run.end()].split()[:2]):
                candidates.append((start, end, match.lastgroup or "", match[0], match[0] == classes))
    if is_impersonal and _is_in_dictionary(phrase):
        if len(_impersonal_phrases) >= MAX_CACHED_PHRASES:
            _impersonal_phrases.clear()
        _impersonal_phrases[phrase] = candidates
    return candidates


def _is_in_dictionary(phrase: str) -> bool:
    """Tell whether each capitalised word is in the dictionary, alone or as half of a place's name."""
    words = _CAPITALISED_WORD.findall(phrase)
    if all(known := [class_of(word) in DICTIONARY_CLASSES for word in words]):
        return True
    for index in range(1, len(words)):
        if f"{words[index - 1]}_{words[index]}".lower() in places_of_two_words():
            known[index - 1] = known[index] = True
    return all(known)


def _words_of(run: str, start: int, written: str) -> tuple[list[tuple[int, int]], str]:
    """Return where each word of a run is, and their classes."""
    places: list[tuple[int, int]] = []
    classes, previous = "", ""
    for word in run.split(" "):
        end = start + len(word)
        if word[0].isupper() and word[-1].islower():  # It is neither an initial nor a particle.
            if previous and start > places[-1][1] + 1:
                places.append((start, end))
                classes += "i"
            places.append((start, end))
            kind = class_of(word)
            if kind not in DICTIONARY_CLASSES:
                kind = _refined(word, kind)
            elif written and kind in "wr" and _is_foreign(written[start:end].replace("\u00e9", "")):
                kind = UNKNOWN  # Bašić is not "basic", though a café is a cafe.
            if previous and (
                previous in context.PLACE_PREFIXES or f"{previous}_{word}".lower() in places_of_two_words()
            ):
                classes = classes[:-1] + ORDINARY * 2
            else:
                classes += ORDINARY if word in context.INSTITUTIONS else kind
            previous = word
        start = end + 1
    return places, classes


def _class_of(word: str) -> str:
    return _refined(word, class_of(word))


def _refined(word: str, kind: str) -> str:
    """Return a word's class, judging by its form if the lexicon does not have it."""
    if kind != UNKNOWN:
        return kind
    if "-" in word:
        classes = [_class_of(part) for part in word.split("-")]
        if word.startswith(("El-", "Al-")):
            return SURNAME
        is_name = ORDINARY not in classes and "r" not in classes
        return next((kind for kind in (GIVEN, SURNAME) if kind in classes and is_name), ORDINARY)
    if _SURNAME_ENDING.search(word):
        return SURNAME
    return UNKNOWN if word[1:].islower() else ORDINARY  # Inner capitals mean an identifier.


def _has_given_name(view: str) -> bool:
    return GIVEN in map(class_of, _LOWER_CASE_WORD.findall(view))


def _uncased(text: str, view: str) -> Iterator[Span]:
    """Yield names that are all in one case. They need a given name and a surname that are not words."""
    is_lower = view.islower()
    for pair in _UNCASED_WORD.finditer(view):
        if not (is_lower or (pair[1] + pair[3]).isupper()):
            continue
        first = class_of(pair[1])
        if pair[2][0] != " ":  # The surname comes first, as on tickets.
            is_name = not is_lower and first in "sS" and class_of(pair[3]) == GIVEN
        elif is_name := first == GIVEN:
            last = _class_of(pair[3].title())
            is_name = last in "gsSP" or (last == UNKNOWN and _is_foreign(text[pair.start() : pair.end(2)]))
        if is_name:
            yield Span(pair.start(), pair.end(2), "NAME")
