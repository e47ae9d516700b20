"""Turn saved frames into frames on today's code."""

import builtins
import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

from hibernate.errors import CodeChanged
from hibernate.frames.draft import Hidden
from hibernate.frames.evaluation import Scope
from hibernate.frames.frame import Frame
from hibernate.frames.labels import Outline
from hibernate.frames.matching import Mismatch, Moved, find_await
from hibernate.frames.meanings import Hints, Meanings, names_in
from hibernate.frames.moved_waits import SavedWait, WaitFinder
from hibernate.frames.saving import LeftOut, SavedFrame, values_in
from hibernate.frames.upgrades import refuse_if_newer

_NO_HINTS = Hints()
_KEEP_OPERANDS = (
    "Keep what it evaluates before the await as it was, and make the change in the next statement."
)
_KEEP_BLOCK = (
    "Keep the `while`, `try` or `async with` around it as it was: add no await to its condition or its "
    "`finally`, and no `return`, `break` or `continue` that leaves it."
)


def restore(
    stack: list[SavedFrame], innermost: Any, hints: Hints = _NO_HINTS, wait: SavedWait | None = None
) -> Any:
    """Return the outermost awaitable, which goes straight to awaiting `innermost` when it is run.

    The frames take over the cells in `stack`, so it cannot be restored a second time. If `innermost` is a
    `wait` that has moved into helpers, there are more frames than in `stack`.
    """
    callees = [*(saved.function for saved in stack[1:]), hints.awaited]
    frames: list[Frame[Any]] = []
    added: list[Frame[Any]] = []
    for saved, callee in zip(stack, callees, strict=False):
        refuse_if_newer(saved.function.__qualname__, saved.version, saved.function.version)
        restoration = _Restoration(saved, hints, callee, wait if saved is stack[-1] else None)
        with explaining(saved, hints.last_resort):
            frames.append(restoration.frame())
            added = [_Restoration(one, hints, None, None).frame() for one in restoration.helpers]
    awaited = innermost
    for frame in reversed(added):
        frame.awaited, frame.saved_number, awaited = awaited, frame.number, frame
    for saved, frame in zip(reversed(stack), reversed(frames), strict=True):
        frame.awaited, frame.saved_number = awaited, frame.number
        awaited = saved.relay[0].reenter(frame, *saved.relay[1:]) if saved.relay else frame
    return awaited


@contextlib.contextmanager
def explaining(saved: SavedFrame, last_resort: Callable[[], str] = str) -> Iterator[None]:
    """Turn a `Mismatch` into a `CodeChanged` that names the function, its await and the remedy."""
    try:
        yield
    except Mismatch as mismatch:
        change, remedy = mismatch.args
        if isinstance(mismatch, Moved):
            remedy = mismatch.remedy(upgrade_advice(saved))
        raise CodeChanged(
            f"`{saved.function.__qualname__}` waits at `await {saved.awaited:.200}`, but {change}. {remedy}"
            f"{last_resort()}"
        ) from mismatch.__cause__


def upgrade_advice(saved: SavedFrame) -> str | None:
    """Return the words that tell the user to write an upgrade for this frame.

    The result is None for a generator, and for a function that an agent defined, which is rebuilt without
    its decorator.
    """
    function, code = saved.function, saved.function.__code__
    if function.is_adopted and code.co_flags & inspect.CO_COROUTINE and "<locals>" not in code.co_qualname:
        return function.upgrades.advice(saved.version, is_plain=True)
    return function.upgrades.advice(saved.version) if hasattr(function, "upgrade") else None


class _Restoration:
    """Fits one saved frame to today's code, or raises `Mismatch`."""

    def __init__(self, saved: SavedFrame, hints: Hints, callee: object, wait: SavedWait | None) -> None:
        self._saved, self._hints, self._callee, self._wait = saved, hints, callee, wait
        self.helpers: list[SavedFrame] = []  # Those that the wait has moved into.
        self._function, self._program = saved.function, saved.function.program
        self._before: dict[str, Any] = {}  # The locals before an upgrade.
        self._changed: set[str] = set()  # The locals that the upgrade added or replaced.

    def frame(self) -> Frame[Any]:
        saved = self._saved
        if saved.version != self._function.version:
            self._upgrade()
        frame: Frame[Any] = Frame(self._function, {})
        frame.keep_quiet()
        frame.flags = frozenset(
            name for name in self._changed if type(saved.locals[name].cell_contents) is bool
        )
        frame.number = frame.seek = self._number(has_flags=bool(frame.flags))
        self._fill_locals(frame)
        for key, name in frame.site.hidden.items():
            self._fill_hidden(frame, key, name)
        return frame

    def _upgrade(self) -> None:
        saved = self._saved
        self._before = before = values_in(saved.locals)
        after = self._function.upgrades.apply(saved.version, before)
        self._changed = {name for name in after if name not in before or not _same(before[name], after[name])}
        # The cells are kept, since closures share them.
        cells = saved.captured | saved.locals
        saved.locals = {name: cells.get(name) or CellType() for name in after}
        for name, value in after.items():
            saved.locals[name].cell_contents = value

    @functools.cached_property
    def _meanings(self) -> Meanings:
        saved, function = self._saved, self._function
        own = [values_in(saved.locals), values_in(function.closure), self._before]
        callee = Outline.unpack(saved.outline).labels[saved.number - 1].callee
        return Meanings([*own, function.__globals__, vars(builtins)], self._hints, callee, self._callee)

    def _number(self, *, has_flags: bool) -> int:
        """Return the number that the sleeper's await has in today's code."""
        saved, outline = self._saved, self._program.outline
        if saved.outline == outline:
            return saved.number
        old, new = Outline.unpack(saved.outline), Outline.unpack(outline)
        if self._wait is None:
            return find_await(old, saved.number - 1, new, self._meanings, has_flags=has_flags) + 1
        scope = Scope(self._function, values_in(saved.captured | saved.locals))
        finder = WaitFinder(old, saved.number - 1, scope, self._meanings, self._wait)
        found, self.helpers = finder.find(has_flags=has_flags)
        return found + 1

    def _fill_locals(self, frame: Frame[Any]) -> None:
        saved = self._saved
        if missing := sorted(frame.site.needed.difference(saved.locals, saved.unbound)):
            names, them = ", ".join(f"`{name}`" for name in missing), "them" if missing[1:] else "it"
            upgrade = upgrade_advice(saved)
            raise Mismatch(
                f"the code after it needs {names}, which the sleeper does not have",
                f"Set {them} after the await too{f', or {upgrade} return {them}' if upgrade else ''}.",
            )
        # New code may `del` a local that it sets before the await.
        left_out = [*saved.left_out, *self._program.deleted.difference(saved.unbound)]
        frame.cells.update((name, CellType(LeftOut)) for name in left_out if name in frame.cells)
        cells = saved.captured | saved.locals
        frame.cells.update((name, cell) for name, cell in cells.items() if name in frame.cells)
        frame.captured = frame.captured.union(saved.captured.keys() & frame.cells.keys())
        for submodule in self._program.submodules:
            if submodule.partition(".")[0] in saved.locals:
                with contextlib.suppress(ImportError):
                    importlib.import_module(submodule)

    def _fill_hidden(self, frame: Frame[Any], key: str, name: str) -> None:
        saved, cell, hidden = self._saved, frame.cells[name], self._program.hidden[name]
        if hidden.role == "value" and hidden.reference and hidden.text in self._changed:
            # As in `total += await ...`, which read `total` before the upgrade did.
            cell.cell_contents = saved.locals[hidden.text].cell_contents
            return
        found = self._saved_key(key)
        if found is None and not self._is_global_function(hidden):
            is_operand = hidden.role == "value" and hidden.text != "return value"
            raise Mismatch(
                "the statement around that await has changed", _KEEP_OPERANDS if is_operand else _KEEP_BLOCK
            )
        if reference := saved.references.get(found) if found else hidden.reference:
            try:
                cell.cell_contents = reference.follow(self._meanings.lookup)
            except Exception as error:
                raise Mismatch(
                    f"its statement uses `{hidden.text}`, and here that raises {error!r}",
                    "Globals are not saved: set it up when the module is imported.",
                ) from error
        elif found in saved.hidden:
            replaced = self._changed.intersection(self._before)
            if replaced and (stale := sorted(replaced & names_in(hidden.text))):
                raise Mismatch(
                    f"`{hidden.text}` was worked out from `{stale[0]}`, which an upgrade has since replaced",
                    "Have the upgrade change it in place, or give the new value another name.",
                )
            cell.cell_contents = saved.hidden[found]

    def _is_global_function(self, hidden: Hidden) -> bool:
        """Tell whether an operand is a global callable, such as `int`, which can be looked up at any time."""
        if not hidden.reference or hidden.reference.root in (*self._program.local_names, *self._saved.locals):
            return False
        return callable(self._meanings.find(hidden.text))

    def _saved_key(self, key: str) -> str | None:
        """Return the key under which a hidden local was saved, allowing for renames, or None."""
        saved = self._saved
        keys = [*saved.hidden, *saved.references, *saved.unbound]
        if key in keys:
            return key
        role, _, text = key.partition(" ")
        meaning = self._meanings.of(text)
        for other in keys:
            if other.startswith(role) and self._meanings.of(other[len(role) + 1 :]) == meaning:
                return other
        return None


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and type(old) in (str, bytes, int, float) and old == new)
