"""Agents, helpers, tools and resources are saved by name, so a woken agent runs today's code."""

import contextlib
import enum
import functools
import hashlib
import inspect
import itertools
import sys
from collections import defaultdict
from contextvars import ContextVar
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

from hibernate.errors import BadArgument, CodeChanged
from hibernate.frames import present_qualname
from hibernate.frames.adopted import find_helper
from hibernate.snapshot.module_index import note_users_package
from hibernate.snapshot.modules import find_module, stable_name
from hibernate.snapshot.stored_names import import_moved, stored_name

# True in an agent and in its tools. A closure made there is state, not a definition.
inside_agent: ContextVar[bool] = ContextVar("hibernate_inside_agent", default=False)

_TRAIT_DEPTH, _TRAIT_WIDTH = 4, 32
# Variants are stored, so they leave out the fields that hibernate's own objects have gained since format 1.
_ADDED_SINCE_FORMAT_1 = {"captured", "if_exists"}
_ADDED_TO = {"receive": {"model"}, "resource": {"alive", "per_thread"}, "tool": {"limit"}}
_definitions: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)  # By key, module and variant.


class Entry:
    """A definition's place in the registry. A later one in the same place replaces it.

    A factory makes many functions with one name. Those are told apart by their variant, a digest of
    what each captured, because the order in which they are made may differ in the next process.
    """

    def __init__(self, kind: str, function: Any, name: str | None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise BadArgument(f"name= must be a string that is not empty, not {name!r}.")
        self.kind = kind
        self.module = stable_name(getattr(function, "__module__", None) or "")
        if hasattr(function, "__qualname__") and self.is_built_in:
            self.module, _ = stored_name(function)
        self.name: str = name or getattr(function, "__name__", type(function).__name__)
        qualname: str = getattr(function, "__qualname__", self.name)
        own_name = qualname if qualname.endswith(self.name) else f"{qualname}/{self.name}"
        self.key = f"{kind} {self.name}" if name or kind == "agent" else f"{kind} {self.module}:{own_name}"
        # `tool(requests.get)` does not make a library the user's, and an agent is always the user's own.
        if kind == "agent":
            note_users_package(self.module)
        self._is_state = inside_agent.get() and ("<locals>" in qualname or _is_bound(function))
        traits = None if kind == "agent" or self._is_state else _traits(function, _TRAIT_DEPTH)
        self._variant = hashlib.sha256(ascii(traits).encode()).hexdigest()[:16]

    @property
    def is_built_in(self) -> bool:
        """True if it is defined in hibernate itself, as the tool behind `spawn` is."""
        return self.module.startswith("hibernate.")

    def register(self, definition: object) -> None:
        """Put the definition in this place, unless an agent made it, and so saves it as state."""
        if not self._is_state:
            _definitions[self.key].setdefault(self.module, {})[self._variant] = definition

    def holds(self, definition: object) -> bool:
        """Tell whether this definition is the one that is registered in this place."""
        return self._siblings().get(self._variant) is definition

    def _siblings(self) -> dict[str, Any]:
        return _definitions.get(self.key, {}).get(self.module, {})

    @property
    def address(self) -> tuple[str, str, str, bool]:
        """The arguments with which `find_definition` finds it again."""
        return self.key, self.module, self._variant, len(self._siblings()) > 1

    @property
    def identity(self) -> tuple[str, str]:
        """The key and variant by which the journal knows the definition."""
        return identity_of(*self.address)


def _is_bound(function: Any) -> bool:
    """Tell whether it is a method, partial or callable object, which carries the agent's values with it."""
    return type(function) is MethodType or not hasattr(function, "__qualname__")


def identity_of(key: str, module: str, variant: str, has_siblings: bool) -> tuple[str, str]:
    """Return the key and variant by which the journal knows the definition at this address."""
    return key, variant if has_siblings else ""


def _variants(key: str, module: str | None) -> dict[str, Any]:
    """Return the definitions with this key, by variant.

    They are from that module or else, since a named definition may move, from the only one that has any.
    """
    found = _definitions.get(key, {})
    if module in found:
        return found[module]
    if len(found) > 1:
        raise CodeChanged(
            f"The {key} is defined in both {' and '.join(sorted(found))}. Give one another name=."
        )
    return next(iter(found.values()), {})


def find_definition(key: str, module: str, variant: str, had_siblings: bool) -> Any:
    """Return the definition at a saved address, or what it has become. Raise `CodeChanged` if it is gone."""
    home = None if module in _definitions.get(key, {}) else _import(module)
    variants = _variants(key, module)
    if not variants:
        kind, _, name = key.partition(" ")
        name = name.removeprefix(f"{module}:")
        if alias := _alias(kind, name, home):
            return alias
        variants = _renamed(kind, name, module, home)
    if variant in variants:
        return variants[variant]
    if not variants and (plain := _without_decorator(key, module)):
        return plain
    if not variants:
        raise CodeChanged(
            f"The {key} is not defined in this process. Put it back, or import the module that has it. "
            f"If it was renamed or moved, leave `old = new` in {module}, "
            f"or give it name={key.partition(' ')[2]!r}."
        )
    if had_siblings or len(variants) > 1:
        raise CodeChanged(
            f"The {key} is made more than once, and none here captures the same values as the one that was "
            "saved. Make that one again, with the same values and no new name=."
        )
    return next(iter(variants.values()))


def _without_decorator(key: str, module: str) -> Any:
    """Return the helper that was saved under `@resumable` and is a plain function now, or None."""
    if key.startswith(prefix := f"resumable {module}:") and (home := _import(module)):
        with contextlib.suppress(CodeChanged):
            return find_helper(home, name := key.removeprefix(prefix), name, 0)
    return None


def _import(module: str) -> ModuleType | None:
    """Import a module, or return None if there is no such module."""
    try:
        return import_moved(module) or find_module(module, was_script=False)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            return None
        raise CodeChanged(f"The module {module} cannot be imported: {error!r:.300}. Mend it.") from error


def _alias(kind: str, name: str, home: object) -> Any:
    """Return the definition that the module keeps under this name, whatever it calls itself."""
    try:
        found: Any = functools.reduce(inspect.getattr_static, name.split("."), home)
    except AttributeError:
        return None
    found = found.__func__ if type(found) in (staticmethod, classmethod) else found
    entry = inspect.getattr_static(found, "entry", None)
    return found if type(entry) is Entry and entry.kind == kind and entry.holds(found) else None


def _renamed(kind: str, name: str, module: str, home: ModuleType | None) -> dict[str, Any]:
    """Return the variants of a definition whose factory has an alias, or whose `name=` is its old name."""
    in_factory = f"{module}:{present_qualname(home, name)}" if home else None
    exact = (_variants(f"{kind} {one}", module) for one in (in_factory, f"{module}:{name}") if one)
    # In another module, a short name may always have belonged to another function.
    short = (_definitions.get(f"{kind} {one}", {}).get(module) for one in (name, name.rpartition(".")[2]))
    return next(filter(None, itertools.chain(exact, short)), {})


def all_definitions() -> list[Any]:
    """Return every agent, helper, tool and resource that this process has defined."""
    return [
        one for modules in _definitions.values() for variants in modules.values() for one in variants.values()
    ]


def named_definition(name: str) -> Any:
    """Return the one definition that has this `name=`, or None."""
    homes = (_definitions.get(f"{kind} {name}", {}) for kind in ("tool", "resumable", "resource", "agent"))
    found = [one for modules in homes for variants in modules.values() for one in variants.values()]
    return found[0] if len(found) == 1 else None


def is_defined(agent_name: str) -> bool:
    """Tell whether an agent has this name. This imports nothing, and follows no alias."""
    return f"agent {agent_name}" in _definitions


def known_agent(name: str, module: str | None = None) -> Any:
    """Return the agent with this name or alias, or None."""
    agent = next(iter(_variants(f"agent {name}", module).values()), None)
    if agent := agent or _aliased_agent(name, module):
        refuse_if_wrapped(agent)
    return agent


def _aliased_agent(name: str, module: str | None) -> Any:
    """Return the agent with this alias in the module that it was in, or else the only one in any module."""
    homes = {
        stable_name(key): home
        for key, home in sys.modules.copy().items()
        if type(home) is ModuleType and name in vars(home)
    }
    found = set(filter(None, (_alias("agent", name, home) for home in homes.values())))
    return _alias("agent", name, homes.get(module or "")) or (found.pop() if len(found) == 1 else None)


def refuse_if_wrapped(agent: Any) -> None:
    """Raise `BadArgument` for a decorator above @agent, which workers would skip as they find it by name."""
    seen = vars(sys.modules.get(agent.__module__, sys)).get(agent.__qualname__, agent)
    if callable(seen) and seen is not agent.__wrapped__ and type(seen) is not type(agent):
        raise BadArgument(
            f"A decorator above @agent on `{agent.__name__}` would never run. Put @agent on top."
        )


def _is_users_agent(key: str) -> bool:
    return key.startswith("agent ") and not key.startswith("agent hibernate.")


def check_agents() -> list[str]:
    """Return the names of this process's agents, after checking each with `refuse_if_wrapped`."""
    keys = sorted(key for key in _definitions if _is_users_agent(key))
    return [
        known_agent(key.removeprefix("agent "), module).entry.name
        for key in keys
        for module in _definitions[key]
    ]


def agent_modules() -> list[str]:
    """Return the names of the modules that define agents."""
    return sorted({module for key, found in _definitions.items() if _is_users_agent(key) for module in found})


def _traits(value: Any, depth: int) -> object:
    """Return the plain values near the surface of `value`, without running any of its code."""
    kind = type(value)
    if kind in (str, bytes, int, float, bool, type(None)) or issubclass(kind, enum.Enum | PurePath):
        return str(value) if kind is not bytes else value
    if issubclass(kind, type | ModuleType):
        return value.__name__
    if depth == 0:
        return kind.__name__
    parts: list[Any]
    if kind is FunctionType:
        parts = [value.__qualname__, *(value.__defaults__ or ()), _released(value, value.__kwdefaults__)]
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
        fields = value if kind is dict else _released(kind, _public_fields(value))
        parts = [part for pair in list(fields.items())[:_TRAIT_WIDTH] for part in pair]
    return kind.__name__, [_traits(part, depth - 1) for part in parts]


def _released(definition: Any, fields: Any) -> Any:
    """Return the fields of a class or a function. If it is hibernate's, return those that format 1 had."""
    if not (fields and str(definition.__module__).startswith("hibernate.")):
        return fields
    # A user who lists errors may tell two tools apart by those alone.
    added = _ADDED_SINCE_FORMAT_1 | (set() if fields.get("not_done_on") else {"not_done_on"})
    added |= _ADDED_TO.get(definition.__qualname__, set())
    kept = {name: item for name, item in fields.items() if name not in added}
    return kept if kept or type(definition) is not FunctionType else None


def _public_fields(value: object) -> dict[str, Any]:
    try:
        return {
            name: item for name, item in object.__getattribute__(value, "__dict__").items() if name[:1] != "_"
        }
    except AttributeError:
        return {}
