"""The calls that one function makes itself, in the order in which they run."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hibernate.frames.draft import Span, span_of
from hibernate.frames.program import Site
from hibernate.frames.scopes import walk_scope


class Use(NamedTuple):
    call: ast.Call
    is_awaited: bool = False


_Part = ast.AST | Use | None  # None is the sleeper's await.


def uses_in(body: Sequence[ast.AST]) -> list[Use]:
    return [use for use in _in_order(body, None) if use]


def uses_around(body: Sequence[ast.AST], site: Site) -> tuple[list[Use], list[Use]]:
    """Before this await and after it, less the branches that cannot run together with it."""
    uses = _in_order(body, site)
    return list(iter(lambda: next(uses, None), None)), [use for use in uses if use]


def is_deferred(value: ast.expr) -> bool:
    """Whether it runs where its name is called, and not where it is given one."""
    match value:
        case ast.Lambda() | ast.Call(ast.Name("partial") | ast.Attribute(attr="partial")):
            return True
    return False


def _in_order(body: Sequence[ast.AST], site: Site | None) -> Iterator[Use | None]:
    pending: list[_Part] = [*reversed(body)]
    while pending:
        if isinstance(part := pending.pop(), ast.AST):
            pending += reversed(_parts(part, site))
        else:
            yield part


def _parts(node: ast.AST, site: Site | None) -> Sequence[_Part]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return ()
        case ast.Assign([ast.Name()], value) if is_deferred(value):
            return ()
        case ast.Assign():
            return node.value, *node.targets
        case ast.expr() if site and span_of(node) == site.span and not _is_exit(site):
            return *_outermost_awaits(node), None
        case ast.Await(ast.Call() as call):
            return *ast.iter_child_nodes(call), Use(call, is_awaited=True)
        case ast.Call():
            return *ast.iter_child_nodes(node), Use(node)
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
            return *node.generators, node.elt
        case ast.DictComp():
            return *node.generators, node.key, node.value
        case ast.AsyncWith():
            parts: list[_Part] = [*node.body]
            for manager in reversed([item.context_expr for item in node.items]):
                enter, leave = (Use(_method_call(manager, name)) for name in ("__aenter__", "__aexit__"))
                if site and span_of(manager) == site.span:
                    parts = [manager, enter, *parts, None] if _is_exit(site) else [manager, *parts, leave]
                else:
                    parts = [manager, enter, *parts, leave]
            return parts
    excluded = _other_arms(node, site.span) if site else set()
    return [child for child in ast.iter_child_nodes(node) if child not in excluded]


def _is_exit(site: Site) -> bool:
    return site.label.awaited.startswith("exit ")


def _method_call(owner: ast.expr, name: str) -> ast.Call:
    return ast.Call(ast.Attribute(owner, name, ast.Load()), [], [])


def _outermost_awaits(node: ast.expr) -> Iterable[ast.Await]:
    """In the arguments of the sleeper's await, only these are sure to have run."""
    inner = [one for one in walk_scope(ast.iter_child_nodes(node)) if isinstance(one, ast.Await)]
    return (one for one in inner if sum(span_of(other).holds(span_of(one)) for other in inner) == 1)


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
