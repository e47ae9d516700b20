"""Run many RE2 patterns over a text, in linear time and nearly for the price of one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import re2

from hibernate.redact.spans import Span

CONTEXT_CHARACTERS = 24

Check = Callable[[str, str, str], bool]  # Takes the value, and the text just before and after it.


class Finder(NamedTuple):
    """`find` takes a text and its ASCII view. It is called only where `pattern` matches the view."""

    pattern: str
    find: Callable[[str, str], Iterable[Span]]


def rule(kind: str, pattern: str, check: Check | None = None, *, retry: bool = True) -> Finder:
    """The pattern's one group is the value.

    With `retry`, the search goes on from inside a value that the check refused. Only a pattern of bounded
    length can do that in linear time.
    """

    def find(text: str, view: str) -> Iterator[Span]:
        search, data, position = compiled(pattern).search, view.encode(), 0
        while match := search(data, position):
            start, end = match.span(1)
            before = view[max(0, start - CONTEXT_CHARACTERS) : start]
            if check is None or check(view[start:end], before, view[end : end + CONTEXT_CHARACTERS]):
                yield Span(start, end, kind)
                position = end
            else:
                position = start + 1 if retry else end

    return Finder(pattern, find)


def group(gate: str, finders: Sequence[Finder]) -> Finder:
    """Finders that are tried, and compiled, only for texts which match `gate`.

    RE2 builds its automaton as it reads. One for all the patterns takes ten times as long to build as
    one for each family.
    """
    return Finder(gate, Finders(finders).find)


class Finders:
    def __init__(self, finders: Sequence[Finder]) -> None:
        self._finders = finders

    def find(self, text: str, view: str) -> list[Span]:
        """In the order of the finders; spans may overlap."""
        matched = self._set.Match(view.encode())
        if matched and len(matched) == 1:
            return []
        # RE2 reports a failed search as no match; the empty pattern, added last, tells the two apart.
        indexes = sorted(matched)[:-1] if matched else range(len(self._finders))
        spans: list[Span] = []
        for index in indexes:
            spans += self._finders[index].find(text, view)
        return spans

    @cached_property
    def _set(self) -> Any:
        patterns = re2.Set.SearchSet(_options())
        for pattern in (*(finder.pattern for finder in self._finders), ""):
            patterns.Add(pattern.encode())
        patterns.Compile()
        return patterns


@cache
def compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    return options
