"""Show a record's values, places and times in a terminal."""

import json
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

from hibernate.cli.output import counted, say_line
from hibernate.storage.records.history import RecordedHistory

T = TypeVar("T")

_VALUE_WIDTH, _ONE_LINE_WIDTH = 200, 80
_ROWS_SHOWN = 20


class View:
    """Shortens what is long, unless it is `full`."""

    def __init__(self, *, full: bool) -> None:
        self.full, self._has_shortened = full, False

    def value(self, name: str, value: Any, indent: int, style: str = "cyan") -> None:
        text = self.text(value)
        if not (self.full and len(text) > _ONE_LINE_WIDTH):
            return say_line((name, style), " = ", text, indent=indent)
        first, *rest = json.dumps(self._shown(value), ensure_ascii=False, indent=2).split("\n")
        say_line((name, style), " = ", first, indent=indent)
        for line in rest:
            say_line(line, indent=indent)
        return None

    def values(self, named: Any, indent: int) -> None:
        if isinstance(named, dict):
            for name, value in named.items():
                self.value(name, value, indent)
        elif named is not None:  # Withheld as a whole.
            say_line(self.text(named), indent=indent)

    def text(self, value: Any) -> str:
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
        if self.full or len(text) <= _VALUE_WIDTH:
            return text
        self.note_shortened()
        return f"{text[:_VALUE_WIDTH]}..."

    def some(self, rows: Sequence[T], indent: int) -> Iterator[T]:
        shown = rows if self.full else rows[:_ROWS_SHOWN]
        yield from shown
        if len(shown) < len(rows):
            self.note_shortened()
            say_line((f"... and {len(rows) - len(shown):,} more", "dim"), indent=indent)

    def note_shortened(self) -> None:
        self._has_shortened = True

    def finish(self) -> None:
        if self._has_shortened:
            say_line()
            say_line(("Some of this is shortened. --full shows all.", "dim"))

    def _shown(self, value: Any) -> Any:
        if isinstance(value, RecordedHistory) and not self.full:
            return _named(value)
        if isinstance(value, dict):
            return {key: self._shown(item) for key, item in value.items()}
        return list(map(self._shown, value)) if isinstance(value, list) else value


def _named(history: RecordedHistory) -> str:
    return f"<History of {counted(history.length, 'entry', 'entries')}>"


def heading(*parts: str) -> None:
    say_line()
    say_line((parts[0], "bold"), *((part, "dim") for part in parts[1:]))


def when(moment: str) -> str:
    return f"{datetime.fromisoformat(moment):%Y-%m-%d %H:%M:%S} UTC"


def nearby(file: str) -> str:
    return file.removeprefix(os.getcwd() + os.sep)


def where(place: dict[str, Any]) -> str:
    """Of a frame. One that is at no await has no line."""
    file = nearby(place["file"])
    return f"{file}:{place['line']}  await {place['awaiting']}" if place["line"] else file


def in_frame(frame: str | None) -> str:
    return f" in {frame}" if frame else ""
