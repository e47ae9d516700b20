"""Walk a tree, judging each value by the name of its field, of its parents and of its siblings."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from hibernate.redact.field_names import BARE_NAME, CERTAIN, MEASURE, PERSON, THINGS, hint_of, words_of
from hibernate.redact.field_values import kind_of
from hibernate.redact.plain import TYPE_KEY, Pairs, Plain

__all__ = ["CERTAIN", "MEASURE", "Marks", "hint_of", "kind_of", "leaves", "strings_by_hint", "words_of"]

Marks = Callable[[str], str]  # The kind that the user has given a field, or "".

MAX_CACHED_KEYS, MAX_CACHED_CHARACTERS = 64, 2048
_THING = "thing"  # Passed down, never given out: a `name` in here is not a person's.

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
_OF_A_PERSON = frozenset(("EMAIL", "PHONE", "DOB", "SSN", "GOV_ID", "NAME"))
_NAME_PARTS = ("first", "last", "given", "family", "middle")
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
_NAMING_KEYS = frozenset(
    (TYPE_KEY, "type", "kind", "role", "object", "resourcetype", "system", "field", "fieldname", "key")
) | frozenset(("name", "label", "title", "question", "attribute", "property", "column", "id", "k", "idtype"))
_NAMED_KEYS = frozenset(
    ("value", "values", "val", "v", "answer", "response", "number", "valuestring", "stringvalue")
) | frozenset(("fieldvalue", "oldvalue", "newvalue", "old", "new", "from", "to", "before", "after"))
_TYPE_KEYS = (TYPE_KEY, "type", "object", "resourcetype", "role")
_HEADER_KEYS = frozenset(("columns", "cols", "header", "headers", "fields", "keys"))


class _Layout(NamedTuple):
    """What follows from the keys of a mapping alone."""

    hints: tuple[str, ...]
    depends_on_values: bool


def leaves(tree: Plain, hint: str = "", marks: Marks | None = None) -> Iterator[tuple[Plain, str]]:
    """Every key and scalar with its hint, in the order in which JSON would write them."""
    pending: list[tuple[Plain, str | tuple[str, ...]]] = [(tree, hint)]
    while pending:
        node, context = pending.pop()
        if isinstance(node, list):
            pending += reversed(list(zip(node, _item_hints(node, context), strict=False)))
            continue
        hint = context if isinstance(context, str) else ""
        if isinstance(node, tuple):
            hints = [hint] * len(node) if hint.startswith(CERTAIN) else _field_hints(node, hint)
            for (key, item), own in zip(reversed(node), reversed(hints), strict=True):
                kind = marks and marks(key)
                pending += (item, CERTAIN + kind if kind else own), (key, _key_hint(key, hint))
        else:
            yield node, "" if hint == _THING else hint


def strings_by_hint(tree: Plain) -> tuple[dict[tuple[str, str], None], dict[str, None]]:
    """The distinct strings that `leaves` gives: those with a hint, and the rest. Several times quicker."""
    hinted: dict[tuple[str, str], None] = {}
    rest: dict[str, None] = {}
    pending: list[tuple[Plain, str | tuple[str, ...]]] = [([tree], "")]
    for node, context in pending:
        if isinstance(node, tuple):
            hint = context if isinstance(context, str) else ""
            for (key, item), own in zip(node, _field_hints(node, hint), strict=True):
                if hint and _key_hint(key, hint):
                    hinted[key, hint] = None
                else:
                    rest[key] = None
                if type(item) is str:
                    if own and own != _THING:
                        hinted[item, own] = None  # type: ignore[index]
                    else:
                        rest[item] = None
                elif type(item) is tuple or type(item) is list:
                    pending.append((item, own))
        elif isinstance(node, list):
            pending += zip(node, _item_hints(node, context), strict=False)
        elif isinstance(node, str):
            if context and context != _THING and isinstance(context, str):
                hinted[node, context] = None
            else:
                rest[node] = None
    return hinted, rest


def _key_hint(key: str, hint: str) -> str:
    return hint if hint in (PERSON, "PAYMENT_ID") and sum(map(str.isdigit, key[:100])) > 3 else ""


def _item_hints(items: list[Plain], context: str | tuple[str, ...]) -> Sequence[str | tuple[str, ...]]:
    """A tuple of hints stands for the columns of a table, on its way down to each row."""
    first = items[0] if items else None
    if isinstance(context, tuple):
        is_row = len(items) == len(context) and not isinstance(first, list)
        return context if is_row else [context] * len(items)
    if not context and len(items) == 2 and isinstance(first, str) and _is_label(first):
        return "", "" if _is_label(items[1]) and hint_of(str(items[1])) else hint_of(first)
    if isinstance(first, list) and not context.startswith(CERTAIN):
        columns = _columns(first)
        if columns and (len(columns) > 2 or all(columns)):
            return [("",) * len(columns), *[columns] * (len(items) - 1)]
    return [context] * len(items)


def _is_label(item: Plain) -> bool:
    return isinstance(item, str) and len(item) < 40 and item.count(" ") < 4 and item[:-1].isprintable()


def _columns(header: Plain) -> tuple[str, ...]:
    if not isinstance(header, list) or not all(map(_is_label, header)):
        return ()
    hints = column_hints([str(name) for name in header])
    return hints if any(hints) else ()


def column_hints(names: Sequence[str]) -> tuple[str, ...]:
    return tuple("" if hint == _THING else hint for hint in _layout(tuple(names), "").hints)


def _field_hints(fields: Pairs, inherited: str) -> Sequence[str | tuple[str, ...]]:
    keys = next(zip(*fields, strict=True), ())
    is_small = len(keys) <= MAX_CACHED_KEYS and len("".join(keys)) <= MAX_CACHED_CHARACTERS
    layout_of = _cached_layout if is_small else _layout
    hints, depends_on_values = layout_of(keys, inherited)
    if not depends_on_values:
        return hints
    names = [_compact(key) for key in keys]
    labels = {name: item for name, (_, item) in zip(names, fields, strict=True) if name in _NAMING_KEYS}
    for type_name in (labels.get(name) for name in _TYPE_KEYS):
        if isinstance(type_name, str) and inherited in ("", _THING) and (context := _context_of(type_name)):
            hints = layout_of(keys, context).hints
            break
    named = (hint_of(label.rstrip("/")) for label in labels.values() if isinstance(label, str))
    label_hint = next(filter(None, named), "")
    headers = (_columns(item) for name, (_, item) in zip(names, fields, strict=True) if name in _HEADER_KEYS)
    columns = next(filter(None, headers), ())
    result: list[str | tuple[str, ...]] = list(hints)
    has_named_field = not _NAMED_KEYS.isdisjoint(names)
    for index, (name, (_, item)) in enumerate(zip(names, fields, strict=True)):
        if label_hint and name in _NAMED_KEYS:
            result[index] = label_hint
        elif label_hint and has_named_field and name in labels and hint_of(str(item)[:80]):
            result[index] = ""
        elif columns and isinstance(item, list) and item and isinstance(item[0], list):
            result[index] = columns
    return result


def _compact(key: str) -> str:
    return key if key == TYPE_KEY else words_of(key).replace(" ", "")


def _context_of(type_name: str) -> str:
    hint = hint_of(type_name)
    return hint if hint in (PERSON, "CARD", "ADDRESS") else _THING if _names_thing(type_name) else ""


def _names_thing(name: str) -> bool:
    last = words_of(name).replace("tool use", "tool").rpartition(" ")[2]
    return last in _THINGS or last.removesuffix("s") in _THINGS


def _layout(keys: tuple[str, ...], inherited: str) -> _Layout:
    own = [hint_of(key) for key in keys]
    present, names = set(own), {_compact(key) for key in keys}
    is_person = not _OF_A_PERSON.isdisjoint(present) or {"first", "last"} <= names
    is_address = "POSTCODE" in present or "ADDRESS" in present
    if inherited in ("", "PAYMENT_ID") and "CVV" in present:
        inherited = "CARD"
    name_hint = BARE_NAME
    if is_person or inherited in (PERSON, "NAME", "CARD"):
        name_hint = "NAME"
    elif BARE_NAME in present and (
        inherited == _THING or any(_SIBLING_OF_THING.fullmatch(words_of(key)) for key in keys)
    ):
        name_hint = ""
    hints = tuple(
        (name_hint if words_of(key) in ("name", "names", "display name") else hint)
        if hint == BARE_NAME
        else hint or _hint_from_context(key, inherited, is_person, is_address)
        for key, hint in zip(keys, own, strict=True)
    )
    is_labelled = not _NAMING_KEYS.isdisjoint(names) and not _NAMED_KEYS.isdisjoint(names)
    is_typed = not names.isdisjoint(_TYPE_KEYS) and not names.isdisjoint(("id", "name", "number", "line1"))
    return _Layout(hints, is_labelled or is_typed or not _HEADER_KEYS.isdisjoint(names))


_cached_layout = lru_cache(maxsize=1024)(_layout)


def _hint_from_context(key: str, inherited: str, is_person: bool, is_address: bool) -> str:
    words = words_of(key)
    if is_person and words in _NAME_PARTS:
        return "NAME"
    if is_address and _PLACE_PARTS.search(words):
        return "ADDRESS"
    if inherited in _PARTS and words in _PARTS[inherited]:
        return _PARTS[inherited][words]
    if inherited in (PERSON, "CARD") and _key_hint(key, PERSON):
        return inherited  # records by their ids
    if inherited in ("", MEASURE, _THING, *_PARTS) or _STRUCTURAL.search(words):
        return _THING if _names_thing(key) else ""
    if inherited in (BARE_NAME, "NAME"):
        return "NAME" if words in _NAME_PARTS else inherited
    return "" if words == "id" and inherited in ("ADDRESS", "PHONE", "EMAIL") else inherited
