"""Save an agent's frames as one graph, or say exactly what stands in the way."""

import functools
import gc
import itertools
import os
from collections.abc import Container, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

from hibernate.api.boundaries import Request, WaitRequest
from hibernate.api.context_variables import SavedContext, is_set_by_agent, save_context
from hibernate.api.tools import ToolRequest
from hibernate.capture.aliases import Aliases
from hibernate.capture.arguments import Start
from hibernate.capture.context_managers import can_stay_open, is_of_process
from hibernate.capture.late_globals import late_objects, newest_late_objects, with_their_parts
from hibernate.capture.step_order import CodeOrder, code_order
from hibernate.errors import UnsaveableState
from hibernate.frames import (
    Frame,
    SavedFrame,
    Variable,
    held_values,
    hidden_values,
    local_values,
    save,
    variables,
)
from hibernate.model.outcome import Outcome
from hibernate.redact.annotations import marked
from hibernate.redact.swapping import Swap
from hibernate.snapshot.dump import describe, dump_value, type_name
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.module_index import index, is_iterator
from hibernate.snapshot.module_links import ModuleLinks
from hibernate.snapshot.parcels import pickled_size, wrap
from hibernate.snapshot.pickling import CannotSave, Shared, TooLarge, find_within, with_module_links
from hibernate.snapshot.redaction_policy import current_dropper, swap_for
from hibernate.snapshot.skeleton import Draft
from hibernate.snapshot.snapshots import Snapshots

_REMEDY = "Make it with a @hibernate.resource function, or open it inside the tool that uses it."
_MOVE_BLOCK = "Move the block into a tool, or the await out of the block."
_REMEDY_FOR_SIZE = "Keep large data in hibernate.Artifact values, split up if need be, or in a History."


@dataclass
class Snapshot:
    """The saved frames, and the boundary that the innermost one awaits.

    It has a `request` if it was taken before that boundary, and an `outcome` if after.
    """

    frames: list[SavedFrame]
    slot: str
    request: Request | None = None
    outcome: Outcome | None = None
    order: CodeOrder = ()
    context: SavedContext | None = None
    steps: ClassVar[tuple[tuple[bytes, ...], ...]] = ()  # What format 1 has in place of `order`.

    @property
    def is_format_1(self) -> bool:
        return "order" not in vars(self)


class Foreign(Exception):
    """The stack cannot be saved here, so the boundary goes to the journal."""

    def __init__(self, where: str, cause: str, remedy: str) -> None:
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


def fingerprint_of(request: Request, shared: Shared, names: Aliases) -> str:
    """Return the digest by which a replay recognises this request in the journal."""
    identity = request.identity()
    if type(request) is ToolRequest:  # Its subclasses have identities of their own.
        identity = names.of_tool(request.tool), request.args, request.kwargs
    swap = swap_for_request(request, shared)
    return fingerprint(identity, shared, swap, names.of_definition, names.of_member)


def swap_for_request(
    request: Request, shared: Shared, outcome: Outcome | None = None, context: SavedContext | None = None
) -> Swap | None:
    """Return what replaces dropped values in a boundary that is saved without its stack."""
    return _swap_for_stack([], [], shared, request, outcome, context)


def context_of_call(shared: Shared) -> SavedContext | None:
    """Return the context variables that a tool sees, but for those that cannot be saved."""
    return save_context(is_wanted=lambda value: not why_unsaveable(value, shared))


def dump_start(snapshots: Snapshots, start: Start, agent: str, arguments: Mapping[str, Any]) -> Draft:
    """Pickle the start of an agent, or raise `UnsaveableState` naming the argument at fault."""
    if swap := swap_for(arguments):
        swap.name_items(_positional(arguments, start.args), start.args)
        swap.keep([name for name, _ in start.layout])
    try:
        return snapshots.draft(start, {}, swap)
    except CannotSave as problem:
        for name, value in () if isinstance(problem, TooLarge) else arguments.items():
            dump_value(value, f"The argument `{name}` of `{agent}`")
        largest = _largest(arguments.items(), problem, {})
        raise UnsaveableState(f"The arguments of `{agent}` cannot be saved: {problem}.{largest}") from None


def dump_stack(
    snapshots: Snapshots,
    frames: list[Frame[Any]],
    slot: str,
    shared: Shared,
    request: Request | None = None,
    outcome: Outcome | None = None,
) -> Draft:
    """Pickle the frames and their boundary, leaving out unsaveable locals that are no longer needed.

    Raise `Foreign` if the boundary should go to the journal instead, and else `UnsaveableState` naming the
    variable at fault.
    """

    def attempt() -> Draft:
        saved = _save_frames(frames, shared, request, outcome)
        if swap := _swap_for_stack(frames, saved, shared, request, outcome, context):
            swap.keep([slot])
        snapshot = Snapshot(saved, slot, request, outcome, code_order(frames), context)
        draft = _draft(snapshots, snapshot, shared, swap, late, own)
        draft.shared_contents += context.named.values() if context else ()
        frames[0].context = context
        return draft

    index.refresh()
    for frame in frames:
        _raise_if_block_is_of_process(frame, shared)
    functions = [frame.function for frame in frames]
    is_wait = isinstance(request, WaitRequest) or (isinstance(request, ToolRequest) and request.tool.approval)
    late = late_objects(functions, held_values(frames)) if is_wait else newest_late_objects(functions)
    _refuse_late_variables(late.values(), frames[-1])
    own, context = _iterators_in_loops(frames), save_context(held_values(frames))
    try:
        return attempt()
    except TooLarge:
        _leave_out_unneeded(frames)
    except CannotSave:
        _refuse_unsaveable_variables(frames, shared, own)
        _refuse_unsaveable_context(context, frames[-1], shared)
    try:
        return attempt()
    except TooLarge as problem:
        named = [(found.text, found.value) for frame in frames for found in variables(frame) if found.needed]
        named += context.named.items() if context else ()
        named += request.arguments().items() if isinstance(request, ToolRequest) else ()
        where, largest = position(frames[-1]), _largest(named, problem, shared)
        raise UnsaveableState(f"The state at {where} cannot be saved: {problem}.{largest}") from None
    except CannotSave as problem:
        for name, value, cause in _unsaveable_arguments(request, frames[-1], shared):
            raise UnsaveableState(
                f"{name} ({describe(value, cause)}) cannot be saved, and is passed to a tool at "
                f"{position(frames[-1])}: {cause}. {_remedy(cause)}"
            ) from None
        raise UnsaveableState(f"The state at {position(frames[-1])} cannot be saved: {problem}.") from None


def _draft(
    snapshots: Snapshots,
    snapshot: Snapshot,
    shared: Shared,
    swap: Swap | None,
    late: Mapping[int, object],
    own: Container[int],
) -> Draft:
    """Pickle the snapshot with links to late objects: those that globals took in after the import.

    A second pass adds the parts of any late object that the stack holds for the first time, which is rare.
    """
    save = functools.partial(snapshots.draft, snapshot, shared, swap)
    known = with_their_parts(snapshots.late.objects, shared)
    draft = with_module_links(save, lambda: ModuleLinks({**late, **known}, own))
    if any(id(value) not in known for value in draft.late):
        known = with_their_parts(draft.late, shared)
        draft = with_module_links(save, lambda: ModuleLinks(known, own))
    return draft


def _raise_if_block_is_of_process(frame: Frame[Any], shared: Shared) -> None:
    blocks = {id(variable.value): variable for variable in hidden_values(frame, "manager")}
    frame.managers = {key: known for key, known in frame.managers.items() if key in blocks}
    for variable in blocks.values():
        if is_of_process(variable.value, frame):
            raise Foreign(position(frame), f"`with {variable.text}` uses a module's object", _MOVE_BLOCK)
        if not can_stay_open(variable.value, shared, frame):
            _raise_if_foreign(frame, variable, None)


def _iterators_in_loops(frames: list[Frame[Any]]) -> set[int]:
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


def _refuse_late_variables(late: Iterable[object], frame: Frame[Any]) -> None:
    for value in late:
        if type(value) is ContextVar and is_set_by_agent(value):
            raise UnsaveableState(
                f"The context variable {value.name!r} is set at {position(frame)}, and cannot be saved, "
                "since another process would not find it. Make it as its module is imported."
            )


def _refuse_unsaveable_context(context: SavedContext | None, frame: Frame[Any], shared: Shared) -> None:
    for name, value in context.named.items() if context else ():
        if problem := why_unsaveable(value, shared):
            raise UnsaveableState(
                f"The context variable `{name}` ({describe(value, problem)}) is still set at the await at "
                f"{position(frame)}, and cannot be saved: {problem}. {_remedy(problem)}"
            ) from None


def _save_frames(frames: list[Frame[Any]], shared: Shared, *boundary: object) -> list[SavedFrame]:
    """Save the frames, keeping any local that a saved closure shares, so that the two stay linked."""
    left_out = [(frame, _leave_out(frame)) for frame in frames]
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


def _swap_for_stack(
    frames: list[Frame[Any]],
    saved: list[SavedFrame],
    shared: Shared,
    request: Request | None,
    outcome: Outcome | None = None,
    context: SavedContext | None = None,
) -> Swap | None:
    """Return what replaces dropped values in these frames and this boundary, or None if none is dropped."""
    if not current_dropper():
        return None
    arguments = request.named() if isinstance(request, ToolRequest) else {}
    each_locals = [marked(frame.function, local_values(frame)) for frame in frames]
    cells = list(context.cells_by_name()) if context else []
    each_locals += [{name: cell.cell_contents} for name, cell in cells]
    swap = swap_for([each_locals, arguments, outcome, [list(one.hidden.values()) for one in saved]], shared)
    assert swap is not None
    swap.name_cells(cells)
    swap.keep([*context.names, *context.defined] if context else ())
    for one in saved:
        swap.name_cells(one.locals.items())
        swap.keep([one.awaited, *one.hidden, *one.references, *one.unbound])
    if isinstance(request, ToolRequest):
        swap.name_items(_positional(arguments, request.args), request.args)
    elif isinstance(request, WaitRequest):
        swap.keep([*request.signals, request.child])
    return swap


def _positional(arguments: Mapping[str, Any], args: tuple[Any, ...]) -> list[str]:
    """Return the names of `args`, up to any that `*rest` takes."""
    pairs = zip(arguments.items(), args, strict=False)
    return [name for (name, _), _ in itertools.takewhile(lambda pair: pair[0][1] is pair[1], pairs)]


def _leave_out_unneeded(frames: list[Frame[Any]]) -> None:
    for frame in frames:
        frame.unsaveable.update(
            (found.name, _identity(found)) for found in variables(frame) if not found.needed
        )


def _largest(named: Iterable[tuple[str, object]], problem: CannotSave, shared: Shared) -> str:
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
        _raise_if_foreign(frame, variable, type(variable.value))
    return {variable.name for variable in failed if not variable.needed}


def _identity(variable: Variable) -> tuple[type, int]:
    return type(variable.value), id(variable.value)


def _refuse_unsaveable_variables(frames: list[Frame[Any]], shared: Shared, own: Container[int]) -> None:
    """Note each variable that cannot be saved, and raise if the agent cannot do without one."""
    failures = [
        (frame, variable, problem)
        for frame in frames
        for variable in variables(frame)
        if (problem := why_unsaveable(variable.value, shared, own))
    ]
    for frame, variable, _ in failures:
        frame.unsaveable[variable.name] = _identity(variable)
    for frame, variable, problem in failures:
        _raise_if_foreign(frame, variable, problem.culprit)
    for frame, variable, problem in failures:
        if variable.needed:
            raise UnsaveableState(
                f"`{variable.text}` ({describe(variable.value, problem)}) is still needed after the "
                f"await at {position(frame)}, and cannot be saved: {problem}. {_remedy(problem)}"
            ) from None


def _raise_if_foreign(frame: Frame[Any], variable: Variable, culprit: type | None) -> None:
    """Raise `Foreign` if this unsaveable variable is of a kind that the journal can do without."""
    if variable.role == "iterator":
        cause = f"the loop over `{variable.text}` cannot be saved"
        raise Foreign(position(frame), cause, "Loop over a list instead.")
    if variable.role == "manager":
        cause = f"`with {variable.text}` cannot be saved"
        raise Foreign(position(frame), cause, _MOVE_BLOCK)
    if variable.role == "exception":
        cause = f"{variable.text} ({type_name(type(variable.value))}) cannot be saved"
        raise Foreign(position(frame), cause, "Move the await after the try block.")
    if variable.needed and culprit and hasattr(culprit, "_asyncio_future_blocking"):
        cause = f"`{variable.text}` holds an asyncio task"
        raise Foreign(position(frame), cause, "Keep the task's result instead of the task.")


def _unsaveable_arguments(
    request: Request | None, frame: Frame[Any], shared: Shared
) -> Iterator[tuple[str, object, CannotSave]]:
    if isinstance(request, ToolRequest):
        for parameter, value in request.arguments().items():
            if problem := why_unsaveable(value, shared):
                names = (f"`{name}`" for name, local in local_values(frame).items() if local is value)
                yield next(names, f"The argument `{parameter}` of `{request.name}`"), value, problem


def _remedy(problem: CannotSave) -> str:
    return _REMEDY_FOR_SIZE if isinstance(problem, TooLarge) else _REMEDY
