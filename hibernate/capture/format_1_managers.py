"""Wake a format 1 agent inside a `with` on a module's object.

Format 1 saved a copy of that object, so the wake enters the module's own in its place.
"""

import ast
import functools
from collections.abc import Iterator
from dataclasses import replace
from types import CellType
from typing import Any

from hibernate.capture.context_managers import is_in_use, worked_on
from hibernate.frames import Frame, Reference, current_stack, local_values
from hibernate.snapshot.module_index import is_modules_object
from hibernate.tasks.tracker import current_tracker


class _MakesBoundary(BaseException):
    """Entering a manager again would call a tool or wait."""


def reenter_on_waking(frame: Frame[Any]) -> None:
    """Arrange for the frame to enter each module's manager that it has a copy of, before it resumes."""
    hidden = frame.function.program.hidden
    blocks = [(frame.cells[name], hidden[name]) for name in frame.site.hidden.values()]
    managers = [
        (cell, one.text)
        for cell, one in blocks
        if one.role == "manager" and frame.site.awaited not in (f"enter {one.text}", f"exit {one.text}")
    ]
    if copies := [(cell, text) for cell, text in managers if _is_copy(frame, cell.cell_contents, text)]:
        frame.before_resuming = functools.partial(_enter_all, frame, copies)


def _is_copy(frame: Frame[Any], manager: object, text: str) -> bool:
    """Tell whether the `with` names a module's object of the manager's class, or of a class that it holds."""
    expression = ast.parse(text, mode="eval").body
    if any(isinstance(node, ast.Await | ast.NamedExpr) for node in ast.walk(expression)):
        return False
    if not isinstance(expression, ast.Call):
        return any(type(one) is type(manager) for one in _modules_objects(frame, [expression]))
    owner = expression.func.value if isinstance(expression.func, ast.Attribute) else expression.func
    named = _modules_objects(frame, [owner, *expression.args, *(one.value for one in expression.keywords)])
    held = [type(part) for part in (manager, *worked_on(manager))]
    return any(type(one) in held and is_in_use(one) for one in named)


def _modules_objects(frame: Frame[Any], expressions: list[ast.expr]) -> Iterator[object]:
    for reference in filter(None, map(Reference.parse, expressions)):
        if is_modules_object(found := reference.peek(frame.lookup)):
            yield found


async def _enter_all(frame: Frame[Any], copies: list[tuple[CellType, str]]) -> None:
    for cell, text in copies:
        copy, values = cell.cell_contents, local_values(frame)
        manager = eval(text, frame.function.__globals__ | values)
        try:
            entered = await _enter(frame, manager, is_async=_is_async(frame, text))
        except _MakesBoundary:
            continue  # What it acquired through tools outlasts the process, and must not be acquired again.
        cell.cell_contents = manager
        for name, value in values.items():
            if value is copy:
                frame.cells[name].cell_contents = entered


def _is_async(frame: Frame[Any], text: str) -> bool:
    blocks = (node for node in ast.walk(frame.function.program.node) if isinstance(node, ast.AsyncWith))
    return any(ast.unparse(item.context_expr) == text for block in blocks for item in block.items)


async def _enter(frame: Frame[Any], manager: Any, *, is_async: bool) -> object:
    async def refuse(boundary: object) -> None:
        raise _MakesBoundary

    tracker = current_tracker()
    token = current_stack.set(tracker and replace(tracker, cross=refuse))
    try:
        return await frame.aenter(manager) if is_async else type(manager).__enter__(manager)
    finally:
        current_stack.reset(token)
