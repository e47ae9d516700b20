"""An event loop that reports the tasks, timers, futures and threads that agents and tools start."""

import asyncio
import concurrent.futures
import functools
import selectors
import sys
import time
from contextvars import Context, ContextVar, copy_context
from typing import Any

from hibernate.frames import current_stack
from hibernate.frames.step import calls_given_to
from hibernate.frames.unawaited import OpenCall, OpenCalls, open_calls
from hibernate.snapshot.context_tokens import task_context
from hibernate.snapshot.module_parts import is_users_module
from hibernate.tasks.cancellation import context_for_new_task
from hibernate.tasks.loaded import context_of
from hibernate.tasks.paths import current_path, run_in_thread_as, set_path
from hibernate.tasks.task import AgentTask, TaskTable
from hibernate.tasks.tracker import coroutines_of, current_tracker

# In a tool, this holds the work that it has handed to executors. Cancelling the tool does not stop that.
tool_threads: ContextVar[set[concurrent.futures.Future[Any]]] = ContextVar("hibernate_tool_threads")
_call_soon = asyncio.SelectorEventLoop.call_soon  # This is quicker than `super()`, on the hottest path.


class AgentLoop(asyncio.SelectorEventLoop):
    """The event loop on which agents run. It tells each agent's `TaskTracker` what that agent starts."""

    def __init__(self, selector: selectors.BaseSelector | None = None) -> None:
        super().__init__(selector)
        self._epoch, self._clock_resolution = time.time() - time.monotonic(), 1e-6
        self.set_default_executor(concurrent.futures.ThreadPoolExecutor(thread_name_prefix="asyncio"))

    def time(self) -> float:
        """Return a monotonic time that counts from 1970, so that a saved value holds on another machine."""
        return time.monotonic() + self._epoch

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self._executor_if_none = executor

    def create_task(self, coro: Any, *, restored: AgentTask | None = None, **options: Any) -> Any:
        """Start a task. `restored` is the blank task to start, for the runtime's own calls."""
        tracker = current_tracker(options.get("context"))
        if tracker and options.get("context") is None:
            options["context"] = context_for_new_task()
        is_plain = restored is None and not (self.get_task_factory() or options.get("eager_start"))
        step = tracker.adopt_for_task(coro) if tracker and is_plain else None
        task: Any = AgentTask.__new__(AgentTask) if step else restored
        if tracker and task is not None:
            _start(task, step or coro, tracker.table, is_new=bool(step), loop=self, **options)
        else:
            task = super().create_task(coro, **options)
        if tracker:
            tracker.watch_task(task)
        # Only the tasks of an agent's or a tool's own code have this.
        if calls := options["context"].get(open_calls) if options.get("context") else open_calls.get():
            given = calls_given_to(step or coro)
            task.add_done_callback(functools.partial(_excuse_if_cut_short, calls, given))
            if restored is None and (parent := current_path()):
                set_path(task, parent.child_for(coro))
        return task

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        tracker: Any = current_stack.get() if context is None else context.get(current_stack)
        if getattr(tracker, "loop", None) is not self:
            return _call_soon(self, callback, *args, context=context)
        handle = _call_soon(self, tracker.turns.run, callback, *args, context=context)
        tracker.turns.ready.append(handle)
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        future = super().create_future()
        if tracker := current_tracker():
            tracker.futures.add(future)
        return future

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        # A cancelled timer stays in asyncio's heap, without its callback but with its context. An agent's
        # context there would keep all of its state in memory, long after it has left.
        run = (copy_context() if context is None else context).run
        tracker = current_tracker(context)
        if isinstance(getattr(callback, "__self__", None), asyncio.Timeout) and open_calls.get():
            callback = functools.partial(time_out, callback.__self__)
            if tracker:
                return tracker.deadlines.start(when, callback, context)
        if tracker is None:
            return super().call_at(when, run, callback, *args, context=Context())

        def fire() -> None:
            tracker.note_fired(fire)
            callback(*args)

        timer = super().call_at(when, run, fire, context=Context())
        tracker.watch_timer(fire, timer, is_own=not _is_a_librarys(callback))
        return timer

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        executor = executor or self._executor_if_none
        if isinstance(executor, concurrent.futures.ThreadPoolExecutor) and (path := current_path()):
            func, args = run_in_thread_as, (path.child("thread"), func, *args)
        future = executor.submit(func, *args)
        if (threads := tool_threads.get(None)) is not None:
            threads.add(future)
            future.add_done_callback(threads.discard)
        return asyncio.wrap_future(future, loop=self)


def _start(task: AgentTask, coroutine: Any, table: TaskTable, *, is_new: bool, **options: Any) -> None:
    asyncio.Task.__init__(task, coroutine, **options)
    task.agents_table, task.own_context = table, options["context"]
    if is_new:
        task.serial, task.outermost = table.count, coroutine
        table.count += 1
    table.add(task)
    if own := task.own_context.get(task_context):
        task.own_context.run(
            task_context.set, own.for_task(task.own_context, (context_of, (table, task.serial)))
        )


def _is_a_librarys(callback: Any) -> bool:
    """Tell whether a timer's callback is an installed library's, as one that closes an idle connection is."""
    function = callback.func if type(callback) is functools.partial else callback
    name = getattr(function, "__module__", None) or "asyncio"
    return name.partition(".")[0] not in sys.stdlib_module_names and not is_users_module(
        sys.modules.get(name)
    )


def _excuse_if_cut_short(calls: OpenCalls, given: list[OpenCall], task: asyncio.Task[Any]) -> None:
    """Close the calls that a cancelled or failed task never began, so that they are not taken as forgotten.

    A task may be cut short like that while it waits for a semaphore.
    """
    # Asking for the exception would keep asyncio from logging one that nothing else retrieves.
    if task.cancelled() or task._exception is not None:
        for call in (*given, *(call for call in calls.held if call.task is task)):
            call.close()


def time_out(timeout: Any) -> None:
    """Cancel a task for `asyncio.timeout`, after closing the calls that it was given and has not begun."""
    for coroutine, _ in coroutines_of(timeout._task):
        for call in calls_given_to(coroutine, in_cells=False):
            call.close()
    timeout._on_timeout()
