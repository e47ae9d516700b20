"""Record what a call changed in the agent's own objects, and make the same changes on a replay.

A replay has other objects than the first run had, so each is known by its path from the call's arguments.
"""

import asyncio
import contextlib
import copyreg
import dataclasses
import enum
import functools
import operator
import queue
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

from pydantic import BaseModel

from hibernate.runtime.boundaries import Outcome
from hibernate.runtime.journal_entries import Paths
from hibernate.runtime.privacy import swap_for
from hibernate.runtime.stack import why_unsaveable
from hibernate.runtime.tools import Tool, ToolRequest, unbound
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.lazy import Lazy
from hibernate.snapshot.modules import is_top_level, is_users_file
from hibernate.snapshot.parcels import Parcel, wrap
from hibernate.snapshot.pickling import Shared

_ATOMS = frozenset((str, bytes, int, float, complex, bool, type(None)))
_CONTAINERS = (OrderedDict, dict, list, deque, set)
_NOT_STATE = (type, ModuleType, enum.Enum, Ref)
# What passes through these is gone by the time that the call ends, so no comparison can find it.
_CHANNELS = (asyncio.Queue, asyncio.Future, queue.Queue, GeneratorType)
_LINK = "@"


class CannotRepeat(Exception):
    """The call changed something that cannot be saved, or that a replay's objects do not match."""


class _State(NamedTuple):
    """All that one object holds directly."""

    attributes: dict[str, Any]  # Its slots, and its `__dict__` as one.
    keys: list[Any]  # Of a mapping.
    items: list[Any]
    opaque: str = ""  # A fingerprint, if it keeps state where no attribute shows it.

    def children(self) -> Iterator[Any]:
        yield from self.attributes.values()
        yield from self.items


class _Seen(NamedTuple):
    value: Any
    state: _State
    parent: "_Seen | None"
    number: int  # Among its parent's children.


def roots_of(request: ToolRequest) -> tuple[Any, ...]:
    """Return what the tool can reach of the agent's own: its arguments, and the variables it closes over."""
    own = () if request.tool.entry.holds(request.tool) else (request.tool.function,)
    return request.args, request.kwargs, *own


class Watch:
    """The objects that a call can reach, as they were when it began."""

    def __init__(self, request: ToolRequest, shared: Shared) -> None:
        self._shared = shared
        self._of_process = {*map(id, shared.values()), *_ids_of_globals()}
        self._seen: dict[int, _Seen] = {}
        self._has_channel = False
        self._events: list[tuple[asyncio.Event, bool]] = []
        roots = roots_of(request)
        self._root = _Seen(roots, _State({}, [], list(roots)), None, 0)
        self._wrappers = id(request.args), id(request.kwargs)
        pending = deque([self._root])
        while pending:
            parent = pending.popleft()
            for index, child in enumerate(parent.state.children()):
                if id(child) not in self._seen and self._is_watched(child):
                    pending.append(seen := _Seen(child, self._state_of(child), parent, index))
                    self._seen[id(child)] = seen

    @property
    def has_mutable_value(self) -> bool:
        return self._has_channel or any(map(self._is_mutable, self._seen.values()))

    def has_changed(self) -> bool:
        return self.is_unrepeatable() or any(self._changes())

    def record(self, outcome: Outcome, resources: Shared) -> tuple[Parcel, Paths] | None:
        """Return the outcome and the changes, or None if the outcome by itself will do.

        Raises `CannotRepeat` or `CannotSave`.
        """
        if self.is_unrepeatable():
            raise CannotRepeat
        changes = [
            (seen.value, tuple(state), _opaque_state(seen.value) if state.opaque else None)
            for seen, state in self._changes()
        ]
        if not changes and outcome.error is None and type(outcome.value) in _ATOMS:
            return None
        own = {f"{_LINK}{number}": one for number, one in enumerate(self._seen.values()) if _is_linked(one)}
        shared = {**resources, **{name: seen.value for name, seen in own.items()}}
        value = outcome.value, outcome.error, changes
        parcel = wrap(value, shared, swap=swap_for(value, shared))
        paths = {name: self._path_of(own[name]) for name in parcel.shared if name in own}
        return (parcel, paths) if paths else None

    def load(self, parcel: Parcel, paths: Paths, shared: Shared) -> Callable[[], Outcome]:
        """Return a function that repeats the changes and gives the outcome. Both raise `CannotRepeat`."""
        own = {name: self._follow(path) for name, path in paths.items()}
        value, error, changes = parcel.unwrap({**shared, **own})

        def repeat() -> Outcome:
            twins: dict[int, Any] = {}
            try:
                for live, state, opaque in reversed(changes):  # What an object holds comes before the object.
                    self._set(live, _State(*state), opaque, twins)
            except Exception as problem:  # A class may refuse to have its state set.
                raise CannotRepeat from problem
            return Outcome(twins.get(id(value), value), error)

        return repeat

    def _is_watched(self, value: Any) -> bool:
        kind = type(value)
        if kind in _ATOMS or id(value) in self._of_process or issubclass(kind, _NOT_STATE):
            return False
        if kind is FunctionType:
            return not is_top_level(value)
        if issubclass(kind, Tool):
            return not value.entry.holds(unbound(value))
        if issubclass(kind, (*_CONTAINERS, tuple, CellType, MethodType, BaseModel, Lazy)):
            return True
        if dataclasses.is_dataclass(kind) or _is_users_module(sys.modules.get(kind.__module__)):
            return True
        self._has_channel |= issubclass(kind, _CHANNELS)
        if issubclass(kind, asyncio.Event):
            self._events.append((value, value.is_set()))
        # A library's object that hashes by value cannot change, and one that cannot be saved is a client.
        return kind.__hash__ in (None, object.__hash__) and not why_unsaveable(value, self._shared)

    def _state_of(self, value: Any) -> _State:
        kind = type(value)
        if kind is FunctionType:
            return _State({}, [], [*(value.__closure__ or ()), value.__defaults__])
        if kind is MethodType:
            return _State({}, [], [value.__self__, value.__func__])
        if issubclass(kind, Tool):
            return _State({}, [], [value.function])
        attributes = {} if kind in _CONTAINERS else _attributes(value)
        base: Any = _container_of(kind)
        if base in (dict, OrderedDict):
            return _State(attributes, list(base.keys(value)), list(base.values(value)))
        if base or issubclass(kind, tuple):
            return _State(attributes, [], list((base or tuple).__iter__(value)))
        return _State(attributes, [], [], fingerprint(value, self._shared) if _is_opaque(kind) else "")

    def _is_mutable(self, seen: _Seen) -> bool:
        if not _is_linked(seen) or id(seen.value) in self._wrappers or _is_frozen(type(seen.value)):
            return False
        owner = seen.parent or self._root
        return not (_is_frozen(type(owner.value)) and seen.number < len(owner.state.attributes))

    def is_unrepeatable(self) -> bool:
        return self._has_channel or any(event.is_set() != was_set for event, was_set in self._events)

    def _changes(self) -> Iterator[tuple[_Seen, _State]]:
        for seen in filter(_is_linked, self._seen.values()):
            if not _is_same(seen.state, state := self._state_of(seen.value)):
                yield seen, state

    def _path_of(self, seen: _Seen) -> list[Any]:
        hops = []
        while parent := seen.parent:
            hops.append((self._hop(parent, seen.number), type(seen.value).__name__))
            seen = parent
        return hops[::-1]

    def _hop(self, parent: _Seen, index: int) -> object:
        """Name a child in a way that fails, rather than finds another, if its parent differs on a replay."""
        attributes, keys, items, _ = parent.state
        if index < len(attributes):
            return list(attributes)[index]
        index -= len(attributes)
        if keys or isinstance(parent.value, set):
            return fingerprint((keys or items)[index], self._shared)
        return index, len(items)

    def _follow(self, path: list[Any]) -> Any:
        seen = self._root
        for hop, kind in path:
            children = list(seen.state.children())
            places = [len(seen.state.attributes) + hop[0]] if isinstance(hop, tuple) else range(len(children))
            found = (children[one] for one in places if one < len(children) and self._hop(seen, one) == hop)
            if id(child := next(found, None)) not in self._seen or type(child).__name__ != kind:
                raise CannotRepeat
            seen = self._seen[id(child)]
        return seen.value

    def _set(self, live: Any, state: _State, opaque: object, twins: dict[int, Any]) -> None:
        if state.opaque:
            with contextlib.suppress(Exception):  # The fingerprint tells whether it worked.
                _set_opaque_state(live, opaque)
        now = self._state_of(live)
        self._find_twins(now, state, twins)
        for name in now.attributes.keys() - state.attributes.keys():
            object.__delattr__(live, name)
        for name, value in state.attributes.items():
            if name not in now.attributes or now.attributes[name] is not twins.get(id(value), value):
                object.__setattr__(live, name, twins.get(id(value), value))
        items = [twins.get(id(item), item) for item in state.items]
        if base := _container_of(type(live)):
            base.clear(live)
            if base in (dict, OrderedDict):
                for key, item in zip(state.keys, items, strict=True):
                    base.__setitem__(live, key, item)
            else:
                (set.update if base is set else base.extend)(live, items)
        if state.opaque and fingerprint(live, self._shared) != state.opaque:
            raise CannotRepeat

    def _find_twins(self, now: _State, recorded: _State, twins: dict[int, Any]) -> None:
        """Pair the copies in `recorded` with objects that other tasks have put there since the call began.

        Those tasks may still hold them, so the objects themselves stay.
        """

        def is_new(value: Any) -> bool:
            return id(value) not in self._seen and id(value) not in twins and self._is_watched(value)

        lives = {place: value for place, value in _placed(now) if is_new(value)}
        copies = {place: value for place, value in _placed(recorded) if is_new(value)} if lives else {}
        equals: dict[str, list[object]] = {}
        for place, live in reversed(lives.items()):
            equals.setdefault(fingerprint(live, self._shared), []).append(place)
        for place, copy in list(copies.items()):
            if places := equals.get(fingerprint(copy, self._shared)):
                twins[id(copies.pop(place))] = lives.pop(places.pop())
        for place, copy in copies.items():
            live, state = lives.get(place), self._state_of(copy)
            if type(live) is type(copy) and _is_linked(_Seen(copy, state, None, 0)):
                twins[id(copy)] = live
                self._set(live, state, _opaque_state(copy) if state.opaque else None, twins)


def resources_in(parcel: Parcel) -> list[str]:
    """Return the names of the resources that a parcel of changes needs."""
    return [name for name in parcel.shared if not name.startswith(_LINK)]


def _ids_of_globals() -> Iterator[int]:
    for module in _users_modules(len(sys.modules)):
        yield from map(id, list(vars(module).values()))


@functools.lru_cache(1)
def _users_modules(imported: int) -> list[ModuleType]:
    return list(filter(_is_users_module, sys.modules.copy().values()))


def _is_users_module(module: object) -> bool:
    return type(module) is ModuleType and is_users_file(vars(module).get("__file__"))


def _placed(state: _State) -> Iterator[tuple[object, Any]]:
    yield from (((name,), value) for name, value in state.attributes.items())
    yield from zip(state.keys or range(len(state.items)), state.items, strict=True)


def _is_linked(seen: _Seen) -> bool:
    """Tell whether the object itself can change, unlike one that only leads to others."""
    return not issubclass(type(seen.value), tuple | FunctionType | MethodType | Tool)


def _is_frozen(kind: Any) -> bool:
    if issubclass(kind, BaseModel):
        return bool(kind.model_config.get("frozen"))
    return bool(getattr(getattr(kind, "__dataclass_params__", None), "frozen", False))


def _is_same(before: _State, after: _State) -> bool:
    return (
        before.opaque == after.opaque
        and before.attributes.keys() == after.attributes.keys()
        and len(before.items) == len(after.items)
        and all(map(operator.is_, before.keys, after.keys))
        and all(map(operator.is_, before.children(), after.children()))
    )


def _container_of(kind: type) -> Any:
    return next((base for base in _CONTAINERS if issubclass(kind, base)), None)


def _attributes(value: object) -> dict[str, Any]:
    kind, found = type(value), {}
    slots: list[str] = copyreg._slotnames(kind)  # type: ignore[attr-defined]
    for name in ["cell_contents"] if kind is CellType else ["__dict__", *slots]:
        with contextlib.suppress(AttributeError, ValueError):  # It is not set.
            found[name] = object.__getattribute__(value, name)
    return found


def _is_opaque(kind: type) -> bool:
    """Tell whether a base class that is written in C keeps state of its own."""
    is_native = any(type(vars(base).get("__new__")) is type(len) for base in kind.__mro__[:-1])
    has_no_attributes = not (kind.__dictoffset__ or hasattr(kind, "__slots__"))
    return kind is not CellType and (is_native or has_no_attributes)


def _opaque_state(value: Any) -> object:
    if hasattr(type(value), "__setitem__"):  # An array.
        return value.copy() if hasattr(value, "copy") else value[:]
    return (*value.__reduce_ex__(4), None)[2]


def _set_opaque_state(value: Any, state: object) -> None:
    if hasattr(type(value), "__setitem__"):
        value[:] = state
    else:
        value.__setstate__(state)
