"""Remember which effects and waits lie before a sleeper's await and which after, in whatever function."""

import contextlib
import json
import re
import sys
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from types import FunctionType
from typing import Any

from hibernate.errors import CodeChanged
from hibernate.frames import Frame, FunctionLike, calls_around, in_pieces, moved, values_in
from hibernate.runtime.boundaries import checkpoint
from hibernate.runtime.registry import find_definition
from hibernate.runtime.tools import Tool
from hibernate.snapshot.modules import is_top_level, stable_name

# For each frame, the pieces of this JSON: {step: [[subject, arguments, count before, count after], ...]}.
# A step is a tool's address, or else a name or a callee's text.
StepOrder = tuple[tuple[bytes, ...], ...]

_Key = tuple[str, str, str | None]

_TOOL = '["tool '  # How an address begins.
_OUR_STEPS = ("escalate", "receive", "receive_any", "sleep", "sleep_until", "spawn")

_packed: weakref.WeakKeyDictionary[object, dict[Hashable, tuple[bytes, ...]]] = weakref.WeakKeyDictionary()
_lasting: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()  # By id.


def step_order(frames: Sequence[Frame[Any]]) -> StepOrder:
    return tuple(map(_order_of, frames))


def refuse_moved_steps(was: StepOrder, frames: Sequence[Frame[Any]]) -> None:
    """Raises `Mismatch` if one side has lost a step that the other has gained."""
    if was == (now := step_order(frames)):
        return
    tools = {_short_name(step): _today(step, {}) for step, _ in _steps(now) if step.startswith(_TOOL)}
    before, after = Counter[_Key](), Counter[_Key]()  # What each side has gained.
    for sign, order in ((1, now), (-1, was)):
        for step, rows in _steps(order):
            present = _today(step, tools)
            for subject, arguments, count_before, count_after in rows:
                # Without its arguments too, as they may be edited on the way.
                for key in ((present, subject, None), (present, subject, arguments)):
                    before[key] += sign * count_before
                    after[key] += sign * count_after
    for key in before:
        if before[key] * after[key] < 0:
            raise moved(_short_name(key[0]), is_delayed=after[key] > 0)


def _steps(order: StepOrder) -> Iterator[tuple[str, list[Any]]]:
    for pieces in order:
        yield from json.loads(b"".join(pieces)).items()


def _today(step: str, tools: dict[str, str]) -> str:
    """A tool may have an alias or a `name=` by now, or the same name in another module."""
    if not step.startswith(_TOOL):
        return step
    key, module, variant, had_siblings = json.loads(step)
    if module in sys.modules or module == stable_name("__main__"):  # Nothing is imported for this.
        with contextlib.suppress(CodeChanged):
            return json.dumps(find_definition(key, module, variant, had_siblings).entry.address)
    return tools.get(_short_name(step), step)


def _short_name(step: str) -> str:
    if not step.startswith(_TOOL):
        return step
    return re.split("[:./]", json.loads(step)[0].removeprefix("tool "))[-1]


def _order_of(frame: Frame[Any]) -> tuple[bytes, ...]:
    function, known = frame.function, dict(_known_locals(frame))
    packed = _packed.setdefault(function, {})
    key = frame.number, *((name, id(value)) for name, value in known.items())
    if key not in packed:
        before, after = calls_around(function, frame.number, known, _step_of)
        steps: dict[str, list[object]] = {}
        for call in sorted(before + after):
            steps.setdefault(call.step, []).append([call.subject, call.arguments, before[call], after[call]])
        packed[key] = in_pieces(json.dumps(steps, separators=(",", ":")).encode())
    return packed[key]


def _known_locals(frame: Frame[Any]) -> Iterator[tuple[str, object]]:
    """Functions, and the classes of objects. These say what `pay()` and `desk.pay()` are."""
    function = frame.function
    cells = ((name, frame.cells.get(name) or function.closure.get(name)) for name in function.program.called)
    for name, value in values_in({name: cell for name, cell in cells if cell is not None}).items():
        found = value if issubclass(type(value), FunctionLike | FunctionType | type) else type(value)
        if _is_lasting(found):
            yield name, found


def _is_lasting(definition: Any) -> bool:
    if id(definition) not in _lasting and is_top_level(definition):
        _lasting[id(definition)] = definition
    return id(definition) in _lasting


def _step_of(function: Any) -> str | None:
    if issubclass(type(function), Tool):
        return "" if function.effect == "read" else json.dumps(function.entry.address)
    if type(function) is not FunctionType:
        return None
    module, name = str(function.__module__), function.__name__
    if module.startswith("hibernate.runtime.") and name in _OUR_STEPS:
        return name
    return "" if function is checkpoint or module.startswith("asyncio.") else None
