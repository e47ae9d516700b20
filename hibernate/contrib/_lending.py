"""Frameworks fill some of a tool's arguments with objects of their own, which are new on every wake."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hibernate.contrib._contexts import Watch
from hibernate.contrib._steps import _Step, in_agent
from hibernate.runtime.boundaries import Boundary
from hibernate.runtime.tools import ToolRequest, adapt_calls


class Lent(NamedTuple):
    changed: object = None  # The part that a tool may change. A replay repeats that.


@contextlib.contextmanager
def lending(as_lent: Callable[[object], Lent | None]) -> Iterator[None]:
    """In the block, the journal and the record know a call by its other arguments."""

    def adapt(request: ToolRequest) -> Any:
        lent = {name: one for name, value in request.arguments().items() if (one := as_lent(value))}
        if not (lent and in_agent()):
            return Boundary(request)
        key, shown = (
            {name: value for name, value in arguments.items() if name not in lent}
            for arguments in (request.arguments(), request.named())
        )
        watch = Watch(next(iter(lent.values())).changed)
        return Boundary(_Step(request.tool, request.args, request.kwargs, key, shown, watch))

    token = adapt_calls.set(adapt)
    try:
        yield
    finally:
        adapt_calls.reset(token)
