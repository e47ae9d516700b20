"""Record what a call changed in the agent's own objects, and make the same changes on a replay.

A replay has other objects than the first run had, so each is known by its path from the call's arguments.
"""

import asyncio
import dataclasses
import enum
import functools
import queue
from collections.abc import Callable
from types import CellType, FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple

from pydantic import BaseModel

from hibernate.api.agents import Helper
from hibernate.api.resources import Resource
from hibernate.api.tools import Tool, unbound
from hibernate.capture.factory_variables import factory_variables
from hibernate.capture.object_state import (
    CONTAINERS,
    HOLDERS,
    State,
    can_change,
    opaque_state,
    set_state,
    state_of,
)
from hibernate.capture.saveable import why_unsaveable
from hibernate.frames import BaseGenerator
from hibernate.model.outcome import Outcome
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.lazy import Lazy
from hibernate.snapshot.module_index import index, is_modules_object
from hibernate.snapshot.module_links import definition_types
from hibernate.snapshot.module_parts import ATOMS, is_users
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.parcels import Parcel, wrap
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.redaction_policy import swap_for

_NOT_STATE = (type, ModuleType, enum.Enum, Ref)
# What passes through these is gone by the time that the call ends, so no comparison can find it.
_CHANNELS = (asyncio.Queue, asyncio.Future, queue.Queue, GeneratorType, BaseGenerator)
_LINK = "@"

Paths = dict[str, list[Any]]  # How to find each of the agent's own objects that a parcel links to, by name.


class CannotRepeat(Exception):
    """The call changed something that cannot be saved, or that a replay's objects do not match."""


class _Seen(NamedTuple):
    """One watched object, with its state when the call began and the way to it."""

    value: Any
    state: State
    parent: "_Seen | None"
    number: int  # Its index among its parent's children.


class Watch:
    """Finds, records and repeats a call's changes to the objects in its arguments and its tool's closure."""

    def __init__(self, arguments: object, function: object, shared: Shared) -> None:
        self._shared = shared
        self._seen: dict[int, _Seen] = {}
        self._changes: list[tuple[_Seen, State]] = []
        self.has_concurrent_calls = (
            False  # Other calls were under way when it began, and may have made changes.
        )
        self.starts_afresh = True  # A replay finds the objects as they were. A tool's second run may not.
        self.is_disturbed = False  # Code that a timer woke may have made changes.
        self.passes_sleepers = False  # Its changes were found while other tasks were in `asyncio.sleep`.
        self._has_channel = False
        self._events: list[tuple[asyncio.Event, bool]] = []
        self._of_process = {*map(id, shared.values()), *factory_variables.get()}
        index.refresh()
        roots = [arguments, function]
        self._root = _Seen(roots, state_of(roots), None, 0)
        found = [self._root]
        for parent in found:
            for number, child in enumerate(parent.state.children()):
                if type(child) not in ATOMS and id(child) not in self._seen and self._is_watched(child):
                    found.append(seen := _Seen(child, state_of(child), parent, number))
                    self._seen[id(child)] = seen
        self._own = [seen for seen in found[1:] if can_change(seen.value)]

    @property
    def has_mutable_value(self) -> bool:
        """True if the call can reach an object that it might change."""
        return self._has_channel or not all(map(_is_frozen, self._own))

    @property
    def shares_closure(self) -> bool:
        """True if the call ran beside others and a container in its closure has changed.

        No replay can be sure of what that container held when the call began.
        """
        return self.has_concurrent_calls and any(self._top_of(seen) for seen, _ in self._changes)

    def is_unrepeatable(self) -> bool:
        """Tell whether the call may have used a queue, a future or a generator, or has changed an event."""
        return self._has_channel or any(event.is_set() != was_set for event, was_set in self._events)

    def find_changes(self) -> bool:
        """Compare each object with how it was, for `record`, and tell whether any differs."""
        states = ((seen, state_of(seen.value)) for seen in self._own)
        self._changes = [(seen, state) for seen, state in states if not state.is_same(seen.state)]
        return bool(self._changes) or self.is_unrepeatable()

    def current_states(self) -> list[State]:
        return [state_of(seen.value) for seen in self._own]

    def record(self, outcome: Outcome, resources: Shared) -> tuple[Parcel, Paths] | None:
        """Return the outcome and the changes, or None if the outcome by itself will do.

        Raises `CannotRepeat` or `CannotSave`.
        """
        if self.is_unrepeatable():
            raise CannotRepeat
        if not self._changes and outcome.error is None and type(outcome.value) in ATOMS:
            return None
        # A concurrent call's change may not have been made yet at this point of a replay. A fingerprint
        # checks the arguments, but a container in the closure may then lack items, so it is recorded whole.
        changed = [seen for seen, _ in self._changes if self.has_concurrent_calls]
        whole = {id(top): top for seen in changed if (top := self._top_of(seen))}
        own = [
            seen
            for seen in self._own
            if not whole or id(top := self._top_of(seen)) not in whole or top is seen
        ]
        linked = {id(seen) for seen in own}.difference(whole)
        changes = [
            _change(seen, state, may_add=self.starts_afresh)
            for seen, state in self._changes
            if id(seen) in linked
        ]
        changes += [_change(top, state_of(top.value), may_add=False) for top in whole.values()]
        links = {f"{_LINK}{number}": seen.value for number, seen in enumerate(own)}
        value, shared = (outcome.value, outcome.error, changes), {**resources, **links}
        parcel = wrap(value, shared, swap=swap_for(value, shared))
        paths = {name: self._path_of(self._seen[id(links[name])]) for name in parcel.shared if name in links}
        return (parcel, paths) if paths else None

    def load(self, parcel: Parcel, paths: Paths, shared: Shared) -> Callable[[], Outcome]:
        """Return a function that repeats the changes and gives the outcome. Both raise `CannotRepeat`."""
        hops: dict[int, dict[object, Any]] = {}
        own = {name: self._follow(path, hops) for name, path in paths.items()}
        value, error, changes = parcel.unwrap({**shared, **own})

        def repeat() -> Outcome:
            live_by_id: dict[int, Any] = {id(linked): linked for linked in own.values()}
            try:
                # What an object holds comes before the object.
                for live, fields, opaque, count, is_added in reversed(changes):
                    state, before = State(*fields), self._seen[id(live)].state
                    if count not in (None, len(before.items)):
                        raise CannotRepeat
                    live_by_id.update((id(item), item) for item in (before.items if is_added else ()))
                    if not self._may_be_recorded_whole(count):  # No copy stands for what it held before.
                        live_by_id.update((id(one), one) for one in before.children() if can_change(one))
                    self._set(live, before.plus(state) if is_added else state, opaque, live_by_id)
            except Exception as problem:  # A class may refuse to have its state set.
                raise CannotRepeat from problem
            return Outcome(live_by_id.get(id(value), value), error)

        return repeat

    def _may_be_recorded_whole(self, count: int | None) -> bool:
        return count is None

    def _top_of(self, seen: _Seen) -> _Seen | None:
        """Return the outermost container on the way to the object from the tool's closure."""
        top = None
        while (parent := seen.parent) and parent is not self._root:
            is_attribute_dict = list(parent.state.attributes)[seen.number : seen.number + 1] == ["__dict__"]
            top = seen if isinstance(seen.value, CONTAINERS) and not is_attribute_dict else top
            seen = parent
        return top if seen.number else None

    def _is_watched(self, value: Any) -> bool:
        kind: Any = type(value)
        if (
            id(value) in self._of_process
            or is_modules_object(value)
            or issubclass(kind, tuple(definition_types))
        ):
            return False
        if _is_data(kind):
            return True
        if kind in ATOMS or issubclass(kind, _NOT_STATE):
            return False
        if kind is FunctionType:
            return not is_top_level(value)
        if issubclass(kind, Tool):
            return not value.entry.holds(unbound(value))
        if issubclass(kind, Helper | Resource) and value.entry.holds(value):
            return False
        self._has_channel |= issubclass(kind, _CHANNELS)
        if issubclass(kind, asyncio.Event):
            self._events.append((value, value.is_set()))
        # A library's object that hashes by value cannot change, and one that cannot be saved is a client.
        return kind.__hash__ in (None, object.__hash__) and not why_unsaveable(value, self._shared)

    def _path_of(self, seen: _Seen) -> list[Any]:
        hops = []
        while parent := seen.parent:
            hops.append((self._hop(parent, seen.number), type(seen.value).__name__))
            seen = parent
        return hops[::-1]

    def _hop(self, parent: _Seen, number: int) -> object:
        """Name a child in a way that fails, rather than finds another, if its parent differs on a replay."""
        attributes, keys, items, _ = parent.state
        if number < len(attributes):
            return list(attributes)[number]
        number -= len(attributes)
        if keys or isinstance(parent.value, set):
            return fingerprint((keys or items)[number], self._shared)
        return number, len(items)

    def _follow(self, path: list[Any], hops: dict[int, dict[object, Any]]) -> Any:
        """Return the object at the end of a path. `hops` caches each object's children by their names."""
        seen = self._root
        for hop, kind in path:
            if id(seen) not in hops:
                children = enumerate(seen.state.children())
                hops[id(seen)] = {self._hop(seen, n): one for n, one in children if id(one) in self._seen}
            if (child := hops[id(seen)].get(hop)) is None or type(child).__name__ != kind:
                raise CannotRepeat
            seen = self._seen[id(child)]
        return seen.value

    def _set(self, live: Any, state: State, opaque: object, live_by_id: dict[int, Any]) -> None:
        self._match_copies(state_of(live), state, live_by_id)
        set_state(live, state, opaque, lambda child: live_by_id.get(id(child), child))

    def _match_copies(self, now: State, recorded: State, live_by_id: dict[int, Any]) -> None:
        """Pair the copies in `recorded` with objects that other tasks have put there since the call began.

        Those tasks may still hold them, so the objects themselves stay.
        """

        def is_new(value: Any) -> bool:
            return id(value) not in live_by_id and self._is_watched(value)

        lives = {place: value for place, value in now.by_place() if is_new(value)}
        copies = {place: value for place, value in recorded.by_place() if is_new(value)} if lives else {}
        equals: dict[str, list[object]] = {}
        for place, live in reversed(lives.items()):
            equals.setdefault(fingerprint(live, self._shared), []).append(place)
        for place, copy in list(copies.items()):
            if places := equals.get(fingerprint(copy, self._shared)):
                live_by_id[id(copies.pop(place))] = lives.pop(places.pop())
        for place, copy in copies.items():
            if type(live := lives.get(place)) is type(copy) and can_change(copy):
                live_by_id[id(copy)], state = live, state_of(copy)
                self._set(live, state, opaque_state(copy, state), live_by_id)


def _change(seen: _Seen, state: State, *, may_add: bool) -> tuple[Any, ...]:
    """Describe an object's new state, with how many items a replay must find in it when the call begins."""
    added = state.added_to(seen.state) if may_add and not isinstance(seen.value, set) else None
    count = len(seen.state.items) if may_add else None
    return seen.value, tuple(added or state), opaque_state(seen.value, state), count, added is not None


def resources_in(parcel: Parcel) -> list[str]:
    """Return the names of the resources that a parcel of changes needs."""
    return [name for name in parcel.shared if not name.startswith(_LINK)]


@functools.lru_cache(1024)
def _is_data(kind: Any) -> bool:
    if issubclass(kind, _NOT_STATE):
        return False
    is_known = issubclass(kind, (*CONTAINERS, *HOLDERS, CellType, BaseModel, Lazy))
    return is_known or dataclasses.is_dataclass(kind) or is_users(kind)


def _is_frozen(seen: _Seen) -> bool:
    """Tell whether it is a frozen dataclass or model, or the `__dict__` or other bookkeeping of one."""
    owner = seen.parent or seen
    is_bookkeeping = "".join(list(owner.state.attributes)[seen.number : seen.number + 1]).startswith("__")
    return _is_frozen_class(type(owner.value if is_bookkeeping else seen.value))


def _is_frozen_class(kind: Any) -> bool:
    if issubclass(kind, BaseModel):
        return bool(kind.model_config.get("frozen"))
    return bool(getattr(getattr(kind, "__dataclass_params__", None), "frozen", False))
