"""Read backslash escapes, and carry spans in the result back to the text as it was written."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property

from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Span

_IN_PROSE = lazy(r"""\\(?:u[\dA-Fa-f]{4}|[nrt"'/]|\\(?:\\\\)*+)""")
_IN_JSON = lazy(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\[bf]|" + _IN_PROSE.pattern)
_MEANINGS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}


class Unescaped:
    """A text with its backslash escapes decoded, as `text`."""

    def __init__(self, written: str, *, is_json: bool = False) -> None:
        self._written = written
        self._escapes = _IN_JSON if is_json else _IN_PROSE
        self.text = self._escapes.sub(_read, written)

    def as_written(self, spans: Iterable[tuple[int, int, str]]) -> list[Span]:
        """Convert spans in `text` to spans in the text as it was written."""
        return [Span(self._offset(start), self._offset(end), kind) for start, end, kind in spans]

    def _offset(self, offset: int) -> int:
        positions, shifts = self._shifts
        return offset + shifts[bisect_left(positions, offset)]

    @cached_property
    def _shifts(self) -> tuple[Sequence[int], Sequence[int]]:
        """The position of each escape in `text`, and the running total of the characters that they remove."""
        positions, shifts = array("q"), array("q", [0])
        for match in self._escapes.finditer(self._written):
            start, end = match.span()
            position, removed = start - shifts[-1], shifts[-1]
            if match[0][1] == "\\":
                count = (end - start) // 2
                positions.extend(range(position, position + count))
                shifts.extend(range(removed + 1, removed + 1 + count))
            else:
                positions.append(position)
                shifts.append(removed + end - start - 1)
        return positions, shifts


def _read(match: re.Match[str]) -> str:
    """Decode one escape, or a whole run of escaped backslashes, which each layer of nesting doubles."""
    escape = match[0]
    if len(escape) == 2:
        return _MEANINGS.get(escape[1], escape[1])
    if escape[1] == "\\":
        return escape[::2]
    if len(escape) == 6:
        return chr(int(escape[2:], 16))
    return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be")
