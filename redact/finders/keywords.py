"""Look for every cue phrase in one pass, then read what follows each."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from ahocorasick_rs import AhoCorasick, Implementation

from hibernate.redact.finders import cues, name_cues, secrets
from hibernate.redact.spans import Span

_Reader = Callable[[str, int], Span | None]


def find(view: str) -> list[Span]:
    searcher, phrases = _phrases()
    spans: list[Span] = []
    may_hold_key = False
    for index, start, end in searcher.find_matches_as_indexes(view.lower(), overlapping=True):
        exact, readers = phrases[index]
        if exact and not view.startswith(exact, start):
            continue
        if view[start - 1 : start].isalnum() and view[start] != "@":
            continue
        if not readers:
            may_hold_key = True
        elif not view[end : end + 1].isalnum():
            for read in readers:
                if span := read(view, end):
                    spans.append(span)
    return secrets.RULES.find(view) + spans if may_hold_key else spans


@cache
def _phrases() -> tuple[AhoCorasick, list[tuple[str, list[_Reader]]]]:
    """For each phrase: its spelling if the case matters, and its readers."""
    readers: dict[str, list[_Reader]] = defaultdict(list, {sign: [] for sign in secrets.SIGNS})
    for cue in cues.CUES:
        for phrase in cue.phrases:
            readers[phrase].append(cue.find)
    for phrase in name_cues.PHRASES:
        readers[phrase].append(name_cues.find_after)
    searcher = AhoCorasick([phrase.lower() for phrase in readers], implementation=Implementation.DFA)
    return searcher, [("" if phrase.islower() else phrase, read) for phrase, read in readers.items()]
