"""Find the global name of an object whose identity matters, so that it can be saved by that name."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from hibernate.snapshot.modules import is_users_file

Home = tuple[ModuleType, str]

_indexes: dict[type, tuple[tuple[int, int], dict[int, tuple[object, Home]]]] = {}


def may_have_sentinels(kind: Any) -> bool:
    """Tell whether the class is made and pickled as `object` is, so an instance may be a sentinel."""
    is_plain = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    return is_plain and kind.__new__ is object.__new__


def may_be_sentinel(value: object) -> bool:
    """Tell whether the object has no state, or only a label and compares by identity.

    Its class must have passed `may_have_sentinels`.
    """
    kind, state = type(value), object.__getstate__(value)
    if state is None:
        return True
    if kind.__eq__ is not object.__eq__ or not isinstance(state, dict) or len(state) != 1:
        return False
    is_label = type(next(iter(state.values()))) is str
    return is_label and not any(callable(part) and name[:1] != "_" for name, part in vars(kind).items())


def find_home(value: object) -> Home | None:
    """Return the module, and the dotted name in it, under which this very object is kept."""
    kind = type(value)
    age = (len(sys.modules), len(vars(sys.modules["__main__"])))
    if kind not in _indexes or _indexes[kind][0] != age:
        if len(_indexes) >= 1024:
            _indexes.clear()
        # Each object is kept too, so that its id is not given to another. The first home found wins.
        found = [(id(held), (held, home)) for held, home in _globals(kind) if type(held) is kind]
        _indexes[kind] = age, dict(reversed(found))
    return _indexes[kind][1].get(id(value), (None, None))[1]


def _globals(kind: type) -> Iterator[tuple[object, Home]]:
    # A script comes last, since a worker can import the module that the script took a name from.
    names = sorted(sys.modules.copy(), key=lambda name: (name == "__main__", name != kind.__module__))
    for module in map(sys.modules.get, names):
        if type(module) is not ModuleType or sys.modules.get(module.__name__) is not module:
            continue
        is_users = is_users_file(vars(module).get("__file__"))
        for name, held in vars(module).copy().items():
            if type(held) is kind and name != "_":
                yield held, (module, name)
            if is_users and issubclass(type(held), type):
                yield from (
                    (part, (module, f"{name}.{key}")) for key, part in vars(held).items() if key[:2] != "__"
                )
