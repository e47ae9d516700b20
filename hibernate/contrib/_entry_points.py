"""Save an agent's stack as a framework's run begins, so that a wake does not compute its arguments again."""

import inspect
import pickle
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import MethodType
from typing import Any

from hibernate.api.boundaries import Boundary, FrameworkCall
from hibernate.contrib._steps import in_agent
from hibernate.frames import FunctionLike

# The keywords of the run that this task entered last, for a framework that passes some of them to no hook.
keywords: ContextVar[dict[str, Any]] = ContextVar("hibernate_keywords")

_originals: dict[str, Callable[..., Any]] = {}


def save_stack_at(owner: type, name: str, applies: Callable[[Any], object] = lambda target: True) -> None:
    """Make a framework's method save the agent's stack as it is called.

    It must be async, or return an async context manager. Only instances that pass `applies` are affected.
    """
    if type(found := vars(owner)[name]) is not _Method:
        setattr(owner, name, _Method(f"{owner.__name__}.{name}", found, applies))


class _Method:
    """A descriptor that gives the wrapper or the original method, depending on the instance."""

    def __init__(self, title: str, original: Any, applies: Callable[[Any], object]) -> None:
        self._original, self._applies = original, applies
        self._wrapper = _Wrapper(title, getattr(original, "__func__", original))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bound = self._original.__get__(instance, owner)
        is_ours = type(bound) is MethodType and self._applies(bound.__self__)
        return MethodType(self._wrapper, bound.__self__) if is_ours else bound


class _Wrapper(FunctionLike):
    """A framework's function whose call, in an agent, is a boundary at which the stack is saved."""

    def __init__(self, title: str, function: Callable[..., Any]) -> None:
        self.stand_for(function, function.__code__)
        self._title, self._is_async = title, inspect.iscoroutinefunction(function)
        _originals[title] = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not in_agent():
            return self.__wrapped__(*args, **kwargs)
        call = FrameworkCall(self._title, _call, (self._title, *args), kwargs)
        return Boundary(call) if self._is_async else _Block(call)


def _call(title: str, /, *args: Any, **kwargs: Any) -> Any:
    return _originals[title](*args, **kwargs)


class _Block:
    """A stand-in for a framework's context manager, which can be saved until it is entered."""

    def __init__(self, call: FrameworkCall) -> None:
        self._call, self._manager = call, None

    def __aenter__(self) -> Awaitable[Any]:
        return Boundary(FrameworkCall(self._call.title, self._enter, (), {}))

    async def _enter(self) -> Any:
        keywords.set(self._call.kwargs)
        self._manager = manager = _call(*self._call.args, **self._call.kwargs)
        return await manager.__aenter__()

    def __aexit__(self, *details: object) -> Awaitable[Any]:
        manager: Any = self._manager
        exiting: Awaitable[Any] = manager.__aexit__(*details)
        return exiting

    def __getstate__(self) -> object:
        if self._manager is not None:
            raise pickle.PicklingError("A run that has begun cannot be saved.")
        return vars(self)
