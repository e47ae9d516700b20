"""Find the functions in a graph or a runner that an agent has built, which may close over its variables."""

import functools
import sys
import weakref
from collections.abc import Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any

from hibernate.api.tools import Tool, unbound
from hibernate.contrib._changes import is_definition
from hibernate.contrib._contexts import is_resource
from hibernate.frames import Resumable
from hibernate.snapshot.module_index import index, is_modules_object
from hibernate.snapshot.module_parts import contents_of, is_users, is_users_module
from hibernate.snapshot.modules import is_top_level, is_users_file
from hibernate.snapshot.sentinels import find_home
from hibernate.tasks.tracker import current_tracker

_ATOMS = (str, int, float, type, type(None))

_made_in_agents: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def note_those_made_in_agents(kind: Any) -> None:
    """Remember which instances of a class an agent's own code makes, for `is_agents_own`.

    Unlike `_inputs.note_where_made`, this leaves no mark on the instance, and does not count one that is made
    in a tool.
    """
    initialise = kind.__init__

    @functools.wraps(initialise)
    def init(self: object, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        if current_tracker():
            _made_in_agents[id(self)] = self

    kind.__init__ = init


def is_agents_own(definition: object) -> bool:
    """Tell whether an agent built this graph or runner. What any other closes over belongs to the process."""
    if id(definition) not in _made_in_agents:
        return False
    index.refresh()
    return not (is_modules_object(definition) or find_home(definition) or is_resource(definition))


def functions_in(definition: object, *packages: str) -> list[object]:
    """Return the agent's own functions and objects that a framework's graph, runner or tool holds."""
    found = (value for value in parts_of(definition, *packages) if _is_users_code(value))
    return [value for value in found if not (type(value) is FunctionType and is_top_level(value))]


def parts_of(definition: object, *packages: str) -> Iterator[Any]:
    """Yield all that a definition holds and no module does, opening only the objects of these packages."""
    seen, stack = dict[int, object](), [definition]
    index.refresh()
    while stack:
        value = stack.pop()
        if not (id(value) in seen or isinstance(value, _ATOMS) or is_modules_object(value)):
            seen[id(value)] = value
            yield value
            stack += [] if _is_users_code(value) else reversed(_held_by(value, packages))


def closed_over(functions: Sequence[object]) -> list[object]:
    """Return these functions' closure variables as a run's inputs, without any models and tools."""

    def variables(function: FunctionType) -> dict[str, object]:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        values = {name: value for name, cell in cells for value in contents_of(cell)}
        return {name: value for name, value in values.items() if not is_definition(value)}

    return [variables(one) if type(one) is FunctionType else one for one in functions]


def _is_users_code(value: Any) -> bool:
    if type(value) is FunctionType:
        # By its module, since the code of a function that was saved and loaded names no file.
        module = sys.modules.get(value.__globals__.get("__name__", ""))
        return is_users_module(module) or is_users_file(value.__code__.co_filename)
    return is_users(type(value)) and not is_definition(value)


def _held_by(value: Any, packages: tuple[str, ...]) -> list[object]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, Tool | Resumable):
        return [] if unbound(value).entry.holds(unbound(value)) else [value.__wrapped__]
    if type(value) is FunctionType:
        return [held for cell in value.__closure__ or () for held in contents_of(cell)]
    is_frameworks = any(kind.__module__.startswith(packages) for kind in type(value).__mro__)
    return list(getattr(value, "__dict__", {}).values()) if is_frameworks else []
