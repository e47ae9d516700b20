"""Follow one agent's callbacks through the event loop, to know when none of its code can run."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from hibernate.tasks.task import AgentTask, TaskTable


class Turns:
    """The callbacks of one agent that the loop has yet to run, such as the next step of each task."""

    def __init__(self, table: TaskTable) -> None:
        self._table = table
        self.ready: deque[asyncio.Handle] = deque()
        self.on_start: Callable[[], None] = lambda: None  # It is called before the first of a run of them,
        self.on_quiet: Callable[[], None] = lambda: None  # and this after the last.
        self._is_running = False

    @property
    def is_quiet(self) -> bool:
        """True if no callback is waiting for its turn."""
        ready = self.ready
        while ready and ready[0].cancelled():
            ready.popleft()
        return not ready

    def run(self, callback: Callable[..., object], *args: Any) -> None:
        """Run the next callback. The loop calls this in its place."""
        while self.ready.popleft().cancelled():
            pass
        if not self._is_running:
            self._is_running = True
            self.on_start()
        self._table.clock += 1
        task: Any = getattr(callback, "__self__", None)
        if is_step := type(task) is AgentTask:
            task.unpark()
            task.ran_at = self._table.clock
        try:
            callback(*args)
            if is_step and task.done():
                self._table.free_variables(task)
        finally:
            del callback, args, task  # The traceback of an error that ended the task keeps this frame.
            if self.is_quiet:
                self._is_running = False
                self.on_quiet()
