"""Find a value again elsewhere in the same text, where nothing marks it as personal."""

from collections.abc import Iterable, Sequence

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from hibernate.redact.characters import is_in_word, without_surrogates
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Span
from hibernate.redact.vault import is_ambiguous
from hibernate.redact.words import ORDINARY, class_of

MIN_CHARACTERS, MAX_CHARACTERS = 3, 100
MAX_VALUES = 20_000  # This bounds the automaton's memory.
FEW_VALUES = 24  # Up to here, a pass for each value costs less than building an automaton.

_NAME_PART = lazy(r"[^\W\d_]{3,}")
_NUMBER_BEFORE = lazy(r"(\d[.,:/-]|[\da-f]{4}-|[$#\u20ac\u00a3]|line )\Z")
_NUMBER_AFTER = lazy(r"[.,:/-]\d")


def repeats(text: str, values: Iterable[tuple[str, str]], known: Sequence[Span]) -> list[Span]:
    """Return the whole-word occurrences of `values`, and of the parts of names, that `known` lacks."""
    kinds: dict[str, str] = {}
    for value, kind in values:
        if len(kinds) >= MAX_VALUES:
            break
        # Three digits say nothing about the same three digits elsewhere.
        if MIN_CHARACTERS + value.isdigit() <= len(value) <= MAX_CHARACTERS and value not in kinds:
            if kind != "NAME" and value.islower() and value.isalpha() and class_of(value) in "wr":
                continue  # Hiding every "password" would give the password away.
            kinds[value] = kind
            if kind == "NAME" and " " in value:
                for part in _NAME_PART.findall(value):
                    if (part[0].isupper() and class_of(part) != ORDINARY) or (
                        value.islower() and class_of(part) in "gsu"
                    ):
                        kinds.setdefault(part, kind)
    if not (occurrences := _occurrences(text, list(kinds))):
        return []
    starts, ends = {span.start for span in known}, {span.end for span in known}
    return [
        Span(start, start + len(value), kinds[value])
        for start, value in occurrences
        if not (start in starts or start + len(value) in ends) and _is_whole(text, start, value)
    ]


def _occurrences(text: str, values: list[str]) -> list[tuple[int, str]]:
    if len(values) > FEW_VALUES:
        searcher = AhoCorasick(
            list(map(without_surrogates, values)),
            matchkind=MatchKind.LeftmostLongest,
            implementation=Implementation.ContiguousNFA,
        )
        matches = searcher.find_matches_as_indexes(without_surrogates(text))
        return [(start, values[index]) for index, start, _ in matches]
    occurrences = []
    for value in filter(text.__contains__, values):
        start = text.find(value)
        while start >= 0:
            occurrences.append((start, value))
            start = text.find(value, start + len(value))
    return occurrences


def _is_whole(text: str, start: int, value: str) -> bool:
    end = start + len(value)
    if is_in_word(text[end : end + 1]) or is_in_word(text[max(0, start - 1) : start]):
        return False
    if is_ambiguous(value):
        return not (_NUMBER_BEFORE.search(text[max(0, start - 6) : start]) or _NUMBER_AFTER.match(text, end))
    return True
