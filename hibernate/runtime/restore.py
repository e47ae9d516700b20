"""Turn an agent's latest snapshot back into frames, on today's code."""

import contextlib
import contextvars
import functools
from typing import Any

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Boundary, checkpoint, receive, receive_any, sleep, sleep_until
from hibernate.api.registry import named_definition
from hibernate.api.tools import Tool, ToolRequest
from hibernate.capture.aliases import refuse_if_tools_are_gone
from hibernate.capture.arguments import Start
from hibernate.capture.context_managers import keep_open
from hibernate.capture.format_1_arguments import recover_arguments
from hibernate.capture.format_1_managers import reenter_on_waking
from hibernate.capture.module_changes import refuse_unmatched
from hibernate.capture.moved_code import refuse_moved_code
from hibernate.capture.stack import Snapshot, why_unsaveable
from hibernate.capture.start_arguments import (
    Arguments,
    parameters_of,
)
from hibernate.capture.versions import refuse_newer_versions
from hibernate.errors import CodeChanged, CorruptState
from hibernate.frames import Frame, Hints, restore, variables
from hibernate.model.manifest import Manifest
from hibernate.runtime.state.journal import is_journal_slot
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.dump import describe
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_lookup import Unmatched
from hibernate.snapshot.pickling import Shared, find_within
from hibernate.snapshot.shapes import missing_fields, refuse_if_lacking
from hibernate.snapshot.values import SavedValues

_LONGEST_LOAD_ON_LOOP_BYTES = 4 * 2**20
# These help to find a saved await again after an edit that changes how its function is imported.
_WAITS = {wait.__name__: wait for wait in (checkpoint, receive, receive_any, sleep, sleep_until)}


async def restore_agent(copy: WorkingCopy, agent: Agent[..., Any]) -> Start | Frame[Any]:
    """Return the agent's outermost frame, or its arguments if it has not run yet."""
    host = copy.host
    refuse_newer_versions(copy.manifest, agent)
    await host.resources.provide(copy.saved.needs.shared)
    read = functools.partial(copy.snapshots.read_values, copy.chunks, copy.saved)
    values = await host.io(read) if copy.saved.value_chunks else read()
    index.refresh(is_sure=True)
    load = functools.partial(_load, copy, values)
    is_large = values.size + len(copy.saved.body) > _LONGEST_LOAD_ON_LOOP_BYTES
    saved = await host.io(load) if is_large else load()
    return fit_to_code(saved, copy.snapshots.lacking, copy.manifest, agent, host.resources.shared)


def _load(copy: WorkingCopy, values: SavedValues) -> Any:
    snapshots, parts = copy.snapshots, (copy.chunks, copy.saved, values, copy.host.resources.shared)
    snapshots.late.recall(copy.stored.ref, copy.manifest.snapshot)
    # Unless it still waits where it was saved, a difference may be its own work, which it will do again.
    may_have_run_on = snapshots.late.objects and all(map(is_journal_slot, copy.manifest.waits))
    if may_have_run_on and not contextvars.Context().run(snapshots.are_late_objects_as_saved, *parts):
        snapshots.late.objects = []
    saved = snapshots.load(*parts)
    if isinstance(saved, Snapshot) and saved.context:
        snapshots.shared_contents = snapshots.shared_contents.plus(saved.context.named.values())
    return saved


def fit_to_code(
    saved: Start | Snapshot, lacking: list[object], manifest: Manifest, agent: Agent[..., Any], shared: Shared
) -> Start | Frame[Any]:
    """Fit loaded state to today's code, or raise `CodeChanged`. `hibernate check` uses this too."""
    refuse_if_tools_are_gone(manifest)
    state = saved.fitted_to(agent) if isinstance(saved, Start) else _frames(saved, manifest, shared)
    if not isinstance(saved, Start) and (unmatched := [one for one in lacking if type(one) is Unmatched]):
        assert isinstance(state, Frame)
        refuse_unmatched(unmatched, saved.frames, state.chain(), shared)
    # An upgrade may have mended or replaced them.
    if ids := {id(value) for value in lacking if type(value) is not Unmatched and missing_fields(value)}:
        refuse_if_lacking(find_within(still_needed(state), shared, lambda value: id(value) in ids))
    return state


def still_needed(state: Start | Frame[Any]) -> object:
    """Return the values that the agent's code can still reach."""
    if isinstance(state, Start):
        return state.args, state.kwargs
    frames = state.chain()
    values = [found.value for frame in frames for found in variables(frame) if found.needed]
    values += state.context.cells if state.context else ()
    return values, frames[-1].awaited.request, frames[-1].awaited.outcome


def _frames(saved: Snapshot, manifest: Manifest, shared: Shared) -> Frame[Any]:
    request, outcome = saved.request, None if saved.slot in manifest.again else saved.outcome
    boundary: Boundary[Any] = Boundary(request, saved.slot, outcome)
    boundary.keep_quiet()
    # The import that it went by may be gone, as when `hibernate.sleep` has become `sleep`.
    name = saved.frames[-1].awaited.partition("(")[0].rpartition(".")[2]
    awaited = request.tool if isinstance(request, ToolRequest) else _WAITS.get(name)
    root = restore(saved.frames, boundary, Hints(awaited, _is_repeatable, named_definition))
    root.context = saved.context
    refuse_moved_code(saved, root.chain())
    if isinstance(request, ToolRequest) and outcome is None:
        _refuse_if_unfit(request)
    for frame, before in zip(root.chain(), saved.frames, strict=True):
        if before.version != frame.function.version:
            _refuse_if_unsaveable(frame, shared)
        keep_open(frame)
        if saved.is_format_1:
            index.refresh()
            reenter_on_waking(frame)
    return root


def _refuse_if_unfit(request: ToolRequest) -> None:
    try:
        request.check_fit()
    except TypeError as error:
        raise CodeChanged(
            f"A saved call no longer fits its tool: {error}. Keep its parameters, and give new ones defaults."
        ) from None


def _is_repeatable(function: object) -> bool:
    return function is checkpoint or (isinstance(function, Tool) and function.effect == "read")


def _refuse_if_unsaveable(frame: Frame[Any], shared: Shared) -> None:
    """Stop if an upgrade made a value that cannot be saved, before that fails the agent's code."""
    for variable in variables(frame):
        if variable.needed and (problem := why_unsaveable(variable.value, shared)):
            raise CodeChanged(
                f"After the upgrade of `{frame.function.__qualname__}`, `{variable.text}` "
                f"({describe(variable.value, problem)}) cannot be saved: {problem}. Mend the upgrade."
            )


async def complete_start(copy: WorkingCopy, agent: Agent[..., Any]) -> None:
    """Add what only the agent's code can tell: after a start by name, its parameters and its seed."""
    manifest, head = copy.manifest, copy.head.head
    arguments = None
    if manifest.arguments and not (manifest.versions or manifest.boundary_ms):
        (chunk,) = await copy.host.io(copy.chunks.read, [manifest.arguments])
        arguments = Arguments.from_bytes(bytes(chunk.data))
        arguments.parameters = parameters_of(agent)
        manifest.seed = manifest.seed or arguments.seed(copy.stored.keys, manifest)
    elif not manifest.arguments and head.retained[0].number == 1:  # While format 1's start is still kept.
        with contextlib.suppress(CorruptState):
            arguments = await copy.host.io(recover_arguments, copy.stored, head, agent)
    if arguments:
        manifest.arguments = arguments.save(copy.chunks)
