"""Describe one thing that code does (a step, another call or a plain statement) by digests.

A *word* is a name, or the first letters of a word in a constant. Each word is kept as a short *code*, and
several codes are joined into one string. Sleepers store these, so the way that they are made must not change.
"""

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
_MAX_WORDS = 10  # An action keeps this many of its names, and as many words of its constants.
_STEM = re.compile(r"([^\W\d_]{1,4})[^\W\d_]*|(\d+)")
_SELF_NAMES = ("self", "cls")


class Kind(enum.IntEnum):
    """The kind of an action. Snapshots store the numbers."""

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
    """One call or statement, in a form that can be compared with a later version of the code."""

    kind: Kind
    name: str  # The step's name or the callee's text. A statement has the codes of what it changes.
    subject: str = ""  # A digest of a call's leading string.
    digest: str = ""  # A digest of a call's arguments, or of the whole statement.
    words: str = ""
    home: str = ""  # The code of the name of the function that a statement is in.
    body: int | None = None  # The index in `Listing.bodies` of the function that it calls.
    guesses: int | None = None  # The index in `Listing.bodies` of the other calls that it might be.
    node: ast.AST | None = field(default=None, compare=False)  # None in an action that was loaded.

    @property
    def text(self) -> str:
        """The first line of its source, shortened for a message."""
        try:
            line = source_text(self.node).partition("\n")[0].removesuffix(":") if self.node else "..."
        except RecursionError:
            return "..."
        return line if len(line) <= 80 else f"{line[:77]}..."


def code_of(word: str) -> str:
    """Return the short code that stands for a word."""
    checksum = zlib.crc32(word.encode(errors="backslashreplace"))
    return base64.b64encode(checksum.to_bytes(4))[:_CODE_LENGTH].decode()


@functools.lru_cache(4096)
def split_words(codes: str) -> frozenset[str]:
    """Split a string of joined codes into the set of those codes."""
    return frozenset(codes[start : start + _CODE_LENGTH] for start in range(0, len(codes), _CODE_LENGTH))


def first_word(codes: str) -> str:
    """Return the first code in a string of joined codes."""
    return codes[:_CODE_LENGTH]


def safe_digest(*nodes: ast.AST | None) -> str:
    """Return a digest of the nodes, or an empty string if they are nested too deeply."""
    try:
        return digest(*nodes)
    except RecursionError:  # As in a sum of hundreds of terms.
        return ""


@functools.lru_cache(4096)
def call_action(node: ast.Call) -> Action:
    """Return the action for a call, with the kind `UNKNOWN` until the caller knows better."""
    try:
        callee, subjects, arguments = call_parts(node)
    except RecursionError:
        return Action(Kind.UNKNOWN, "...")
    words = _words_in([*node.args, *node.keywords])
    return Action(Kind.UNKNOWN, callee, "".join(subjects[:1]), arguments, words, node=node)


@functools.lru_cache(4096)
def statement_action(node: ast.stmt, home: str, called: str | None, is_local: bool) -> Action:
    """Return the action for a statement in the function named `home`.

    `called` names what the statement changes if it is a bare call. `is_local` says that it assigns only to
    locals of its function.
    """
    shown, kind, changed = node, Kind.STATEMENT, list[str]()
    if isinstance(node, ast.AnnAssign) and node.value:  # An annotation does nothing.
        node = ast.copy_location(ast.Assign([node.target], node.value), node)
    parts: Sequence[ast.AST] = [node]
    match node:
        case ast.Assign(targets, value):
            changed = [name for target in targets for name in _changed_by(target)]
            if is_local and set(changed).isdisjoint(_names_in([value])):
                kind = Kind.LOCAL
            if isinstance(value, ast.Call):  # This recognises the call even if its variable is renamed.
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
    """Return the expressions that a block evaluates before its body runs."""
    match node:
        case ast.If(value) | ast.While(value) | ast.For(iter=value) | ast.Match(value):
            return [value]
        case ast.With(items):
            return [item.context_expr for item in items]
    return ()


def last_name(node: ast.expr) -> str | None:
    """Return the last name in an expression, such as `items` in `order.items[0]`.

    The result is None for `self` and `cls`, which would relate all of a method's statements to each other.
    """
    while isinstance(node, ast.Subscript | ast.Starred | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    name = node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None
    return None if name in _SELF_NAMES else name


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
    """Return the codes of the names and constants in the nodes.

    A text counts by the first letters of its words, which a rewording mostly keeps.
    """
    values = (part.value for node in nodes for part in ast.walk(node) if isinstance(part, ast.Constant))
    texts = (str(value).lower() for value in values if type(value) in (str, int, float))
    stems = (f"'{letters}{digits}" for text in texts for letters, digits in _STEM.findall(text))
    return "".join(
        "".join(sorted(set(map(code_of, some)))[:_MAX_WORDS]) for some in (_names_in(nodes), stems)
    )
