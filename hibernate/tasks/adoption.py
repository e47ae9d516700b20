"""Choose what an agent runs in place of a native coroutine or generator, so that it can be saved.

The user's own code is rewritten, and the standard library's has twins. Any other code stays as it is.
"""

import asyncio
import contextlib
import inspect
import math
import opcode
import sys
from collections import deque
from collections.abc import Callable, Collection
from contextvars import copy_context
from dataclasses import dataclass, field
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from hibernate.errors import NotResumable
from hibernate.frames import (
    FRAME,
    GENERATOR_MANAGERS,
    Adopted,
    AsyncGenerator,
    Frame,
    Generator,
    Step,
    adopt,
    current_stack,
    function_of,
    markers,
)
from hibernate.frames.imported import as_imported
from hibernate.frames.loaded_code import nested_code
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_parts import is_users_module
from hibernate.snapshot.modules import users_packages
from hibernate.tasks import twins
from hibernate.tasks.task import AgentTask, Leaf
from hibernate.tasks.tracker import TaskTracker, framework_modules
from hibernate.tasks.turns import Turns
from hibernate.tasks.waits import BLOCKING, AsCompleted, Blocked, NextTurn, Sleep, Wait

Arguments = dict[str, Any]

_MOST_REMEMBERED = 64
_UNTIL = (asyncio.ALL_COMPLETED, asyncio.FIRST_COMPLETED, asyncio.FIRST_EXCEPTION)
_RUNTIME = ("hibernate.frames.", "hibernate.runtime.", "hibernate.tasks.")
adopted_modules = {twins.__name__, markers.__name__}  # Those of hibernate itself. The soak adds its load.
refusals: dict[CodeType, str] = {}  # Why functions of the user's stay native.
_sources_kept_at = 0  # How many modules and packages of the user's there were then.


@dataclass
class AdoptingTracker(TaskTracker):
    """The tracker of an agent's tasks, which also adopts the code that they run."""

    # These keep the latest nested functions rewritten, which nothing else may hold between two calls.
    _recent: deque[Adopted] = field(default_factory=lambda: deque(maxlen=_MOST_REMEMBERED))

    def adopt(self, coroutine: Any) -> Any:
        if self.dropped or asyncio._get_running_loop() is not self.loop:
            return coroutine
        if coroutine.cr_suspended or coroutine.cr_running or (frame := coroutine.cr_frame) is None:
            return coroutine
        if make_twin := _TWINS.get(coroutine.cr_code):
            twin = make_twin(frame.f_locals)
            twin = self.adopt(twin) if type(twin) is CoroutineType else twin
        else:
            twin = self._frame_for(coroutine, frame)
        if twin is None:
            return coroutine
        del frame
        coroutine.close()
        return twin

    def as_frame(self, coroutine: Any) -> Frame[Any] | None:
        """Return the frame that would take the place of a coroutine that has not begun."""
        if coroutine.cr_suspended or coroutine.cr_running:
            return None
        if name := _CALLS_BY_CODE.get(coroutine.cr_code):
            arguments = {"name": name, "arguments": dict(coroutine.cr_frame.f_locals)}
            return Frame(adopt(twins.call_again), arguments)  # type: ignore[arg-type]
        return self._frame_for(coroutine, coroutine.cr_frame)

    def adopt_for_task(self, coroutine: Any) -> Any:
        creator = asyncio.current_task(self.loop)
        if creator is not None and (type(creator) is not AgentTask or _is_under_native_coroutine()):
            return None
        step = self.adopt(coroutine) if type(coroutine) is CoroutineType else coroutine
        return step if issubclass(type(step), Step) else None

    def adopt_value(self, value: Any, *, is_only_reference: bool) -> Any:
        kind = type(value)
        if self.dropped or asyncio._get_running_loop() is not self.loop:
            return value
        if kind in GENERATOR_MANAGERS:
            if type(value.gen) in (GeneratorType, AsyncGeneratorType):
                value.gen = self._generator_for(value.gen)
            return value
        if kind not in (GeneratorType, AsyncGeneratorType):
            return _take_over(value)
        return self._generator_for(value) if is_only_reference else value

    def close_later(self, generator: Any) -> bool:
        if self.loop.is_closed():
            return False
        # Python may collect it in any context. In its own agent's, a dropped one can begin no boundary.
        context = copy_context() if current_stack.get() is self else self.base_context.copy()

        def close() -> None:
            if generator.needs_closing():
                self.loop.create_task(generator.aclose())

        self.loop.call_soon_threadsafe(close, context=context)
        return True

    def _generator_for(self, native: Any) -> Any:
        is_async = type(native) is AsyncGeneratorType
        frame = native.ag_frame if is_async else native.gi_frame
        if frame is None or not _is_at_start(frame):
            return native
        if frame.f_code is asyncio.as_completed.__code__:
            fs, timeout = frame.f_locals["fs"], frame.f_locals["timeout"]
            return native if inspect.isawaitable(fs) else AsCompleted(fs, timeout)
        if (rewritten := self._frame_for(native, frame)) is None:
            return native
        return (AsyncGenerator if is_async else Generator)(rewritten).belong_to(self)

    def _frame_for(self, native: Any, frame: Any) -> Frame[Any] | None:
        """Return the frame that takes the place of a call of the user's function, or None."""
        code = frame.f_code
        if not is_adoptable(frame.f_globals.get("__name__")) or code.co_name == "<genexpr>":
            return None
        if code.co_flags & inspect.CO_ITERABLE_COROUTINE or (function := function_of(native, code)) is None:
            return None
        try:
            adopted = adopt(function)
        except NotResumable as refusal:
            refusals[code] = str(refusal)
            return None
        if not (self._recent and self._recent[-1] is adopted):
            self._recent.append(adopted)
            adopted.is_of_process = id(function) in index.objects or self.is_of_factory(function)
        values, names = frame.f_locals, code.co_varnames
        return Frame(adopted, {name: values[names[place]] for name, place in adopted.parameters})


def _is_under_native_coroutine() -> bool:
    """Tell whether the caller was reached through a coroutine that no snapshot can have."""
    frame = sys._getframe().f_back
    while frame and frame.f_code is not Turns.run.__code__:
        is_coroutine = frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        is_native = is_coroutine and FRAME not in frame.f_code.co_freevars
        if is_native and not str(frame.f_globals.get("__name__")).startswith(_RUNTIME):
            return True
        frame = frame.f_back
    return False


def is_adoptable(module: Any) -> bool:
    if module in adopted_modules:
        return True
    return is_users_module(sys.modules.get(module)) and not f"{module}.".startswith(tuple(framework_modules))


def _is_at_start(frame: Any) -> bool:
    """Tell whether a generator has not begun. An async one does not say so before Python 3.12."""
    return bool(frame.f_lasti <= frame.f_code.co_code[::2].index(opcode.opmap["RETURN_GENERATOR"]) * 2 + 2)


def keep_sources() -> None:
    """Read the text of each of the user's modules that is new, before a deploy can replace its file."""
    global _sources_kept_at
    if _sources_kept_at != (count := len(sys.modules) + len(users_packages)):
        _sources_kept_at = count
        for module in filter(is_users_module, list(sys.modules.values())):
            if str(filename := vars(module).get("__file__")).endswith(".py"):
                as_imported(str(filename), vars(module))


def _take_over(native: Any) -> Any:
    """Return the twin of what `as_completed` has just returned, from Python 3.13 on."""
    if native._todo_left != len(native._todo):
        return native
    timer, futures = native._timeout_handle, sorted(native._todo, key=lambda one: getattr(one, "serial", 0))
    for future in futures:
        future.remove_done_callback(native._handle_completion)
    native._todo.clear()
    twin = AsCompleted(futures, timer and timer.when() - asyncio.get_running_loop().time())
    if timer:
        timer.cancel()
    twin.start()
    return twin


def _sleep(given: Arguments) -> Leaf | None:
    if not isinstance(delay := given["delay"], int | float) or math.isnan(delay):
        return None
    return Sleep(delay, given["result"]) if delay > 0 else NextTurn(given["result"])


def _wait(given: Arguments) -> Leaf | None:
    futures, until = given["fs"], given["return_when"]
    if (
        isinstance(futures, Collection)
        and futures
        and until in _UNTIL
        and all(map(asyncio.isfuture, futures))
    ):
        return Wait(list(dict.fromkeys(futures)), given["timeout"], until)
    return None


def _blocked(name: str) -> Callable[[Arguments], Leaf]:
    return lambda given: Blocked(name, given["self"], *([given["item"]] if "item" in given else []))


def _enter_lock(given: Arguments) -> Any:
    lock = given["self"]
    is_stock = getattr(lock.acquire, "__func__", None) in (asyncio.Lock.acquire, asyncio.Semaphore.acquire)
    return Blocked("enter", lock) if is_stock else twins.acquire(lock)


def _has_twin_generator(manager: Any) -> bool:
    return type(manager.gen) is AsyncGenerator


def _leave_generator(given: Arguments) -> Any:
    is_whole = given["typ"] is None or given["value"] is not None
    is_ours = is_whole and _has_twin_generator(given["self"])
    return twins.generator__aexit__(given["self"].gen, given["value"]) if is_ours else None


def _enter_on_stack(given: Arguments) -> Any:
    is_manager = isinstance(given["cm"], contextlib.AbstractAsyncContextManager)
    return twins.enter_on_stack(given["self"], given["cm"]) if is_manager else None


def _call_within(given: Arguments) -> Any:
    function = given["func"]
    if not (type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE):
        return None  # Calling it before the manager is entered would run its code.
    return twins.call_within(given["self"]._recreate_cm(), function(*given["args"], **given["kwds"]))


def _inner_code(function: Any) -> CodeType:
    return next(nested_code(function.__code__))


_Manager: Any = contextlib._AsyncGeneratorContextManager
_Stack: Any = contextlib.AsyncExitStack
_wait_for = twins.wait_for if sys.version_info >= (3, 12) else twins.wait_for_task
# Each gives the twin of a call from its arguments, or None to leave the call as it is.
_BY_FUNCTION: dict[Any, Callable[[Arguments], Any]] = {
    **{function: _blocked(name) for name, function in BLOCKING.items()},
    asyncio.Lock.__aenter__: _enter_lock,
    asyncio.sleep: _sleep,
    asyncio.wait: _wait,
    asyncio.wait_for: lambda given: _wait_for(given["fut"], given["timeout"]),
    asyncio.Condition.wait: lambda given: twins.wait_on_condition(given["self"]),
    asyncio.Condition.wait_for: lambda given: twins.wait_for_predicate(given["self"], given["predicate"]),
    asyncio.TaskGroup.__aexit__: lambda given: twins.task_group__aexit__(given["self"], given["exc"]),
    _Manager.__aenter__: lambda given: (
        twins.enter_generator(given["self"]) if _has_twin_generator(given["self"]) else None
    ),
    _Manager.__aexit__: _leave_generator,
    contextlib.aclosing.__aexit__: lambda given: twins.closing__aexit__(given["self"].thing),
    _Stack.enter_async_context: _enter_on_stack,
    _Stack.__aexit__: lambda given: twins.stack__aexit__(given["self"], given["exc_details"][1]),
    _Stack.aclose: lambda given: twins.close_stack(given["self"]),
}
_CALLS_BY_CODE = {function.__code__: name for name, function in twins.CALLS.items()}
_TWINS = {function.__code__: twin for function, twin in _BY_FUNCTION.items()} | {
    _inner_code(contextlib.AsyncContextDecorator.__call__): _call_within,
    _inner_code(_Stack._create_async_cb_wrapper): lambda given: twins.callback__aexit__(
        given["callback"](*given["args"], **given["kwds"])
    ),
}
