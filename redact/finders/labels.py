"""Find values that follow a label, as in forms, YAML, headers, logs, query strings and XML."""

import re
from collections.abc import Iterator

from hibernate.redact.field_names import BARE_NAME, MEASURE, PERSON, TOKEN, hint_of
from hibernate.redact.field_values import kind_of, reads_as_name
from hibernate.redact.finders import checks
from hibernate.redact.finders.shapes import SHAPES
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.searching import compiled
from hibernate.redact.spans import Span
from hibernate.redact.words import UNKNOWN, class_of

MAX_VALUE_CHARACTERS = 512

# Matched on the reversed text: starting from the rare sign is much quicker than trying every word.
_AFTER_SIGN = (
    r"(?<!\n.)(?<!\n\*\*.)"  # A sign that ends its line has no value,
    r"(?!(?<=\W\d[0-5]:)\d[0-2]\b)"  # nor has the one in a time of day.
    r"(?![:=!<>]) ?[*\"'\]]{0,2}(?:\.|\)s\()?([\w#][\w '-]{0,39})"
)
# A search for one character is several times quicker than for either of two.
_REVERSED_LABEL, _REVERSED_COLON_LABEL = lazy_ascii(f"[:=]{_AFTER_SIGN}"), lazy_ascii(f":{_AFTER_SIGN}")
_OPENING = lazy_ascii(r"(?![=:/])\**[ \t]*+(?:\*\*)?")
_QUOTED = lazy_ascii(r"\"([^\"\n\0]+)\"|'([^'\n\0]+)'|`([^`\n\0]+)`")
_WORDS = lazy_ascii(
    r"[A-Za-z](?:[A-Za-z'+-]*+(?:(?<=\b[A-Z])\.)?(?: (?=[A-Za-z]))?){1,5}(?<=[A-Za-z])(?![\w(=:\[]|\.\w)"
)
_CAPITALISED = lazy_ascii(r"[A-Z][\w'-]*+(?:\.? (?:[a-z]{2,3} ){0,2}[A-Z][\w'-]*+(?![:=]))*")
_ADDRESS_LINE = lazy_ascii(
    r"(?=\d+\w?,? [A-Za-z]|[A-Z][a-z][\w.'-]*+(?: [\w.'-]++){0,2} \d+\w?\b|[A-Z]\w++ [A-Z]\w++,)"
    r"[\w ,.'#/+-]*\w(?![\w=:(\[])"
)
_NUMBER = lazy_ascii(r"\d{3,}(?![\w.])")
_ORDINAL = lazy_ascii(r"\d\d?(?:st|nd|rd|th)")  # As when `customer:` says who speaks.
_VARIABLE = lazy_ascii(r"^root$|user|name|login|^(?:self|args|request|config|os)\b|^_")
_LOGIN_LABELS = ("username", "user name", "user_name", "login", "user")
_TYPES = frozenset(("Optional", "Any", "String", "Text", "None", "Annotated", "Name"))
_NOT_PASSWORDS = frozenset(("password", "bytes", "string", "required", "optional", "incorrect", "invalid"))
_HANDLE = lazy_ascii(r"[\w.@-]*\w(?![\w(\[])")
_ELEMENT = lazy_ascii(r"<([\w:.-]++)([^<>\n]{0,200}+)>(?:<!\[CDATA\[)?([^<>\0]{1,500}?)(?:\]\]>)?</")
_NAME_ATTRIBUTE = lazy_ascii(r"\b(?:name|key|id|type)=[\"']([^\"'<>]{1,60})[\"']")
_NAMED_VALUE = lazy_ascii(_NAME_ATTRIBUTE.pattern + r"[^<>\n]{0,80}?\bvalue=[\"']([^\"'<>\0]{1,200})[\"']")


def find(text: str, view: str) -> Iterator[Span]:
    """Yield the values after `label:` and `label=`."""
    hints: dict[str, str] = {}  # For this text only: a label may be a speaker's name.
    labels = []
    for label in (_REVERSED_LABEL if "=" in view else _REVERSED_COLON_LABEL).finditer(view[::-1]):
        backwards = label[1]
        if (hint := hints.get(backwards)) is None:
            hint = hints[backwards] = _hint_of_reversed(backwards)
        if hint:
            labels.append((len(view) - label.start(), hint, backwards))
    covered = 0
    for position, hint, backwards in reversed(labels):
        if position > covered:
            for span in _value(text, view, position, hint, backwards[::-1].lower()):
                covered = span.end
                yield span


def _hint_of_reversed(label: str) -> str:
    words = label[::-1].split()[len(label) >= 40 :]  # So long a label may begin in the middle of a word.
    hint = hint_of(" ".join(words[-4:] or [label[::-1]]).replace("#", " number"))
    return "" if hint == MEASURE else hint


def _value(text: str, view: str, position: int, hint: str, label: str) -> Iterator[Span]:
    """Yield the value after the sign that ends at `position`, if it fits the label's hint."""
    if not (opening := _OPENING.match(view, position)):
        return
    start, limit = opening.end(), opening.end() + MAX_VALUE_CHARACTERS
    sign, is_spaced = view[position - 1], start > position
    if quoted := _QUOTED.match(view, start, limit):
        start, end = quoted.span(quoted.lastindex or 0)
        # With no siblings to judge by, only a capital tells `name="Ada"` from `name="ada"`, the language.
        if (hint == BARE_NAME and not view[start].isupper()) or view[start] in " ,)":
            return
    elif sign == "=" and is_spaced:  # An assignment: what follows is an expression.
        end = number.end() if (number := _NUMBER.match(view, start, limit)) else 0
    elif sign == ":" and not is_spaced and hint in (PERSON, "USER_ID", "SECRET") and "password" not in label:
        return  # `login:amd64`, `user:read`
    else:
        end = _end_of_bare_value(view, start, limit, hint, label)
    if end and (kind := kind_of(text[start:end], hint)):
        yield Span(start, end, kind)


def _end_of_bare_value(view: str, start: int, limit: int, hint: str, label: str) -> int:
    """Return where an unquoted value ends, or 0 if it is more likely to be prose or code."""
    if hint in ("NAME", BARE_NAME, PERSON, "USER_ID") and (end := _end_of_name(view, start, limit, hint)):
        return end
    if hint == "ADDRESS":
        line = _ADDRESS_LINE.match(view, start, limit)
        return start + len(_first_sentence(line[0])) if line else 0
    if hint in (PERSON, "USER_ID"):
        if not (handle := _HANDLE.match(view, start, limit)):
            return 0
        is_id = len(handle[0]) > 2 and any(map(str.isdigit, handle[0])) and not _ORDINAL.fullmatch(handle[0])
        is_login = label.endswith(_LOGIN_LABELS) and handle[0].islower() and _is_unusual(handle[0], label)
        return handle.end() if is_id or is_login else 0
    shape = SHAPES.get("SECRET" if hint == TOKEN else hint)
    if not (shape and (found := compiled(shape).match(view, start, limit))):
        return 0
    end = found[1]
    if hint not in ("SECRET", TOKEN) or checks.looks_secret(view[start:end], "", ""):
        return end
    # Alone on its line, even an ordinary word is a password.
    is_alone = view[end : end + 1] in ("", "\n") and view[start:end].isalpha() and view[start:end].islower()
    return end if is_alone and label.endswith("password") and view[start:end] not in _NOT_PASSWORDS else 0


def _end_of_name(view: str, start: int, limit: int, hint: str) -> int:
    if not (words := _WORDS.match(view, start, limit)):
        return 0
    name = (_CAPITALISED.match(view, start, words.end()) or words)[0]
    if hint == "NAME" and not name.islower() and name not in _TYPES:
        return start + len(name)
    is_lone_unknown_word = name.isalpha() and class_of(name) == UNKNOWN and hint == BARE_NAME
    return start + len(name) if not is_lone_unknown_word and reads_as_name(name.replace("+", " ")) else 0


def _is_unusual(handle: str, label: str) -> bool:
    """Tell whether a handle is neither a word nor a variable, as it is in `user=self.user`."""
    return class_of(handle) not in "wr" and not _VARIABLE.search(handle) and handle not in label


def _first_sentence(line: str) -> str:
    """Return a line's first clause. A full stop after a short word is taken for an abbreviation."""
    stop = re.search(
        r"(?<=\w{5})\. |(?<=\d[\dA-Z])\. (?=[A-Z][a-z]+ [a-z])|,? (?:and|but|which|for|so|with|please) ", line
    )
    return line[: stop.start()] if stop else line


def find_in_markup(text: str, view: str) -> Iterator[Span]:
    """Yield the values in XML or HTML whose tag or `name` attribute says that they are personal."""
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
