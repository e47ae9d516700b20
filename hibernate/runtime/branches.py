"""Keep track of the tasks and timers that an agent starts, to tell when it has nothing left to do."""

import asyncio
import contextvars
import gc
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass, field
from typing import Any

from hibernate.frames import Stack, current_stack


class Dropped(asyncio.CancelledError):
    """The agent is leaving this worker. It goes on from its last boundary elsewhere."""


@dataclass
class Branches(Stack):
    cross: Callable[[Any], Awaitable[Any]] = field(kw_only=True)
    on_change: Callable[[], None] = field(kw_only=True)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    _timers: list[asyncio.TimerHandle] = field(default_factory=list)
    _threads: set[asyncio.Future[Any]] = field(default_factory=set)

    def watch(self, future: asyncio.Future[Any]) -> None:
        group: set[Any] = self.tasks if isinstance(future, asyncio.Task) else self._threads
        group.add(future)
        future.add_done_callback(group.discard)
        future.add_done_callback(lambda _: self.on_change())

    def watch_timer(self, timer: asyncio.TimerHandle) -> None:
        self._timers.append(timer)
        if len(self._timers) % 1024 == 0:
            self.has_timers()

    def has_timers(self) -> bool:
        now = self.loop.time()
        self._timers = [timer for timer in self._timers if not timer.cancelled() and timer.when() > now]
        return bool(self._timers)

    def others(self) -> list[asyncio.Task[Any]]:
        current = asyncio.current_task()
        return [task for task in self.tasks if task is not current and not task.done()]

    def all_blocked(self, resting: Container[asyncio.Task[Any]]) -> bool:
        """Whether every task is in `resting` or waits for other tasks. If in doubt, a task is busy."""
        return not self._threads and all(task in resting or _waits_for_tasks(task) for task in self.tasks)


def current_branches(context: contextvars.Context | None = None) -> Branches | None:
    stack = current_stack.get() if context is None else context.get(current_stack)
    return stack if isinstance(stack, Branches) else None


def outside_agent() -> contextvars.Context:
    """The current context, except that what runs in it is not a branch of any agent."""
    context = contextvars.copy_context()
    context.run(current_stack.set, None)
    return context


def _waits_for_tasks(task: asyncio.Task[Any]) -> bool:
    waiter = getattr(task, "_fut_waiter", None)
    if waiter is None or waiter.done():
        return False
    if isinstance(waiter, asyncio.Task) or type(waiter).__name__ == "_GatheringFuture":
        return True
    names = []
    awaited: Any = task.get_coro()
    while hasattr(awaited, "cr_code") or type(awaited).__name__ == "coroutine_wrapper":
        if hasattr(awaited, "cr_code"):
            names.append(awaited.cr_code.co_qualname)
            awaited = awaited.cr_await
        else:
            (awaited,) = gc.get_referents(awaited)
    if names[-1:] == ["Queue.get"]:  # as_completed
        return len(names) > 1 and names[-2].endswith("_wait_for_one")
    return bool(names) and names[-1] in ("_wait", "wait_for", "TaskGroup.__aexit__", "TaskGroup._aexit")


class AgentLoop(asyncio.SelectorEventLoop):
    """An event loop that tells each agent what it has started."""

    def create_task(self, coro: Any, **options: Any) -> Any:
        task = super().create_task(coro, **options)
        if branches := current_branches(options.get("context")):
            branches.watch(task)
        return task

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        timer = super().call_at(when, callback, *args, context=context)
        if branches := current_branches(context):
            branches.watch_timer(timer)
        return timer

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        if branches := current_branches():
            branches.watch(future)
        return future
