"""Find a sleeper's await in edited code, or say why that would be a guess."""

import ast
import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from hibernate.frames.labels import Enclosure, Label, Outline, digest
from hibernate.frames.meanings import Meanings

_Key = Callable[[Label], Hashable]
_Enter = Callable[[Enclosure], None]

_NEVER = digest(ast.Constant(False))
_KEEP_BLOCKS = "Keep it in the blocks that it was in until its sleepers have gone on."


class Mismatch(Exception):
    """Today's code does not fit a sleeper. The two arguments say what has changed, and the remedy."""


class Moved(Mismatch):
    """Code has crossed the await, or may have. The remedy depends on the function's version."""

    def __init__(self, change: str, *, is_delayed: bool, needs_flag: bool = False) -> None:
        """Describe code that now runs after the await if `is_delayed`, or else before it.

        `needs_flag` says that a step has surely moved, so a version raised for other reasons will not do.
        """
        super().__init__(change, "")
        self.is_delayed, self.needs_flag = is_delayed, needs_flag

    @classmethod
    def step(cls, callee: str, *, is_delayed: bool) -> "Moved":
        """Return the error for a step that has surely crossed the await."""
        side, fate = ("after", "made again") if is_delayed else ("before", "skipped")
        return cls(
            f"`{callee}` has moved {side} it, and would be {fate}", is_delayed=is_delayed, needs_flag=True
        )

    def remedy(self, upgrade: str | None) -> str:
        """Return what the user should do. `upgrade` is the text from `Upgrades.advice`."""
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


def callee_key(label: Label, meanings: Meanings) -> tuple[str, tuple[str, ...]]:
    return meanings.of(label.callee), label.subjects[:1]


def find_await(
    old: Outline,
    index: int,
    new: Outline,
    meanings: Meanings,
    *,
    has_flags: bool,
    enter: Callable[[int, Enclosure], None] | None = None,
) -> int:
    """Return the index in `new` of the await that `old` has at `index`, or raise `Mismatch`.

    Labels do not show which steps an upgrade's flags guard, so with `has_flags` moves are left to the caller.
    With `enter`, the await may have new `try` and `if` blocks. It is called for each, and may refuse it.
    """

    def by_callee(label: Label) -> Hashable:
        return callee_key(label, meanings)

    def by_call(label: Label) -> Hashable:
        return by_callee(label), label.arguments

    label = old.labels[index]
    old_same_callee, new_same_callee = (
        _indexes_like(label, old, by_callee),
        _indexes_like(label, new, by_callee),
    )
    old_same_call, new_same_call = _indexes_like(label, old, by_call), _indexes_like(label, new, by_call)
    if not new_same_callee:
        raise Mismatch(
            "that await is no longer there",
            "Put it back where it was. If new agents are to skip it, put it under `if False:`, and what "
            "replaces it under `else:`. If its function was renamed, add `old = new`.",
        )
    is_unique = len(old_same_call) == len(new_same_call) == 1
    # Awaits that look alike are told apart by their order, as long as there are as many of them as before.
    was, now = (
        (old_same_callee, new_same_callee)
        if len(old_same_callee) == len(new_same_callee)
        else (old_same_call, new_same_call)
    )
    fields = ("arguments",) if is_unique else ("arguments", "target", "follows")
    olds, news, rank = [old.labels[one] for one in was], [new.labels[one] for one in now], was.index(index)
    if len(was) != len(now) or any(_has_changed_places(olds, news, rank, field) for field in fields):
        raise Mismatch(
            "more than one await looks like that one",
            "Leave those as they were, under `if False:` if new agents are to skip one. Put a new one in a "
            "@resumable helper.",
        )
    found = now[rank]
    if not set(label.subjects) <= set(new.labels[found].subjects):
        raise Mismatch("that await no longer takes all of those signals", "Keep their names in it.")
    check_any_blocks(old, label, new, new.labels[found], enter and functools.partial(enter, found))
    for key in () if has_flags else (by_call, by_callee):
        for step, is_delayed in _crossed(old, index, new, found, key):
            if not (is_unique and meanings.is_repeatable(step.callee)):
                raise Moved.step(step.callee, is_delayed=is_delayed)
    return found


def _indexes_like(label: Label, outline: Outline, key: _Key) -> list[int]:
    wanted = key(label)
    return [index for index, other in enumerate(outline.labels) if key(other) == wanted]


def _has_changed_places(olds: Sequence[Label], news: Sequence[Label], rank: int, field: str) -> bool:
    """Tell whether the await of this rank has lost a field's value to another await, or taken another's."""
    pairs = [(getattr(old, field), getattr(new, field)) for old, new in zip(olds, news, strict=True)]
    was, now = pairs.pop(rank)
    return was != now and any(old != new and (new == was or old == now) for old, new in pairs)


def check_any_blocks(old: Outline, label: Label, new: Outline, found: Label, enter: _Enter | None) -> None:
    """Raise `Mismatch` unless the blocks around the await match, with or without any `if False:`.

    An `if False:` or its `else:` may be added or removed around an await. It may also be an edited `if`.
    """
    mismatches = []
    pairs = list(itertools.product(_with_and_without_never(label), _with_and_without_never(found)))
    for was, now in pairs:
        try:
            return _check_blocks(old, was, new, now)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
    for was, now in reversed(pairs):
        if enter and (added := _added_blocks(old, was, new, now)):
            for block in added:
                enter(block)
            return None
    raise mismatches[0]


def _added_blocks(old: Outline, label: Label, new: Outline, found: Label) -> list[Enclosure]:
    """Return each `try` and `if` block that may be new, if the blocks would match without the new ones."""
    places = [place for place, block in enumerate(found.blocks) if block.kind in ("try", "if", "else")]
    added = []
    for some in itertools.combinations(places, max(len(found.blocks) - len(label.blocks), 0)):
        kept = tuple(block for place, block in enumerate(found.blocks) if place not in some)
        with contextlib.suppress(Mismatch):
            _check_blocks(old, label, new, found._replace(blocks=kept))
            added += [found.blocks[place] for place in some]
    return added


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
    """Yield each await that has moved to the other side of the sleeper's, and whether it is now after it."""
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
    """Count the awaits of each key that may run before this one, and those that may run after it."""
    labels, own = outline.labels, outline.labels[index]
    before, after = (
        Counter(key(label) for label in side if not own.excludes(label))
        for side in (labels[:index], labels[index + 1 :])
    )
    return before, after
