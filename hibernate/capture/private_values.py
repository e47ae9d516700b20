"""Tell which objects only one task can reach. Those cannot change for as long as that task does not run.

An object is private if the references to it from private objects are all that it has.
"""

import gc
import sys
import weakref
from collections import deque
from collections.abc import Iterable
from types import CellType, CoroutineType, FunctionType, ModuleType, TracebackType
from typing import Any

from hibernate.snapshot.module_parts import ATOMS, is_plain_value
from hibernate.snapshot.modules import is_compiled
from hibernate.snapshot.pickling import is_saved_by_name
from hibernate.snapshot.running_loop import is_running_loop
from hibernate.tasks.task import AgentTask

_LONGEST_COPIED = 256
_CONTAINERS = (dict, list, set, frozenset, tuple, deque, CellType)


def shared_parts(
    holders: Iterable[object], loose: Iterable[object] = (), *, held_twice: bool = False
) -> list[object]:
    """Return the objects that something else may reach too, among all that these lead to.

    `holders` are known to be private. The objects in `loose` are taken to be shared. `held_twice` says that
    the holders are only copies, so that what they hold has one more reference that is private.
    """
    found = {id(value): value for value in loose if not _can_be_copied(value)}
    counts, private = dict.fromkeys(found, -1 << 32), set[int]()
    level = list(holders)
    while level:
        keys = _count_references(level, found, counts)
        counts.update((key, counts[key] + 1) for key in keys if held_twice)
        level, held_twice = [], False
        for key in keys:
            if _references(found, key) == counts[key] + _OWN_REFERENCES and _can_be_private(found[key]):
                private.add(key)
                level.append(found[key])
    return [value for key, value in found.items() if key not in private]


def _count_references(holders: list[object], found: dict[int, object], counts: dict[int, int]) -> set[int]:
    keys = set()
    for part in gc.get_referents(*holders):
        if not _can_be_copied(part):
            found[key := id(part)] = part
            counts[key] = counts.get(key, 0) + 1
            keys.add(key)
    return keys


def _references(found: dict[int, object], key: int) -> int:
    return sys.getrefcount(found[key])


_OWN_REFERENCES = _references({0: object()}, 0)


def _can_be_copied(value: Any) -> bool:
    """Tell whether a copy of the value is as good as the value, or it is saved by a name."""
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value) <= _LONGEST_COPIED
    if kind is tuple:
        return len(value) <= _LONGEST_COPIED and all(map(_can_be_copied, value))
    if kind in ATOMS or kind in (AgentTask, TracebackType, ModuleType) or is_running_loop(value):
        return True
    if kind is FunctionType or issubclass(kind, type):
        return is_saved_by_name(value)
    return is_compiled(kind) and not gc.is_tracked(value) and kind is not dict and is_plain_value(value)


def _can_be_private(value: object) -> bool:
    """Tell whether the garbage collector sees all that the object holds, and the object is plain data."""
    kind = type(value)
    if kind is CoroutineType:  # It is a call that a task has been given to await.
        return not value.cr_suspended  # type: ignore[attr-defined]
    if kind in _CONTAINERS or kind is str or kind is bytes:
        return not weakref.getweakrefcount(value)
    if kind.__module__.startswith(("asyncio.", "hibernate.")) and not _is_our_data(kind):
        return False
    natives = (base for base in kind.__mro__[:-1] if is_compiled(base))
    is_seen = all(base in _CONTAINERS or issubclass(base, BaseException) for base in natives)
    return is_seen and not (issubclass(kind, type) or weakref.getweakrefcount(value))


def _is_our_data(kind: type) -> bool:
    """Tell whether it is an error, a child, a signal, or a call that a task has been given to await."""
    return issubclass(kind, BaseException) or kind.__name__ in ("Boundary", "Child", "Signal", "ToolRequest")
