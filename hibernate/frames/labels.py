"""What an await is known by: what it awaits and what is around it, never its line."""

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
    choice: int  # Of the blocks that share one that is not 0, only one runs,
    arm: int  # and this tells them apart.


class Label(NamedTuple):
    """Code is kept as digests, but for the callee, which may be renamed."""

    callee: str
    subjects: tuple[str, ...]  # A leading string, or the names of signals.
    arguments: str
    target: str  # What its statement assigns to.
    follows: str  # The statement before its own.
    blocks: tuple[Enclosure, ...]

    def excludes(self, other: "Label") -> bool:
        pairs = zip(self.blocks, other.blocks, strict=False)
        return any(one.choice and one.choice == two.choice and one.arm != two.arm for one, two in pairs)


class Outline(NamedTuple):
    """All that a sleeper remembers of the function that saved it."""

    labels: tuple[Label, ...]
    headers: tuple[str, ...]  # Of all its blocks, also those with no await, and what its loops unpack.

    def unpackings(self, block: Enclosure) -> set[str]:
        """Digests of the targets, like `key, value`, of the loops over this block's iterable."""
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
    return tuple(data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))


def source_text(node: ast.AST) -> str:
    return re.sub(r"(?<=\w)@\d+(\.cell_contents)?", "", ast.unparse(node))


def stable_text(node: ast.AST) -> str:
    """The same on every version of Python. They spell f-strings and lambdas in different ways."""
    if any(isinstance(part, ast.JoinedStr) for part in ast.walk(node)):
        node = _WithoutFStrings().visit(copy.deepcopy(node))
    return source_text(node).replace("lambda :", "lambda:")


class _WithoutFStrings(ast.NodeTransformer):
    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = [self.visit(part) for part in node.values if getattr(part, "value", None) != ""]
        return ast.Call(ast.Name("f"), parts, [])

    def visit_Interpolation(self, node: ast.expr) -> ast.expr:
        """A template string's field has its own text, and its format has to stay an f-string."""
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        parts = [node.value, ast.Constant(node.conversion), node.format_spec]
        return ast.List([self.visit(part) for part in parts if part])


def digest(*nodes: ast.AST | None) -> str:
    text = "\n".join(stable_text(node) for node in nodes if node)
    return text and hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def call_parts(node: ast.expr) -> tuple[str, tuple[str, ...], str]:
    """A label's callee, subjects and arguments."""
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
    def headers(node: Any) -> Iterator[str]:
        yield digest(header_of(node))
        yield from map(digest, node.ifs if isinstance(node, ast.comprehension) else ())
        is_loop = isinstance(node, ast.For | ast.AsyncFor | ast.comprehension)
        if is_loop and isinstance(node.target, ast.Tuple | ast.List):
            yield f"{digest(node.iter)}>{digest(*node.target.elts)}"

    return tuple(sorted(one for node in walk_scope(body) for one in headers(node) if one))


def surroundings(before: ast.stmt | None, node: ast.stmt) -> tuple[str, str]:
    """A label's `target` and `follows`, for the awaits in `node`."""
    is_block = hasattr(before, "body") or isinstance(before, ast.Match)
    follows = type(before).__name__ if is_block else digest(before)
    return digest(*node.targets) if isinstance(node, ast.Assign) else "", follows
