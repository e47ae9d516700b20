"""Write a set of inbox numbers briefly, as ranges that each have their first and last number."""

from collections.abc import Iterable, Iterator, Sequence

Ranges = list[tuple[int, int]]


def to_ranges(numbers: Iterable[int]) -> Ranges:
    ranges: Ranges = []
    for number in sorted(set(numbers)):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == number - 1 else number
        ranges.append((first, number))
    return ranges


def numbers_in(ranges: Iterable[Sequence[int]]) -> Iterator[int]:
    for first, last in ranges:
        yield from range(first, last + 1)


def count_in(ranges: Ranges) -> int:
    return sum(last - first + 1 for first, last in ranges)
