"""Find a step that has crossed a sleeper's await on its way into, or out of, another function."""

import builtins
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from hibernate.frames.function import Resumable
from hibernate.frames.labels import Label, Outline
from hibernate.frames.matching import moved, sides
from hibernate.frames.meanings import Hints, Meanings
from hibernate.frames.saving import values_in


class EditedFrame(NamedTuple):
    """Its await is at `origin` in `old`, and at `found` in `new`."""

    old: Outline
    origin: int
    new: Outline
    found: int
    meanings: Meanings


def refuse_crossings(frames: Sequence[EditedFrame], hints: Hints) -> None:
    """Raises `Mismatch`. The whole stack counts as one function, with its helpers written out."""
    gained = Counter[Hashable](), Counter[Hashable]()  # Before and after the await. A loss is negative.
    callees: dict[Hashable, str] = {}
    for old, origin, new, found, meanings in frames:
        for counts, was, now in zip(gained, sides(old, origin, _call), sides(new, found, _call), strict=True):
            now.subtract(was)
            for call, count in now.items():
                for key, callee in _steps(call, meanings, hints, set()) if count else ():
                    counts[key] += count
                    callees[key] = callee
    for key, callee in callees.items():
        before, after = (counts[key] for counts in gained)
        if before * after < 0:
            raise moved(callee, is_delayed=after > 0)


class _Call(NamedTuple):
    callee: str
    subject: tuple[str, ...]
    arguments: str


def _call(label: Label) -> _Call:
    return _Call(label.callee, label.subjects[:1], label.arguments)


def _steps(
    call: _Call, meanings: Meanings, hints: Hints, seen: set[Resumable[..., Any]]
) -> Iterator[tuple[Hashable, str]]:
    """The keys of this call and of those that it makes today, with and without their arguments."""
    if meanings.is_repeatable(call.callee):
        return
    kin = meanings.of(call.callee), call.subject
    yield from ((kin, call.callee), ((kin, call.arguments), call.callee))
    helper: Any = meanings.find(call.callee)
    if issubclass(type(helper), Resumable) and helper not in seen:
        seen.add(helper)
        inner = Meanings([values_in(helper.closure), helper.__globals__, vars(builtins)], hints, "", None)
        for label in Outline.unpack(helper.program.outline).labels:
            yield from _steps(_call(label), inner, hints, seen)
