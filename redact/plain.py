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
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, TypeAlias
from uuid import UUID

from hibernate.redact.annotations import Field, marked

# A mapping is a tuple of pairs, because different keys may have the same text.
Pairs: TypeAlias = "tuple[tuple[str, Plain], ...]"
Plain: TypeAlias = "bool | int | float | str | list[Plain] | Pairs | None"

StandIns: TypeAlias = Mapping[type, Callable[[Any, tuple[str, ...]], object]]

# Past these, long strings and large containers appear as type and size, which bounds a walk's time.
MAX_CHARACTERS, MAX_ITEMS = 16_000_000, 1_000_000
ALWAYS_SHOWN_LENGTH = 100
MAX_DEPTH = 64
MAX_INT_BITS = 1024
REPEAT_ALLOWANCE = 50_000
CHARACTERS_PER_ITEM = 256

_WRITTEN_AS_TEXT = (timedelta, Decimal, UUID, PurePath, IPv4Address, IPv6Address)
_OPAQUE_METHODS = {"__call__", "__next__", "__anext__", "__await__", "__enter__", "__aenter__", "close"}
_OPAQUE_NAMES = ("Client", "Connection", "Pool", "Engine", "Logger", "Thread")


class Marker(str):
    """Text of our own, such as a type name, that needs no redaction."""


class EnumName(Marker):
    """The name of an enum's member. It comes from the code, so it is personal only if marked so."""


WITHHELD = Marker("<withheld>")
TYPE_KEY = Marker("__type__")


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
        cls = type(value)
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
        if issubclass(cls, tuple) and type(names := _class_attribute(cls, "_fields")) is tuple:
            fields = list(marked(cls, dict(zip(names, tuple.__iter__(value), strict=True))).items())
            return ((TYPE_KEY, Marker(cls.__name__)), *self._pairs(value, fields, depth))
        for base in (list, tuple, deque, set, frozenset):
            if issubclass(cls, base):
                members = list(base.__iter__(value))
                self._charge_allowance(value, len(members) + 1)
                items = [self.visit(member, depth) for member in members]
                return sorted(items, key=repr) if base in (set, frozenset) else items
        if issubclass(cls, BaseException):
            fields = list(marked(cls, _exception_fields(value)).items())
        elif is_opaque(cls) or not (fields := list(marked(cls, attributes_of(value)).items())):
            return Marker(f"<{cls.__name__}>")
        return ((TYPE_KEY, Marker(cls.__name__)), *self._pairs(value, fields, depth))

    def _pairs(self, owner: object, fields: list[tuple[Any, Any]], depth: int) -> Pairs:
        self._charge_allowance(owner, len(fields) + 1)
        path, pairs = self._path, []
        for key, item in fields:
            self._path = (*path, name := self._key(key, depth))
            pairs.append((name, self.visit(item, depth)))
        self._path = path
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


def _class_attribute(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def is_opaque(cls: type) -> bool:
    """Tell whether a class's instances are clients, functions or the like, which are shown only by type."""
    if issubclass(cls, type | ModuleType):
        return True
    names = {name for base in cls.__mro__ for name in vars(base)}
    if names & {"__dataclass_fields__", "__pydantic_fields__"}:
        return False
    return bool(names & _OPAQUE_METHODS) or "__array__" in names or cls.__name__.endswith(_OPAQUE_NAMES)


def attributes_of(value: object) -> dict[Any, Any]:
    """Return what `__dict__` and the slots hold, read through the interpreter's descriptors only."""
    found: dict[Any, Any] = {}
    descriptor = _class_attribute(type(value), "__dict__")
    if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType):
        found.update(dict.items(descriptor.__get__(value)))
    for base in type(value).__mro__:
        for name, slot in list(vars(base).items()) if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                try:
                    found[name] = slot.__get__(value)
                except AttributeError:
                    continue
    found.pop("__pydantic_fields_set__", None)
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        found.update(found.pop(name, None) or {})
    return found


def _exception_fields(error: BaseException) -> dict[Any, Any]:
    def builtin(base: type, name: str) -> Any:
        return vars(base)[name].__get__(error) if issubclass(type(error), base) else None

    cause = builtin(BaseException, "__cause__")
    if cause is None and not builtin(BaseException, "__suppress_context__"):
        cause = builtin(BaseException, "__context__")
    optional = {"filename": builtin(OSError, "filename"), "cause": cause}
    present = {name: item for name, item in optional.items() if item is not None}
    return {"args": builtin(BaseException, "args"), **present, **attributes_of(error)}
