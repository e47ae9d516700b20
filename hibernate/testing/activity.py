"""Tell from a suspended task whether the clock may skip ahead, and whether it has to."""

import asyncio
import enum
from typing import Any

from hibernate.tasks.idling import Cause, is_runtime_frame
from hibernate.tasks.tracker import (
    frames_of,
    is_bare_wait,
    is_gathering,
    is_shield,
    waits_at,
    waits_in_framework,
)

_SIGNALLING = ("asyncio.locks", "asyncio.queues")
_BETWEEN_TASKS = ("asyncio.tasks", "asyncio.taskgroups", *_SIGNALLING)
_SLEEP, _EVENT = asyncio.sleep.__code__, asyncio.Event.wait.__code__


class Activity(enum.IntEnum):
    """What a task is doing. A set of tasks counts as doing the highest of these."""

    WAITING = 0  # It waits for a durable timer, a message or another task.
    IN_TOOL = 1  # It waits inside a tool, so its agent is not idle.
    SLEEPING = 2  # It sleeps in memory, in a back-off, a grace period or `asyncio.sleep`.
    WORKING = 3  # A thread or a socket has to answer. Skipping ahead would time it out.


def activity_of(
    task: asyncio.Task[Any], cause: Cause | None, *, in_tool: bool, has_sockets: bool
) -> Activity:
    """Return what an agent's task is doing. `cause` is why the runtime says that it waits, if it says."""
    frames = frames_of(task)
    leaf = waits_at(task)
    if cause == "pause" or leaf == "timer" or any(frame.f_code is _SLEEP for frame in frames):
        return Activity.SLEEPING
    if cause == "tasks" or leaf:
        return Activity.WAITING
    module = frames[-1].f_globals.get("__name__") if frames else None
    if module not in _BETWEEN_TASKS and not _stands_for_tasks(getattr(task, "_fut_waiter", None)):
        return Activity.WORKING
    # anyio, and so httpx, waits for a socket through an event.
    may_be_socket = has_sockets and module in _SIGNALLING and not any(map(is_runtime_frame, frames[-2:-1]))
    is_between_tasks = is_bare_wait(task) or waits_in_framework(task)
    if may_be_socket and (in_tool or frames[-1].f_code is _EVENT) and not is_between_tasks:
        return Activity.WORKING
    return Activity.IN_TOOL if in_tool else Activity.WAITING


def _stands_for_tasks(future: Any) -> bool:
    """Tell whether this future ends when other tasks do."""
    return isinstance(future, asyncio.Task) or is_gathering(future) or is_shield(future)
