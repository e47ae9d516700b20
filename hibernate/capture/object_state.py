"""Read and set what one object holds directly, without running its class's own code where that can be."""

import contextlib
import copyreg
import functools
import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any, NamedTuple

from hibernate.api.tools import Tool
from hibernate.snapshot.fingerprint import fingerprint

CONTAINERS = (OrderedDict, dict, list, deque, set)
HOLDERS = (tuple, MethodType, BuiltinMethodType, functools.partial)
_FIXED = (*HOLDERS, FunctionType, Tool)
_NO_ATTRIBUTES: dict[str, Any] = {}


class State(NamedTuple):
    """What one object holds directly."""

    attributes: dict[str, Any]  # Its slots, and its `__dict__` as one.
    keys: list[Any]  # Empty unless it is a mapping.
    items: list[Any]
    opaque: str = ""  # A fingerprint, if it keeps state where no attribute shows it.

    def children(self) -> list[Any]:
        return [*self.attributes.values(), *self.items] if self.attributes else self.items

    def by_place(self) -> Iterator[tuple[object, Any]]:
        """Yield each child after its place: its key, its index, or a tuple of its attribute's name."""
        yield from (((name,), value) for name, value in self.attributes.items())
        yield from zip(self.keys or range(len(self.items)), self.items, strict=True)

    def added_to(self, other: "State") -> "State | None":
        """Return only the items at its end, if nothing else differs from `other`."""
        count = len(other.items)
        start = self._replace(keys=self.keys[:count], items=self.items[:count])
        return State({}, self.keys[count:], self.items[count:]) if start.is_same(other) else None

    def plus(self, added: "State") -> "State":
        return self._replace(keys=self.keys + added.keys, items=self.items + added.items)

    def is_same(self, other: "State") -> bool:
        """Tell whether both states hold the very same objects."""
        return (
            len(self.items) == len(other.items)
            and all(map(operator.is_, self.children(), other.children()))
            and all(map(operator.is_, self.keys, other.keys))
            and self.attributes.keys() == other.attributes.keys()
            and self.opaque == other.opaque
        )


def can_change(value: object) -> bool:
    """Tell whether the object itself can change, unlike one that only leads to others."""
    return not issubclass(type(value), _FIXED)


def state_of(value: Any) -> State:
    kind: Any = type(value)
    if kind is dict:
        return State(_NO_ATTRIBUTES, list(value), list(value.values()))
    if kind is list or kind is tuple:
        return State(_NO_ATTRIBUTES, [], list(value))
    if kind is FunctionType:
        return State({}, [], [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__])
    if kind is MethodType:
        return State({}, [], [value.__self__, value.__func__])
    if kind is BuiltinMethodType:
        return State({}, [], [value.__self__])
    if kind is functools.partial:
        return State({}, [], [value.func, value.args, *value.keywords.values()])
    if issubclass(kind, Tool):
        return State({}, [], [value.function])
    attributes, base = _attributes(value), _container_of(kind)
    if base in (dict, OrderedDict):
        return State(attributes, list(base.keys(value)), list(base.values(value)))
    if base or issubclass(kind, tuple):
        return State(attributes, [], list((base or tuple).__iter__(value)))
    return State(attributes, [], [], fingerprint(value, {}) if _is_opaque(kind) else "")


def opaque_state(value: Any, state: State) -> object:
    """Return what `set_state` needs beside `state`."""
    if not state.opaque:
        return None
    if hasattr(type(value), "__setitem__"):  # An array.
        return value.copy() if hasattr(value, "copy") else value[:]
    return (*value.__reduce_ex__(4), None)[2]


def set_state(value: Any, state: State, opaque: object, stand_in: Callable[[Any], Any]) -> None:
    """Make the object hold what `state` says, each child by its `stand_in`. It may raise anything."""
    kind: Any = type(value)
    if state.opaque and hasattr(kind, "__setitem__"):
        value[:] = opaque
    elif state.opaque and hasattr(kind, "__setstate__"):
        value.__setstate__(opaque)
    now = _attributes(value)
    for name in now.keys() - state.attributes.keys():
        object.__delattr__(value, name)
    for name, held in state.attributes.items():
        if name not in now or now[name] is not stand_in(held):
            object.__setattr__(value, name, stand_in(held))
    if base := _container_of(kind):
        items = list(map(stand_in, state.items))
        base.clear(value)
        if base in (dict, OrderedDict):
            for key, item in zip(state.keys, items, strict=True):
                base.__setitem__(value, key, item)
        else:
            (set.update if base is set else base.extend)(value, items)
    if state.opaque and fingerprint(value, {}) != state.opaque:
        raise ValueError(f"The state of a {kind.__name__} cannot be set.")


@functools.lru_cache(1024)
def _container_of(kind: Any) -> Any:
    return next((base for base in CONTAINERS if issubclass(kind, base)), None)


def _attributes(value: object) -> dict[str, Any]:
    kind, found = type(value), {}
    slots: list[str] = copyreg._slotnames(kind)  # type: ignore[attr-defined]
    for name in ["cell_contents"] if kind is CellType else ["__dict__", *slots]:
        with contextlib.suppress(AttributeError, ValueError):  # It is not set.
            found[name] = object.__getattribute__(value, name)
    return found


@functools.lru_cache(1024)
def _is_opaque(kind: Any) -> bool:
    """Tell whether a base class that is written in C keeps state of its own."""
    is_native = any(type(vars(base).get("__new__")) is type(len) for base in kind.__mro__[:-1])
    has_no_attributes = not (kind.__dictoffset__ or hasattr(kind, "__slots__"))
    return kind is not CellType and (is_native or has_no_attributes)
