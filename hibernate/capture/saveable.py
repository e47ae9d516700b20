"""Find what keeps frames from being saved, and leave out the variables that they can do without."""

import asyncio
import gc
import os
from collections.abc import Container, Iterable, Iterator
from contextvars import ContextVar
from types import CoroutineType
from typing import Any

from hibernate.api.boundaries import Request
from hibernate.api.context_variables import SavedContext, is_set_by_agent
from hibernate.api.tools import ToolRequest
from hibernate.capture.context_managers import can_stay_open, is_of_process
from hibernate.errors import UnsaveableState
from hibernate.frames import (
    GENERATOR_MANAGERS,
    BaseGenerator,
    Frame,
    SavedFrame,
    Variable,
    hidden_values,
    local_values,
    save,
    variables,
)
from hibernate.snapshot.dump import describe, type_name
from hibernate.snapshot.module_index import index, is_iterator
from hibernate.snapshot.parcels import pickled_size, wrap
from hibernate.snapshot.pickling import CannotSave, Shared, TooLarge, find_within
from hibernate.snapshot.running_loop import is_running_loop

_LONG = 64
_MAY_BECOME_SAVEABLE = (BaseGenerator, asyncio.Future, enumerate, zip, map, filter, *GENERATOR_MANAGERS)
_REMEDY = "Make it with a @hibernate.resource function, or open it inside the tool that uses it."
_MOVE_BLOCK = "Move the block into a tool, or the await out of the block."
_REMEDY_FOR_SIZE = "Keep large data in hibernate.Artifact values, split up if need be, or in a History."


class Foreign(Exception):
    """The stack cannot be saved here, so the boundary goes to the journal."""

    def __init__(self, where: str, cause: str, remedy: str | None) -> None:
        """`remedy` is None where the journal is the intended way, as in a framework."""
        self.where, self.cause, self.remedy = where, cause, remedy


def position(frame: Frame[Any]) -> str:
    """Return the frame's file and line, for a message."""
    return f"{os.path.basename(frame.function.__code__.co_filename)}:{frame.site.line}"


def why_unsaveable(value: object, shared: Shared, own: Container[int] = ()) -> CannotSave | None:
    """Try to pickle the value, and return the error if there is one."""
    try:
        wrap(value, shared, own=own)
    except CannotSave as problem:
        return problem
    return None


class Blocks:
    """Judges the `with` and `try` blocks that a frame is in. This base class knows of no running agent."""

    def is_of_process(self, manager: object, frame: Frame[Any]) -> bool:
        return is_of_process(manager, frame)

    def can_stay_open(self, manager: object, frame: Frame[Any], shared: Shared) -> bool:
        return can_stay_open(manager, shared, frame)

    def is_own(self, lock: object) -> bool:
        return True

    def refuse_blocks(self, frame: Frame[Any], shared: Shared) -> None:
        """Raise `Foreign` if the frame is in a block that a wake has to enter again."""
        blocks = {id(variable.value): variable for variable in hidden_values(frame, "manager")}
        frame.managers = {key: known for key, known in frame.managers.items() if key in blocks}
        for variable in blocks.values():
            if self.is_of_process(variable.value, frame):
                raise Foreign(position(frame), f"`with {variable.text}` uses a module's object", _MOVE_BLOCK)
            if not self.can_stay_open(variable.value, frame, shared):
                problem = why_unsaveable(variable.value, shared)
                cause = f"`with {variable.text}` cannot be saved{f': {problem}' if problem else ''}"
                raise Foreign(position(frame), cause, _MOVE_BLOCK)
        for reference in frame.site.releases if frame.function.is_adopted else ():
            if (lock := reference.peek(frame.lookup)) is not None and not self.is_own(lock):
                cause = f"a `finally` is to release `{reference.root}`, which belongs to the process"
                raise Foreign(position(frame), cause, _MOVE_BLOCK)


def iterators_in_loops(frames: list[Frame[Any]]) -> set[int]:
    """Return the ids of the iterators that the frames' loops use, which are saved as copies.

    A loop keeps its own position even in a module's iterator, which another process has at its start.
    """
    if not index.has_iterators:
        return set()
    queue = [found.value for frame in frames for found in hidden_values(frame, "iterator")]
    ids = set(map(id, queue))
    for value in queue:  # As through `enumerate` and `zip`.
        for part in gc.get_referents(value):
            if id(part) not in ids and (
                is_iterator(part) or (type(part) is tuple and type(value) is not tuple)
            ):
                ids.add(id(part))
                queue.append(part)
    return ids


def refuse_late_variables(late: Iterable[object], frame: Frame[Any]) -> None:
    for value in late:
        if type(value) is ContextVar and is_set_by_agent(value):
            raise UnsaveableState(
                f"The context variable {value.name!r} is set at {position(frame)}, and cannot be saved, "
                "since another process would not find it. Make it as its module is imported."
            )


def refuse_unsaveable_context(context: SavedContext | None, frame: Frame[Any], shared: Shared) -> None:
    for name, value in context.named.items() if context else ():
        if problem := why_unsaveable(value, shared):
            raise UnsaveableState(
                f"The context variable `{name}` ({describe(value, problem)}) is still set at the await at "
                f"{position(frame)}, and cannot be saved: {problem}. {remedy_for(problem)}"
            ) from None


def save_frames(frames: list[Frame[Any]], shared: Shared, *boundary: object) -> list[SavedFrame]:
    """Save the frames, keeping any local that a saved closure shares, so that the two stay linked."""
    left_out = [(frame, _leave_out(frame) | _spent_lists(frame)) for frame in frames]
    while True:
        saved = [save(frame, names) for frame, names in left_out]
        cells = {
            id(frame.cells[name]): (names, name)
            for frame, names in left_out
            for name in names & frame.captured
        }
        if not (reached := cells and _find_cells((saved, boundary), shared, cells)):
            return saved
        for cell in reached:
            names, name = cells[id(cell)]
            names.remove(name)


def _find_cells(holder: object, shared: Shared, ids: Container[int]) -> list[object]:
    return find_within(holder, shared, lambda value: id(value) in ids)


def leave_out_unneeded(frames: list[Frame[Any]]) -> None:
    for frame in frames:
        frame.unsaveable.update(
            (found.name, _identity(found)) for found in variables(frame) if not found.needed
        )


def largest_of(named: Iterable[tuple[str, object]], problem: CannotSave, shared: Shared) -> str:
    """Return sentences that name the largest part if the problem is one of size, and else ""."""
    if not isinstance(problem, TooLarge):
        return ""
    size, name = max(((pickled_size(value, shared), name) for name, value in named), default=(0, ""))
    return f" The largest part is `{name}`, with {size / 2**20:,.0f} MiB. {_REMEDY_FOR_SIZE}"


def _leave_out(frame: Frame[Any]) -> set[str]:
    """Return the locals that failed to save before and are not needed, to spare another failed try."""
    if not frame.unsaveable:
        return set()
    failed = [found for found in variables(frame) if frame.unsaveable.get(found.name) == _identity(found)]
    for variable in failed:
        if not issubclass(type(variable.value), _MAY_BECOME_SAVEABLE):
            _raise_if_foreign(frame, variable, type(variable.value))
    return {variable.name for variable in failed if not variable.needed}


def _spent_lists(frame: Frame[Any]) -> set[str]:
    """Return the locals that are long lists of calls or tasks, as for a `gather`, and are not needed."""
    names = set()
    for name in frame.function.program.local_names:
        if name not in frame.site.needed and name not in frame.captured:
            for value in gc.get_referents(frame.cells[name]):
                is_long = type(value) is list and len(value) > _LONG
                if is_long and isinstance(value[0], CoroutineType | asyncio.Future):
                    names.add(name)
    return names


def _identity(variable: Variable) -> tuple[type, int]:
    return type(variable.value), id(variable.value)


def note_unsaveable_variables(
    frames: Iterable[Frame[Any]], shared: Shared, own: Container[int] = ()
) -> list[tuple[Frame[Any], Variable, CannotSave]]:
    """Return the variables that cannot be saved, and have those left out that are not needed."""
    failures = [
        (frame, variable, problem)
        for frame in frames
        if frame.number
        for variable in variables(frame)
        if not (variable.role == "local" and is_running_loop(variable.value))
        and (problem := why_unsaveable(variable.value, shared, own))
    ]
    for frame, variable, _ in failures:
        frame.unsaveable[variable.name] = _identity(variable)
    return failures


def refuse_unsaveable_variables(frames: list[Frame[Any]], shared: Shared, own: Container[int]) -> None:
    """Note each variable that cannot be saved, and raise if the agent cannot do without one."""
    failures = note_unsaveable_variables(frames, shared, own)
    for frame, variable, problem in failures:
        _raise_if_foreign(frame, variable, problem.culprit)
    for frame, variable, problem in failures:
        if variable.needed:
            raise UnsaveableState(
                f"`{variable.text}` ({describe(variable.value, problem)}) is still needed after the "
                f"await at {position(frame)}, and cannot be saved: {problem}. {remedy_for(problem)}"
            ) from None


def _raise_if_foreign(frame: Frame[Any], variable: Variable, culprit: type | None) -> None:
    """Raise `Foreign` if this unsaveable variable is of a kind that the journal can do without."""
    if variable.role == "iterator":
        cause = f"the loop over `{variable.text}` cannot be saved"
        raise Foreign(position(frame), cause, "Loop over a list of values that can be saved.")
    if variable.role == "manager":
        cause = f"`with {variable.text}` cannot be saved"
        raise Foreign(position(frame), cause, _MOVE_BLOCK)
    if variable.role == "exception":
        cause = f"{variable.text} ({type_name(type(variable.value))}) cannot be saved"
        raise Foreign(position(frame), cause, "Move the await after the try block.")
    if variable.needed and culprit and hasattr(culprit, "_asyncio_future_blocking"):
        cause = f"`{variable.text}` holds an asyncio task or future that cannot be saved"
        raise Foreign(position(frame), cause, "Keep its result instead.")


def as_foreign(refusal: UnsaveableState, where: str) -> Foreign:
    """Return the cause to use the journal, for code that may hold what cannot be saved."""
    cause, _, remedy = str(refusal).rpartition(". ")
    return Foreign(where, cause or remedy.removesuffix("."), remedy if cause else "")


def unsaveable_arguments(
    request: Request | None, frame: Frame[Any], shared: Shared
) -> Iterator[tuple[str, object, CannotSave]]:
    if isinstance(request, ToolRequest):
        for parameter, value in request.arguments().items():
            if problem := why_unsaveable(value, shared):
                names = (f"`{name}`" for name, local in local_values(frame).items() if local is value)
                yield next(names, f"The argument `{parameter}` of `{request.name}`"), value, problem


def remedy_for(problem: CannotSave) -> str:
    return _REMEDY_FOR_SIZE if isinstance(problem, TooLarge) else _REMEDY
