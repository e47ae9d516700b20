"""Lift each await out of its expression, keeping Python's order of evaluation."""

import ast
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hibernate.frames.comprehensions import as_loops
from hibernate.frames.draft import Draft, expression, template
from hibernate.frames.labels import call_parts, source_text
from hibernate.frames.references import Reference
from hibernate.frames.scopes import awaits

Block = list[ast.stmt]


@dataclass
class Operand:
    """A place in the tree that holds an expression."""

    holder: Any
    key: str | int
    # Python unpacks an operand as soon as it is evaluated. This template does the same.
    capture: str = "V"

    @property
    def node(self) -> Any:
        return self.holder[self.key] if isinstance(self.key, int) else getattr(self.holder, self.key)

    def replace(self, node: ast.expr) -> None:
        if isinstance(self.key, int):
            self.holder[self.key] = node
        else:
            setattr(self.holder, self.key, node)


class Lifter:
    """Moves the awaits of an expression into statements that come before it.

    The methods append those statements to `out`.
    """

    def __init__(self, draft: Draft, lower: Callable[[Block], Block]) -> None:
        self._draft = draft
        self._lower = lower

    def lift(self, node: ast.expr, out: Block) -> ast.expr:
        """Return an expression with the same value as `node`, and no await in it."""
        if not awaits(node):
            return node
        match node:
            case ast.Await(ast.Call(ast.Name("anext"), [_, _], []) as call) if self._is_built_in(call):
                result = self._next_or_default(node, call, out)
            case ast.Await():
                awaited, parts = source_text(node.value), call_parts(node.value)
                statement, result = self._draft.suspend(self.lift(node.value, out), node, awaited, parts)
                out.append(statement)
            case ast.BoolOp():
                result = self._draft.hide("value", node)
                out += self._short_circuit(node, node.values, result)
            case ast.IfExp():
                result = self._draft.hide("value", node)
                choice = "if T:\n R = A\nelse:\n R = B"
                out += self._lower(template(choice, node, T=node.test, R=result, A=node.body, B=node.orelse))
            case ast.Compare() if awaits(*node.comparators[1:]):
                result = self._draft.hide("value", node)
                out += self._chain(node, self.keep(node.left, out), 0, result)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() if _loop_awaits(node):
                result = self._draft.hide(
                    "value", f"the {type(node).__name__.removesuffix('Comp').lower()} so far"
                )
                out += self._lower(as_loops(node, result, self._draft))
            case _:
                self.lift_operands(node, out)
                return node
        return expression("R", node, R=result)

    def lift_operands(self, node: ast.AST, out: Block) -> None:
        """Evaluate the operands of `node`, in order, as far as the last one that awaits."""
        every = list(_operands(node))
        last = max((index for index, operand in enumerate(every) if awaits(operand.node)), default=-1)
        for index, operand in enumerate(every[: last + 1]):
            value = operand.node
            if index == last:
                operand.replace(self.lift(value, out))
            elif operand.capture != "V":
                operand.replace(self.keep(expression(operand.capture, value, V=value), out))
            else:
                operand.replace(self.keep(value, out))
        if awaits(*ast.iter_child_nodes(node)) and not isinstance(node, ast.stmt):
            self._draft.refuse(node, "an await in this position", "Assign its result to a variable first.")

    def keep(self, node: ast.expr, out: Block) -> ast.expr:
        """Evaluate `node` now, and return an expression that gives that value later."""
        source, reference = copy.deepcopy(node) if awaits(node) else node, Reference.parse(node)
        value = self.lift(node, out)
        if isinstance(value, ast.Constant) or (isinstance(value, ast.Name) and value.id.startswith("@")):
            return value
        name = self._draft.hide("value", source, reference)
        out += template("N = V", node, N=name, V=value)
        return expression("N", node, N=name)

    def _is_built_in(self, anext: ast.Call) -> bool:
        is_unpacked = any(isinstance(argument, ast.Starred) for argument in anext.args)
        return "anext" not in self._draft.shadowed and not is_unpacked

    def _next_or_default(self, node: ast.Await, call: ast.Call, out: Block) -> str:
        """Write `await anext(iterator, default)` as a `try`, and return the local that has the result.

        The built-in would wrap `__anext__` in an object that hides its frame and cannot be saved.
        """
        awaited, parts = source_text(call), call_parts(call)
        iterator, default = (self.keep(argument, out) for argument in call.args)
        step = self._draft.hide("value", "next")
        statement, result = self._draft.suspend(expression("S", node, S=step), node, awaited, parts)
        code = "S = F.anext(I)\ntry: AWAIT\nexcept F.StopAsyncIteration: R = D"
        out += template(code, node, S=step, I=iterator, AWAIT=[statement], R=result, D=default)
        return result

    def _short_circuit(self, node: ast.BoolOp, values: list[ast.expr], result: str) -> Block:
        """Write `and` or `or` as nested `if` statements."""
        out: Block = []
        out += template("R = V", values[0], R=result, V=self.lift(values[0], out))
        if values[1:]:
            with self._draft.inside("if"):
                rest = self._short_circuit(node, values[1:], result)
            code = "if R: REST" if isinstance(node.op, ast.And) else "if not R: REST"
            out += template(code, node, R=result, REST=rest)
        return out

    def _chain(self, node: ast.Compare, left: ast.expr, index: int, result: str) -> Block:
        """Write a chained comparison, from the operator at `index` on, as nested `if` statements."""
        out: Block = []
        right = self.keep(node.comparators[index], out)
        link = ast.copy_location(ast.Compare(left, [node.ops[index]], [right]), node)
        out += template("R = V", node, R=result, V=link)
        if index + 1 < len(node.ops):
            with self._draft.inside("if"):
                rest = self._chain(node, right, index + 1, result)
            out += template("if R: REST", node, R=result, REST=rest)
        return out


def _loop_awaits(node: ast.ListComp | ast.SetComp | ast.DictComp) -> bool:
    """Tell whether a comprehension awaits anywhere but in its first iterable."""
    first, *others = node.generators
    results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    return bool(first.is_async) or awaits(first.target, *first.ifs, *others, *results)


def _operands(node: ast.AST) -> Iterator[Operand]:
    """Yield the operands of `node`, in the order in which Python evaluates them."""
    match node:
        case ast.Call():
            yield Operand(node, "func")
            # A lone *args is not unpacked until the call itself.
            yield from _items(node.args, unpack=len(node.args) > 1)
            yield from _keywords(node.keywords)
        case ast.List() | ast.Tuple() | ast.Set():
            yield from _items(node.elts)
        case ast.Dict():
            for index, key in enumerate(node.keys):
                if key:
                    yield Operand(node.keys, index)
                yield Operand(node.values, index, "V" if key else "{**V}")
        case ast.JoinedStr():
            for index, part in enumerate(node.values):
                if isinstance(part, ast.FormattedValue):
                    formatted = ast.copy_location(ast.JoinedStr([part]), node)
                    if any(awaits(later) for later in node.values[index + 1 :]):
                        node.values[index] = ast.copy_location(ast.FormattedValue(formatted, -1), node)
                    yield from _operands(node.values[index])
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            yield Operand(node.generators[0], "iter")
        case ast.NamedExpr():
            yield Operand(node, "value")
        case ast.Lambda() | ast.FunctionDef() | ast.AsyncFunctionDef():
            yield from _items(getattr(node, "decorator_list", []))
            yield from _items(node.args.defaults)
            yield from _items(node.args.kw_defaults)
        case ast.ClassDef():
            yield from _items(node.decorator_list)
            yield from _items(node.bases)
            yield from _keywords(node.keywords)
        case _:
            for name, child in ast.iter_fields(node):
                if isinstance(child, list):
                    yield from _items(child)
                elif isinstance(child, ast.expr):
                    yield from _parts(Operand(node, name))


def _items(nodes: list[Any], *, unpack: bool = True) -> Iterator[Operand]:
    for index, node in enumerate(nodes):
        if isinstance(node, ast.Starred):
            yield Operand(node, "value", "(*V,)" if unpack else "V")
        elif isinstance(node, ast.expr):
            yield from _parts(Operand(nodes, index))


def _keywords(keywords: list[ast.keyword]) -> Iterator[Operand]:
    for keyword in keywords:
        yield Operand(keyword, "value", "V" if keyword.arg else "{**V}")


def _parts(operand: Operand) -> Iterator[Operand]:
    """Yield an operand, or its parts if it is a slice or a template field, which cannot stand alone."""
    if type(operand.node).__name__ in ("Slice", "Interpolation"):
        yield from _operands(operand.node)
    else:
        yield operand
