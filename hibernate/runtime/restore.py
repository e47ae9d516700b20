"""Turn an agent's latest snapshot back into frames, on today's code."""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from hibernate.api.agents import Agent
from hibernate.api.boundaries import (
    Boundary,
    WaitRequest,
    checkpoint,
    receive,
    receive_any,
    sleep,
    sleep_until,
)
from hibernate.api.registry import named_definition
from hibernate.api.tools import Tool, ToolRequest
from hibernate.capture.aliases import refuse_if_tools_are_gone
from hibernate.capture.arguments import Start
from hibernate.capture.context_managers import keep_open
from hibernate.capture.cut import Cut
from hibernate.capture.format_1_arguments import recover_arguments
from hibernate.capture.format_1_managers import reenter_on_waking
from hibernate.capture.live_values import EndedTask, SavedGenerator, searching
from hibernate.capture.module_changes import refuse_unmatched
from hibernate.capture.moved_code import SavedStack, refuse_moved_code
from hibernate.capture.saveable import why_unsaveable
from hibernate.capture.saved_tasks import SavedTask
from hibernate.capture.stack import Snapshot
from hibernate.capture.start_arguments import (
    Arguments,
    parameters_of,
)
from hibernate.capture.versions import refuse_newer_versions
from hibernate.errors import CodeChanged, CorruptState
from hibernate.frames import BaseGenerator, Frame, Hints, explaining, frames_under, restore, variables
from hibernate.frames.frame import unstarted_frame
from hibernate.frames.markers import Yield
from hibernate.frames.upgrades import Departing
from hibernate.model.manifest import Manifest
from hibernate.runtime.handlers.edited_waits import EditedWait, fit_wait
from hibernate.runtime.handlers.restart import restart_advice
from hibernate.runtime.state.journal import is_journal_slot
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.dump import describe
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_lookup import Unmatched
from hibernate.snapshot.pickling import Shared, find_within
from hibernate.snapshot.running_loop import loop_to_wake_on
from hibernate.snapshot.shapes import missing_fields, refuse_if_lacking
from hibernate.snapshot.values import SavedValues
from hibernate.tasks.adoption import keep_sources
from hibernate.tasks.loaded import Loaded
from hibernate.tasks.task import AgentTask

_LONGEST_LOAD_ON_LOOP_BYTES = 4 * 2**20
# These help to find a saved await again after an edit that changes how its function is imported.
_WAITS = {wait.__name__: wait for wait in (checkpoint, receive, receive_any, sleep, sleep_until)}


class RestoredTask(NamedTuple):
    """A blank task, with the awaitable that takes it back to where it waited."""

    task: AgentTask
    root: Any
    saved: SavedTask | None  # None if it is the only task of a snapshot.
    locks: list[Any] | None = None  # If a retry has brought it back: those that it has to take again.


class Restored(NamedTuple):
    """An agent's tasks on today's code, and all else of its snapshot that an event loop has to be given."""

    tasks: list[RestoredTask]  # The main one is first.
    loaded: Loaded
    cut: Cut | None

    @property
    def main(self) -> RestoredTask:
        return self.tasks[0]


async def restore_agent(copy: WorkingCopy, agent: Agent[..., Any]) -> Start | Restored:
    """Return the agent's tasks, or its arguments if it has not run yet."""
    host = copy.host
    refuse_newer_versions(copy.manifest, agent)
    await host.resources.provide(copy.saved.needs.shared)
    read = functools.partial(copy.snapshots.read_values, copy.chunks, copy.saved)
    values = await host.io(read) if copy.saved.value_chunks else read()
    index.refresh(is_sure=True)
    keep_sources()
    load = functools.partial(_load, copy, values, asyncio.get_running_loop())
    is_large = values.size + len(copy.saved.body) > _LONGEST_LOAD_ON_LOOP_BYTES
    saved = await host.io(load) if is_large else load()
    return fit_to_code(saved, copy.snapshots.lacking, copy.manifest, agent, host.resources.shared)


def _load(copy: WorkingCopy, values: SavedValues, loop: asyncio.AbstractEventLoop) -> Any:
    loop_to_wake_on.set(loop)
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
    saved: Start | Snapshot | Cut,
    lacking: list[object],
    manifest: Manifest,
    agent: Agent[..., Any],
    shared: Shared,
) -> Start | Restored:
    """Fit loaded state to today's code, or raise `CodeChanged` or `Departing`. `check` uses this too."""
    try:
        return _fit_to_code(saved, lacking, manifest, agent, shared)
    except Departing as departing:
        departing.saved = saved
        raise


def _fit_to_code(
    saved: Start | Snapshot | Cut,
    lacking: list[object],
    manifest: Manifest,
    agent: Agent[..., Any],
    shared: Shared,
) -> Start | Restored:
    loaded = None if isinstance(saved, Start) else saved.table or Loaded()
    with searching(loaded):
        state: Start | Restored
        if isinstance(saved, Start):
            state = saved.fitted_to(agent)
        else:
            assert loaded is not None
            fitting = _Fitting(loaded, manifest, shared, [one for one in lacking if type(one) is Unmatched])
            state = fitting.of_cut(saved) if isinstance(saved, Cut) else fitting.of_snapshot(saved)
        refuse_if_tools_are_gone(manifest)  # This comes later, since a `Restart` needs none of them.
        # An upgrade may have mended or replaced them.
        if ids := {id(value) for value in lacking if type(value) is not Unmatched and missing_fields(value)}:
            refuse_if_lacking(find_within(still_needed(state), shared, lambda value: id(value) in ids))
    return state


def still_needed(state: Start | Restored) -> object:
    """Return the values that the agent's code can still reach. Search them inside `searching`."""
    if isinstance(state, Start):
        return state.args, state.kwargs
    values: list[object] = []
    for task in state.tasks:
        frames = frames_under(task.root)
        values += [found.value for frame in frames for found in variables(frame) if found.needed]
        values += [frame.relay.saved() for frame in frames if frame.relay]
        context = task.saved.context if task.saved else frames[0].context
        values += context.cells if context else ()
        awaited = frames[-1].awaited if frames else task.root
        if type(awaited) is Boundary:
            values += awaited.request, awaited.outcome
        if task.saved:
            values += task.saved.awaited, task.saved.progress
    return values


class _Fitting:
    """Fits each stack of one snapshot to today's code."""

    def __init__(self, loaded: Loaded, manifest: Manifest, shared: Shared, unmatched: list[Any]) -> None:
        self._loaded, self._manifest, self._shared, self._unmatched = loaded, manifest, shared, unmatched
        self._last_resort: Callable[[], str] = str

    def of_snapshot(self, saved: Snapshot) -> Restored:
        self._generators(saved)
        outcome = None if saved.slot in self._manifest.again else saved.outcome
        root = self._at_boundary(
            saved, Boundary(saved.request, saved.slot, outcome), is_over=outcome is not None
        )
        if saved.is_format_1:
            index.refresh()
            for frame in root.chain():
                reenter_on_waking(frame)
        main = self._loaded.tasks.get(0) or AgentTask.__new__(AgentTask)
        return Restored([RestoredTask(main, root, None)], self._loaded, None)

    def of_cut(self, cut: Cut) -> Restored:
        objects, tasks = self._loaded.objects, []
        for task, row in list(cut.rows()):
            objects[id(task)] = task, row
        rows = sorted(objects.items(), key=lambda item: bool(getattr(item[1][0], "serial", 1)))
        self._generators(next((row for _, (_, row) in rows if type(row) is SavedTask), None))
        for key, (task, row) in rows:  # The main task is first, as its upgrade may give the others up.
            failure = row.failure if type(row) is EndedTask else None
            if failure and not failure.calls.keys().isdisjoint(self._manifest.again):
                tasks.append(self._task(task, failure.task)._replace(locks=failure.locks))
            elif type(row) is SavedTask:
                tasks.append(self._task(task, row))
            else:
                continue
            del objects[key]
        return Restored(sorted(tasks, key=lambda one: one.task.serial), self._loaded, cut)

    def _generators(self, main: SavedStack | None) -> None:
        """Restore the generators. If one does not fit, an upgrade of the main task's may still give it up."""
        if main and main.frames:
            self._last_resort = functools.partial(restart_advice, main.frames[0])
        try:
            self._restore_generators()
        except CodeChanged:
            with contextlib.suppress(CodeChanged):
                restore(main.frames if main else [], None)
            raise

    def _restore_generators(self) -> None:
        for generator, saved in self._loaded.objects.values():
            if type(saved) is SavedGenerator:
                generator.restore(self._stack(saved, Yield(None), None))
            elif issubclass(type(generator), BaseGenerator) and saved:
                generator.restore(unstarted_frame(*saved))

    def _task(self, task: AgentTask, saved: SavedTask) -> RestoredTask:
        if (at := saved.progress.boundary) is not None:
            boundary: Boundary[Any] = Boundary(at.request, at.slot)
            boundary.in_cut, is_over = at, at.outcome is not None and at.slot not in self._manifest.again
            return RestoredTask(task, self._at_boundary(saved, boundary, is_over=is_over), saved)
        awaited = saved.awaited[0](*saved.awaited[1]) if type(saved.awaited) is tuple else saved.awaited
        return RestoredTask(task, self._stack(saved, awaited, None), saved)

    def _at_boundary(self, saved: Snapshot | SavedTask, boundary: Boundary[Any], *, is_over: bool) -> Any:
        boundary.keep_quiet()
        request = boundary.request
        # The import that it went by may be gone, as when `hibernate.sleep` has become `sleep`.
        name = saved.frames[-1].awaited.partition("(")[0].rpartition(".")[2] if saved.frames else ""
        callee = request.tool if isinstance(request, ToolRequest) else _WAITS.get(name)
        wait = EditedWait(request) if isinstance(request, WaitRequest) and request.signals else None
        root = self._stack(saved, boundary, callee, wait)
        if isinstance(request, ToolRequest) and not is_over:
            _refuse_if_unfit(request)
        if (wait or (request is None and is_over)) and (frames := frames_under(root)):
            with explaining(saved.frames[-1], self._last_resort):
                fit_wait(boundary, saved.frames[-1], frames[-1], self._manifest)
        return root

    def _stack(
        self, saved: SavedStack, innermost: object, callee: object, wait: EditedWait | None = None
    ) -> Any:
        root = restore(
            saved.frames, innermost, Hints(callee, _is_repeatable, named_definition, self._last_resort), wait
        )
        if frames := frames_under(root):
            frames[0].context = getattr(saved, "context", None)
            refuse_moved_code(saved, frames, self._last_resort)
        for frame, before in zip(frames, saved.frames, strict=False):
            if before.version != frame.function.version:
                _refuse_if_unsaveable(frame, self._shared)
            keep_open(frame)
        if self._unmatched:
            refuse_unmatched(self._unmatched, saved.frames, frames[: len(saved.frames)], self._shared)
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
