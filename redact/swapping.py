"""Tell a pickler what to save in place of each dropped value."""

import copy
import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address
from types import CellType
from typing import Any
from uuid import UUID

from hibernate.redact.dropping import Dropper
from hibernate.redact.plain import Plain, StandIns, to_leaf, to_plain

_LIKE_TEXT = (date, Decimal, UUID, IPv4Address, IPv6Address)
_CONTAINERS = (dict, list, tuple, set, frozenset)
# A pickle has the names of attributes, classes and modules among its strings.
_CODE_NAME = re.compile(r"[^\W\d][\w.<>]*")


class Swap:
    """For one pickle: given each object in it, gives what to save instead. The live objects stay as they are.

    A pickler knows no field names, so `named` is walked first, and what that finds is known by identity.
    """

    def __init__(self, dropper: Dropper, named: object, stand_ins: StandIns | None = None) -> None:
        self._dropper = dropper
        self._by_id: dict[int, tuple[object, object]] = {}  # Each keeps its object, and so reserves the id.
        self._by_field: dict[tuple[str, str], object] = {}
        self.has_swapped = False
        name: Plain = None
        for leaf, new in dropper.changes(to_plain(named, stand_ins)):
            if new is not leaf:
                self._by_field[str(name), str(leaf)] = new
                if not _is_shared(leaf):
                    self._replace(leaf, new)
            name = leaf

    def keep(self, values: Iterable[object]) -> None:
        """These are the runtime's own."""
        self._by_id.update((id(value), (value, value)) for value in values)

    def name_cells(self, cells: Mapping[str, CellType]) -> None:
        for name, cell in cells.items():
            if (new := self.in_field(name, cell.cell_contents)) is not cell.cell_contents:
                self._replace(cell, CellType(new))

    def name_items(self, names: Iterable[str], items: tuple[Any, ...]) -> None:
        new = [self.in_field(name, item) for name, item in zip(names, items, strict=False)]
        if any(one is not item for one, item in zip(new, items, strict=False)):
            self._replace(items, tuple.__new__(type(items), (*new, *items[len(new) :])))

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._by_id:
            self._judge(value)
        _, new = self._by_id.get(id(value), (value, value))
        self.has_swapped |= new is not value
        return new

    def _judge(self, value: Any) -> None:
        kind = type(value)
        if not _CODE_NAME.fullmatch(value) if kind is str else issubclass(kind, _LIKE_TEXT):
            text = str(to_leaf(value)) if kind is not str else value
            if (new := self._dropper.text(text)) != text:
                self._replace(value, new)
        elif issubclass(kind, dict):
            self._name_fields(value, dict.items(value), dict.__setitem__)
        elif issubclass(kind, tuple) and type(names := getattr(kind, "_fields", None)) is tuple:
            self.name_items(names, value)
        elif dataclasses.is_dataclass(kind) and hasattr(kind, "__slots__"):  # It may pickle as a bare list.
            fields = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(kind)]
            self._name_fields(value, fields, object.__setattr__)

    def _name_fields(
        self, owner: object, fields: Iterable[tuple[Any, Any]], assign: Callable[[Any, str, Any], None]
    ) -> None:
        named = ((name, item) for name, item in fields if isinstance(name, str))
        if changed := {name: new for name, item in named if (new := self.in_field(name, item)) is not item}:
            self._replace(owner, twin := copy.copy(owner))
            for name, new in changed.items():
                assign(twin, name, new)

    def in_field(self, name: str, value: object) -> object:
        """For what identity cannot tell: small numbers, and values where the walk does not go."""
        if type(value) in _CONTAINERS or id(value) in self._by_id or (leaf := to_leaf(value)) is None:
            return value
        return self._by_field.get((name, str(leaf))) or self._dropper.by_name_alone(name, leaf) or value

    def _replace(self, value: object, new: object) -> None:
        self._by_id[id(value)], self._by_id[id(new)] = (value, new), (new, new)


def _is_shared(leaf: Plain) -> bool:
    """The interpreter has one object for all that are equal to this."""
    return (isinstance(leaf, int) and -5 <= leaf <= 256) or (isinstance(leaf, str) and len(leaf) < 2)
