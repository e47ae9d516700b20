"""Write out a run's inputs as text that is the same in every process, and say where two such differ."""

import dataclasses
import difflib
import functools
import json
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from types import FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from hibernate.api.registry import inside_agent
from hibernate.api.tools import Tool, unbound
from hibernate.capture.factory_variables import MADE_BY_AGENT, factory_variables
from hibernate.contrib._contexts import fields_of
from hibernate.frames import Resumable
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.lazy import Lazy
from hibernate.snapshot.module_index import index, is_modules_object
from hibernate.snapshot.module_links import definition_types
from hibernate.snapshot.module_parts import compares_by_value, contents_of, is_users, nature_of
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.redaction_policy import swap_for
from hibernate.snapshot.sentinels import find_home

Texts = dict[str, str]  # By path, such as "deps.customer".

# For a framework's agent or tool that no module holds: the parts of it that are inputs.
parts_of_definitions: dict[type, Callable[[Any], Mapping[str, object]]] = {}

_PRINTED = (int, float, type(None), Decimal, uuid.UUID, date, time)
_UNCHANGING = (None, "holder", "frozen")
_DEEPEST = 60
_MOST_VISITS = 8  # To one object. More than one, since the journal may give copies for aliases.
_MOST_KEPT = 16_000  # Characters of one input. Of the rest, such as a long history's start, a digest is kept.


def as_texts(inputs: Mapping[str, object], shared: Shared) -> Texts:
    """Return the text of each leaf of the inputs, by its path. `shared` has the resources."""
    walk = _Walk(inputs, shared)
    texts: Texts = {}
    for name, value in inputs.items():
        leaves = [] if value is None else list(walk.leaves(value, name, _DEEPEST))
        start, size = len(leaves), 0
        while start and size < _MOST_KEPT:
            start -= 1
            size += sum(map(len, leaves[start]))
        texts |= {f"{name} (its earlier part)": fingerprint(leaves[:start], {})} if start else {}
        texts |= leaves[start:]
    return texts


def note_where_made(kind: Any) -> None:
    """Have each instance of a framework's class record whether an agent made it.

    The mark is an attribute, so copies have it too and `capture.factory_variables` can read it.
    """
    initialise = kind.__init__

    @functools.wraps(initialise)
    def init(self: object, *args: Any, **kwargs: Any) -> None:
        vars(self)[MADE_BY_AGENT] = inside_agent.get()
        initialise(self, *args, **kwargs)

    kind.__init__ = init


def is_modules_definition(value: object) -> bool:
    """Tell whether a framework's agent or tool belongs to the process, and not to one hibernate agent."""
    is_made_outside = getattr(value, "__dict__", {}).get(MADE_BY_AGENT) is False
    return is_made_outside or is_modules_object(value) or find_home(value) is not None


def differences(old: Texts, new: Texts) -> dict[str, list[int]]:
    """Return the paths that differ, each with the numbers of the old words that do, or -1 for all."""
    found = {}
    for path in old | new:
        if old.get(path) != new.get(path):
            in_both = path in old and path in new
            found[path] = (_changed_words(old[path].split(), new[path].split()) if in_both else []) or [-1]
    return found


def _changed_words(old: list[str], new: list[str]) -> list[int]:
    if len(old) == len(new):
        return [number for number, word in enumerate(old) if word != new[number]]
    edits = (edit for edit in difflib.SequenceMatcher(None, old, new).get_opcodes() if edit[0] != "equal")
    return [number for _, start, end, _, _ in edits for number in range(start, max(end, start + 1))]


class _Walk:
    """One walk over a run's inputs, which yields their leaves as text."""

    def __init__(self, inputs: object, shared: Shared) -> None:
        self._resources = {id(value): name.rstrip() for name, value in shared.items()}
        self._swap = swap_for(inputs, shared)
        self._opens_state = True
        self._visits, self._kept = Counter[int](), list[object]()

    def leaves(self, value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
        value = self._swap.comparable(value) if self._swap else value
        if (text := self._as_leaf(value)) is not None:
            yield path, text
            return
        self._kept.append(value)  # So that its id goes to no other object.
        self._visits[id(value)] += 1
        if self._visits[id(value)] > _MOST_VISITS:
            yield path, "<met before>"
        elif not depth:
            yield path, fingerprint(value, {})
        else:
            yield f"{path} (its class)", type(value).__name__
            for step, part in self._parts(value, depth - 1):
                yield from self.leaves(part, path + step, depth - 1)

    def _as_leaf(self, value: Any) -> str | None:
        """Return the text of a value that is a leaf, or None if it has parts."""
        kind: Any = type(value)
        if kind is str:
            return str(value)
        if isinstance(value, Enum):
            return f"{kind.__name__} {value.name}"
        if isinstance(value, _PRINTED):
            return f"{kind.__name__} {value}"
        if id(value) in self._resources:
            return f"resource {self._resources[id(value)]}"
        if issubclass(kind, type) or (kind is FunctionType and is_top_level(value)):
            return str(value.__qualname__)
        if issubclass(kind, Tool | Resumable) and unbound(value).entry.holds(unbound(value)):
            return str(value.__qualname__)
        if nature_of(kind) == "object" and is_modules_object(value):
            return "".join(index.objects[id(value)].places[0][2:])
        if isinstance(value, tuple(definition_types)):
            return home[1] if (home := find_home(value)) else None
        is_value = compares_by_value(kind) and not (_is_opened(value) or callable(value))
        return fingerprint(value, {}) if is_value or issubclass(kind, Lazy) else None

    def _parts(self, value: Any, depth: int) -> Iterator[tuple[str, object]]:
        """Yield each part of a value with the step that leads to it.

        A library's object that compares by identity, such as a client, has no parts.
        """
        if isinstance(value, tuple(definition_types)):
            # A factory may have made one for each customer, but its functions' state is the process's.
            self._opens_state, outer = not is_modules_definition(value), self._opens_state
            known = (parts for kind, parts in parts_of_definitions.items() if isinstance(value, kind))
            yield from ((f".{name}", part) for parts in known for name, part in parts(value).items())
            self._opens_state = outer
        elif type(value) in (FunctionType, MethodType, functools.partial) or isinstance(
            value, Tool | Resumable
        ):
            parts = _closed_over(value)
            yield from (one for one in parts if self._opens_state or nature_of(type(one[1])) in _UNCHANGING)
        elif isinstance(value, dict | MappingProxyType):
            items = ((f"[{self._as_key(key, depth)}]", part) for key, part in value.items())
            yield from sorted(items, key=lambda item: item[0])
        elif isinstance(value, Set):
            yield "", " ".join(sorted(self._as_key(item, depth) for item in value))
        elif isinstance(value, list | tuple | deque):
            yield from ((f"[{number}]", item) for number, item in enumerate(value))
        elif _is_opened(value):
            fields = dict(fields_of(value))
            if isinstance(value, BaseModel):
                fields |= {**(value.model_extra or {}), **(value.__pydantic_private__ or {})}
            yield from ((f".{name}", fields[name]) for name in sorted(fields))

    def _as_key(self, value: object, depth: int) -> str:
        texts = [text for _, text in self.leaves(value, "", depth)]
        return json.dumps(texts[0], ensure_ascii=False) if len(texts) == 1 else fingerprint(texts, {})


def _is_opened(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, dict | MappingProxyType | list | tuple | deque | Set | BaseModel | SimpleNamespace):
        return True
    return dataclasses.is_dataclass(kind) or (is_users(kind) and nature_of(kind) == "object")


def _closed_over(function: Any) -> Iterator[tuple[str, object]]:
    if type(function) is functools.partial:
        yield from ((".func", function.func), (".args", function.args), (".keywords", function.keywords))
    elif type(function) is MethodType:
        yield from ((".self", function.__self__), (".method", function.__func__))
    elif type(function) is not FunctionType:
        yield ".function", function.__wrapped__
    else:
        yield from ((".name", function.__name__), (".defaults", function.__defaults__))
        yield ".keywords", function.__kwdefaults__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in factory_variables.get():
                yield from ((f".{name}", value) for value in contents_of(cell))
