"""Write a comprehension that awaits as plain loops."""

import ast
from typing import Any, cast

from hibernate.frames.draft import Draft, expression, template
from hibernate.frames.scopes import bound_names, loop_variables, outer_names


def as_loops(node: ast.ListComp | ast.SetComp | ast.DictComp, result: str, draft: Draft) -> list[ast.stmt]:
    """Return statements that leave the comprehension's value in the hidden local `result`."""
    setup = _hide_variables(node, draft)
    if isinstance(node, ast.DictComp):
        key, item = draft.hide("value", node.key), draft.hide("value", "item")
        empty = "R = {}"
        body = template("K = A\nV = B\nR[K] = V", node, R=result, K=key, V=item, A=node.key, B=node.value)
    else:
        empty, add = ("R = []", "append") if isinstance(node, ast.ListComp) else ("R = {*()}", "add")
        body = template(f"V = A\nR.{add}(V)", node, R=result, V=draft.hide("value", "item"), A=node.elt)
    for generator in reversed(node.generators):
        for test in reversed(generator.ifs):
            body = template("if T: BODY", test, T=test, BODY=body)
        loop = "async for X in I: BODY" if generator.is_async else "for X in I: BODY"
        body = template(loop, generator.iter, X=generator.target, I=generator.iter, BODY=body)
    return [*setup, *template(empty, node, R=result), *body]


def _hide_variables(node: ast.ListComp | ast.SetComp | ast.DictComp, draft: Draft) -> list[ast.stmt]:
    """Rename the loop variables, which belong to the comprehension and not to the function."""
    hidden = {name: draft.hide("value", name, hint=name) for name in sorted(loop_variables(node))}
    outside = set(ast.walk(node.generators[0].iter))
    uses = {
        use
        for child in ast.iter_child_nodes(node)
        for use in outer_names(child)
        if use.id in hidden and use not in outside
    }
    # Each run of a comprehension has variables of its own, and a closure can tell. So a captured
    # variable lives in a new cell each run, which is handed to the closure when that is made.
    closures = [part for part in ast.walk(node) if isinstance(part, ast.Lambda | ast.GeneratorExp)]
    captures = {part: {use.id for use in outer_names(part) if use in uses} for part in closures}
    in_cells = sorted({name for names in captures.values() for name in names})

    class Rename(ast.NodeTransformer):
        def visit(self, part: ast.AST) -> Any:
            if isinstance(part, ast.Name) and part in uses:
                code = "V.cell_contents" if part.id in in_cells else "V"
                renamed: Any = expression(code, part, V=hidden[part.id])
                renamed.ctx = part.ctx
                return renamed
            self.generic_visit(part)
            if not isinstance(part, ast.Lambda | ast.GeneratorExp) or not captures[part]:
                return part
            if isinstance(part, ast.GeneratorExp) and bound_names([part]):
                draft.refuse(
                    part, "`:=` in a generator inside a comprehension that awaits", "Use a for loop."
                )
            return _with_own_cells(part, [hidden[name] for name in sorted(captures[part])])

    Rename().generic_visit(node)
    return [
        statement for name in in_cells for statement in template("V = F.new_cell()", node, V=hidden[name])
    ]


def _with_own_cells(closure: ast.Lambda | ast.GeneratorExp, cells: list[str]) -> ast.expr:
    """Wrap a closure as `(lambda cell: closure)(cell)`, so that it keeps the cells of this run.

    What the closure evaluates at once, such as its defaults, stays outside the wrapper, since it may await.
    """
    arguments = {name: expression("V", closure, V=name) for name in cells}

    def outside(part: Any) -> Any:
        name = f"@argument{len(arguments)}"
        arguments[name] = part
        return expression("V", part, V=name)

    if isinstance(closure, ast.GeneratorExp):
        closure.generators[0].iter = outside(closure.generators[0].iter)
    else:
        closure.args.defaults = [outside(part) for part in closure.args.defaults]
        closure.args.kw_defaults = [part and outside(part) for part in closure.args.kw_defaults]
    call: Any = expression("(lambda: C)()", closure, C=closure)
    call.func.args.args, call.args = [ast.arg(name) for name in arguments], list(arguments.values())
    return cast(ast.expr, call)
