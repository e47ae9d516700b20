"""Know each object of the user's modules by where it was once its module had been imported.

Every process makes the same objects in the same places, so a place names an object in all of them. What is
put in a global later differs between processes, and has no place here. Each module is walked only once.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from hibernate.snapshot.module_labels import label_of
from hibernate.snapshot.module_parts import (
    Nature,
    Parts,
    forget_natures,
    is_nameless,
    is_users_module,
    nature_of,
    parts_of,
)
from hibernate.snapshot.modules import stable_name, users_packages

# A module's name, whether it was the script, then steps: `.name`, `[` and a key's label, or `#` and an
# item's label. A position in a list says nothing, since a deploy may add an item before it.
Place = list[Any]

_MOST_PARENTS = _MOST_PLACES = 8
_NO_PARTS = Parts({}, [], [])


class Node:
    """One object, with what it held when its module was indexed."""

    parts = _NO_PARTS
    rank = 0  # Of a module: those that it imports come before it.

    def __init__(self, value: Any, nature: Nature, is_sure: bool) -> None:
        """Note an object. `is_sure` says that no agent can have put it there since the import."""
        self.value, self.nature, self.is_sure = value, nature, is_sure
        self.parents: list[tuple[Node, int]] = []  # Each with this object's number among its children.

    @property
    def children(self) -> list[Any]:
        attributes, keys, items = self.parts
        return [*attributes.values(), *items, *keys] if attributes or keys else items

    @functools.cached_property
    def label(self) -> str:
        """A digest of what the object held when it was indexed."""
        return label_of(self.value, _indexed_parts)

    @property
    def has_changed(self) -> bool:
        return label_of(self.value, parts_of) != self.label

    @functools.cached_property
    def steps(self) -> dict[str, Any]:
        """Its children in order, each under the step that leads to it."""
        attributes, keys, items = self.parts
        steps = {f".{name}": part for name, part in attributes.items()}
        for mark, known_by, parts in (("[", keys, items), ("#", keys or items, keys or items))[not keys :]:
            seen: dict[str, int] = {}
            for one, part in zip(known_by, parts, strict=True):
                label = label_of(one, _indexed_parts)
                seen[label] = seen.get(label, -1) + 1
                steps[f"{mark}{label}{seen[label] or ''}"] = part
        return steps

    @functools.cached_property
    def _step_names(self) -> list[str]:
        return list(self.steps)

    @functools.cached_property
    def above(self) -> frozenset[int]:
        """The ids of the objects that hold it, and of those on the nearest way up from it."""
        first = self.parents[0][0].above if self.parents else frozenset()
        return first.union(id(parent.value) for parent, _ in self.parents)

    @functools.cached_property
    def places(self) -> list[Place]:
        """The places that lead to it.

        The first is where it was defined, as far as the order of imports and assignments tells.
        """
        found: list[tuple[tuple[int, int], Place]] = []
        queue: list[tuple[Node, Place]] = [(self, [])]
        seen = {self}
        for node, steps in queue:
            for parent, number in node.parents:
                path = [parent._step_names[number], *steps]
                if type(parent.value) is ModuleType:
                    name = parent.value.__name__
                    found.append(((parent.rank, number), [stable_name(name), name == "__main__", *path]))
                elif parent not in seen:
                    seen.add(parent)
                    queue.append((parent, path))
        return [place for _, place in sorted(found)[:_MOST_PLACES]]

    def holds(self, child: object, number: int, held: dict["Node", set[int]]) -> bool:
        """Tell whether the object still holds this child. `held` caches the children of each node."""
        value, (attributes, keys, items) = self.value, self.parts
        with contextlib.suppress(LookupError):
            if type(value) is ModuleType:
                return vars(value)[self._step_names[number][1:]] is child
            if type(value) is list and value[number] is child:
                return True
            if type(value) is dict and number < len(keys) and value[keys[number]] is child:
                return True
        if self not in held:
            attributes, keys, items = parts_of(value)
            held[self] = set(map(id, (*attributes.values(), *keys, *items)))
        return id(child) in held[self]

    def is_in_place(self, held: dict["Node", set[int]]) -> bool:
        """Tell whether a module still leads to it. An item that an agent has taken out is the agent's."""
        queue = [self]
        for node in queue:
            for parent, number in node.parents:
                if parent not in queue and parent.holds(node.value, number, held):
                    if not parent.parents:
                        return sys.modules.get(parent.value.__name__) is parent.value
                    queue.append(parent)
        return False


class Index:
    """The objects of the user's modules in this process."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}  # By id, which each reserves by keeping its object.
        self.objects: dict[int, Node] = {}  # Those of them that are saved by their place.
        self.variables: list[ContextVar[Any]] = []
        self.arrays: list[Any] = []
        self.has_iterators = False
        self._modules: dict[str, object] = {}  # All that have been looked at, the libraries' too.
        self._version: object = None
        self._lock = threading.RLock()

    def refresh(self, *, is_sure: bool = False) -> None:
        """Index any new module.

        `is_sure` says that the caller is not an agent's code, which may have imported a module and changed
        it.
        """
        if self._version == (version := _imports_version()):
            return
        with self._lock:
            for name, module in sys.modules.copy().items():
                if self._modules.get(name) is module:
                    continue
                if is_users_module(module) and id(module) not in self.nodes:
                    if getattr(vars(module).get("__spec__"), "_initializing", False):
                        version = None
                        continue
                    self._add_module(module, is_sure)
                self._modules[name] = module
            self._version = version

    def look_again(self) -> None:
        """Make the next refresh consider every module again, as a package has turned out to be the user's."""
        self._modules, self._version = {}, None

    def at(self, module: ModuleType, steps: list[str]) -> Node | None:
        """Return the node of the object that these steps lead to from the module, if it is saved by place."""
        node = self.nodes.get(id(module))
        for step in steps:
            node = node and self.nodes.get(id(node.steps.get(step)))
        return node and self.objects.get(id(node.value))

    def _add_module(self, module: ModuleType, is_sure: bool) -> None:
        root = self.nodes[id(module)] = Node(module, "holder", is_sure)
        root.rank, queue = len(self.nodes), [root]
        for node in queue:
            with contextlib.suppress(RuntimeError):  # Another thread is changing it.
                node.parts = parts_of(node.value)
            queue += self._add_children(node)
        for node in queue[1:]:
            if node.nature != "holder" or is_nameless(node.value):
                self._add_object(node)

    def _add_children(self, parent: Node) -> Iterator[Node]:
        for number, child in enumerate(parent.children):
            if nature := nature_of(type(child)):
                if (node := self.nodes.get(id(child))) is None:
                    yield (node := self.nodes.setdefault(id(child), Node(child, nature, parent.is_sure)))
                if len(node.parents) < _MOST_PARENTS:
                    node.parents.append((parent, number))

    def _add_object(self, node: Node) -> None:
        kind = type(node.value)
        if kind is ContextVar and _is_ours(node.value):
            return
        self.objects[id(node.value)] = node
        if kind is ContextVar:
            self.variables.append(node.value)
        elif node.nature == "object":
            self.has_iterators |= is_iterator(node.value)
            if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
                self.arrays.append(node.value)


index = Index()


def note_users_package(module: str) -> None:
    """Treat the package of a module that defines an agent as the user's, even if it is installed."""
    if (package := module.partition(".")[0]) not in users_packages and package != "hibernate":
        users_packages.add(package)
        forget_natures()
        index.look_again()


def is_modules_object(value: object) -> bool:
    """Tell whether importing one of the user's modules made it, and that module still holds it."""
    return (node := index.objects.get(id(value))) is not None and node.is_in_place({})


def is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__") or hasattr(type(value), "__anext__")


def _indexed_parts(value: object) -> Parts:
    """Return what the object held when it was indexed."""
    return node.parts if (node := index.nodes.get(id(value))) else _NO_PARTS


def _imports_version() -> object:
    """Return a value that changes whenever a module is imported."""
    try:
        return len(sys.modules), next(reversed(sys.modules.values()))
    except RuntimeError:  # Another thread is importing.
        return object()


def _is_ours(variable: object) -> bool:
    """Tell whether a context variable is one of hibernate's own."""
    modules = (module for name, module in sys.modules.copy().items() if name.startswith("hibernate."))
    return any(id(variable) in map(id, list(vars(module).values())) for module in modules)
