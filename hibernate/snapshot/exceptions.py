"""Save exceptions whole. Stock pickle calls `__init__` with the wrong arguments, and drops the chain."""

import contextlib
from types import MemberDescriptorType
from typing import Any

from hibernate.tracebacks import SAVED_TRACEBACK, traceback_text

# In this order, since setting a cause also sets the last.
_CHAIN = ("__cause__", "__context__", "__suppress_context__")


def reduce_exception(error: BaseException) -> tuple[Any, ...]:
    kind = type(error)
    fields = {name: getattr(error, name) for name in _CHAIN}
    notes = {SAVED_TRACEBACK: text} if (text := traceback_text(error)) else {}
    if _defined_by(kind, "__reduce__").__module__ != "builtins":
        own: Any = error.__reduce__()
        make, arguments, state = own[0], own[1], own[2] if len(own) > 2 else None
        notes |= {name: value for name, value in vars(error).items() if name == "__notes__"}
        return make, arguments, (fields, notes, state), None, None, _fill
    fields = {"args": error.args, **_members(error), **fields}
    arguments = (error.message, list(error.exceptions)) if isinstance(error, BaseExceptionGroup) else ()
    return _blank, (kind, *arguments), (fields, vars(error) | notes, None), None, None, _fill


def _defined_by(kind: type, name: str) -> type:
    return next(base for base in kind.__mro__ if name in vars(base))


def _members(error: BaseException) -> dict[str, Any]:
    """Fields kept outside `__dict__`: `OSError.errno`, `StopIteration.value`, `__slots__`."""
    found = {}
    for base in set(type(error).__mro__) - {BaseException}:
        for name, member in vars(base).items():
            # AttributeError.obj is there for "did you mean" hints, and may be anything at all.
            if isinstance(member, MemberDescriptorType) and (base, name) != (AttributeError, "obj"):
                with contextlib.suppress(AttributeError):
                    value = member.__get__(error)
                    # To a built-in, None is not the same as unset: it would show in the message.
                    if value is not None or base.__module__ != "builtins":
                        found[name] = value
    return found


def _blank(kind: type[BaseException], *arguments: Any) -> BaseException:
    native = next(base for base in kind.__mro__ if type(vars(base).get("__new__")) is type(len))
    error: BaseException = native.__new__(kind, *arguments)
    return error


def _fill(error: BaseException, saved: tuple[dict[str, Any], dict[str, Any], Any]) -> None:
    fields, attributes, own_state = saved
    if own_state is not None:
        error.__setstate__(own_state)
    for name, value in fields.items():
        with contextlib.suppress(AttributeError):  # A group's members are read-only, and are set already.
            member = vars(BaseException).get(name) or vars(_defined_by(type(error), name))[name]
            member.__set__(error, value)
    vars(error).update(attributes)
