"""A base class for callable objects that take the place of a function."""

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, cast


class FunctionLike:
    """An object that passes `inspect.iscoroutinefunction` and `isfunction`, as frameworks require."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def stand_for(self, function: Callable[..., Any], coroutine_code: CodeType) -> None:
        """Copy a function's name, docstring and other attributes, and show `coroutine_code` as the code."""
        functools.update_wrapper(cast(Any, self), function, updated=())
        self.__code__ = coroutine_code
        self.__globals__: dict[str, Any] = getattr(function, "__globals__", {})
        for name in ("__defaults__", "__kwdefaults__", "__closure__"):
            setattr(self, name, getattr(function, name, None))

    def __getattr__(self, name: str) -> Any:
        if name == "__annotations__":  # From Python 3.14 they are evaluated late, and so not copied.
            return getattr(self.__wrapped__, name, {})
        raise AttributeError(name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return FunctionType
