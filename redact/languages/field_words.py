"""Put a field's name into English words, so that one set of rules judges names in every language."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from hibernate.redact.characters import without_accents
from hibernate.redact.languages.definitions import Language, languages
from hibernate.redact.languages.lexicons import dictionary
from hibernate.redact.lazy_patterns import lazy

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
    *(
        "customer",
        "product",
        "account",
        "card",
        "name",
        "login",
        "address",
        "city",
        "passport",
        "phone",
        "dob",
        "surname",
    ),
    *(
        "postcode",
        "email",
        "password",
        "cvv",
        "last four",
        "number",
        "value",
        "field",
        "columns",
        "country",
        "amount",
        "type",
    ),
)
_WORD = lazy(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\x00-\x7f]")


@lru_cache(maxsize=4096)
def in_english(name: str) -> str:
    """Return the English for the words of a name that some language has, or else an empty string."""
    words = _WORD.findall(without_accents(name))
    joined = "".join(words).lower()
    edges, position = {0}, 0
    for word in words:
        edges.add(position := position + len(word))
    found = _meanings(joined, edges)
    if not joined.isascii():  # Its characters may not be in their usual forms.
        for one in (one for one in languages() if not one.is_spaced and not one.get("own_script")):
            found = max(
                found,
                _meanings(joined.translate(dictionary(one.code).variants), edges),
                key=lambda one: one[0],
            )
    meanings = found[1]
    if not meanings:
        return ""
    if {"card", "account", "dob"} & set(meanings) and "name" in meanings:
        meanings.append("surname")
    ordered = sorted(set(meanings), key=_ORDER.index)
    has_id = "id" in map(str.lower, words) and ordered[-1] in ("customer", "product")
    return " ".join(ordered + ["id"] * has_id)


def _meanings(joined: str, edges: set[int]) -> tuple[int, list[str]]:
    """Return how many characters the phrases in a name take, and their meanings. The longest win."""
    taken: set[int] = set()
    meanings = []
    for _, start, end, meaning in sorted(_phrases_in(joined, edges)):
        if taken.isdisjoint(range(start, end)):
            taken.update(range(start, end))
            meanings.append(meaning)
    return len(taken), meanings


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
    for key in language.get(section):
        for phrase in language.phrases(f"{section}.{key}"):
            if len(compact := re.sub(r"[ .'/~-]|(?<=.)\*(?=.)", "", phrase)) > 1 or not compact.isascii():
                yield compact, _FIELDS.get(key, key)
