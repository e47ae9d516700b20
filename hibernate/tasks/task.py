"""The tasks that can be saved, the table of one agent's tasks, and the waits at which they rest."""

import asyncio
import weakref
from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any, ClassVar, Literal, Protocol

from hibernate.frames import Frame, Step, frames_under


class Leaf(Step[Any]):
    """A wait of asyncio's that has done nothing for as long as it blocks, so a wake simply makes it again."""

    waits_for: Literal["tasks", "lock", "timer"] = "tasks"
    on: object = None  # The lock, event or queue.
    can_be_told = True  # Any code may end it, unlike a wait for a lock that one of the agent's tasks holds.
    cancels_seen: float = float("inf")  # If it has seen fewer than the agent was sent, a cancel ends it.
    _accounted_for = True

    def __init__(self) -> None:
        self.__qualname__ = type(self).__name__

    def saved(self, table: "TaskTable") -> tuple[Any, ...]:
        """Return the arguments with which its class makes it again, while it blocks."""
        raise NotImplementedError


class Page(Protocol):
    def remove(self, task: "AgentTask") -> None: ...


class AgentTask(asyncio.Task[Any]):
    """A task whose stack may be saved.

    A *parked* task has a saved form that later snapshots use as it is. All that could change that form, or
    hand out the task's result, unparks it first.
    """

    table: "TaskTable | None" = None  # None while it is only loaded.
    number = 0  # The agent's main task is 0.
    root: Any = None  # Its outermost awaitable, until it ends.
    context: Context
    ran_at = 0  # The table's clock at its last step. Waiters are in line in this order.
    page: Page | None = None
    is_saved = False  # A snapshot has had it.
    is_named = False  # A snapshot knows it only by its number, so it is saved for as long as it exists.
    is_observed = False  # Its result or its exception has been asked for.
    failure: Any = None  # How to make a boundary again, whose error ended the task.
    cancels_before = 0  # Those that it was sent in earlier wakes, and has not taken back.
    _log_traceback: bool
    _callbacks: Any
    _exception: ClassVar[Any]
    _fut_waiter: ClassVar[Any]

    def stack(self) -> tuple[list[Frame[Any]], Any]:
        """Return its frames, outermost first, and what the last of them awaits."""
        frames = frames_under(self.root)
        return frames, frames[-1].awaited if frames else self.root

    def leaf(self) -> Leaf | None:
        awaited = self.stack()[1]
        return awaited if issubclass(type(awaited), Leaf) else None

    def unpark(self) -> None:
        if self.page is not None and self.table:
            self.page.remove(self)
            self.page = None
            self.table.add(self)

    def _observe(self) -> None:
        if self.done() and self.table:
            self.unpark()
            self.is_observed = True
            if self.failure:
                self.table.failed_and_observed.add(self)

    def __await__(self) -> Generator[Any, None, Any]:
        self._observe()
        return super().__await__()

    __iter__ = __await__

    def result(self) -> Any:
        self._observe()
        return super().result()

    def exception(self) -> BaseException | None:
        self._observe()
        return super().exception()

    def add_done_callback(self, callback: Callable[..., object], /, **options: Any) -> None:
        self.unpark()
        super().add_done_callback(callback, **options)

    def remove_done_callback(self, callback: Callable[..., object], /) -> int:
        self.unpark()
        return super().remove_done_callback(callback)

    def set_name(self, value: object, /) -> None:
        self.unpark()
        super().set_name(value)

    def cancel(self, msg: Any = None) -> bool:
        if not self.done():
            self.unpark()
        return super().cancel(msg)

    def cancelling(self) -> int:
        return super().cancelling() + self.cancels_before

    def uncancel(self) -> int:
        self.unpark()
        if super().cancelling():
            super().uncancel()
        else:
            self.cancels_before = max(self.cancels_before - 1, 0)
        return self.cancelling()

    def __del__(self) -> None:
        if self.table:
            if self.is_saved and self.table.is_dropped:  # A later wake may yet ask for its exception.
                self._log_traceback = False
            super().__del__()


class TaskTable:
    """The tasks of one agent that can be saved."""

    def __init__(self) -> None:
        self.count = 0  # The next task's number.
        self.clock = 0  # It rises whenever the agent's code runs.
        self.is_dropped = False
        self.running: dict[AgentTask, None] = {}  # This and the next have only those that are not parked.
        self.named_and_ended: weakref.WeakSet[AgentTask] = weakref.WeakSet()
        self.failed: weakref.WeakSet[AgentTask] = weakref.WeakSet()  # Those with a failure, unless parked.
        self.failed_and_observed: set[AgentTask] = set()  # Since the latest snapshot.

    def add(self, task: AgentTask) -> None:
        if not task.done():
            self.running[task] = None
        elif task.is_named:
            self.named_and_ended.add(task)
        if task.failure:
            self.failed.add(task)

    def park(self, task: AgentTask, page: Page) -> None:
        task.page = page
        self.running.pop(task, None)
        self.named_and_ended.discard(task)
        self.failed.discard(task)

    def has_failure_to_keep(self) -> bool:
        """Tell whether a retry may yet have to bring a failed task back, which only a cut can."""
        return bool(self.failed) and any(task.failure and not task.is_observed for task in self.failed)

    def name(self, task: AgentTask) -> int:
        """Return the task's number, and keep saving the task for whatever refers to it by that."""
        if not task.is_named:
            task.is_named = True
            if task.done() and task.page is None:
                self.named_and_ended.add(task)
        return task.number

    def note_end(self, task: AgentTask) -> None:
        """Let go of a task that has ended, and of its variables."""
        self.running.pop(task, None)
        self.add(task)
        if task.number and not self.is_dropped:
            for frame in frames_under(task.root)[:1]:
                frame.cells, frame.awaited = {}, None
            task.root = None
