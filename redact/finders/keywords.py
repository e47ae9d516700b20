"""Look for every cue phrase in one pass, then read what follows each."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from hibernate.redact.finders import cues, name_cues, secrets
from hibernate.redact.searching import compiled
from hibernate.redact.spans import Span

_Reader = Callable[[str, int], Span | None]

# Lower case, with a space for all but letters and digits, so that the automaton matches whole words only.
_WORDS_ONLY = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in bytes(range(256)).lower())
_DIGIT_NEARBY = re.compile(r"[^0-9\0]{0,80}+[0-9]")


class _Phrase(NamedTuple):
    text: str
    readers: list[_Reader]  # The prefix of a secret key has none.
    needs_digit: bool


def find(view: str, has_digit: bool) -> list[Span]:
    """Return the values that follow cues, and the secret keys if a prefix of one occurs."""
    searcher, phrases = _phrases()
    spans: list[Span] = []
    may_hold_key = "@" in view
    for index, start, _ in searcher.find_matches_as_indexes(_padded(view), True):  # overlapping
        phrase, readers, needs_digit = phrases[index]
        end = start + len(phrase)
        if needs_digit and not (has_digit and _DIGIT_NEARBY.match(view, end)):
            continue
        if view[start:end] != phrase and view[start:end].lower() != phrase:
            continue
        may_hold_key = may_hold_key or not readers
        for read in readers:
            if span := read(view, end):
                spans.append(span)
    return secrets.RULES.find(view) + spans if may_hold_key else spans


def _padded(view: str) -> bytes:
    return f" {view} ".encode().translate(_WORDS_ONLY)


@cache
def _phrases() -> tuple[BytesAhoCorasick, list[_Phrase]]:
    """Return one automaton for all the phrases, and the phrases in the order of its patterns."""
    readers: dict[tuple[str, bool], list[_Reader]] = defaultdict(list)
    readers |= {(prefix, False): [] for prefix in secrets.PREFIXES}
    for cue in cues.CUES:
        compiled(cue.pattern)
        for phrase in cue.phrases:
            readers[phrase, cue.has_digit].append(cue.find)
    for phrase in name_cues.PHRASES:
        readers[phrase, False].append(name_cues.find_after)
    phrases = [_Phrase(text, read, needs_digit) for (text, needs_digit), read in readers.items()]
    # A prefix runs on into its key, and a phrase that ends in a mark has its boundary already.
    patterns = [
        _padded(text) if read and text[-1].isalnum() else _padded(text)[:-1] for text, read, _ in phrases
    ]
    return BytesAhoCorasick(patterns, implementation=Implementation.DFA), phrases
