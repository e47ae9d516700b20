"""Agents, helpers, tools and resources are saved by name, so a woken agent runs today's code."""

import contextlib
from collections import defaultdict
from contextvars import ContextVar
from typing import Any

from hibernate.errors import BadArgument, CodeChanged
from hibernate.snapshot.modules import find_module, stable_name

# True in an agent and in its tools. A closure made there is state, not a definition.
inside_agent: ContextVar[bool] = ContextVar("hibernate_inside_agent", default=False)

_definitions: dict[str, dict[str, Any]] = defaultdict(dict)


class Entry:
    """A definition's place in the registry."""

    def __init__(self, kind: str, function: Any, name: str | None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise BadArgument(f"name= must be a string that is not empty, not {name!r}.")
        self.module = stable_name(getattr(function, "__module__", None) or "")
        self.name: str = name or getattr(function, "__name__", type(function).__name__)
        self._qualname: str = getattr(function, "__qualname__", self.name)
        own_name = self._qualname if self._qualname.endswith(self.name) else f"{self._qualname}/{self.name}"
        self.key = f"{kind} {self.name}" if name or kind == "agent" else f"{kind} {self.module}:{own_name}"

    def register(self, definition: object) -> None:
        if not (inside_agent.get() and "<locals>" in self._qualname):
            _definitions[self.key][self.module] = definition

    def holds(self, definition: object) -> bool:
        return _definitions.get(self.key, {}).get(self.module) is definition

    def reduction(self) -> tuple[Any, ...]:
        return find_definition, (self.key, self.module)


def known_definition(key: str, module: str | None) -> Any:
    """The definition from that module or else, since a named one may move, the only one. Or None."""
    found = _definitions.get(key, {})
    if module in found:
        return found[module]
    if len(found) > 1:
        raise CodeChanged(
            f"The {key} is defined in both {' and '.join(sorted(found))}. Give one another name=."
        )
    return next(iter(found.values()), None)


def find_definition(key: str, module: str) -> Any:
    if module not in _definitions.get(key, {}):
        with contextlib.suppress(ModuleNotFoundError):
            find_module(module, was_script=False)
    if (found := known_definition(key, module)) is None:
        raise CodeChanged(
            f"The {key} is not defined in this process. Put it back, or import the module that has it."
        )
    return found


def agent_names() -> list[str]:
    return sorted(key.removeprefix("agent ") for key in _definitions if key.startswith("agent "))
