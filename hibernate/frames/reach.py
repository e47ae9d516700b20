"""Find the calls that may be made before an await and after it, with the helpers written out.

It reads source and follows global names, `self` and nested functions. It runs none of the user's code.
"""

import ast
import contextlib
import functools
import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, NamedTuple

from hibernate.frames.draft import Span, span_of
from hibernate.frames.function import Resumable
from hibernate.frames.function_like import FunctionLike
from hibernate.frames.labels import call_parts
from hibernate.frames.scopes import local_names, parameters
from hibernate.frames.source import definition_of

_Def = ast.FunctionDef | ast.AsyncFunctionDef


class Call(NamedTuple):
    function: object
    node: ast.Call

    @property
    def digests(self) -> tuple[tuple[str, ...], str]:
        """Of its leading string, if any, and of all its arguments."""
        _, subjects, arguments = call_parts(self.node)
        return subjects[:1], arguments


def calls_around(function: Resumable[..., Any], number: int) -> tuple[list[Call], list[Call]]:
    """Before the await with this number, and after it."""
    node, span = function.program.node, function.program.sites[number - 1].span
    scope = _Scope.of(function, node)
    before: list[Call] = []
    after: list[Call] = []
    for call in _calls(node.body, span):
        # By where it ends, since `pay(await ask())` pays last.
        if not span.holds(span_of(call)):
            (after if span_of(call).end > span.end else before).extend(scope.written_out(call, {node}))
    return before, after


@dataclass(frozen=True)
class _Scope:
    namespace: dict[str, Any]
    own: dict[str, object]  # What its locals are known to be, or None.

    @classmethod
    def of(cls, function: Any, node: _Def) -> "_Scope":
        code = function.__code__
        scope = cls(function.__globals__, dict.fromkeys(code.co_freevars))
        owner = scope.find(code.co_qualname.rpartition(".")[0])
        inner = scope.inside(node)
        if parameters(node)[:1] == ["self"]:
            inner.own["self"] = owner
        return inner

    def inside(self, node: _Def) -> "_Scope":
        nested = {one.name: one for one in _walk(node.body, None) if isinstance(one, _Def)}
        return replace(self, own={**self.own, **dict.fromkeys(local_names(node)), **nested})

    def find(self, path: str) -> Any:
        root, *attributes = path.split(".")
        found: Any = self.own[root] if root in self.own else self.namespace.get(root)
        try:
            found = functools.reduce(inspect.getattr_static, attributes, found)
        except AttributeError:
            return None
        return found.__func__ if type(found) in (staticmethod, classmethod) else found

    def written_out(self, call: ast.Call, seen: set[_Def]) -> Iterator[Call]:
        found = self.find(ast.unparse(call.func))
        node = self._body_of(found)
        if node is None:
            yield Call(found, call)
        elif node not in seen:
            seen.add(node)
            scope = self.inside(node) if found is node else _Scope.of(found, node)
            for inner in _calls(node.body, None):
                yield from scope.written_out(inner, seen)

    def _body_of(self, found: Any) -> _Def | None:
        if issubclass(type(found), ast.AST):
            return found if isinstance(found, _Def) else None
        if issubclass(type(found), Resumable):
            node: _Def = found.program.node
            return node
        is_plain = type(found) is FunctionType and inspect.iscoroutinefunction(found)
        if is_plain and self._is_ours(found.__globals__):
            with contextlib.suppress(SyntaxError, ValueError):  # A deploy may be writing the file.
                definition = definition_of(found.__code__, found.__globals__)
                return definition.node if definition else None
        return None

    def _is_ours(self, namespace: dict[str, Any]) -> bool:
        """Of this package, or with tools at hand. Reading libraries would take long and find none."""
        package, other = (str(one.get("__name__")).partition(".")[0] for one in (self.namespace, namespace))
        return package == other or any(issubclass(type(one), FunctionLike) for one in [*namespace.values()])


def _calls(body: Iterable[ast.AST], span: Span | None) -> Iterator[ast.Call]:
    return (node for node in _walk(body, span) if isinstance(node, ast.Call))


def _walk(nodes: Iterable[ast.AST], span: Span | None) -> Iterator[ast.AST]:
    """Leaves out the bodies of definitions, and the branches that cannot run together with `span`."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _Def | ast.ClassDef):
            excluded = _other_arms(node, span) if span else set()
            pending += (child for child in ast.iter_child_nodes(node) if child not in excluded)


def _other_arms(node: ast.AST, span: Span) -> set[ast.AST]:
    arms = _arms(node)
    others = [arm for arm in arms if not any(span_of(one).holds(span) for one in arm)]
    return {one for arm in others for one in arm} if len(others) < len(arms) else set()


def _arms(node: ast.AST) -> Sequence[Sequence[ast.stmt | ast.expr]]:
    match node:
        case ast.If():
            return node.body, node.orelse
        case ast.IfExp():
            return [node.body], [node.orelse]
        case ast.Try():
            return [*(handler.body for handler in node.handlers), node.orelse]
        case ast.Match():
            return [case.body for case in node.cases]
    return ()
