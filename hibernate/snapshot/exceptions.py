"""Save exceptions whole. Stock pickle calls `__init__` with the wrong arguments, and drops the chain."""

import contextlib
from types import FunctionType, MemberDescriptorType
from typing import Any

from hibernate.snapshot.attributes import is_aliased, padded, set_state, then
from hibernate.snapshot.graph import Graph
from hibernate.snapshot.hooks import Hooks, hooks_of
from hibernate.snapshot.instances import keeping_alias
from hibernate.snapshot.reducers import Reduction
from hibernate.tracebacks import SAVED_TRACEBACK, traceback_text

# In this order, since setting a cause also sets the last.
_CHAIN = ("__cause__", "__context__", "__suppress_context__")


def reduce_whole_exception(error: BaseException, graph: Graph) -> Reduction:
    """Reduce an exception for saving, with its class, fields, attributes, chain and traceback text."""
    has_alias = is_aliased(vars, error)
    reduction = _reduce_whole(error, graph)
    return keeping_alias(error, reduction, graph, is_whole=False) if has_alias else reduction


def _reduce_whole(error: BaseException, graph: Graph) -> Reduction:
    """Reduce an exception from its parts where that works, and else through its own `__reduce__`.

    Libraries write `__reduce__` only so that pickle works at all, and lose the class or the message.
    """
    kind: Any = type(error)
    hooks, reducer = hooks_of(kind), _defined_by(kind, "__reduce__")
    assert hooks is not None
    if reducer.__module__ == "builtins":
        if _defined_by(kind, "__getstate__") is object:
            return _from_parts(error, vars(error))
        return _with_own_state(error, hooks)
    if hooks.is_own:
        return reduce_exception(error)
    fields, attributes = _fields(error), vars(error) | _notes(error)
    # Such a `__reduce__` may also be there to do without a part of its own, such as a connection pool.
    own = {
        name: part for name, part in (fields | attributes).items() if name in hooks.decided or name == "args"
    }
    unsaveable = {
        name for name, part in own.items() if name not in _CHAIN and not graph.can_save(part, error)
    }
    if not unsaveable and isinstance(vars(reducer)["__reduce__"], FunctionType):
        return _from_parts(error, vars(error))
    make, arguments, state = padded(error.__reduce__())[:3]  # type: ignore[arg-type]
    kept = (
        {name: part for name, part in parts.items() if name not in unsaveable}
        for parts in (fields, attributes)
    )
    return _of_class, (kind, make, arguments), (*kept, state), None, None, _fill


def _with_own_state(error: BaseException, hooks: Hooks) -> Reduction:
    """Reduce an exception through its `__getstate__`, which stock pickle ignores."""
    others = () if hooks.is_own or hooks.reads_all else vars(error).items()
    reduction = _from_parts(error, {name: part for name, part in others if name not in hooks.decided})
    return reduction if (state := error.__getstate__()) is None else then(reduction, set_state, state)


def _from_parts(error: BaseException, attributes: dict[str, Any]) -> Reduction:
    saved = _fields(error), attributes | _notes(error), None
    return _blank, _blank_arguments(error), saved, None, None, _fill


def _fields(error: BaseException) -> dict[str, Any]:
    names = (
        ["characters_written"] if isinstance(error, OSError) and hasattr(error, "characters_written") else []
    )
    others = {name: getattr(error, name) for name in (*names, *_CHAIN)}
    return {"args": error.args, **members_of(error), **others}


def _notes(error: BaseException) -> dict[str, Any]:
    notes = {SAVED_TRACEBACK: text} if (text := traceback_text(error)) else {}
    return notes | {name: value for name, value in vars(error).items() if name == "__notes__"}


def _blank_arguments(error: BaseException) -> tuple[Any, ...]:
    group = (error.message, list(error.exceptions)) if isinstance(error, BaseExceptionGroup) else ()
    return type(error), *group


def _of_class(kind: type[BaseException], make: Any, arguments: tuple[Any, ...]) -> Any:
    if type(error := make(*arguments)) is not kind:
        error.__class__ = kind
    return error


def reduce_exception(error: BaseException) -> Reduction:
    """Reduce an exception, following any `__reduce__` that is not built in.

    Digests are made of the result, so it must never change.
    """
    kind = type(error)
    fields = {name: getattr(error, name) for name in _CHAIN}
    notes = {SAVED_TRACEBACK: text} if (text := traceback_text(error)) else {}
    if _defined_by(kind, "__reduce__").__module__ != "builtins":
        own: Any = error.__reduce__()
        make, arguments, state = own[0], own[1], own[2] if len(own) > 2 else None
        notes |= {name: value for name, value in vars(error).items() if name == "__notes__"}
        return make, arguments, (fields, notes, state), None, None, _fill
    fields = {"args": error.args, **members_of(error), **fields}
    return _blank, _blank_arguments(error), (fields, vars(error) | notes, None), None, None, _fill


def _defined_by(kind: type, name: str) -> type:
    return next(base for base in kind.__mro__ if name in vars(base))


def members_of(error: BaseException) -> dict[str, Any]:
    """Return the fields kept outside `__dict__`, such as `OSError.errno`, `StopIteration.value` and slots."""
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
    """Make an exception without running any `__new__` or `__init__` that is written in Python."""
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
