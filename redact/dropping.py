"""Replace the kinds that may not be kept at all with tokens that stand for nothing."""

import secrets
import threading
from collections.abc import Iterator, Set
from typing import Any

from hibernate.redact.fields import CERTAIN, hint_of, leaves
from hibernate.redact.plain import Plain
from hibernate.redact.reading import Reader
from hibernate.redact.rules import Rules
from hibernate.redact.tokens import DROPPED_DIGITS
from hibernate.redact.vault import Vault, is_ambiguous


class _DroppedValues(Vault):
    """Never saved. Its tokens are random, so two values are not equal merely because each came first."""

    def __init__(self, kinds: Set[str]) -> None:
        super().__init__()
        self._dropped, self._numbers = kinds, set[int]()
        self.ambiguous: dict[str, str] = {}

    def takes(self, kind: str) -> bool:
        return kind in self._dropped

    def learn(self, value: str, kind: str) -> None:
        if is_ambiguous(value):  # A CVV of 123 must not destroy "123 Elm Street".
            self.ambiguous[value] = self.token(value, kind)
        else:
            super().learn(value, kind)

    def _next_number(self, kind: str) -> int:
        smallest: int = 10 ** (DROPPED_DIGITS - 1)
        while (number := smallest + secrets.randbelow(9 * smallest)) in self._numbers:
            pass
        self._numbers.add(number)
        return number


class Dropper:
    """It remembers the values, to find them again and to give each one token. Any thread may use it."""

    def __init__(self, rules: Rules, kinds: Set[str]) -> None:
        self._rules, self._kinds, self._values = rules, kinds, _DroppedValues(kinds)
        self._reader = Reader(rules, self._values, for_record=False)
        self._lock = threading.Lock()

    def text(self, text: str) -> str:
        with self._lock:
            return self._reader.replace(self._reader.read(text, ""))

    def tree(self, tree: Plain) -> Plain:
        return _rebuild(tree, (new for _, new in self.changes(tree)))

    def changes(self, tree: Plain) -> list[tuple[Plain, Plain]]:
        """Each key and scalar, with what takes its place: the same object, if nothing does."""
        with self._lock:
            found = leaves(tree, "", self._rules.kind_of_field)
            readings = [(leaf, self._reader.read_leaf(leaf, hint)) for leaf, hint in found]
            return [
                (leaf, new if reading and (new := self._reader.replace(reading)) != reading.text else leaf)
                for leaf, reading in readings
            ]

    def by_name_alone(self, name: str, leaf: Plain) -> str | None:
        """The token for a value whose field leaves no doubt."""
        mark = self._rules.kind_of_field(name)
        if (mark or hint_of(name)) not in self._kinds:
            return None
        with self._lock:
            reading = self._reader.read_leaf(leaf, CERTAIN + mark if mark else hint_of(name))
            return new if reading and (new := self._reader.replace(reading)) != reading.text else None

    def ambiguous_values(self) -> list[tuple[str, str]]:
        """With their tokens. A record can afford to hide these wherever they occur."""
        with self._lock:
            return list(self._values.ambiguous.items())


def _rebuild(tree: Plain, new: Iterator[Any]) -> Plain:
    if isinstance(tree, list):
        return [_rebuild(item, new) for item in tree]
    if isinstance(tree, tuple):
        return tuple((next(new), _rebuild(item, new)) for _, item in tree)
    leaf: Plain = next(new)
    return leaf
