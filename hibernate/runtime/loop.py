"""An event loop that reports the tasks, timers, futures and threads that agents and tools start."""

import asyncio
import concurrent.futures
import selectors
from contextvars import Context, ContextVar, copy_context
from typing import Any

from hibernate.runtime.branches import current_branches
from hibernate.runtime.cancels import context_for_new_task

# In a tool: the work that it has handed to executors, which cancelling the tool does not stop.
tool_threads: ContextVar[set[concurrent.futures.Future[Any]]] = ContextVar("hibernate_tool_threads")


class AgentLoop(asyncio.SelectorEventLoop):
    def __init__(self, selector: selectors.BaseSelector | None = None) -> None:
        super().__init__(selector)
        self.set_default_executor(concurrent.futures.ThreadPoolExecutor(thread_name_prefix="asyncio"))

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self._executor_if_none = executor

    def create_task(self, coro: Any, **options: Any) -> Any:
        branches = current_branches(options.get("context"))
        if branches and options.get("context") is None:
            options["context"] = context_for_new_task()
        task = super().create_task(coro, **options)
        if branches:
            branches.watch_task(task)
        return task

    def create_future(self) -> asyncio.Future[Any]:
        future = super().create_future()
        if branches := current_branches():
            branches.futures.add(future)
        return future

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        # A cancelled timer stays in asyncio's heap, without its callback but with its context. An agent's
        # context there would keep all of its state in memory, long after it has left.
        run = (copy_context() if context is None else context).run
        branches = current_branches(context)
        if branches is None:
            return super().call_at(when, run, callback, *args, context=Context())

        def fire() -> None:
            branches.note_fired(fire)
            callback(*args)

        timer = super().call_at(when, run, fire, context=Context())
        branches.watch_timer(fire, timer)
        return timer

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        future = (executor or self._executor_if_none).submit(func, *args)
        if (threads := tool_threads.get(None)) is not None:
            threads.add(future)
            future.add_done_callback(threads.discard)
        return asyncio.wrap_future(future, loop=self)
