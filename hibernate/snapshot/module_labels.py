"""Label an object by a short digest of the plain data in and near it, to tell a list's items apart.

Labels are stored, so what is written here for a value must not change.
"""

import datetime
import decimal
import enum
import fractions
import hashlib
import pathlib
import uuid
from collections.abc import Callable
from types import FunctionType
from typing import Any

from hibernate.snapshot.module_parts import Parts, nature_of

_DEPTH = 4
_SHOWN_WHOLE = (
    *(str, bytes, float, complex, bool, type(None), decimal.Decimal, fractions.Fraction, uuid.UUID),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, pathlib.PosixPath),
)


def label_of(value: object, parts_of: Callable[[Any], Parts]) -> str:
    done: dict[tuple[int, int], str] = {}

    def text(part: Any, depth: int) -> str:
        kind: Any = type(part)
        if kind in _SHOWN_WHOLE:
            return ascii(str(part) if kind is not bytes else part)
        if kind is int:
            return hex(part)
        if issubclass(kind, enum.Enum):
            return f"{kind.__name__}.{part._name_}"
        if kind is FunctionType or issubclass(kind, type):
            return str(part.__name__)
        if not (depth and nature_of(kind)):
            return str(kind.__name__)
        if (id(part), depth) not in done:
            done[id(part), depth] = _digest(f"{kind.__name__}{inside(part, depth - 1)}")
        return done[id(part), depth]

    def inside(holder: object, depth: int) -> object:
        attributes, keys, items = parts_of(holder)
        named = sorted(f"{name}={text(part, depth)}" for name, part in attributes.items())
        texts = [text(item, depth) for item in items]
        if keys:
            return named, sorted(zip((text(key, depth) for key in keys), texts, strict=True))
        return named, sorted(texts) if issubclass(type(holder), set | frozenset) else texts

    return _digest(text(value, _DEPTH))


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=6).hexdigest()
