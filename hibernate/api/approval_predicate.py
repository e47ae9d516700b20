"""Decide from a tool's `approval=` which of its calls have to wait for a person."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from hibernate.errors import BadArgument

Approval = bool | Callable[..., object]

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def check_approval(approval: Approval, signature: inspect.Signature | None) -> Approval:
    """Return the `approval=` argument, or raise `BadArgument` if it cannot test this tool's calls."""
    if isinstance(approval, bool):
        return approval
    if not callable(approval) or inspect.iscoroutinefunction(approval):
        raise BadArgument(
            f"approval= must be a bool, or a plain (not async) test of the arguments, not {approval!r:.80}."
        )
    if signature and not _goes_by_name(approval, signature) and (bound := example_call(signature)):
        try:
            inspect.signature(approval).bind(*bound.args, **bound.kwargs)
        except TypeError as error:
            raise BadArgument(
                f"The approval= test must take the tool's arguments {signature}, or some of them by "
                f"name: {error}."
            ) from None
    return approval


def example_call(signature: inspect.Signature) -> inspect.BoundArguments | None:
    """Return a call that passes None for each parameter, or None if calls can differ in what they pass."""
    if all(one.kind in _NAMED for one in signature.parameters.values()):
        return signature.bind(**dict.fromkeys(signature.parameters))
    return None


def applies(
    approval: Approval, signature: inspect.Signature | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> bool:
    """Tell whether this call needs approval.

    The test sees defaults too, and the same values however the call passed them.
    """
    if isinstance(approval, bool):
        return approval
    if signature:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
        if _goes_by_name(approval, signature):
            own, values = inspect.signature(approval), bound.arguments | kwargs
            args, kwargs = (), {name: values[name] for name in own.parameters if name in values}
            if rest := _var_keyword(own):
                left_out = {rest, _var_keyword(signature)}
                kwargs = {name: item for name, item in values.items() if name not in left_out}
    answer = approval(*args, **kwargs)
    # A test that forgets to return must not let every call through.
    return answer is None or bool(answer)


def _goes_by_name(test: Callable[..., object], signature: inspect.Signature) -> bool:
    """Tell whether the test takes its arguments by name, and not by position.

    A tool with **kwargs can be given any name.
    """
    named = [one for one in inspect.signature(test).parameters.values() if one.kind is not one.VAR_KEYWORD]
    known = [one for one in named if one.name in signature.parameters or _var_keyword(signature)]
    fits = all(one.kind in _NAMED and (one in known or one.default is not one.empty) for one in named)
    return fits and bool(known or not named)


def _var_keyword(signature: inspect.Signature) -> str | None:
    return next((one.name for one in signature.parameters.values() if one.kind is one.VAR_KEYWORD), None)
