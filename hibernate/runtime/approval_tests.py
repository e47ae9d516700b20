"""`approval=`: which calls of a tool have to wait for a person."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from hibernate.errors import BadArgument

Approval = bool | Callable[..., object]

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def check_approval(approval: Approval, signature: inspect.Signature | None) -> Approval:
    if isinstance(approval, bool):
        return approval
    if not callable(approval) or inspect.iscoroutinefunction(approval):
        raise BadArgument(
            f"approval= must be a bool, or a plain (not async) test of the arguments, not {approval!r:.80}."
        )
    if signature and _names_wanted(approval, signature) is None:
        named = [one for one in signature.parameters.values() if one.kind in _NAMED]
        if len(named) == len(signature.parameters):
            bound = signature.bind(**{one.name: None for one in named})
            try:
                inspect.signature(approval).bind(*bound.args, **bound.kwargs)
            except TypeError as error:
                raise BadArgument(
                    f"The approval= test must take the tool's arguments {signature}, or some of them by "
                    f"name: {error}."
                ) from None
    return approval


def applies(
    approval: Approval, signature: inspect.Signature | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> bool:
    """The test sees defaults too, and the same values however the call passed them."""
    if isinstance(approval, bool):
        return approval
    if signature:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
        if (names := _names_wanted(approval, signature)) is not None:
            args, kwargs = (), {name: bound.arguments[name] for name in names}
    answer = approval(*args, **kwargs)
    # One that forgets to return must not let every call through.
    return answer is None or bool(answer)


def _names_wanted(test: Callable[..., object], signature: inspect.Signature) -> list[str] | None:
    """The tool's parameters that the test names. None if it goes by position."""
    own = inspect.signature(test).parameters.values()
    takes_rest = any(one.kind is one.VAR_KEYWORD for one in own)
    named = [one for one in own if one.kind is not one.VAR_KEYWORD]
    known = [one.name for one in named if one.name in signature.parameters]
    fits = all(one.kind in _NAMED and (one.name in known or one.default is not one.empty) for one in named)
    if not fits or (named and not known):
        return None
    return list(signature.parameters) if takes_rest else known
