"""Keep track of the tasks and timers that an agent starts, to tell when it has nothing left to do."""

import asyncio
import contextvars
import gc
import inspect
import weakref
from collections.abc import Awaitable, Callable, Container, Iterator
from dataclasses import dataclass, field
from types import CoroutineType, FrameType
from typing import Any

from hibernate.errors import UnreadableState
from hibernate.frames import Frame, Stack, Step, current_stack
from hibernate.frames.step import calls_given_to
from hibernate.frames.unawaited import OpenCalls, open_calls
from hibernate.snapshot.modules import is_users_file
from hibernate.tasks.task import AgentTask, TaskTable
from hibernate.tasks.timers import Timers
from hibernate.tasks.turns import Turns

TaskTest = Callable[[asyncio.Task[Any]], bool]

TURNS_TO_SETTLE = 10  # Turns of the event loop in which a result passes through nested tasks and futures.
_WRAPPERS = ("coroutine_wrapper", "async_generator_asend", "async_generator_athrow", "anext_awaitable")
_WAITS_FOR_PEER = ("Event.wait", "Queue.get", "Queue.join", "TaskGroup.__aexit__")
_ASYNC_LIBRARIES = ("asyncio.", "anyio.", "contextlib")

# Adapters list their frameworks. There an event, a queue or a shield waits only for another task, and
# a `finally` or an `__aexit__` is part of the ordinary flow, not clean-up.
framework_modules: list[str] = []


class Dropped(asyncio.CancelledError):
    """The agent is leaving this worker. It goes on from its last boundary elsewhere."""


@dataclass
class TaskTracker(Stack):
    """The tasks, futures and timers of one running agent, and its callbacks into the runtime."""

    cross: Callable[[Any], Awaitable[Any]] = field(kw_only=True)  # Carries out a boundary.
    save_if_possible: Callable[[Any], Awaitable[None]] = field(kw_only=True)
    on_change: Callable[[], None] = field(kw_only=True)
    stop: Callable[[UnreadableState], None] = field(kw_only=True)  # Stops the agent in `needs_attention`.
    is_winding_down: Callable[[], bool] = field(kw_only=True)
    is_of_factory: Callable[[object], bool] = field(kw_only=True)  # The agent's function closes over it.
    table: TaskTable = field(kw_only=True)
    turns: Turns = field(kw_only=True)
    deadlines: Timers = field(kw_only=True)  # Of sleeps and timeouts. Any other timer is in `timers`.
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    base_context: contextvars.Context = field(default_factory=contextvars.Context)  # Of any of its tasks.
    foreign_tasks: set[asyncio.Task[Any]] = field(default_factory=set)  # Those that can never be saved.
    own_timers: set[object] = field(default_factory=set)  # The keys of those that are no library's.
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    futures: weakref.WeakSet[asyncio.Future[Any]] = field(default_factory=weakref.WeakSet)
    timers: dict[object, asyncio.TimerHandle] = field(default_factory=dict)  # Those that have yet to fire.
    timers_just_fired: int = 0  # How many have fired so lately that tasks may not have reacted yet.
    on_timer: Callable[[], None] = lambda: None
    on_task_end: Callable[[asyncio.Task[Any]], None] = lambda task: None
    open_calls: OpenCalls = field(default_factory=OpenCalls)
    # Tasks that await a thread which in turn waits for one of the agent's tasks.
    behind_threads: set[asyncio.Task[Any]] = field(default_factory=set)

    def adopt_for_task(self, coroutine: Any) -> Any:
        """Return what a new task that can be saved is to run, or None if this task never can be."""
        return None

    def watch_task(self, task: asyncio.Task[Any]) -> None:
        self.tasks.add(task)
        if type(task) is not AgentTask:
            self.foreign_tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        self.foreign_tasks.discard(task)
        if type(task) is AgentTask:
            self.table.note_end(task)
        self.on_task_end(task)
        self.on_change()

    def watch_timer(self, key: object, timer: asyncio.TimerHandle, *, is_own: bool) -> None:
        self.timers[key] = timer
        if is_own:
            self.own_timers.add(key)
        if len(self.timers) % 1024 == 0:
            self.has_timers()  # This drops the cancelled ones.

    def note_fired(self, key: object) -> None:
        def count_down() -> None:
            self.timers_just_fired -= 1

        self.timers.pop(key, None)
        self.on_timer()
        if self.is_winding_down():
            self.timers_just_fired += 1
            self.after_results_settle(count_down)

    def after_results_settle(self, callback: Callable[[], None], turns: int = TURNS_TO_SETTLE) -> None:
        """Call back once results have had time to pass through nested tasks and futures."""
        if turns:
            self.loop.call_soon(self.after_results_settle, callback, turns - 1)
        else:
            callback()

    def has_timers(self) -> bool:
        """Tell whether the agent has a timer that a wake would not have."""
        self.timers = {key: timer for key, timer in self.timers.items() if not timer.cancelled()}
        self.own_timers.intersection_update(self.timers)
        return bool(self.timers) or not all(
            timer.is_saved for timer in reversed(self.deadlines.live.values())
        )

    def has_own_timers(self) -> bool:
        """Tell whether the agent's code waits for a timer that cannot be saved, as from `call_later`."""
        return bool(self.own_timers and self.has_timers() and self.own_timers)

    def is_alone(self) -> bool:
        """Tell whether the current task is all that the agent has, with no deadline and no callback due."""
        is_only_one = len(self.tasks) == 1 and not self.deadlines.live and self.turns.is_quiet
        return is_only_one and not self.table.has_failure_to_keep()

    def others(self) -> list[asyncio.Task[Any]]:
        """Return the agent's unfinished tasks, but for the current one."""
        current = asyncio.current_task()
        return [task for task in self.tasks if task is not current and not task.done()]

    def refuse_forgotten_calls(self) -> None:
        """Raise `NeverAwaited` if the agent returns with a call that it has not let begin."""
        others = self.others()
        for task in (task for task in others if not task.cancelling()):
            if _is_unbegun_helper(task):
                self.open_calls.add(task.get_coro().__qualname__, " in a task").lose()  # type: ignore[union-attr]
        # The tasks that are left are about to be cancelled, with whatever they were given.
        for task in others:
            coroutine: Any = task.get_coro()
            if task.cancelling() and issubclass(type(coroutine), Step):
                coroutine.keep_quiet()
            elif not (issubclass(type(coroutine), Step) and coroutine._coroutine is None):
                for call in (call for one, _ in coroutines_of(task) for call in calls_given_to(one)):
                    call.close()
        self.open_calls.raise_if_any(besides=others)

    async def let_tasks_begin(self) -> None:
        """Yield to the loop until frameworks' tasks have begun.

        One that is cancelled sooner leaves the coroutine that it wraps never awaited.
        """
        for _ in range(TURNS_TO_SETTLE):
            unbegun = (task for task in self.others() if _is_unbegun(task))
            if not any(map(_is_in_library, unbegun)):
                return
            await asyncio.sleep(0)

    def all_suspended(self) -> bool:
        """Tell whether no task can run just now, whatever each waits for."""
        waiters = (getattr(task, "_fut_waiter", None) for task in self.tasks)
        return self.turns.is_quiet and not any(waiter is None or waiter.done() for waiter in waiters)

    def all_blocked(self, resting: Container[asyncio.Task[Any]], also: TaskTest | None = None) -> bool:
        """Tell whether each task is in `resting`, surely waits for other tasks, or passes `also`."""
        if not self.all_suspended():
            return False
        waiters = {task: getattr(task, "_fut_waiter", None) for task in self.tasks}
        # Any other future, such as a thread's, may be what a gather or a wait is waiting for.
        if any(not future.done() for future in set(self.futures).difference(waiters.values())):
            return False
        if any(isinstance(waiter, asyncio.Task) and waiter not in self.tasks for waiter in waiters.values()):
            return False  # So may a task that is not the agent's, such as a flush.
        awake = (task for task in waiters if task not in resting and task not in self.behind_threads)
        busy = [task for task in awake if not waits_for_tasks(task)]
        busy = [task for task in busy if not also(task)] if also else busy
        # A framework makes a task of an event's wait, to race it with others.
        return not busy or (all(map(is_bare_wait, busy)) and any(map(_is_in_framework, waiters)))


def current_tracker(context: contextvars.Context | None = None) -> TaskTracker | None:
    """Return the tracker of the agent whose code runs in this context, or None in a tool or plain code."""
    stack = current_stack.get() if context is None else context.get(current_stack)
    return stack if isinstance(stack, TaskTracker) else None


def outside_agent() -> contextvars.Context:
    """Return a copy of the current context in which code does not count as any agent's."""
    context = contextvars.copy_context()
    context.run(current_stack.set, None)
    context.run(open_calls.set, None)
    return context


async def let_results_settle() -> None:
    """Yield to the event loop long enough for a result to pass through nested tasks and futures."""
    for _ in range(TURNS_TO_SETTLE):
        await asyncio.sleep(0)


def coroutines_of(task: asyncio.Task[Any]) -> Iterator[tuple[object, FrameType]]:
    """Yield the coroutines and async generators that the task is in, with their frames, outermost first."""
    awaited: Any = task.get_coro()
    while awaited is not None:
        if type(awaited).__name__ in _WRAPPERS:
            awaited = gc.get_referents(awaited)[0]
            continue
        kind = "ag" if hasattr(awaited, "ag_frame") else "cr"
        if frame := getattr(awaited, f"{kind}_frame", None):
            yield awaited, frame
        awaited = getattr(awaited, f"{kind}_await", None)


def frames_of(task: asyncio.Task[Any]) -> list[FrameType]:
    """Return the frames of the coroutines that the task is in, outermost first."""
    return [frame for _, frame in coroutines_of(task)]


def _is_unbegun(task: asyncio.Task[Any]) -> bool:
    coroutine: Any = task.get_coro()
    return type(coroutine) is CoroutineType and inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED


def _is_unbegun_helper(task: asyncio.Task[Any]) -> bool:
    """Tell whether the task is to run a plain function of the user's, and has not begun."""
    if type(root := task.get_coro()) is Frame:
        return root._coroutine is None and root.function.is_adopted and not root.function.is_ours
    return _is_unbegun(task) and is_users_file(frames_of(task)[0].f_code.co_filename)


def waits_at(task: asyncio.Task[Any]) -> str | None:
    """Return what the task waits for, if it is at one of the waits that can be saved."""
    leaf = task.leaf() if type(task) is AgentTask else None
    return leaf.waits_for if leaf else None


def _is_in_library(task: asyncio.Task[Any]) -> bool:
    return str(frames_of(task)[0].f_globals.get("__name__")).startswith(("anyio.", *framework_modules))


def waits_for_lock(task: asyncio.Task[Any]) -> bool:
    """Tell whether the task waits on asyncio's lock, semaphore, event or queue, or on anyio's lock."""
    if waits_at(task) == "lock":
        return True
    frames = frames_of(task)[-2:]
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    if any(module.startswith("anyio.") for module in modules):  # It waits for a socket through an event too.
        return any(frame.f_code.co_name.startswith("acquire") for frame in frames)
    return modules[-1:] in (["asyncio.locks"], ["asyncio.queues"])


def waits_for_timer_or_lock(task: asyncio.Task[Any]) -> bool:
    is_asleep = [frame.f_code for frame in frames_of(task)[-1:]] == [asyncio.sleep.__code__]
    return is_asleep or waits_at(task) == "timer" or waits_for_lock(task)


def is_bare_wait(task: asyncio.Task[Any]) -> bool:
    """Tell whether the task's whole coroutine is a wait on an event, a queue or a task group."""
    return getattr(task.get_coro(), "__qualname__", "") in _WAITS_FOR_PEER


def _is_in_framework(task: asyncio.Task[Any]) -> bool:
    frames = frames_of(task) if framework_modules else []
    modules = (str(frame.f_globals.get("__name__")) for frame in reversed(frames))
    owner = next((module for module in modules if not module.startswith(_ASYNC_LIBRARIES)), "")
    return owner.startswith(tuple(framework_modules))


def waits_in_framework(task: asyncio.Task[Any]) -> bool:
    """Tell whether a framework's code waits on a shield, an event, a queue or a task group."""
    if not _is_in_framework(task):
        return False
    return (
        is_shield(getattr(task, "_fut_waiter", None))
        or frames_of(task)[-1].f_code.co_qualname in _WAITS_FOR_PEER
    )


def is_shield(future: object) -> bool:
    """Tell whether the future is one that `asyncio.shield` returned."""
    callbacks = getattr(future, "_callbacks", None) or ()
    names = (getattr(callback, "__qualname__", "") for callback, _ in callbacks)
    return hasattr(future, "is_shield") or any(name.startswith("shield.") for name in names)


def is_gathering(future: object) -> bool:
    """Tell whether the future is one that `asyncio.gather` returned."""
    return isinstance(future, asyncio.tasks._GatheringFuture)  # type: ignore[attr-defined]


def waits_for_tasks(task: asyncio.Task[Any]) -> bool:
    """Tell whether the task surely waits only for other tasks, as in a `gather` or a task group."""
    waiter = getattr(task, "_fut_waiter", None)
    if isinstance(waiter, asyncio.Task) or is_gathering(waiter):
        return True
    if waits_at(task) == "tasks" or waits_in_framework(task):
        return True
    names = [frame.f_code.co_qualname for frame in frames_of(task)]
    if names[-1:] == ["Queue.get"]:  # as_completed
        return len(names) > 1 and names[-2].endswith("_wait_for_one")
    return bool(names) and names[-1] in ("_wait", "wait_for", "TaskGroup.__aexit__", "TaskGroup._aexit")
