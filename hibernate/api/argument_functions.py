"""Call a user's function of a tool's arguments, such as the test in `approval=` or a limit's `key=`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from hibernate.errors import BadArgument

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def check_takes(function: Callable[..., object], signature: inspect.Signature | None, what: str) -> None:
    """Raise `BadArgument` if `function` cannot take this tool's arguments. `what` names it."""
    if signature and not _goes_by_name(function, signature) and (bound := example_call(signature)):
        try:
            inspect.signature(function).bind(*bound.args, **bound.kwargs)
        except TypeError as error:
            raise BadArgument(
                f"{what} must take the tool's arguments {signature}, or some of them by name: {error}."
            ) from None


def example_call(signature: inspect.Signature) -> inspect.BoundArguments | None:
    """Return a call that passes None for each parameter, or None if calls can differ in what they pass."""
    if all(one.kind in _NAMED for one in signature.parameters.values()):
        return signature.bind(**dict.fromkeys(signature.parameters))
    return None


def call_with(
    function: Callable[..., object],
    signature: inspect.Signature | None,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> object:
    """Call `function` on a call's arguments. It sees defaults too, and the same values however they came."""
    if signature:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
        if _goes_by_name(function, signature):
            own, values = inspect.signature(function), bound.arguments | kwargs
            args, kwargs = (), {name: values[name] for name in own.parameters if name in values}
            if rest := _var_keyword(own):
                left_out = {rest, _var_keyword(signature)}
                kwargs = {name: item for name, item in values.items() if name not in left_out}
    return function(*args, **kwargs)


def _goes_by_name(function: Callable[..., object], signature: inspect.Signature) -> bool:
    """Tell whether the function takes its arguments by name, and not by position.

    A tool with **kwargs can be given any name.
    """
    parameters = inspect.signature(function).parameters.values()
    named = [one for one in parameters if one.kind is not one.VAR_KEYWORD]
    known = [one for one in named if one.name in signature.parameters or _var_keyword(signature)]
    fits = all(one.kind in _NAMED and (one in known or one.default is not one.empty) for one in named)
    return fits and bool(known or not named)


def _var_keyword(signature: inspect.Signature) -> str | None:
    return next((one.name for one in signature.parameters.values() if one.kind is one.VAR_KEYWORD), None)
