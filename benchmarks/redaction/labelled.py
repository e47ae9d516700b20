"""Read and score the labelled texts in `prose/`. They are model-written and model-labelled."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hibernate.redact.redactor import Redactor

FOLDER = Path(__file__).with_name("prose")
LANGUAGES = ("es", "fr", "de", "pt", "it", "nl", "pl", "zh", "ja")

Detector = Callable[[str], Iterable[Sequence[Any]]]

_MARK = re.compile(r"\[\[([A-Z_]+)\|(.*?)\]\]", re.DOTALL)


class Labelled(NamedTuple):
    text: str
    spans: list[tuple[int, int, str]]


class Score(NamedTuple):
    """Percentages. An identifier is covered only if every letter and digit of it is."""

    covered: float
    other_masked: float


def load(part: str, name: str) -> list[Labelled]:
    lines = (FOLDER / part / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [parse(line.replace("\\n", "\n")) for line in lines if line]


def parse(marked: str) -> Labelled:
    """Read a text whose identifiers are written as `[[NAME|Ada King]]`."""
    spans, removed = [], 0
    for mark in _MARK.finditer(marked):
        spans.append((start := mark.start() - removed, start + len(mark[2]), mark[1]))
        removed += len(mark[0]) - len(mark[2])
    return Labelled(_MARK.sub(r"\2", marked), spans)


def score(texts: Iterable[Labelled], detector: Detector) -> Score:
    identifiers = covered = other = masked = 0
    for text, spans in texts:
        found, labelled = _characters(text, detector(text)), _characters(text, spans)
        identifiers += len(spans)
        covered += sum(_characters(text, [span]) <= found for span in spans)
        other += sum(map(str.isalnum, text)) - len(labelled)
        masked += len(found - labelled)
    return Score(100 * covered / max(identifiers, 1), 100 * masked / other)


def in_record(text: str) -> list[tuple[int, int, str]]:
    """Return the ranges that a record hides or withholds."""
    return Redactor().replacements(text)


def _characters(text: str, spans: Iterable[Sequence[Any]]) -> set[int]:
    return {place for span in spans for place in range(span[0], span[1]) if text[place].isalnum()}
