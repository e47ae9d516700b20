"""Turn a `return`, `break` or `continue` that waits for a `finally` into data, so that it can be saved."""

import ast
from typing import Any

from hibernate.frames.draft import Draft, template
from hibernate.frames.scopes import walk_scope

Jump = ast.Return | ast.Break | ast.Continue
_CODES: dict[type, tuple[int, str]] = {
    ast.Return: (1, "return R"),
    ast.Break: (2, "break"),
    ast.Continue: (3, "continue"),
}


def jumps_in_finally(node: ast.AST) -> bool:
    """Tell whether a `finally` under this node has a `return`, `break` or `continue` in it."""
    return any(
        isinstance(inner, Jump)
        for block in walk_scope([node])
        for inner in walk_scope(getattr(block, "finalbody", []))
    )


class PendingJump(ast.NodeTransformer):
    """Records each jump out of a block, and makes that jump again when the clean-up is done.

    In the templates, `W` holds the kind of jump and `R` the value to return.
    """

    def __init__(self, draft: Draft, at: ast.stmt) -> None:
        self._at = at
        self._names = {"W": draft.hide("control", "jump"), "R": draft.hide("value", "return value")}
        self._seen: set[tuple[int, str]] = set()
        self._loops = 0

    def record_jumps(self, block: list[ast.stmt]) -> list[ast.stmt]:
        """Return the block with each jump out of it recorded before it is made."""
        holder = ast.Module(block, [])
        self.generic_visit(holder)
        return holder.body

    def clear(self) -> list[ast.stmt]:
        """Return statements that forget the recorded jump."""
        return template("W = R = None", self._at, **self._names) if self._seen else []

    def repeat(self) -> list[ast.stmt]:
        """Return statements that make the recorded jump."""
        code = "\n".join(f"if W == {number}: {jump}" for number, jump in sorted(self._seen))
        return template(code, self._at, **self._names)

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.expr():
                return node
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loops += 1
                node.body = self.record_jumps(node.body)
                self._loops -= 1
                node.orelse = self.record_jumps(node.orelse)
                return node
            case ast.Break() | ast.Continue() if self._loops:
                return node
            case ast.Return() | ast.Break() | ast.Continue():
                number, jump = _CODES[type(node)]
                self._seen.add((number, jump))
                value = getattr(node, "value", None) or ast.copy_location(ast.Constant(None), node)
                return template(f"R = V\nW = {number}\n{jump}", node, V=value, **self._names)
        return self.generic_visit(node)
