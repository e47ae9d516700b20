"""Read the fields of dataclasses, pydantic models, attrs classes, named tuples and plain classes."""

import contextlib
import dataclasses
import decimal
import functools
import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from hibernate.snapshot.attributes import attributes_of, dict_of, set_attributes, slots_of
from hibernate.snapshot.hooks import is_generated, set_on_self
from hibernate.snapshot.modules import is_library

_DEFAULTS = (str, bytes, int, float, bool, type(None), decimal.Decimal)


@functools.lru_cache(1024)
def fields_of(kind: Any) -> tuple[str, ...]:
    """Return the names of a class's fields. Hibernate's own classes and libraries' plain ones have none."""
    if not isinstance(kind, type) or str(kind.__module__).startswith("hibernate."):
        return ()
    if issubclass(kind, BaseModel):
        return tuple(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if is_attrs(kind):
        return tuple(field.name for field in getattr(kind, "__attrs_attrs__", ()))
    if issubclass(kind, tuple):
        return tuple(getattr(kind, "_fields", ()))
    return (
        () if issubclass(kind, type | Enum) or is_library(kind) else tuple(sorted(set(_plain_fields(kind))))
    )


def _plain_fields(kind: type) -> Iterator[str]:
    """Yield the names that a plain class annotates, gives a default or sets in `__init__`."""
    for base in itertools.filterfalse(is_library, kind.__mro__):
        with contextlib.suppress(Exception):  # From 3.14 they are evaluated now, and may fail.
            annotations = inspect.get_annotations(base)
            yield from (name for name, hint in annotations.items() if "ClassVar" not in str(hint))
        defaults = (name for name, value in vars(base).items() if type(value) in _DEFAULTS)
        yield from (name for name in defaults if name.islower() and not name.startswith("__"))
        if isinstance(init := vars(base).get("__init__"), FunctionType):
            yield from set_on_self(init.__code__)


def is_plain(kind: type) -> bool:
    """Tell whether nothing declares the class's fields, so that an instance may well lack one."""
    return not (issubclass(kind, BaseModel | tuple) or dataclasses.is_dataclass(kind) or is_attrs(kind))


def is_attrs(kind: type) -> bool:
    return any("__attrs_attrs__" in vars(base) for base in kind.__mro__)


def goes_by_position(kind: type) -> bool:
    """Tell whether the class is pickled without its fields' names, as a frozen dataclass with slots is."""
    setter = getattr(kind, "__setstate__", None)
    return issubclass(kind, tuple) or getattr(setter, "__module__", "") == "dataclasses"


def has_fixed_fields(kind: Any) -> bool:
    """Tell whether an instance has no room for a removed field, and no code of its own to convert one."""
    is_fixed = issubclass(kind, tuple) or not slots_of(kind).keys().isdisjoint(fields_of(kind))
    return is_fixed and (not hasattr(kind, "__setstate__") or is_generated(kind.__setstate__))


def unset_fields(value: Any) -> list[str]:
    """Return the fields that the instance has no value for. A default in the class does not count."""
    kind: Any = type(value)
    own = attributes_of(value)

    def is_computed(name: str) -> bool:
        member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
        return hasattr(type(member), "__set__") and hasattr(value, name)

    return [name for name in fields_of(kind) if name not in own and not is_computed(name)]


def other_attributes(value: Any) -> list[str]:
    """Return the names of the attributes that are not fields. Some may have been fields once."""
    kind: Any = type(value)

    def is_blank(name: str) -> bool:
        """Tell whether it is a model's unset None, such as an option that a library has dropped."""
        is_model = isinstance(value, BaseModel)
        return is_model and dict_of(value)[name] is None and name not in value.model_fields_set

    return [
        name
        for name in dict_of(value)
        if name not in fields_of(kind)
        and not (name.startswith("__") or isinstance(getattr(kind, name, None), functools.cached_property))
        and not is_blank(name)
    ]


def give_defaults(value: Any, names: Iterable[str]) -> None:
    """Set each of these fields to its default, if it has one."""
    for name in names:
        if found := _default(value, name):
            set_attributes(value, {name: found[0]})


def _default(value: Any, name: str) -> tuple[object] | None:
    """Return the field's default in a tuple of one, or None if it has no default."""
    kind = type(value)
    if is_plain(kind):
        return (default,) if type(default := inspect.getattr_static(kind, name, ...)) in _DEFAULTS else None
    if isinstance(value, BaseModel):
        if name in (value.model_extra or ()):  # It was saved as an extra field.
            return (value.model_extra.pop(name),)  # type: ignore[union-attr]
        if (info := kind.model_fields[name]).is_required():
            return None
        return (info.get_default(call_default_factory=True, validated_data=vars(value)),)
    if dataclasses.is_dataclass(kind):
        if (field := kind.__dataclass_fields__[name]).default_factory is not dataclasses.MISSING:
            return (field.default_factory(),)
        return None if field.default is dataclasses.MISSING else (field.default,)
    attrs, field = sys.modules["attr"], getattr(kind.__attrs_attrs__, name)
    if (default := field.default) is attrs.NOTHING:
        return None
    if isinstance(default, attrs.Factory):
        default = default.factory(value) if default.takes_self else default.factory()
    if not (convert := field.converter):
        return (default,)
    takes_context = type(convert) is getattr(attrs, "Converter", None)
    return (convert(default, value, field) if takes_context else convert(default),)
