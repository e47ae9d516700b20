"""Copy any object into a bounded tree of plain data, without running the object's own code."""

import json
import math
import sys
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

from hibernate.redact.annotations import Field, marked
from hibernate.redact.attributes import as_row, attributes_of, behind_proxy, class_attribute, is_opaque
from hibernate.redact.insides import OWN, Insides, is_blank, is_from_library
from hibernate.redact.trees import MAX_DEPTH, TYPE_KEY, WITHHELD, EnumName, Marker, Pairs, Plain

StandIns: TypeAlias = Mapping[type, Callable[[Any, tuple[str, ...]], object]]

# Past these, long strings and large containers appear as type and size, which bounds a walk's time.
MAX_CHARACTERS, MAX_ITEMS = 16_000_000, 1_000_000
ALWAYS_SHOWN_LENGTH = 100
MAX_INT_BITS = 1024
REPEAT_ALLOWANCE = 50_000
CHARACTERS_PER_ITEM = 256

_WRITTEN_AS_TEXT = (timedelta, Decimal, UUID, PurePath, IPv4Address, IPv6Address)


def to_plain(value: object, stand_ins: StandIns | None = None) -> Plain:
    """Return any object as plain data. `stand_ins` says what to walk in place of some classes' instances."""
    return Walk(stand_ins or {}).visit(value, 0)


def to_leaf(value: object) -> Plain:
    """Return a scalar as plain data, or None if the value has parts to walk."""
    try:
        return to_plain(value) if issubclass(type(value), str | bool | Enum) else to_scalar(value)
    except Exception:
        return None


def field_of_each_leaf(tree: Plain, name: str | None) -> Iterator[str | None]:
    """Yield the name of each leaf's field, in the order of `leaves`, with None for a key."""
    if isinstance(tree, list):
        for item in tree:
            yield from field_of_each_leaf(item, name)
    elif isinstance(tree, tuple):
        for key, item in tree:
            yield None
            yield from field_of_each_leaf(item, key)
    else:
        yield name


class Walk:
    """One conversion to plain data, with what is left of its limits."""

    def __init__(self, stand_ins: StandIns) -> None:
        self._stand_ins = stand_ins
        self._characters_left, self._items_left = MAX_CHARACTERS, MAX_ITEMS
        self._seen: dict[int, object] = {}  # This holds the objects, so that no id is reused.
        self._ancestors: set[int] = set()
        self._allowance = REPEAT_ALLOWANCE
        self._inside_key = False
        self._path: tuple[str, ...] = ()
        self._place, self._insides = OWN, Insides(tuple(stand_ins))

    def visit(self, value: Any, depth: int) -> Plain:
        try:
            return self._convert(value, depth)
        except Exception:
            return WITHHELD

    def _convert(self, value: Any, depth: int) -> Plain:
        cls = type(value)  # `isinstance` would ask a proxy for its `__class__`.
        if value is None or cls is bool:
            return None if value is None else bool(value)
        if issubclass(cls, Enum):
            return EnumName(f"{cls.__name__}.{attributes_of(value)['_name_']}")
        if cls is Marker or cls is Field:
            ours: str = value
            return ours
        if issubclass(cls, str):
            if (length := str.__len__(value)) > max(self._characters_left, ALWAYS_SHOWN_LENGTH):
                return Marker(f"<str: {length} characters>")
            self._characters_left -= length * (id(value) not in self._seen)
            size = length // CHARACTERS_PER_ITEM
            return (
                Marker("<repeated str>")
                if size and not self._charge_allowance(value, size)
                else str.__str__(value)
            )
        if (scalar := to_scalar(value)) is not None:
            return scalar
        if id(value) in self._ancestors:
            return Marker(f"<cycle: {cls.__name__}>")
        if depth >= MAX_DEPTH:
            return Marker("<withheld: too deep>")
        if id(value) in self._seen and self._allowance <= 0:
            return Marker(f"<repeated {cls.__name__}>")
        self._ancestors.add(id(value))
        try:
            return self._container(value, depth + 1)
        finally:
            self._ancestors.discard(id(value))

    def _charge_allowance(self, value: object, size: int) -> bool:
        """Tell whether a value may be copied, and update the allowance for repeats.

        New data earns allowance and shared data spends it, so the copy stays linear in the input.
        """
        if id(value) in self._seen:
            affordable = self._allowance > 0
            self._allowance -= size * affordable
            return affordable
        self._seen[id(value)] = value
        self._allowance += size
        return True

    def _container(self, value: Any, depth: int) -> Plain:
        cls = type(value := behind_proxy(value))
        for base, stand_in in self._stand_ins.items():
            if issubclass(cls, base):
                return self.visit(stand_in(value, self._path), depth)
        for base in (dict, list, tuple, deque, set, frozenset):
            if issubclass(cls, base):
                if (length := base.__len__(value)) > max(self._items_left, ALWAYS_SHOWN_LENGTH):
                    return Marker(f"<{cls.__name__}: {length} items>")
                self._items_left -= length
        # The base type's own iterator copies in one step, before another thread can change the container.
        if issubclass(cls, dict):
            return self._pairs(value, list(dict.items(value)), depth)
        if issubclass(cls, tuple) and type(names := class_attribute(cls, "_fields")) is tuple:
            fields = list(marked(cls, dict(zip(names, tuple.__iter__(value), strict=True))).items())
            return ((TYPE_KEY, Marker(cls.__name__)), *self._pairs(value, fields, depth))
        for base in (list, tuple, deque, set, frozenset):
            if issubclass(cls, base):
                members = list(base.__iter__(value))
                self._charge_allowance(value, len(members) + 1)
                place, self._place = self._place, self._place.of_item()
                items = [self.visit(member, depth) for member in members]
                self._place = place
                return sorted(items, key=repr) if base in (set, frozenset) else items
        return self._object(value, depth)

    def _object(self, value: Any, depth: int) -> Plain:
        cls, owner = type(value), None
        if issubclass(cls, BaseException):
            fields, owner = list(marked(cls, _exception_fields(value)).items()), cls
        elif is_opaque(cls):
            fields = []
        elif row := as_row(value):
            fields = list(zip(*row, strict=True))
        elif self._insides.is_machinery(cls, attributes := marked(cls, attributes_of(value)), self._place):
            fields = [one for one in self._insides.data_in(value) if id(one[1]) not in self._ancestors]
        else:
            fields, owner = list(attributes.items()), cls
        if owner and is_from_library(owner):
            fields = [(name, item) for name, item in fields if not is_blank(name, item)]
        if not fields:
            return Marker(f"<{cls.__name__}>")
        return ((TYPE_KEY, Marker(cls.__name__)), *self._pairs(value, fields, depth, owner))

    def _pairs(
        self, holder: object, fields: list[tuple[Any, Any]], depth: int, owner: type | None = None
    ) -> Pairs:
        """Walk a mapping's items or, with `owner`, the attributes of an instance of that class."""
        self._charge_allowance(holder, len(fields) + 1)
        path, place, pairs = self._path, self._place, []
        public, private = place.of_attributes(owner) if owner else (place.of_item(),) * 2
        for key, item in fields:
            self._path = (*path, name := self._key(key, depth))
            self._place = private if owner and name.startswith("_") else public
            pairs.append((name, self.visit(item, depth)))
        self._path, self._place = path, place
        return tuple(pairs)

    def _key(self, key: object, depth: int) -> str:
        nested, self._inside_key = self._inside_key, True
        plain = self.visit(key, depth)
        self._inside_key = nested
        if isinstance(plain, str):
            return plain
        if nested and isinstance(plain, list | tuple):
            return WITHHELD  # Each level of JSON inside JSON would double the backslashes.
        return json.dumps(with_dicts(plain), ensure_ascii=False)


def with_dicts(tree: Plain) -> Any:
    """Return a tree with dicts in place of its tuples of pairs."""
    if isinstance(tree, tuple):
        return {key: with_dicts(item) for key, item in tree}
    return [with_dicts(item) for item in tree] if isinstance(tree, list) else tree


def to_scalar(value: Any) -> Plain:
    """Return a number, date, buffer or the like as plain data, or None for any other value."""
    cls = type(value)
    if issubclass(cls, int):
        bits = int.bit_length(value)
        return int.__int__(value) if bits <= MAX_INT_BITS else Marker(f"<int: {bits} bits>")
    if issubclass(cls, float):
        number = float.__float__(value)
        return number if math.isfinite(number) else Marker(number)
    for moment in (datetime, date, time):
        if issubclass(cls, moment):
            return moment.isoformat(value)
    for base in _WRITTEN_AS_TEXT:
        if issubclass(cls, base):
            return base.__str__(value)
    if issubclass(cls, bytes | bytearray | memoryview | array):
        return Marker(f"<{cls.__name__}: {memoryview(value).nbytes} bytes>")
    if numpy := sys.modules.get("numpy"):
        if issubclass(cls, numpy.ndarray):
            return Marker(f"<{cls.__name__}: {numpy.ndarray.nbytes.__get__(value)} bytes>")
        if issubclass(cls, numpy.bool_):
            return bool(value)
        if issubclass(cls, numpy.integer | numpy.floating):
            return to_scalar(int(value) if issubclass(cls, numpy.integer) else float(value))
    return None


def _exception_fields(error: BaseException) -> dict[Any, Any]:
    def builtin(base: type, name: str) -> Any:
        return vars(base)[name].__get__(error) if issubclass(type(error), base) else None

    cause = builtin(BaseException, "__cause__")
    if cause is None and not builtin(BaseException, "__suppress_context__"):
        cause = builtin(BaseException, "__context__")
    optional = {"filename": builtin(OSError, "filename"), "cause": cause}
    present = {name: item for name, item in optional.items() if item is not None}
    return {"args": builtin(BaseException, "args"), **present, **attributes_of(error)}
