"""Pickle objects exactly, or fail with an error.

`StablePickler` makes fingerprints. `Pickler` extends it for saving, and `LinkingPickler` extends that to
leave out what is stored elsewhere or belongs to the process.
"""

import asyncio
import contextlib
import copyreg
import functools
import io
import json
import operator
import os
import pickle
import re
import sys
import warnings
import weakref
from collections.abc import Callable, Container, Mapping
from enum import Enum
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar

import cloudpickle
from pydantic import BaseModel

from hibernate.errors import HibernateError, UnreadableState, UnsaveableState
from hibernate.redact.swapping import Swap
from hibernate.snapshot import stored_names
from hibernate.snapshot.attributes import dict_getter, is_aliased, then
from hibernate.snapshot.aws_errors import find_aws_error, is_aws_error, service_of
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.enums import add_aliases, aliases_in
from hibernate.snapshot.error_classes import Route, find_or_register, find_route
from hibernate.snapshot.exact import Reducer, special_reducer
from hibernate.snapshot.exceptions import reduce_exception
from hibernate.snapshot.format_1_patterns import format_1_home
from hibernate.snapshot.graph import Graph
from hibernate.snapshot.instances import pickles_whole, reduce_instance
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_links import END, ModuleLinks, definition_types
from hibernate.snapshot.module_parts import nature_of
from hibernate.snapshot.modules import (
    find_attribute,
    is_compiled,
    is_top_level,
    is_unchanging,
    is_users_file,
    stable_name,
)
from hibernate.snapshot.reducers import FAMILY_REDUCERS, REDUCERS, reduce_function
from hibernate.snapshot.sentinels import find_home, may_be_sentinel, may_have_sentinels
from hibernate.snapshot.shapes import Fields, field_lists_of, shapes_of

T = TypeVar("T")

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

Shared = Mapping[str, object]  # Objects that belong to the process, and are saved by these names.

# A copy of one of these would pickle well enough, and then guard, read or undo nothing.
_LIVE = (
    io.IOBase,
    asyncio.Future,
    asyncio.Lock,
    asyncio.Event,
    asyncio.Condition,
    asyncio.Semaphore,
    asyncio.Queue,
    contextlib.chdir,
    warnings.catch_warnings,
    weakref.finalize,
    memoryview,
)
_DEFINITIONS, _ENVIRON = (type, FunctionType, ModuleType), type(os.environ)
_known_to_load: set[type] = set()
_whole_classes: weakref.WeakSet[type] = weakref.WeakSet()


class CannotSave(UnsaveableState):
    """A value cannot be pickled. `culprit` is the type of the last object that the pickler looked at."""

    def __init__(self, why: str, culprit: type | None = None) -> None:
        super().__init__(why)
        self.culprit = culprit

    def __reduce__(self) -> tuple[Any, ...]:
        return UnsaveableState, self.args  # The culprit is, by definition, hard to save.


class TooLarge(CannotSave):
    """A value's pickle is over a size limit."""


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"it takes at least {size / 2**20:,.0f} MiB, and the limit is {limit >> 20:,} MiB")


class Needs(NamedTuple):
    """What a process must have to load a pickle."""

    python: str | None  # Set if it holds bytecode.
    script: str  # The module that was `__main__`.
    shared: tuple[str, ...]
    shapes: tuple[int, ...]  # Digests of the user's classes in it.
    fields: tuple[Fields, ...] = ()  # The lists of fields that the shapes are digests of.

    @functools.lru_cache(256)  # noqa: B019
    def to_text(self) -> str:
        return json.dumps(self if self.fields else self[:-1])

    @classmethod
    @functools.lru_cache(256)
    def from_text(cls, text: str) -> Self:
        python, script, shared, shapes, *fields = json.loads(text)
        return cls(
            python, script, tuple(shared), tuple(shapes), tuple(map(tuple, fields[0] if fields else ()))
        )


class File(Protocol):
    def write(self, data: Any, /) -> object: ...


class StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """The pickler for fingerprints and digests. What it writes for a value must never change.

    It loses some things that `Pickler` keeps, and is not for saving.
    """

    def __init__(self, file: File) -> None:
        # As one dict: each miss in cloudpickle's ChainMap takes longer than pickling a small object.
        self.dispatch_table = {**copyreg.dispatch_table, **cloudpickle.Pickler.dispatch_table.maps[0]}
        super().__init__(file, protocol=5)
        self.types: set[type] = set()
        self.last: type | None = None
        self.has_local_class = False
        self.shared_used: set[str] = set()
        self.swap: Swap | None = None

    def pickle(self, value: object) -> Needs:
        """Write the value, and return what loading it needs. Raise `CannotSave` on failure."""
        try:
            self.dump(value)
        except CannotSave:
            raise
        except Exception as error:
            if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
                raise CannotSave("it is nested too deeply") from None
            if isinstance(error, HibernateError) and self.last is Ref:  # Its content could not be read.
                raise
            raise CannotSave(str(error), self.last) from None
        python = PYTHON if CodeType in self.types else None
        shared = tuple(sorted(self.shared_used))
        return Needs(
            python, stable_name("__main__"), shared, shapes_of(self.types), field_lists_of(self.types)
        )

    def try_new_types(self, load: Callable[[], object]) -> None:
        """Call `load` if the pickle has a type that is not known to load, and raise if that fails.

        Some types pickle and then fail to load. This finds that out now, not when the agent wakes next week.
        """
        new = self.types - _known_to_load
        is_doubtful = new or (self.swap and self.swap.has_swapped)  # A class may refuse a token.
        # Loading is not harmless if it resets a local class's methods, or a copy's __del__ frees something.
        if is_doubtful and not self.has_local_class and not any(map(_has_foreign_finaliser, self.types)):
            try:
                load()
            except UnreadableState as error:
                raise CannotSave(f"it pickles but does not load again: {error.__cause__ or error}") from None
            _known_to_load.update(kind for kind in new if not _hashes_its_state(kind))

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        self.last = kind
        self.types.add(kind)
        if definition_types and issubclass(kind, tuple(definition_types)) and (home := find_home(value)):
            return find_held, home
        if reducer := REDUCERS.get(kind):
            return reducer(value)
        # NotImplemented has pickle save a class or function by name, in __main__ too.
        if kind is type or kind is FunctionType:
            if is_top_level(value):
                return NotImplemented
            if kind is FunctionType:
                return reduce_function(value) or super().reducer_override(value)
        if kind is re.Pattern and (home := format_1_home(value)):
            return find_attribute, home
        match _nature(kind):
            case "sentinel" if may_be_sentinel(value) and (home := find_home(value)):
                return find_attribute, home
            case "class":
                return self._reduce_class(value)
            case "exception":
                return reduce_exception(value)
            case "live":
                raise TypeError(f"a {kind.__name__} belongs to this process")
        for family, reducer in FAMILY_REDUCERS.items():
            if issubclass(kind, family):
                return reducer(value)
        return (find_attribute, (os, "environ")) if value is os.environ else NotImplemented

    def _reduce_class(self, kind: Any) -> Any:
        if generic := _parametrised(kind):
            return operator.getitem, (generic["origin"], generic["args"])
        if is_top_level(kind):
            return NotImplemented
        reduction = super().reducer_override(kind)
        if reduction is NotImplemented or len(reduction) == 2:
            return reduction
        if home := find_home(kind):  # Made by a factory, and kept under another name.
            return find_attribute, home
        if is_compiled(kind):
            raise TypeError(f"the built-in class {kind.__name__} cannot be found by its name")
        self.has_local_class = True
        attributes, _ = reduction[2]
        attributes["__qualname__"] = kind.__qualname__
        _whole_classes.add(kind)
        return *reduction[:2], (reduction[5], reduction[2]), None, None, fill_class_once


class _Treatment(NamedTuple):
    """How the instances of one class are pickled."""

    special: Reducer | None
    is_plain: bool  # `StablePickler` has nothing to say of any.
    is_whole: bool  # Stock pickle saves each exactly, unless its `__dict__` has an alias.
    dict_getter: Callable[[Any], object] | None


def _treatment(kind: Any, *, is_registered: bool) -> _Treatment:
    """Work out how a class is pickled. `is_registered` says that `copyreg` or cloudpickle has a reducer."""
    if issubclass(kind, _DEFINITIONS) or kind in REDUCERS:
        return _Treatment(special_reducer(kind) if kind in REDUCERS else None, False, True, None)
    is_plain = _nature(kind) == "plain" and not issubclass(
        kind, (_ENVIRON, *definition_types, *FAMILY_REDUCERS)
    )
    if is_registered:
        return _Treatment(special_reducer(kind), is_plain, True, None)
    keeps_its_dict = getattr(kind, "__setstate__", None) is BaseModel.__setstate__
    getter = None if keeps_its_dict else dict_getter(kind)
    return _Treatment(special_reducer(kind), is_plain, pickles_whole(kind), getter)


_lasting_treatment = functools.lru_cache(1024)(_treatment)


class Pickler(StablePickler):
    """The pickler for saving, which keeps what stock pickle would lose or change."""

    def __init__(self, file: File, shared: Shared | None = None, modules: ModuleLinks | None = None) -> None:
        super().__init__(file)
        self._resources, self._modules = shared or {}, modules
        self._shared = {id(value): value for value in shared.values()} if shared else {}
        self._treatments: dict[type, _Treatment] = {}

    def pickle(self, value: object, graph: Graph | None = None) -> Needs:
        self._graph = graph or Graph(value, _Union(self._shared, self._modules or ()), _dry_run)
        self._graph.resources = self._resources
        self._graph.late = self._modules.candidates if self._modules else ()
        self._graph.types = self.types
        return super().pickle(value)

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        self.last = kind
        if (treatment := self._treatments.get(kind)) is None:
            work_out = _lasting_treatment if is_unchanging(kind) else _treatment
            treatment = self._treatments[kind] = work_out(kind, is_registered=kind in self.dispatch_table)
            self.types.add(kind)
        special, is_plain, is_whole, getter = treatment
        if special:
            return special(value, self._graph)
        if not is_plain and is_moved_definition(value):
            return stored_names.find, stored_names.stored_name(value)
        if not is_plain and (reduction := StablePickler.reducer_override(self, value)) is not NotImplemented:
            # Under the name of a global that was set after the import, another process has another object.
            is_late = self._modules and reduction[0] is find_attribute and id(reduction[1][0]) in index.nodes
            if not (is_late and _nature(kind) == "sentinel" and nature_of(kind)):
                return reduction
        if is_whole and not (getter and is_aliased(getter, value)):
            return NotImplemented
        return reduce_instance(value, self._graph)

    def _reduce_class(self, kind: Any) -> Any:
        if issubclass(kind, BaseException) and not (is_top_level(kind) or find_home(kind)):
            return self._reduce_error_class(kind)
        reduction = super()._reduce_class(kind)
        if issubclass(kind, Enum) and reduction is not NotImplemented and len(reduction) > 2:
            _, (attributes, _) = reduction[2]
            for name in (aliases := aliases_in(kind)):
                attributes.pop(name, None)  # The live class would refuse to have it set again.
            return then(reduction, add_aliases, aliases)
        return reduction

    def _reduce_error_class(self, kind: type) -> Any:
        route = find_route(kind, self._shared)
        if is_aws_error(kind):
            return find_aws_error, (route, service_of(kind), kind.__name__)
        reduction = super()._reduce_class(kind)
        if not route or reduction is NotImplemented or len(reduction) == 2:
            return reduction
        make, arguments, state = reduction[:3]
        return _find_error_class, (route, make, arguments), state, None, None, _fill_if_new


class _Union:
    """The union of two containers of ids."""

    def __init__(self, one: Container[int], other: Container[int]) -> None:
        self._one, self._other = one, other

    def __contains__(self, key: object) -> bool:
        return key in self._one or key in self._other


def _dry_run(graph: Graph, is_left_out: Callable[[Any], bool]) -> None:
    """Pickle the graph's root without what `is_left_out` picks, and discard the bytes."""
    pickler = LinkingPickler(
        SimpleNamespace(write=id), Links({}), lambda value: 0 if is_left_out(value) else None
    )
    pickler.pickle(graph.root, graph)


class Links:
    """The persistent ids of one pickle.

    A shared object's is its name, a reference's is a negative index, and a module's object's is a link.
    """

    def __init__(self, shared: Shared, modules: ModuleLinks | None = None) -> None:
        self.shared, self.modules = shared, modules
        self.shared_names = {id(value): name.rstrip() for name, value in shared.items()}  # See `Pool.shared`.
        self.shared_used: set[str] = set()
        self.refs: dict[Ref, int] = {}

    def id_of(self, value: Any) -> object:
        if type(value) is Ref:
            return self.refs.setdefault(value, ~len(self.refs))
        if name := self.shared_names.get(id(value)):
            self.shared_used.add(name)
            return name
        return self.module_id_of(value)

    def module_id_of(self, value: object) -> object:
        if (modules := self.modules) is None or id(value) in self.shared_names:
            return None
        is_known = id(value) in index.objects or value is END or id(value) in modules.others
        return modules.id_of(value) if is_known else None


class LinkingPickler(Pickler):
    """A pickler that writes persistent ids for linked objects, and replacements for dropped values."""

    def __init__(
        self, file: File, links: Links, id_of: Callable[[Any], object] | None = None, swap: Swap | None = None
    ) -> None:
        self._id_of = _swapping(id_of or links.id_of, swap, links) if swap else id_of or links.id_of
        super().__init__(file, links.shared, links.modules)
        self.shared_used, self.swap = links.shared_used, swap

    @property
    def persistent_id(self) -> Callable[[Any], object]:
        return self._id_of


def find_within(holder: object, shared: Shared, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """Return the wanted objects that saving `holder` reaches.

    The search does not go into a module's object, and ends at the first object that cannot be saved.
    """
    found: dict[int, object] = {}
    links = Links(shared, modules := ModuleLinks())

    def id_of(value: Any) -> object:
        if is_wanted(value):
            found[id(value)] = value
        is_leaf = type(value) in (str, bytes, pickle.PickleBuffer) or id(value) in modules
        return 0 if is_leaf else links.id_of(value)

    with contextlib.suppress(CannotSave):
        LinkingPickler(SimpleNamespace(write=id), links, id_of).pickle(holder)
    return list(found.values())


def _swapping(id_of: Callable[[Any], object], swap: Swap, links: Links) -> Callable[[Any], object]:
    """Extend `id_of` so that a dropped value's id is a list of what replaces it."""
    return lambda value: (
        id_of(value) if (other := swap(value)) is value else links.module_id_of(value) or [other]
    )


def with_module_links(save: Callable[[ModuleLinks], T], make: Callable[[], ModuleLinks] = ModuleLinks) -> T:
    """Call `save`, and again if all that failed was a copy that a link can do without."""
    while True:
        modules = make()
        try:
            return save(modules)
        except CannotSave:
            if not modules.give_up_copy():
                raise


def find_held(module: object, name: str) -> object:
    """Return a framework's agent, model or tool by the name that a module holds it under."""
    if not isinstance(found := find_attribute(module, name), tuple(definition_types)):
        raise TypeError(f"`{name}` is a {type(found).__name__} here. Make it as its module is imported")
    return found


def fill_class(kind: type, saved: tuple[Callable[[type, Any], None], Any]) -> None:
    """Give a class that was saved by value its attributes and methods."""
    fill, state = saved
    fill(kind, state)
    _whole_classes.add(kind)


def fill_class_once(kind: type, saved: tuple[Callable[[type, Any], None], Any]) -> None:
    """Fill a class unless this process has it whole already.

    A local class loads as the live one, and refilling that would cut its methods off from the live variables.
    """
    if kind not in _whole_classes:
        fill_class(kind, saved)


def _find_error_class(route: Route, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    if (made := make(*arguments)) in _whole_classes:  # This process saved it, or has loaded it before.
        return made
    if (found := find_or_register(route, made.__name__, lambda: made)) is not made:
        _whole_classes.add(found)
    return found


def _fill_if_new(kind: type, saved: tuple[Callable[[type, Any], None], Any]) -> None:
    """Fill an error class that belongs to a module or a resource, unless it is whole already.

    A snapshot loads `fill_class_once` as `fill_class`. This separate name escapes that replacement.
    """
    fill_class_once(kind, saved)


def is_saved_by_name(definition: Any) -> bool:
    """Tell whether a class or a function is pickled as its name, and not by value."""
    return is_top_level(definition) and not _parametrised(definition)


def is_moved_definition(value: Any) -> bool:
    """Tell whether stock pickle would name this by its place in hibernate's code, not by its stored name."""
    is_definition = issubclass(type(value), type | FunctionType)
    return is_definition and stored_names.has_moved(value) and is_saved_by_name(value)


def _parametrised(kind: Any) -> Any:
    """Return the origin and arguments of a pydantic model such as `Page[int]`, or None for another class."""
    generic = vars(kind).get("__pydantic_generic_metadata__")
    return generic if generic and generic["origin"] else None


@functools.lru_cache(1024)
def _nature(kind: type) -> Literal["class", "exception", "live", "sentinel", "plain"]:
    """Return what the class's instances are or, for "sentinel", what they may be."""
    if issubclass(kind, type):
        return "class"
    if issubclass(kind, BaseException):
        return "exception"
    if issubclass(kind, _LIVE) and kind not in (io.BytesIO, io.StringIO):
        return "live"
    return "sentinel" if may_have_sentinels(kind) and kind is not _ENVIRON else "plain"


def _has_foreign_finaliser(kind: type) -> bool:
    has_finaliser = isinstance(getattr(kind, "__del__", None), FunctionType)
    return has_finaliser and not kind.__module__.startswith("hibernate.")


def _hashes_its_state(kind: type) -> bool:
    """Tell whether instances hash their fields, which in a cycle may not be loaded yet."""
    code = getattr(kind.__hash__, "__code__", None)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", None)
    return bool(code and (is_users_file(code.co_filename) or is_frozen is False))
