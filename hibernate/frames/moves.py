"""Compare what old and new code do on each side of an await, to find what has crossed it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from hibernate.frames.actions import Action, Kind, first_word, split_words

Actions = Counter[Action]
_Key = Callable[[Action], Hashable]

_HALF, _NEARLY_ALL = 0.5, 0.8


class Sides(NamedTuple):
    """The actions before an await and those after it, with their counts."""

    before: Actions
    after: Actions


class Move(NamedTuple):
    """Code that one side has lost, and the code on the other side that is or may be the same."""

    lost: Action
    gained: Action
    is_delayed: bool  # It was before the await, and is after it.
    is_sure: bool = False

    @property
    def later(self) -> Action:
        """Whichever of the two actions is after the await."""
        return self.gained if self.is_delayed else self.lost


class _Edits(NamedTuple):
    """The actions that an edit has removed from one side of the await, and those that it has added."""

    lost: Actions
    gained: Actions


class _Change(NamedTuple):
    """An action that was added, removed, or edited where it is."""

    old: Action | None
    new: Action | None

    def words(self) -> tuple[frozenset[str], frozenset[str]]:
        """Return the words that the action has lost, and those that it has gained."""
        old, new = (split_words(one.words if one else "") for one in self)
        return old - new, new - old


def moved_steps(old: Sides, new: Sides) -> Iterator[Move]:
    """Yield the steps that have crossed the await with the same name and leading string."""
    for key in (lambda one: (one.name, one.subject), _identity):
        yield from (move._replace(is_sure=True) for move in _crossed(old, new, _is_step, key))


def likely_moves(old: Sides, new: Sides, unmoved: Collection[Action]) -> Iterator[Move]:
    """Yield all other code that has crossed the await, or cannot be told from code that has.

    `unmoved` has the statements that only set a helper's locals, and are still in that helper.
    """
    yield from _crossed(old, new, _is_step, lambda one: one.name)
    steps = _edits(old, new, _is_step)
    yield from _reworded_steps(steps)
    yield from _renamed_steps(steps, new)
    for move in _crossed(old, new, lambda one: one.kind.is_statement and one not in unmoved, _identity):
        if not (move.is_delayed and move.gained.kind is Kind.READ):  # Reading again does no harm.
            yield move._replace(is_sure=True)
    yield from _edited_statements(_edits(old, new, lambda one: one not in unmoved))


def _is_step(action: Action) -> bool:
    return action.kind.is_step


def _identity(action: Action) -> Hashable:
    return action.digest if action.kind > Kind.HELPER else (action.name, action.subject, action.digest)


def _difference(old: Actions, new: Actions, is_wanted: Callable[[Action], bool], key: _Key) -> _Edits:
    """Return the net change in the count of each key.

    Of the actions that share a key, the one whose own count has changed most stands for all.
    """
    groups: dict[Hashable, Actions] = defaultdict(Counter)
    for sign, actions in ((1, new), (-1, old)):
        for action in filter(is_wanted, actions):
            groups[key(action)][action] += sign * actions[action]
    edits = _Edits(Counter(), Counter())
    for group in groups.values():
        if (net := group.total()) > 0:
            edits.gained[max(group, key=group.__getitem__)] = net
        elif net < 0:
            edits.lost[min(group, key=group.__getitem__)] = -net
    return edits


def _edits(
    old: Sides, new: Sides, is_wanted: Callable[[Action], bool], key: _Key = _identity
) -> list[_Edits]:
    """Return the edits before the await, and those after it."""
    return [_difference(was, now, is_wanted, key) for was, now in zip(old, new, strict=True)]


def _directions(sides: list[_Edits]) -> Iterator[tuple[_Edits, _Edits, bool]]:
    """Yield the side that code may have left, the other side, and whether the code would then run later."""
    before, after = sides
    yield before, after, True
    yield after, before, False


def _crossed(old: Sides, new: Sides, is_wanted: Callable[[Action], bool], key: _Key) -> Iterator[Move]:
    """Yield a move for each key that one side has fewer of, and the other has more of."""
    for source, target, is_delayed in _directions(_edits(old, new, is_wanted, key)):
        gained = {key(action): action for action in target.gained}
        yield from (Move(lost, gained[key(lost)], is_delayed) for lost in source.lost if key(lost) in gained)


def _reworded_steps(sides: list[_Edits]) -> Iterator[Move]:
    """Yield each removed call that is more like a new one across the await than like any on its own side."""
    for source, target, is_delayed in _directions(sides):
        for lost, gained in itertools.product(source.lost, target.gained):
            is_related = lost.name == gained.name or (lost.subject and gained.subject)
            if is_related and _overlap(split_words(lost.words), split_words(gained.words)) >= _NEARLY_ALL:
                rivals = [(lost, one) for one in source.gained] + [(one, gained) for one in target.lost]
                if all(_shared(*pair) < _shared(lost, gained) for pair in rivals):
                    yield Move(lost, gained, is_delayed)


def _renamed_steps(sides: list[_Edits], new: Sides) -> Iterator[Move]:
    """Yield each removed step for which the other side has a new step, or a call that could contain it."""
    for key in (lambda one: one.name, lambda one: one.subject or one):  # Reworded, or renamed, in place.
        sides = [_pair(side, key)[1] for side in sides]
    before, after = _without_common(sides, lambda one: one.name)
    for source, target, is_delayed in _directions([before, after]):
        unknown = [one for one in (new.after if is_delayed else new.before) if one.kind is Kind.UNKNOWN]
        for lost in source.lost:
            for gained in (*target.gained, *(unknown if lost.kind is Kind.STEP else ())):
                yield Move(lost, gained, is_delayed)


def _edited_statements(sides: list[_Edits]) -> Iterator[Move]:
    """Yield each exchange of words between a statement before the await and later code that depends on it."""
    before, after = map(_changes, _without_common(sides, _identity))
    for earlier, later in itertools.product(before, after):
        lost_early, gained_early = earlier.words()
        lost_late, gained_late = later.words()
        both_read = all(one and one.kind is Kind.READ for one in (earlier.old, later.new))
        if (
            earlier.old
            and later.new
            and not both_read
            and _is_linked(earlier.old, later.new, lost_early, gained_late)
        ):
            yield Move(earlier.old, later.new, is_delayed=True)
        if earlier.new and later.old and _is_linked(earlier.new, later.old, gained_early, lost_late):
            yield Move(later.old, earlier.new, is_delayed=False)


def _is_linked(first: Action, second: Action, words: frozenset[str], others: frozenset[str]) -> bool:
    """Tell whether `second` uses what `first` changes, and words have passed from one to the other.

    `words` have left `first` and `others` have come to `second`, or the other way round.
    """
    is_in_scope = first.kind is Kind.STATEMENT or (first.kind.is_statement and first.home == second.home)
    changed = is_in_scope and split_words(first.name) & split_words(second.words)
    return bool(changed and (changed & words & others or _overlap(words, others) > _HALF))


def _changes(side: _Edits) -> list[_Change]:
    """Return one side's edits, with a removed and an added action paired where they look like one edit."""

    def place(action: Action) -> Hashable:
        return action.name if action.kind <= Kind.HELPER else first_word(action.name) or action.kind

    pairs, (lost, gained) = _pair(side, place)
    return [*pairs, *(_Change(one, None) for one in lost), *(_Change(None, one) for one in gained)]


def _pair(side: _Edits, key: _Key) -> tuple[list[_Change], _Edits]:
    """Pair lost and gained actions that share a key, the most alike first. Return the pairs and the rest."""
    lost, gained, pairs = side.lost.copy(), side.gained.copy(), []
    candidates = [(old, new) for old, new in itertools.product(lost, gained) if key(old) == key(new)]
    for old, new in sorted(candidates, key=lambda pair: -_shared(*pair)):
        if times := min(lost[old], gained[new]):
            pairs.append(_Change(old, new))
            lost[old] -= times
            gained[new] -= times
    return pairs, _Edits(+lost, +gained)


def _without_common(sides: list[_Edits], key: _Key) -> list[_Edits]:
    """Remove the edits that show on both sides, as one edit of a shared helper or tool does."""
    before, after = sides
    (lost, lost_rest), (gained, gained_rest) = (
        _pair(_Edits(*both), key) for both in zip(before, after, strict=True)
    )
    return list(map(_Edits, lost_rest, gained_rest)) if lost and gained else sides


def _shared(one: Action, other: Action) -> int:
    """Count the words that two actions have in common."""
    return len(split_words(one.words) & split_words(other.words))


def _overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """Return the fraction of the smaller set that is also in the larger."""
    return len(one & other) / max(min(len(one), len(other)), 1)
