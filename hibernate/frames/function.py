"""The callable that takes the place of an `async def` under `@agent` or `@resumable`."""

import sys
from collections.abc import Callable, Coroutine
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from hibernate.frames.adopted import nested_function
from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.frame import Frame
from hibernate.frames.source import Place, find_code

P = ParamSpec("P")
Rest = ParamSpec("Rest")
T = TypeVar("T")
Owner = TypeVar("Owner")


class Resumable(CompiledFunction, Generic[P, T]):
    """An `async def` whose calls can be saved at any await."""

    def __init__(self, function: Callable[P, Coroutine[Any, Any, T]], version: int = 1) -> None:
        super().__init__(function, version)
        self._bind = FunctionType(self.program.binder, {}, argdefs=function.__defaults__)
        self._bind.__kwdefaults__ = function.__kwdefaults__

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return Frame(self, self._bind(*args, **kwargs))

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Resumable[Concatenate[Owner, Rest], T]", instance: Owner, owner: type | None = None
    ) -> Callable[Rest, Coroutine[Any, Any, T]]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """Save a nested function as its place in the source and its cells, with no bytecode."""
        module = sys.modules[self.__globals__["__name__"]]
        place = (module, self.__code__.co_qualname, tuple(self.program.place))
        return _rebuild, (
            *place,
            self.closure.copy(),
            self._bind.__defaults__,
            self._bind.__kwdefaults__,
            self.version,
        )


def _rebuild(
    module: ModuleType,
    qualname: str,
    place: tuple[int, int, str],
    cells: dict[str, CellType],
    defaults: tuple[Any, ...] | None,
    keyword_defaults: dict[str, Any] | None,
    version: int,
) -> Resumable[..., Any]:
    """Make a saved nested function again from today's source."""
    function = nested_function(module, find_code(module, qualname, Place(*place)), cells)
    function.__defaults__ = defaults
    function.__kwdefaults__ = keyword_defaults
    return Resumable(function, version)
