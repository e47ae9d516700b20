"""Say which modules are the user's, which of their objects are saved by their place, and what each holds.

Nothing here runs an object's own code.
"""

import argparse
import datetime
import enum
import functools
import gc
import logging
import numbers
import pathlib
import sys
import uuid
from collections import ChainMap, UserDict, UserList, deque
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from hibernate.snapshot.attributes import attributes_of
from hibernate.snapshot.modules import is_users_file, package_of, users_packages

# "contents": a list, a dict or the like. "object": anything else that can change or compares by identity.
# "frozen": a value of the user's class that cannot change. "holder": it only leads to others.
Nature = Literal["contents", "object", "frozen", "holder"]

ATOMS = frozenset((str, bytes, int, float, complex, bool, type(None)))
COLLECTIONS = (list, tuple, set, frozenset, deque)
_CONTENTS = (dict, list, set, deque, bytearray, UserDict, UserList, ChainMap)
_VALUES = (str, bytes, numbers.Number, tuple, frozenset, datetime.date, datetime.time, datetime.timedelta)
_VALUES += (pathlib.PurePath, uuid.UUID)  # type: ignore[assignment]
_NAMESPACES = (SimpleNamespace, argparse.Namespace, UserDict, UserList, ChainMap)
# Each is saved in a way of its own. A time in a module's zone must not move when a deploy changes that.
_LEFT_ALONE = (ModuleType, BuiltinFunctionType, MethodType, logging.Logger, datetime.tzinfo)


class Parts(NamedTuple):
    """The objects that one object holds directly."""

    attributes: dict[str, Any]
    keys: list[Any]  # Of a dict.
    items: list[Any]


def is_users_module(module: object) -> bool:
    if type(module) is not ModuleType:
        return False
    names = vars(module)
    name = getattr(names.get("__spec__"), "name", None) or names.get("__name__")
    package = str(name).partition(".")[0]
    if package == "hibernate":
        return False
    return package in users_packages or is_users_file(names.get("__file__"))


def is_users(definition: Any) -> bool:
    """Tell whether a class or a function is the user's."""
    name = definition.__module__
    return type(name) is str and is_users_module(sys.modules.get(name))


def is_nameless(value: object) -> bool:
    """Tell whether it is a lambda or a nested function of the user's."""
    return type(value) is FunctionType and "<" in value.__qualname__ and is_users(value)


def nature_of(kind: Any) -> Nature | None:
    """Return how a module's instances of this class are saved, or None if only ever as values."""
    # A metaclass that defines `__eq__` leaves its classes with no hash for the cache.
    return None if type(kind).__hash__ is None else _nature(kind)


@functools.lru_cache(4096)
def _nature(kind: Any) -> Nature | None:
    if kind in ATOMS or issubclass(kind, _LEFT_ALONE):
        return None
    if kind in (tuple, frozenset, MappingProxyType, FunctionType) or issubclass(kind, type | enum.Enum):
        return "holder"
    if any(package_of(base) == "hibernate" for base in kind.__mro__):
        return "holder" if hasattr(kind, "stand_for") else None
    if issubclass(kind, _CONTENTS):
        return "contents"
    if kind.__hash__ is None or not compares_by_value(kind):
        return "object"
    if not is_users(kind):
        return None
    return "frozen" if issubclass(kind, _VALUES) or _is_frozen(kind) else "object"


def compares_by_value(kind: Any) -> bool:
    return kind.__eq__ is not object.__eq__


def is_plain_value(value: object) -> bool:
    """Tell whether it cannot change, as a number, a date or a UUID cannot."""
    kind = type(value)
    return kind in ATOMS or (
        nature_of(kind) is None and compares_by_value(kind) and kind.__hash__ is not None
    )


def forget_natures() -> None:
    """Clear the caches that depend on which packages are the user's."""
    _nature.cache_clear()
    shows_attributes.cache_clear()


def _is_frozen(kind: Any) -> bool:
    if issubclass(kind, BaseModel):
        return bool(kind.model_config.get("frozen"))
    is_attrs = getattr(kind.__setattr__, "__name__", "") == "_frozen_setattrs"
    return is_attrs or bool(getattr(getattr(kind, "__dataclass_params__", None), "frozen", False))


@functools.lru_cache(4096)
def shows_attributes(kind: Any) -> bool:
    """Tell whether the index looks into the attributes of this class's instances.

    A library's object is taken whole, since the next version of the library may hold other parts.
    """
    return is_users(kind) or kind in _NAMESPACES


def parts_of(value: Any) -> Parts:
    """Return what a module, or an object that has a nature, holds directly."""
    kind: Any = type(value)
    if kind is MappingProxyType:
        return Parts({"mapping": gc.get_referents(value)[0]}, [], [])
    attributes = {} if kind is dict or kind is list else attributes_in(value)
    if issubclass(kind, dict):
        pairs = dict(dict.items(value)) if kind is not dict else value.copy()
        return Parts(attributes, list(pairs), list(pairs.values()))
    if issubclass(kind, tuple) and type(fields := getattr(kind, "_fields", None)) is tuple:
        return Parts(attributes | dict(zip(fields, tuple.__iter__(value), strict=False)), [], [])
    base: Any = next((base for base in COLLECTIONS if issubclass(kind, base)), None)
    return Parts(attributes, [], list(base.__iter__(value)) if base else [])


def attributes_in(value: Any) -> dict[str, Any]:
    """Return the named parts of an object: its attributes or, for a function, its closure too."""
    kind: Any = type(value)
    if kind is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        found = {name: held for name, cell in cells for held in contents_of(cell)}
        found = vars(value) | found if is_users(value) else {}
    elif kind is functools.partial:
        found = {"func": value.func, "args": value.args, **value.keywords}
    elif kind is ModuleType or issubclass(kind, type):
        found = dict(vars(value)) if kind is ModuleType or is_users(value) else {}
    elif package_of(kind) == "hibernate":
        found = {"function": attributes_of(value).get("__wrapped__")}
    else:
        found = attributes_of(value) if shows_attributes(kind) else {}
    return {name: part for name, part in found.items() if type(name) is str and name[:2] != "__"}


def contents_of(cell: CellType) -> list[Any]:
    """Return a list of the cell's value, which is empty if the cell is."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []
