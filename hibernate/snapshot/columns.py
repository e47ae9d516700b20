"""Find the columns of the tables in a value: a list of records, JSON, or lines of fields."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hibernate.snapshot.inert import Inert, Loaded, Mixed, as_texts

_SEPARATOR = re.compile(r"[,;\t]")
_ROW = object()


def columns_of(value: object) -> Iterable[list[str]]:
    """Return the columns: the strings and numbers that are at the same place in the items of a list."""
    columns: dict[int, list[str]] = {}
    places: dict[tuple[int, object], int] = {}
    seen: dict[int, object] = {}
    pending: list[tuple[Any, int, bool]] = [(value, 0, False)]
    while pending:
        item, place, is_in_row = pending.pop()
        if is_in_row and type(item) in (str, int):
            columns.setdefault(place, []).extend([item] if type(item) is str else as_texts(item))
        if id(item) not in seen and (parts := list(_parts_of(item))):
            seen[id(item)] = item
            for step, part in parts:
                inner = places.setdefault((place, step), len(places) + 1)
                pending.append((part, inner, is_in_row or step is _ROW))
    return columns.values()


def _parts_of(value: Any) -> Iterator[tuple[object, object]]:
    """Yield each part of a value with its key. All the rows of a table have the key `_ROW`."""
    kind = type(value)
    if kind in (list, set, frozenset):
        # Callers wrap unrelated values in tuples of one, so that those are not taken for rows.
        is_alone = (type(item) is tuple and len(item) == 1 for item in value)
        steps = (number if alone else _ROW for number, alone in enumerate(is_alone))
        yield from zip(steps, value, strict=True)
    elif kind is dict:
        yield from value.items()
    elif kind in (tuple, Inert):
        yield from enumerate(value.parts if kind is Inert else value)
    elif kind is Loaded or (kind is Mixed and type(value.value) is not dict):
        # That dict is a record. Its frames and calls are no table, and the snapshot has its values too.
        yield 0, value.value
    elif kind is str and (table := _table_in(value)):
        yield None, table


def _table_in(text: str) -> object:
    """Parse a text as JSON or as lines of separated fields. Return None if it is neither."""
    if text.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    lines = text.splitlines()
    rows = (dict(enumerate(cell.strip(' "') for cell in _SEPARATOR.split(line))) for line in lines)
    return list(rows) if len(lines) > 1 else None
