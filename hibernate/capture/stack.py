"""Save the frames of an agent that has one task as one graph, or say exactly what stands in the way."""

import functools
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from hibernate.api.boundaries import Request, WaitRequest
from hibernate.api.context_variables import SavedContext, save_context
from hibernate.api.tools import ToolRequest
from hibernate.capture.aliases import Aliases
from hibernate.capture.arguments import Start
from hibernate.capture.late_globals import late_objects, newest_late_objects, with_their_parts
from hibernate.capture.live_values import LiveValues
from hibernate.capture.saveable import (
    Blocks,
    as_foreign,
    iterators_in_loops,
    largest_of,
    leave_out_unneeded,
    note_unsaveable_variables,
    position,
    refuse_late_variables,
    refuse_unsaveable_context,
    refuse_unsaveable_variables,
    remedy_for,
    save_frames,
    unsaveable_arguments,
    why_unsaveable,
)
from hibernate.capture.step_order import CodeOrder, code_order
from hibernate.capture.swaps import positional_names, swap_for_request, swap_for_stacks
from hibernate.errors import UnsaveableState
from hibernate.frames import (
    Frame,
    SavedFrame,
    held_values,
    variables,
)
from hibernate.model.outcome import Outcome
from hibernate.redact.swapping import Swap
from hibernate.snapshot.dump import describe, dump_value
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_links import ModuleLinks
from hibernate.snapshot.pickling import CannotSave, Shared, TooLarge, with_module_links
from hibernate.snapshot.redaction_policy import swap_for
from hibernate.snapshot.skeleton import Draft
from hibernate.snapshot.snapshots import Snapshots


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
    table: Any = None  # It loads with the tasks and generators that the frames hold.
    steps: ClassVar[tuple[tuple[bytes, ...], ...]] = ()  # What format 1 has in place of `order`.

    @property
    def is_format_1(self) -> bool:
        return "order" not in vars(self)


def fingerprint_of(request: Request, shared: Shared, names: Aliases) -> str:
    """Return the digest by which a replay recognises this request in the journal."""
    identity = request.identity()
    if type(request) is ToolRequest:  # Its subclasses have identities of their own.
        identity = names.of_tool(request.tool), request.args, request.kwargs
    swap = swap_for_request(request, shared)
    return fingerprint(identity, shared, swap, names.of_definition, names.of_member)


def context_of_call(shared: Shared) -> SavedContext | None:
    """Return the context variables that a tool sees, but for those that cannot be saved."""
    return save_context(is_wanted=lambda value: not why_unsaveable(value, shared))


def dump_start(snapshots: Snapshots, start: Start, agent: str, arguments: Mapping[str, Any]) -> Draft:
    """Pickle the start of an agent, or raise `UnsaveableState` naming the argument at fault."""
    if swap := swap_for(arguments):
        swap.name_items(positional_names(arguments, start.args), start.args)
        swap.keep([name for name, _ in start.layout])
    try:
        return snapshots.draft(start, {}, swap)
    except CannotSave as problem:
        for name, value in () if isinstance(problem, TooLarge) else arguments.items():
            dump_value(value, f"The argument `{name}` of `{agent}`")
        largest = largest_of(arguments.items(), problem, {})
        raise UnsaveableState(f"The arguments of `{agent}` cannot be saved: {problem}.{largest}") from None


def dump_stack(
    snapshots: Snapshots,
    frames: list[Frame[Any]],
    slot: str,
    shared: Shared,
    request: Request | None = None,
    outcome: Outcome | None = None,
    live: LiveValues | None = None,
    will_wait: bool = False,
) -> Draft:
    """Pickle the frames and their boundary, leaving out unsaveable locals that are no longer needed.

    Raise `Foreign` if the boundary should go to the journal instead. If a value that cannot be saved is all
    that stands in the way of a stack of decorated functions, raise `UnsaveableState` naming the variable.
    """
    will_wait |= may_wait(request)
    if live is None:
        return _dump_stack(snapshots, frames, slot, shared, request, outcome, None, will_wait)
    live.was_needed = any(frame.function.is_adopted for frame in frames)
    try:
        with live.saving():
            return _dump_stack(snapshots, frames, slot, shared, request, outcome, live, will_wait)
    except UnsaveableState as refusal:
        if not live.was_needed:
            raise
        raise as_foreign(refusal, position(frames[-1])) from None


def _dump_stack(
    snapshots: Snapshots,
    frames: list[Frame[Any]],
    slot: str,
    shared: Shared,
    request: Request | None,
    outcome: Outcome | None,
    live: LiveValues | None,
    will_wait: bool,
) -> Draft:
    def attempt() -> Draft:
        had_table = bool(live and live.has_saved_table)
        draft = pickle_once()
        # It does not call itself, since that cycle would keep each step's values until a collection.
        if live and live.has_saved_table and not had_table:
            draft = pickle_once()
        draft.shared_contents += context.named.values() if context else ()
        frames[0].context = context
        return draft

    def pickle_once() -> Draft:
        saved = save_frames(frames, shared, request, outcome)
        if swap := swap_for_stacks([*frames, *others], saved, shared, [request], [outcome], [context]):
            swap.keep([slot])
        table = live.table if live and live.has_saved_table else None
        snapshot = Snapshot(saved, slot, request, outcome, code_order(frames), context, table)
        stand_ins = live.stand_ins(with_values=live.was_needed) if live else {}
        return draft_with_links(snapshots, snapshot, shared, swap, late, own, stand_ins)

    index.refresh()
    for frame in frames:
        (live or Blocks()).refuse_blocks(frame, shared)
    others = live.generator_frames() if live else []
    functions = [frame.function for frame in (*frames, *others)]
    late = late_objects(functions, held_values(frames)) if will_wait else newest_late_objects(functions)
    refuse_late_variables(late.values(), frames[-1])
    own, context = iterators_in_loops([*frames, *others]), save_context(held_values(frames))
    try:
        return attempt()
    except TooLarge:
        leave_out_unneeded(frames)
    except CannotSave:
        note_unsaveable_variables(others, shared, own)
        refuse_unsaveable_variables(frames, shared, own)
        refuse_unsaveable_context(context, frames[-1], shared)
    try:
        return attempt()
    except TooLarge as problem:
        named = [(found.text, found.value) for frame in frames for found in variables(frame) if found.needed]
        named += context.named.items() if context else ()
        named += request.arguments().items() if isinstance(request, ToolRequest) else ()
        where, largest = position(frames[-1]), largest_of(named, problem, shared)
        raise UnsaveableState(f"The state at {where} cannot be saved: {problem}.{largest}") from None
    except CannotSave as problem:
        for name, value, cause in unsaveable_arguments(request, frames[-1], shared):
            raise UnsaveableState(
                f"{name} ({describe(value, cause)}) cannot be saved, and is passed to a tool at "
                f"{position(frames[-1])}: {cause}. {remedy_for(cause)}"
            ) from None
        raise UnsaveableState(f"The state at {position(frames[-1])} cannot be saved: {problem}.") from None


def may_wait(request: Request | None) -> bool:
    """Tell whether the agent may hibernate at this boundary."""
    return isinstance(request, WaitRequest) or bool(
        isinstance(request, ToolRequest) and request.tool.approval
    )


def draft_with_links(
    snapshots: Snapshots,
    snapshot: object,
    shared: Shared,
    swap: Swap | None,
    late: Mapping[int, object],
    own: Container[int],
    stand_ins: Mapping[int, list[Any]],
) -> Draft:
    """Pickle the snapshot with links to late objects: those that globals took in after the import.

    A second pass adds the parts of any late object that the stack holds for the first time, which is rare.
    """
    save = functools.partial(snapshots.draft, snapshot, shared, swap)
    known = with_their_parts(snapshots.late.objects, shared)
    draft = with_module_links(save, lambda: ModuleLinks({**late, **known}, own, stand_ins))
    if any(id(value) not in known for value in draft.late):
        known = with_their_parts(draft.late, shared)
        draft = with_module_links(save, lambda: ModuleLinks(known, own, stand_ins))
    return draft
