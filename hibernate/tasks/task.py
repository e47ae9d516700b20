"""The tasks that can be saved, the table of one agent's tasks, and the waits at which they rest."""

import asyncio
import sys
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
    hand out the task's result, unparks it first. Its fields have names that a program is unlikely to set.
    """

    agents_table: "TaskTable | None" = None  # None while it is only loaded.
    serial = 0  # The agent's main task is 0.
    outermost: Any = None  # Its outermost awaitable, until it ends.
    own_context: Context
    ran_at = 0  # The table's clock at its last step. Waiters are in line in this order.
    parked_on: Page | None = None
    is_saved = False  # A snapshot has had it.
    is_named = False  # A snapshot knows it only by its number, so it is saved for as long as it exists.
    is_observed = False  # Its result or its exception has been asked for.
    is_awaited = False  # Its end has been waited for. Only then can the agent wait for a retry of it.
    saved_at = -1  # The table's clock when its end was last saved.
    for_retry: Any = None  # How to make a boundary again, whose error ended the task.
    cancels_before = 0  # Those that it was sent in earlier wakes, and has not taken back.
    _given_names: frozenset[str] = frozenset()
    _log_traceback: bool
    _callbacks: Any
    _exception: ClassVar[Any]
    _fut_waiter: ClassVar[Any]

    def stack(self) -> tuple[list[Frame[Any]], Any]:
        """Return its frames, outermost first, and what the last of them awaits."""
        frames = frames_under(self.outermost)
        return frames, frames[-1].awaited if frames else self.outermost

    def leaf(self) -> Leaf | None:
        awaited = self.stack()[1]
        return awaited if issubclass(type(awaited), Leaf) else None

    def unpark(self) -> None:
        if self.parked_on is not None and self.agents_table:
            self.parked_on.remove(self)
            self.parked_on = None
            self.agents_table.add(self)

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if name not in _OWN_FIELDS:
            self.unpark()
            self._given_names |= {name}

    def attributes(self) -> dict[str, Any]:
        """Return those that the agent's code has set on it."""
        return {name: getattr(self, name) for name in sorted(self._given_names) if hasattr(self, name)}

    def restore_attributes(self, saved: dict[str, Any]) -> None:
        for name, value in saved.items():
            setattr(self, name, value)

    def note_awaited(self) -> None:
        """Note that a wait for it has ended. After the next snapshot, the agent has acted on its failure."""
        if self.done() and self.agents_table:
            self.is_awaited = True
            if self.for_retry:
                self.unpark()
                self.agents_table.failed_and_observed.add(self)

    def _observe(self, *, is_awaiting: bool) -> None:
        if self.done():
            self.unpark()
            self.is_observed = True
            if is_awaiting:
                self.note_awaited()
            elif not self.is_awaited:
                self.for_retry = None

    def __await__(self) -> Generator[Any, None, Any]:
        self._observe(is_awaiting=True)
        return super().__await__()

    __iter__ = __await__

    def result(self) -> Any:
        self._observe(is_awaiting=_is_called_by_asyncio())
        return super().result()

    def exception(self) -> BaseException | None:
        self._observe(is_awaiting=_is_called_by_asyncio())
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

    def report_error_unless_saved(self, table: "TaskTable") -> None:
        """Log an error that nothing has asked for, unless a wake will have this task and may yet ask."""
        has_run_on = self.is_saved and self.ran_at > table.saved_at
        is_in_snapshot = has_run_on or self.parked_on or self.saved_at >= table.saved_at
        if table.has_ended or not is_in_snapshot:
            super().__del__()
        self._log_traceback = False

    def __del__(self) -> None:
        if self.agents_table and not (self.is_saved and self.agents_table.is_dropped):
            super().__del__()


_OWN_FIELDS = frozenset((*vars(AgentTask), *AgentTask.__annotations__, "_cancel_message"))


def _is_called_by_asyncio() -> bool:
    """Tell whether the caller's caller is asyncio or a twin, such as a `gather` or a task that wakes."""
    caller = sys._getframe(1).f_back
    return caller is None or str(caller.f_globals.get("__name__")).startswith(("asyncio.", "hibernate."))


class TaskTable:
    """The tasks of one agent that can be saved."""

    def __init__(self) -> None:
        self.count = 0  # The next task's number.
        self.clock = 0  # It rises whenever the agent's code runs.
        self.saved_at = 0  # The clock at the latest snapshot.
        self.is_dropped = self.has_ended = False
        self.running: dict[AgentTask, None] = {}  # This and the next have only those that are not parked.
        self.named_and_ended: weakref.WeakSet[AgentTask] = weakref.WeakSet()
        self.failed: weakref.WeakSet[AgentTask] = weakref.WeakSet()  # Those with a failure, unless parked.
        self.failed_and_observed: set[AgentTask] = set()  # Since the latest snapshot.
        self._raised: weakref.WeakSet[AgentTask] = weakref.WeakSet()

    def drop(self) -> None:
        """Note that the agent is leaving this process."""
        self.is_dropped = True
        for task in list(self._raised):
            task.report_error_unless_saved(self)

    def note_error(self, task: AgentTask) -> None:
        if task._exception is not None:
            self._raised.add(task)

    def add(self, task: AgentTask) -> None:
        if not task.done():
            self.running[task] = None
        elif task.is_named:
            self.named_and_ended.add(task)
        if task.for_retry:
            self.failed.add(task)

    def park(self, task: AgentTask, page: Page) -> None:
        task.parked_on = page
        self.running.pop(task, None)
        self.named_and_ended.discard(task)
        self.failed.discard(task)

    def has_failure_to_keep(self) -> bool:
        """Tell whether a retry may yet have to bring a failed task back, which only a cut can."""
        return bool(self.failed) and any(task.for_retry and not task.is_awaited for task in self.failed)

    def name(self, task: AgentTask) -> int:
        """Return the task's number, and keep saving the task for whatever refers to it by that."""
        if not task.is_named:
            task.is_named = True
            if task.done() and task.parked_on is None:
                self.named_and_ended.add(task)
        return task.serial

    def note_end(self, task: AgentTask) -> None:
        """Let go of a task that has ended."""
        self.running.pop(task, None)
        self.add(task)
        self.note_error(task)

    def free_variables(self, task: AgentTask) -> None:
        """Free the variables of a task that has just ended, as the end of a native coroutine does."""
        if task.serial and not self.is_dropped:
            for frame in frames_under(task.outermost)[:1]:
                frame.cells, frame.awaited = {}, None
            task.outermost = None
