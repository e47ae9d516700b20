"""Compute the digests that format 1 kept of a run's inputs. What is written here must not change."""

import contextlib
import dataclasses
import functools
import inspect
import re
import sys
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import date
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from pathlib import PurePath
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from pydantic import AnyUrl, BaseModel

from hibernate.api.tools import Tool
from hibernate.contrib._contexts import fields_of, is_resource
from hibernate.frames import Resumable
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.module_links import definition_types
from hibernate.snapshot.modules import is_users_file
from hibernate.snapshot.redaction_policy import without_dropped
from hibernate.snapshot.sentinels import find_home

_DEPTH = 20
_MOST_VISITS = 8  # To one object. More than one, since the journal may give copies for aliases.
_PLAIN = (str, int, float, Decimal, uuid.UUID, Enum, date, PurePath, AnyUrl)
_FUNCTIONS = (FunctionType, MethodType, functools.partial, Tool, Resumable)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

_DATE = r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)"
_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[AaPp][Mm]\b|[+-]\d{4}\b)?"
_UNIX_TIME = r"\b(?:1[7-9]|2[01])\d{8}(?:\d{3}|\.\d{1,9})?\b"
_RANDOM_ID = r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?!\d+\b)[0-9a-f]{16,64}\b"
_WEEKDAY = r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_MONTH, _DAY = f"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = re.compile(r"2[01]\d\d\b")
# The look-aheads only make a search of a long history quicker.
_OTHER_DATES = [
    re.compile(rf"(?=[A-Z\d]){_WEEKDAY}{form}(?P<year>{_YEAR.pattern})")
    for form in (
        rf"{_MONTH} +{_DAY},? (?:{_TIME_OF_DAY} )?",
        rf"{_DAY} {_MONTH},? ",
        r"(?P<month>\d\d?)[/.](?P<day>\d\d?)[/.]",
    )
]

_TIMES = re.compile(rf"(?=\d)(?:{_DATE}|{_TIME_OF_DAY}|{_UNIX_TIME})")
_TIMES_AND_IDS = re.compile(f"(?=[0-9a-f])(?:{_RANDOM_ID}|{_TIMES.pattern})")
_CLOCK_READINGS = re.compile(r"\d\d:\d\d:\d\d(?:\.\d+)?|\b\d{10}\.\d+")


class Trace(NamedTuple):
    """The digests that format 1 has in place of a run's inputs."""

    whole: bytes
    subjects: bytes
    words: bytes


@dataclasses.dataclass
class OldInputs:
    """A run's inputs, as format 1 grouped them."""

    given: object
    context: object
    agent: object
    instructions: Sequence[object]
    functions: Sequence[object]
    for_this_run: Sequence[object] = ()
    hints: object = None

    def digest(self) -> bytes | None:
        """Return `Trace.whole`, or None if that left out a reading of the clock and so proves nothing."""
        is_shared = find_home(self.agent) is not None
        told = [*self.for_this_run, *(() if is_shared else self.instructions)]
        closed = closed_over([*told, *(() if is_shared else self.functions)])
        names = [one for one in closed if isinstance(one, str | uuid.UUID)]
        found = texts([self.given, [one for one in told if not callable(one)], names]) + texts(self.context)
        found += map(without_dropped, texts([closed, self.hints]))
        return None if any(map(_CLOCK_READINGS.search, found)) else bytes.fromhex(fingerprint(found, {}))


def texts(value: object, depth: int = _DEPTH) -> list[str]:
    """Return the text and numbers in a value, its items and its public fields. Clients are not opened."""
    return list(_walk(value, depth, {}, is_opened=True))


def steady(found: Iterable[str]) -> list[str]:
    """Return these texts with their times and random ids masked."""
    return [_TIMES_AND_IDS.sub("#", text) for text in found]


def closed_over(functions: Iterable[object], depth: int = 3) -> list[object]:
    """Return the values that these functions hold in their closures, defaults and bound arguments."""
    values: list[object] = []
    for function in (inspect.unwrap(one) for one in functions if isinstance(one, _FUNCTIONS)):
        values += [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]  # A partial.
        values += [getattr(function, "__self__", None), *(getattr(function, "__defaults__", None) or ())]
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # Not set yet.
                values.append(cell.cell_contents)
    return values + closed_over(values, depth - 1) if depth else values


def _walk(value: Any, depth: int, visits: dict[int, list[object]], is_opened: bool = False) -> Iterator[str]:
    if isinstance(value, _PLAIN):
        yield _with_iso_dates(str(value))
    elif isinstance(value, bytes | bytearray):
        yield f"_{blake2b(value, digest_size=16).hexdigest()}"  # With no "_" it would pass for a random id.
    elif depth and len(visits.setdefault(id(value), [])) < _MOST_VISITS and not is_resource(value):
        visits[id(value)].append(value)  # Which also keeps its id from going to another object.
        found = (text for item in _items(value, is_opened) for text in _walk(item, depth - 1, visits))
        yield from sorted(found) if isinstance(value, Set) else found


def _items(value: Any, is_opened: bool) -> Iterable[object]:
    if isinstance(value, list | tuple | deque | Set):
        return list(value)
    if isinstance(value, dict) or (isinstance(value, Mapping) and is_opened):
        return [part for pair in sorted(value.items(), key=lambda pair: str(pair[0])) for part in pair]
    if isinstance(value, tuple(definition_types)) or not (is_opened or _is_data(value)):
        return ()
    return [field for name, field in sorted(fields_of(value).items()) if not name.startswith("_")]


def _is_data(value: object) -> bool:
    """Tell whether an object is data. A library's other objects count as clients, whose fields change."""
    if isinstance(value, BaseModel | SimpleNamespace) or dataclasses.is_dataclass(type(value)):
        return True
    return is_users_file(getattr(sys.modules.get(type(value).__module__), "__file__", None))


def _with_iso_dates(text: str) -> str:
    def iso(match: re.Match[str]) -> str:
        month, day = match["month"], int(match["day"])
        month = int(month) if month.isdigit() else _MONTHS.index(month) + 1
        month, day = (day, month) if month > 12 else (month, day)
        return f"{match['year']}-{month:02}-{day:02}"

    for form in _OTHER_DATES if _YEAR.search(text) else ():
        text = form.sub(iso, text)
    return text
