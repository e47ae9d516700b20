"""Find the objects that globals have taken in since the import, such as a client made on first use.

This runs at each step, so it reads only the globals that the agent's code can reach, and not far into them.
"""

import dis
import functools
import gc
import itertools
import weakref
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from hibernate.frames import FunctionLike, Step
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.lazy import Lazy
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_parts import (
    COLLECTIONS,
    attributes_in,
    compares_by_value,
    is_users,
    is_users_module,
    nature_of,
)
from hibernate.snapshot.pickling import Shared, find_within, is_saved_by_name

Slot = tuple[Mapping[str, Any], str]  # A module's or a class's names, and one of them.

_MOST_DEFINITIONS = 300
_MOST_OPENED, _NEWEST, _LONGEST_SEARCHED = 32, 8, 4096
_CACHE = type(functools.cache(id))

_slots: weakref.WeakKeyDictionary[object, list[Slot]] = weakref.WeakKeyDictionary()  # By function.


def late_objects(functions: Iterable[Any], wanted: Iterable[object]) -> dict[int, object]:
    """Return them by id. Of a long collection it reads the newest items and, in a dict, those in `wanted`."""
    queue = [names.get(name) for function in functions for names, name in _slots_of(function)]
    found: dict[int, object] = {}
    seen: set[int] = set()
    wanted_by_id = functools.cache(lambda: {id(one): one for one in wanted if nature_of(type(one))})
    for value in queue:
        if (nature := nature_of(type(value))) and id(value) not in seen:
            seen.add(id(value))
            if nature != "holder" and id(value) not in index.nodes and type(value) is not _CACHE:
                found[id(value)] = value
            if len(seen) <= _MOST_OPENED:
                try:
                    queue += _inside(value, wanted_by_id)
                except RuntimeError:  # A tool's thread is changing it.
                    continue
    return found


def _inside(value: Any, wanted: Any) -> list[object]:
    kind: Any = type(value)
    if kind is FunctionType or issubclass(kind, type | FunctionLike):
        return []
    if kind is _CACHE:
        return [part for part in gc.get_referents(value) if part is not vars(value)][-2 * _NEWEST :]
    parts = [] if kind in (dict, list, set, tuple) else list(attributes_in(value).values())
    items: Any
    if issubclass(kind, dict):
        items = dict.values(value)
    elif kind in COLLECTIONS:
        items = value
    else:
        return parts
    if len(items) <= _NEWEST:
        return [*parts, *items]
    parts += itertools.islice(items if kind in (set, frozenset) else reversed(items), _NEWEST)
    if issubclass(kind, dict) and len(items) <= _LONGEST_SEARCHED and (by_id := wanted()):
        parts += map(by_id.get, by_id.keys() & map(id, items))
    return parts


def with_their_parts(objects: Iterable[object], shared: Shared) -> dict[int, object]:
    """Return them with all that they hold, which has to wake with them, by id."""
    found: dict[int, object] = {}
    for value in objects:
        if id(value) not in found:
            parts = find_within(value, shared, _has_identity)
            # A history or a call belongs to the wake that made it.
            if not any(issubclass(type(part), Lazy | Ref | Step) for part in parts):
                found.update((id(part), part) for part in parts)
    return found


def _has_identity(value: Any) -> bool:
    kind = type(value)
    if kind is FunctionType:
        return not is_saved_by_name(value)
    is_named = issubclass(kind, type | ModuleType | FunctionLike | BuiltinFunctionType | CodeType)
    is_value = kind is tuple or (kind.__hash__ is not None and compares_by_value(kind))
    return not (is_named or id(value) in index.objects or (is_value and not is_users(kind)))


def _slots_of(function: Any) -> list[Slot]:
    if (slots := _slots.get(function)) is None:
        slots = _slots[function] = list({(id(one[0]), one[1]): one for one in _reach(function)}.values())
    return slots


def _reach(function: Any) -> Iterator[Slot]:
    """Yield the variables that a function names, and those of the user's functions and classes in them."""
    queue, seen = [function], {id(function)}
    for definition in itertools.islice(queue, _MOST_DEFINITIONS):
        kind, further = type(definition), []
        if issubclass(kind, type):
            named = [(vars(definition), name, False) for name in attributes_in(definition)]
            further = [
                *definition.__bases__,
                *(vars(definition).get(name) for name in ("__new__", "__init__")),
            ]
        elif kind is FunctionType:
            named = list(_named_in(definition.__code__, definition.__globals__))
            further = [vars(definition).get("__wrapped__")]
        else:
            named, further = [], [getattr(definition, "fget" if kind is property else "__wrapped__", None)]
        for names, name, is_assigned in named:
            value = names.get(name)
            if is_assigned or value is None or type(value) is _CACHE or _is_data(value):
                yield names, name
            further += [value, type(value)]
        for one in further:
            if id(one) not in seen and _has_users_code(one):
                seen.add(id(one))
                queue.append(one)


def _is_data(value: object) -> bool:
    nature = nature_of(type(value))
    return nature in ("contents", "object", "frozen") and not hasattr(type(value), "__get__")


def _has_users_code(value: object) -> bool:
    kind = type(value)
    if kind is FunctionType or issubclass(kind, type):
        return is_users(value)
    return issubclass(kind, (FunctionLike, staticmethod, classmethod, property, _CACHE))


def _named_in(code: CodeType, names: dict[str, Any]) -> Iterator[tuple[Mapping[str, Any], str, bool]]:
    """With whether the code assigns to each."""
    module = None
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            if name in names or operation == "STORE_GLOBAL":
                yield names, name, operation == "STORE_GLOBAL"
            module = names.get(name)
        elif operation in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR") and is_users_module(module):
            yield vars(module), name, operation == "STORE_ATTR"
            module = vars(module).get(name)
        elif operation != "EXTENDED_ARG":
            module = None
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _named_in(inner, names)
