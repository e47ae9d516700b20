"""Find a sleeper's wait for a signal after an edit that has reworded it, wrapped it or put it in a helper."""

import ast
import contextlib
import inspect
import itertools
from types import CellType, MethodType
from typing import NamedTuple, Protocol

from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.evaluation import Arguments, Scope, call_at, path_to
from hibernate.frames.labels import Enclosure, Label, Outline, digest
from hibernate.frames.matching import Mismatch, callee_key, find_await
from hibernate.frames.meanings import Meanings
from hibernate.frames.program import Site
from hibernate.frames.saving import SavedFrame
from hibernate.frames.scopes import awaits

_MOST_HELPERS = 4


class SavedWait(Protocol):
    """The runtime's knowledge of the wait that a sleeper is in."""

    def could_be(self, callee: object) -> bool: ...
    def is_made_by(self, callee: object, arguments: Arguments) -> bool: ...
    def as_helper(self, callee: object) -> CompiledFunction | None: ...


class _Way(NamedTuple):
    """How an await leads to the wait: through these new frames, and the `try` blocks in them."""

    frames: list[SavedFrame]
    blocks: tuple[Enclosure, ...]


def find_moved_wait(
    old: Outline, index: int, scope: Scope, meanings: Meanings, wait: SavedWait, *, has_flags: bool
) -> tuple[int, list[SavedFrame]]:
    """Return the await's index as `find_await` does, with frames for any helpers that it now waits in."""
    sites, new = scope.function.program.sites, Outline.unpack(scope.function.program.outline)
    label, labels, ways = old.labels[index], list(new.labels), dict[int, _Way]()
    others = {callee_key(one, meanings) for one in old.labels} - {key := callee_key(label, meanings)}
    for number, one in enumerate(labels):
        if (own := callee_key(one, meanings)) not in others and (way := _way(scope, sites[number], wait)):
            same = one if own == key else label
            ways[number] = way
            labels[number] = Label(
                label.callee, label.subjects, same.arguments, *one[3:5], one.blocks + way.blocks
            )

    def enter(number: int, block: Enclosure) -> None:
        _enter(scope, sites[number], block)

    found = find_await(
        old, index, new._replace(labels=tuple(labels)), meanings, has_flags=has_flags, enter=enter
    )
    return found, ways[found].frames if found in ways else []


def _way(scope: Scope, site: Site, wait: SavedWait, depth: int = 0) -> _Way | None:
    """Return how this await leads to the sleeper's wait, or None unless it surely does, in only one way."""
    with contextlib.suppress(Mismatch):
        if (call := call_at(scope.function, site)) is None:
            return None
        if wait.could_be(callee := scope.value(call.func)):
            return _Way([], ()) if wait.is_made_by(callee, scope.arguments(call)) else None
        bound = (callee.__self__,) if type(callee) is MethodType else ()
        if depth < _MOST_HELPERS and (helper := wait.as_helper(callee.__func__ if bound else callee)):
            args, kwargs = scope.arguments(call)
            return _way_through(helper, ((*bound, *args), kwargs), wait, depth + 1)
    return None


def _way_through(helper: CompiledFunction, arguments: Arguments, wait: SavedWait, depth: int) -> _Way | None:
    try:
        given = inspect.signature(helper.__wrapped__, follow_wrapped=False).bind(
            *arguments[0], **arguments[1]
        )
    except TypeError:
        return None
    given.apply_defaults()
    program, labels = helper.program, Outline.unpack(helper.program.outline).labels
    # The sleeper does not run the helper's first statements, so it has no value that those may assign.
    scopes = [Scope(helper, _not_yet_assigned(helper, site, given.arguments)) for site in program.sites]
    ways = [_way(scope, site, wait, depth) for scope, site in zip(scopes, program.sites, strict=True)]
    found = [(number, way) for number, way in enumerate(ways) if way]
    if len(found) != 1:
        return None
    ((number, way),) = found
    site, blocks = program.sites[number], labels[number].blocks
    for block in blocks:
        _enter(scopes[number], site, block)
    own = {name: CellType(value) for name, value in _not_yet_assigned(helper, site, given.arguments).items()}
    frame = SavedFrame(helper, helper.version, program.outline, number + 1, site.awaited, own, {}, {}, [], [])
    return _Way([frame, *way.frames], (*(block for block in blocks if block.kind == "try"), *way.blocks))


def _not_yet_assigned(
    helper: CompiledFunction, site: Site, arguments: dict[str, object]
) -> dict[str, object]:
    statement = next((node for node in reversed(path_to(helper, site)) if isinstance(node, ast.stmt)), None)
    own = set(ast.walk(statement)) if isinstance(statement, ast.Assign | ast.AugAssign) else set()
    assigned = {
        node.id
        for node in ast.walk(helper.program.node)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
        if (node.lineno, node.col_offset) < site.span.start and node not in own
    }
    return {name: value for name, value in arguments.items() if name not in assigned}


def _enter(scope: Scope, site: Site, block: Enclosure) -> None:
    """Raise `Mismatch` unless the sleeper belongs inside this new block."""
    if block.kind == "try":
        return
    tests = _tests_of(path_to(scope.function, site), block)
    if tests is None:
        raise Mismatch(f"that await is now in a new `{block.kind}` block", "Take it out of that block.")
    for test, wanted in tests:
        if scope.value(ast.copy_location(ast.UnaryOp(ast.Not(), test), test)) == wanted:
            raise Mismatch(
                f"`{ast.unparse(test):.100}` is {not wanted} for the sleeper, so it would not wait there",
                "Have an upgrade change that, or take the await out of that branch.",
            )


def _tests_of(path: list[ast.AST], block: Enclosure) -> list[tuple[ast.expr, bool]] | None:
    """Return what each test of an `if` statement must give for this branch to run, or None if it is none."""
    tests: list[tuple[ast.expr, bool]] = []
    for node, child in itertools.pairwise(path):
        if not isinstance(node, ast.If) or child is node.test:
            tests = []
            continue
        is_body = child in node.body
        tests.append((node.test, is_body))
        if is_body or not (
            len(node.orelse) == 1 and isinstance(child, ast.If) and awaits(child)
        ):  # No `elif`.
            kind, header = ("if", node.test) if is_body else ("else", tests[0][0])
            if (kind, digest(header)) == (block.kind, block.header):
                return tests
            tests = []
    return None
