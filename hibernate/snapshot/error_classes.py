"""Find an exception class that was made at run time again, so that `except` matches it in another process.

Such a class has no importable name. It is saved with the route by which a resource or a module leads to it,
such as `s3().exceptions.NoSuchKey`, and with a copy for a process in which that route leads nowhere.
"""

import contextlib
import functools
import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any, Literal

from hibernate.snapshot.attributes import Call, attributes_of
from hibernate.snapshot.modules import find_module, is_library, is_users_file, stable_name

Steps = tuple[tuple[Literal["attribute", "item", "call"], Any], ...]
Route = tuple[object, Steps]  # A resource or a module, and the steps from it to the class.

_LONGEST_ROUTE, _MOST_SEARCHED, _WIDEST = 6, 20_000, 2_000
_MOST_REMEMBERED = 8
_KEYS = (str, int)
_LEAVES = (str, bytes, int, float, type(None), ModuleType, FunctionType, list, tuple, set)
_CACHE = type(functools.cache(id))

_Found = tuple[str | int, Steps]  # A module's name or a resource's id, and the steps from there.
# By the class, then by the resources that were searched. A history's entry has none, and a snapshot has.
_searches: weakref.WeakKeyDictionary[type, dict[frozenset[int], _Found | None]] = weakref.WeakKeyDictionary()


def find_route(kind: type, resources: Mapping[int, object]) -> Route | None:
    """Return a route to the class from a module or from one of `resources`, which are keyed by id."""

    def root(found: _Found) -> object:
        return sys.modules.get(found[0]) if isinstance(found[0], str) else resources[found[0]]

    searches, key = _searches.setdefault(kind, {}), frozenset(resources)
    if key not in searches or ((found := searches[key]) and follow((root(found), found[1])) is not kind):
        if len(searches) >= _MOST_REMEMBERED:
            searches.clear()
        searches[key] = _search(kind, dict([*resources.items(), *_modules_near(kind)]))
    if not (found := searches[key]):
        return None
    name, steps = found
    start = Call(_module, (stable_name(name), name == "__main__")) if isinstance(name, str) else root(found)
    return start, steps


def _modules_near(kind: type) -> Iterator[tuple[str, ModuleType]]:
    """Yield the modules of the class and its bases and, for a library's class, all of the user's.

    One of those may hold the client that made the class.
    """
    own = {base.__module__ for base in kind.__mro__} - {"builtins"}
    for name, module in sys.modules.copy().items():
        if type(module) is ModuleType and (name in own or (is_library(kind) and _is_users(module))):
            yield name, module


def _module(name: str, was_script: bool) -> ModuleType | None:
    """Return the module, or None if it is missing, as it may be in a client that reads a result."""
    with contextlib.suppress(ImportError):
        return find_module(name, was_script)
    return None


def follow(route: Route) -> object:
    """Return what is at the end of the route, or None if it leads nowhere in this process."""
    found: Any
    found, steps = route
    with contextlib.suppress(Exception):
        for how, key in steps:
            found = (
                getattr(found, key) if how == "attribute" else found[key] if how == "item" else found(*key)
            )
        return found
    return None


def find_or_register(route: Route | None, name: str, make: Callable[[], type]) -> type:
    """Return the class at the end of the route, or else the one that `make` gives."""
    if route and isinstance(found := follow(route), type) and found.__name__ == name:
        return found
    kind = make()
    if route and route[1][-1][0] == "item" and isinstance(made := follow((route[0], route[1][:-1])), dict):
        made.setdefault(route[1][-1][1], kind)  # A factory's cache, which this process has yet to fill.
    return kind


def _is_users(module: ModuleType) -> bool:
    is_ours = module.__name__.partition(".")[0] == "hibernate"
    return not is_ours and is_users_file(vars(module).get("__file__"))


def _search(kind: type, roots: dict[str | int, object]) -> _Found | None:
    """Search breadth first from the roots for the class."""
    queue: list[tuple[str | int, Steps, object]] = [(name, (), root) for name, root in roots.items()]
    seen = {id(root) for root in roots.values()}
    for name, steps, holder in itertools.islice(queue, _MOST_SEARCHED):
        for step, part in _parts(holder):
            if part is kind:
                return name, _made_public((roots[name], (*steps, step)))
            is_open = (
                step[0] != "call" and len(steps) < _LONGEST_ROUTE and not issubclass(type(part), _LEAVES)
            )
            if is_open and id(part) not in seen:
                seen.add(id(part))
                queue.append((name, (*steps, step), part))
    return None


def _parts(holder: Any) -> Iterator[tuple[Any, object]]:
    """Yield each step from the holder with what it leads to, and run none of the holder's code."""
    kind = type(holder)
    if kind is _CACHE:
        yield from _cached_results(holder)
    elif issubclass(kind, dict):
        pairs = list(dict.items(holder)) if dict.__len__(holder) <= _WIDEST else []
        yield from ((("item", key), part) for key, part in pairs if type(key) in _KEYS)
    else:
        found = dict(vars(holder)) if issubclass(kind, type) else {**vars(kind), **attributes_of(holder)}
        yield from ((("attribute", name), part) for name, part in found.items() if str(name)[:2] != "__")


def _cached_results(function: Any) -> Iterator[tuple[Any, object]]:
    """Yield the results that a `functools.cache` holds. A call with a cached key runs no code."""
    for cache in gc.get_referents(function) if not function.cache_parameters()["typed"] else ():
        for key in list(cache) if type(cache) is dict and cache is not vars(function) else ():
            arguments = key if type(key) is tuple else (key,)
            if all(type(argument) in _KEYS for argument in arguments):
                yield ("call", arguments), function(*arguments)


def _made_public(route: Route) -> Steps:
    """Return the route's steps with public names, such as `exceptions` for `_exceptions`.

    In another process the private attribute may be unset until its property is first used.
    """
    root, steps = route[0], list(route[1])
    for index, (how, key) in enumerate(steps):
        if how == "attribute" and key.startswith("_"):
            holder = follow((root, tuple(steps[:index])))
            public: Steps = (("attribute", key[1:]),)
            if hasattr(type(holder), key[1:]) and follow((holder, public)) is getattr(holder, key):
                steps[index] = public[0]
    return tuple(steps)
