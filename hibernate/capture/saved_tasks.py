"""Turn a task that is at rest into plain data."""

import asyncio
import inspect
import os
import sys
import traceback
from dataclasses import dataclass
from types import CoroutineType, FrameType
from typing import Any, ClassVar, NamedTuple

from hibernate.api.boundaries import Boundary, FrameworkCall, Request
from hibernate.api.context_variables import SavedContext, save_context
from hibernate.capture.live_values import LiveValues
from hibernate.capture.saveable import Foreign, position, save_frames
from hibernate.capture.step_order import CodeOrder, code_order
from hibernate.frames import Frame, SavedFrame, held_values, hidden_values
from hibernate.model.outcome import Outcome
from hibernate.snapshot.module_parts import is_users_module
from hibernate.snapshot.pickling import Shared
from hibernate.tasks.adoption import refusals
from hibernate.tasks.cancellation import saved_cancels
from hibernate.tasks.futures import saved_observers
from hibernate.tasks.paths import TaskPath, path_of
from hibernate.tasks.task import AgentTask, Leaf
from hibernate.tasks.tracker import frames_of, framework_modules, is_gathering, is_shield

_INTO_TOOL = "Move that await into a tool."


class Unrested(Foreign):
    """A task awaits what cannot be saved, such as a socket or a thread, and may soon be past it."""


class SavedBoundary(NamedTuple):
    """The boundary that a task awaits."""

    slot: str
    request: Request
    outcome: Outcome | None = None  # If it has ended, and the task is yet to be told.
    as_begun: Request | None = None  # With its arguments as they were, if other tasks have changed them.
    has_changed: bool = False  # Other tasks changed its arguments before it was approved.
    signal: tuple[str, int] | None = None  # The name and the number of the signal in the outcome.


class Progress(NamedTuple):
    """What the runtime knows of a task."""

    boundary: SavedBoundary | None
    key_counts: dict[str, int]
    is_cancelled_late: bool | None  # None unless a cancellation is held back. See `Cancels`.


@dataclass
class SavedTask:
    """A task that has not ended. Snapshots store the names of its fields."""

    frames: list[SavedFrame]
    order: CodeOrder
    context: SavedContext | None
    awaited: Any  # A future, a leaf's class and arguments, or None at a boundary.
    progress: Progress
    observers: list[Any]
    name: str
    ran_at: int
    path: tuple[str, dict[str, int]]
    cancelling: int
    cancels: tuple[int, bool]
    attributes: dict[str, Any]  # Those that the agent has set on the task.
    steps: ClassVar[tuple[()]] = ()


class Failure(NamedTuple):
    """A task as it was at the boundary whose error ended it, for a retry to go on from there."""

    task: SavedTask
    calls: dict[str, bytes]  # By slot, as JSON: that call and those inside it.
    locks: list[Any]  # Those that it held there, and has let go of since.


def save_task(task: AgentTask, progress: Progress, live: LiveValues, shared: Shared) -> SavedTask:
    """Return a task as plain data that shares its values, or raise `Foreign`."""
    frames, awaited = task.stack()
    if type(awaited) is Boundary and progress.boundary and progress.boundary.request is awaited.request:
        awaited = None
    elif progress.boundary or not (isinstance(awaited, asyncio.Future) or issubclass(type(awaited), Leaf)):
        raise why_foreign(task, is_at_boundary=bool(progress.boundary))
    elif isinstance(awaited, Leaf):
        if awaited.on is not None and not live.is_own(awaited.on, looks_again=awaited.can_be_told):
            cause = f"a task waits on a {type(awaited.on).__name__} that belongs to the process"
            raise Unrested(where_is(task), cause, "Make it in the agent.")
        awaited = type(awaited), awaited.saved(live.table)
    elif not _stands_for_tasks(awaited):
        raise why_foreign(task, is_at_boundary=False)
    for frame in frames:
        live.refuse_blocks(frame, shared)
    context, cancels = _in_context(task, frames)
    if frames:
        frames[0].context = context
    return SavedTask(
        frames=save_frames(frames, shared, progress.boundary),
        order=code_order(frames),
        context=context,
        awaited=awaited,
        progress=progress,
        observers=saved_observers(task),
        name=task.get_name(),
        ran_at=task.ran_at,
        path=(path_of(task) or TaskPath()).saved(),
        cancelling=task.cancelling(),
        cancels=cancels,
        attributes=task.attributes(),
    )


def locks_held_by(frames: list[Frame[Any]]) -> list[Any] | None:
    """Return the locks that an error would release on its way out of these frames.

    The result is None if it would run any other code, after which the frames cannot go on.
    """
    locks = [found.value for frame in frames for found in hidden_values(frame, "manager")]
    is_plain = all(isinstance(lock, asyncio.Lock | asyncio.Semaphore) for lock in locks)
    return locks if is_plain and not any(frame.site.is_in_try or frame.relay for frame in frames) else None


def _in_context(task: AgentTask, frames: list[Frame[Any]]) -> tuple[SavedContext | None, tuple[int, bool]]:
    def read() -> tuple[SavedContext | None, tuple[int, bool]]:
        return save_context(held_values(frames)), saved_cancels()

    return read() if task is asyncio.current_task() else task.own_context.run(read)


def _stands_for_tasks(future: Any) -> bool:
    return type(future) is AgentTask or is_gathering(future) or is_shield(future)


def where_is(task: asyncio.Task[Any]) -> str:
    """Return the file and line of the innermost of the user's frames that a task is in."""
    for frame in reversed(task.stack()[0] if type(task) is AgentTask else []):
        if frame.number and not frame.function.is_ours:
            return position(frame)
    natives = frames_of(task)
    if task is asyncio.current_task():
        natives = _running_frames()[::-1]
    own = [frame for frame in natives if frame.f_code.co_flags & inspect.CO_COROUTINE and _is_users(frame)]
    for native in own[-1:] or frames_of(task)[:1]:
        return f"{os.path.basename(native.f_code.co_filename)}:{native.f_lineno}"
    return "a task"


def _is_users(frame: FrameType) -> bool:
    return is_users_module(sys.modules.get(str(frame.f_globals.get("__name__"))))


def _running_frames() -> list[FrameType]:
    """Return the current frames, innermost first. A coroutine that is running does not say what it awaits."""
    return [frame for frame, _ in traceback.walk_stack(None)]


def _is_in_framework(task: asyncio.Task[Any], awaited: object) -> bool:
    frames = _running_frames() if task is asyncio.current_task() else frames_of(task)
    modules = (str(frame.f_globals.get("__name__")) for frame in frames)
    is_run = type(awaited) is Boundary and type(awaited.request) is FrameworkCall
    return is_run or any(module.startswith(tuple(framework_modules)) for module in modules)


def why_foreign(task: asyncio.Task[Any], *, is_at_boundary: bool) -> Foreign:
    """Return why a task that is in other code than the user's and its twins cannot be saved."""
    frames, awaited = task.stack() if type(task) is AgentTask else ([], task.get_coro())
    kind, where = Foreign if is_at_boundary else Unrested, where_is(task)
    if awaited is None and frames and frames[0].cr_frame is None:
        return kind(where, "its function has ended, and its other tasks are cleaning up", None)
    if awaited is None:
        return kind(where, "an await is under `except*`", "Move the await after the try block.")
    native = getattr(awaited, "cr_frame", None) if type(awaited) is CoroutineType else None
    if native and (refusal := refusals.get(native.f_code)):
        return kind(where, refusal.removesuffix("."), "")
    if _is_in_framework(task, awaited):
        return kind(where, "it is in a framework's run", None)
    if not native:
        what = frames[-1].site.awaited if frames else getattr(awaited, "__qualname__", "a task")
        return kind(where, f"`{what:.80}` cannot be saved while it is awaited", _INTO_TOOL)
    module = str(native.f_globals.get("__name__"))
    name, package = f"`{module}.{native.f_code.co_qualname}`", module.partition(".")[0]
    if package == "hibernate":
        return kind(where, f"it is in {name}", None)
    if is_users_module(sys.modules.get(module)):
        return kind(where, f"{name} was started by a library", "Await it, or start its task, yourself.")
    remedy = f"{_INTO_TOOL} If that package is yours, call hibernate.add_package({package!r})."
    return kind(where, f"it is in {name}, a library's code", _INTO_TOOL if package == "asyncio" else remedy)
