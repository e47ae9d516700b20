"""The state that the rewriting passes share, and the templates from which they make code."""

import ast
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, NoReturn

from hibernate.errors import NotResumable
from hibernate.frames.labels import Enclosure, Label, source_text, stable_text
from hibernate.frames.references import Reference

# Hidden names hold an "@", so that no name in the user's code can clash with them.
FRAME = "@frame"

Role = Literal["value", "iterator", "manager", "exception", "control"]


@dataclass(frozen=True)
class Hidden:
    """A description of a local that the rewrite has added."""

    role: Role
    text: str  # The user's expression that it came from.
    key: str  # This identifies it in edited code.
    reference: Reference | None = None


class Span(NamedTuple):
    """Where a node is in the source, as lines and columns."""

    start: tuple[int, int]
    end: tuple[int, int]

    def holds(self, other: "Span") -> bool:
        """Tell whether the other span lies within this one."""
        return self.start <= other.start and other.end <= self.end


def span_of(node: ast.expr | ast.stmt) -> Span:
    return Span((node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0))


@dataclass(frozen=True)
class FoundAwait:
    """An await that has been made a statement of its own."""

    label: Label
    awaited: str
    span: Span
    held: frozenset[str]  # Hidden locals that re-entering the blocks around it will read.


@dataclass
class Draft:
    """A function that is being rewritten, with the hidden locals and awaits found so far."""

    qualname: str
    filename: str
    shadowed: set[str]  # Names that do not mean a built-in here.
    hidden: dict[str, Hidden] = field(default_factory=dict)
    found: dict[ast.stmt, FoundAwait] = field(default_factory=dict)
    # For each `try` whose `finally` awaits, the hidden local that has the exception in flight.
    pending_error: dict[ast.stmt, str] = field(default_factory=dict)
    # For each `try`, the code that runs instead of its `finally` when the frame is dropped.
    on_drop: dict[ast.stmt, list[ast.stmt]] = field(default_factory=dict)
    surroundings: tuple[str, str] = ("", "")  # The `target` and `follows` of the statement being lowered.
    _blocks: list[tuple[Enclosure, tuple[str, ...]]] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def hide(
        self, role: Role, source: ast.AST | str, reference: Reference | None = None, *, hint: str = ""
    ) -> str:
        """Add a hidden local that holds the value of `source`, and return its name."""
        name = f"{hint}@{len(self.hidden)}"
        text, key = (
            (source, source) if isinstance(source, str) else (source_text(source), stable_text(source))
        )
        # A loop goes on with its saved iterator even if the expression that made it was edited.
        self.hidden[name] = Hidden(
            role, text, role if role in ("iterator", "manager") else f"{role} {key}", reference
        )
        return name

    def new_choice(self) -> int:
        """Return a new number for a set of branches of which only one runs."""
        return next(self._numbers)

    @contextmanager
    def inside(self, kind: str, *held: str, header: str = "", choice: int = 0) -> Iterator[None]:
        """Mark the awaits found meanwhile as inside a block, whose re-entry needs the locals in `held`."""
        self._blocks.append((Enclosure(kind, header, choice, choice and next(self._numbers)), held))
        yield
        self._blocks.pop()

    def suspend(
        self, awaitable: ast.expr, at: ast.expr, awaited: str, parts: tuple[str, tuple[str, ...], str]
    ) -> tuple[ast.stmt, str]:
        """Return an await as a statement of its own, and the hidden local that gets its result."""
        callee, subjects, _ = parts
        result = self.hide("value", f"await {callee}")
        self.hidden[result] = replace(self.hidden[result], key=f"value await {callee}{list(subjects[:1])}")
        (statement,) = template("R = await A", at, R=result, A=awaitable)
        label = Label(*parts, *self.surroundings, tuple(block for block, _ in self._blocks))
        held = frozenset(name for _, names in self._blocks for name in names)
        self.found[statement] = FoundAwait(label, awaited, span_of(at), held)
        return statement, result

    def refuse(self, node: ast.AST, what: str, remedy: str) -> NoReturn:
        """Raise `NotResumable` for a construct that cannot be rewritten."""
        where = f"{self.filename}:{getattr(node, 'lineno', 0)}"
        raise NotResumable(f"`{self.qualname}` cannot be made resumable: {what} at {where}. {remedy}")


def template(code: str, at: ast.AST, **parts: Any) -> list[ast.stmt]:
    """Parse `code`, placed at the node `at`, with each name in `parts` replaced.

    A part is a variable's name, a number, an expression or a list of statements. `F` is the frame.
    """
    parts["F"] = FRAME

    class Fill(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> Any:
            part = parts.get(getattr(node.value, "id", ""))
            if isinstance(part, list):
                return part or ast.copy_location(ast.Pass(), node)
            return self.generic_visit(node)

        def visit_Name(self, node: ast.Name) -> Any:
            part = parts[node.id]
            if isinstance(part, str):
                return ast.copy_location(ast.Name(part, node.ctx), node)
            return ast.copy_location(ast.Constant(part), node) if isinstance(part, int) else part

        def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
            node.name = node.name and parts[node.name]
            return self.generic_visit(node)

    tree = ast.parse(code)
    for node in ast.walk(tree):
        ast.copy_location(node, at)
        if isinstance(at, ast.stmt) and hasattr(node, "lineno"):
            # A traceback would otherwise quote the whole block.
            vars(node).update(end_lineno=at.lineno, end_col_offset=at.col_offset)
    Fill().visit(tree)
    return tree.body


def expression(code: str, at: ast.AST, **parts: Any) -> ast.expr:
    """Fill in a template that is one expression, and return that expression."""
    (statement,) = template(code, at, **parts)
    assert isinstance(statement, ast.Expr)
    return statement.value
