"""Remember which effects and waits lie before a sleeper's await and which after, in whatever function.

A frame's outline has only its own awaits. This also sees into `gather` and the helpers that are not running.
"""

import hashlib
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from hibernate.frames import Call, Frame, calls_around, moved
from hibernate.runtime.tools import Tool

StepOrder = tuple[bytes, bytes]  # The marks of the steps before the await, and of those after it.

_MARK_BYTES = 4
_OUR_STEPS = ("escalate", "receive", "receive_any", "sleep", "sleep_until", "spawn")


class _Around(NamedTuple):
    before: bytes
    after: bytes
    names: dict[bytes, str]  # By mark.


_known: weakref.WeakKeyDictionary[object, dict[int, _Around]] = weakref.WeakKeyDictionary()  # By await.


def step_order(frames: Sequence[Frame[Any]]) -> StepOrder:
    each = [_around(frame) for frame in frames]
    return b"".join(one.before for one in each), b"".join(one.after for one in each)


def refuse_moved_steps(was: StepOrder, frames: Sequence[Frame[Any]]) -> None:
    """Raises `Mismatch` if one side has lost a step that the other has gained."""
    if was == (now := step_order(frames)):
        return
    (was_before, was_after), (before, after) = map(_count, was), map(_count, now)
    for frame in frames:
        for mark, name in _around(frame).names.items():
            if (before[mark] - was_before[mark]) * (after[mark] - was_after[mark]) < 0:
                raise moved(name, is_delayed=after[mark] > was_after[mark])


def _count(marks: bytes) -> Counter[bytes]:
    return Counter(marks[start : start + _MARK_BYTES] for start in range(0, len(marks), _MARK_BYTES))


def _around(frame: Frame[Any]) -> _Around:
    known = _known.setdefault(frame.function, {})
    if frame.number not in known:
        before, after = (sorted(_marks(calls)) for calls in calls_around(frame.function, frame.number))
        packed = (b"".join(mark for mark, _ in side) for side in (before, after))
        known[frame.number] = _Around(next(packed), next(packed), dict(before + after))
    return known[frame.number]


def _marks(calls: Iterable[Call]) -> Iterator[tuple[bytes, str]]:
    """Two for each step, with its name: without its arguments, which may be edited, and with them."""
    for call in calls:
        if name := _name_of_step(call.function):
            subject, arguments = call.digests
            for text in (f"{name} {subject}", f"{name} {subject} {arguments}"):
                yield hashlib.blake2b(ascii(text).encode(), digest_size=_MARK_BYTES).digest(), name


def _name_of_step(function: Any) -> str | None:
    if issubclass(type(function), Tool):
        return None if function.effect == "read" else str(function.entry.name)
    is_ours = type(function) is FunctionType and str(function.__module__).startswith("hibernate.runtime.")
    return function.__name__ if is_ours and function.__name__ in _OUR_STEPS else None
