"""Find a function, or the code of a nested one, among what this process has imported."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from hibernate.frames.function_like import FunctionLike

_MOST_LAYERS = 64


def layers_of(module: ModuleType, qualname: str) -> list[Any]:
    """Return the functions behind a name, outermost first: its decorators' wrappers, and what they wrap."""
    try:
        queue: list[Any] = [functools.reduce(_member, qualname.split("."), module)]
    except AttributeError:
        return []
    for value in queue:
        if len(queue) < _MOST_LAYERS:
            queue += [part for part in _wrapped_by(value) if not any(part is seen for seen in queue)]
    return [one for one in queue if issubclass(type(one), FunctionType | FunctionLike)]


def _member(owner: Any, name: str) -> Any:
    if isinstance(owner, type) and name.startswith("__") and not name.endswith("__"):
        name = f"_{owner.__name__.lstrip('_')}{name}"
    return inspect.getattr_static(owner, name)


def _wrapped_by(value: Any) -> Iterator[object]:
    kind: Any = type(value)
    if kind in (staticmethod, classmethod, MethodType):
        yield value.__func__
    elif kind is property:
        yield value.fget
    elif kind is functools.partial:
        yield from filter(callable, (value.func, *value.args))
    elif not issubclass(kind, type | ModuleType):
        parts = [*getattr(value, "__dict__", {}).values()]
        for cell in (value.__closure__ or ()) if kind is FunctionType else ():
            with contextlib.suppress(ValueError):  # It is empty.
                parts.append(cell.cell_contents)
        yield from filter(callable, parts)


def loaded_namesakes(module: ModuleType, qualname: str) -> list[CodeType]:
    """Return the code of each nested function with this name, in the order of the source."""
    outer, marker, inner = qualname.partition(".<locals>")
    layers = [one.__code__ for one in layers_of(module, outer)]
    # After a rename, the old name is an alias of a function whose code has the new one.
    named = [code for code in layers if code.co_qualname == outer]
    for code in named or [code for code in layers if "<locals>" not in code.co_qualname][:1]:
        wanted = code.co_qualname + marker + inner
        return sorted((one for one in nested_code(code) if one.co_qualname == wanted), key=_line)
    return []


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of every function and class inside `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def _line(code: CodeType) -> int:
    return code.co_firstlineno
