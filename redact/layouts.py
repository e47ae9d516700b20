"""Work out what the keys of a mapping, taken together, say about each of its values."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

from hibernate.redact.field_names import (
    BARE_NAME,
    CERTAIN,
    MEASURE,
    PERSON,
    SOME_NUMBER,
    THINGS,
    UNREAD,
    hint_of,
    is_unfamiliar,
    meaning_of,
    words_of,
)
from hibernate.redact.languages.latin import Prose, language_of
from hibernate.redact.spans import KINDS
from hibernate.redact.trees import TYPE_KEY

THING = "thing"  # A hint that is only passed down: a `name` in here is not a person's.
MAX_CACHED_LAYOUTS, MAX_CACHED_CHARACTERS = 1024, 1024

_PLAIN_KEY = re.compile(r"[a-z][a-z_]{0,24}+(?:[A-Z][a-z]++){0,3}+\d?")
_LONG_NUMBER = re.compile(r"\d{4,}")
_THINGS = frozenset(THINGS.split())
_STRUCTURAL = re.compile(
    r"\b(type|kind|brand|source|network|country|state|province|currency|description|title|format|required|"
    r"enum|label|role|at|url|version|provider|scope|use|system|period|verified|default|primary|created|"
    r"updated|exp\w*( \w+)?|issue\w*( \w+)?|funding|check|object|prefix|suffix|salutation|gender|"
    r"time ?zone|pattern|category|coding|notes?|instructions)( code)?$"
)
_SIBLING_OF_THING = re.compile(
    r"arguments|args|parameters|input( schema)?|effect|(tool )?call id|price|sku|variants|version|"
    r"(product|item) id|unit price|quantity"
)
_OF_A_PERSON = frozenset(("EMAIL", "PHONE", "DOB", "SSN", "GOV_ID", "NAME", "CVV"))
_NAME_PARTS = ("first", "last", "given", "family", "middle")
_BESIDE_A_PERSON = {"sub": "USER_ID", "cn": "NAME", "sn": "NAME"}  # In OpenID Connect, and in LDAP.
_BESIDE_A_PERSON |= dict.fromkeys(
    ("document", "doc", "badge", "license", "licence", "plate", "registration"), SOME_NUMBER
)
_PLACE_PARTS = re.compile(r"\b(city|town|locality|suburb|line \d|unit)$")
_PARTS = {
    PERSON: dict.fromkeys(("id", "uuid", "identifier", "number", "reference", "external id"), "USER_ID")
    | dict.fromkeys((*_NAME_PARTS, "display", "nick"), "NAME"),
    "CARD": dict.fromkeys(("number", "num", "no", "value", "masked", "masked number"), "CARD")
    | dict.fromkeys(("id", "token", "fingerprint"), "PAYMENT_ID")
    | {"code": "CVV", "cid": "CVV", "suffix": "CARD_LAST4", "mask": "CARD_LAST4"},
    "ACCOUNT": {"number": "ACCOUNT", "no": "ACCOUNT", "value": "ACCOUNT", "mask": "ACCOUNT", "id": "USER_ID"},
}
# In `{"field": "ssn", "value": ...}`, one field names another.
NAMING_KEYS = frozenset(
    (TYPE_KEY, "type", "kind", "role", "object", "resourcetype", "system", "field", "fieldname", "key")
) | frozenset(("name", "label", "title", "question", "attribute", "property", "column", "id", "k", "idtype"))
NAMED_KEYS = frozenset(
    ("value", "values", "val", "v", "answer", "response", "number", "valuestring", "stringvalue")
) | frozenset(("fieldvalue", "oldvalue", "newvalue", "old", "new", "from", "to", "before", "after"))
TYPE_KEYS = (TYPE_KEY, "type", "object", "resourcetype", "role")
HEADER_KEYS = frozenset(("columns", "cols", "header", "headers", "fields", "keys"))


class Layout(NamedTuple):
    """The hint for each value of a mapping, as far as its keys decide that."""

    hints: tuple[str, ...]
    depends_on_values: bool
    keys_are_words: bool  # Such keys hold nothing personal.


_layouts: dict[tuple[tuple[str, ...], str], Layout] = {}


def layout_of(keys: tuple[str, ...], inherited: str) -> Layout:
    """Return the layout of a mapping with these keys, inside a field whose hint is `inherited`."""
    if layout := _layouts.get((keys, inherited)):
        return layout
    # Keys that are ids differ every time, but only in their digits.
    joined = "\0".join(keys)
    alike = tuple(_LONG_NUMBER.sub("0000", joined).split("\0"))
    if alike != keys and len(alike) == len(keys):
        return layout_of(alike, inherited)
    layout = _judge(keys, inherited)
    if len(joined) <= MAX_CACHED_CHARACTERS:
        if len(_layouts) >= MAX_CACHED_LAYOUTS:
            _layouts.clear()
        _layouts[keys, inherited] = layout
    return layout


def in_english(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Return a mapping's keys. If any is in another language, all are taken to be, and are translated."""
    if list(map(meaning_of, keys)) == list(map(words_of, keys)):
        return keys
    return tuple(key if key == TYPE_KEY else meaning_of(key, is_foreign=True) or "?" for key in keys)


def may_be_pair(keys: tuple[str, ...]) -> bool:
    """Tell whether two keys, in words that say nothing to us, could be those of a label and its value."""
    return (
        len(keys) == 2
        and not hint_of(keys[1])
        and hint_of(keys[0]) in ("", "SECRET")
        and any(map(is_unfamiliar, keys))
    )


def column_hints(names: Sequence[str]) -> tuple[str, ...]:
    """Return the hint for each column of a table with these headings."""
    return tuple("" if hint == THING else hint for hint in layout_of(tuple(names), "").hints)


def context_of(type_name: str) -> str:
    """Return the hint that the fields of an object of this type inherit."""
    hint = hint_of(type_name)
    return (
        hint if hint in (PERSON, "CARD", "ADDRESS") else THING if _names_thing(meaning_of(type_name)) else ""
    )


def compact(key: str) -> str:
    """Return a key in lower case with nothing between its words."""
    return key if key == TYPE_KEY else meaning_of(key).replace(" ", "")


def is_id(key: str) -> bool:
    """Tell whether a key has a long number in it, and so is an id and not the name of a field."""
    return _LONG_NUMBER.search(key) is not None


def _are_uncovered(keys: tuple[str, ...]) -> bool:
    """Tell whether keys with no unusual letters are in a language that is not covered."""
    names = list(filterfalse(is_id, keys))
    if sum(map(_has_odd_word, map(words_of, names))) < max(2, len(names) / 3):
        return False
    words = [word for name in names for word in words_of(name).split() if word.isalpha()]
    return bool(language_of(Prose(words, 0, 0, has_value=True)))


@lru_cache(maxsize=4096)
def _has_odd_word(words: str) -> bool:
    return any(len(word) > 3 and is_unfamiliar(word) for word in words.split())


def _names_thing(words: str) -> bool:
    last = words.replace("tool use", "tool").rpartition(" ")[2]
    return last in _THINGS or last.removesuffix("s") in _THINGS


def _judge(keys: tuple[str, ...], inherited: str) -> Layout:
    # The field's own kind is more exact than the "secret" in pydantic's SecretStr.
    if inherited in KINDS and keys == (TYPE_KEY, "_secret_value"):
        return Layout(("", CERTAIN + inherited), False, True)
    written = keys
    keys = in_english(keys)
    own = [hint_of(key) for key in keys]
    present, names = set(own), {compact(key) for key in keys}
    is_person = not _OF_A_PERSON.isdisjoint(present)
    is_address = "POSTCODE" in present or "ADDRESS" in present
    if "CVV" in present:
        own = ["CARD" if compact(key) in ("number", "num", "no") else hint_of(key) for key in keys]
    name_hint = BARE_NAME
    if is_person or inherited in (PERSON, "NAME", "CARD") or (is_address and inherited != THING):
        name_hint = "NAME"
    elif BARE_NAME in present and (
        inherited == THING or any(_SIBLING_OF_THING.fullmatch(words_of(key)) for key in keys)
    ):
        name_hint = ""
    hints = tuple(
        (name_hint if words_of(key) in ("name", "names", "display name") else hint)
        if hint == BARE_NAME
        else hint or _hint_from_context(words_of(key), inherited, is_person, is_address)
        for key, hint in zip(keys, own, strict=True)
    )
    if keys != written and (is_person or PERSON in present or inherited == PERSON):
        hints = tuple(
            hint or SOME_NUMBER * (key == "number" or is_unfamiliar(key))
            for key, hint in zip(keys, hints, strict=True)
        )
    if _are_uncovered(keys):
        hints = tuple(hint or UNREAD * is_unfamiliar(key) for key, hint in zip(keys, hints, strict=True))
    is_labelled = not NAMING_KEYS.isdisjoint(names) and not NAMED_KEYS.isdisjoint(names)
    is_labelled |= may_be_pair(written)
    is_typed = not names.isdisjoint(TYPE_KEYS) and not names.isdisjoint(("id", "name", "number", "line1"))
    return Layout(
        hints,
        is_labelled or is_typed or not HEADER_KEYS.isdisjoint(names),
        all(map(_PLAIN_KEY.fullmatch, written)),
    )


@lru_cache(maxsize=4096)
def _hint_from_context(words: str, inherited: str, is_person: bool, is_address: bool) -> str:
    """Return the hint for a key that gives none itself, going by its parent and its siblings."""
    if words in _NAME_PARTS and inherited not in (PERSON, "NAME", BARE_NAME):
        return "NAME" if is_person else BARE_NAME
    if (is_person or inherited == PERSON) and words in _BESIDE_A_PERSON:
        return _BESIDE_A_PERSON[words]
    if is_address and _PLACE_PARTS.search(words):
        return "ADDRESS"
    if inherited in _PARTS and words in _PARTS[inherited]:
        return _PARTS[inherited][words]
    if inherited in (PERSON, "CARD") and is_id(words):
        return inherited  # These are records that are keyed by their ids.
    if inherited in ("", MEASURE, THING, *_PARTS) or _STRUCTURAL.search(words):
        return THING if _names_thing(words) else ""
    if inherited in (BARE_NAME, "NAME"):
        return "NAME" if words in _NAME_PARTS else inherited
    return "" if words == "id" and inherited in ("ADDRESS", "PHONE", "EMAIL") else inherited
