"""Keep the arguments that a framework injects into a tool out of the call's identity.

They are the framework's own objects, such as its context, and are new on every wake.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hibernate.api.tools import ToolRequest
from hibernate.contrib._contexts import ContextWatch
from hibernate.contrib._steps import _Step, adapting, as_asked


class Lent(NamedTuple):
    """An argument that the framework injects."""

    changed: object = None  # The part that a tool may change. A replay repeats that.
    finish: Callable[[], None] | None = None  # Called before those changes are looked for.


class ModelsCall(NamedTuple):
    """A model's request to call one of our tools."""

    tool: object
    arguments: Mapping[str, Any]  # Without those that the framework adds.
    key: object


_asked: ContextVar[ModelsCall | None] = ContextVar("hibernate_models_call", default=None)


@dataclass
class _LentStep(_Step):
    """A call of one of our tools that has injected arguments, or that a model asked for."""

    asked: Mapping[str, Any] | None = field(kw_only=True)

    def as_model_asked(self) -> object:
        return None if self.asked is None else as_asked(self.name, self.asked, self.tool.function)


@contextlib.contextmanager
def models_call(call: ModelsCall) -> Iterator[None]:
    """Treat a call of `call.tool` in this block as the one that the model asked for."""
    token = _asked.set(call)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # It is being closed as garbage, in another context.
            _asked.reset(token)


def lending(as_lent: Callable[[object], Lent | None]) -> contextlib.AbstractContextManager[None]:
    """Make the journal and the record know a call in this block by the arguments that were not injected.

    `as_lent` returns None for an argument that is the caller's own.
    """

    def as_step(request: ToolRequest) -> _Step | None:
        lent = {name: one for name, value in request.arguments().items() if (one := as_lent(value))}
        call = asked if (asked := _asked.get()) and asked.tool is request.tool else None
        if not (lent or call):
            return None
        own, shown = (
            {name: value for name, value in arguments.items() if name not in lent}
            for arguments in (request.arguments(), request.named())
        )
        key = (call.key, dict(call.arguments)) if call else own
        watch = ContextWatch(*next((one for one in lent.values() if one.changed is not None), Lent()))
        arguments = call.arguments if call else None
        return _LentStep(request.tool, request.args, request.kwargs, key, shown, watch, asked=arguments)

    return adapting(as_step)
