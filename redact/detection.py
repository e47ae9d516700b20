"""Find the personal values in one text, whether it is prose, JSON or a mixture."""

import re
from collections.abc import Iterator

from hibernate.redact.characters import as_ascii
from hibernate.redact.encodings import find_in_each_spelling, is_encoded
from hibernate.redact.escapes import Unescaped
from hibernate.redact.finders import find_all
from hibernate.redact.json_text import HARMLESS, find_in_json
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.repeats import repeats
from hibernate.redact.spans import Guess, Span, merge

MAX_NESTING = 4  # The most layers of JSON, or of escapes, that are read inside one another.

_LONGEST_HARMLESS = 64
_JSON_OPENING = lazy(r'\s*+[\[{"]')
_TOKEN = lazy(r"<~?[A-Z][A-Z\d_]*_\d+>")
_FIRST_WORD_TO_LAST = lazy(r"\w(?:.*\w)?", re.DOTALL)


def detect(text: str) -> list[Span]:
    """Return the spans of the personal values in `text`, sorted and not overlapping.

    If `text` is JSON, spans lie inside its strings: bare numbers are left to a caller that can quote them.
    """
    if len(text) <= _LONGEST_HARMLESS and HARMLESS.fullmatch(text):
        return []
    spans = _find(text, MAX_NESTING)
    return list(_outside_tokens(text, spans)) if spans and "<" in text else spans


def _find(text: str, nesting: int, decodes: bool = True) -> list[Span]:
    """Return the spans in a text. Without `decodes`, the caller is reading each of its spellings already."""
    if nesting and _JSON_OPENING.match(text):
        spans = find_in_json(text, _find_in_prose, lambda inner: _find(inner, nesting - 1, decodes), decodes)
        if spans is not None:
            return spans
    if nesting and "\\" in text:
        unescaped = Unescaped(text)
        if unescaped.text != text:
            return unescaped.as_written(_find(unescaped.text, nesting - 1, decodes))
    if decodes and is_encoded(text):
        return find_in_each_spelling(text, lambda spelling: _find(spelling, nesting, False))
    if not (spans := _find_in_prose(text)):
        return spans
    spans = merge(spans)
    again = repeats(text, ((text[start:end], kind) for start, end, kind in spans), spans)
    return merge(spans + again) if again else spans


def _find_in_prose(text: str) -> list[Span]:
    view = as_ascii(text)
    if "<" in view:
        view = _TOKEN.sub(lambda token: "\0" * len(token[0]), view)
    spans = find_all(text, view)
    if len(spans) > 1:  # Of two equal spans the first decides the kind, and a guess would never be dropped.
        spans.sort(key=lambda span: isinstance(span.kind, Guess))
    return spans


def _outside_tokens(text: str, spans: list[Span]) -> Iterator[Span]:
    """Cut any tokens out of the spans, so that redacted text keeps them if it is redacted again."""
    tokens = _TOKEN.finditer(text)
    token = next(tokens, None)
    for span in spans:
        start, end, kind = span
        while token and token.start() < end:
            yield from _words_between(text, start, token.start(), kind)
            start = max(start, token.end())
            if token.end() > end:
                break
            token = next(tokens, None)
        if start == span.start:
            yield span
        else:
            yield from _words_between(text, start, end, kind)


def _words_between(text: str, start: int, end: int, kind: str) -> Iterator[Span]:
    """Yield a range without the spaces and punctuation at its ends, never splitting an escape."""
    piece = Unescaped(text[start:end], is_json=True)
    if words := _FIRST_WORD_TO_LAST.search(piece.text):
        [span] = piece.as_written([Span(*words.span(), kind)])
        yield Span(start + span.start, start + span.end, kind)
