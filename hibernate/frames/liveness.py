"""Find which locals may be read after each await. A doubtful local counts as one that may be read."""

import ast
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from hibernate.frames.scopes import Comprehension, bound_names, outer_names

Names = frozenset[str]
_NONE: Names = frozenset()


@dataclass(frozen=True)
class _Exits:
    """The names that are live at the place to which each kind of jump leads."""

    raises: Names = _NONE
    returns: Names = _NONE
    breaks: Names = _NONE
    continues: Names = _NONE


def live_after(body: list[ast.stmt], awaits: Container[ast.stmt]) -> dict[ast.stmt, Names]:
    """Return the names that may be read after each of the await statements."""
    analysis = _Analysis(awaits)
    analysis.block(body, _NONE, _Exits())
    return analysis.found


class _Analysis:
    """A backward pass. Each method takes the names live after some code, and returns those live before it."""

    def __init__(self, awaits: Container[ast.stmt]) -> None:
        self._awaits = awaits
        self._loop_tops: dict[ast.stmt, Names] = defaultdict(frozenset)
        self.found: dict[ast.stmt, Names] = defaultdict(frozenset)

    def block(self, block: list[ast.stmt], live: Names, exits: _Exits) -> Names:
        for node in reversed(block):
            if node in self._awaits:
                self.found[node] |= (live - _assigned_after_await(node)) | exits.raises
            live = self._statement(node, live, exits) | exits.raises
        return live

    def _statement(self, node: ast.stmt, live: Names, exits: _Exits) -> Names:
        match node:
            case ast.Return():
                return _before(node, exits.returns)
            case ast.Raise():
                return _before(node, exits.raises)
            case ast.Break():
                return exits.breaks
            case ast.Continue():
                return exits.continues
            case ast.If():
                return _test(
                    node.test, self.block(node.body, live, exits), self.block(node.orelse, live, exits)
                )
            case ast.While() | ast.For() | ast.AsyncFor():
                return self._loop(node, live, exits)
            case ast.With() | ast.AsyncWith():
                # A manager may swallow an exception from anywhere in its body.
                live = self.block(node.body, live, replace(exits, raises=exits.raises | live))
                for item in reversed(node.items):
                    live = _before(item, live)
                return live
            case ast.Try() | ast.TryStar():
                return self._try(node, live, exits)
            case ast.Match():
                unmatched = live
                for case in reversed(node.cases):
                    matched = self.block(case.body, live, exits)
                    matched = _test(case.guard, matched, unmatched) if case.guard else matched
                    unmatched |= _before(case.pattern, matched)
                return _before(node.subject, unmatched)
        return _before(node, live)

    def _loop(self, node: ast.While | ast.For | ast.AsyncFor, live: Names, exits: _Exits) -> Names:
        done = self.block(node.orelse, live, exits)
        # Starting from what the last visit found keeps nested loops from doubling the work at each level.
        while True:
            assumed = self._loop_tops[node]
            body = self.block(node.body, assumed, replace(exits, breaks=live, continues=assumed))
            top = (
                _test(node.test, body, done)
                if isinstance(node, ast.While)
                else _before(node.target, body) | done
            )
            if top <= assumed:
                return top if isinstance(node, ast.While) else _before(node.iter, top)
            self._loop_tops[node] |= top

    def _try(self, node: ast.Try | ast.TryStar, live: Names, exits: _Exits) -> Names:
        if node.finalbody:
            ways_out = (live, exits.raises, exits.returns, exits.breaks, exits.continues)
            before_final = {after: self.block(node.finalbody, after, exits) for after in set(ways_out)}
            live, exits = before_final[live], _Exits(*(before_final[after] for after in ways_out[1:]))
        caught = exits.raises
        for handler in reversed(node.handlers):
            after = live | caught if isinstance(node, ast.TryStar) else live
            inside = replace(exits, raises=caught) if isinstance(node, ast.TryStar) else exits
            caught |= self.block(handler.body, after, inside) - {handler.name}
            caught |= _read(handler.type) if handler.type else _NONE
        return self.block(node.body, self.block(node.orelse, live, exits), replace(exits, raises=caught))


def _test(node: ast.expr, if_true: Names, if_false: Names) -> Names:
    """Return the names that are live before a condition, given those live after each outcome."""
    match node:
        case ast.Constant():
            return if_true if node.value else if_false
        case ast.UnaryOp(op=ast.Not()):
            return _test(node.operand, if_false, if_true)
        case ast.BoolOp():
            live = _test(node.values[-1], if_true, if_false)
            for value in reversed(node.values[:-1]):
                is_and = isinstance(node.op, ast.And)
                live = _test(value, live, if_false) if is_and else _test(value, if_true, live)
            return live
    return _before(node, if_true | if_false)


def _before(node: ast.AST, live: Names) -> Names:
    return (live - _assigned(node)) | _read(node)


def _read(node: ast.AST) -> Names:
    updated = {part.target for part in ast.walk(node) if isinstance(part, ast.AugAssign)}
    return frozenset(
        name.id for name in outer_names(node) if isinstance(name.ctx, ast.Load) or name in updated
    )


def _assigned_after_await(node: ast.stmt) -> Names:
    """Return the names that take an await's result. A `:=` in its operand has run before it."""
    walruses = {part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr)}
    return _assigned(node) - walruses


def _assigned(node: ast.AST) -> Names:
    """Return the names that are sure to be bound or deleted once `node` has run."""

    def visit(part: ast.AST) -> Iterator[str]:
        if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield part.name
        elif isinstance(part, ast.Name | ast.alias | ast.pattern):
            yield from bound_names([part])
        elif isinstance(part, ast.Compare):
            yield from visit(part.left)
        elif not isinstance(part, Comprehension | ast.Lambda | ast.BoolOp | ast.IfExp | ast.Assert):
            for child in ast.iter_child_nodes(part):
                yield from visit(child)

    return frozenset(visit(node))
