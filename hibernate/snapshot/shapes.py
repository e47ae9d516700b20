"""Notice that a class has other fields, or is of another kind, than when it was saved.

A pickle lists the *shape* of each of the user's classes in it: a digest of its name, layout and fields.
"""

import functools
import itertools
import sys
import zlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from hibernate.errors import CodeChanged
from hibernate.snapshot.attributes import dict_of
from hibernate.snapshot.fields import (
    fields_of,
    give_defaults,
    goes_by_position,
    has_fixed_fields,
    is_attrs,
    is_plain,
    other_attributes,
    unset_fields,
)
from hibernate.snapshot.former import Former
from hibernate.snapshot.hooks import hooks_of
from hibernate.snapshot.modules import package_of

Fields = tuple[str, ...]


def _digest(part: object) -> int:
    return zlib.crc32(ascii(part).encode())


@functools.lru_cache(1024)
def _shape(name: str, layout: int, fields: Fields) -> int:
    """Pack a shape: from the top, a digest of the name, two bits of layout and a digest of the fields.

    The name is taken without a generic's arguments.
    """
    return (_digest(name.partition("[")[0]) << 2 | layout) << 32 | _digest(fields)


@functools.lru_cache(1024)
def _layout(kind: type) -> int:
    """Return a number for how the class's state is pickled.

    State in one layout loads into another with no error, but wrongly.
    """
    if not fields_of(kind):
        return 0
    return 1 if issubclass(kind, BaseModel) else 2 if issubclass(kind, tuple) else 3 * goes_by_position(kind)


def shapes_of(kinds: Iterable[type]) -> tuple[int, ...]:
    return tuple(sorted(filter(None, map(_present_shape, kinds))))


def field_lists_of(kinds: Iterable[type]) -> tuple[Fields, ...]:
    return tuple(sorted(filter(None, map(_listed_fields, kinds))))


@functools.lru_cache(1024)
def _present_shape(kind: type) -> int | None:
    """Return the class's shape, if it has one. A user's plain class does, since it may become a model."""
    package = package_of(kind)
    if not fields_of(kind) and (package == "hibernate" or package in sys.stdlib_module_names):
        return None
    return _shape(kind.__qualname__, _layout(kind), fields_of(kind))


@functools.lru_cache(1024)
def _listed_fields(kind: Any) -> Fields:
    """Return the fields that a pickle lists. A pydantic model needs none, as its instances name them."""
    return () if issubclass(kind, BaseModel) else fields_of(kind)


class SavedShapes:
    """What one pickle says of its classes. Format 1 has the digests of their fields, and not the lists."""

    def __init__(self, shapes: Collection[int], lists: Collection[Fields], names: Mapping[type, str]) -> None:
        """Keep the shapes. `names` has the name that each class was found by, and grows during loading."""
        self._shapes, self._lists, self._names = shapes, lists, names
        self._inferred: dict[type, Fields] = {}

    def has_changed(self, kind: Any) -> bool:
        if (shape := self._shape(kind, fields_of(kind))) in self._shapes:
            return False
        is_edited = bool(fields_of(kind)) and any(saved >> 32 == shape >> 32 for saved in self._shapes)
        return is_edited or self._has_other_layout(kind)

    def cannot_hold(self, kind: Any) -> bool:
        """Tell whether the class has no room for what was saved, or may put it in the wrong fields."""
        if not (self.has_changed(kind) and has_fixed_fields(kind)) or self._has_other_layout(kind):
            return False
        fields, saved = fields_of(kind), self.saved_fields(kind)
        if saved is not None and not goes_by_position(kind):
            return not set(saved) <= set(fields)
        fewest = len(fields) - len(kind._field_defaults) if hasattr(kind, "_field_defaults") else 0
        return not any(self._had_fields(kind, fields[:end]) for end in range(fewest, len(fields)))

    def saved_fields(self, kind: Any) -> Fields | None:
        """Return the fields that the class had, if known. Among namesakes, take the closest match."""
        lists = [fields for fields in self._lists if self._had_fields(kind, fields)]
        return max(
            lists,
            key=lambda fields: len(set(fields) & set(fields_of(kind))),
            default=self._inferred.get(kind),
        )

    def fit(self, loaded: Iterable[Any]) -> list[object]:
        """Give new fields their defaults, and return the objects that still lack a field.

        A field gets no default if it may be an old field renamed. `loaded` has every object of the pickle, in
        the order that they were made.
        """
        is_edited, edited = functools.cache(self._is_edited), []
        for value, following in itertools.pairwise([*loaded, None]):
            kind: Any = type(value)
            if kind is Former or is_edited(kind):
                edited.append(value)
                # attrs drops what its slots have no room for. The state that it got was loaded next.
                if is_attrs(kind) and has_fixed_fields(kind) and type(following) is dict:
                    self._inferred.setdefault(kind, tuple(following))
        return [value for value in edited if type(value) is Former or not self._complete(value)]

    def _is_edited(self, kind: Any) -> bool:
        if not self.has_changed(kind):
            return False
        if self._has_other_layout(kind):
            if kind not in self._names:  # It was not loaded by its name, so a namesake may be meant.
                return False
            raise CodeChanged(
                f"`{kind.__qualname__}` was another kind of class when it was saved. Put that back, give the "
                "new class another name, and convert in an upgrade."
            )
        if goes_by_position(kind) and self.cannot_hold(kind):
            raise self.misfit(kind)
        return True

    def misfit(self, kind: type) -> CodeChanged:
        return CodeChanged(f"{_misfit(kind, self.saved_fields(kind))} {_PUT_BACK}")

    def _complete(self, value: Any) -> bool:
        """Give an object the defaults of its new fields, and tell whether it now has them all."""
        kind: Any = type(value)
        saved, unset = self.saved_fields(kind), unset_fields(value)
        if is_plain(kind) and not (saved and self._has_lost_a_field(value, saved, unset)):
            return True
        # Format 1 has no digest of an attrs class's fields.
        if saved is None and is_attrs(kind) and self._had_fields(kind, ()):
            is_own = (hooks := hooks_of(kind)) and hooks.is_own
            saved_unset = [field.name for field in kind.__attrs_attrs__ if is_own or not field.init]
        else:
            saved_unset = [name for name in unset if name in (saved or ())]
        if not (new := [name for name in unset if name not in saved_unset]):
            return True
        if self._has_lost_a_field(value, saved, unset):
            if has_fixed_fields(kind):
                raise self.misfit(kind)
            give_defaults(value, set(unset).difference(new))
            return False
        give_defaults(value, new)
        return set(new).isdisjoint(unset_fields(value))

    def _has_lost_a_field(self, value: Any, saved: Fields | None, unset: list[str]) -> bool:
        """Tell whether the object was saved with a field that its class no longer has."""
        kind: Any = type(value)
        fields, others = fields_of(kind), other_attributes(value)
        if saved is not None:
            gone = set(saved).difference(fields)
            return bool(gone) if has_fixed_fields(kind) else not gone.isdisjoint(others)
        if not others:
            return False
        # The others were never fields if the digest is that of fields which are still there.
        declared = getattr(kind, "__dataclass_fields__", {})
        never_set = [name for name in unset if name in declared and not declared[name].init]
        orders = (
            [name for name in dict_of(value) if name in fields],
            [name for name in fields if name not in unset],
            [name for name in fields if name not in unset or name in never_set],
        )
        return not any(self._had_fields(kind, tuple(order)) for order in orders if order)

    def _shape(self, kind: Any, fields: Fields) -> int:
        return _shape(self._names.get(kind, kind.__qualname__), _layout(kind), fields)

    def _had_fields(self, kind: Any, fields: Fields) -> bool:
        return self._shape(kind, fields) in self._shapes

    def _has_other_layout(self, kind: Any) -> bool:
        of_name = self._shape(kind, ()) >> 34
        layouts = {saved >> 32 & 3 for saved in self._shapes if saved >> 34 == of_name}
        return bool(layouts) and _layout(kind) not in layouts


_PUT_BACK = "Put the saved fields back as they were, and add new ones at the end, with defaults."


def missing_fields(value: Any) -> list[str]:
    """Return the fields that an object from `SavedShapes.fit` still lacks."""
    return list(fields_of(value._kind)) if type(value) is Former else unset_fields(value)


def refuse_if_lacking(values: Iterable[Any], *, can_upgrade: bool = True) -> None:
    """Raise `CodeChanged` if one of the objects still lacks a field.

    An object whose old fields an upgrade has removed first gets the defaults of the new ones.
    """
    for value in values:
        if type(value) is Former:
            name = value._kind.__qualname__
            raise CodeChanged(
                f"{_misfit(value._kind, tuple(value._named) or None)} Have an upgrade replace it with a new "
                f"`{name}`: the old one gives its values {'by name' if value._named else 'by index'}. Or: "
                f"{_PUT_BACK}"
            )
        if not (others := other_attributes(value)):
            give_defaults(value, unset_fields(value))
        if not (unset := unset_fields(value)) or (is_plain(type(value)) and not others):
            continue
        name, new = type(value).__qualname__, _listed(unset)
        lacks = f"`{name}` has {'new fields' if unset[1:] else 'a new field'}, {new}, which a saved one lacks"
        if not others:
            raise CodeChanged(f"{lacks}. Give {'each' if unset[1:] else 'it'} a default.")
        where = "an upgrade" if can_upgrade else "the class's `__setstate__`"
        raise CodeChanged(
            f"{lacks}, and the saved one has {_listed(others)}, which the class has no field for. Set {new} "
            f"in {where}. Or put the old field back, and give the new one a default."
        )


def _misfit(kind: Any, saved: Fields | None) -> str:
    how = "is saved by position" if goes_by_position(kind) else "has slots"
    before = f" from {_listed(saved)}" if saved else ""
    return f"`{kind.__qualname__}` {how}, and its fields have changed{before} to {_listed(fields_of(kind))}."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
