"""Name each task by where it was started, so that a replay or a restored backup gives it the same name."""

import asyncio
import inspect
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from hibernate.frames import Step
from hibernate.snapshot.fingerprint import fingerprint

T = TypeVar("T")


class Part(NamedTuple):
    """A framework's task that a wake may skip, or that may begin again at any time.

    Each has a scope of its own in the journal: see `runtime/state/journal_scopes.py`.
    """

    name: str  # It has no "." or "@".
    run: object  # A different object each time that the task begins.
    place: str = ""  # Stands for it in keys, if its name holds ids that a restored backup would draw anew.


def outside_frameworks() -> None:
    """Return no part. This is the value of `find_part` until an adapter sets it."""
    return


find_part: ContextVar[Callable[[], Part | None]] = ContextVar(
    "hibernate_find_part", default=outside_frameworks
)


class TaskPath:
    """A task's place in the tree under an agent's main task, or under a tool's."""

    def __init__(self, parent: "TaskPath | None" = None, name: str = "") -> None:
        self._parent, self._name = parent, name
        self._started_in = part.name if parent and (part := find_part.get()()) else None
        self.task: Callable[[], asyncio.Task[Any] | None] = lambda: None  # A weak reference.
        self._children: Counter[str] = Counter()
        # The id of the last argument of `as_completed`, and the index of each coroutine in it.
        self._given: tuple[object, dict[int, int]] = None, {}
        self.last_slot = ""  # The slot of the task's last boundary since the snapshot.
        self.readings: tuple[str, int] = "", 0  # Where it last read the time, and how often it has there.

    def child(self, name: str) -> "TaskPath":
        """Return the path of a new child.

        Children are counted by name, so that a library's stray task does not renumber the others.
        """
        self._children[name] += 1
        return TaskPath(self, f"{name}#{self._children[name]}")

    def child_for(self, coroutine: Any) -> "TaskPath":
        """Return the path of the task that is about to run this coroutine.

        It has the coroutine's qualified name, so that name is a part of stored slots and of idempotency keys.
        """
        name = getattr(coroutine, "__qualname__", "")
        if (given := _given_to_as_completed()) is None:
            return self.child(name)
        # `as_completed` puts them in a set, so their tasks are made in an order that differs each time.
        if not isinstance(given, list | tuple | dict):
            return self.child(f"{name}({_digest_of_arguments(coroutine)})")
        if self._given[0] != id(given) or id(coroutine) not in self._given[1]:
            self._given = id(given), {id(one): index for index, one in enumerate(given)}
        return self.child(f"{name}[{self._given[1].pop(id(coroutine), '')}]")

    def restart(self) -> None:
        """Count from here, as a wake from a snapshot that is taken now would."""
        self._children.clear()
        self.last_slot, self.readings = "", ("", 0)

    def saved(self) -> tuple[str, dict[str, int]]:
        """Return the path from the root, and the count of its children by name."""
        return self.within(None), dict(self._children)

    def restored(self, names: str, children: dict[str, int]) -> "TaskPath":
        """Return the path that was saved so. This path is the root."""
        path = TaskPath(self, names) if names else self
        path._children.update(children)
        return path

    def within(self, part: Part | None) -> str:
        """Return the path from the root or, since a wake may skip what led to a part, from that part."""
        names, path = [], self
        while path._parent and (part is None or path._started_in == part.name):
            names.append(path._name)
            path = path._parent
        return "/".join(reversed(names))


def _given_to_as_completed() -> object:
    """Return the argument of `asyncio.as_completed`, if that is what makes a task now."""
    frame: FrameType | None = sys._getframe(2)
    while frame and str(frame.f_globals.get("__name__")).startswith(("asyncio.", "hibernate.")):
        if frame.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__", "AsCompleted.start"):
            return frame.f_locals.get("fs") or frame.f_locals.get("aws")
        frame = frame.f_back
    return None


def _digest_of_arguments(coroutine: Any) -> str:
    """Digest a coroutine's arguments, which are all that tells apart coroutines given in no order."""
    is_step = issubclass(type(coroutine), Step)
    try:
        return fingerprint(coroutine.recipe()[1] if is_step else inspect.getcoroutinelocals(coroutine), {})
    except (AttributeError, RecursionError):
        return ""


_of_tasks: weakref.WeakKeyDictionary[asyncio.Task[Any], TaskPath] = weakref.WeakKeyDictionary()
_of_thread = threading.local()


def current_path() -> TaskPath | None:
    """Return the path of the current task or thread, if it is an agent's or a tool's."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    return _of_tasks.get(task) if task else getattr(_of_thread, "path", None)


def path_of(task: asyncio.Task[Any]) -> TaskPath | None:
    return _of_tasks.get(task)


def set_path(task: asyncio.Task[Any], path: TaskPath) -> None:
    _of_tasks[task], path.task = path, weakref.ref(task)


def tasks_above(task: asyncio.Task[Any]) -> Iterator[asyncio.Task[Any]]:
    """Yield the task that started this one, and so on, as far as they still exist."""
    path = _of_tasks.get(task)
    while path := path and path._parent:
        if above := path.task():
            yield above


def run_in_thread_as(path: TaskPath, function: Callable[..., T], *args: Any) -> T:
    """Call the function in this thread, with `path` as the current path."""
    _of_thread.path = path
    try:
        return function(*args)
    finally:
        del _of_thread.path
