"""Read a text once, to learn its personal values. Replace them later, when all that is known can help."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from hibernate.redact.answers import ASKED, after_uncovered, find_in_answer, note_uncovered, with_question
from hibernate.redact.characters import without_surrogates
from hibernate.redact.detection import detect
from hibernate.redact.embedded import Literal, json_literals
from hibernate.redact.encodings import decoded, find_in_each_spelling, is_encoded
from hibernate.redact.field_names import CERTAIN, MEASURE
from hibernate.redact.field_values import kind_of
from hibernate.redact.fields import UNCOVERED, Marks, leaves_in_fields, split_hint, uncovered_hint
from hibernate.redact.json_text import HARMLESS
from hibernate.redact.languages.coverage import uncovered
from hibernate.redact.languages.field_words import is_field_name
from hibernate.redact.rules import DetectorFailed, Rules, searches_text
from hibernate.redact.saved_readings import SavedReadings, key_of
from hibernate.redact.seals import OPENING, marker
from hibernate.redact.spans import Span, merge, stripped
from hibernate.redact.spelling import not_json_marker, spelling_marker
from hibernate.redact.tokens import escape, token_ranges
from hibernate.redact.trees import EnumName, Marker, Plain
from hibernate.redact.vault import Vault
from hibernate.redact.withholding import (
    Change,
    FieldMarks,
    is_long_number,
    whole,
    withhold,
    without_guesses,
    without_ranges,
)

MAX_CACHE_BYTES = 32_000_000
ENTRY_BYTES = 300

_COLON = re.compile(r"\s*:")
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
    language: str = ""  # That of the last part of it which is not covered, if any.
    withheld: list[Span] | None = None  # The ranges that are withheld, each with its language.
    tokens: list[Change] | None = None  # If any is withheld, those with which `replaced` was made.

    def estimated_bytes(self) -> int:
        return 2 * len(self.text) + ENTRY_BYTES * (1 + len(self.spans) + len(self.literals or ()))


class Reader:
    """Finds personal values and replaces them with a vault's tokens. One thread may use it at a time.

    Unless it is `for_record`, it changes nothing in a text but the values themselves. If it
    `withholds`, text that is not covered gives way to markers, and if it `seals`, they hold that text.
    """

    def __init__(
        self, rules: Rules, vault: Vault, *, for_record: bool, withholds: bool = False, seals: bool = False
    ) -> None:
        self._rules, self._vault, self._for_record = rules, vault, for_record
        self._withholds, self._seals = withholds, seals
        self._between: Callable[[str], str] = escape if for_record else str
        self._run_detectors: Callable[[str], Iterable[Span]] = rules.run_detectors
        self.marks: Marks = FieldMarks(rules).of if withholds else rules.kind_of_field
        self._cache: dict[tuple[str, str], Reading] = {}
        self._earlier_cache: dict[tuple[str, str], Reading] = {}
        self._cache_bytes = 0
        self._is_built_in = not searches_text(rules)
        self.failures: set[str] = set()
        self.saved: SavedReadings | None = None  # Texts as the vault's first revision redacted them.

    def age_cache(self) -> None:
        """Begin a new pass. Readings that are not used again before `drop_old_cache` are then dropped."""
        self._earlier_cache, self._cache, self._cache_bytes = self._cache, {}, 0

    def drop_old_cache(self) -> None:
        self._earlier_cache = {}

    def read_tree(self, tree: Plain) -> list[tuple[Plain, Reading | None]]:
        """Return each key and scalar with its reading, in the order of `leaves`."""
        questions: dict[str, str] = {}
        found = leaves_in_fields(tree, "", "", self.marks)
        return [(leaf, self.read_in_field(leaf, hint, field, questions)) for leaf, hint, field in found]

    def read_in_field(
        self, leaf: Plain, hint: str, field: str | None, questions: dict[str, str]
    ) -> Reading | None:
        """Return the reading of the next leaf of a tree, after which `questions` were open."""
        if type(leaf) is not str:
            if questions and type(leaf) is int and field is not None:
                hint = after_uncovered(str(leaf), hint, field, questions)
            return self.read_leaf(leaf, hint)
        if field is None:
            return self.read(leaf, hint)
        reading = self.read(leaf, with_question(leaf, hint, field, questions))
        if reading.language:
            note_uncovered(reading.language, field, questions)
        return reading

    def keep(self, readings: Mapping[tuple[str, str], Reading]) -> None:
        """Count these readings, by text and hint, as used in this pass."""
        self._cache.update(readings)

    def read_leaf(self, leaf: Plain, hint: str) -> Reading | None:
        """Return the reading of a key or scalar, or None if it cannot be personal."""
        if isinstance(leaf, bool | EnumName):
            hint = hint and split_hint(hint)[1]
            return self.read(str(leaf), hint) if hint.startswith(CERTAIN) else None
        if leaf is None or isinstance(leaf, Marker):
            return None
        return self.read(leaf, hint) if isinstance(leaf, str) else self._read_number(str(leaf), hint)

    def _read_number(self, number: str, hint: str) -> Reading | None:
        number = number.removesuffix(".0")
        if hint and hint[0] == UNCOVERED:
            own = split_hint(hint)[1]
            hint = hint if own != MEASURE and is_long_number(number) else own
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
        if not self.saved:
            return None
        key = key_of(text := without_surrogates(text), hint)
        if (replaced := self.saved.texts.get(key)) is None:
            return None
        revision, language = self._vault.first_revision, self.saved.languages.get(key, "")
        return Reading(text, hint, [], None, "", True, replaced or text, revision, True, language)

    def _learn(self, text: str, hint: str) -> Reading:
        if not hint and self._is_built_in and HARMLESS.fullmatch(text):
            return Reading(text, hint, [])  # Most of a record's strings are like this.
        searched = without_surrogates(text)
        reading = Reading(searched if self._for_record else text, hint, [])
        language, hint = split_hint(hint) if hint else ("", "")
        question, hint = (hint[1:], "") if hint.startswith(ASKED) else ("", hint)
        try:
            # A password that happens to be JSON is still a password.
            is_opaque = hint == "SECRET" or hint.startswith(CERTAIN)
            if not is_opaque and (literals := json_literals(reading.text, hint, self.marks)):
                return self._learn_json(reading, literals, language)
            if self._withholds and ((ranges := self._uncovered(searched)) or language):
                reading.language = ranges[-1].kind if ranges else ""
                reading.withheld = self._withheld(searched, whole(searched, language) if language else ranges)
            reading.spans.extend(self._find(searched, hint, question, reading.withheld))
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

    def _learn_json(self, reading: Reading, literals: list[Literal], language: str) -> Reading:
        reading.literals = []
        for literal in literals:
            is_described = language and not _COLON.match(reading.text, literal.end)
            hint = uncovered_hint(language, literal.hint) if is_described else literal.hint
            if inner := (self._read_number if literal.is_number else self.read)(literal.text, hint):
                reading.literals.append((literal, inner))
                reading.is_whole &= inner.is_whole
        return reading

    _uncovered = staticmethod(uncovered)

    def _withheld(self, text: str, ranges: list[Span]) -> list[Span]:
        """Return the parts of these ranges that are to be withheld."""
        return without_ranges(text, list(ranges), self._rules.allowed_ranges(text))

    def _find(self, text: str, hint: str, question: str, withheld: list[Span] | None) -> Iterator[Span]:
        """Yield the spans from every source, the surest first, since the first of two names the token."""
        if kind := hint and (kind_of(text, hint) or kind_of(decoded(text, is_form=True), hint)):
            yield stripped(text, kind)
        yield from self._rules.match_patterns(text)
        try:
            yield from self._run_detectors(text)
        finally:  # What is known in spite of a failure is still dropped, and indexed.
            spans = [*find_in_answer(question, text), *detect(text)] if question else detect(text)
            if spans == [(0, len(text), "NAME")] and " " not in text and not hint and is_field_name(text):
                spans = []  # Some names of fields, such as "Ort", are surnames too.
            yield from without_guesses(spans, withheld) if withheld else spans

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
            if reading.withheld:
                self._replace_withheld(reading)
            elif reading.literals is None:
                tokens = self._tokens(reading)
                reading.replaced = (
                    splice(reading.text, tokens, self._between) if tokens else self._between(reading.text)
                )
            else:
                reading.replaced = splice(reading.text, self._changed_literals(reading))
        return reading.replaced

    def replacements(self, reading: Reading, only_tokens: bool = False) -> list[tuple[int, int, str]]:
        """Return the ranges that `replace` changes, in order, each with what takes its place."""
        if reading.failure:
            return [(0, len(reading.text), f"<withheld: {reading.failure}>")]
        if reading.literals is not None:
            return list(self._changed_literals(reading))
        tokens = self._tokens(reading)
        if only_tokens or not reading.withheld:
            return tokens
        return list(withhold(reading.text, tokens, reading.withheld, self._hide))

    def _replace_withheld(self, reading: Reading) -> None:
        if (tokens := self._tokens(reading)) == reading.tokens:
            return  # Most of what the vault learns changes nothing here, and sealing takes time.
        changes = withhold(reading.text, tokens, reading.withheld or [], self._hide)
        reading.tokens, reading.replaced = tokens, splice(reading.text, changes, self._between)
        if self._seals and json_literals(reading.replaced, ""):
            reading.replaced += not_json_marker(self._vault.key)

    def _hide(self, language: str, text: str, tokens: list[Change]) -> str:
        """Return a text's marker. It holds the text with its tokens, so that a secret can stay hidden."""
        if not self._seals:
            return marker(language, "", None)
        return marker(language, splice(text, tokens, self._between), self._vault.key)

    def _replace_saved(self, reading: Reading) -> str:
        """Read a text again only if it holds a value that has been learned since it was redacted."""
        if any(self._vault.may_find_more(text, reading.revision) for text in _layers(reading.text)):
            again = self._learn(reading.text, reading.hint)
            if not again.is_whole:
                return self.replace(again)
            reading.spans, reading.literals, reading.is_saved = again.spans, again.literals, False
            reading.withheld = again.withheld
            return self.replace(reading)
        reading.revision = self._vault.revision
        return reading.replaced

    def _changed_literals(self, reading: Reading) -> Iterator[tuple[int, int, str]]:
        for literal, inner in reading.literals or ():
            is_current = inner.revision == self._vault.revision and not inner.failure
            replaced = inner.replaced if is_current else self.replace(inner)
            if replaced != (inner.text if literal.is_number else literal.text):
                if self._seals and OPENING in replaced:
                    written = reading.text[literal.start : literal.end]
                    replaced += spelling_marker(written, inner.text, self._vault.key)
                yield literal.start, literal.end, json.dumps(replaced, ensure_ascii=False)

    def _tokens(self, reading: Reading) -> list[Change]:
        text, find = without_surrogates(reading.text), self._vault.find
        known = find_in_each_spelling(text, find) if is_encoded(text) else find(text)
        if not (known or reading.spans):
            return []
        spans = merge([*reading.spans, *self._hideable(text, known)])
        return [(start, end, self._vault.token(text[start:end], kind)) for start, end, kind in spans]


def _layers(text: str) -> Iterator[str]:
    """Yield a text and, if it is JSON with escapes, each text inside it, with their decodings."""
    yield text
    if is_encoded(text):
        yield from (decoded(text), decoded(text, is_form=True))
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
