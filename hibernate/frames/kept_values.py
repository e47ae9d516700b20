"""Pass each new value that may outlive an await through `Frame.made`, which adopts a generator.

A generator cannot be saved once it has begun, so it has to be replaced where it is made.
"""

import ast
from typing import Any

from hibernate.frames.draft import FRAME, expression
from hibernate.frames.scopes import awaits, walk_scope

# These use up a generator at once, which is quicker if it stays as it is.
_CONSUMERS = {
    *("all", "any", "dict", "frozenset", "list", "max", "min", "next", "set", "sorted", "sum", "tuple"),
    *("Counter", "deque", "extend", "join", "update", "writelines"),
}


def mark_kept_values(body: list[ast.stmt]) -> None:
    """Change a lowered body in place."""
    for node in list(walk_scope(body)):
        match node:
            case ast.Expr(ast.Call() as call) | ast.Await(ast.Call() as call):
                _mark_arguments(call)
            case ast.Assign(value=value) | ast.NamedExpr(value=value) | ast.Return(ast.expr() as value):
                node.value = _marked(value)


def _marked(node: Any) -> Any:
    match node:
        case ast.Call():
            _mark_arguments(node)
            return expression("F.made(V)", node, V=node) if _may_give_generator(node) else node
        case ast.GeneratorExp(generators=[loop]) if _is_simple(node):
            step = expression(
                "lambda item: V", node, V=ast.copy_location(ast.ListComp(node.elt, [loop]), node)
            )
            source, loop.iter = _marked(loop.iter), expression("[I]", node, I="@item")
            step.args.args[0].arg = "@item"  # type: ignore[attr-defined]
            return expression("F.generate(F.made(F.iter(I)), S)", node, I=source, S=step)
        case ast.Tuple() | ast.List():
            node.elts = list(map(_marked, node.elts))
        case ast.Dict() | ast.BoolOp():
            node.values = list(map(_marked, node.values))
        case ast.IfExp():
            node.body, node.orelse = _marked(node.body), _marked(node.orelse)
        case ast.ListComp():
            node.elt = _marked(node.elt)
        case ast.DictComp():
            node.value = _marked(node.value)
    return node


def _mark_arguments(call: ast.Call) -> None:
    if _name_of(call.func) in _CONSUMERS:
        return
    # Only what is sure to keep an iterator gets a generator expression in the slower form.
    keeps = _name_of(call.func) in ("iter", "enumerate", "zip", "map", "filter")
    call.args = [
        one if isinstance(one, ast.GeneratorExp) and not keeps else _marked(one) for one in call.args
    ]
    for keyword in call.keywords:
        keyword.value = (
            keyword.value if isinstance(keyword.value, ast.GeneratorExp) else _marked(keyword.value)
        )


def _may_give_generator(call: ast.Call) -> bool:
    is_frames = isinstance(call.func, ast.Attribute) and getattr(call.func.value, "id", "") == FRAME
    return not is_frames or _name_of(call.func) in ("iter", "aiter")


def _name_of(callee: ast.expr) -> str:
    return callee.attr if isinstance(callee, ast.Attribute) else getattr(callee, "id", "")


def _is_simple(node: ast.GeneratorExp) -> bool:
    """Tell whether a generator expression means the same with each item worked out in a lambda."""
    loop = node.generators[0]
    has_walrus = any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))
    return not (has_walrus or loop.is_async or awaits(node.elt, *loop.ifs))
