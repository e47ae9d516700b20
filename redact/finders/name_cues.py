"""Find names after a title or after "my name is", whatever the lexicon says of their words."""

from collections.abc import Iterator

from hibernate.redact.finders.names import BETWEEN, REST_OF_WORD
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.searching import rule
from hibernate.redact.spans import Span
from hibernate.redact.words import class_of

_TITLES = (
    "Mr",
    "Mrs",
    "Ms",
    "Mx",
    "Miss",
    "Dr",
    "Prof",
    "Professor",
    "Rev",
    "Sgt",
    "Capt",
    "Mme",
    "Herr",
    "Frau",
    *("Detective", "Sergeant", "Constable", "Sir", "Dame", "Madame", "Shri", "Smt", "Sheikh", "Rabbi"),
)
_WHOSE = ("my", "his", "her", "their", "first", "last", "full", "family", "middle", "maiden", "given")
PHRASES = (
    *_TITLES,
    *("mr.", "mrs.", "ms.", "dr.", "your name?", "surname is"),
    *(f"{whose} name{verb}" for whose in _WHOSE for verb in (" is", "'s", " was", "?")),
)

_WORD = rf"[A-Z](?:{REST_OF_WORD}|[A-Z]{{1,24}})\b"
_NAME = lazy_ascii(rf"\.? ((?:[A-Z]\. ?){{0,3}}{_WORD}(?:{BETWEEN}{_WORD}){{0,3}})")
_LOWER_CASE_NAME = lazy_ascii(r" ([a-z]{2,24})(?: ([a-z]{2,24}))?\b")
_DRIVE = lazy_ascii(r"\d \w+ (?:\w+ )?Dr\.?\Z")
_MAILBOX = rule("NAME", r"(?m)(?:^|[:,;] )\"?([A-Z][a-z'-]+(?:,? [A-Z][A-Za-z'.-]*){1,2})\"? <[\w.+-]+@")


def find_after(view: str, position: int) -> Span | None:
    """Return the name after one of the `PHRASES` that ends at `position`, or None."""
    if name := _NAME.match(view, position):
        is_drive = view.endswith(("Dr", "Dr."), 0, position) and _DRIVE.search(
            view, max(0, position - 40), position
        )
        return None if is_drive or name[1] in _TITLES else Span(*name.span(1), "NAME")
    if (name := _LOWER_CASE_NAME.match(view, position)) and _may_be_name(name[1]):
        return Span(name.start(1), name.end(2 if name[2] and _may_be_name(name[2]) else 1), "NAME")
    return None


def find_before_emails(view: str) -> Iterator[Span]:
    """Yield the names in mailboxes, as in `Ada King <ada@example.com>`."""
    yield from _MAILBOX.find(view)


def _may_be_name(word: str) -> bool:
    return class_of(word) not in "wr"
