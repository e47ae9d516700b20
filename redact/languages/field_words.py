"""Put a field's name into English words, so that one set of rules judges names in every language."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from string import digits

from hibernate.redact.characters import without_accents
from hibernate.redact.languages import identify
from hibernate.redact.languages.definitions import Language, languages
from hibernate.redact.languages.lexicons import dictionary, index
from hibernate.redact.lazy_patterns import lazy

DOUBT = "perhaps "

# The name of a field for each kind of cue.
_FIELDS = {
    "GOV_ID": "passport",
    "ACCOUNT": "account",
    "CARD": "card",
    "CARD_LAST4": "last four",
    "CVV": "cvv",
    "PHONE": "phone",
    "DOB": "dob",
    "POSTCODE": "postcode",
    "SECRET": "password",
    "USER_ID": "login",
    "ADDRESS": "address",
}
_BORROWED = {"email": "email", "mail": "email", "password": "password", "pwd": "password", "login": "login"}
# In English the last word says what a field holds, so whatever says the most goes last.
_ORDER = (
    "customer, product, account, card, name, login, address, city, passport, phone, dob, surname, postcode, "
    "email, password, cvv, last four, number, value, field, columns, country, amount, type"
)
_RANKS = {meaning: rank for rank, meaning in enumerate(_ORDER.split(", "))}
_DROPPABLE = {*_FIELDS.values(), "email"}
_WORD = lazy(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\x00-\x7f]")


def in_english(name: str) -> str:
    """Return the English for the words of a name that some language has, or else an empty string.

    It begins with `DOUBT` if words that are not understood may change the meaning, or if its own are vague.
    """
    words, joined, taken, meanings = _translate(name)
    if not meanings:
        return ""
    is_vague = all(meaning.startswith(DOUBT) for meaning in meanings)
    meanings = {meaning.removeprefix(DOUBT) for meaning in meanings}
    if {"card", "account", "dob"} & meanings and "name" in meanings:
        meanings.add("surname")
    ordered = sorted(meanings, key=_RANKS.__getitem__)
    rest = len(joined.rstrip(digits)) - 1 - max(taken)
    is_doubtful = is_vague or ((rest > 2 or len(joined) < 4) if joined.isascii() else rest > 0)
    has_id = "id" in map(str.lower, words) and ordered[-1] in ("customer", "product")
    return DOUBT * (is_doubtful and bool(meanings & _DROPPABLE)) + " ".join(ordered + ["id"] * has_id)


def is_field_name(text: str) -> bool:
    """Tell whether a whole text is a name for a field in some language."""
    if text.isascii() and text.lower().encode() not in index().fields:
        return False
    _, joined, taken, _ = _translate(text)
    return 1 < len(taken) == len(joined)


def _translate(name: str) -> tuple[list[str], str, set[int], set[str]]:
    """Return a name's words, the same joined, the places there that are understood, and what they mean."""
    words = _WORD.findall(without_accents(name))
    joined, edges = "".join(words).lower(), set(accumulate(map(len, words), initial=0))
    # Chinese characters may not be in their usual forms.
    with_variants = (one for one in identify.unspaced(joined) if not one.get("own_script"))
    forms = [joined, *(joined.translate(dictionary(one.code).variants) for one in with_variants)]
    return words, joined, *max((_meanings(form, edges) for form in forms), key=lambda one: len(one[0]))


def _meanings(joined: str, edges: set[int]) -> tuple[set[int], set[str]]:
    """Return the places of the phrases in a name, and their meanings. The longest win."""
    taken, meanings = set[int](), set[str]()
    for _, start, end, meaning in sorted(_phrases_in(joined, edges)):
        if taken.isdisjoint(range(start, end)):
            taken.update(range(start, end))
            meanings.add(meaning)
    return taken, meanings


def _phrases_in(joined: str, edges: set[int]) -> Iterator[tuple[int, int, int, str]]:
    table, beginnings = _table(), _beginnings()
    for start in range(len(joined)):
        for end in range(start + 1, len(joined) + 1):
            if joined[start:end] not in beginnings:
                break
            for before in ("", "*")[start not in edges :]:
                for after in ("", "*")[end not in edges :]:
                    if meaning := table.get(before + joined[start:end] + after):
                        yield start - end, start, end, meaning


@cache
def _table() -> dict[str, str]:
    """Return the English for each phrase, written with nothing between its words."""
    table = dict(_BORROWED)
    for section in ("cues", "fields"):
        for language in languages():
            table |= dict(_entries(language, section))
    return table


@cache
def _beginnings() -> frozenset[str]:
    return frozenset(phrase.strip("*")[: end + 1] for phrase in _table() for end in range(len(phrase)))


def _entries(language: Language, section: str) -> Iterator[tuple[str, str]]:
    vague = language.phrases("vague")
    for key in language.get(section):
        for phrase in language.phrases(f"{section}.{key}"):
            compact = re.sub(r"[ .'/~-]|(?<=.)\*(?=.)", "", phrase)
            # Any value fits a secret, and a field that is just a "code" is more often a product's.
            if (len(compact) > 1 or not compact.isascii()) and not (key == "SECRET" and phrase in vague):
                yield compact, DOUBT * (phrase in vague) + _FIELDS.get(key, key)
