"""Redact what an earlier detector has redacted, so that whatever it missed is not shown."""

import re
import secrets
from collections.abc import Iterator
from typing import Any

from hibernate.redact.languages.coverage import uncovered
from hibernate.redact.reading import Reader, Reading
from hibernate.redact.redactor import keep_every_key
from hibernate.redact.revealing import like, with_texts
from hibernate.redact.rules import Rules
from hibernate.redact.seals import without_seals
from hibernate.redact.spans import Span
from hibernate.redact.trees import TYPE_KEY, EnumName, Marker, Plain
from hibernate.redact.vault import Vault
from hibernate.redact.withholding import without_ranges

# A token, with or without its number, or a marker such as `<withheld: Thai text>` or `<bytes: 12 bytes>`.
_OURS = re.compile(
    r"<(?:~*+[A-Z][A-Z\d_]*+|~*+withheld(?:: [^<>]++)?|[\d,]++ (?:characters|more)|(?:cycle:|repeated) \w++"
    r"|(?:Artifact of )?[\w.]++: [\d,]++ (?:bytes|items|characters|bits))>",
    re.ASCII,
)
_TYPE_NAME = re.compile(r"<[A-Za-z_]\w*+>|<a long signal>|<entries left out: [a-z, ]++>", re.ASCII)
_ENUM_NAME = re.compile(r"[A-Z][a-z]\w*+\.[A-Z][A-Z\d_]*+", re.ASCII)


class Again:
    """Redacts JSON data that is redacted already. Its tokens, markers and structure stay as they are.

    The vault is not at hand, so new tokens are shown without numbers, and cannot be taken for its own.
    """

    def __init__(self, rules: Rules, *, withholds: bool) -> None:
        vault = _PassingVault()
        self._reader, self._numbers = _Rereader(rules, vault, withholds), vault.numbers

    def redact(self, value: Any) -> Any:
        """Return data as it is to be shown."""
        return self.shown(self.comparable(value))

    def comparable(self, value: Any) -> Any:
        """Return data redacted so that different values still differ. Give it to `shown` afterwards."""
        return self._write(value, (reading for _, reading in self._reader.read_tree(_as_tree(value))))

    def shown(self, value: Any) -> Any:
        """Return what `comparable` gave, or a part of it, as it is to be shown."""
        return with_texts(value, lambda text: self._numbers.sub(">", without_seals(text)))

    def _write(self, value: Any, readings: Iterator[Reading | None]) -> Any:
        if isinstance(value, dict):
            write = self._write
            return keep_every_key(
                [(write(key, readings), write(one, readings)) for key, one in value.items()]
            )
        if isinstance(value, list):
            return like(value, [self._write(item, readings) for item in value])
        if (reading := next(readings)) is None:
            return value
        redacted = f"<withheld: {reading.failure}>" if reading.failure else self._reader.replace(reading)
        return redacted if isinstance(value, str) or "<" in redacted else value


class _PassingVault(Vault):
    """A vault that is never saved. Its numbers have a random start, by which they are found again."""

    def __init__(self) -> None:
        super().__init__()
        self._start = 10**15 + secrets.randbelow(10**15)
        self.numbers = re.compile(rf"_{self._start}\d+>")

    def _next_number(self, kind: str) -> int:
        return int(f"{self._start}{super()._next_number(kind)}")


class _Rereader(Reader):
    """A reader that leaves tokens and markers alone."""

    def __init__(self, rules: Rules, vault: Vault, withholds: bool) -> None:
        super().__init__(rules, vault, for_record=False, withholds=withholds, seals=True)
        self._run_detectors = lambda text: ()  # The user's have read this text, and may be slow.

    def _hideable(self, text: str, spans: list[Span], *, is_certain: bool = False) -> list[Span]:
        spans = without_ranges(text, spans, _ours_in(text)) if spans else spans
        return super()._hideable(text, spans, is_certain=is_certain)

    @staticmethod
    def _uncovered(text: str) -> list[Span]:
        return uncovered(_blanked(text))

    def _withheld(self, text: str, ranges: list[Span]) -> list[Span]:
        """Return the ranges that have more than tokens and markers, without those at their ends."""
        blanked, kept = _blanked(text), []
        for start, end, language in super()._withheld(text, ranges):
            if any(map(str.isalnum, piece := blanked[start:end])):
                spaces = len(piece) - len(piece.lstrip())
                kept.append(Span(start + spaces, start + len(piece.rstrip()), language))
        return kept


def _ours_in(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in _OURS.finditer(text)] if "<" in text else []


def _blanked(text: str) -> str:
    return _OURS.sub(lambda found: " " * len(found[0]), text) if "<" in text else text


def _as_tree(value: Any) -> Plain:
    """Return JSON data as the tree from which it was made, as far as its texts tell."""
    if isinstance(value, dict):
        return tuple(
            (TYPE_KEY, Marker(item)) if key == TYPE_KEY and _is_class(item) else (key, _as_tree(item))
            for key, item in value.items()
        )
    if isinstance(value, list):
        return list(map(_as_tree, value))
    if isinstance(value, str):
        if value.startswith("<") and (_OURS.fullmatch(value) or _TYPE_NAME.fullmatch(value)):
            return Marker(value)
        return EnumName(value) if _ENUM_NAME.fullmatch(value) else value
    scalar: Plain = value
    return scalar


def _is_class(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier()
