"""Tell cheaply whether objects that a snapshot shares with other code may have changed since it was saved."""

import enum
import io
import pickle
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_parts import is_plain_value
from hibernate.snapshot.modules import is_top_level


class SharedContents:
    """The contents, at one moment, of modules' lists and dicts, late objects and context variables."""

    def __init__(self, objects: list[object], *, are_as_saved: bool = True) -> None:
        self._objects, self._are_as_saved = objects, are_as_saved
        self._kept: list[object] = []  # So that no other object takes the id of one.
        self._before = _pickle(objects, self._kept) if objects and are_as_saved else None

    def plus(self, more: Iterable[object]) -> "SharedContents":
        return SharedContents([*self._objects, *more], are_as_saved=self._are_as_saved)

    def may_have_changed(self) -> bool:
        return bool(self._objects) and (self._before is None or self._before != _pickle(self._objects, []))


def _pickle(objects: list[object], kept: list[object]) -> bytes | None:
    """Pickle the objects, or return None unless each part is built-in data or counts only by identity."""
    try:
        _IdentityPickler(file := io.BytesIO(), kept).dump(objects)
    except (pickle.PicklingError, RuntimeError):  # Also if it is too deep, or a thread is changing it.
        return None
    return file.getvalue()


class _IdentityPickler(pickle.Pickler):
    """Pickles built-in data as it is, and other objects as their ids."""

    def __init__(self, file: io.BytesIO, kept: list[object]) -> None:
        super().__init__(file, protocol=5)
        self._kept = kept

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        node, kind = index.objects.get(id(value)), type(value)
        is_named = issubclass(kind, type | enum.Enum) or (kind is FunctionType and is_top_level(value))
        if not (is_named or is_plain_value(value) or (node and node.nature != "contents")):
            raise pickle.PicklingError
        self._kept.append(value)
        return int, (id(value),)
