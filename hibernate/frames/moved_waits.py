"""Find a sleeper's wait for a signal after an edit that has reworded it, wrapped it or put it in a helper."""

import ast
import contextlib
import functools
import inspect
import itertools
from types import CellType, MethodType
from typing import Any, NamedTuple, Protocol

from hibernate.frames.call_order import awaited_call
from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.evaluation import Arguments, Scope, path_to
from hibernate.frames.labels import Enclosure, Label, Outline, digest
from hibernate.frames.matching import Mismatch, callee_key, check_any_blocks, find_await
from hibernate.frames.meanings import Meanings
from hibernate.frames.program import Site
from hibernate.frames.saving import SavedFrame
from hibernate.frames.scopes import awaits

_MOST_HELPERS = 4


class SavedWait(Protocol):
    """The runtime's knowledge of the wait that a sleeper is in."""

    def could_be(self, callee: object) -> bool: ...
    def as_helper(self, callee: object) -> CompiledFunction | None: ...
    def is_made_by(self, callee: object, arguments: Arguments) -> bool:
        """Tell whether this call takes the sleeper's signals. Raise `Mismatch` if that is unknown."""


class _Way(NamedTuple):
    """How an await leads to the wait: through these new frames, and the `try` blocks in them."""

    frames: list[SavedFrame]
    blocks: tuple[Enclosure, ...]
    doubt: Mismatch | None = None  # It may lead there, but the sleeper cannot be put there.


class WaitFinder:
    """Finds the sleeper's await as `find_await` does, but knows a wait by the signals that it takes."""

    def __init__(self, old: Outline, index: int, scope: Scope, meanings: Meanings, wait: SavedWait) -> None:
        self._old, self._index, self._scope, self._meanings, self._wait = old, index, scope, meanings, wait
        self._label, self._sites = old.labels[index], scope.function.program.sites
        self._new = Outline.unpack(scope.function.program.outline)
        self._old_keys = [callee_key(one, meanings) for one in old.labels]

    def find(self, *, has_flags: bool) -> tuple[int, list[SavedFrame]]:
        """Return the await's index, with frames for any helpers that it now waits in."""
        find = functools.partial(
            find_await, self._old, self._index, meanings=self._meanings, has_flags=has_flags
        )
        with contextlib.suppress(Mismatch):
            found = find(self._new)
            if not self._has_twin_in_other_words():
                return found, []
        label, labels, ways = self._label, list(self._new.labels), dict[int, _Way]()
        key = self._old_keys[self._index]
        for number, one in enumerate(labels):
            own = callee_key(one, self._meanings)
            if (own == key or own not in self._old_keys) and (way := self._way_of(number)):
                ways[number], arguments = way, (one if own == key else label).arguments
                labels[number] = Label(
                    label.callee, label.subjects, arguments, *one[3:5], one.blocks + way.blocks
                )
        if self._old_keys.count(key) == 1:
            for number in self._alternatives(labels, list(ways)):
                labels[number] = labels[number]._replace(callee="")
        found = find(self._new._replace(labels=tuple(labels)), enter=self._enter)
        if (way := ways.get(found)) and way.doubt:
            raise way.doubt
        return found, way.frames if way else []

    def _way_of(self, number: int) -> _Way | None:
        return _way(self._scope, self._sites[number], self._wait)

    def _enter(self, number: int, block: Enclosure) -> None:
        _enter(self._scope, self._sites[number], block)

    def _has_twin_in_other_words(self) -> bool:
        """Tell whether a new call of the same function takes the same signals, as through a constant."""
        callee, _ = self._old_keys[self._index]
        keys = enumerate(callee_key(one, self._meanings) for one in self._new.labels)
        ways = (
            self._way_of(number) for number, key in keys if key[0] == callee and key not in self._old_keys
        )
        return any(way and not way.doubt for way in ways)

    def _alternatives(self, labels: list[Label], numbers: list[int]) -> list[int]:
        """Return those waits that run only in place of the one whose blocks fit, or after it has raised."""
        fitting = []
        for number in numbers:
            with contextlib.suppress(Mismatch):
                enter = functools.partial(self._enter, number)
                check_any_blocks(self._old, self._label, self._new, labels[number], enter)
                fitting.append(number)
        if len(fitting) != 1:
            return []
        own = labels[fitting[0]]
        return [
            one
            for one in numbers
            if own.excludes(labels[one]) or (one > fitting[0] and _handles(labels[one], own))
        ]


def _handles(label: Label, other: Label) -> bool:
    """Tell whether an await is in an `except` clause, at the depth at which the other is in a `try`."""
    pairs = zip(label.blocks, other.blocks, strict=False)
    return next(((one.kind, two.kind) for one, two in pairs if one != two), None) == ("except", "try")


def _way(scope: Scope, site: Site, wait: SavedWait, depth: int = 0) -> _Way | None:
    """Return how this await leads to the sleeper's wait, or None if nothing shows that it may."""
    if (call := awaited_call(scope.function.program.node.body, site)) is None:
        return None
    try:
        callee = scope.value(call.func)
    except Mismatch:
        return None
    if wait.could_be(callee):
        try:
            return _Way([], ()) if wait.is_made_by(callee, scope.arguments(call)) else None
        except Mismatch as unknown:
            return _Way([], (), unknown)
    bound = [callee.__self__] if type(callee) is MethodType else []
    if depth >= _MOST_HELPERS or not (helper := wait.as_helper(callee.__func__ if bound else callee)):
        return None
    known = {}
    with contextlib.suppress(Mismatch, TypeError):
        args, kwargs = scope.arguments(call)
        given = inspect.signature(helper.__wrapped__, follow_wrapped=False).bind(*bound, *args, **kwargs)
        given.apply_defaults()
        known = {name: value for name, value in given.arguments.items() if _is_known(value)}
    return _way_through(helper, known, wait, depth + 1)


def _is_known(argument: Any) -> bool:
    parts = (
        argument.values() if type(argument) is dict else argument if type(argument) is tuple else [argument]
    )
    return not any(type(part) is Mismatch for part in parts)


def _way_through(
    helper: CompiledFunction, arguments: dict[str, Any], wait: SavedWait, depth: int
) -> _Way | None:
    program, found = helper.program, []
    for number, site in enumerate(program.sites):
        # The sleeper does not run the helper's first statements, so it has no value that those may assign.
        own = _not_yet_assigned(helper, site, arguments)
        if way := _way(Scope(helper, own), site, wait, depth):
            found.append((number, site, own, way))
    if not found:
        return None
    (number, site, own, way), *others = found
    blocks = Outline.unpack(program.outline).labels[number].blocks
    try:
        if others:
            raise Mismatch(
                f"more than one await in `{helper.__qualname__}` looks like that one",
                "Leave the await where it was, under `if False:` if new agents are to skip it.",
            )
        for block in blocks:
            _enter(Scope(helper, own), site, block)
    except Mismatch as doubt:
        return _Way([], (), doubt)
    cells = {name: CellType(value) for name, value in own.items()}
    frame = SavedFrame(
        helper, helper.version, program.outline, number + 1, site.awaited, cells, {}, {}, [], []
    )
    return _Way([frame, *way.frames], (*(one for one in blocks if one.kind == "try"), *way.blocks), way.doubt)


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
