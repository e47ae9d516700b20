"""Know the variables of the factory that defined the running agent. Like globals, they are the process's."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import CellType, FunctionType, MappingProxyType
from typing import Any

from hibernate.errors import CodeChanged
from hibernate.frames import FunctionLike
from hibernate.snapshot.module_index import is_modules_object
from hibernate.snapshot.module_links import definition_types
from hibernate.snapshot.module_parts import contents_of, nature_of
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.sentinels import find_home

MADE_BY_AGENT = "_hibernate_made_by_agent"  # An attribute that adapters give to agents and tools.

_CODE = (CellType, FunctionType)
_links: dict[object, dict[int, tuple[object, list[Any]]]] = {}  # By agent, as they were when it first ran.

# The cells of those variables, and their values, by id.
factory_variables: ContextVar[Mapping[int, object]] = ContextVar(
    "hibernate_factory_variables", default=MappingProxyType({})
)


def closed_over_by(agent: object) -> dict[int, object]:
    """Return what the agent's function closes over, and what the functions among that do in turn."""
    found: dict[int, object] = {}
    functions: list[Any] = [agent]
    for function in functions:
        for cell in function.__closure__ or ():
            for value in (cell, *contents_of(cell)):
                if id(value) not in found:
                    found[id(value)] = value
                    if issubclass(type(value), FunctionType | FunctionLike):
                        functions.append(value)
    return found


class _InClosure:
    """What loads as a cell of an agent's factory, or as its value, in the process that loads it."""

    def __init__(self, agent: object, path: tuple[str, ...], is_cell: bool) -> None:
        self._arguments = agent, path, is_cell

    def __reduce__(self) -> tuple[Any, ...]:
        return find_in_closure, self._arguments


def find_in_closure(function: Any, path: tuple[str, ...], is_cell: bool) -> object:
    """Follow the names of closure variables from a function, to a cell or its value."""
    for name in path:
        if (cell := _cells_of(function).get(name)) is None:
            raise CodeChanged(
                f"It holds `{name}`, which `{function.__qualname__}` no longer uses from the function around "
                "it. Use it there until its sleepers have gone on."
            )
        function = next(iter(contents_of(cell)), None)
    return cell if is_cell else function


def links_into(agent: Any, *, with_values: bool) -> dict[int, list[Any]]:
    """Return, by id, the links that stand for the cells of an agent's factory, and for its plain functions.

    With `with_values`, the other values in those cells that can change have links too.
    """
    if not (agent and agent.__closure__):
        return {}
    if agent not in _links:
        _links[agent] = _find_links(agent)
    return {key: link for key, (value, link) in _links[agent].items() if with_values or type(value) in _CODE}


def _find_links(agent: Any) -> dict[int, tuple[object, list[Any]]]:
    found: dict[int, tuple[object, list[Any]]] = {}
    queue: list[tuple[Any, tuple[str, ...]]] = [(agent, ())]
    for function, start in queue:
        for name, cell in _cells_of(function).items():
            if id(cell) in found:
                continue
            found[id(cell)] = cell, [_InClosure(agent, path := (*start, name), True)]
            for value in contents_of(cell):
                if issubclass(type(value), FunctionType | FunctionLike):
                    queue.append((value, path))
                is_nested = type(value) is FunctionType and not is_top_level(value)
                if (is_nested or nature_of(type(value)) in ("contents", "object")) and not is_modules_object(
                    value
                ):
                    found.setdefault(id(value), (value, [_InClosure(agent, path, False)]))
    return found


def _cells_of(function: Any) -> dict[str, CellType]:
    function = function.__wrapped__ if issubclass(type(function), FunctionLike) else function
    names = function.__code__.co_freevars if type(function) is FunctionType else ()
    return dict(zip(names, function.__closure__ if names else (), strict=True))


def would_be_copied(value: object) -> bool:
    """Tell whether it is a factory's object or a framework's model, agent or tool that has no name."""
    if isinstance(value, tuple(definition_types)):
        is_named = is_modules_object(value) or find_home(value)
        return not (is_named or getattr(value, "__dict__", {}).get(MADE_BY_AGENT))
    is_mutable = nature_of(type(value)) in ("contents", "object")
    return is_mutable and id(value) in factory_variables.get() and not is_modules_object(value)
