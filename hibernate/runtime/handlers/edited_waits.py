"""Fit a saved wait for a signal to today's code, which may name more signals, a timeout or a model."""

import ast
import contextlib
import dataclasses
import inspect
from types import FunctionType
from typing import Any

from hibernate.api.boundaries import Boundary, WaitRequest, receive, receive_any
from hibernate.errors import BadArgument, CodeChanged, NotResumable
from hibernate.frames import Frame, values_in
from hibernate.frames.adopted import adopt
from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.evaluation import Arguments, Scope, call_at
from hibernate.frames.matching import Mismatch
from hibernate.model.manifest import Manifest
from hibernate.runtime.handlers.requests import IncomingRequest, receive_request
from hibernate.tasks.adoption import is_adoptable


def fit_wait(boundary: Boundary[Any], frame: Frame[Any], manifest: Manifest, *, is_edited: bool) -> None:
    """Give a restored boundary today's wait. Stop if it has given a value that today's code cannot use."""
    slot, saved = boundary.slot or "", boundary.request
    if isinstance(saved, WaitRequest):
        boundary.request = new = EditedWait(saved).as_made_in(frame) if is_edited else saved
        is_open = slot in manifest.waits or slot in manifest.again
        fits = is_open or manifest.signal_forms.get(slot, saved.form) == new.form
    else:  # The snapshot has only the value.
        model = EditedWait(WaitRequest()).as_made_in(frame).model if is_edited else None
        value = boundary.outcome and boundary.outcome.value
        fits = not model or isinstance(value.value if type(value) is IncomingRequest else value, model)
    if not fits:
        raise CodeChanged(
            f"`{frame.function.__qualname__}` waits at `await {frame.site.awaited:.200}`, but has already "
            "taken a signal there for other code. Let that code run on until the agent is saved again."
        )


class EditedWait:
    """A sleeper's wait for a signal, as `find_moved_wait` looks for it in today's code."""

    def __init__(self, request: WaitRequest) -> None:
        self._saved = request

    def could_be(self, callee: object) -> bool:
        return any(callee is one for one in (receive, receive_any, receive_request))

    def is_made_by(self, callee: object, arguments: Arguments) -> bool:
        return self._made_by(callee, arguments) is not None

    def as_helper(self, callee: Any) -> CompiledFunction | None:
        if isinstance(callee, CompiledFunction):
            return callee
        is_async = type(callee) is FunctionType and inspect.iscoroutinefunction(callee)
        with contextlib.suppress(NotResumable):
            return adopt(callee) if is_async and is_adoptable(callee.__globals__.get("__name__")) else None
        return None

    def as_made_in(self, frame: Frame[Any]) -> WaitRequest:
        """Return the wait that the frame's edited await makes. A timeout that has begun stays as it is."""
        saved, scope, callee = self._saved, Scope(frame.function, values_in(frame.cells)), None
        if call := call_at(frame.function, frame.site):
            with contextlib.suppress(Mismatch):
                callee = scope.value(call.func)
                if self.could_be(callee) and (new := self._made_by(callee, scope.arguments(call))):
                    return new if saved.seconds is None else dataclasses.replace(new, seconds=saved.seconds)
        if not (call and self.could_be(callee)) or any(keyword.arg is None for keyword in call.keywords):
            return saved
        # The other arguments can stay as they were, but the code after the await relies on the model.
        model = next((one.value for one in call.keywords if one.arg == "model"), None)
        try:
            return dataclasses.replace(saved, model=scope.value(model) if model else None)
        except Mismatch:
            if saved.model:
                return saved
        raise CodeChanged(
            f"`{frame.function.__qualname__}` waits at `await {ast.unparse(call):.200}`, but began with no "
            "model. Give model= the name of a class in the module."
        )

    def _made_by(self, callee: Any, arguments: Arguments) -> WaitRequest | None:
        """Return the wait that this call makes, if it takes every signal that the saved one does."""
        try:
            boundary = callee(*arguments[0], **arguments[1])
        except (BadArgument, TypeError):
            return None
        boundary.keep_quiet()
        new: WaitRequest = boundary.request
        return new if set(self._saved.signals) <= set(new.signals) else None
