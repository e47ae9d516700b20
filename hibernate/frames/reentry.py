"""Add the guards that let a lowered function be entered at any await.

Awaits are numbered from 1 in the order of the text. While the frame's `seek` is one of those numbers,
plain statements are skipped and each block takes the branch that holds it. Reaching it sets `seek` to 0.
"""

import ast
import itertools
from typing import Any

from hibernate.frames.draft import Draft, expression, template
from hibernate.frames.expressions import Block
from hibernate.frames.scopes import awaits, walk_scope


class Guards:
    """Rewrites lowered blocks for re-entry, and collects their awaits in `numbered`."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.numbered: list[ast.stmt] = []

    def guard(self, block: Block) -> Block:
        """Return the block with each statement under a test that skips it during a seek."""
        out: Block = []
        for suspends, run in itertools.groupby(block, self._suspends):
            if suspends:
                for node in run:
                    self._enterable(node)
                    out += template("if F.seek <= LAST: BODY", node, LAST=len(self.numbered), BODY=[node])
            else:
                plain = list(run)
                out += template("if not F.seek: BODY", plain[0], BODY=plain)
        return out

    def _suspends(self, node: ast.stmt) -> bool:
        return awaits(node) and any(inner in self._draft.found for inner in walk_scope([node]))

    def _count(self, node: ast.stmt) -> int:
        return sum(inner in self._draft.found for inner in walk_scope([node]))

    def _enterable(self, node: ast.stmt) -> None:
        """Change a statement that has an await in it, so that a seek is led to that await."""
        match node:
            case ast.Assign(value=ast.Await(awaitable)):
                self.numbered.append(node)
                code = "F.back(await (F.resume() if F.seek else F.call(N, A)))"
                node.value = expression(code, node.value, N=len(self.numbered), A=awaitable)
            case ast.If() | ast.While():
                node.body = self.guard(node.body)
                code = "F.seek <= LAST if F.seek else T"
                node.test = expression(code, node.test, LAST=len(self.numbered), T=node.test)
                node.orelse = self.guard(node.orelse)
            case ast.With([ast.withitem(ast.Call() as managing)]):
                first = len(self.numbered) + 1
                node.body = self.guard(node.body)
                managing.args += [ast.Constant(first), ast.Constant(len(self.numbered))]
            case ast.Try() | ast.TryStar():
                self._try(node)

    def _try(self, node: Any) -> None:
        # A handler or a `finally` is entered by raising its exception again, so that `raise`,
        # `sys.exception()` and chaining work inside it as they did.
        raise_again: Block = []
        block = {"START": len(self.numbered) + 1, "END": len(self.numbered) + self._count(node)}
        body = self.guard(node.body)
        for handler in node.handlers:
            first = len(self.numbered) + 1
            handler.body = self.guard(handler.body)
            span = {"FIRST": first, "LAST": len(self.numbered)}
            if first <= len(self.numbered):
                raise_again += template(
                    "if FIRST <= F.seek <= LAST: F.reraise(E)", node, E=handler.name, **span
                )
            wanted = handler.type or expression("F.BaseException", handler)
            code = "F.catches(FIRST, LAST) if F.seek or F.leaves_open(START, END) else T"
            handler.type = expression(code, wanted, T=wanted, **span, **block)
        node.orelse = self.guard(node.orelse)
        if pending := self._draft.pending_error.get(node):
            code = "if F.seek > LAST and P is not None: F.reraise(P)"
            raise_again += template(code, node, LAST=len(self.numbered), P=pending)
        if node.finalbody:
            final, on_drop = self.guard(node.finalbody), self._draft.on_drop.get(node, [])
            code = "if F.leaves_open(START, END): DROP\nelse: FINAL"
            node.finalbody = template(code, final[0], DROP=on_drop, FINAL=final, **block)
        node.body = raise_again + body
