"""Look for every cue phrase, and every sign of another language, in one pass. Read what follows each cue."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from hibernate.redact.finders import account_names, cues, name_cues, numbered, secrets, spoken_emails, streets
from hibernate.redact.languages.lexicons import index
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.spans import Guess, Span

MAX_LISTED = 8

_Reader = Callable[[str, int], Span | None]

# Lower case, with a space for all but letters and digits, so that the automaton matches whole words only.
_WORDS_ONLY = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in bytes(range(256)).lower())
_LISTED_KINDS = ("GOV_ID", "ACCOUNT", "SSN")
_NEXT_IN_LIST = lazy_ascii(r"['\"]?(?:,? (?:and|or) |, )['\"]?([A-Z-]*+\d[A-Z\d-]{4,}[A-Z\d])(?![\w.]?\w)")
_DIGIT_NEARBY = lazy_ascii(r"[^0-9\0]{0,80}+[0-9]")
_OTHER_READERS: tuple[tuple[tuple[str, ...], _Reader], ...] = (
    (name_cues.PHRASES, name_cues.find_after),
    (numbered.PHRASES, numbered.find_after),
    (account_names.PHRASES, account_names.find_after),
    (spoken_emails.ENDINGS, spoken_emails.find_before),
    (streets.CORNERS, streets.find_corner),
    (streets.HOMES, streets.find_home),
)


class _Phrase(NamedTuple):
    text: str
    readers: list[_Reader]  # The prefix of a secret key has none.
    needs_digit: bool


def find(view: str, has_digit: bool) -> tuple[list[Span], set[bytes]]:
    """Return the values that follow cues and any secret keys, and the words that the languages index."""
    searcher, phrases = _phrases()
    spans: list[Span] = []
    signs = set[bytes]()
    may_hold_key, padded = "@" in view or "=" in view, _padded(view)
    for number, start, stop in searcher.find_matches_as_indexes(padded, True):  # overlapping
        if number >= len(phrases):
            signs.add(padded[start + 1 : stop - 1])
            continue
        phrase, readers, needs_digit = phrases[number]
        end = start + len(phrase)
        if needs_digit and not has_digit:
            continue
        if (written := view[start:end]) != phrase and written.lower() != phrase:
            continue
        if needs_digit and not _DIGIT_NEARBY.match(view, end):
            continue
        may_hold_key = may_hold_key or not readers
        for read in readers:
            if span := read(view, end):
                spans.append(span)
                if span.kind in _LISTED_KINDS:
                    spans += _listed_after(view, span)
    return secrets.RULES.find(view) + spans if may_hold_key else spans, signs


def _listed_after(view: str, span: Span) -> Iterator[Span]:
    """Yield the codes that follow one in a list, if they are about as long."""
    end = span.end
    for _ in range(MAX_LISTED):
        code = _NEXT_IN_LIST.match(view, end, end + cues.MAX_REACH)
        if not code or abs(len(code[1]) - (span.end - span.start)) > 1:
            return
        yield Span(*code.span(1), Guess(span.kind))
        end = code.end()


def _padded(view: str) -> bytes:
    return f" {view} ".encode().translate(_WORDS_ONLY)


@cache
def _phrases() -> tuple[BytesAhoCorasick, list[_Phrase]]:
    """Return one automaton for all the phrases and then the signs, and the phrases in its order."""
    readers: dict[tuple[str, bool], list[_Reader]] = defaultdict(list)
    readers |= {(prefix, False): [] for prefix in secrets.PREFIXES}
    for cue in cues.CUES:
        for phrase in cue.phrases:
            readers[phrase, cue.has_digit].append(cue.find)
    for some, read in _OTHER_READERS:
        for phrase in some:
            readers[phrase, False].append(read)
    phrases = [_Phrase(text, read, needs_digit) for (text, needs_digit), read in readers.items()]
    # A prefix runs on into its key, and a phrase that ends in a mark has its boundary already.
    patterns = [
        _padded(text) if read and text[-1].isalnum() else _padded(text)[:-1] for text, read, _ in phrases
    ]
    patterns += (b" %b " % sign for sign in index().every)
    return BytesAhoCorasick(patterns, implementation=Implementation.ContiguousNFA), phrases
