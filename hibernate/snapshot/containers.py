"""Save a subclass of a built-in container without running its methods, which may change what goes in."""

import functools
from collections import OrderedDict, defaultdict, deque
from typing import Any

from hibernate.snapshot.attributes import Call, default_state, set_state
from hibernate.snapshot.hooks import defined_by
from hibernate.snapshot.modules import is_standard
from hibernate.snapshot.reducers import Reduction

_BASES = (OrderedDict, defaultdict, dict, list, deque, set)
# What stock pickle calls to take the items out and to put them back.
_USED = {"__init__", "__iter__", "__getitem__", "__setitem__", "keys", "items", "update", "append", "extend"}


@functools.lru_cache(1024)
def is_custom_container(kind: type) -> bool:
    """Tell whether stock pickle would save it through methods or a constructor that the class overrides."""
    if not issubclass(kind, _BASES):
        return False
    if not all(is_standard(defined_by(kind, hook)) for hook in ("__reduce_ex__", "__reduce__")):
        return False
    names = {name for base in kind.__mro__ if not is_standard(base) for name in vars(base)}
    has_built_in_state = isinstance(kind.__new__, type(len)) and not is_standard(defined_by(kind, "__new__"))
    if has_built_in_state or names & {"__getnewargs__", "__getnewargs_ex__"}:
        return False
    return bool(names & {*_USED, "__new__", "__getstate__", "__setattr__", "__getattr__"})


def reduce_container(value: Any) -> Reduction:
    kind = type(value)
    base: Any = next(base for base in _BASES if issubclass(kind, base))
    items = dict(base.items(value)) if issubclass(base, dict) else list(base.__iter__(value))
    option = value.default_factory if base is defaultdict else value.maxlen if base is deque else None
    made: Reduction = _blank, (kind, base)
    if defined_by(kind, "__getstate__") is object:
        state = default_state(value)
    else:
        state = value.__getstate__()
        if not hasattr(kind, "__setstate__"):  # Then its constructor may be what remakes the rest.
            made = value.__reduce_ex__(5)[:2]
    # The items come first, since the state may hold an iterator over them.
    filled = Call(_fill, (value, base, items, option))
    return *made, (filled, state), None, None, _set_state


def _blank(kind: Any, base: Any) -> Any:
    try:
        return kind.__new__(kind)
    except TypeError:  # Its own takes arguments.
        return base.__new__(kind)


def _fill(value: Any, base: Any, items: Any, option: Any) -> None:
    base.clear(value)
    if base is defaultdict:
        defaultdict.__init__(value, option)
    elif base is deque:
        deque.__init__(value, (), option)
    if base is OrderedDict:  # Its `update` would call the subclass's `__setitem__`.
        for key, item in items.items():
            OrderedDict.__setitem__(value, key, item)
    elif issubclass(base, dict | set):
        base.update(value, items)
    else:
        base.extend(value, items)


def _set_state(value: Any, saved: tuple[None, Any]) -> None:
    if saved[1] is not None:
        set_state(value, saved[1])
