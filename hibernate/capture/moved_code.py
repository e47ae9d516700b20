"""Stop a sleeper if a deploy has moved a step or a statement across its await, in whatever function."""

import contextlib
import functools
import json
import re
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hibernate.api.registry import find_definition
from hibernate.capture import format_1_order
from hibernate.capture.live_values import SavedGenerator
from hibernate.capture.saved_tasks import SavedTask
from hibernate.capture.stack import Snapshot
from hibernate.capture.step_order import TOOL_PREFIX, code_order, known_locals, step_of, unpack_order
from hibernate.errors import CodeChanged
from hibernate.frames import (
    Action,
    Frame,
    Kind,
    Listing,
    Move,
    Moved,
    Position,
    Reader,
    SavedFrame,
    Sides,
    explaining,
    likely_moves,
    moved_steps,
)
from hibernate.snapshot import stored_names
from hibernate.snapshot.modules import stable_name

SavedStack = Snapshot | SavedTask | SavedGenerator

# With or without the calls that are only guessed at, and with the awaited tool's effects before or after.
_VIEWS = ((False, False), (False, True), (True, False), (True, True))

# For each agent, the comparisons that have found no move.
_passed: weakref.WeakKeyDictionary[object, set[Hashable]] = weakref.WeakKeyDictionary()


class _Comparison(NamedTuple):
    """One frame's code, as it was saved and as it is now."""

    old: Sides
    new: Sides
    unflagged: Sides  # The new code, less what an upgrade's flags decide after the await.
    is_edited: bool
    unmoved: frozenset[Action] = frozenset()


def refuse_moved_code(
    snapshot: SavedStack, frames: Sequence[Frame[Any]], last_resort: Callable[[], str] = str
) -> None:
    """Raise `CodeChanged` if code has moved across the await.

    `frames` are the snapshot's, restored, and then those of any helpers that its wait has moved into.
    """
    if snapshot.order == (present := code_order(frames)):
        return
    pairs = [pair for pair in zip(snapshot.frames, frames, strict=False) if not pair[1].function.is_ours]
    added = frames[len(snapshot.frames) :]
    frames = [frame for _, frame in pairs]
    each = ((saved.version, saved.outline, saved.number, frame.flags) for saved, frame in pairs)
    key = snapshot.order, snapshot.steps, present, *each
    if key in (passed := _passed.setdefault(frames[0].function, set())):
        return
    # An upgrade takes responsibility for what has moved in its own frame, and in those that it calls.
    upgraded = (
        depth for depth, (saved, frame) in enumerate(pairs) if saved.version != frame.function.version
    )
    depth = next(upgraded, len(frames) + len(added))
    for view in map(_with_present_names, _views(snapshot, frames, added)):
        move = next(_sure_moves(view), None)
        if not move and depth and any(_likely_moves(view)):
            move = next(_likely_moves(view[:depth]), None)
        if move:
            with explaining(pairs[min(_frame_of(move, view), len(pairs) - 1)][0], last_resort):
                raise _explain(move)
    passed.add(key)


def _views(
    snapshot: SavedStack, frames: Sequence[Frame[Any]], added: Sequence[Frame[Any]]
) -> Iterator[Sequence[_Comparison]]:
    """Yield each way of comparing the stack with today's code, as one comparison for each frame."""
    if snapshot.order:
        yield from zip(*map(_compare, snapshot.order, frames), *map(_compare_added, added), strict=True)
    elif snapshot.steps:
        new = (format_1_order.present_sides(frame, frozenset()) for frame in added)
        yield [*map(_compare_format_1, snapshot.frames, snapshot.steps, frames), *map(_all_new, new)]


def _sure_moves(view: Sequence[_Comparison]) -> Iterator[Move]:
    old, new, unflagged = _totals(view)
    yield from (move for move in moved_steps(old, unflagged) if move.is_delayed)
    yield from (move for move in moved_steps(old, new) if not move.is_delayed)


def _likely_moves(view: Sequence[_Comparison]) -> Iterator[Move]:
    old, new, _ = _totals(view)
    if not any(one.is_edited for one in view):
        # Two processes may follow the same code to different depths, as when a global is set late.
        old, new = (Sides(*map(_known_steps, sides)) for sides in (old, new))
    return likely_moves(old, new, frozenset[Action]().union(*(one.unmoved for one in view)))


def _known_steps(side: Counter[Action]) -> Counter[Action]:
    return Counter({action: times for action, times in side.items() if action.kind is Kind.STEP})


def _totals(view: Sequence[_Comparison]) -> list[Sides]:
    """Add up the frames' old, new and unflagged sides, since code may move between functions."""
    totals = [Sides(Counter(), Counter()) for _ in range(3)]
    for one in view:
        for total, sides in zip(totals, (one.old, one.new, one.unflagged), strict=True):
            total.before.update(sides.before)
            total.after.update(sides.after)
    return totals


def _compare(order: tuple[Any, Any], frame: Frame[Any]) -> Iterator[_Comparison]:
    was, position, names = unpack_order(*order)
    reader = Reader(frame.function, _known_as_when_saved(frame, names), step_of)
    present = reader.position(frame.number)
    unflagged = present._replace(after=reader.position(frame.number, frame.flags).after)
    now = reader.listing()
    is_edited = bool(was.sources - now.sources and now.sources - was.sources)
    unmoved = frozenset(one for one in was.in_helpers() & now.in_helpers() if one.kind > Kind.STATEMENT)
    for view in _VIEWS:
        old, new = _sides(was, position, *view), _sides(now, present, *view)
        yield _Comparison(old, new, _sides(now, unflagged, *view), is_edited, unmoved)


def _compare_added(frame: Frame[Any]) -> Iterator[_Comparison]:
    reader = Reader(frame.function, dict(known_locals(frame)), step_of)
    position = reader.position(frame.number)
    return (_all_new(_sides(reader.listing(), position, *view)) for view in _VIEWS)


def _all_new(sides: Sides) -> _Comparison:
    return _Comparison(Sides(Counter(), Counter()), sides, sides, is_edited=True)


def _compare_format_1(saved: SavedFrame, steps: tuple[bytes, ...], frame: Frame[Any]) -> _Comparison:
    new = format_1_order.present_sides(frame, frozenset())
    unflagged = format_1_order.present_sides(frame, frame.flags) if frame.flags else new
    is_edited = saved.outline != frame.function.program.outline
    return _Comparison(format_1_order.saved_sides(saved, steps), new, unflagged, is_edited)


def _sides(listing: Listing, position: Position, with_guesses: bool, is_done: bool) -> Sides:
    before, during, after = position
    parts = (before + during, after) if is_done else (before, during + after)
    return Sides(*(listing.expand(part, with_guesses=with_guesses) for part in parts))


def _known_as_when_saved(frame: Frame[Any], names: Mapping[str, tuple[str, str]]) -> dict[str, Any]:
    """Return the frame's known locals, as they were when it was saved.

    A local may have been left out since, and `hibernate check` has a stand-in of ours for each resource.
    """
    known = dict(known_locals(frame))
    for name, (module, qualname) in names.items():
        if (name not in known or known[name].__module__.startswith("hibernate.")) and _is_imported(module):
            with contextlib.suppress(AttributeError):
                known[name] = stored_names.find(module, qualname)
    return known


def _is_imported(module: str) -> bool:
    return module in sys.modules or module.startswith("hibernate.") or module == stable_name("__main__")


def _with_present_names(view: Sequence[_Comparison]) -> list[_Comparison]:
    """Give each tool its present name: it may have an alias, a `name=` or another module by now."""
    steps = {action.name for one in view for side in one.new for action in side if action.kind is Kind.STEP}
    tools = {_short_name(step): _present_name(step, {}) for step in steps if step.startswith(TOOL_PREFIX)}
    present = functools.cache(lambda step: _present_name(step, tools))

    def rename(side: Counter[Action]) -> Counter[Action]:
        renamed = Counter[Action]()
        for action, times in side.items():
            name = present(action.name) if action.kind is Kind.STEP else action.name
            renamed[replace(action, name=name, body=None, guesses=None)] += times
        return renamed

    def in_both(sides: Sides) -> Sides:
        return Sides(*map(rename, sides))

    return [
        one._replace(old=in_both(one.old), new=in_both(one.new), unflagged=in_both(one.unflagged))
        for one in view
    ]


def _present_name(step: str, tools: dict[str, str]) -> str:
    if not step.startswith(TOOL_PREFIX):
        return step
    key, module, variant, had_siblings = json.loads(step)
    if _is_imported(module):  # Nothing is imported for this.
        with contextlib.suppress(CodeChanged):
            return json.dumps(find_definition(key, module, variant, had_siblings).entry.address)
    return tools.get(_short_name(step), step)


def _short_name(step: str) -> str:
    if not step.startswith(TOOL_PREFIX):
        return step
    return re.split("[:./]", json.loads(step)[0].removeprefix("tool "))[-1]


def _frame_of(move: Move, view: Sequence[_Comparison]) -> int:
    """Return the index of the frame whose code after the await has to be corrected."""
    later = move.later
    changed = (n for n, one in enumerate(view) if one.old.after[later] != one.new.after[later])
    holding = (n for n, one in enumerate(view) if one.new.after[later])
    return next(changed, next(holding, 0))


def _explain(move: Move) -> Moved:
    lost, gained, is_delayed, is_sure = move
    source, target = ("before", "after") if is_delayed else ("after", "before")
    if is_sure and gained.kind.is_step:
        return Moved.step(_short_name(gained.name), is_delayed=is_delayed)
    fate = "run again" if is_delayed else "be skipped"
    if is_sure:
        return Moved(f"`{gained.text}` has moved {target} it, and would {fate}", is_delayed=is_delayed)
    if lost.kind.is_step and gained.kind.is_step:
        state = "cannot be followed" if gained.kind is Kind.UNKNOWN else "is new"
        name = _short_name(lost.name)
        change = f"a call of `{name}` is gone from {source} it, and `{gained.text}` {target} it {state}"
    else:
        change = f"`{gained.text}` {target} it is like code that is gone from {source} it"
    return Moved(f"{change}. If that code has moved, it would {fate}", is_delayed=is_delayed)
