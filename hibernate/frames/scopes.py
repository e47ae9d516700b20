"""Apply Python's scoping rules to syntax trees."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def parameters(function: Function) -> list[str]:
    args = function.args
    every = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [arg.arg for arg in every if arg]


def body_of(node: Function | ast.ClassDef) -> list[Any]:
    """Return a definition's body as a list, even if it is a lambda."""
    return node.body if isinstance(node.body, list) else [node.body]


def header(node: Function | ast.ClassDef) -> list[ast.AST]:
    """Return the parts of a definition that run in the scope around it."""
    body = body_of(node)
    return [child for child in ast.iter_child_nodes(node) if child not in body]


def walk_scope(nodes: Iterable[ast.AST], *, generators: bool = False) -> Iterator[ast.AST]:
    """Yield every node that runs in the same function as `nodes`, in no particular order.

    With `generators`, the insides of generator expressions count too.
    """
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Function | ast.ClassDef):
            pending += header(node)
        elif isinstance(node, ast.GeneratorExp) and not generators:
            pending.append(node.generators[0].iter)
        else:
            pending += ast.iter_child_nodes(node)


def awaits(*nodes: ast.AST) -> bool:
    """Tell whether running `nodes` may suspend the function that holds them."""
    return any(
        isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith)
        or (isinstance(node, ast.comprehension) and node.is_async)
        for node in walk_scope(nodes)
    )


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    """Return the names in the `global` or the `nonlocal` statements of this scope."""
    return {name for node in walk_scope(nodes) if isinstance(node, kind) for name in node.names}


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that `nodes` bind in their own scope."""
    every = list(walk_scope(nodes, generators=True))
    private = {
        name for node in every if isinstance(node, ast.comprehension) for name in ast.walk(node.target)
    }
    names: set[str | None] = set()
    for node in every:
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()) if node not in private:
                names.add(node.id)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
            case ast.MatchMapping():
                names.add(node.rest)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
    return {name for name in names if name}


def local_names(function: Function) -> set[str]:
    body = body_of(function)
    outer = declared(body, ast.Global) | declared(body, ast.Nonlocal)
    return {*parameters(function), *bound_names(body)} - outer


def loop_variables(node: Comprehension) -> set[str]:
    return bound_names(generator.target for generator in node.generators)


def outer_names(node: ast.AST) -> Iterator[ast.Name]:
    """Yield the names under `node` that refer to a variable of the scope that `node` is in."""
    if isinstance(node, ast.Name):
        yield node
        return
    own: set[str] = set()
    outside: list[ast.AST] = []
    if isinstance(node, Function):
        own = local_names(node)
        outside = header(node)
    elif isinstance(node, Comprehension):
        own = loop_variables(node)
        outside = [node.generators[0].iter]
    unshadowed = {name for part in outside for name in ast.walk(part)}
    for child in ast.iter_child_nodes(node):
        yield from (name for name in outer_names(child) if name.id not in own or name in unshadowed)
