"""Find what a call in the source refers to, by looking names up. None of the user's code runs."""

import ast
import builtins
import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hibernate.frames.call_order import is_deferred
from hibernate.frames.draft import span_of
from hibernate.frames.saving import values_in
from hibernate.frames.scopes import Function, body_of, local_names, walk_scope

_MAX_ITEMS = 256  # Only this many items of one list or dict are looked at.


@dataclass(frozen=True)
class Scope:
    """The globals and locals in which the names of one function are looked up."""

    namespace: dict[str, Any]
    own: dict[str, object]  # The value of each local, or None if unknown. A class stands for its instances.
    node: Function | None = None

    @classmethod
    def of(cls, function: Any, node: Function, known: Mapping[str, object]) -> "Scope":
        """Return the scope of a function. `known` has the values of some of its locals."""
        names = function.__code__.co_freevars
        cells = dict(zip(names, function.__closure__ or (), strict=True))
        return cls(function.__globals__, dict.fromkeys(names) | values_in(cells)).inside(node, known)

    def inside(self, node: Function, known: Mapping[str, object]) -> "Scope":
        """Return the scope of a function that is defined in this scope."""
        names, bindings, _ = variables_of(node)
        scope = Scope(self.namespace, {**self.own, **dict.fromkeys(names), **known}, node)
        for name, value in bindings:
            if name in names and scope.own[name] is None:
                is_code = not isinstance(value, ast.expr) or is_deferred(value)
                scope.own[name] = Nested(value, scope) if is_code else scope.find(value)
        return scope

    def find(self, node: ast.AST) -> Any:
        """Return what a name or a chain of attributes refers to, or None. A call of a class gives it."""
        links = []
        while isinstance(node, ast.Attribute | ast.Call):
            links.append(node)
            node = node.value if isinstance(node, ast.Attribute) else node.func
        if not isinstance(node, ast.Name):
            return None
        found: Any = self.own[node.id] if node.id in self.own else self.namespace.get(node.id)
        for link in reversed(links):
            if isinstance(link, ast.Attribute):
                found = attribute(found, link.attr)
            elif not issubclass(type(found), type):
                return None
        return found

    def find_callee(self, node: ast.expr) -> Any:
        """Return what a callee refers to, as `find` does, but know built-ins and `tool.call_sync` too."""
        match node:
            case ast.Name(name) if name not in self.own and name not in self.namespace:
                return vars(builtins).get(name)
            case ast.Attribute(tool, "call_sync"):
                return self.find(tool)
        return self.find(node)

    def owner_of(self, callee: ast.expr) -> Any:
        """Return the object whose method a callee is, or None."""
        return self.find(callee.value) if isinstance(callee, ast.Attribute) else None

    def choices(self, callee: ast.expr) -> Iterator[object]:
        """Yield what a callee may be picked from, as in `HANDLERS[kind]` or `for step in (quote, pay)`."""
        parts, names = [*ast.walk(callee)], set[str]()
        for part in parts:  # The list grows during the loop.
            if isinstance(part, ast.Name | ast.Attribute):
                yield from _with_items([self.find(part)])
            if isinstance(part, ast.Name) and part.id not in names:
                names.add(part.id)
                parts += ast.walk(value) if (value := self._last_value(part)) else ()

    def _last_value(self, variable: ast.Name) -> ast.expr | None:
        """Return the expression that was last assigned to a variable, or that its loop goes through.

        If none comes earlier, the first later one is taken, as a comprehension's loop follows its use.
        """
        if self.node is None:
            return None
        _, bindings, loops = variables_of(self.node)
        values = [
            one for name, one in (*bindings, *loops) if name == variable.id and isinstance(one, ast.expr)
        ]
        earlier = [value for value in values if value.lineno <= variable.lineno]
        return max(earlier, key=span_of) if earlier else min(values, key=span_of, default=None)


class Nested(NamedTuple):
    """A function, lambda or partial that a local names."""

    node: ast.AST
    scope: Scope


class _Variables(NamedTuple):
    names: set[str]
    bindings: list[tuple[str, ast.AST]]  # Annotations and values, in the order of the source.
    loops: list[tuple[str, ast.AST]]  # Loop variables, and what they go through.


@functools.lru_cache(1024)
def variables_of(function: Function) -> _Variables:
    """Return a function's locals, and the expressions that they are bound to."""
    bindings: list[tuple[str, Any]] = []
    loops: list[tuple[str, ast.AST]] = []
    for node in walk_scope([function.args, *body_of(function)]):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                bindings.append((name, node))
            case (
                ast.arg(name, ast.expr() as value)
                | ast.AnnAssign(ast.Name(name), value)
                | ast.Assign([ast.Name(name)], value)
                | ast.withitem(value, ast.Name(name))
            ):
                bindings.append((name, value))
            case ast.For(target, value) | ast.comprehension(target, value):
                loops += ((one.id, value) for one in ast.walk(target) if isinstance(one, ast.Name))
    bindings.sort(key=lambda binding: (binding[1].lineno, binding[1].col_offset))
    return _Variables(local_names(function), bindings, loops)


def classes_in(namespace: dict[str, Any]) -> list[type]:
    """Return the classes that a module names, or holds an instance of."""
    values = _with_items([value for name, value in [*namespace.items()] if not name.startswith("__")])
    classes: Iterator[Any] = (value if issubclass(type(value), type) else type(value) for value in values)
    return [*{id(one): one for one in classes}.values()]  # Some classes cannot be hashed.


def attribute(owner: object, name: str) -> Any:
    """Return an attribute without running a descriptor, or None if there is none."""
    if owner is not None:
        with contextlib.suppress(AttributeError, TypeError):
            found = inspect.getattr_static(owner, name)
            return found.__func__ if issubclass(type(found), staticmethod | classmethod) else found
    return None


def _with_items(values: Iterable[Any]) -> Iterator[object]:
    """Yield the values, with the items of each plain list, tuple or dict in its place."""
    for value in values:
        kind = type(value)
        if kind is dict or kind is list or kind is tuple:
            yield from [*itertools.islice(value.values() if kind is dict else value, _MAX_ITEMS)]
        else:
            yield value
