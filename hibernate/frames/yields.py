"""Write a generator function as an `async def`, in which each `yield` awaits a marker."""

import ast
import copy
from typing import Any

from hibernate.errors import NotResumable
from hibernate.frames.draft import expression
from hibernate.frames.scopes import walk_scope

# No variable can have these names, and with them an await's label reads like the source.
_MARKERS = {"yield ": "F.Yield", "yield from ": "F.delegate"}


def as_coroutine(node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AsyncFunctionDef:
    """Return a copy of a generator's definition, with awaits in place of its yields."""
    function = ast.copy_location(ast.AsyncFunctionDef(**dict(ast.iter_fields(copy.deepcopy(node)))), node)
    own = set(walk_scope(function.body))
    handlers = (handler for part in own if isinstance(part, ast.TryStar) for handler in part.handlers)
    if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in walk_scope(handlers)):
        raise NotResumable(f"`{node.name}` cannot be made resumable, since it yields under `except*`.")

    class Rewrite(ast.NodeTransformer):
        def visit(self, part: ast.AST) -> Any:
            self.generic_visit(part)
            if not (isinstance(part, ast.Yield | ast.YieldFrom) and part in own):
                return part
            marker = "yield " if isinstance(part, ast.Yield) else "yield from "
            value = part.value or ast.copy_location(ast.Constant(None), part)
            return expression("await M(V)", part, M=marker, V=value)

    Rewrite().generic_visit(function)
    return function


def bind_markers(body: list[ast.stmt]) -> None:
    """Make the markers refer to the frame's. Do this once the awaits have their labels."""

    class Bind(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return expression(_MARKERS[name.id], name) if name.id in _MARKERS else name

    Bind().generic_visit(ast.Module(body, []))
