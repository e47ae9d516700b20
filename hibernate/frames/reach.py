"""Count the steps that may be made before an await and after it, with the helpers written out.

It reads source and looks names up. It runs none of the user's code.
"""

import ast
import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from hibernate.frames.call_order import Use, is_deferred, uses_around, uses_in
from hibernate.frames.function import Resumable
from hibernate.frames.labels import call_parts
from hibernate.frames.saving import values_in
from hibernate.frames.scopes import Function, local_names, parameters, walk_scope
from hibernate.frames.source import helper_definition

_MOST_NESTED_HELPERS = 40
_MOST_WRAPPERS = 10

# The name of the step that calling this is. Empty if it is harmless, and None if it is not known.
StepOf = Callable[[Any], str | None]


class Call(NamedTuple):
    step: str  # From `StepOf`, or else the callee's text.
    subject: str  # A digest of its leading string,
    arguments: str  # and one of all its arguments.


def calls_around(
    function: Resumable[..., Any], number: int, known: Mapping[str, object], step_of: StepOf
) -> tuple[Counter[Call], Counter[Call]]:
    """Around the await with this number. `known` has locals, or the classes that stand for them."""
    node = function.program.node
    scope = _Scope.of(function, node, known)
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    before, after = (
        _Reader(step_of, package, function).count(uses, scope, 0)
        for uses in uses_around(node.body, function.program.sites[number - 1])
    )
    return before, after


@dataclass(frozen=True)
class _Scope:
    namespace: dict[str, Any]
    own: dict[str, object]  # What its locals are known to be, or None. A class stands for its instances.

    @classmethod
    def of(cls, function: Any, node: Function, known: Mapping[str, object]) -> "_Scope":
        names = function.__code__.co_freevars
        cells = dict(zip(names, function.__closure__ or (), strict=True))
        return cls(function.__globals__, dict.fromkeys(names) | values_in(cells)).inside(node, known)

    def inside(self, node: Function, known: Mapping[str, object]) -> "_Scope":
        names, bindings, _ = _read(node)
        scope = _Scope(self.namespace, {**self.own, **dict.fromkeys(names), **known})
        for name, value in bindings:
            if name in names and scope.own[name] is None:
                is_code = not isinstance(value, ast.expr) or is_deferred(value)
                scope.own[name] = _Nested(value, scope) if is_code else scope.find(value)
        return scope

    def find(self, node: ast.AST) -> Any:
        links = []
        while isinstance(node, ast.Attribute | ast.Call):
            links.append(node)
            node = node.value if isinstance(node, ast.Attribute) else node.func
        if not isinstance(node, ast.Name):
            return None
        found: Any = self.own[node.id] if node.id in self.own else self.namespace.get(node.id)
        for link in reversed(links):
            if isinstance(link, ast.Attribute):
                found = _attribute(found, link.attr)
            elif not issubclass(type(found), type):
                return None
        return found


class _Nested(NamedTuple):
    """A function, lambda or partial that a local names."""

    node: ast.AST
    scope: _Scope


class _Reader:
    def __init__(self, step_of: StepOf, package: str, running: object) -> None:
        self._step_of, self._package, self._running = step_of, package, running
        self._counted: dict[tuple[int, int], tuple[Counter[Call], object]] = {}  # Each reserves its id.

    def count(self, uses: Iterable[Use], scope: _Scope, depth: int) -> Counter[Call]:
        counts: Counter[Call] = Counter()
        for call, is_awaited in uses:
            found = self._follow(call, scope, depth)
            counts.update(found)
            step = self._step_of(scope.find(call.func))
            # An object may be known where it is made, and not in the helper that it is passed to.
            if is_awaited and step != "" and (found is None or _is_on_a_local(call.func, scope)):
                counts[_call(call)] += 1
            # As in `map(pay, orders)` or `retry(pay, order)`.
            for index, passed in enumerate([*call.args, *(one.value for one in call.keywords)]):
                if step is None and isinstance(passed, ast.Name | ast.Attribute):
                    later = ast.Call(passed, call.args[index + 1 :], call.keywords)
                    counts.update(self._follow(later, scope, depth))
        return counts

    def _follow(self, call: ast.Call, scope: _Scope, depth: int) -> Counter[Call] | None:
        """None if there is no telling what it does."""
        found = scope.find(call.func)
        owner = scope.find(call.func.value) if isinstance(call.func, ast.Attribute) else None
        for _ in range(_MOST_WRAPPERS):
            if (step := self._step_of(found)) is not None:
                return Counter([_call(call)._replace(step=step)] if step else [])
            if node := self._source_of(found):
                return self._written_out(found, node, owner, depth)
            if issubclass(type(found), MethodType):
                found, owner = found.__func__, found.__self__
            elif type(found) is functools.partial:
                found = found.func
            elif (found := _attribute(found, "__wrapped__")) is None:
                break
        return None

    def _source_of(self, found: Any) -> ast.AST | None:
        if type(found) is _Nested:
            return found.node
        if issubclass(type(found), Resumable):
            node: ast.AST = found.program.node
            return node
        return helper_definition(found, self._package) if type(found) is FunctionType else None

    def _written_out(self, found: Any, node: Any, owner: object, depth: int) -> Counter[Call]:
        key = id(found), id(owner)
        if key not in self._counted:
            self._counted[key] = Counter(), found  # Which is what a recursive call gets.
            if depth == _MOST_NESTED_HELPERS or found is self._running:
                return Counter()
            if isinstance(node, ast.Call):
                uses, scope = uses_in([node]), found.scope
            elif type(found) is _Nested:
                uses, scope = _read(node).uses, found.scope.inside(node, {})
            else:
                known = {name: owner for name in parameters(node)[:1] if name in ("self", "cls")}
                uses, scope = _read(node).uses, _Scope.of(found, node, known)
            self._counted[key] = self.count(uses, scope, depth + 1), found
        return self._counted[key][0]


class _Reading(NamedTuple):
    names: set[str]
    bindings: list[tuple[str, ast.AST]]  # Annotations and values, in the order of the source.
    uses: list[Use]


@functools.lru_cache(1024)
def _read(function: Function) -> _Reading:
    body = function.body if isinstance(function.body, list) else [function.body]
    bindings: list[tuple[str, Any]] = []
    for node in walk_scope([function.args, *body]):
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
    bindings.sort(key=lambda binding: (binding[1].lineno, binding[1].col_offset))
    return _Reading(local_names(function), bindings, uses_in(body))


@functools.lru_cache(4096)
def _call(node: ast.Call) -> Call:
    try:
        callee, subjects, arguments = call_parts(node)
    except RecursionError:  # As in a sum of hundreds of terms.
        return Call("...", "", "")
    return Call(callee, "".join(subjects[:1]), arguments)


def _is_on_a_local(node: ast.expr, scope: _Scope) -> bool:
    match node:
        case ast.Attribute(ast.Name(name)):
            return name in scope.own and name != "self"
    return False


def _attribute(owner: object, name: str) -> Any:
    if owner is not None:
        with contextlib.suppress(AttributeError, TypeError):  # Some classes cannot be hashed.
            found = inspect.getattr_static(owner, name)
            return found.__func__ if issubclass(type(found), staticmethod | classmethod) else found
    return None
