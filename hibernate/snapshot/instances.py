"""Save an instance whole, where an inherited `__reduce__` or `__getstate__` would lose or change a part."""

import contextlib
import copyreg
import datetime
import functools
import weakref
from types import FunctionType
from typing import Any, Literal

from pydantic import BaseModel

from hibernate.snapshot.attributes import (
    adopt_as_state,
    adopt_dict,
    default_state,
    dict_getter,
    dict_of,
    is_aliased,
    padded,
    set_attributes,
    set_state,
    slots_of,
    then,
)
from hibernate.snapshot.containers import is_custom_container, reduce_container
from hibernate.snapshot.graph import Graph
from hibernate.snapshot.hooks import Hooks, defined_by, hooks_of, missed_attributes
from hibernate.snapshot.modules import is_standard
from hibernate.snapshot.reducers import Reduction

_NEW: Any = copyreg.__newobj__  # type: ignore[attr-defined]
_ARGUMENT_HOOKS = ("__getnewargs__", "__getnewargs_ex__", "__getinitargs__")
_MOMENTS = (datetime.datetime, datetime.time)

_made_by_hooks: weakref.WeakKeyDictionary[type, Literal["itself", "copy"]] = weakref.WeakKeyDictionary()


@functools.lru_cache(1024)
def pickles_whole(kind: Any) -> bool:
    """Tell whether stock pickle saves every instance exactly, unless its `__dict__` has an alias."""
    if is_custom_container(kind) or _standard_constructor(kind):
        return False
    if (hooks := hooks_of(kind)) is None:
        has_own_setter = defined_by(kind, "__setattr__") is not object and slots_of(kind)
        return not (has_own_setter or hasattr(kind, "__getattr__"))
    if issubclass(kind, _MOMENTS):
        return kind in _MOMENTS
    if hooks.is_own:
        return not _ignores_getstate(kind)
    has_other_slots = slots_of(kind) and not hooks.decided.issuperset(slots_of(kind))
    return not has_other_slots and (hooks.owner is BaseModel or not (hooks.is_foreign or dict_getter(kind)))


@functools.lru_cache(1024)
def _can_miss_only_attributes(kind: type) -> bool:
    """Tell whether stock pickle could lose only attributes, which a `Counter` or the like seldom has."""
    hooks = hooks_of(kind)
    return bool(hooks and hooks.owner is kind and is_standard(kind) and not slots_of(kind))


def reduce_instance(value: Any, graph: Graph) -> Reduction | str:
    """Reduce an instance as its class says, and add whatever that would lose."""
    kind: Any = type(value)
    getter = dict_getter(kind)
    has_alias = getter is not None and is_aliased(getter, value)
    if _can_miss_only_attributes(kind) and not (has_alias or (getter and getter(value))):
        return NotImplemented  # type: ignore[no-any-return]
    reduction = reduce_container(value) if is_custom_container(kind) else value.__reduce_ex__(5)
    if isinstance(reduction, str):
        return reduction
    reduction, hooks = padded(reduction), hooks_of(kind)
    if is_custom_container(kind):
        if hooks and defined_by(kind, "__getstate__") is not object:
            reduction = _with_missed(value, reduction, hooks, reduction[2][1], graph)
    elif hooks is None:
        make, arguments = _constructor(kind, *reduction[:2])
        if has_alias and not slots_of(kind):
            return make, arguments, dict_of(value), *reduction[3:5], adopt_as_state
        reduction = make, arguments, default_state(value), *reduction[3:5], set_state
    elif _is_found_again(value, reduction, hooks):
        return reduction
    else:
        reduction = _corrected(value, reduction, hooks, graph)
    return keeping_alias(value, reduction, graph, is_whole=hooks is None) if has_alias else reduction


def keeping_alias(value: object, reduction: Reduction, graph: Graph, *, is_whole: bool) -> Reduction:
    """Extend the reduction of an object so that an alias of its `__dict__` stays an alias.

    `is_whole` says that the reduction has all that is in the `__dict__`.
    """
    attributes = dict_of(value)
    make, arguments, state, *rest = padded(reduction)
    if state is attributes:  # Its `__setstate__` may take the state apart.
        state = dict(dict.items(attributes))
        is_whole = True
    if is_whole or (not graph.is_survey and graph.holds(attributes)):
        return then((make, arguments, state, *rest), adopt_dict, attributes)
    return reduction


def _corrected(value: Any, reduction: Reduction, hooks: Hooks, graph: Graph) -> Reduction:
    """Correct what inherited hooks gave, so that the class, the time zone and all attributes are kept."""
    kind: Any = type(value)
    make, arguments, state, *rest = reduction
    if state is None and _ignores_getstate(kind):
        state = value.__getstate__()
    if hooks.is_foreign and (base := _named_base(kind, make, arguments)):
        make, arguments = _as_subclass, (kind, base, make is base, arguments[make is not base :])
    else:
        make, arguments = _constructor(kind, make, arguments)
    if issubclass(kind, _MOMENTS) and not is_standard(defined_by(kind, "__reduce_ex__")):
        make, arguments = _at_same_time, (make, arguments, value.tzinfo, value.fold)
    return _with_missed(value, (make, arguments, state, *rest), hooks, state, graph)


def _with_missed(value: object, reduction: Reduction, hooks: Hooks, state: object, graph: Graph) -> Reduction:
    missed = missed_attributes(value, hooks, state, graph)
    return then(reduction, set_attributes, missed) if missed else reduction


def _ignores_getstate(kind: type) -> bool:
    """Tell whether the class inherits a `__reduce__` that ignores its `__getstate__`, as `Counter`'s does."""
    order, owner = kind.__mro__.index, defined_by(kind, "__getstate__")
    reducer = min((defined_by(kind, hook) for hook in ("__reduce_ex__", "__reduce__")), key=order)
    return reducer is not object and order(owner) < order(reducer)


def _named_base(kind: type, make: Any, arguments: tuple[Any, ...]) -> type | None:
    """Return the base class that a hook makes in the place of `type(self)`, if there is one."""
    made = arguments[0] if make is _NEW else make
    return made if any(made is base for base in kind.__mro__[1:]) else None


def _is_found_again(value: object, reduction: Reduction, hooks: Hooks) -> bool:
    """Tell whether the hooks look the object up, as a logger's do, or replace it on purpose."""
    kind, (make, arguments) = type(value), reduction[:2]
    if any(part is kind for part in (make, getattr(make, "__self__", None), *arguments[:1])):
        return False
    if not hooks.is_foreign:
        return not issubclass(kind, _MOMENTS)
    if _named_base(kind, make, arguments):
        return False
    if kind not in _made_by_hooks:
        if type(made := make(*arguments)) is not kind:
            raise TypeError(
                f"a {kind.__name__} inherits a __reduce__ from {hooks.owner.__name__} that would make it a "
                f"{type(made).__name__}. Give {kind.__name__} a __reduce__ of its own"
            )
        _made_by_hooks[kind] = "itself" if made is value else "copy"
    return _made_by_hooks[kind] == "itself"


@functools.lru_cache(1024)
def _standard_constructor(kind: type) -> type | None:
    """Return the standard base whose arguments stock pickle would pass to this class's own constructor."""

    def is_base(base: type) -> bool:
        return is_standard(base) or (issubclass(base, tuple) and "_field_defaults" in vars(base))

    owners = {defined_by(kind, hook) for hook in ("__reduce_ex__", "__reduce__", *_ARGUMENT_HOOKS)} - {object}
    if not owners or not all(map(is_base, owners)):
        return None
    base = next(
        base for base in kind.__mro__ if is_base(base) and any(issubclass(base, one) for one in owners)
    )
    own = [
        getattr(kind, name)
        for name in ("__new__", "__init__")
        if getattr(kind, name) is not getattr(base, name)
    ]
    return base if own and all(isinstance(method, FunctionType) for method in own) else None


def _constructor(kind: type, make: Any, arguments: tuple[Any, ...]) -> Reduction:
    """Return a callable and arguments that make the instance, bypassing a constructor that would not fit."""
    # A class that leaves something out in `__getstate__` may count on its constructor to remake it.
    counts_on_it = _ignores_getstate(kind) and not hasattr(kind, "__setstate__")
    if (make is _NEW or (make is kind and not counts_on_it)) and (base := _standard_constructor(kind)):
        return _as_standard, (kind, base, make is kind, arguments[make is _NEW :])
    return make, arguments


def _as_subclass(kind: Any, base: Any, is_called: bool, arguments: tuple[Any, ...]) -> Any:
    """Make an instance of `kind` with the constructor of `base`."""
    value = object.__new__(kind) if base.__new__ is object.__new__ else base.__new__(kind, *arguments)
    if is_called and base.__init__ is not object.__init__:
        base.__init__(value, *arguments)
    return value


def _as_standard(kind: Any, base: Any, is_called: bool, arguments: tuple[Any, ...]) -> Any:
    """Make an instance of `kind` from the arguments of its standard base.

    The class's own `__new__` is used if it gives the same value, since it may keep one object for each value.
    """
    value = _as_subclass(kind, base, is_called, arguments)
    if kind.__new__ is not base.__new__:
        with contextlib.suppress(Exception):
            own = kind.__new__(kind, *arguments)
            if type(own) is kind and base.__reduce_ex__(own, 5)[1] == base.__reduce_ex__(value, 5)[1]:
                return own
    return value


def _at_same_time(make: Any, arguments: tuple[Any, ...], zone: datetime.tzinfo | None, fold: int) -> Any:
    """Make a time through a subclass's own hooks, and restore the zone and the fold that those may lose."""
    moment = make(*arguments)
    if isinstance(moment, datetime.datetime) and zone and moment.tzinfo and moment.tzinfo is not zone:
        moment = moment.astimezone(zone)
    if isinstance(moment, _MOMENTS) and (moment.fold != fold or moment.tzinfo is not zone):
        return moment.replace(tzinfo=zone, fold=fold)
    return moment
