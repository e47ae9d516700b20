"""One thing that code does, kept as digests: a step, another call, or a plain statement."""

import ast
import base64
import enum
import functools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from hibernate.frames.labels import call_parts, digest, source_text

_CODE_LENGTH = 3
_MOST_WORDS = 10  # Of an action's names, and as many of its constants.
_STEM = re.compile(r"([^\W\d_]{1,4})[^\W\d_]*|(\d+)")
_OWNERS = ("self", "cls")


class Kind(enum.IntEnum):
    """The numbers are stored."""

    STEP = 0  # An effect or a wait.
    LIBRARY = 1  # An awaited call of a library.
    UNKNOWN = 2  # An awaited call that could be of anything.
    HELPER = 3  # A call of the user's function, whose own actions are listed.
    STATEMENT = 4
    LOCAL = 5  # A condition, or a statement that only gives a local a new value.
    READ = 6  # A statement that only gives a local the result of a `read` tool.
    RETURN = 7

    @property
    def is_step(self) -> bool:
        return self <= Kind.UNKNOWN

    @property
    def is_statement(self) -> bool:
        return Kind.STATEMENT <= self <= Kind.READ


@dataclass(frozen=True)
class Action:
    """A word is a name or a part of a constant. Words are kept as short codes, joined."""

    kind: Kind
    name: str  # Of a step, or the callee's text. For a statement, the words for what it changes.
    subject: str = ""  # A digest of a call's leading string,
    digest: str = ""  # and one of its arguments, or of the whole statement.
    words: str = ""
    home: str = ""  # The word for the function that a statement is in.
    body: int | None = None  # Where the listing has the actions of the function that it calls.
    guesses: int | None = None  # Where it has the other calls that this one might be.
    node: ast.AST | None = field(default=None, compare=False)  # Only in today's code.

    @property
    def text(self) -> str:
        """For a message."""
        try:
            line = source_text(self.node).partition("\n")[0].removesuffix(":") if self.node else "..."
        except RecursionError:
            return "..."
        return line if len(line) <= 80 else f"{line[:77]}..."


def code_of(word: str) -> str:
    checksum = zlib.crc32(word.encode(errors="backslashreplace"))
    return base64.b64encode(checksum.to_bytes(4))[:_CODE_LENGTH].decode()


@functools.lru_cache(4096)
def split_words(codes: str) -> frozenset[str]:
    return frozenset(codes[start : start + _CODE_LENGTH] for start in range(0, len(codes), _CODE_LENGTH))


def first_word(codes: str) -> str:
    return codes[:_CODE_LENGTH]


def safe_digest(*nodes: ast.AST | None) -> str:
    try:
        return digest(*nodes)
    except RecursionError:  # As in a sum of hundreds of terms.
        return ""


@functools.lru_cache(4096)
def call_action(node: ast.Call) -> Action:
    try:
        callee, subjects, arguments = call_parts(node)
    except RecursionError:
        return Action(Kind.UNKNOWN, "...")
    words = _words_in([*node.args, *node.keywords])
    return Action(Kind.UNKNOWN, callee, "".join(subjects[:1]), arguments, words, node=node)


@functools.lru_cache(4096)
def statement_action(node: ast.stmt, home: str, called: str | None, is_local: bool) -> Action:
    """`called`: what a bare call changes. `is_local`: all that it assigns to are its function's locals."""
    shown, kind, changed = node, Kind.STATEMENT, list[str]()
    if isinstance(node, ast.AnnAssign) and node.value:  # An annotation does nothing.
        node = ast.copy_location(ast.Assign([node.target], node.value), node)
    parts: Sequence[ast.AST] = [node]
    match node:
        case ast.Assign(targets, value):
            changed = [name for target in targets for name in _changed_by(target)]
            if is_local and set(changed).isdisjoint(_names_in([value])):
                kind = Kind.LOCAL
            if isinstance(value, ast.Call):  # So that the call is known under another variable too.
                changed.append(safe_digest(value))
        case ast.AugAssign(target):
            changed = [*_changed_by(target)]
        case ast.Delete(targets):
            changed = [name for target in targets for name in _changed_by(target)]
        case ast.Expr():
            changed = [called] if called else []
        case ast.Return():
            kind = Kind.RETURN
        case _ if header := header_parts(node):
            parts, kind, changed = header, Kind.LOCAL, [" ".join(["?", *sorted(set(_names_in(header)))])]
    name = "".join(map(code_of, changed))
    words = "".join(sorted(split_words(name + _words_in(parts))))
    return Action(kind, name, "", safe_digest(*parts), words, code_of(home), node=shown)


def header_parts(node: ast.AST) -> Sequence[ast.expr]:
    """What a block works out before its body runs."""
    match node:
        case ast.If(value) | ast.While(value) | ast.For(iter=value) | ast.Match(value):
            return [value]
        case ast.With(items):
            return [item.context_expr for item in items]
    return ()


def last_name(node: ast.expr) -> str | None:
    """`items` for `order.items[0]`. None for `self`, which would relate all of a method's statements."""
    while isinstance(node, ast.Subscript | ast.Starred | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    name = node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None
    return None if name in _OWNERS else name


def _changed_by(target: ast.expr) -> Iterator[str]:
    if isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from _changed_by(part)
    elif name := last_name(target):
        yield name


def _names_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for part in (part for node in nodes for part in ast.walk(node)):
        if isinstance(part, ast.Attribute | ast.Name) and (name := last_name(part)):
            yield name


def _words_in(nodes: Sequence[ast.AST]) -> str:
    """Texts count by the first letters of their words, which a rewording mostly keeps."""
    values = (part.value for node in nodes for part in ast.walk(node) if isinstance(part, ast.Constant))
    texts = (str(value).lower() for value in values if type(value) in (str, int, float))
    stems = (f"'{letters}{digits}" for text in texts for letters, digits in _STEM.findall(text))
    return "".join(
        "".join(sorted(set(map(code_of, some)))[:_MOST_WORDS]) for some in (_names_in(nodes), stems)
    )
