"""Save what stands between an agent's tasks: `gather`, `shield`, task groups, timeouts and done callbacks."""

import asyncio
import enum
import functools
import json
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType
from typing import Any, NamedTuple

from hibernate.snapshot.module_index import index, is_modules_object
from hibernate.snapshot.modules import find_module
from hibernate.tasks.loaded import by_number
from hibernate.tasks.task import TaskTable
from hibernate.tasks.timers import SavedTimer, Timers
from hibernate.tasks.waits import Wait

NativeGathering: Any = asyncio.tasks._GatheringFuture  # type: ignore[attr-defined]
_GROUP_FIELDS = ("_entered", "_exiting", "_aborting", "_parent_task", "_parent_cancel_requested", "_errors")


class Ended(NamedTuple):
    """How a task or a future ended."""

    value: Any
    error: BaseException | None
    is_cancelled: bool
    message: Any  # That of its cancellation.


def ending_of(future: Any) -> Ended:
    """Return how a future ended, without marking its exception as retrieved."""
    if future.cancelled():
        return Ended(None, None, True, future._cancel_message)
    return Ended(future._result, future._exception, False, None)


class EndedFuture(asyncio.Future[Any]):
    """A future that had ended when it was saved."""

    def restore(self, saved: Ended) -> None:
        super().__init__()
        if saved.is_cancelled:
            self.cancel(saved.message)
        elif saved.error is None:
            self.set_result(saved.value)
        else:
            self.set_exception(saved.error)
            self.exception()


class Gathering(NativeGathering):  # type: ignore[misc]
    """The future of a `gather` that was saved."""

    def restore(self, saved: tuple[Any, ...]) -> None:
        children, self.gives_exceptions, is_cancelling = saved
        super().__init__(children, loop=asyncio.get_running_loop())
        self._cancel_requested = is_cancelling

    def watch(self) -> None:
        """Wait for the children. Call this once those that had ended are done again."""
        waiting = [child for child in dict.fromkeys(self._children) if not child.done()]
        self._left = len(waiting)
        for child in waiting:
            child.add_done_callback(self.note_done)

    def note_done(self, child: Any) -> None:
        self._left -= 1
        if self.done() or not self.gives_exceptions:
            error = child._make_cancelled_error() if child.cancelled() else child.exception()
            if error is not None and not self.done():
                self.set_exception(error)
        if not (self._left or self.done()):
            outcomes = list(map(_result_or_error, self._children))
            if self._cancel_requested:
                self.set_exception(child._make_cancelled_error())
            else:
                self.set_result(outcomes)


def _result_or_error(future: Any) -> object:
    if future.cancelled():
        return asyncio.CancelledError("" if future._cancel_message is None else future._cancel_message)
    return future.result() if (error := future.exception()) is None else error


class Shielded(asyncio.Future[Any]):
    """The future of a `shield` that was saved."""

    is_shield = True

    def restore(self, saved: tuple[Any, ...]) -> None:
        super().__init__()
        (self.inner,) = saved

    def watch(self) -> None:
        self.inner.add_done_callback(self.note_done)

    def note_done(self, inner: asyncio.Future[Any]) -> None:
        if self.done():
            return
        if inner.cancelled():
            self.cancel()
        elif (error := inner.exception()) is None:
            self.set_result(inner.result())
        else:
            self.set_exception(error)


def saved_future(future: Any, table: TaskTable) -> tuple[type, object]:
    """Return the class that a future loads as, and what its `restore` takes. Raise `TypeError` if none."""
    if future.done():
        return EndedFuture, ending_of(future)
    if isinstance(future, NativeGathering):
        if not hasattr(future, "listed"):
            future.listed = by_number(table, future._children)
        return Gathering, (future.listed, _gives_exceptions(future), future._cancel_requested)
    if type(future) is Shielded:
        return Shielded, (future.inner,)
    for callback in callbacks_of(future):
        if _name_in_asyncio(callback) == "shield.<locals>._outer_done_callback":
            return Shielded, (_closed_over(callback, "inner"),)
    what = "a task that runs a library's code" if isinstance(future, asyncio.Task) else "a pending Future"
    raise TypeError(f"{what} belongs to this process")


def _gives_exceptions(gathering: Any) -> bool:
    if not hasattr(gathering, "gives_exceptions"):
        waiting = next(child for child in gathering._children if not child.done())
        own = next(one for one in callbacks_of(waiting) if observer_of(one) is gathering)
        gathering.gives_exceptions = _closed_over(own, "return_exceptions")
    return bool(gathering.gives_exceptions)


class Callback(NamedTuple):
    """A done callback that a wake has to add again."""

    function: Callable[..., object]


class InModulesSet(NamedTuple):
    """The done callback `TASKS.discard`, where a module has that set to keep its tasks alive."""

    place: bytes  # As JSON, which redaction leaves alone.


def callbacks_of(future: Any) -> list[Any]:
    return [callback for callback, _ in future._callbacks or ()]


def observer_of(callback: Any) -> object:
    """Return what a done callback stands for, or None if it is only the runtime's or asyncio's bookkeeping.

    That is a task that waits, the future of a `gather` or a `shield`, a task group, or a `Callback`.
    """
    owner = getattr(callback, "__self__", None)
    if isinstance(owner, asyncio.Task) and callback.__name__ == "task_wakeup":
        return owner
    if type(owner) is Wait:
        return owner.task
    if isinstance(owner, Gathering | Shielded | asyncio.TaskGroup) and callback.__name__ in _OBSERVING:
        return owner
    if name := _name_in_asyncio(callback):
        return _closed_over(callback, "outer") if name.endswith(_TELLS_OUTER) else None
    function = callback.func if type(callback) is functools.partial else callback
    is_runtimes = str(getattr(function, "__module__", "")).startswith(("hibernate.", "asyncio.tasks"))
    return None if is_runtimes and function.__name__ != "note_done" else Callback(callback)


_OBSERVING = ("note_done", "_on_task_done")
_TELLS_OUTER = ("._done_callback", "._inner_done_callback")


def set_kept_by(observer: object) -> set[Any] | None:
    """Return the set that a done callback takes its task out of, if that is all that it does."""
    function: Any = observer.function if type(observer) is Callback else None
    if type(function) is BuiltinMethodType and function.__name__ in ("discard", "remove"):
        return function.__self__ if type(function.__self__) is set else None
    return None


def saved_observers(future: Any) -> list[object]:
    """Return what observes a pending future, in the order in which each is told of its end."""
    observers = []
    for observer in map(observer_of, callbacks_of(future)):
        if (tasks := set_kept_by(observer)) is not None and is_modules_object(tasks):
            observer = InModulesSet(json.dumps(index.objects[id(tasks)].places[0]).encode())
        observers += [] if observer is None else [observer]
    return observers


def add_observers(future: Any, observers: list[Any]) -> None:
    """Add the callbacks that no restored waiter adds by itself."""
    for number, observer in enumerate(observers):
        if type(observer) is InModulesSet:
            name, is_script, *steps = json.loads(observer.place)
            node = index.at(find_module(name, is_script), steps)
            observer = observers[number] = node and Callback(node.value.discard)
        if isinstance(observer, asyncio.TaskGroup):
            vars(observer)["_tasks"].add(future)
            future.add_done_callback(observer._on_task_done)
        elif type(observer) is Callback:
            if (tasks := set_kept_by(observer)) is not None:
                tasks.add(future)
            future.add_done_callback(observer.function, context=getattr(future, "context", None))


def sort_observers(future: Any, observers: list[Any]) -> None:
    """Put a restored future's callbacks in their saved order."""

    def place(pair: tuple[Any, Any]) -> int:
        found = observer_of(pair[0])
        matches = (
            n for n, one in enumerate(observers) if one is found or (type(one) is Callback and one == found)
        )
        return next(matches, -1)

    pairs = sorted(future._callbacks or (), key=place)
    for callback, _ in pairs:
        future.remove_done_callback(callback)
    for callback, context in pairs:
        future.add_done_callback(callback, context=context)


def silence_callbacks(task: Any) -> None:
    """Take the user's done callbacks off a saved task that is being dropped, since it has not ended."""
    for callback in callbacks_of(task) if getattr(task, "is_saved", False) else ():
        observer = observer_of(callback)
        if type(observer) is Callback and set_kept_by(observer) is None:
            task.remove_done_callback(callback)


def _name_in_asyncio(callback: Any) -> str:
    is_asyncios = type(callback) is FunctionType and callback.__module__ == "asyncio.tasks"
    return str(callback.__qualname__) if is_asyncios else ""


def _closed_over(function: FunctionType, name: str) -> Any:
    return (function.__closure__ or ())[function.__code__.co_freevars.index(name)].cell_contents


def saved_group(group: Any) -> tuple[Any, ...]:
    """Return a task group's state. Its tasks come back to it by their callbacks."""
    return tuple(getattr(group, name) for name in _GROUP_FIELDS)


def restore_group(group: Any, saved: tuple[Any, ...]) -> None:
    asyncio.TaskGroup.__init__(group)
    vars(group).update(zip(_GROUP_FIELDS, saved, strict=True), _loop=asyncio.get_running_loop())


class _SavedTimeout(NamedTuple):
    state: str
    task: Any
    cancelling: int
    has_deadline: bool
    deadline_ms: int | None
    timer: SavedTimer | None


def saved_timeout(timeout: Any, timers: Timers) -> tuple[Any, ...]:
    when, timer = timeout.when(), timeout._timeout_handler and timeout._timeout_handler.saved
    deadline_ms = None if timer or when is None else timers.to_ms(when)
    task = timeout._task if timeout._state.name in ("ENTERED", "EXPIRING") else None
    return timeout._state.name, task, getattr(timeout, "_cancelling", 0), when is not None, deadline_ms, timer


def restore_timeout(
    timeout: Any, fields: tuple[Any, ...], timers: Timers, fire: Callable[[], object]
) -> None:
    saved = _SavedTimeout(*fields)
    timer = saved.timer and timers.restore(saved.timer, fire)
    when = timer.when() if timer else timers.to_loop_time(saved.deadline_ms) if saved.has_deadline else None
    asyncio.Timeout.__init__(timeout, when)
    states: type[enum.Enum] = type(timeout._state)
    timeout._state, timeout._task = states[saved.state], saved.task
    timeout._cancelling, timeout._timeout_handler = saved.cancelling, timer
