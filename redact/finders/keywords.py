"""Look for every cue phrase in one pass, then read what follows each."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, Implementation

from hibernate.redact.finders import cues, name_cues, secrets
from hibernate.redact.searching import compiled
from hibernate.redact.spans import Span

_Reader = Callable[[str, int], Span | None]

# Lower case, with a space for all but letters and digits, so that the automaton matches whole words only.
_WORDS_ONLY = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in bytes(range(256)).lower())


def find(view: str) -> list[Span]:
    searcher, phrases = _phrases()
    spans: list[Span] = []
    may_hold_key = "@" in view
    for index, start, _ in searcher.find_matches_as_indexes(_padded(view), overlapping=True):
        phrase, readers = phrases[index]
        end = start + len(phrase)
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
def _phrases() -> tuple[BytesAhoCorasick, list[tuple[str, list[_Reader]]]]:
    readers: dict[str, list[_Reader]] = defaultdict(list, {prefix: [] for prefix in secrets.PREFIXES})
    for cue in cues.CUES:
        compiled(cue.pattern)
        for phrase in cue.phrases:
            readers[phrase].append(cue.find)
    for phrase in name_cues.PHRASES:
        readers[phrase].append(name_cues.find_after)
    # A prefix runs on into its key, and a phrase that ends in a mark has its boundary already.
    patterns = [
        _padded(phrase) if read and phrase[-1].isalnum() else _padded(phrase)[:-1]
        for phrase, read in readers.items()
    ]
    return BytesAhoCorasick(patterns, implementation=Implementation.DFA), list(readers.items())
