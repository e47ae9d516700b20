"""Give a saved wait the `model=` that today's code names, since the code after it relies on that type."""

import ast
import dataclasses
from typing import Any

from pydantic import BaseModel

from hibernate.api.boundaries import WaitRequest, receive
from hibernate.errors import CodeChanged
from hibernate.frames import Frame, Hints
from hibernate.frames.meanings import Meanings
from hibernate.frames.saving import values_in
from hibernate.runtime.handlers.requests import receive_request


def with_todays_model(request: WaitRequest, frame: Frame[Any], *, has_value: bool) -> WaitRequest:
    """Return the wait as the edited await would make it. Raise `CodeChanged` if that cannot be done."""
    call, function = ast.parse(f"({frame.site.awaited})", mode="eval").body, frame.function
    scopes = [values_in(frame.cells), values_in(function.closure), function.__globals__]
    find = Meanings([*scopes], Hints(), "", None).find
    if not isinstance(call, ast.Call) or any(keyword.arg is None for keyword in call.keywords):
        return request
    if (callee := find(ast.unparse(call.func))) is not receive and callee is not receive_request:
        return request
    text = next((ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "model"), "None")
    model, waits = find(text), f"`{function.__qualname__}` waits at `await {frame.site.awaited:.200}`"
    if text != "None" and not (isinstance(model, type) and issubclass(model, BaseModel)):
        if request.model or text in function.program.parameters:
            return request  # The sleeper worked it out, as it did the other arguments.
        raise CodeChanged(f"{waits}, but began with no model. Give model= the name of a class in the module.")
    if model is not request.model and has_value:
        raise CodeChanged(f"{waits}, but has taken a value for another model. Let the old code run on first.")
    return dataclasses.replace(request, model=model)  # type: ignore[arg-type]
