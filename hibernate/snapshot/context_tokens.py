"""Save the `Token` of a context variable, so that `reset` works after a wake.

A token works only in the very context that made it. So a context is saved as a new, empty one, in which the
tokens are made again, and the task then runs in that.
"""

import gc
from contextvars import Context, ContextVar, Token
from typing import Any

from hibernate.snapshot.graph import Graph
from hibernate.snapshot.live import agents_reducer
from hibernate.snapshot.module_index import is_modules_object
from hibernate.snapshot.reducers import Reduction


class TaskContext:
    """A placeholder for the context of a task whose stack is saved. It loads as an empty context."""

    def __init__(self, context: Context, inherited: Context) -> None:
        self.id = id(context)  # The context holds this, and a cycle would keep all its values in memory.
        self.inherited = inherited
        self.restored: set[ContextVar[Any]] = set()
        self._in_snapshot: Reduction | None = None

    def for_task(self, context: Context, in_snapshot: Reduction) -> "TaskContext":
        """Return the placeholder of a task that begins with this one. `in_snapshot` is how that is saved."""
        own = TaskContext(context, self.inherited)
        own.restored, own._in_snapshot = self.restored, in_snapshot
        return own

    def __reduce__(self) -> Reduction:
        return (agents_reducer.get() and self._in_snapshot) or (_new_context, ())


task_context: ContextVar[TaskContext | None] = ContextVar("hibernate_task_context", default=None)


def reduce_token(token: Token[Any], graph: Graph) -> Reduction:
    context, variable = gc.get_referents(token)[0], token.var
    if not is_modules_object(variable):
        raise TypeError(
            f"the context variable {variable.name!r} of this Token is not one that your modules define"
        )
    own = context.get(task_context) if agents_reducer.get() else task_context.get()
    if own is None or own.id != id(context):
        raise TypeError("this Token was made in another task or in a tool")
    old = () if token.old_value is Token.MISSING else (token.old_value,)
    return _token, (own, variable, old, repr(token).startswith("<Token used"))


def _new_context() -> Context:
    return Context()


def _token(context: Context, variable: Any, old: tuple[object, ...], is_used: bool) -> object:
    """Make the token again in `context`.

    The variable is left as it was, unless it was unset before an unused token. A variable has at most one
    such token.
    """
    if type(variable) is not ContextVar:
        return variable  # It is `Missing`.

    def make() -> Token[Any]:
        before = variable.set(*old) if old else None
        token = variable.set(None)
        if is_used:
            variable.reset(token)
        if before:
            variable.reset(before)
        return token

    return context.run(make)
