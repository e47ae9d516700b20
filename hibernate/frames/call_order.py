"""List the calls and statements of one function in the order in which they run."""

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from hibernate.frames.actions import header_parts
from hibernate.frames.draft import Span, span_of
from hibernate.frames.program import Site
from hibernate.frames.scopes import walk_scope

_SCHEDULERS = ("create_task", "ensure_future", "gather", "shield", "wait_for")


class Use(NamedTuple):
    """A call in the source, and how it is awaited."""

    call: ast.Call
    is_awaited: bool = False
    is_scheduled: bool = False  # It is given to `gather` or the like, which awaits it.


class Statement(NamedTuple):
    """A simple statement, or the first line of a block."""

    node: ast.stmt


Event = Use | Statement
_Part = ast.AST | Event | None  # None marks the place of the sleeper's await.


def events_in(body: Sequence[ast.AST]) -> list[Event]:
    """Return the calls and statements of a body, in the order in which they run."""
    return [event for event in _in_order(body, None, ()) if event]


def events_around(
    body: Sequence[ast.AST], site: Site, flags: Collection[str]
) -> tuple[list[Event], list[Event]]:
    """Return the events before an await, and those after it.

    Branches that exclude the await are left out, and so are statements that use a local named in `flags`.
    """
    events = _in_order(body, site, flags)
    return list(iter(lambda: next(events, None), None)), [event for event in events if event]


def awaited_call(body: Sequence[ast.AST], site: Site) -> ast.Call | None:
    """Return the call that is awaited at a site, or None if something else is awaited."""
    awaited = (
        node.value for node in walk_scope(body) if isinstance(node, ast.Await) and span_of(node) == site.span
    )
    return next((node for node in awaited if isinstance(node, ast.Call)), None)


def is_deferred(value: ast.expr) -> bool:
    """Tell whether a value is a lambda or a partial, which runs only where it is called."""
    match value:
        case ast.Lambda() | ast.Call(ast.Name("partial") | ast.Attribute(attr="partial")):
            return True
    return False


def _in_order(body: Sequence[ast.AST], site: Site | None, flags: Collection[str]) -> Iterator[Event | None]:
    """Yield the events in order, with None at the site. It does not recurse, as a tree may be very deep."""
    pending: list[_Part] = [*reversed(body)]
    scheduled: set[ast.expr] = set()
    while pending:
        part = pending.pop()
        if not isinstance(part, ast.AST):
            yield (
                part._replace(is_scheduled=True) if isinstance(part, Use) and part.call in scheduled else part
            )
            continue
        if isinstance(part, ast.stmt) and not (site and span_of(part).holds(site.span)):
            if flags and _uses_any(part, flags):
                continue
            if _does_something(part):
                pending.append(Statement(part))
        scheduled.update(_scheduled_by(part))
        pending += reversed(_parts(part, site))


def plain_call(node: ast.stmt) -> ast.Call | None:
    """Return the call that makes up a whole statement, looking through `await to_thread(...)`."""
    match node:
        case ast.Expr(ast.Call() as call):
            return call
        case ast.Expr(
            ast.Await(ast.Call(ast.Name("to_thread") | ast.Attribute(attr="to_thread"), [function, *rest]))
        ):
            return ast.Call(function, rest, [])
    return None


def _does_something(node: ast.stmt) -> bool:
    """Tell whether a statement is an event itself, apart from any call that it awaits."""
    match node:
        case ast.Expr() if plain_call(node):
            return True
        case ast.Expr(ast.Constant() | ast.Await(ast.Call())) | ast.AnnAssign(value=None) | ast.Return(None):
            return False
        case ast.Assign([ast.Name()], value) if is_deferred(value):
            return False
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Expr() | ast.Delete():
            return True
        case ast.Assert() | ast.Raise() | ast.Return():
            return True
    return any(not isinstance(part, ast.Constant) for part in header_parts(node))


def _uses_any(node: ast.stmt, names: Collection[str]) -> bool:
    """Tell whether a statement uses one of the names. In a block, only the first line counts."""
    parts = header_parts(node) if hasattr(node, "body") or isinstance(node, ast.Match) else [node]
    return any(isinstance(one, ast.Name) and one.id in names for one in walk_scope(parts))


def _scheduled_by(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions that a node gives to `gather`, `create_task` or the like."""
    match node.value if isinstance(node, ast.Await) else node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments) if name in _SCHEDULERS:
            for argument in arguments[: None if name == "gather" else 1]:
                items = argument.value if isinstance(argument, ast.Starred) else argument
                yield from getattr(items, "elts", [getattr(items, "elt", items)])


def _parts(node: ast.AST, site: Site | None) -> Sequence[_Part]:
    """Return the nodes and events that make up a node, in the order in which they run."""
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
    excluded = _other_branches(node, site.span) if site else set()
    return [child for child in ast.iter_child_nodes(node) if child not in excluded]


def _is_exit(site: Site) -> bool:
    """Tell whether a site is the await that leaves an `async with`."""
    return site.awaited.startswith("exit ")


def _method_call(owner: ast.expr, name: str) -> ast.Call:
    return ast.Call(ast.Attribute(owner, name, ast.Load()), [], [])


def _outermost_awaits(node: ast.expr) -> Iterable[ast.Await]:
    """Return the outermost awaits in the arguments of the sleeper's await, which are sure to have run."""
    inner = [one for one in walk_scope(ast.iter_child_nodes(node)) if isinstance(one, ast.Await)]
    return (one for one in inner if sum(span_of(other).holds(span_of(one)) for other in inner) == 1)


def _other_branches(node: ast.AST, span: Span) -> set[ast.AST]:
    """Return the code in the branches of a node that cannot run together with the code at `span`."""
    branches = _branches(node)
    others = [branch for branch in branches if not any(span_of(one).holds(span) for one in branch)]
    return {one for branch in others for one in branch} if len(others) < len(branches) else set()


def _branches(node: ast.AST) -> Sequence[Sequence[ast.stmt | ast.expr]]:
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
