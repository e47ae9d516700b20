"""Read and restore an object's attributes without running its class's code, and keep `vars(obj)` an alias."""

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from types import GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any

from hibernate.snapshot.reducers import Reduction

Setter = Callable[[Any, Any], object]


class Call:
    """A placeholder in a reduction, which loads as the result of calling a function."""

    __slots__ = ("_reduction",)

    def __init__(self, *reduction: Any) -> None:
        self._reduction = reduction

    def __reduce__(self) -> Reduction:
        return self._reduction


def padded(reduction: Reduction) -> Reduction:
    """Pad a reduction to all six parts: callable, arguments, state, list items, dict items and setter."""
    return reduction + (None,) * (6 - len(reduction))


def then(reduction: Reduction, step: Setter, argument: object) -> Reduction:
    """Extend a reduction so that loading ends with a call of `step(loaded, argument)`."""
    make, arguments, state, items, pairs, setter = padded(reduction)
    return make, arguments, (state, setter, step, argument), items, pairs, _then


def _then(value: object, saved: tuple[Any, Setter | None, Setter, Any]) -> None:
    state, setter, step, argument = saved
    if state is not None:
        (setter or set_state)(value, state)
    step(value, argument)


@functools.lru_cache(1024)
def slots_of(kind: type) -> dict[str, MemberDescriptorType]:
    return {
        name: slot
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType
    }


@functools.lru_cache(1024)
def dict_getter(kind: type) -> Callable[[Any], dict[str, Any]] | None:
    """Return a function that gets an instance's real `__dict__`, or None if instances have none.

    A proxy's property of that name does not count.
    """
    for base in kind.__mro__:
        if isinstance(found := vars(base).get("__dict__"), GetSetDescriptorType | MemberDescriptorType):
            return found.__get__
    return None


def dict_of(value: object) -> dict[str, Any]:
    getter = dict_getter(type(value))  # type: ignore[arg-type]
    return getter(value) if getter else {}


def slot_values(value: object) -> dict[str, Any]:
    found = {}
    for name, slot in slots_of(type(value)).items():  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):  # It is unset.
            found[name] = slot.__get__(value)
    return found


def attributes_of(value: object) -> dict[str, Any]:
    """Return a new dict of what the object has in its `__dict__` and its slots."""
    return dict(dict.items(dict_of(value))) | slot_values(value)


def default_state(value: object) -> Any:
    """Return what `object.__getstate__` would, without calling `__getattr__` or a property."""
    attributes, slots = dict(dict.items(dict_of(value))) or None, slot_values(value)
    return (attributes, slots) if slots else attributes


def set_state(value: object, state: Any) -> None:
    """Set an object's state as pickle does, without calling `__getattr__` or `__setattr__`."""
    if setter := getattr(type(value), "__setstate__", None):
        setter(value, state)
    else:
        set_parts(value, state)


def set_parts(value: object, state: Any) -> None:
    """Set a state that is in the default form: a dict, or a pair of them for `__dict__` and the slots."""
    for attributes in state if isinstance(state, tuple) and len(state) == 2 else (state,):
        set_attributes(value, {} if attributes is None else attributes)


def set_attributes(value: object, attributes: Mapping[str, Any]) -> None:
    """Write attributes straight into the object's slots or `__dict__`."""
    kind: Any = type(value)
    slots, getter = slots_of(kind), dict_getter(kind)
    for name, attribute in list(
        dict.items(attributes) if isinstance(attributes, dict) else attributes.items()
    ):
        if name in slots:
            slots[name].__set__(value, attribute)
        elif getter:
            dict.__setitem__(getter(value), name, attribute)
        else:
            object.__setattr__(value, name, attribute)  # It raises, unless a property converts it.


def is_aliased(getter: Callable[[Any], object], value: object) -> bool:
    """Tell whether anything but the object refers to its `__dict__`."""
    return sys.getrefcount(getter(value)) > _UNALIASED


_UNALIASED = (lambda getter, value: sys.getrefcount(getter(value)))(vars, SimpleNamespace())


def adopt_dict(value: object, attributes: dict[str, Any]) -> None:
    """Make this very dict the object's `__dict__`. In a cycle, it may not be full yet."""
    if (made := dict_of(value)) is attributes:
        return
    dict.update(attributes, made)
    try:
        object.__setattr__(value, "__dict__", attributes)
    except AttributeError:  # That of a `SimpleNamespace` can be replaced only through the C API.
        import ctypes

        ctypes.pythonapi.PyObject_GenericSetDict(ctypes.py_object(value), ctypes.py_object(attributes), None)


def adopt_as_state(value: object, attributes: dict[str, Any]) -> None:
    """Adopt a `__dict__` that was saved as the whole state, after any `__setstate__` added since."""
    if hasattr(type(value), "__setstate__"):
        set_state(value, dict(dict.items(attributes)))
    adopt_dict(value, attributes)
