"""Give lasting numbers to what a snapshot repeats: field names, classes, functions and enums.

A pickle refers to a repeated object by how many objects came before it. So one more item in an early list
would change every record of a later one, and its delta would be as large as the whole.
"""

import json
import re
from enum import Enum
from typing import Any

from hibernate.snapshot.modules import is_unchanging
from hibernate.snapshot.pickling import is_saved_by_name
from hibernate.snapshot.stored_names import has_moved, stored_name

MOST_SYMBOLS = 512
_WORD = re.compile(r"[^\d@]{1,48}\d{0,2}")  # Not ids, which would soon use up the numbers.
# A word is taken to be common by its reference count: counting its uses would take longer, and a wrong guess
# costs only bytes.
MANY_REFERENCES = 24

Symbol = str | tuple[str, str]  # A word, or a module and a name in it.

_lasting: dict[int, tuple[object, Symbol]] = {}  # By id, which keeping the definition reserves.


class Symbols:
    """One agent's symbols. The list only grows, and a symbol that is no longer used is never looked up."""

    def __init__(self, text: str = "[]") -> None:
        self.listed: list[Symbol] = [one if isinstance(one, str) else tuple(one) for one in json.loads(text)]
        self.numbers = {symbol: number for number, symbol in enumerate(self.listed)}
        self._text = text

    def to_text(self) -> str:
        self._text = self._text or json.dumps(self.listed, separators=(",", ":"))
        return self._text

    def of_word(self, word: str) -> int | None:
        """Give a number to a common word that has none yet. Return None if it is not to have one."""
        return self._add(word) if _WORD.fullmatch(word) else None

    def of_definition(self, definition: Any) -> int | None:
        """Return the number of a class, a function or an enum's member, or None if it cannot have one."""
        if (symbol := _lasting.get(id(definition), (None, None))[1] or _symbol_of(definition)) is None:
            return None
        return self.numbers[symbol] if symbol in self.numbers else self._add(symbol)

    def _add(self, symbol: Symbol) -> int | None:
        if len(self.listed) == MOST_SYMBOLS:
            return None
        self.numbers[symbol], self._text = len(self.listed), ""
        self.listed.append(symbol)
        return self.numbers[symbol]


def _symbol_of(definition: Any) -> Symbol | None:
    owner, suffix = definition, ""
    if issubclass(type(definition), Enum):
        owner, suffix = type(definition), f".{definition._name_}"
        if getattr(owner, suffix[1:], None) is not definition or "." in suffix[1:]:
            return None
    if not is_saved_by_name(owner):
        return None
    module, name = stored_name(owner) if has_moved(owner) else (owner.__module__, owner.__qualname__)
    if is_unchanging(owner):
        _lasting[id(definition)] = definition, (module, name + suffix)
    return module, name + suffix
