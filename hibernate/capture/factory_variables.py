"""Know the variables of the factory that defined the running agent. Like globals, they are the process's."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import FunctionType, MappingProxyType
from typing import Any

from hibernate.frames import FunctionLike
from hibernate.snapshot.module_index import is_modules_object
from hibernate.snapshot.module_links import definition_types
from hibernate.snapshot.module_parts import contents_of, nature_of
from hibernate.snapshot.sentinels import find_home

MADE_BY_AGENT = "_hibernate_made_by_agent"  # An attribute that adapters give to agents and tools.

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


def would_be_copied(value: object) -> bool:
    """Tell whether it is a factory's object or a framework's model, agent or tool that has no name."""
    if isinstance(value, tuple(definition_types)):
        is_named = is_modules_object(value) or find_home(value)
        return not (is_named or getattr(value, "__dict__", {}).get(MADE_BY_AGENT))
    is_mutable = nature_of(type(value)) in ("contents", "object")
    return is_mutable and id(value) in factory_variables.get() and not is_modules_object(value)
