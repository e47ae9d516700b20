"""One running call of a resumable function."""

import asyncio
import builtins
import contextlib
import gc
import inspect
import sys
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import AsyncGeneratorType, CellType, CoroutineType, FunctionType, GeneratorType, TracebackType
from typing import Any, NoReturn, TypeVar

from hibernate.errors import CodeChanged
from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.draft import FRAME
from hibernate.frames.markers import Thrown, Yield, generate, yield_from
from hibernate.frames.program import Site
from hibernate.frames.step import Step
from hibernate.frames.upgrades import refuse_if_newer

T = TypeVar("T")

GENERATOR_MANAGERS = (contextlib._GeneratorContextManager, contextlib._AsyncGeneratorContextManager)
# Before Python 3.13, `as_completed` gives a generator.
_AS_COMPLETED = getattr(asyncio.tasks, "_AsCompletedIterator", GeneratorType)
_ADOPTABLE = frozenset(map(id, (GeneratorType, AsyncGeneratorType, _AS_COMPLETED, *GENERATOR_MANAGERS)))


@dataclass
class Stack:
    """The state that all the frames of one running agent share. This base class adopts nothing."""

    # This tells whether a `with` block on a manager, in a frame, can stay open across a wake.
    can_stay_open: "Callable[[object, Frame[Any]], bool]"
    # Set when the frames are being thrown away. Their clean-up belongs to whoever wakes the agent.
    dropped: type[BaseException] | None = None
    generators: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)  # Those that were adopted.
    # Async generators' frames. If Python collected one in a cycle, it would run its clean-up in any task.
    unfinished: "set[Frame[Any]]" = field(default_factory=set)

    def adopt(self, coroutine: Any) -> Any:
        """Return what to await in place of a native coroutine."""
        return coroutine

    def adopt_value(self, value: Any, *, is_only_reference: bool) -> Any:
        """Return what to use in place of a new generator, or of what may hold one."""
        return value

    def close_later(self, generator: Any) -> bool:
        """Have a task close an async generator that nothing refers to any more, if one still can."""
        return False


current_stack: ContextVar[Stack | None] = ContextVar("hibernate_stack", default=None)


class Relay(Step[Any]):
    """An awaitable that runs a frame of its own, as a step of an async generator does."""

    frame: "Frame[Any] | None" = None  # It is set while that frame runs.

    def saved(self) -> tuple[Any, ...]:
        """Return an object, and the arguments after the frame with which its `reenter` makes this again."""
        raise NotImplementedError


class Frame(Step[T]):
    """One call of a resumable function, whose locals are cells.

    Rewritten code knows the frame as `F`. It uses the built-ins that are named here, which the user's code
    could shadow, and the methods from `dropped` on.
    """

    iter, aiter, anext = builtins.iter, builtins.aiter, builtins.anext
    BaseException, StopAsyncIteration = builtins.BaseException, builtins.StopAsyncIteration
    new_cell, Yield = CellType, Yield
    delegate = staticmethod(yield_from)
    saved_number = 0  # The number of the await that it is at in the latest snapshot, if that has it.
    relay: Relay | None = None  # What leads to it from the frame above, if that does not await it directly.
    _is_unwinding = _is_in_saved_block = False
    flags: frozenset[str] = frozenset()  # The locals that an upgrade has just set to True or False.
    context: Any = None  # A task's outermost frame keeps the context variables that were last saved with it.
    before_resuming: Callable[[], Awaitable[None]] | None = None

    def __init__(self, function: CompiledFunction, arguments: dict[str, Any]) -> None:
        if function.is_adopted:  # Its caller has awaited it already.
            self.__qualname__, self._accounted_for = function.__qualname__, True
        else:
            super().__init__(function.__qualname__)
        self.function = function
        program = function.program
        self.cells = {name: CellType() for name in (*program.local_names, *program.hidden)}
        for name, value in arguments.items():
            self.cells[name].cell_contents = value
        # The locals that closures share. After a deploy, those of closures that older code made count too.
        self.captured = program.captured
        self.number = 0  # The number of the await that it is at, or was at last.
        self.seek = 0  # While it is being entered again, the number of the await to skip to.
        self.awaited: Any = None
        # Variables that failed to save, and what they held.
        self.unsaveable: dict[str, tuple[type, int]] = {}
        self.managers: dict[int, Any] = {}  # What is known of its open blocks' managers, by id.
        self._arguments = arguments
        self._stack: Stack | None = None
        self._item: Any = None

    @property
    def site(self) -> Site:
        """The await that the frame is at."""
        return self.function.program.sites[self.number - 1]

    def chain(self) -> "list[Frame[Any]]":
        """Return this frame and those that it awaits directly, outermost first."""
        return frames_under(self)

    def lookup(self, name: str) -> Any:
        """Return the value of a local, closure or global variable."""
        cell = self.cells.get(name) or self.function.closure.get(name)
        return self.function.__globals__[name] if cell is None else cell.cell_contents

    def begin(self) -> Coroutine[Any, Any, T]:
        self._stack = current_stack.get()
        self._arguments = {}
        cells = {**self.function.closure, **self.cells, FRAME: CellType(self)}
        program = self.function.program
        closure = tuple(cells[name] for name in program.cell_names)
        body: Callable[[], Coroutine[Any, Any, T]] = FunctionType(
            program.code, self.function.__globals__, closure=closure
        )
        return _after(self.before_resuming, body) if self.before_resuming else body()

    def recipe(self) -> tuple[Any, ...]:
        return unstarted_frame, (self.function, self.function.version, self._arguments)

    def detach(self) -> None:
        """Make the frame an ordinary one, which adopts nothing and is never dropped."""
        self._stack = None

    @property
    def dropped(self) -> "type[builtins.BaseException] | None":
        """The exception with which the frames are being thrown away, or None."""
        return self._stack.dropped if self._stack else None

    def call(self, number: int, awaitable: Any) -> Any:
        """Record that the await with this number is beginning, and return its awaitable."""
        if stack := self._stack:
            if stack.dropped and current_stack.get() is not stack:  # Python is collecting it.
                if isinstance(awaitable, CoroutineType):
                    awaitable.close()
                raise GeneratorExit
            if type(awaitable) is not CoroutineType and not issubclass(
                type(awaitable), Step | asyncio.Future
            ):
                awaitable = _awaited_by(awaitable)
            if type(awaitable) is CoroutineType:
                awaitable = stack.adopt(awaitable)
        self.number, self.awaited = number, awaitable
        return awaitable

    def made(self, value: Any) -> Any:
        """Return a call's result, or what takes its place if that is a generator."""
        if id(type(value)) in _ADOPTABLE and self._stack:
            is_only_reference = sys.getrefcount(value) <= _ONLY_REFERENCE
            return self._stack.adopt_value(value, is_only_reference=is_only_reference)
        return value

    def generate(self, items: Iterator[Any], step: Callable[[Any], list[Any]]) -> Any:
        """Return what takes the place of a generator expression."""
        return self.made(generate(items, step))

    def leaves_open(self, first: int, last: int) -> bool:
        """Tell whether a drop is under way that skips the clean-up of the block around these awaits.

        In an adopted function, a block that a wake would enter again is cleaned up, as in any coroutine.
        """
        if not self.dropped:
            return False
        self._is_in_saved_block = first <= self.saved_number <= last
        self._is_unwinding = self.function.is_adopted and not self._is_in_saved_block
        return not self._is_unwinding

    def resume(self) -> Any:
        """Stop seeking, and return what the restored frame awaits."""
        self.seek = 0
        return self.awaited

    def back(self, result: Any) -> Any:
        """Record that an await has ended, and return its result."""
        if self.dropped and not self._is_unwinding:  # Foreign code below swallowed the drop.
            raise self.dropped
        self.awaited = None
        if type(result) is Thrown:
            result.throw()
        return result

    def advance(self, iterator: Iterator[Any]) -> bool:
        """Fetch a loop's next item for `take`, and tell whether there was one."""
        try:
            self._item = next(iterator)
        except StopIteration:
            return False
        return True

    def take(self) -> Any:
        """Return the item that `advance` fetched, and let go of it."""
        item, self._item = self._item, None
        return item

    def catches(self, first: int, last: int) -> Any:
        """Return what an `except` catches during a seek: all if it has the sought await, or else nothing."""
        return builtins.BaseException if first <= self.seek <= last else ()

    def reraise(self, error: builtins.BaseException) -> NoReturn:
        """Raise a saved exception again, keeping its `__context__`."""
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context

    def managing(self, manager: Any, first: int = 1, last: int = 0) -> "_Managing":
        """Wrap the manager of a `with` block that has these awaits in it, if any."""
        return _Managing(self, self.made(manager), (first, last))

    def must_release(self, manager: object) -> bool:
        """Tell whether a drop has to exit a manager, as it is not saved and will be entered again."""
        if not self._is_in_saved_block and isinstance(manager, GENERATOR_MANAGERS):
            return True
        return self._stack is not None and not self._stack.can_stay_open(manager, self)

    def aenter(self, manager: Any) -> Any:
        _require(manager, "__aenter__", "__aexit__", protocol="asynchronous context manager")
        return _special(self.made(manager), "__aenter__")()

    def aexit(self, manager: Any, error: builtins.BaseException | None) -> Any:
        details = (None, None, None) if error is None else (type(error), error, error.__traceback__)
        return _special(manager, "__aexit__")(*details)

    async def abandon(self, manager: Any) -> None:
        """Exit an `async with` block during a drop, unless it stays open across the wake."""
        if self.must_release(manager):
            await self.aexit(manager, sys.exception())


def frames_under(awaited: object) -> list[Frame[Any]]:
    """Return the frames that an awaitable leads through, outermost first."""
    frames: list[Frame[Any]] = []
    while True:
        if issubclass(type(awaited), Relay) and (frame := awaited.frame):  # type: ignore[attr-defined]
            frame.relay, awaited = awaited, frame
        if type(awaited) is not Frame:
            return frames
        frames.append(awaited)
        awaited = awaited.awaited


def _awaited_by(awaitable: Any) -> Any:
    """Return the coroutine or the future that an object's `__await__` only passes on to, if it does."""
    method = getattr(type(awaitable), "__await__", None)
    if type(method) is not FunctionType or method.__code__.co_flags & inspect.CO_GENERATOR:
        return awaitable
    iterator = method(awaitable)
    if type(iterator).__name__ not in ("coroutine_wrapper", "FutureIter"):
        return _Iterating(iterator)
    inner = (one for one in gc.get_referents(iterator) if isinstance(one, CoroutineType | asyncio.Future))
    target = next(inner, None)
    is_rewritten = type(target) is CoroutineType and FRAME in target.cr_code.co_freevars
    return _Iterating(iterator) if target is None or is_rewritten else target


class _Iterating:
    """An awaitable whose `__await__` has been called already."""

    def __init__(self, iterator: Any) -> None:
        self._iterator = iterator

    def __await__(self) -> Any:
        return self._iterator


class _Probe:
    def count(self, value: object) -> int:
        return sys.getrefcount(value)


_ONLY_REFERENCE = _Probe().count(object())  # It differs between versions of Python.


async def _after(first: Callable[[], Awaitable[None]], body: Callable[[], Awaitable[T]]) -> T:
    await first()
    return await body()


def unstarted_frame(function: CompiledFunction, version: int, arguments: dict[str, Any]) -> Frame[Any]:
    """Rebuild a call that was saved before anything awaited it."""
    refuse_if_newer(function.__qualname__, version, function.version)
    if version != function.version or arguments.keys() != set(function.program.parameters):
        raise CodeChanged(
            f"A call of `{function.__qualname__}` is yet to be awaited, and that function's parameters or "
            "version= have changed. Put them back until its sleepers have gone on."
        )
    return Frame(function, arguments)


class _Managing(AbstractContextManager[Any, bool]):
    """A wrapper that keeps a `with` block's manager from being exited on a drop or entered on a wake."""

    def __init__(self, frame: Frame[Any], manager: Any, numbers: tuple[int, int]) -> None:
        self._frame, self._manager, self._numbers = frame, manager, numbers

    def __enter__(self) -> Any:
        if self._frame.seek:
            return None
        _require(self._manager, "__enter__", "__exit__", protocol="context manager")
        return _special(self._manager, "__enter__")()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if self._frame.leaves_open(*self._numbers) and not self._frame.must_release(self._manager):
            return False
        suppress = _special(self._manager, "__exit__")(kind, error, traceback)
        return error is not None and not self._frame.dropped and bool(suppress)


def _require(manager: object, *methods: str, protocol: str) -> None:
    if not all(hasattr(type(manager), method) for method in methods):
        raise TypeError(f"'{type(manager).__name__}' object does not support the {protocol} protocol")


def _special(owner: object, name: str) -> Any:
    """Return a special method, found as Python finds it: on the type, and then bound."""
    method = next(vars(base)[name] for base in type(owner).__mro__ if name in vars(base))
    return method.__get__(owner, type(owner)) if hasattr(type(method), "__get__") else method
