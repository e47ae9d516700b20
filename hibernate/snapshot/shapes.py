"""Notice that a dataclass, a pydantic model or a named tuple has other fields than when it was saved."""

import dataclasses
import functools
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
def _shape(name: str, fields: tuple[str, ...]) -> int:
    """A digest of the name, without a generic's arguments, above one of the fields."""
    return zlib.crc32(ascii(name.partition("[")[0]).encode()) << 32 | zlib.crc32(ascii(fields).encode())


def shapes_of(kinds: Iterable[type]) -> tuple[int, ...]:
    return tuple(sorted(_shape(kind.__qualname__, fields) for kind in kinds if (fields := fields_of(kind))))


def has_changed(kind: type, saved_name: str, shapes: Collection[int]) -> bool:
    if not (fields := fields_of(kind)) or (shape := _shape(saved_name, fields)) in shapes:
        return False
    return any(saved >> 32 == shape >> 32 for saved in shapes)


def give_defaults(
    loaded: Iterable[Any], saved_names: Mapping[type, str], shapes: Collection[int]
) -> list[object]:
    """To the new fields of these objects. Gives those that still lack one."""

    @functools.cache
    def is_edited(kind: type) -> bool:
        name, fields = saved_names.get(kind, kind.__qualname__), fields_of(kind)
        if not has_changed(kind, name, shapes):
            return False
        if _goes_by_position(kind) and all(
            _shape(name, fields[:end]) not in shapes for end in range(len(fields))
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
