"""`on_error=`: which step of recovery follows an uncaught exception."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

from hibernate.errors import BadArgument

Step = Literal["fail", "retry", "rollback", "escalate"]
Policy = Callable[[BaseException, int], Step]  # The number counts failures in a row, from 1.
OnError = Step | Sequence[Step] | Policy

_ATTEMPTS = 3


def check_policy(on_error: OnError) -> Policy:
    if callable(on_error):
        return on_error
    steps = [on_error] * _ATTEMPTS if isinstance(on_error, str) else on_error
    if not (isinstance(steps, list | tuple) and all(step in get_args(Step) for step in steps)):
        raise BadArgument(
            f"on_error= must be {', '.join(map(repr, get_args(Step)))}, a list of those, or a function that "
            f"gives one, not {on_error!r:.80}."
        )
    return lambda error, failures: steps[failures - 1] if failures <= len(steps) else "fail"
