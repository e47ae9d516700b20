"""Find a sleeper's await in edited code, or say why that would be a guess."""

import ast
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from hibernate.frames.labels import Label, Outline, digest
from hibernate.frames.meanings import Meanings

_Key = Callable[[Label], Hashable]

_NEVER = digest(ast.Constant(False))
_KEEP_BLOCKS = "Keep it in the blocks that it was in until its sleepers have gone on."


class Mismatch(Exception):
    """What has changed, and the remedy."""


class Moved(Mismatch):
    """Code has crossed the await, or may have. The remedy depends on the function's version."""

    def __init__(self, change: str, *, is_delayed: bool, needs_flag: bool = False) -> None:
        """`needs_flag`: a step has surely moved, so a version raised for other reasons will not do."""
        super().__init__(change, "")
        self.is_delayed, self.needs_flag = is_delayed, needs_flag

    @classmethod
    def step(cls, callee: str, *, is_delayed: bool) -> "Moved":
        side, fate = ("after", "made again") if is_delayed else ("before", "skipped")
        return cls(
            f"`{callee}` has moved {side} it, and would be {fate}", is_delayed=is_delayed, needs_flag=True
        )

    def remedy(self, upgrade: str | None) -> str:
        """`upgrade` is from `Upgrades.advice`."""
        if upgrade is None:
            return "Undo that edit for now, since a function that an agent defines cannot be upgraded."
        flag, guard = (
            ("is_done", "put the moved code under `if not is_done:`")
            if self.is_delayed
            else ("is_due", "keep a copy of the moved code after it under `if is_due:`")
        )
        otherwise = "" if self.needs_flag else " If no harm would come, the upgrade need change nothing."
        edit = f"Set `{flag} = False` before the await, and {guard}."
        return f"{edit} Then {upgrade} set `{flag}` to True.{otherwise}"


def find_await(old: Outline, index: int, new: Outline, meanings: Meanings, *, has_flags: bool) -> int:
    """The index in `new` of the await that `old` has at `index`.

    Labels do not show which steps an upgrade's flags guard, so with `has_flags` moves are left to the caller.
    """

    def kin(label: Label) -> Hashable:
        return meanings.of(label.callee), label.subjects[:1]

    def twin(label: Label) -> Hashable:
        return kin(label), label.arguments

    label = old.labels[index]
    old_kin, new_kin = _like(label, old, kin), _like(label, new, kin)
    old_twins, new_twins = _like(label, old, twin), _like(label, new, twin)
    if not new_kin:
        raise Mismatch(
            "that await is no longer there",
            "Put it back where it was. If new agents are to skip it, put it under `if False:`, and what "
            "replaces it under `else:`. If its function was renamed, add `old = new`.",
        )
    is_unique = len(old_twins) == len(new_twins) == 1
    # Awaits that look alike are told apart by their order, as long as there are as many of them as before.
    was, now = (old_kin, new_kin) if len(old_kin) == len(new_kin) else (old_twins, new_twins)
    marks = ("arguments",) if is_unique else ("arguments", "target", "follows")
    olds, news, rank = [old.labels[one] for one in was], [new.labels[one] for one in now], was.index(index)
    if len(was) != len(now) or any(_has_changed_places(olds, news, rank, mark) for mark in marks):
        raise Mismatch(
            "more than one await looks like that one",
            "Leave those as they were, under `if False:` if new agents are to skip one. Put a new one in a "
            "@resumable helper.",
        )
    found = now[rank]
    if not set(label.subjects) <= set(new.labels[found].subjects):
        raise Mismatch("that await no longer takes all of those signals", "Keep their names in it.")
    _check_any_blocks(old, label, new, new.labels[found])
    for key in () if has_flags else (twin, kin):
        for step, is_delayed in _crossed(old, index, new, found, key):
            if not (is_unique and meanings.is_repeatable(step.callee)):
                raise Moved.step(step.callee, is_delayed=is_delayed)
    return found


def _like(label: Label, outline: Outline, key: _Key) -> list[int]:
    wanted = key(label)
    return [index for index, other in enumerate(outline.labels) if key(other) == wanted]


def _has_changed_places(olds: Sequence[Label], news: Sequence[Label], rank: int, mark: str) -> bool:
    """Whether the await of this rank lost its mark to another, or took another's."""
    pairs = [(getattr(old, mark), getattr(new, mark)) for old, new in zip(olds, news, strict=True)]
    was, now = pairs.pop(rank)
    return was != now and any(old != new and (new == was or old == now) for old, new in pairs)


def _check_any_blocks(old: Outline, label: Label, new: Outline, found: Label) -> None:
    """An `if False:` or its `else:` may come and go around an await. It may also be an `if` as edited."""
    mismatches = []
    for was, now in itertools.product(_with_and_without_never(label), _with_and_without_never(found)):
        try:
            return _check_blocks(old, was, new, now)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
    raise mismatches[0]


def _with_and_without_never(label: Label) -> list[Label]:
    kept = tuple(
        block for block in label.blocks if block.header != _NEVER or block.kind not in ("if", "else")
    )
    return [label] if kept == label.blocks else [label, label._replace(blocks=kept)]


def _check_blocks(old: Outline, label: Label, new: Outline, found: Label) -> None:
    was, now = (" > ".join(f"`{block.kind}`" for block in one.blocks) or "none" for one in (label, found))
    if was != now:
        raise Mismatch(f"the blocks around that await have changed from {was} to {now}", _KEEP_BLOCKS)
    for one, other in zip(label.blocks, found.blocks, strict=True):
        # A header that was edited in place leaves one fewer of the old, and one more of the new.
        is_left = one.header and new.headers.count(one.header) >= old.headers.count(one.header)
        is_joined = other.header and new.headers.count(other.header) <= old.headers.count(other.header)
        if one.header != other.header and (is_left or is_joined):
            raise Mismatch(
                f"the blocks around that await have changed: it is in another `{one.kind}`", _KEEP_BLOCKS
            )
        if one.header != other.header and old.unpackings(one) != new.unpackings(other):
            raise Mismatch(
                "its loop now unpacks other items than those of the saved iterator",
                "Keep the loop's variables as they were until its sleepers have gone on.",
            )


def _crossed(old: Outline, index: int, new: Outline, found: int, key: _Key) -> Iterator[tuple[Label, bool]]:
    """The awaits that were on one side of the sleeper's, and are now on the other: True if after."""
    (was_before, was_after), (before, after) = _sides(old, index, key), _sides(new, found, key)
    delayed, advanced = (
        (was_before - before) & (after - was_after),
        (was_after - after) & (before - was_before),
    )
    for label in new.labels if delayed or advanced else ():
        if key(label) in delayed:
            yield label, True
        elif key(label) in advanced:
            yield label, False


def _sides(outline: Outline, index: int, key: _Key) -> tuple[Counter[Hashable], Counter[Hashable]]:
    """How many awaits of each key may run before this one, and after it."""
    labels, own = outline.labels, outline.labels[index]
    before, after = (
        Counter(key(label) for label in side if not own.excludes(label))
        for side in (labels[:index], labels[index + 1 :])
    )
    return before, after
