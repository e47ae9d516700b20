"""Run many RE2 patterns over a text, in linear time and nearly for the price of one."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import re2
from re2 import _re2  # The public classes wrap these, and cost more than a search of a short text.

from hibernate.redact.spans import Span

CONTEXT_CHARACTERS = 24

_ANYWHERE, _AT_START = _re2.RE2.Anchor.UNANCHORED, _re2.RE2.Anchor.ANCHOR_START

Check = Callable[[str, str, str], bool]  # Takes the value, and the text just before and after it.


class Pattern:
    """An RE2 pattern that gives the offsets of its one group or, more quickly, of its whole match."""

    def __init__(self, pattern: str) -> None:
        regexp = _re2.RE2(pattern.encode(), _options())
        if not regexp.ok():
            raise ValueError(f"RE2 refused {pattern!r}: {regexp.error()}")
        self._match: Callable[[Any, bytes, int, int], list[tuple[int, int]]] = regexp.Match

    def search(self, data: bytes, position: int) -> tuple[int, int] | None:
        found = self._match(_ANYWHERE, data, position, len(data))[-1]
        return found if found[0] >= 0 else None

    def match(self, view: str, start: int, limit: int) -> tuple[int, int] | None:
        """Match at `start`, as if the text began there and ended at `limit`."""
        data = view[start:limit].encode()
        first, last = self._match(_AT_START, data, 0, len(data))[-1]
        return (start + first, start + last) if first >= 0 else None


class Rule(NamedTuple):
    """A pattern, and the function that finds the spans in a text which the pattern matches."""

    pattern: str
    find: Callable[[str], Iterable[Span]]


class Rules:
    """A set of rules that are tried in one pass. Keep them alike, or RE2 builds its automaton slowly."""

    def __init__(self, *rules: Rule) -> None:
        self._rules = rules
        self._set: Any = None

    def find(self, view: str) -> list[Span]:
        """Return the spans in the order of the rules. They may overlap."""
        self._set = self._set or self._compile()
        matched = self._set.Match(view.encode())
        # RE2 reports a failed search as no match; the empty pattern, added last, tells the two apart.
        if len(matched) == 1:
            return []
        indexes = sorted(matched)[:-1] if matched else range(len(self._rules))
        return [span for index in indexes for span in self._rules[index].find(view)]

    def _compile(self) -> Any:
        patterns = _re2.Set(_ANYWHERE, _options())
        for pattern in (*(rule.pattern for rule in self._rules), ""):
            patterns.Add(pattern.encode())
        if not patterns.Compile():
            raise ValueError("RE2 refused a set of patterns.")
        return patterns


def rule(kind: str, pattern: str, check: Check | None = None, *, retry: bool = True) -> Rule:
    """Return a rule whose value is the pattern's one group, or else the whole match.

    With `retry`, the search goes on from inside a value that the check refused. Only a pattern of bounded
    length can do that in linear time.
    """

    def find(view: str) -> Iterator[Span]:
        search, data, position = compiled(pattern).search, view.encode(), 0
        while found := search(data, position):
            start, end = found
            if passes(check, view, start, end):
                yield Span(start, end, kind)
                position = end
            else:
                position = start + 1 if retry else end

    return Rule(pattern, find)


def passes(check: Check | None, view: str, start: int, end: int) -> bool:
    """Tell whether a match passes its check, if it has one."""
    if check is None:
        return True
    before = view[max(0, start - CONTEXT_CHARACTERS) : start]
    return check(view[start:end], before, view[end : end + CONTEXT_CHARACTERS])


@cache
def compiled(pattern: str) -> Pattern:
    return Pattern(pattern)


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    return options
