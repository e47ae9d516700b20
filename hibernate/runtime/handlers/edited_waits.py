"""Fit a saved wait for a signal to today's code, which may name more signals, a timeout or a model."""

import contextlib
import inspect
from types import FunctionType
from typing import Any

from hibernate.api.boundaries import Boundary, WaitRequest, receive, receive_any
from hibernate.errors import BadArgument, NotResumable
from hibernate.frames import Frame, SavedFrame, values_in
from hibernate.frames.adopted import adopt
from hibernate.frames.call_order import awaited_call
from hibernate.frames.compiled import CompiledFunction
from hibernate.frames.evaluation import Arguments, Scope
from hibernate.frames.labels import Outline
from hibernate.frames.matching import Mismatch
from hibernate.model.manifest import Manifest
from hibernate.runtime.handlers.requests import IncomingRequest, receive_request
from hibernate.tasks.adoption import is_adoptable

_WAITS = receive, receive_any, receive_request


class EditedWait:
    """A sleeper's wait for a signal, as `WaitFinder` looks for it in today's code."""

    def __init__(self, request: WaitRequest) -> None:
        self._saved = request

    @staticmethod
    def could_be(callee: object) -> bool:
        return any(callee is one for one in _WAITS)

    def is_made_by(self, callee: Any, arguments: Arguments) -> bool:
        return set(self._saved.signals) <= set(_request(callee, _names(_named(callee, arguments))).signals)

    def as_helper(self, callee: Any) -> CompiledFunction | None:
        if isinstance(callee, CompiledFunction):
            return callee
        is_async = type(callee) is FunctionType and inspect.iscoroutinefunction(callee)
        with contextlib.suppress(NotResumable):
            return adopt(callee) if is_async and is_adoptable(callee.__globals__.get("__name__")) else None
        return None


def fit_wait(boundary: Boundary[Any], before: SavedFrame, frame: Frame[Any], manifest: Manifest) -> None:
    """Give a restored boundary the wait that `frame` makes today, or raise `Mismatch`."""
    slot, saved = boundary.slot or "", boundary.request
    is_edited = frame.function is not before.function or frame.site.awaited != before.awaited
    if not isinstance(saved, WaitRequest):  # The snapshot has only the value.
        model = is_edited and (found := _call_in(frame)) and found[1].get("model")
        value = boundary.outcome and boundary.outcome.value
        value = value.value if type(value) is IncomingRequest else value
        fits = not model or (isinstance(model, type) and isinstance(value, model))
    else:
        begun = (
            (wait := manifest.waits.get(slot)) and wait.until_ms and (wait.until_ms - wait.since_ms) / 1000
        )
        boundary.request = new = _edited(saved, before, frame, begun or None) if is_edited else saved
        form, name = manifest.ended_waits.get(slot, (saved.form, saved.signals[0]))
        fits = (form == new.form and name in new.signals) if name else new.seconds is not None
    if not (fits or slot in manifest.waits or slot in manifest.again):
        raise Mismatch(
            "other code has already ended that wait, in a way that this code does not expect",
            "Let that code run on until the agent is saved again.",
        )


def _edited(saved: WaitRequest, before: SavedFrame, frame: Frame[Any], begun: float | None) -> WaitRequest:
    """Return the wait that the frame's await makes. `begun` is the length of its timer, if it has one."""
    if (found := _call_in(frame)) is None:
        return saved
    callee, given = found
    timeout, model = given.get("timeout"), given.get("model")
    if saved.seconds is not None or type(timeout) is Mismatch:
        timeout = begun if saved.seconds is None else saved.seconds
    options = {"timeout": timeout, "model": saved.model or model if type(model) is Mismatch else model}
    options = {name: value for name, value in options.items() if value is not None}
    try:
        new = _request(callee, _names(given), options)
    except Mismatch:
        if _subjects(before.outline, before.number) != _subjects(
            frame.function.program.outline, frame.number
        ):
            raise
        new = None
    if new and set(saved.signals) <= set(new.signals):
        return new
    return _request(callee, [getattr(saved, "asked_as", one) for one in saved.signals], options)


def _call_in(frame: Frame[Any]) -> tuple[Any, dict[str, Any]] | None:
    """Return the wait that the frame's await calls and its arguments by name, if it calls one itself."""
    scope = Scope(frame.function, values_in(frame.cells))
    call = awaited_call(frame.function.program.node.body, frame.site)
    with contextlib.suppress(Mismatch):
        if call and EditedWait.could_be(callee := scope.value(call.func)):
            return callee, _named(callee, scope.arguments(call))
    return None


def _subjects(outline: tuple[bytes, ...], number: int) -> tuple[str, ...]:
    return Outline.unpack(outline).labels[number - 1].subjects


def _named(callee: Any, arguments: Arguments) -> dict[str, Any]:
    try:
        return inspect.signature(callee).bind(*arguments[0], **arguments[1]).arguments
    except TypeError as error:
        raise _refused(error) from None


def _names(given: dict[str, Any]) -> list[Any]:
    return [given["name"]] if "name" in given else list(given.get("names", ()))


def _request(callee: Any, names: list[Any], options: dict[str, Any] | None = None) -> WaitRequest:
    for argument in (*names, *(options or {}).values()):
        if type(argument) is Mismatch:
            raise argument
    try:
        boundary = callee(*names, **options or {})
    except (BadArgument, TypeError) as error:
        raise _refused(error) from None
    boundary.keep_quiet()
    request: WaitRequest = boundary.request
    return request


def _refused(error: Exception) -> Mismatch:
    return Mismatch(f"its new arguments are refused ({str(error).rstrip('.')})", "Mend them.")
