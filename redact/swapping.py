"""Tell a pickler what to save in place of each dropped value."""

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address
from types import CellType, FunctionType
from typing import Any
from uuid import UUID

from hibernate.redact.attributes import as_row
from hibernate.redact.dropping import Dropper, is_wordlike
from hibernate.redact.plain import StandIns, field_of_each_leaf, to_leaf, to_plain
from hibernate.redact.tokens import without_dropped_numbers
from hibernate.redact.trees import Plain

_LIKE_TEXT = (date, Decimal, UUID, IPv4Address, IPv6Address)
_SMALLEST_CARD = 10**11
_SEQUENCES = (list, tuple, set, frozenset)
_HOLD_NO_ROW = (*_SEQUENCES, int, float, bytes, bool, type(None))


class Swap:
    """A callable that is given each object in one pickle, and returns what to save instead.

    The live objects stay as they are. A pickler knows no field names, so `named` is walked first, and what
    that finds is recognised by identity.
    """

    def __init__(self, dropper: Dropper, named: object, stand_ins: StandIns | None = None) -> None:
        self._dropper = dropper
        # Each entry holds the original, so that its id is not reused.
        self._by_id: dict[int, tuple[object, object]] = {}
        self._by_field: dict[str, dict[str, object]] = {}
        self.has_swapped = False
        tree = to_plain(named, stand_ins)
        for name, (leaf, new) in zip(field_of_each_leaf(tree, None), dropper.changes(tree), strict=True):
            if new is not leaf:
                if name is not None:
                    self._by_field.setdefault(name, {})[str(leaf)] = new
                if not _is_shared(leaf):
                    self._replace(leaf, new)

    def keep(self, values: Iterable[object]) -> None:
        """Exempt values from replacement, since they are the runtime's own or are saved by name."""
        self._by_id.update((id(value), (value, value)) for value in values)

    def name_cells(self, cells: Iterable[tuple[str, CellType]]) -> None:
        """Judge what each cell holds by its variable's name."""
        for name, cell in cells:
            with contextlib.suppress(ValueError):  # It is empty.
                new = self.in_field(name, cell.cell_contents)
                if new is not cell.cell_contents and id(cell) not in self._by_id:
                    self._replace(cell, CellType(new))

    def name_items(self, names: Iterable[str], items: tuple[Any, ...]) -> None:
        """Judge the items of a tuple by the names that go with them."""
        new = [self.in_field(name, item) for name, item in zip(names, items, strict=False)]
        if any(one is not item for one, item in zip(new, items, strict=False)):
            self._replace(items, tuple.__new__(type(items), (*new, *items[len(new) :])))

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._by_id:
            self._judge(value)
        _, new = self._by_id.get(id(value), (value, value))
        self.has_swapped |= new is not value
        return new

    def comparable(self, value: Any) -> Any:
        """Return the replacement without its tokens' random numbers, so that it is the same in every wake."""
        new = self(value)
        return without_dropped_numbers(new) if type(new) is str else new

    def _judge(self, value: Any) -> None:
        """Record a replacement for an object if it is, or directly holds, a dropped value."""
        kind = type(value)
        if kind is str:
            # A pickle has the names of attributes, classes and modules among its strings.
            if not is_wordlike(value):
                self._judge_text(value, value)
        elif value >= _SMALLEST_CARD if kind is int else issubclass(kind, _LIKE_TEXT):
            self._judge_text(value, str(to_leaf(value)))
        elif issubclass(kind, dict):
            self._name_fields(value, dict.items(value), dict.__setitem__)
        elif issubclass(kind, tuple) and type(names := getattr(kind, "_fields", None)) is tuple:
            self.name_items(names, value)
        elif kind is FunctionType:
            self.name_cells(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        elif dataclasses.is_dataclass(kind) and hasattr(kind, "__slots__"):  # It may pickle as a bare list.
            fields = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(kind)]
            self._name_fields(value, fields, object.__setattr__)
        elif kind not in _HOLD_NO_ROW and (row := as_row(value)):
            self.name_items(*row)

    def _judge_text(self, value: object, text: str) -> None:
        if (new := self._dropper.text(text)) != text:
            self._replace(value, new)

    def _name_fields(
        self, owner: object, fields: Iterable[tuple[Any, Any]], assign: Callable[[Any, str, Any], None]
    ) -> None:
        named = ((name, item) for name, item in fields if isinstance(name, str))
        if changed := {name: new for name, item in named if (new := self.in_field(name, item)) is not item}:
            if (duplicate := copy.copy(owner)) is owner:
                raise TypeError(f"a {type(owner).__name__} cannot be copied without its dropped values")
            if type(owner).__dictoffset__ and vars(owner) is not owner:
                vars(duplicate).update(
                    vars(owner)
                )  # Copying a `Counter`, say, loses a subclass's attributes.
            self._replace(owner, duplicate)
            for name, new in changed.items():
                assign(duplicate, name, new)

    def in_field(self, name: str, value: Any) -> object:
        """Return what to save for a field's value, judging by the field's name.

        This covers what identity cannot: small numbers, and values that the first walk did not reach.
        """
        if id(value) in self._by_id or not (name in self._by_field or self._dropper.is_dropped_field(name)):
            return value
        if type(value) not in _SEQUENCES:
            return self._scalar_in_field(name, value)
        items = [self._scalar_in_field(name, item) for item in value]
        if any(new is not item for new, item in zip(items, value, strict=True)):
            self._replace(value, type(value)(items))
        return value

    def _scalar_in_field(self, name: str, value: object) -> object:
        if id(value) in self._by_id or (leaf := to_leaf(value)) is None:
            return value
        return self._by_field.get(name, {}).get(str(leaf)) or self._dropper.by_name_alone(name, leaf) or value

    def _replace(self, value: object, new: object) -> None:
        self._by_id[id(value)], self._by_id[id(new)] = (value, new), (new, new)


def _is_shared(leaf: Plain) -> bool:
    """Tell whether the interpreter has one object for all values equal to this, as for a small integer."""
    if type(leaf) is str:
        return len(leaf) < 2 or (is_wordlike(leaf) and sys.intern(f"{leaf} "[:-1]) is leaf)
    return isinstance(leaf, int) and -5 <= leaf <= 256
