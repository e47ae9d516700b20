"""Read what an object holds, without running any of its own code."""

import gc
from collections import deque
from types import GetSetDescriptorType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

_OPAQUE_METHODS = {"__call__", "__next__", "__anext__", "__await__", "__enter__", "__aenter__", "close"}
_OPAQUE_NAMES = ("Client", "Connection", "Pool", "Engine", "Logger", "Thread")
_CONTAINERS = (dict, list, tuple, deque)
_MOST_ROW_PARTS = 6


def class_attribute(cls: type, name: str) -> Any:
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
    descriptor = class_attribute(type(value), "__dict__")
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


def behind_proxy(value: object) -> object:
    """Return the mapping that a read-only view shows, or else the value itself."""
    return gc.get_referents(value)[0] if type(value) is MappingProxyType else value


def as_row(value: object) -> tuple[list[str], tuple[Any, ...]] | None:
    """Return the names and values of a database's row, or None if the object is not one.

    Drivers write rows in C, as a tuple of values beside a map from names to places, or beside the columns'
    descriptions. Only the garbage collector can list those parts.
    """
    cls = type(value)
    if cls.__dictoffset__ or issubclass(cls, _CONTAINERS) or class_attribute(cls, "__getitem__") is None:
        return None
    parts = [part for part in gc.get_referents(value) if part is not cls]
    if len(parts) > _MOST_ROW_PARTS:
        return None
    for values in (part for part in parts if type(part) is tuple and part):
        for other in parts:
            if other is not values and (names := _column_names(other, len(values))):
                return names, values
    return None


def _column_names(part: Any, count: int) -> list[str] | None:
    if type(part) is tuple and len(part) == count:
        is_description = all(type(one) is tuple and len(one) == 7 and type(one[0]) is str for one in part)
        return [one[0] for one in part] if is_description else None
    if not issubclass(type(part), dict):
        return None
    names: dict[int, str] = {}
    for name, place in list(dict.items(part)):
        if type(place) is not int or not 0 <= place < count:
            return None
        if issubclass(type(name), str):
            names.setdefault(place, str.__str__(name))
    return [names.get(place, str(place)) for place in range(count)] if names else None
