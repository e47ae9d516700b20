"""Values after a label, as in forms, YAML, headers, logs, query strings and XML."""

import re
from collections.abc import Iterator
from functools import lru_cache

from hibernate.redact.field_names import BARE_NAME, MEASURE, PERSON, TOKEN, hint_of
from hibernate.redact.field_values import kind_of, reads_as_name
from hibernate.redact.finders import checks
from hibernate.redact.finders.cues import SHAPES
from hibernate.redact.searching import Finder, compiled
from hibernate.redact.spans import Span

MAX_VALUE_CHARACTERS = 512

# Matched on the reversed text: starting from the rare sign is much quicker than trying every word.
_REVERSED_LABEL = re.compile(r"[:=](?![:=!<>]) ?[*\"'\]]{0,2}(?:\.|\)s\()?([\w#][\w '-]{0,39})")
_OPENING = re.compile(r"(?![=:/])\**[ \t]*+(?:\*\*)?")
_QUOTED = re.compile(r"\"([^\"\n\0]+)\"|'([^'\n\0]+)'|`([^`\n\0]+)`")
_WORDS = re.compile(
    r"[A-Za-z](?:[A-Za-z'+-]*+(?:(?<=\b[A-Z])\.)?(?: (?=[A-Za-z]))?){1,5}(?<=[A-Za-z])(?![\w(=:\[]|\.\w)"
)
_CAPITALISED = re.compile(r"[A-Z][\w'-]*+(?:\.? (?:[a-z]{2,3} ){0,2}[A-Z][\w'-]*+(?![:=]))*")
_REST_OF_LINE = re.compile(r"(?=[^\n]{0,60}\d)(?=[^\n]{0,60}[A-Za-z]{3})\w[\w ,.'#/+-]*\w(?![\w=:(\[])")
_HANDLE = re.compile(r"[\w.@-]*\w(?![\w(\[])")
_ELEMENT = re.compile(r"<([\w:.-]++)([^<>\n]{0,200}+)>(?:<!\[CDATA\[)?([^<>\0]{1,500}?)(?:\]\]>)?</")
_NAME_ATTRIBUTE = re.compile(r"\b(?:name|key|id|type)=[\"']([^\"'<>]{1,60})[\"']")
_NAMED_VALUE = re.compile(_NAME_ATTRIBUTE.pattern + r"[^<>\n]{0,80}?\bvalue=[\"']([^\"'<>\0]{1,200})[\"']")


def _labelled(text: str, view: str) -> Iterator[Span]:
    for label in _REVERSED_LABEL.finditer(view[::-1]):
        hint = _hint_of_reversed(label[1])
        position = len(view) - label.start()
        if hint and (opening := _OPENING.match(view, position)):
            is_assignment = view[position - 1] == "=" and opening[0] != ""
            if span := _value(text, view, opening.end(), hint, is_assignment):
                yield span


@lru_cache(maxsize=4096)
def _hint_of_reversed(label: str) -> str:
    hint = hint_of(" ".join(label[::-1].split()[-4:]).replace("#", " number"))
    return "" if hint == MEASURE else hint


def _value(text: str, view: str, start: int, hint: str, is_assignment: bool) -> Span | None:
    limit = start + MAX_VALUE_CHARACTERS
    if quoted := _QUOTED.match(view, start, limit):
        start, end = quoted.span(quoted.lastindex or 0)
        # With no siblings to judge by, only a capital tells `name="Ada"` from `name="ada"`, the language.
        if hint == BARE_NAME and not view[start].isupper():
            return None
    elif not (end := _end_of_bare_value(view, start, limit, hint, is_assignment)):
        return None
    kind = kind_of(text[start:end], hint)
    return Span(start, end, kind) if kind else None


def _end_of_bare_value(view: str, start: int, limit: int, hint: str, is_assignment: bool) -> int:
    """Zero if what follows the label is more likely to be prose or code."""
    if (
        hint in ("NAME", BARE_NAME, PERSON, "USER_ID")
        and not is_assignment
        and (words := _WORDS.match(view, start, limit))
    ):
        capitalised = _CAPITALISED.match(view, start, words.end())
        name = (capitalised or words)[0]
        is_sure = hint == "NAME" and capitalised and name.istitle()
        if is_sure or reads_as_name(name.replace("+", " ")):
            return start + len(name)
    if hint == "ADDRESS":
        line = None if is_assignment else _REST_OF_LINE.match(view, start, limit)
        return start + len(_first_sentence(line[0])) if line and not line[0].islower() else 0
    if hint in (PERSON, "USER_ID"):
        handle = _HANDLE.match(view, start, limit)
        is_id = handle and len(handle[0]) > 2 and any(map(str.isdigit, handle[0]))
        is_login = (
            handle
            and not is_assignment
            and view[max(0, start - 6) : start].lower().startswith(("name: ", "login:"), 0)
        )
        return handle.end() if handle and (is_id or is_login) else 0
    shape = SHAPES.get("SECRET" if hint == TOKEN else hint)
    match = shape and compiled(shape).match(view[start:limit].encode())
    if not match:
        return 0
    value = view[start : start + match.end()]
    is_plain = hint in ("SECRET", TOKEN) and not checks.looks_secret(value, "", "")
    return 0 if is_plain or (is_assignment and not value[-4:].isdigit()) else start + len(value)


def _first_sentence(line: str) -> str:
    """A full stop after a short word is taken for an abbreviation."""
    stop = re.search(r"(?<=\w{5})\. |,? (?:and|but|which|for|so|with|please) ", line)
    return line[: stop.start()] if stop else line


def _in_markup(text: str, view: str) -> Iterator[Span]:
    for element in _ELEMENT.finditer(view):
        named = _NAME_ATTRIBUTE.search(element[2])
        hint = (named and hint_of(named[1])) or _hint_of_tag(element[1])
        if kind := kind_of(text[element.start(3) : element.end(3)], hint):
            yield Span(*element.span(3), kind)
    for field in _NAMED_VALUE.finditer(view):
        if kind := kind_of(text[field.start(2) : field.end(2)], hint_of(field[1])):
            yield Span(*field.span(2), kind)


def _hint_of_tag(tag: str) -> str:
    return "NAME" if tag in ("given", "family") else hint_of(tag)


FINDERS = (Finder(r"[A-Za-z#]\d?[*\"'\].)]* ?[:=]", _labelled), Finder(r"</\w|value=[\"']", _in_markup))
