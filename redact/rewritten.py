"""Replace pieces of a text, and carry spans in the result back to the text as it was written."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from hibernate.redact.spans import Span


class Rewritten:
    """A text with each match of a pattern replaced, as `text`."""

    def __init__(self, written: str, pattern: re.Pattern[str], read: Callable[[re.Match[str]], str]) -> None:
        self._written, self._pattern, self._read = written, pattern, read
        self.text = pattern.sub(read, written)

    def as_written(self, spans: Iterable[Span]) -> Iterator[Span]:
        """Convert spans in `text`. They take in whole escapes, and no invisible characters at their ends."""
        for start, end, kind in spans:
            starts, ends, written_starts, written_ends = self._changes
            first, last = bisect_right(ends, start), bisect_left(starts, end) - 1
            is_inside = first < len(starts) and starts[first] < start
            start = written_starts[first] if is_inside else start + written_ends[first - 1] - ends[first - 1]
            yield Span(start, written_ends[last] + max(end - ends[last], 0), kind)

    def between_escapes(self, start: int, end: int) -> tuple[int, int]:
        """Return a range of the written text without the parts of escapes at its ends."""
        _, _, starts, ends = self._changes
        first, last = bisect_left(starts, start) - 1, bisect_left(starts, end) - 1
        return max(start, ends[first] if first >= 0 else 0), starts[last] if ends[last] > end else end

    @cached_property
    def _changes(self) -> tuple[list[int], list[int], list[int], list[int]]:
        """Where each replacement starts and ends, in `text` and as written, after an empty one at 0."""
        starts, ends, written_starts, written_ends = [0], [0], [0], [0]
        for match in self._pattern.finditer(self._written):
            if (new := self._read(match)) != match[0]:
                starts.append(match.start() - written_ends[-1] + ends[-1])
                ends.append(starts[-1] + len(new))
                written_starts.append(match.start())
                written_ends.append(match.end())
        return starts, ends, written_starts, written_ends
