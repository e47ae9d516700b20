"""Tell whether a `with` block belongs to the agent, and can span a wake, or to the process."""

import contextlib
import functools
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from hibernate.capture.late_globals import late_objects
from hibernate.frames import BaseGenerator, Frame, frames_under, held_values, hidden_values
from hibernate.snapshot.attributes import attributes_of
from hibernate.snapshot.module_index import index, is_modules_object
from hibernate.snapshot.module_parts import compares_by_value, contents_of, is_users, nature_of
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.parcels import wrap
from hibernate.snapshot.pickling import CannotSave, Shared

_PROTOCOL = ("__enter__", "__exit__", "__aenter__", "__aexit__")
_STACKS = (contextlib.ExitStack, contextlib.AsyncExitStack)


def can_stay_open(manager: object, shared: Shared, frame: Frame[Any]) -> bool:
    """Tell whether a `with` in `frame` can span a wake. One on a resource or a module's object cannot."""
    if is_of_process(manager, frame):
        return False
    # Modules' objects are copied, not linked, so that a lock or a connection at any depth is refused.
    try:
        return not wrap(manager, shared, own=_AllButVariables()).shared
    except CannotSave:
        return False


class _AllButVariables:
    """The ids of modules' objects, less their context variables, which a token names and does not use."""

    def __contains__(self, key: Any) -> bool:
        return key in index.objects and type(index.objects[key].value) is not ContextVar


@dataclass
class _Block:
    """What is known of one open `with` block."""

    judged: dict[int, object]  # By id: its manager, and what that has worked on.
    is_of_process: bool = False


def is_of_process(manager: object, frame: Frame[Any]) -> bool:
    """Tell whether the manager is a module's object, or works on one.

    Each object is judged once. If the answer changed midway, the block would be exited twice or never.
    """
    block: _Block = frame.managers.setdefault(id(manager), _Block({}))
    new = {id(one): one for one in (manager, *worked_on(manager)) if id(one) not in block.judged}
    if new and not block.is_of_process:
        index.refresh()
        block.judged |= new
        modules = [one for one in new.values() if is_modules_object(one)]
        acting = {
            key
            for key, one in new.items()
            if one is manager or (nature_of(type(one)) and _has_behaviour(one))
        }
        block.is_of_process = any(one is manager or is_in_use(one) for one in modules) or bool(
            acting and acting & late_objects([frame.function], held_values([frame])).keys()
        )
    return block.is_of_process


def keep_open(frame: Frame[Any]) -> None:
    """Mark a restored frame's `with` blocks as the agent's own, since they were saved open."""
    for manager in (variable.value for variable in hidden_values(frame, "manager")):
        frame.managers[id(manager)] = _Block({id(one): one for one in (manager, *worked_on(manager))})


def is_in_use(value: object) -> bool:
    """Tell whether a module's object is a limiter, pool or counter, and not settings that are only read."""
    return _has_behaviour(value) or index.objects[id(value)].has_changed


def _has_behaviour(value: object) -> bool:
    """Tell whether the object does something of its own, unlike plain data."""
    kind: Any = type(value)
    if not is_users(kind):
        return nature_of(kind) == "object" and not compares_by_value(kind)
    methods = (
        name for base in kind.__mro__ if is_users(base) for name, part in vars(base).items() if callable(part)
    )
    return any(name[:2] != "__" or name in _PROTOCOL for name in methods)


def worked_on(manager: object) -> Iterator[object]:
    """Yield what a manager holds itself, or through callbacks and other managers, but not through data."""
    queue, seen = [manager], {id(manager)}
    for holder in queue:
        for part in _held_by(holder):
            if id(part) not in seen:
                seen.add(id(part))
                yield part
                if id(part) not in index.objects:
                    queue.append(part)


def _held_by(value: Any) -> list[object]:
    kind: Any = type(value)
    if kind in (MethodType, BuiltinMethodType):
        return [value.__self__]
    if kind is FunctionType:
        return (
            []
            if is_top_level(value)
            else [held for cell in value.__closure__ or () for held in contents_of(cell)]
        )
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if issubclass(kind, BaseGenerator):
        return list(held_values(frames_under(value.frame)))
    if kind is tuple:
        return list(value)
    if issubclass(kind, _STACKS):
        callbacks: deque[object] = value._exit_callbacks
        return list(callbacks)
    if not (hasattr(kind, "__exit__") or hasattr(kind, "__aexit__")):
        return []
    methods = [] if is_top_level(kind) else [getattr(kind, name, None) for name in _PROTOCOL]
    return [*attributes_of(value).values(), *methods]
