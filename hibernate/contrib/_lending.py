"""Frameworks fill some of a tool's arguments with objects of their own, which are new on every wake."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from hibernate.contrib._contexts import Watch
from hibernate.contrib._steps import _Step, adapting
from hibernate.runtime.tools import ToolRequest


class Lent(NamedTuple):
    changed: object = None  # The part that a tool may change. A replay repeats that.


def lending(as_lent: Callable[[object], Lent | None]) -> AbstractContextManager[None]:
    """In the block, the journal and the record know a call by its other arguments."""

    def as_step(request: ToolRequest) -> _Step | None:
        lent = {name: one for name, value in request.arguments().items() if (one := as_lent(value))}
        if not lent:
            return None
        key, shown = (
            {name: value for name, value in arguments.items() if name not in lent}
            for arguments in (request.arguments(), request.named())
        )
        watch = Watch(next(iter(lent.values())).changed)
        return _Step(request.tool, request.args, request.kwargs, key, shown, watch)

    return adapting(as_step)
