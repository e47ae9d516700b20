"""Lower statements to a core in which each await is a statement of its own.

Around an await there are then only `if`, `while`, `try` and `with`, and everything that those blocks
need (iterators, context managers, the exception being handled) is in a hidden local.
"""

import ast
import copy
from typing import Any

from hibernate.frames.draft import Draft, expression, template
from hibernate.frames.expressions import Block, Lifter
from hibernate.frames.jumps import PendingJump, jumps_in_finally
from hibernate.frames.labels import call_parts, digest, source_text, surroundings
from hibernate.frames.references import Reference
from hibernate.frames.scopes import awaits, header

# In the templates, F is the frame and I the iterator. G is true while a loop is to go on. X is true once an
# exception has exited the manager. E is the exception that was caught, and P the one that is in flight.
_FOR = """
while F.advance(I):
    BODY
else:
    ORELSE
"""
_ASYNC_FOR = """
while G:
    try:
        NEXT
    except F.StopAsyncIteration:
        G = False
        continue
    BODY
else:
    ORELSE
"""
_AWAITING_WHILE = """
while G:
    BEFORE
    if not T:
        G = False
        continue
    BODY
else:
    ORELSE
"""
_ASYNC_WITH = """
X = False
CLEAR
try:
    BODY
except F.BaseException as E:
    X = True
    FAILED_EXIT
    if not SUPPRESS:
        raise
else:
    CLEAR_AGAIN
finally:
    if not X:
        EXIT
        REPEAT
"""
_FINALLY = """
P = None
CLEAR
try:
    try:
        BODY
    except F.BaseException as E:
        P = E
        CLEAR_FAILED
        raise
    else:
        CLEAR_DONE
finally:
    P  # Re-entering here reads it, so it must count as needed all through the body.
    FINAL
    REPEAT
"""


_Naming = tuple[str, str, str]


def _naming(node: ast.expr) -> _Naming:
    """Return the text, callee and arguments that label the awaits of an `async for` or `async with`."""
    callee, _, arguments = call_parts(node)
    return source_text(node), callee, arguments


class Lowerer:
    """Rewrites statements so that each await in them is a statement of its own."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._lifter = Lifter(draft, self.lower)

    def lower(self, block: Block) -> Block:
        """Return the lowered form of a block. Its nodes are changed in place."""
        out: Block = []
        outer = self._draft.surroundings
        # These are worked out first, since lowering changes the statements.
        around = {
            node: surroundings(before, node)
            for before, node in zip([None, *block], block, strict=False)
            if awaits(node)
        }
        for node in block:
            # A jump in a `finally` can cancel another jump, so it is lowered even with no await in it.
            if node in around or jumps_in_finally(node):
                self._draft.surroundings = around.get(node, outer)
                self._statement(node, out)
            else:
                out.append(node)
        self._draft.surroundings = outer
        return out

    def _inside(self, kind: str, block: Block, *held: str, header: str = "", choice: int = 0) -> Block:
        with self._draft.inside(kind, *held, header=header, choice=choice):
            return self.lower(block)

    def _statement(self, node: ast.stmt, out: Block) -> None:
        lift = self._lifter.lift
        match node:
            case ast.If():
                self._if(node, out, self._draft.new_choice(), digest(node.test))
            case ast.While():
                self._while(node, out)
            case ast.For():
                self._for(node, out)
            case ast.AsyncFor():
                self._async_for(node, out)
            case ast.With() | ast.AsyncWith():
                self._with(node, out)
            case ast.Try() | ast.TryStar():
                self._try(node, out)
            case ast.Match():
                out += self._cases(self._lifter.keep(node.subject, out), node.cases, self._draft.new_choice())
            case ast.Assign() if not awaits(*node.targets):
                node.value = lift(node.value, out)
                out.append(node)
            case ast.Assign():
                value = self._lifter.keep(node.value, out)
                for target in node.targets:
                    self._assign(target, value, out)
            case ast.AugAssign():
                self._augment(node, out)
            case ast.Delete():
                self._delete(node.targets, out)
            case ast.Assert():
                test, node.test = node.test, expression("False", node.test)
                check: Block = []
                fail: Block = []
                test = lift(test, check)
                node.msg = node.msg and lift(node.msg, fail)
                if __debug__:
                    out += [*check, *template("if not T: FAIL", node, T=test, FAIL=[*fail, node])]
            case _:
                self._lifter.lift_operands(node, out)
                is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
                if is_definition and awaits(*header(node)):  # type: ignore[arg-type]
                    self._draft.refuse(node, "an await in an annotation", "Assign it to a variable first.")
                out.append(node)

    def _if(self, node: ast.If, out: Block, choice: int, first_header: str) -> None:
        """Lower an `if`. Each `elif` is one more branch, so adding one changes no later await's label."""
        header = digest(node.test)
        node.test = self._lifter.lift(node.test, out)
        node.body = self._inside("if", node.body, header=header, choice=choice)
        match node.orelse:
            case [ast.If() as rest] if awaits(rest):
                node.orelse = []
                self._if(rest, node.orelse, choice, first_header)
            case _:
                node.orelse = self._inside("else", node.orelse, header=first_header, choice=choice)
        out.append(node)

    def _assign(self, target: ast.expr, value: ast.expr, out: Block) -> None:
        if not (isinstance(target, ast.Tuple | ast.List) and awaits(target)):
            self._lifter.lift_operands(target, out)
            out += template("T = V", target, T=target, V=value)
            return
        # Python unpacks everything before it evaluates the first target.
        inner = [part.value if isinstance(part, ast.Starred) else part for part in target.elts]
        names = {f"N{index}": self._draft.hide("value", part) for index, part in enumerate(inner)}
        stars = ["*" * isinstance(part, ast.Starred) for part in target.elts]
        pattern = ", ".join(star + name for star, name in zip(stars, names, strict=True))
        out += template(f"[{pattern}] = V", target, V=value, **names)
        for part, name in zip(inner, names.values(), strict=True):
            self._assign(part, expression("N", part, N=name), out)

    def _delete(self, targets: list[ast.expr], out: Block) -> None:
        for target in targets:
            if isinstance(target, ast.Tuple | ast.List):
                self._delete(target.elts, out)
            else:
                self._lifter.lift_operands(target, out)
                out += template("del T", target, T=target)

    def _augment(self, node: ast.AugAssign, out: Block) -> None:
        target, reference, source = node.target, Reference.parse(node.target), copy.deepcopy(node.target)
        if not isinstance(target, ast.Name):
            target.value = self._lifter.keep(target.value, out)
        if isinstance(target, ast.Subscript):
            target.slice = self._lifter.keep(target.slice, out)
        loaded = ast.copy_location(type(target)(**{**dict(ast.iter_fields(target)), "ctx": ast.Load()}), node)
        total = self._draft.hide("value", source, reference)
        out += template("N = V", node, N=total, V=loaded)
        node.value = self._lifter.lift(node.value, out)
        node.target = ast.copy_location(ast.Name(total, ast.Store()), target)
        out += [node, *template("T = N", node, T=target, N=total)]

    def _bound(
        self, kind: str, header: str, target: ast.expr | None, value: str, body: Block, *held: str
    ) -> Block:
        """Return statements that bind a block's target, followed by its lowered body."""
        out: Block = []
        with self._draft.inside(kind, *held, header=header):
            if target:
                self._assign(target, expression("V", target, V=value), out)
            return out + self.lower(body)

    def _while(self, node: ast.While, out: Block) -> None:
        before: Block = []
        header = digest(node.test)
        with self._draft.inside("while", header=header):
            node.test = self._lifter.lift(node.test, before)
        node.body, node.orelse = (
            self._inside("while", node.body, header=header),
            self._inside("else", node.orelse),
        )
        if not before:
            out.append(node)
            return
        parts: dict[str, Any] = {"BEFORE": before, "T": node.test, "BODY": node.body, "ORELSE": node.orelse}
        out += template("G = True" + _AWAITING_WHILE, node, G=self._draft.hide("control", "while"), **parts)

    def _for(self, node: ast.For, out: Block) -> None:
        header = digest(node.iter)
        iterator, item = self._draft.hide("iterator", node.iter), self._draft.hide("value", "item")
        out += template("I = F.iter(V)", node.iter, I=iterator, V=self._lifter.lift(node.iter, out))
        body = template("V = F.take()", node.iter, V=item) + self._bound(
            "for", header, node.target, item, node.body
        )
        loop = template(_FOR, node.iter, I=iterator, BODY=body, ORELSE=self._inside("else", node.orelse))
        out.append(self._releasing(iterator, loop, node.iter))

    def _async_for(self, node: ast.AsyncFor, out: Block) -> None:
        header, naming = digest(node.iter), _naming(node.iter)
        iterator, going = self._draft.hide("iterator", node.iter), self._draft.hide("control", "async for")
        iterable = self._lifter.lift(node.iter, out)
        out += template("I = F.aiter(V)\nG = True", node.iter, I=iterator, V=iterable, G=going)
        step, item = self._protocol_await("F.anext(I)", node.iter, "next of", naming, I=iterator)
        body = self._bound("for", header, node.target, item, node.body)
        orelse = self._inside("else", node.orelse)
        loop = template(_ASYNC_FOR, node.iter, G=going, NEXT=step, BODY=body, ORELSE=orelse)
        out.append(self._releasing(iterator, loop, node.iter))

    def _releasing(self, iterator: str, loop: Block, at: ast.expr) -> ast.stmt:
        """Wrap a loop so that leaving it lets go of its iterator, which is when a generator cleans up."""
        (block,) = template("try: LOOP\nfinally: I = None", at, LOOP=loop, I=iterator)
        self._draft.on_drop[block] = template("I = None", at, I=iterator)
        return block

    def _protocol_await(
        self, code: str, at: ast.expr, step: str, naming: _Naming, **parts: str
    ) -> tuple[Block, str]:
        """Return an await that `async for` or `async with` makes, and the local that gets its result."""
        text, callee, arguments = naming
        awaitable = expression(code, at, **parts)
        statement, result = self._draft.suspend(
            awaitable, at, f"{step} {text}", (f"{step} {callee}", (), arguments)
        )
        return [statement], result

    def _with(self, node: ast.With | ast.AsyncWith, out: Block) -> None:
        item, *others = node.items
        body = [ast.copy_location(type(node)(others, node.body), node)] if others else node.body
        at, header, naming = item.context_expr, digest(item.context_expr), _naming(item.context_expr)
        manager = self._draft.hide("manager", at)
        out += template("M = V", at, M=manager, V=self._lifter.lift(at, out))
        if isinstance(node, ast.With):
            value = self._draft.hide("value", "entered")
            inner = self._bound("with", header, item.optional_vars, value, list(body), manager)
            out += template("with F.managing(M) as V: BODY", at, M=manager, V=value, BODY=inner)
            return
        enter, value = self._protocol_await("F.aenter(M)", at, "enter", naming, M=manager)
        jump = PendingJump(self._draft, node)
        inner = jump.record_jumps(self._bound("async with", header, item.optional_vars, value, list(body)))
        error = self._draft.hide("exception", "the exception being handled")
        names = {"M": manager, "E": error, "X": self._draft.hide("control", "async with")}
        with self._draft.inside("except", error):
            failed_exit, suppress = self._protocol_await("F.aexit(M, E)", at, "exit", naming, **names)
        normal_exit, _ = self._protocol_await("F.aexit(M, None)", at, "exit", naming, **names)
        blocks = {"CLEAR": jump.clear(), "CLEAR_AGAIN": jump.clear(), "REPEAT": jump.repeat(), "BODY": inner}
        blocks |= {"FAILED_EXIT": failed_exit, "EXIT": normal_exit}
        out += enter + template(_ASYNC_WITH, at, SUPPRESS=suppress, **names, **blocks)
        self._draft.on_drop[out[-1]] = template("if not X: await F.abandon(M)", at, **names)

    def _try(self, node: ast.Try | ast.TryStar, out: Block) -> None:
        node.body = self._inside("try", node.body)
        choice = self._draft.new_choice()
        for handler in node.handlers:
            if handler.type and awaits(handler.type):
                self._draft.refuse(handler, "an await in an except clause", "Await before the try.")
            # What is left of an exception group cannot be saved, so awaits under `except*` stay foreign.
            if isinstance(node, ast.Try):
                self._handler(handler, choice)
            else:  # Or the frame would seem to be at the await that raised.
                handler.body[:0] = template("F.awaited = None", handler.body[0])
        node.orelse = self._inside("else", node.orelse)
        final, node.finalbody = node.finalbody, []
        protected: Block = [node] if node.handlers else node.body
        if not final:
            out.append(node)
        elif not awaits(*final) and not jumps_in_finally(ast.Try([], [], [], final)):
            out += template("try: BODY\nfinally: FINAL", node, BODY=protected, FINAL=final)
        else:
            jump = PendingJump(self._draft, node)
            pending = self._draft.hide("exception", "the exception being raised")
            blocks = {"BODY": jump.record_jumps(protected), "FINAL": self._inside("finally", final, pending)}
            blocks |= {name: jump.clear() for name in ("CLEAR", "CLEAR_FAILED", "CLEAR_DONE")}
            caught = self._draft.hide("exception", "caught")
            out += template(_FINALLY, node, P=pending, E=caught, REPEAT=jump.repeat(), **blocks)
            self._draft.pending_error[out[-1]] = pending

    def _handler(self, handler: ast.ExceptHandler, choice: int) -> None:
        """Lower an `except` clause, and keep its exception in a hidden local if the clause awaits."""
        if not awaits(*handler.body):
            handler.body = self.lower(handler.body)
            return
        error = self._draft.hide("exception", "the exception being handled")
        handler.body = self._inside("except", handler.body, error, header=digest(handler.type), choice=choice)
        if handler.name:
            code = "N = E\ntry: BODY\nfinally:\n N = None\n del N"
            handler.body = template(code, handler.type or handler, N=handler.name, E=error, BODY=handler.body)
        handler.name = error

    def _cases(self, subject: ast.expr, cases: list[ast.match_case], choice: int) -> Block:
        """Lower cases to a chain of `if` statements, since a `match` cannot be entered at a case."""
        if not cases:
            return []
        case, hit = cases[0], self._draft.hide("control", "match")
        at = case.pattern
        out = template("H = False\nmatch S:\n case _: H = True", at, H=hit, S=subject)
        test: Any = out[-1]
        test.cases[0].pattern = case.pattern
        if case.guard:
            guard = template("H = True if G else False", at, H=hit, G=case.guard)
            out += template("if H: GUARD", at, H=hit, GUARD=self._inside("case", guard, header=digest(at)))
        body = self._inside("case", case.body, header=digest(at), choice=choice)
        return out + template(
            "if H: BODY\nelse: REST", at, H=hit, BODY=body, REST=self._cases(subject, cases[1:], choice)
        )
