"""Find the objects that globals have taken in since the import, such as a client made on first use.

Only what the agent's code can reach is read: all of it where the agent may leave memory, and at each other
step only the nearest and newest, so that a step takes no longer for a large table.
"""

import functools
import gc
import itertools
import operator
import sys
import weakref
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from hibernate.frames import FunctionLike, Step
from hibernate.snapshot.attributes import dict_of
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.lazy import Lazy
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_parts import (
    ATOMS,
    COLLECTIONS,
    attributes_in,
    compares_by_value,
    is_users,
    is_users_module,
    nature_of,
    shows_attributes,
)
from hibernate.snapshot.pickling import Shared, find_within, is_saved_by_name

Slot = tuple[Mapping[str, Any], str]  # A module's, a class's or a wrapper's names, and one of them.

_NEAREST, _NEWEST = 32, 8  # Objects, and the items of each.
_LONG = 256
_CACHE = type(functools.cache(id))
# By id, since a class may have no hash.
_ATOMS, _PLAIN = frozenset(map(id, ATOMS)), frozenset(map(id, (dict, *COLLECTIONS)))

_variables: weakref.WeakKeyDictionary[object, list[Slot]] = weakref.WeakKeyDictionary()  # By function.


def late_objects(functions: Iterable[Any], held: Iterable[object]) -> dict[int, object]:
    """Return, by id, all the late objects that these functions can reach.

    `held` are the agent's values, whose code it can run too.
    """
    level = [
        *functions,
        *(one for value in held for one in (_function_of(value), type(value)) if _is_code(one)),
    ]
    met: dict[int, object] = {}
    while fresh := {id(one): one for one in level if id(type(one)) not in _ATOMS and id(one) not in met}:
        met.update(fresh)
        tables = [key for key, one in fresh.items() if id(type(one)) in _PLAIN and len(one) > _LONG]  # type: ignore[arg-type]
        level = [part for key in tables if key in index.nodes for part in _table(id(fresh.pop(key))).others()]
        level += gc.get_referents(*[one for one in fresh.values() if id(type(one)) in _PLAIN])
        for value in [one for one in fresh.values() if id(type(one)) not in _PLAIN]:
            level += [names.get(name) for names, name in _slots_in(value)] if _is_code(value) else ()
            level += [type(value), *_inside(value)]
    return _late_among(met)


class _Table:
    """A long collection that the import made. Reading it in one piece is many times as fast as a walk."""

    def __init__(self, key: int) -> None:
        self._holders = {key: index.nodes[key].value}
        self._parts: list[object] = []
        self._others: list[object] = []
        queue = [index.nodes[key]]
        for node in queue:
            for row in (index.nodes[id(one)] for one in node.children if id(one) in index.nodes):
                value, kind = row.value, cast(Any, type(row.value))
                if id(value) not in self._holders and (id(kind) in _PLAIN or shows_attributes(kind)):
                    queue.append(row)
                    self._holders.update((id(one), one) for one in (value, dict_of(value) or value))

    def others(self) -> list[object]:
        """Return what it and its rows hold now, but for those rows and plain values."""
        parts = gc.get_referents(*self._holders.values())
        if len(parts) != len(self._parts) or not all(map(operator.is_, parts, self._parts)):
            found = {id(part): part for part in parts if id(type(part)) not in _ATOMS}
            self._parts, self._others = parts, [found[key] for key in found.keys() - self._holders.keys()]
        return self._others


_table = functools.cache(_Table)


def newest_late_objects(functions: Iterable[Any]) -> dict[int, object]:
    """Return, by id, the nearest and newest of the late objects that these functions can reach."""
    queue = [names.get(name) for function in functions for names, name in _variables_of(function)]
    met: dict[int, object] = {}
    for value in queue:
        if value is not None and nature_of(type(value)) and id(value) not in met:
            met[id(value)] = value
            if len(met) <= _NEAREST:
                queue += _inside(value, _NEWEST)
    return _late_among(met)


def _late_among(met: dict[int, object]) -> dict[int, object]:
    """Return those of the objects that have an identity to keep, and that no import made."""
    kinds = ((key, type(met[key])) for key in met if key not in index.nodes)
    return {
        key: met[key] for key, kind in kinds if nature_of(kind) not in (None, "holder") and kind is not _CACHE
    }


def _inside(value: Any, most: int | None = None) -> list[object]:
    """Return up to `most` of the object's items, from the newest on, and its attributes."""
    kind: Any = type(value)
    if not nature_of(kind) or issubclass(kind, type):
        return []
    if kind is _CACHE:
        parts = [part for part in gc.get_referents(value) if part is not vars(value)]
        return parts[-2 * most :] if most else parts
    if kind is FunctionType:  # Any other than the import's may be the agent's own.
        defaults = value.__defaults__, *(value.__kwdefaults__ or {}).values()
        return [*attributes_in(value).values(), *defaults] if id(value) in index.nodes else []
    base: Any = next((base for base in (dict, *COLLECTIONS) if issubclass(kind, base)), None)
    try:
        items = getattr(base, "__reversed__", base.__iter__)(value) if base not in (None, dict) else ()
        newest = itertools.islice(reversed(dict.values(value)) if base is dict else items, most)
        return [*newest, *(() if kind is base else attributes_in(value).values())]
    except RuntimeError:  # A tool's thread is changing it.
        return []


def with_their_parts(objects: Iterable[object], shared: Shared) -> dict[int, object]:
    """Return, by id, the objects with all that they hold, which has to wake with them."""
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


def _variables_of(function: Any) -> list[Slot]:
    """Return the globals that a function names, directly or through the user's functions and classes."""
    if function not in _variables:
        queue, seen = [function], {id(function)}
        found: dict[tuple[int, str], Slot] = {}
        for code in queue:
            for names, name in _slots_in(code):
                value = names.get(name)
                if type(value) is _CACHE or not (
                    _is_code(value) or (callable(value) and not nature_of(type(value)))
                ):
                    found[id(names), name] = names, name
                for one in (value, type(value)):
                    if id(one) not in seen and _is_code(one):
                        seen.add(id(one))
                        queue.append(one)
        _variables[function] = list(found.values())
    return _variables[function]


def _function_of(value: Any) -> object:
    return value.__func__ if type(value) is MethodType else value


def _is_code(value: object) -> bool:
    """Tell whether it is a function or a class of the user's, or may wrap one."""
    kind = type(value)
    if kind is FunctionType:
        return is_users(value) or "__wrapped__" in vars(value)
    if issubclass(kind, type):
        return is_users(value)
    return issubclass(
        kind, (FunctionLike, staticmethod, classmethod, property, functools.cached_property, _CACHE)
    )


def _slots_in(code: Any) -> list[Slot]:
    """Return the names through which a function, a class or a wrapper can reach other objects."""
    kind = type(code)
    if issubclass(kind, type):
        return [(names, name) for names in map(vars, filter(is_users, code.__mro__)) for name in list(names)]
    inner = {name: getattr(code, name, None) for name in ("__wrapped__", "fget", "func")}
    slots: list[Slot] = [(inner, name) for name, value in inner.items() if value is not None]
    if kind is FunctionType and is_users(code):
        used, homes = _names_in(code.__code__), [code.__globals__]
        package = code.__globals__.get("__package__")
        # A name may be a global's, a module's attribute, or that of a module which the function imports.
        modules = [sys.modules.get(one) for name in used for one in (name, f"{package}.{name}")]
        for names in homes:
            slots += [(names, name) for name in used]
            for module in filter(is_users_module, (*modules, *map(names.get, used))):
                homes += [vars(module)] * all(vars(module) is not home for home in homes)
    return slots


@functools.lru_cache(4096)
def _names_in(code: CodeType) -> tuple[str, ...]:
    inner = (name for part in code.co_consts if type(part) is CodeType for name in _names_in(part))
    return tuple(dict.fromkeys((*code.co_names, *inner)))
