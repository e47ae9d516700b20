"""Read what a format 1 snapshot tells of the code on each side of its await.

It has counts of the steps. Of the plain statements, it knows only those that stand just before an await.
"""

import ast
import json
from collections import Counter
from typing import Any

from hibernate.api.resources import Resource
from hibernate.capture.step_order import OUR_STEPS, TOOL_PREFIX, known_locals, step_of
from hibernate.frames import Action, Format1Reader, Frame, Kind, Outline, Reader, SavedFrame, Sides


def saved_sides(saved: SavedFrame, steps: tuple[bytes, ...]) -> Sides:
    """Return what was before and after the await when the frame was saved.

    `steps` are the pieces of this JSON: {step: [[subject, arguments, count before, count after], ...]}.
    """
    sides = Sides(Counter(), Counter())
    for name, rows in json.loads(b"".join(steps)).items():
        kind = Kind.STEP if name.startswith(TOOL_PREFIX) or name in OUR_STEPS else Kind.LIBRARY
        for subject, arguments, before, after in rows:
            action = Action(kind, name, subject, arguments)
            sides.before[action], sides.after[action] = before, after
    labels = Outline.unpack(saved.outline).labels
    # The exit of an `async with` has the same statement before it as its entry, so only the first counts.
    firsts = {label.follows: index for index, label in reversed([*enumerate(labels)]) if label.follows}
    for statement, index in firsts.items():
        if not labels[saved.number - 1].excludes(labels[index]):
            side = sides.before if index < saved.number else sides.after
            side[Action(Kind.STATEMENT, "", digest=statement)] = 1
    return Sides(+sides.before, +sides.after)


def present_sides(frame: Frame[Any], flags: frozenset[str]) -> Sides:
    """Return what is before and after the await today, with steps counted as format 1 did."""
    known = dict(known_locals(frame))
    sides = _sides(Format1Reader(frame.function, known, _step_of), frame, flags)
    for side, whole in zip(sides, _sides(Reader(frame.function, known, step_of), frame, flags), strict=True):
        counted = {(action.name, action.digest) for action in side}
        for action, times in whole.items():
            if action.kind.is_statement and not _has_await(action, frame.site.awaited):
                side[action] += times
            elif action.kind.is_step and (action.name, action.digest) not in counted:
                # Format 1 could not see it, so it may or may not have been there.
                side[Action(Kind.UNKNOWN, "?", node=action.node)] = 1
    return sides


def _sides(reader: Reader, frame: Frame[Any], flags: frozenset[str]) -> Sides:
    before, during, _ = reader.position(frame.number)
    after, listing = reader.position(frame.number, flags).after, reader.listing()
    return Sides(*(listing.expand(part, with_guesses=True) for part in (before, during + after)))


def _has_await(action: Action, awaited: str) -> bool:
    """Tell whether a statement has the await at which the sleeper waits.

    The sleeper's own statement is on neither side, so an identical one would seem to have moved.
    """
    nodes = ast.walk(action.node) if action.node else ()
    return any(isinstance(node, ast.Await) and ast.unparse(node.value) == awaited for node in nodes)


def _step_of(function: Any) -> str | None:
    return None if type(function) is Resource else step_of(function)
