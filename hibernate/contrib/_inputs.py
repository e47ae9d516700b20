"""Tell whether a run that begins on waking is the one in the journal, though its times and ids are new."""

import dataclasses
import hashlib
import re
import uuid
from collections.abc import Iterable
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum

from pydantic import BaseModel

from hibernate.contrib._contexts import fields_of
from hibernate.snapshot.fingerprint import fingerprint

_DEPTH = 5  # A list, a message, its parts, their content, and its items.
_DATE = r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)"
_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?"
_UNIX_TIME = r"\b(?:1[7-9]|2[01])\d{8}(?:\d{3}|\.\d{1,9})?\b"
_RANDOM_ID = r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?!\d+\b)[0-9a-f]{16,64}\b"

_TIMES = re.compile(f"{_DATE}|{_TIME_OF_DAY}|{_UNIX_TIME}")
_TIMES_AND_IDS = re.compile(f"{_RANDOM_ID}|{_TIMES.pattern}")
_CLOCK_READINGS = re.compile(r"\d\d:\d\d:\d\d(?:\.\d+)?|\b\d{10}\.\d+")
_SUBJECTS = re.compile(f"{_RANDOM_ID}|{_DATE}|{_UNIX_TIME}")


class Inputs:
    """Digests are bytes, which the record does not show, so no one can test a guess against them."""

    def __init__(self, prompt: object, history: object, context: object) -> None:
        # A list or a dict in the context may be shared, and change meanwhile: only a dict's ids count.
        asked, held = _texts(prompt), _texts(context, opened=())
        self._texts = [*asked, *held, *_texts(history)]
        # A tool reads the context unseen, so an id in it may be what an effect is about.
        self.key = steady(prompt), [_TIMES.sub("#", text) for text in held]
        whole = [_CLOCK_READINGS.sub("#", text) for text in (*self._texts, *_texts(context))]
        self.exact = bytes.fromhex(fingerprint(whole, {}))

    def subjects(self, today: date | None = None) -> set[bytes]:
        """The ids and dates that the run may be about. `today`, in any zone, is taken to be only the time."""
        days = [str(today + timedelta(days)) for days in (-1, 0, 1)] if today else []
        return _subjects(self._texts) - _subjects(days)


def subjects_in(arguments: object) -> set[bytes]:
    return _subjects(_texts(arguments))


def steady(value: object, depth: int = _DEPTH) -> list[str]:
    return [_TIMES_AND_IDS.sub("#", text) for text in _texts(value, depth)]


def _subjects(texts: Iterable[str]) -> set[bytes]:
    found = (one.replace("-", "") for text in texts for one in _SUBJECTS.findall(text))
    return {hashlib.blake2b(one.encode(), digest_size=8).digest() for one in found}


def _texts(value: object, depth: int = _DEPTH, opened: tuple[type, ...] = (list, dict)) -> list[str]:
    """Its text and numbers, and those of its public fields and items. Within it, a client is not opened."""
    if _is_plain(value):
        return [str(value)]
    if not depth:
        return []
    fields = sorted(fields_of(value).items(), key=lambda pair: str(pair[0]))
    public = (field for name, field in fields if not str(name).startswith("_"))
    items = value if isinstance(value, list | tuple) else public
    items = [_ids_in(item) if isinstance(item, dict) and dict not in opened else item for item in items]
    data = (item for item in items if _is_plain(item) or _is_record(item) or isinstance(item, opened))
    return [text for item in data for text in _texts(item, depth - 1, opened)]


def _ids_in(row: dict[object, object]) -> tuple[object, ...]:
    return tuple(row[name] for name in sorted(row, key=str) if str(name).rpartition("_")[2] == "id")


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float | Decimal | uuid.UUID | Enum) or type(value) is date


def _is_record(value: object) -> bool:
    return isinstance(value, BaseModel | tuple) or dataclasses.is_dataclass(type(value))
