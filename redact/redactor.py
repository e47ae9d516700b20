"""Make a record in two passes: learn every personal value, then replace each wherever it occurs."""

import json
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from hibernate.redact.characters import without_surrogates
from hibernate.redact.detection import detect
from hibernate.redact.embedded import Literal, json_literals
from hibernate.redact.fields import MEASURE, kind_of, leaves
from hibernate.redact.plain import WITHHELD, Marker, Plain, StandIns, to_plain
from hibernate.redact.spans import Span, merge
from hibernate.redact.vault import Vault

JsonValue: TypeAlias = bool | int | float | str | list["JsonValue"] | dict[str, "JsonValue"] | None

MAX_CACHE_BYTES = 32_000_000
ENTRY_BYTES = 300


@dataclass(slots=True)
class _Reading:
    """What was found in one text: spans, or the readings of its literals if it is JSON."""

    text: str
    spans: list[Span]
    literals: list[tuple[Literal, "_Reading"]] | None = None
    redacted: str = ""
    revision: int = -1  # of the vault that `redacted` was made with

    def estimated_bytes(self) -> int:
        return 2 * len(self.text) + ENTRY_BYTES * (1 + len(self.spans) + len(self.literals or ()))


class Redactor:
    """Replaces personal values with tokens. Pass an earlier redactor's `vault()` to keep its tokens."""

    def __init__(self, vault: bytes | None = None) -> None:
        self._vault = Vault(vault)
        self._cache: dict[tuple[str, str], _Reading] = {}
        self._earlier_cache = self._cache  # What the next record does not hold again is let go.
        self._cache_bytes = 0
        self._lock = threading.Lock()

    def record(self, value: object, stand_ins: StandIns | None = None) -> JsonValue:
        """Any object as redacted JSON data. Never raises: what cannot be read is withheld.

        `stand_ins` says what to walk in place of the instances of some classes. Each is given one, and the
        names of the fields that lead to it.
        """
        with self._lock:
            self._earlier_cache, self._cache, self._cache_bytes = self._cache, {}, 0
            try:
                tree = to_plain(value, stand_ins)
                readings = [self._read_leaf(leaf, hint) for leaf, hint in leaves(tree)]
                return self._write(tree, iter(readings))
            except Exception:
                return str(WITHHELD)
            finally:
                self._earlier_cache = {}

    def text(self, text: str) -> str:
        """`text` redacted. JSON stays valid, and keeps its layout."""
        with self._lock:
            try:
                return self._redact(self._read(text, ""))
            except Exception:
                return str(WITHHELD)

    def vault(self) -> bytes:
        """A JSON map of tokens to values. It holds the personal data: store it only sealed."""
        with self._lock:
            return self._vault.to_bytes()

    def _read_leaf(self, leaf: Plain, hint: str) -> _Reading | None:
        if leaf is None or isinstance(leaf, bool | Marker):
            return None
        if isinstance(leaf, str):
            return self._read(leaf, hint)
        return self._read_number(str(leaf), hint)

    def _read_number(self, number: str, hint: str) -> _Reading | None:
        number = number.removesuffix(".0")
        may_be_personal = hint != MEASURE and (hint or (number.isdigit() and len(number) > 3))
        return self._read(number, hint) if may_be_personal else None

    def _read(self, text: str, hint: str) -> _Reading:
        if reading := self._cache.get((text, hint)):
            return reading
        try:
            reading = self._earlier_cache.get((text, hint)) or self._learn(without_surrogates(text), hint)
        except Exception:
            return _Reading(str(WITHHELD), [])
        if self._cache_bytes > MAX_CACHE_BYTES:
            # Each flush reads its strings in the same order, so dropping the oldest would miss every time.
            self._cache = dict(list(self._cache.items())[1::2])
            self._cache_bytes = sum(kept.estimated_bytes() for kept in self._cache.values())
        self._cache[text, hint] = reading
        self._cache_bytes += reading.estimated_bytes()
        return reading

    def _learn(self, text: str, hint: str) -> _Reading:
        # A password that happens to be JSON is still a password.
        if hint != "SECRET" and (literals := json_literals(text, hint)):
            readings = (
                (
                    literal,
                    (self._read_number if literal.is_number else self._read)(literal.text, literal.hint),
                )
                for literal in literals
            )
            return _Reading(text, [], [(literal, reading) for literal, reading in readings if reading])
        spans = detect(text)
        if kind := kind_of(text, hint):
            spans.insert(0, Span(len(text) - len(text.lstrip()), len(text.rstrip()), kind))
        for start, end, kind in spans:
            self._vault.learn(text[start:end], kind)
        return _Reading(text, spans)

    def _redact(self, reading: _Reading) -> str:
        if reading.revision != self._vault.revision:
            reading.redacted = _splice(reading.text, self._replacements(reading))
            reading.revision = self._vault.revision
        return reading.redacted

    def _replacements(self, reading: _Reading) -> Iterator[tuple[int, int, str]]:
        for literal, inner in reading.literals or ():
            redacted = self._redact(inner)
            if redacted != (inner.text if literal.is_number else literal.text):
                yield literal.start, literal.end, json.dumps(redacted, ensure_ascii=False)
        if reading.literals is None:
            for start, end, kind in merge([*reading.spans, *self._vault.find(reading.text)]):
                yield start, end, self._vault.token(reading.text[start:end], kind)

    def _write(self, tree: Plain, readings: Iterator[_Reading | None]) -> JsonValue:
        """Takes one reading for each key and scalar, in the order of `leaves`."""
        if isinstance(tree, list):
            return [self._write(item, readings) for item in tree]
        if isinstance(tree, tuple):
            return _keep_every_key(
                [(str(self._write(key, readings)), self._write(item, readings)) for key, item in tree]
            )
        if (reading := next(readings)) is None:
            return str(tree) if isinstance(tree, Marker) else tree
        redacted = self._redact(reading)
        is_harmless_number = not isinstance(tree, str) and "<" not in redacted
        return tree if is_harmless_number else redacted


def _splice(text: str, replacements: Iterable[tuple[int, int, str]]) -> str:
    pieces, position = [], 0
    for start, end, replacement in replacements:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def _keep_every_key(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    written: dict[str, JsonValue] = {}
    repeats: Counter[str] = Counter()
    for key, item in pairs:
        unique = key
        while unique in written:
            repeats[key] += 1
            unique = f"{key} #{repeats[key] + 1}"
        written[unique] = item
    return written
