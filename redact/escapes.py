"""Read backslash escapes, and carry spans in the result back to the text as it was written."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable

from hibernate.redact.spans import Span

_IN_JSON = re.compile(r"""\\(?:u[\dA-Fa-f]{4}|[nrtbf"'/\\])""")
_MEANINGS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_IN_PROSE = re.compile(r"""\\(?:u[\dA-Fa-f]{4}|[nrt"'/\\])""")
_SURROGATE_PAIR_OR_ESCAPE = re.compile(rf"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|{_IN_JSON.pattern}")


class Unescaped:
    def __init__(self, written: str, *, is_json: bool = False) -> None:
        self._positions = array("q")  # of each escape, in `text`
        self._shifts = array("q", [0])  # characters saved by the first so many escapes
        self.text = (_SURROGATE_PAIR_OR_ESCAPE if is_json else _IN_PROSE).sub(self._read, written)

    def as_written(self, spans: Iterable[Span]) -> list[Span]:
        return [Span(self._offset(start), self._offset(end), kind) for start, end, kind in spans]

    def _offset(self, offset: int) -> int:
        return offset + self._shifts[bisect_left(self._positions, offset)]

    def _read(self, match: re.Match[str]) -> str:
        escape = match[0]
        self._positions.append(match.start() - self._shifts[-1])
        self._shifts.append(self._shifts[-1] + len(escape) - 1)
        if len(escape) == 2:
            return _MEANINGS.get(escape[1], escape[1])
        if len(escape) == 6:
            return chr(int(escape[2:], 16))
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be")
