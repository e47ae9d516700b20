"""Replace the kinds that may not be kept at all with tokens that stand for nothing."""

import re
import secrets
import threading
from collections.abc import Iterator, Set
from typing import Any

from hibernate.redact.encodings import plain_spelling
from hibernate.redact.field_names import CERTAIN, hint_of
from hibernate.redact.reading import Reader
from hibernate.redact.rules import Rules
from hibernate.redact.spans import Guess, Span
from hibernate.redact.tokens import DROPPED_DIGITS
from hibernate.redact.trees import Plain
from hibernate.redact.vault import Vault, is_ambiguous

_CODE_NAME = re.compile(r"[^\W\d][\w.<>]{0,200}")
_DIGIT = re.compile(r"\d")
# Under `card`, a record hides the expiry and the provider's id too. Those must not be destroyed.
_SHAPES = {"CARD": re.compile(r"\d(?:[\s.-]?\d){11,18}"), "CVV": re.compile(r"\d{1,4}")}


def is_wordlike(text: str) -> bool:
    """Tell whether a text could be a name in code."""
    return bool(_CODE_NAME.fullmatch(text)) and len(_DIGIT.findall(text)) < 4


def _has_shape(value: str, kind: str) -> bool:
    return bool(_SHAPES[kind].fullmatch(plain_spelling(value).replace("+", " ")))


class _DroppedValues(Vault):
    """A vault of dropped values, which is never saved.

    Its tokens are random, so two values are not equal merely because each came first.
    """

    def __init__(self, kinds: Set[str]) -> None:
        super().__init__()
        self._dropped, self._numbers = kinds, set[int]()
        self.ambiguous: list[tuple[str, str]] = []

    def choose(self, text: str, spans: list[Span], is_certain: bool) -> list[Span]:
        return [
            Span(start, end, kind)
            for start, end, kind in spans
            if kind in self._dropped
            and not isinstance(kind, Guess)
            and (is_certain or kind not in _SHAPES or _has_shape(text[start:end], kind))
        ]

    def learn(self, value: str, kind: str) -> None:
        # A CVV of 123 must not destroy "123 Elm Street", nor a password of "status" every status.
        if is_ambiguous(value) or (is_wordlike(value) and not _DIGIT.search(value)):
            if value not in self._tokens:
                self.ambiguous.append((value, self.token(value, kind)))
        else:
            super().learn(value, kind)

    def _next_number(self, kind: str) -> int:
        smallest: int = 10 ** (DROPPED_DIGITS - 1)
        while (number := smallest + secrets.randbelow(9 * smallest)) in self._numbers:
            pass
        self._numbers.add(number)
        return number


class Dropper:
    """Replaces the values of some kinds with random tokens. Any thread may use it.

    It remembers the values in memory, to find them again and to give each one the same token.
    """

    def __init__(self, rules: Rules, kinds: Set[str]) -> None:
        self._rules, self._kinds, self._values = rules, kinds, _DroppedValues(kinds)
        self._reader = Reader(rules, self._values, for_record=False)
        self._lock = threading.Lock()

    def text(self, text: str) -> str:
        """Return a text with its dropped values replaced."""
        with self._lock:
            return self._reader.replace(self._reader.read(text, ""))

    def tree(self, tree: Plain) -> Plain:
        """Return a copy of a tree with its dropped values replaced."""
        return _rebuild(tree, (new for _, new in self.changes(tree)))

    def changes(self, tree: Plain) -> list[tuple[Plain, Plain]]:
        """Return each key and scalar with its replacement, which is the same object if nothing is dropped."""
        with self._lock:
            return [
                (leaf, new if reading and (new := self._reader.replace(reading)) != reading.text else leaf)
                for leaf, reading in self._reader.read_tree(tree)
            ]

    def is_dropped_field(self, name: str) -> bool:
        """Tell whether a field's name leaves no doubt that it holds a dropped kind."""
        kind = self._rules.kind_of_field(name) or hint_of(name)
        return kind in self._kinds and not isinstance(kind, Guess)

    def by_name_alone(self, name: str, leaf: Plain) -> str | None:
        """Return the replacement for a value whose field's name shows it to be a dropped kind, or None."""
        if not self.is_dropped_field(name):
            return None
        mark = self._rules.kind_of_field(name)
        with self._lock:
            reading = self._reader.read_leaf(leaf, CERTAIN + mark if mark else hint_of(name))
            return new if reading and (new := self._reader.replace(reading)) != reading.text else None

    def ambiguous_values(self, skip: int) -> list[tuple[str, str]]:
        """Return the dropped values that are too common to replace everywhere, each with its token.

        The oldest `skip` are left out. A record can afford to hide these values wherever they occur.
        """
        with self._lock:
            return self._values.ambiguous[skip:]


def _rebuild(tree: Plain, new: Iterator[Any]) -> Plain:
    if isinstance(tree, list):
        return [_rebuild(item, new) for item in tree]
    if isinstance(tree, tuple):
        return tuple((next(new), _rebuild(item, new)) for _, item in tree)
    leaf: Plain = next(new)
    return leaf
