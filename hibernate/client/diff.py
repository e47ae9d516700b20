"""Work out what changed between two records of an agent."""

import itertools
from collections.abc import Iterator
from typing import Any

from hibernate.client.record_paths import frame_name, outside_stacks, path_to, stacks_in
from hibernate.storage.records.history import RecordedHistory

Fields = dict[str, Any]

_ABSENT: Any = object()


def compare(before: Fields, after: Fields) -> Fields:
    """Return the differences in each task's stack, in values and in histories.

    Each change names its frame's function, or None if it is outside the stack, and its path in that frame.
    """
    stack, roots = list[Fields](), list[tuple[str | None, Any, Any]]()
    old_stacks, new_stacks = stacks_in(before), stacks_in(after)
    for task in old_stacks | new_stacks:
        for old, new in _paired_frames(old_stacks.get(task, []), new_stacks.get(task, [])):
            places = _place(old), _place(new)
            change = (
                "entered" if not old else "left" if not new else "same" if places[0] == places[1] else "moved"
            )
            about = {"function": (new or old)["function"]} | ({} if task is None else {"task": task})
            stack.append(about | {"change": change, "before": places[0], "after": places[1]})
            roots.append((frame_name(new or old, task), old.get("locals", {}), new.get("locals", {})))
    roots.append((None, outside_stacks(before), outside_stacks(after)))
    changes = [{"frame": frame, **one} for frame, old, new in roots for one in _changes(old, new, "")]
    return {
        "stack": stack,
        "changes": [one for one in changes if "change" in one],
        "histories": [one for one in changes if "change" not in one],
    }


def _paired_frames(before: list[Fields], after: list[Fields]) -> list[tuple[Fields, Fields]]:
    """Pair the frames of two stacks. From the first function that differs, each is paired with `{}`."""
    pairs = zip(before, after, strict=False)
    shared = list(itertools.takewhile(lambda pair: pair[0]["function"] == pair[1]["function"], pairs))
    depth = len(shared)
    return [*shared, *((frame, {}) for frame in before[depth:]), *(({}, frame) for frame in after[depth:])]


def _place(frame: Fields) -> Fields | None:
    """Return where a frame waits, or None for the `{}` of a missing frame."""
    return {
        name: value for name, value in frame.items() if name not in ("function", "locals", "source")
    } or None


def _changes(old: Any, new: Any, path: str) -> Iterator[Fields]:
    if isinstance(new, RecordedHistory) and (old is _ABSENT or isinstance(old, RecordedHistory)):
        yield from _history_changes(old, new, path)
    elif old is _ABSENT:
        yield {"path": path, "change": "added", "after": new}
    elif new is _ABSENT:
        yield {"path": path, "change": "removed", "before": old}
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key, _ABSENT), new.get(key, _ABSENT), path_to(path, key))
    elif type(old) is list and type(new) is list:
        yield from _list_changes(old, new, path)
    elif not _is_same(old, new):
        yield {"path": path, "change": "changed", "before": old, "after": new}


def _history_changes(old: Any, new: RecordedHistory, path: str) -> Iterator[Fields]:
    """Yield the entries that were added to a history and removed from it, if there are any.

    Entries are removed only if it is another history, or if a rollback lies between the two records.
    """
    entries = [] if old is _ABSENT else old
    kept = _same_start(entries, new)
    if old is _ABSENT or kept < max(len(entries), len(new)):
        yield {"path": path, "kept": kept, "removed": entries[kept:], "added": new[kept:]}


def _list_changes(old: list[Any], new: list[Any], path: str) -> Iterator[Fields]:
    """Compare two lists without their common start and end, so that an inserted item is one change."""
    start = _same_start(old, new)
    end = _same_start(old[start:][::-1], new[start:][::-1])
    pairs = itertools.zip_longest(old[start : len(old) - end], new[start : len(new) - end], fillvalue=_ABSENT)
    for index, (one, other) in enumerate(pairs, start):
        yield from _changes(one, other, path_to(path, index))


def _same_start(old: list[Any], new: list[Any]) -> int:
    """Return how many items the two lists have in common at their start."""
    return sum(itertools.takewhile(bool, map(_is_same, old, new)))


def _is_same(old: Any, new: Any) -> bool:
    """Tell whether two values are equal and have equal types, since `==` takes 1 for True and for 1.0."""
    if type(old) is not type(new) or old != new:
        return False
    if isinstance(old, dict):
        return all(_is_same(item, new[key]) for key, item in old.items())
    return not isinstance(old, list) or all(map(_is_same, old, new))
