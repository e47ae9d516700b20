"""Identify an await by what it awaits and what is around it, never by its line.

Sleepers store labels, so the texts and digests that are made here must not change.
"""

import ast
import copy
import functools
import hashlib
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from hibernate.frames.scopes import walk_scope

_PIECE_BYTES = 255  # A snapshot would move a longer one to a chunk of its own, which each wake has to read.


class Enclosure(NamedTuple):
    """A block around an await."""

    kind: str
    header: str  # A digest of its condition, its iterable or the like.
    choice: int  # Blocks that share a number other than 0 are branches, of which only one runs.
    arm: int  # This tells those branches apart.


class Label(NamedTuple):
    """The identity of one await.

    Code is kept as digests. Only the callee is kept as text, so that it can be looked up after a rename.
    """

    callee: str
    subjects: tuple[str, ...]  # A leading string, or the names of signals.
    arguments: str
    target: str  # What its statement assigns to.
    follows: str  # The statement before its own.
    blocks: tuple[Enclosure, ...]

    def excludes(self, other: "Label") -> bool:
        """Tell whether the two awaits are in branches of which only one runs."""
        pairs = zip(self.blocks, other.blocks, strict=False)
        return any(one.choice and one.choice == two.choice and one.arm != two.arm for one, two in pairs)


class Outline(NamedTuple):
    """The labels and block headers of a function, which a sleeper stores to find its await again."""

    labels: tuple[Label, ...]
    # Digests of all its blocks' headers, even those with no await, and of what its loops unpack.
    headers: tuple[str, ...]

    def unpackings(self, block: Enclosure) -> set[str]:
        """Return digests of the targets, such as `key, value`, of the loops over this block's iterable."""
        prefix = f"{block.header}>"
        return {one.removeprefix(prefix) for one in self.headers if one.startswith(prefix)}

    def pack(self) -> tuple[bytes, ...]:
        return in_pieces(zlib.compress(json.dumps(self, separators=(",", ":")).encode()))

    @classmethod
    @functools.lru_cache(256)
    def unpack(cls, pieces: tuple[bytes, ...]) -> Self:
        rows, headers = json.loads(zlib.decompress(b"".join(pieces)))
        labels = (
            Label._make((callee, tuple(subjects), *digests, tuple(map(Enclosure._make, blocks))))
            for callee, subjects, *digests, blocks in rows
        )
        return cls(tuple(labels), tuple(headers))


def in_pieces(data: bytes) -> tuple[bytes, ...]:
    """Split bytes into pieces that are short enough to stay inside a snapshot."""
    return tuple(data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))


def source_text(node: ast.AST) -> str:
    """Return a node's source, with hidden loop variables under the names that the user gave them."""
    return re.sub(r"(?<=\w)@\d+(\.cell_contents)?", "", ast.unparse(node))


def stable_text(node: ast.AST) -> str:
    """Return a node's source, with f-strings and lambdas spelt the same on every version of Python."""
    if any(isinstance(part, ast.JoinedStr) for part in ast.walk(node)):
        node = _WithoutFStrings().visit(copy.deepcopy(node))
    return source_text(node).replace("lambda :", "lambda:")


class _WithoutFStrings(ast.NodeTransformer):
    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = [self.visit(part) for part in node.values if getattr(part, "value", None) != ""]
        return ast.Call(ast.Name("f"), parts, [])

    def visit_Interpolation(self, node: ast.expr) -> ast.expr:
        """Leave a template's field alone, as it has its own text and its format must stay an f-string."""
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        parts = [node.value, ast.Constant(node.conversion), node.format_spec]
        return ast.List([self.visit(part) for part in parts if part])


def digest(*nodes: ast.AST | None) -> str:
    """Return a short hash of the nodes' source, or an empty string if there are none."""
    text = "\n".join(stable_text(node) for node in nodes if node)
    return text and hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def call_parts(node: ast.expr) -> tuple[str, tuple[str, ...], str]:
    """Return the `callee`, `subjects` and `arguments` of the label for an awaited expression."""
    if not isinstance(node, ast.Call):
        return stable_text(node), (), ""
    callee = stable_text(node.func)
    if callee.rpartition(".")[2] in ("receive", "receive_any"):
        names = node.args if callee.endswith("_any") else node.args[:1]
        subjects = [*names, *(keyword.value for keyword in node.keywords if keyword.arg == "name")]
    else:
        subjects = [first for first in node.args[:1] if isinstance(getattr(first, "value", None), str)]
    return callee, tuple(map(digest, subjects)), digest(*node.args, *node.keywords)


def header_of(node: ast.AST) -> ast.AST | None:
    """Return a block's condition, iterable, manager, exception type or pattern."""
    match node:
        case ast.If() | ast.While() | ast.IfExp():
            return node.test
        case ast.For() | ast.AsyncFor() | ast.comprehension():
            return node.iter
        case ast.withitem():
            return node.context_expr
        case ast.ExceptHandler():
            return node.type
        case ast.match_case():
            return node.pattern
    return None


def headers_in(body: list[ast.stmt]) -> tuple[str, ...]:
    """Return the `Outline.headers` of a function's body."""

    def headers(node: Any) -> Iterator[str]:
        yield digest(header_of(node))
        yield from map(digest, node.ifs if isinstance(node, ast.comprehension) else ())
        is_loop = isinstance(node, ast.For | ast.AsyncFor | ast.comprehension)
        if is_loop and isinstance(node.target, ast.Tuple | ast.List):
            yield f"{digest(node.iter)}>{digest(*node.target.elts)}"

    return tuple(sorted(one for node in walk_scope(body) for one in headers(node) if one))


def surroundings(before: ast.stmt | None, node: ast.stmt) -> tuple[str, str]:
    """Return the `target` and `follows` of the labels for the awaits in `node`."""
    is_block = hasattr(before, "body") or isinstance(before, ast.Match)
    follows = type(before).__name__ if is_block else digest(before)
    return digest(*node.targets) if isinstance(node, ast.Assign) else "", follows
