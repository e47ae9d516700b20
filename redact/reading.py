"""Read a text once, to learn its personal values. Replace them later, when all that is known can help."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from hibernate.redact.answers import ASKED, find_in_answer, with_question
from hibernate.redact.characters import without_surrogates
from hibernate.redact.detection import detect
from hibernate.redact.embedded import Literal, json_literals
from hibernate.redact.field_names import CERTAIN, MEASURE
from hibernate.redact.field_values import kind_of
from hibernate.redact.fields import leaves_in_fields
from hibernate.redact.plain import EnumName, Marker, Plain
from hibernate.redact.rules import DetectorFailed, Rules
from hibernate.redact.saved_readings import key_of
from hibernate.redact.spans import Span, merge
from hibernate.redact.tokens import escape, token_ranges
from hibernate.redact.vault import Vault

MAX_CACHE_BYTES = 32_000_000
ENTRY_BYTES = 300

_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")


@dataclass(slots=True)
class Reading:
    """The spans that were found in one text or, if it is JSON, the readings of its literals."""

    text: str
    hint: str
    spans: list[Span]
    literals: list[tuple[Literal, "Reading"]] | None = None
    failure: str = ""  # Why detection failed, in which case some spans may be missing.
    is_whole: bool = True  # Neither it nor any literal has a failure.
    replaced: str = ""
    revision: int = -1  # The vault's revision when `replaced` was made.
    is_saved: bool = False  # It is from an earlier wake, and has `replaced` but no spans.

    def estimated_bytes(self) -> int:
        return 2 * len(self.text) + ENTRY_BYTES * (1 + len(self.spans) + len(self.literals or ()))


class Reader:
    """Finds personal values and replaces them with a vault's tokens. One thread may use it at a time.

    Unless it is `for_record`, it changes nothing in a text but the values themselves.
    """

    def __init__(self, rules: Rules, vault: Vault, *, for_record: bool) -> None:
        self._rules, self._vault, self._for_record = rules, vault, for_record
        self._cache: dict[tuple[str, str], Reading] = {}
        self._earlier_cache: dict[tuple[str, str], Reading] = {}
        self._cache_bytes = 0
        self.failures: set[str] = set()
        self.saved: Mapping[str, str] = {}  # Texts as the vault's first revision redacted them.

    def age_cache(self) -> None:
        """Begin a new pass. Readings that are not used again before `drop_old_cache` are then dropped."""
        self._earlier_cache, self._cache, self._cache_bytes = self._cache, {}, 0

    def drop_old_cache(self) -> None:
        self._earlier_cache = {}

    def read_tree(self, tree: Plain) -> list[tuple[Plain, Reading | None]]:
        """Return each key and scalar with its reading, in the order of `leaves`."""
        questions: dict[str, str] = {}
        found = leaves_in_fields(tree, "", "", self._rules.kind_of_field)
        return [(leaf, self.read_in_field(leaf, hint, field, questions)) for leaf, hint, field in found]

    def read_in_field(
        self, leaf: Plain, hint: str, field: str | None, questions: dict[str, str]
    ) -> Reading | None:
        """Return the reading of the next leaf of a tree, after which `questions` were open."""
        if type(leaf) is not str:
            return self.read_leaf(leaf, hint)
        return self.read(leaf, hint if field is None else with_question(leaf, hint, field, questions))

    def keep(self, readings: Mapping[tuple[str, str], Reading]) -> None:
        """Count these readings, by text and hint, as used in this pass."""
        self._cache.update(readings)

    def read_leaf(self, leaf: Plain, hint: str) -> Reading | None:
        """Return the reading of a key or scalar, or None if it cannot be personal."""
        if isinstance(leaf, bool | EnumName):
            return self.read(str(leaf), hint) if hint.startswith(CERTAIN) else None
        if leaf is None or isinstance(leaf, Marker):
            return None
        return self.read(leaf, hint) if isinstance(leaf, str) else self._read_number(str(leaf), hint)

    def _read_number(self, number: str, hint: str) -> Reading | None:
        number = number.removesuffix(".0")
        may_be_personal = hint != MEASURE and (hint or (number.isdigit() and len(number) > 3))
        return self.read(number, hint) if may_be_personal else None

    def read(self, text: str, hint: str) -> Reading:
        """Return the reading of a text, and teach the vault its values."""
        if reading := self._cache.get((text, hint)):
            return reading
        reading = self._earlier_cache.get((text, hint)) or self._saved(text, hint) or self._learn(text, hint)
        if not reading.is_whole:  # The next flush tries again.
            return reading
        if self._cache_bytes > MAX_CACHE_BYTES:
            # Each flush reads its strings in the same order, so dropping the oldest would miss every time.
            self._cache = dict(list(self._cache.items())[1::2])
            self._cache_bytes = sum(kept.estimated_bytes() for kept in self._cache.values())
        self._cache[text, hint] = reading
        self._cache_bytes += reading.estimated_bytes()
        return reading

    def _saved(self, text: str, hint: str) -> Reading | None:
        if (
            not self.saved
            or (replaced := self.saved.get(key_of(text := without_surrogates(text), hint))) is None
        ):
            return None
        return Reading(text, hint, [], None, "", True, replaced or text, self._vault.first_revision, True)

    def _learn(self, text: str, hint: str) -> Reading:
        searched = without_surrogates(text)
        reading = Reading(searched if self._for_record else text, hint, [])
        question, hint = (hint[1:], "") if hint.startswith(ASKED) else ("", hint)
        try:
            # A password that happens to be JSON is still a password.
            is_opaque = hint == "SECRET" or hint.startswith(CERTAIN)
            if not is_opaque and (literals := json_literals(reading.text, hint, self._rules.kind_of_field)):
                return self._learn_json(reading, literals)
            reading.spans.extend(self._find(searched, hint, question))
        except Exception as error:
            is_explained = isinstance(error, DetectorFailed)
            reading.failure = str(error) if is_explained else f"detection raised {type(error).__name__}"
            reading.is_whole = False
            self.failures.add(reading.failure)
        if reading.spans:
            is_certain = hint.startswith(CERTAIN)
            spans = self._hideable(
                searched, self._vault.choose(searched, reading.spans, is_certain), is_certain=is_certain
            )
            reading.spans = list(_line_by_line(searched, spans))
            for start, end, kind in reading.spans:
                self._vault.learn(searched[start:end], kind)
        return reading

    def _learn_json(self, reading: Reading, literals: list[Literal]) -> Reading:
        reading.literals = []
        for literal in literals:
            if inner := (self._read_number if literal.is_number else self.read)(literal.text, literal.hint):
                reading.literals.append((literal, inner))
                reading.is_whole &= inner.is_whole
        return reading

    def _find(self, text: str, hint: str, question: str) -> Iterator[Span]:
        """Yield the spans from every source, the surest first, since the first of two names the token."""
        if kind := kind_of(text, hint):
            yield Span(len(text) - len(text.lstrip()), len(text.rstrip()), kind)
        yield from self._rules.match_patterns(text)
        try:
            yield from self._rules.run_detectors(text)
        finally:  # What is known in spite of a failure is still dropped, and indexed.
            if question:
                yield from find_in_answer(question, text)
            yield from detect(text)

    def _hideable(self, text: str, spans: list[Span], *, is_certain: bool = False) -> list[Span]:
        """Return the spans that are not inside an allowed value or a token.

        A span that overlaps part of a token is extended over all of it.
        """
        if spans and not is_certain and (allowed := self._rules.allowed_ranges(text)):
            starts, reach = (
                [start for start, _ in allowed],
                [0, *accumulate((end for _, end in allowed), max)],
            )
            spans = [span for span in spans if span.end > reach[bisect_right(starts, span.start)]]
        if not (spans and (tokens := token_ranges(text, only_dropped=is_certain))):
            return spans
        starts, kept = [start for start, _ in tokens], []
        for start, end, kind in spans:
            first, last = (tokens[max(bisect_right(starts, place) - 1, 0)] for place in (start, end - 1))
            if not first[0] <= start < end <= first[1]:
                start = first[0] if first[0] < start < first[1] else start
                kept.append(Span(start, last[1] if last[0] < end < last[1] else end, kind))
        return kept

    def replace(self, reading: Reading) -> str:
        """Return a text with tokens for its own personal values, and for any others that the vault knows."""
        if reading.failure and self._for_record:
            return f"<withheld: {reading.failure}>"
        if reading.revision != self._vault.revision:
            if reading.is_saved:
                return self._replace_saved(reading)
            reading.revision = self._vault.revision
            if reading.literals is None:
                between = escape if self._for_record else str
                reading.replaced = splice(reading.text, self._tokens(reading), between)
            else:
                reading.replaced = splice(reading.text, self._changed_literals(reading))
        return reading.replaced

    def replacements(self, reading: Reading) -> list[tuple[int, int, str]]:
        """Return the ranges that `replace` changes, in order, each with what takes its place."""
        if reading.failure:
            return [(0, len(reading.text), f"<withheld: {reading.failure}>")]
        return list(self._tokens(reading) if reading.literals is None else self._changed_literals(reading))

    def _replace_saved(self, reading: Reading) -> str:
        """Read a text again only if it holds a value that has been learned since it was redacted."""
        if any(self._vault.may_find_more(text, reading.revision) for text in _layers(reading.text)):
            again = self._learn(reading.text, reading.hint)
            if not again.is_whole:
                return self.replace(again)
            reading.spans, reading.literals, reading.is_saved = again.spans, again.literals, False
            return self.replace(reading)
        reading.revision = self._vault.revision
        return reading.replaced

    def _changed_literals(self, reading: Reading) -> Iterator[tuple[int, int, str]]:
        for literal, inner in reading.literals or ():
            replaced = self.replace(inner)
            if replaced != (inner.text if literal.is_number else literal.text):
                yield literal.start, literal.end, json.dumps(replaced, ensure_ascii=False)

    def _tokens(self, reading: Reading) -> Iterator[tuple[int, int, str]]:
        text = without_surrogates(reading.text)
        known = self._hideable(text, list(self._vault.find(text)))
        for start, end, kind in merge([*reading.spans, *known]) if reading.spans or known else ():
            yield start, end, self._vault.token(text[start:end], kind)


def _layers(text: str) -> Iterator[str]:
    """Yield a text and, if it is JSON with escapes, each text inside it."""
    yield text
    if "\\" in text:
        for literal in json_literals(text, "") or ():
            yield from _layers(without_surrogates(literal.text))


def _line_by_line(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    """Split spans at line breaks, so that each line gets a token and the breaks stay."""
    for span in spans:
        if text.find("\n", span.start, span.end) < 0 and text.find("\r", span.start, span.end) < 0:
            yield span
        else:
            yield from (Span(*line.span(), span.kind) for line in _LINE.finditer(text, span.start, span.end))


def splice(text: str, changes: Iterable[tuple[int, int, str]], between: Callable[[str], str] = str) -> str:
    """Return a text with sorted ranges replaced, and with `between` applied to the rest."""
    pieces, position = [], 0
    for start, end, replacement in changes:
        pieces += [between(text[position:start]), replacement]
        position = end
    return "".join([*pieces, between(text[position:])])
