"""Show a record's values, places and times in a terminal."""

import json
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

from hibernate.cli.output import say_line
from hibernate.storage.records.history import RecordedHistory
from hibernate.text import counted

T = TypeVar("T")

_VALUE_WIDTH, _ONE_LINE_WIDTH = 200, 80
_ROWS_SHOWN = 20


class View:
    """Prints values, and shortens long ones unless it is `full`."""

    def __init__(self, *, full: bool) -> None:
        self.full, self._has_shortened = full, False

    def value(self, name: str, value: Any, indent: int, style: str = "cyan") -> None:
        """Print `name = value`. A full view spreads a long value over several lines."""
        text = self.text(value)
        if not (self.full and len(text) > _ONE_LINE_WIDTH):
            return say_line((name, style), " = ", text, indent=indent)
        first, *rest = json.dumps(self._shown(value), ensure_ascii=False, indent=2).split("\n")
        say_line((name, style), " = ", first, indent=indent)
        for line in rest:
            say_line(line, indent=indent)
        return None

    def values(self, named: Any, indent: int) -> None:
        """Print each value of a dict by its name."""
        if isinstance(named, dict):
            for name, value in named.items():
                self.value(name, value, indent)
        elif named is not None:  # The whole dict was withheld, and this text stands in for it.
            say_line(self.text(named), indent=indent)

    def text(self, value: Any) -> str:
        """Return a value as one line of JSON, shortened if need be."""
        if isinstance(value, RecordedHistory):
            return _named(value)
        text = json.dumps(self._shown(value), ensure_ascii=False)
        if self.full or len(text) <= _VALUE_WIDTH:
            return text
        self.note_shortened()
        unit = "character" if isinstance(value, str) else "item"
        return f"{text[:_VALUE_WIDTH]}..." + (
            f" ({counted(len(value), unit)})" if isinstance(value, str | list | dict) else ""
        )

    def words(self, text: str) -> str:
        """Return plain text, shortened if need be."""
        if self.full or len(text) <= _VALUE_WIDTH:
            return text
        self.note_shortened()
        return f"{text[:_VALUE_WIDTH]}..."

    def some(self, rows: Sequence[T], indent: int) -> Iterator[T]:
        """Yield the rows to show, and then print how many were left out."""
        shown = rows if self.full else rows[:_ROWS_SHOWN]
        yield from shown
        if len(shown) < len(rows):
            self.note_shortened()
            say_line((f"... and {len(rows) - len(shown):,} more", "dim"), indent=indent)

    def note_shortened(self) -> None:
        self._has_shortened = True

    def finish(self) -> None:
        """Print a hint about `--full` if anything was shortened."""
        if self._has_shortened:
            say_line()
            say_line(("Some of this is shortened. --full shows all.", "dim"))

    def _shown(self, value: Any) -> Any:
        """Return the value with each history replaced by its length, unless the view is full."""
        if isinstance(value, RecordedHistory) and not self.full:
            return _named(value)
        if isinstance(value, dict):
            return {key: self._shown(item) for key, item in value.items()}
        return list(map(self._shown, value)) if isinstance(value, list) else value


def _named(history: RecordedHistory) -> str:
    return f"<History of {counted(history.length, 'entry', 'entries')}>"


def heading(*parts: str) -> None:
    """Print a blank line and a heading. The parts after the first are dimmed."""
    say_line()
    say_line((parts[0], "bold"), *((part, "dim") for part in parts[1:]))


def format_time(moment: str) -> str:
    """Format an ISO time for display."""
    return f"{datetime.fromisoformat(moment):%Y-%m-%d %H:%M:%S} UTC"


def short_path(file: str) -> str:
    """Return a file's path, relative to the current folder if it is inside that."""
    return file.removeprefix(os.getcwd() + os.sep)


def format_place(place: dict[str, Any]) -> str:
    """Return a frame's file, line and awaited expression. A frame that is at no await has only a file."""
    file = short_path(place["file"])
    return f"{file}:{place['line']}  await {place['awaiting']}" if place["line"] else file


def in_frame(frame: str | None) -> str:
    return f" in {frame}" if frame else ""
