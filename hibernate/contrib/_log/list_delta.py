"""Store a list that changes a little at a time as its new items, and runs of the items that it had."""

from collections.abc import Sequence

# [start, stop] in the list before, or a count of new items.
Step = list[int] | int


def difference(old: list[bytes], new: list[bytes]) -> tuple[list[Step], list[int]]:
    """Return the steps that make `new` from `old`, and the positions of the items that `old` lacks."""
    same = len(old) if new[: len(old)] == old else 0
    steps: list[Step] = [[0, same]] if same else []
    places, added = {} if same else {item: place for place, item in enumerate(old)}, []
    for position in range(same, len(new)):
        item, last = new[position], steps[-1] if steps else None
        if isinstance(last, list) and last[1] < len(old) and old[last[1]] == item:
            last[1] += 1
        elif (place := places.get(item)) is not None:
            steps.append([place, place + 1])
        else:
            added.append(position)
            if isinstance(last, int):
                steps[-1] = last + 1
            else:
                steps.append(1)
    return steps, added


def patch(old: list[bytes], steps: Sequence[Step], added: Sequence[bytes]) -> list[bytes]:
    """Return the list that `steps` make.

    This may change `old`, so that a chain of appends takes linear time.
    """
    new, taken = list[bytes](), 0
    for step in steps:
        if isinstance(step, int):
            new += added[taken : (taken := taken + step)]
        elif step is steps[0] and step == [0, len(old)]:
            new = old
        else:
            new += old[step[0] : step[1]]
    return new
