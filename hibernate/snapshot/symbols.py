"""Lasting numbers for what a snapshot repeats: field names, classes and functions.

A pickle refers to a repeated object by how many objects came before it. So one more item in an early list
would change every record of a later one, and its delta would be as large as the whole.
"""

import json
from typing import Any

from hibernate.snapshot.pickling import is_saved_by_name

MOST_SYMBOLS = 512
_LONGEST_WORD = 48
# A word is taken to be common by its reference count: counting its uses would take longer, and a wrong guess
# costs only bytes.
MANY_REFERENCES = 24

Symbol = str | tuple[str, str]  # A word, or a module and a name in it.


class Symbols:
    """Only ever added to. One that is no longer used is never looked up."""

    def __init__(self, text: str = "[]") -> None:
        self.listed: list[Symbol] = [one if isinstance(one, str) else tuple(one) for one in json.loads(text)]
        self.numbers = {symbol: number for number, symbol in enumerate(self.listed)}
        self._text = text

    def to_text(self) -> str:
        self._text = self._text or json.dumps(self.listed, separators=(",", ":"))
        return self._text

    def of_word(self, word: str) -> int | None:
        """For a common one that has no number yet."""
        return self._add(word) if len(word) <= _LONGEST_WORD and word.isidentifier() else None

    def of_definition(self, definition: Any) -> int | None:
        if not is_saved_by_name(definition):
            return None
        symbol = definition.__module__, definition.__qualname__
        return self.numbers[symbol] if symbol in self.numbers else self._add(symbol)

    def _add(self, symbol: Symbol) -> int | None:
        if len(self.listed) == MOST_SYMBOLS:
            return None
        self.numbers[symbol], self._text = len(self.listed), ""
        self.listed.append(symbol)
        return self.numbers[symbol]
