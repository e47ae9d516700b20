"""Tell a library's machinery from the data that it carries, by how it is built and where it is held.

An object that a program holds is always opened. Past it lie mappers, registries and settings, which are
the same for every person and can be a million times larger than the data.
"""

import sys
from abc import ABCMeta
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import date
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from hibernate.redact.annotations import Field
from hibernate.redact.attributes import attributes_of, class_attribute, is_opaque
from hibernate.redact.field_names import BARE_NAME, MEASURE, PERSON, hint_of
from hibernate.redact.lazy_patterns import lazy

MAX_OWNERS = 2  # An object inside this many working objects is machinery.
MAX_SEARCHED_OBJECTS = 48  # In one piece of machinery, nearest first.
MAX_SEARCHED_ITEMS = 2_000  # In its containers, apart from those that it holds directly.

_INSTALLED = lazy(r"[/\\](?:site|dist)-packages[/\\]")
_DECLARES_FIELDS = ("__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__")
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_MAY_IDENTIFY = lazy(r"\w@\w|%40|(?<![\d.-])(?!\d{4}-\d\d-\d\d\b)\d(?:[ ().-]{0,2}\d){6}|^[a-z]+_\w*\d{3}")
_NAME_IN_CODE = lazy(r"[a-z_]*|[A-Z]+_\w+")
_VAGUE_HINTS = ("", BARE_NAME, MEASURE, PERSON)


class Place(NamedTuple):
    """Where an object is held, from the program's own data to the depths of a library."""

    is_open: bool = (
        False  # The program holds it, other than in a private attribute, which may be a library's.
    )
    owners: int = 0  # The number of a library's working objects that it lies inside.
    is_private: bool = False  # A library's object holds it directly, in a private attribute.

    def of_item(self) -> "Place":
        """Return the place of what a container in this place holds."""
        return self._replace(is_private=False) if self.is_private else self

    def of_attributes(self, owner: type) -> tuple["Place", "Place"]:
        """Return the places of the public and of the private attributes of an object in this place."""
        if not is_from_library(owner) or issubclass(owner, BaseException):
            return OWN, BESIDE
        if _is_data(owner):
            return Place(False, self.owners), Place(False, self.owners)
        is_container = _is_declared(owner) or class_attribute(owner, "__setitem__") is not None
        owners = self.owners + (not is_container)
        return Place(False, owners), Place(False, owners, is_private=True)


OWN, BESIDE = Place(is_open=True), Place()


def is_blank(name: object, value: Any) -> bool:
    """Tell whether an attribute is private and holds nothing, as most of a library's bookkeeping does."""
    is_private = type(name) is str and name.startswith("_")
    return is_private and (value is None or (type(value) in (dict, *_COLLECTIONS) and not value))


@lru_cache(maxsize=1024)
def _is_installed(package: str) -> bool:
    """Tell whether a package is installed and does not use hibernate, as a program's own package would."""
    modules = [
        attributes_of(module)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package
    ]
    if package == "hibernate" or not any(_INSTALLED.search(str(one.get("__file__"))) for one in modules):
        return False
    ours = sys.modules["hibernate"]
    return not any(
        value is ours or _package_of(type(value)) == "hibernate" for one in modules for value in one.values()
    )


def _package_of(cls: type) -> str:
    module = type.__dict__["__module__"].__get__(cls)
    return module.partition(".")[0] if type(module) is str else ""


def is_from_library(cls: type) -> bool:
    return _is_installed(_package_of(cls))


def _is_data(cls: type) -> bool:
    """Tell whether a class is made to carry data: it declares its fields, or it is an error."""
    return issubclass(cls, BaseException) or any(
        class_attribute(cls, one) is not None for one in _DECLARES_FIELDS
    )


def _members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return a container's items, each with its key or None. The result is None for any other value."""
    if issubclass(type(value), dict):
        return list(dict.items(value))
    base: Any = next((one for one in _COLLECTIONS if issubclass(type(value), one)), None)
    return [(None, item) for item in list(base.__iter__(value))] if base else None


class Insides:
    """What one walk has learned of libraries' objects. Instances of `kept` classes are always data."""

    def __init__(self, kept: tuple[type, ...] = ()) -> None:
        self._kept = kept
        self._opaque: dict[int, tuple[type, bool]] = {}
        self._of_classes: dict[int, object] = {}

    def is_machinery(self, cls: type, attributes: Mapping[Any, Any], place: Place) -> bool:
        """Tell whether an object with these attributes, in this place, is to be searched and not shown."""
        if place.is_open or not is_from_library(cls) or _is_data(cls) or Field in map(type, attributes):
            return False
        is_deep = place.is_private or place.owners >= MAX_OWNERS
        return self._is_wired(attributes) or (is_deep and not _is_declared(cls))

    def data_in(self, machinery: object) -> list[tuple[str, Any]]:
        """Return the program's objects in a piece of machinery, and the values there that may be personal."""
        found: dict[str, list[Any]] = {}
        if _belongs_to_class(machinery, attributes := attributes_of(machinery)):
            return []
        pending = deque((name, item, True) for name, item in attributes.items())
        seen, objects, items = {id(machinery): machinery}, MAX_SEARCHED_OBJECTS, MAX_SEARCHED_ITEMS
        while pending:
            name, value, is_direct = pending.popleft()
            cls = type(value)
            if value is None or cls is bool or id(value) in self._of_classes:
                continue
            if issubclass(cls, str | int | date):
                if _may_be_personal(name, value):
                    found.setdefault(str(name), []).append(value)
                continue
            if id(value) in seen or self._is_opaque(cls) or issubclass(cls, Enum):
                continue
            seen[id(value)] = value
            attributes = {} if cls in (dict, *_COLLECTIONS) else attributes_of(value)
            if _belongs_to_class(value, attributes):
                self._of_classes[id(value)] = value
            elif (members := _members(value)) is not None:
                for key, item in members if is_direct else islice(members, max(items, 0)):
                    items -= not is_direct
                    pending.append((key if type(key) is str else name, item, False))
            elif issubclass(cls, self._kept) or (attributes and self._is_whole(cls, attributes)):
                found.setdefault(str(name), []).append(value)
            elif (objects := objects - 1) >= 0:
                pending += ((key, item, False) for key, item in attributes.items())
        return [(name, values[0] if len(values) == 1 else values) for name, values in found.items()]

    def _is_whole(self, cls: type, attributes: Mapping[Any, Any]) -> bool:
        """Tell whether an object in machinery is data, as the rows that a query has cached are."""
        if not is_from_library(cls):
            return _package_of(cls) not in sys.stdlib_module_names or _package_of(cls) == "types"
        return _is_declared(cls) and not self._is_wired(attributes)

    def _is_wired(self, attributes: Mapping[Any, Any]) -> bool:
        """Tell whether an object holds code or a connection: a class, a function, a lock or a client."""
        return any(map(self._is_opaque, set(map(type, attributes.values()))))

    def _is_opaque(self, cls: type) -> bool:
        if id(cls) not in self._opaque:
            self._opaque[id(cls)] = cls, is_opaque(cls) and not issubclass(cls, self._kept)
        return self._opaque[id(cls)][1]


def _is_declared(cls: type) -> bool:
    """Tell whether a class has a metaclass of its own, as the models of most ORMs do."""
    return type(cls) not in (type, ABCMeta) and _package_of(type(cls)) != "typing"


def _belongs_to_class(value: object, attributes: Mapping[Any, Any]) -> bool:
    """Tell whether an object describes a class, as a mapper does. Each of the two then holds the other."""
    classes = (one for one in attributes.values() if issubclass(type(one), type))
    return any(value is member for cls in classes for member in list(vars(cls).values()))


def _may_be_personal(name: object, value: Any) -> bool:
    cls = type(value)
    if cls is str and _MAY_IDENTIFY.search(value):
        return True
    is_value = (cls is str and not _NAME_IN_CODE.fullmatch(value)) or cls is int or issubclass(cls, date)
    return is_value and type(name) is str and hint_of(name) not in _VAGUE_HINTS
