"""The base class of frames, boundaries and the other awaitables that the runtime recognises."""

import asyncio
import gc
import warnings
from collections.abc import Coroutine, Generator
from types import CellType, CoroutineType
from typing import Any, TypeVar

from hibernate.frames.unawaited import OpenCall, adopting_calls, callers_line, open_calls

T = TypeVar("T")


class Step(Coroutine[Any, Any, T]):
    """A coroutine that the runtime can recognise, and that can be saved until it starts."""

    _coroutine: Coroutine[Any, Any, T] | None = None
    _open_call: OpenCall | None = None
    _accounted_for = False
    _awaited_by = 0  # The id of a task.

    def __init__(self, name: str) -> None:
        self.__qualname__ = name
        if calls := open_calls.get():
            self._open_call = calls.add(name, callers_line())

    def begin(self) -> Coroutine[Any, Any, T]:
        """Return the coroutine that does the work. A plain `Step` stands for one that has already started."""
        raise RuntimeError("cannot reuse already awaited coroutine")

    def recipe(self) -> tuple[Any, ...]:
        """Return the function and arguments with which pickle makes this step again."""
        return Step, (self.__qualname__,)

    def keep_quiet(self) -> None:
        """Neither warn nor raise if this step is never awaited."""
        self._accounted_for = True
        if self._open_call:
            self._open_call.close()

    def _started(self) -> Coroutine[Any, Any, T]:
        if self._coroutine is None:
            self.keep_quiet()
            self._coroutine = self.begin()
        return self._coroutine

    def __await__(self) -> Generator[Any, None, T]:
        # The built-in anext(it, default) calls this again each time that its task goes on.
        task = id(asyncio._get_running_loop() and asyncio.current_task())
        if self._awaited_by not in (0, task):
            raise RuntimeError("cannot reuse already awaited coroutine")
        self._awaited_by = task
        return self._started().__await__()

    def send(self, value: Any, /) -> Any:
        return self._started().send(value)

    def throw(self, *error: Any) -> Any:
        return self._started().throw(*error)

    def close(self) -> None:
        self._started().close()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The type of a native coroutine, since some code awaits only what passes `inspect.iscoroutine`."""
        return CoroutineType

    def __getattr__(self, name: str) -> Any:
        if name.startswith("cr_"):  # anyio and debuggers look into a task's coroutine.
            return getattr(self._started(), name)
        raise AttributeError(name)

    def __reduce__(self) -> tuple[Any, ...]:
        self._accounted_for = True
        recipe = self.recipe() if self._coroutine is None else Step.recipe(self)
        is_excused = self._coroutine is None and self._open_call and not self._open_call.is_open
        return *recipe, {"_accounted_for": True} | ({"is_excused": True} if is_excused else {})

    def __setstate__(self, state: dict[str, bool]) -> None:
        self.keep_quiet()
        if (calls := adopting_calls.get()) and type(self) is not Step:
            self._open_call = calls.add(self.__qualname__, "")
            if "is_excused" in state:
                self._open_call.close()

    def __del__(self) -> None:
        if self._open_call:
            self._open_call.lose()
        elif not self._accounted_for:
            warnings.warn(f"coroutine '{self.__qualname__}' was never awaited", RuntimeWarning, stacklevel=2)


def calls_given_to(coroutine: object, *, in_cells: bool = True) -> list[OpenCall]:
    """Return the calls that a coroutine holds in its own variables, and has yet to await."""
    held = [] if issubclass(type(coroutine), Step) else gc.get_referents(coroutine)
    in_closure = gc.get_referents(*(one for one in held if type(one) is CellType))
    for frame in (one for one in (coroutine, *in_closure) if issubclass(type(one), Step)):
        if vars(frame).get("_coroutine") is coroutine or frame is coroutine:  # Its variables are all cells.
            cells = vars(frame).get("cells", {})
            left_out = () if in_cells else getattr(frame, "captured", ())
            held += gc.get_referents(*(cells[name] for name in cells if name not in left_out))
    held += in_closure if in_cells else ()
    return [one._open_call for one in held if issubclass(type(one), Step) and one._open_call]
