"""Agents, helpers, tools and resources are saved by name, so a woken agent runs today's code."""

import contextlib
import enum
import functools
import hashlib
import sys
from collections import defaultdict
from contextvars import ContextVar
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

from hibernate.errors import BadArgument, CodeChanged
from hibernate.snapshot.modules import find_module, stable_name

# True in an agent and in its tools. A closure made there is state, not a definition.
inside_agent: ContextVar[bool] = ContextVar("hibernate_inside_agent", default=False)

_TRAIT_DEPTH, _TRAIT_WIDTH = 4, 32
_definitions: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)  # By key, module and variant.


class Entry:
    """A definition's place in the registry. A later one in the same place replaces it.

    A factory makes many functions with one name. Those are told apart by their variant, a digest of
    what each captured, because the order in which they are made may differ in the next process.
    """

    def __init__(self, kind: str, function: Any, name: str | None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise BadArgument(f"name= must be a string that is not empty, not {name!r}.")
        self.module = stable_name(getattr(function, "__module__", None) or "")
        self.name: str = name or getattr(function, "__name__", type(function).__name__)
        qualname: str = getattr(function, "__qualname__", self.name)
        own_name = qualname if qualname.endswith(self.name) else f"{qualname}/{self.name}"
        self.key = f"{kind} {self.name}" if name or kind == "agent" else f"{kind} {self.module}:{own_name}"
        self._is_state = inside_agent.get() and "<locals>" in qualname
        traits = None if kind == "agent" or self._is_state else _traits(function, _TRAIT_DEPTH)
        self._variant = hashlib.sha256(ascii(traits).encode()).hexdigest()[:16]

    def register(self, definition: object) -> None:
        if not self._is_state:
            _definitions[self.key].setdefault(self.module, {})[self._variant] = definition

    def holds(self, definition: object) -> bool:
        return self._siblings().get(self._variant) is definition

    def _siblings(self) -> dict[str, Any]:
        return _definitions.get(self.key, {}).get(self.module, {})

    @property
    def address(self) -> tuple[str, str, str, bool]:
        """The arguments with which `find_definition` finds it again."""
        return self.key, self.module, self._variant, len(self._siblings()) > 1

    @property
    def identity(self) -> tuple[str, str]:
        return self.key, self._variant if len(self._siblings()) > 1 else ""


def _variants(key: str, module: str | None) -> dict[str, Any]:
    """Those from that module or else, as a named definition may move, from the only one that has any."""
    found = _definitions.get(key, {})
    if module in found:
        return found[module]
    if len(found) > 1:
        raise CodeChanged(
            f"The {key} is defined in both {' and '.join(sorted(found))}. Give one another name=."
        )
    return next(iter(found.values()), {})


def find_definition(key: str, module: str, variant: str, had_siblings: bool) -> Any:
    if module not in _definitions.get(key, {}):
        with contextlib.suppress(ModuleNotFoundError):
            find_module(module, was_script=False)
    variants = _variants(key, module)
    if variant in variants:
        return variants[variant]
    if not variants:
        raise CodeChanged(
            f"The {key} is not defined in this process. Put it back, or import the module that has it."
        )
    if had_siblings or len(variants) > 1:
        raise CodeChanged(
            f"The {key} is made more than once, and none here captures the same values as the one that was "
            "saved. Make that one again, and give each its own name=."
        )
    return next(iter(variants.values()))


def known_agent(name: str, module: str | None = None) -> Any:
    """The agent with this name, or None."""
    agent = next(iter(_variants(f"agent {name}", module).values()), None)
    if agent:
        refuse_if_wrapped(agent)
    return agent


def refuse_if_wrapped(agent: Any) -> None:
    """A decorator above @agent would be skipped, since workers find the agent itself by its name."""
    seen = vars(sys.modules.get(agent.__module__, sys)).get(agent.__qualname__, agent)
    if callable(seen) and seen is not agent.__wrapped__ and type(seen) is not type(agent):
        raise BadArgument(
            f"A decorator above @agent on `{agent.__name__}` would never run. Put @agent on top."
        )


def check_agents() -> list[str]:
    """The names of this process's agents."""
    keys = sorted(key for key in _definitions if key.startswith("agent "))
    return [
        known_agent(key.removeprefix("agent "), module).entry.name
        for key in keys
        for module in _definitions[key]
    ]


def agent_modules() -> list[str]:
    return sorted(
        {module for key, found in _definitions.items() if key.startswith("agent ") for module in found}
    )


def _traits(value: Any, depth: int) -> object:
    """The plain values near the surface of `value`. Runs none of its code."""
    kind = type(value)
    if kind in (str, bytes, int, float, bool, type(None)) or issubclass(kind, enum.Enum | PurePath):
        return str(value) if kind is not bytes else value
    if issubclass(kind, type | ModuleType):
        return value.__name__
    if depth == 0:
        return kind.__name__
    parts: list[Any]
    if kind is FunctionType:
        parts = [value.__qualname__, *(value.__defaults__ or ()), value.__kwdefaults__]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):
                parts.append(cell.cell_contents)
    elif kind is MethodType:
        parts = [value.__self__]
    elif kind is functools.partial:
        parts = [value.func, value.args, value.keywords]
    elif kind in (list, tuple):
        parts = value[:_TRAIT_WIDTH]
    else:
        fields = value if kind is dict else _public_fields(value)
        parts = [part for pair in list(fields.items())[:_TRAIT_WIDTH] for part in pair]
    return kind.__name__, [_traits(part, depth - 1) for part in parts]


def _public_fields(value: object) -> dict[str, Any]:
    try:
        return {
            name: item for name, item in object.__getattribute__(value, "__dict__").items() if name[:1] != "_"
        }
    except AttributeError:
        return {}
