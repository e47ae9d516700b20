"""Notice that a class has other fields, or is of another kind, than when saved."""

import dataclasses
import functools
import sys
import zlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, cast

from pydantic import BaseModel

from hibernate.errors import CodeChanged


@functools.lru_cache(1024)
def fields_of(kind: Any) -> tuple[str, ...]:
    if not isinstance(kind, type) or str(kind.__module__).startswith("hibernate."):
        return ()
    if issubclass(kind, BaseModel):
        return tuple(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else ()


@functools.lru_cache(1024)
def _shape(name: str, layout: int, fields: tuple[str, ...]) -> int:
    """From the top: a digest of the name without a generic's arguments, the layout, one of the fields."""
    of_name, of_fields = (zlib.crc32(ascii(part).encode()) for part in (name.partition("[")[0], fields))
    return (of_name << 2 | layout) << 32 | of_fields


@functools.lru_cache(1024)
def _layout(kind: type) -> int:
    """How its state is pickled. State in one layout loads into another with no error, but wrongly."""
    if not fields_of(kind):
        return 0
    return 1 if issubclass(kind, BaseModel) else 2 if issubclass(kind, tuple) else 3 * _goes_by_position(kind)


def _has_other_layout(kind: type, saved_name: str, shapes: Collection[int]) -> bool:
    of_name = _shape(saved_name, 0, ()) >> 34
    layouts = {saved >> 32 & 3 for saved in shapes if saved >> 34 == of_name}
    return bool(layouts) and _layout(kind) not in layouts


def shapes_of(kinds: Iterable[type]) -> tuple[int, ...]:
    return tuple(sorted(filter(None, map(_present_shape, kinds))))


@functools.lru_cache(1024)
def _present_shape(kind: type) -> int | None:
    """A user's plain class has one too, since it may become a model."""
    package = str(kind.__module__).partition(".")[0]
    if not fields_of(kind) and (package == "hibernate" or package in sys.stdlib_module_names):
        return None
    return _shape(kind.__qualname__, _layout(kind), fields_of(kind))


def has_changed(kind: type, saved_name: str, shapes: Collection[int]) -> bool:
    if (shape := _shape(saved_name, _layout(kind), fields := fields_of(kind))) in shapes:
        return False
    is_edited = bool(fields) and any(saved >> 32 == shape >> 32 for saved in shapes)
    return is_edited or _has_other_layout(kind, saved_name, shapes)


def give_defaults(
    loaded: Iterable[Any], saved_names: Mapping[type, str], shapes: Collection[int]
) -> list[object]:
    """To the new fields of these objects. Gives those that still lack one."""

    @functools.cache
    def is_edited(kind: type) -> bool:
        name, fields = saved_names.get(kind, kind.__qualname__), fields_of(kind)
        if not has_changed(kind, name, shapes):
            return False
        if _has_other_layout(kind, name, shapes):
            if kind not in saved_names:  # It was not loaded by its name, so a namesake may be meant.
                return False
            raise CodeChanged(
                f"`{kind.__qualname__}` was another kind of class when it was saved. Put that back, give the "
                "new class another name, and convert in an upgrade."
            )
        if _goes_by_position(kind) and all(
            _shape(name, _layout(kind), fields[:end]) not in shapes for end in range(len(fields))
        ):
            raise CodeChanged(
                f"`{kind.__qualname__}` is saved by position, and its fields have changed. Keep them as they "
                "were, and add new ones at the end."
            )
        return True

    edited = [value for value in loaded if is_edited(cast(Any, type(value)))]
    for value in edited:
        for name in missing_fields(value):
            _give_default(value, name)
    return list(filter(missing_fields, edited))


def refuse_if_lacking(values: Iterable[object]) -> None:
    for value in values:
        for name in missing_fields(value):
            raise CodeChanged(
                f"`{type(value).__qualname__}` has a new field, `{name}`, which a saved one lacks. "
                "Give it a default."
            )


def _goes_by_position(kind: type) -> bool:
    """As a frozen dataclass with slots does."""
    return (
        issubclass(kind, tuple)
        or getattr(getattr(kind, "__setstate__", None), "__module__", "") == "dataclasses"
    )


def missing_fields(value: Any) -> list[str]:
    kind: Any = type(value)
    if issubclass(kind, BaseModel):
        return [name for name in fields_of(kind) if name not in vars(value)]
    return [name for name in fields_of(kind) if not hasattr(value, name)]


def _give_default(value: Any, name: str) -> None:
    if isinstance(value, BaseModel):
        if not (info := type(value).model_fields[name]).is_required():
            vars(value)[name] = info.get_default(call_default_factory=True, validated_data=vars(value))
    elif (field := value.__dataclass_fields__[name]).default is not dataclasses.MISSING:
        object.__setattr__(value, name, field.default)
    elif field.default_factory is not dataclasses.MISSING:
        object.__setattr__(value, name, field.default_factory())
