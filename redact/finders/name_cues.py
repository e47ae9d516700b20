"""Names after a title or after "my name is", whatever the lexicon says of their words."""

import re
from collections.abc import Iterator

from hibernate.redact.finders.names import BETWEEN, REST_OF_WORD
from hibernate.redact.searching import Finder, rule
from hibernate.redact.spans import Span
from hibernate.redact.words import class_of

_TITLES = "Mr|Mrs|Ms|Mx|Miss|Dr|Prof|Professor|Rev|Sgt|Capt|Mme|Herr|Frau"
_CUE = (
    r"\b(?:(?:[Mm]y|[Hh]is|[Hh]er|[Tt]heir|[Ff]irst|[Ll]ast|[Ff]ull|family|middle|maiden|given) name"
    rf"(?: is|'s| was|\?)|your name\?|[Ss]urname is|(?:{_TITLES})\.?|(?:mrs?|dr|ms)\.) "
)
_WORD = rf"[A-Z](?:{REST_OF_WORD}|[A-Z]{{1,24}})\b"
_NAME = re.compile(rf"(?:[A-Z]\. ?){{0,3}}{_WORD}(?:{BETWEEN}{_WORD}){{0,3}}")
_LOWER_CASE_NAME = re.compile(r"([a-z]{2,24})(?: ([a-z]{2,24}))?\b")
_CUES = re.compile(_CUE)
_TITLE = re.compile(_TITLES)
_DRIVE = re.compile(r"\d \w+ (?:\w+ )?Dr\.? \Z")


def _after_cues(text: str, view: str) -> Iterator[Span]:
    for cue in _CUES.finditer(view):
        start = cue.end()
        if name := _NAME.match(view, start):
            if not (_TITLE.fullmatch(name[0]) or _DRIVE.search(view, max(0, start - 40), start)):
                yield Span(start, name.end(), "NAME")
        elif (name := _LOWER_CASE_NAME.match(view, start)) and _may_be_name(name[1]):
            yield Span(start, name.end(2 if name[2] and _may_be_name(name[2]) else 1), "NAME")


def _may_be_name(word: str) -> bool:
    return class_of(word) not in "wr"


FINDERS = (
    Finder(_CUE, _after_cues),
    rule("NAME", r"(?m)(?:^|[:,;] )\"?([A-Z][a-z'-]+(?:,? [A-Z][A-Za-z'.-]*){1,2})\"? <[\w.+-]+@"),
)
