"""Find personal values in a JSON text. Every span lies inside a string, so the JSON survives replacement."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Collection
from itertools import accumulate, filterfalse

from hibernate.redact.encodings import decoded, find_in_each_spelling, is_encoded
from hibernate.redact.escapes import Unescaped
from hibernate.redact.field_values import kind_of
from hibernate.redact.fields import strings_by_hint
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.repeats import repeats
from hibernate.redact.spans import Span, merge, span_from

SEPARATOR = "\n\0\n"  # No finder reads across it.
FEW_STRINGS = 24

Detector = Callable[[str], list[Span]]
_Values = list[tuple[str, str]]  # Each personal value, with its kind.
_Found = dict[str, list[tuple[int, int, str]]]  # The spans inside each distinct string.

# Words, short numbers, codes, dates and UUIDs: most of the strings in most records.
HARMLESS = lazy(
    r"(?:[a-z_]{0,18}+|\d{1,11}+|#?[A-Z\d]{1,8}+|[\da-z .]{1,6}+|"
    r"\d{4}-\d\d-\d\d(?:T[\d:.]++Z?)?|\d\d:\d\d:\d\d|"
    r"[\da-f]{8}+(?:-[\da-f]{4}+){4}+[\da-f]{8}+|[a-z]++(?:[A-Z][a-z]++){1,4}+)",
    re.ASCII,
)
_NOT_HARMLESS = lazy(rf"\0(?!{HARMLESS.pattern}\0)([^\0]++)", re.ASCII)
# What lies between two strings is enclosed in quotes too, but it starts with one of these.
_SYNTAX = frozenset(",:]} \t\r\n")
_STRING = lazy(r'"((?:[^"\\]++|\\.)*+)"', re.DOTALL)
# Numbers are not wanted, and Python refuses to convert very long ones.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=len, parse_float=len, strict=False)


def find_in_json(
    text: str, in_prose: Detector, in_nested: Detector, decodes: bool = True
) -> list[Span] | None:
    """Return the spans in a JSON text, or None if it is not JSON.

    `in_prose` reads ordinary strings, and `in_nested` those that may hold JSON or escapes themselves.
    With `decodes`, a string that is encoded is read in each of its spellings.
    """
    try:
        tree = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None
    hinted, rest = strings_by_hint(tree)
    found: _Found = {}
    values: _Values = []
    others = dict.fromkeys(rest)
    decodes = decodes and ("\\" in text or is_encoded(text))
    for value, hint in hinted:
        if value in found:
            continue
        if value[:1] in ("{", "[") and hint != "SECRET":
            others[value] = None
        elif kind := kind_of(value, hint) or (decodes and kind_of(decoded(value, is_form=True), hint)):
            found[value] = [(len(value) - len(value.lstrip()), len(value.rstrip()), kind)]
            values.append((value, kind))
            others.pop(value, None)
        else:
            others[value] = None

    # One search of all the strings together costs far less than one of each.
    strings = _worth_searching(others)
    joined = SEPARATOR.join(strings)
    if "{" in joined or "[" in joined or "\\" in joined:
        nested = {value: in_nested(value) for value in strings if value[:1] in ("{", "[") or "\\" in value}
        found |= {value: list(spans) for value, spans in nested.items() if spans}
        values += [(value[start:end], kind) for value in nested for start, end, kind in nested[value]]
        strings = [value for value in strings if value not in nested]
        joined = SEPARATOR.join(strings)
    if decodes and is_encoded(joined):
        _find_in_encoded(strings, in_prose, values, found)
        return _locate(text, found) if found else []
    spans = in_prose(joined) if joined else []
    if spans:
        values += [(joined[start:end], kind) for start, end, kind in spans]
    if values and joined and (spans := spans + repeats(joined, values, spans)):
        _split_by_string(merge(spans), strings, found)
    return _locate(text, found) if found else []


def _worth_searching(strings: Collection[str]) -> list[str]:
    """Return the strings that are not harmless. One pass over them all is quicker than a call for each."""
    joined = "\0".join(strings)
    if joined.count("\0") >= len(strings):
        return list(filterfalse(HARMLESS.fullmatch, strings))
    return _NOT_HARMLESS.findall(f"\0{joined}\0")


def _find_in_encoded(strings: list[str], in_prose: Detector, values: _Values, found: _Found) -> None:
    """Add the spans in strings of which some are encoded. Only those are read more than once."""
    groups = [list(filterfalse(is_encoded, strings)), list(filter(is_encoded, strings))]
    texts = [SEPARATOR.join(group) for group in groups]
    first = [find_in_each_spelling(joined, in_prose) for joined in texts]
    values += [
        (joined[start:end], kind)
        for joined, spans in zip(texts, first, strict=True)
        for start, end, kind in spans
    ]
    values += [(decoded(value), kind) for value, kind in values if is_encoded(value)]
    for group, joined, spans in zip(groups, texts, first, strict=True):
        again = (
            find_in_each_spelling(joined, lambda spelling: repeats(spelling, values, ())) if values else []
        )
        _split_by_string(merge(spans + again), group, found)


def _split_by_string(spans: list[Span], strings: list[str], found: _Found) -> None:
    """Add spans in the joined text to `found`, as spans in the strings that were joined."""
    starts = list(accumulate((len(value) + len(SEPARATOR) for value in strings), initial=0))
    for start, end, kind in spans:
        index = bisect_right(starts, start) - 1
        while starts[index] < end:
            value, offset = strings[index], starts[index]
            first, last = max(0, start - offset), min(len(value), end - offset)
            if first < last:
                found.setdefault(value, []).append((first, last, kind))
            index += 1


def _locate(text: str, found: _Found) -> list[Span]:
    """Convert the spans in each distinct string to spans in the JSON text, wherever that string occurs."""
    located: list[tuple[int, int, str]] = []
    if len(found) <= FEW_STRINGS and "\\" not in text and _SYNTAX.isdisjoint([value[0] for value in found]):
        find = text.find
        for value, spans in found.items():
            literal = f'"{value}"'
            offset = find(literal) + 1
            while offset:
                for start, end, kind in spans:
                    located.append((offset + start, offset + end, kind))
                offset = find(literal, offset + len(value) + 1) + 1
        located.sort()
        return list(map(span_from, located))
    for match in _STRING.finditer(text):
        if "\\" in match[1]:
            unescaped = Unescaped(match[1], is_json=True)
            spans = [*unescaped.as_written(found.get(unescaped.text, ()))]
        else:
            spans = found.get(match[1], [])
        for start, end, kind in spans:
            located.append((match.start(1) + start, match.start(1) + end, kind))
    return list(map(span_from, located))
