"""Find personal values in the languages other than English, by what each language's file says."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from hibernate.redact.characters import DIGIT, shape_of, without_accents
from hibernate.redact.finders.localised import (
    addresses,
    cues,
    names,
    uncued,
    unspaced_addresses,
    unspaced_names,
)
from hibernate.redact.finders.overlaps import BY_FORM, around
from hibernate.redact.languages.definitions import Language
from hibernate.redact.languages.identify import Range, Spoken, unspaced_in
from hibernate.redact.languages.lexicons import dictionary
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Guess, Span

_BY_LABEL = ("ACCOUNT", "GOV_ID", "USER_ID")
_LONG_VOWEL_AS_HYPHEN = lazy(r"(?<=\d)[\u30fc\uff70\u2500](?=\d)")
_SENTENCE_OR_END = lazy(r"[^\0\u3002]+|[\0\u3002]")
_PARAGRAPH = lazy(r"(?:[^\n]++|\n(?!\n))++")


class _Piece(NamedTuple):
    """Part of a text, as one language's finders read it."""

    language: Language
    start: int
    form: str

    def in_text(self, spans: Iterable[Span]) -> list[Span]:
        return [Span(start + self.start, end + self.start, kind) for start, end, kind in spans]


def find(
    text: str,
    view: str,
    spoken: Spoken | None,
    unspaced: list[Language],
    english: list[Span],
    english_names: list[Span],
) -> list[Span]:
    """Return these languages' spans together with those that the rules for English gave, the surest first."""
    pieces = [*(_spaced_pieces(view, spoken) if spoken else ()), *_unspaced_pieces(text, unspaced)]
    cued = [
        (distance, piece.in_text([span])[0])
        for piece in pieces
        for distance, span in cues.finder(piece.language).find(piece.form)
    ]
    by_form = [span for span in english if span.kind in BY_FORM and type(span.kind) is not Guess]
    spans = around(view, [span for _, span in sorted(cued, key=itemgetter(0))], by_form)
    spans += around(view, english, by_form, lambda span: span.kind in _BY_LABEL)
    for piece in pieces:
        if piece.language.is_spaced:
            spans += piece.in_text(addresses.finder(piece.language).find(piece.form))
        else:
            spans += piece.in_text(unspaced_addresses.finder(piece.language).find(piece.form))
            spans += piece.in_text(unspaced_names.finder(piece.language).find(piece.form))
    if spoken:
        spans += names.find(view, spoken.languages, spoken.sentences)
    # The rules for English would take any unfamiliar word for a name or a street.
    spans += _outside(english_names, spoken.sentences) if spoken else english_names
    if "@" in view or DIGIT in shape_of(view):
        ends = {span.end for span in spans}
        for piece in pieces:
            guesses = uncued.finder(piece.language).find(piece.form, is_about_someone=bool(ends))
            # A value that is found already needs no guess that takes in the acronym before it.
            spans += (one for one in piece.in_text(guesses) if one.end not in ends or view[one.start] == "~")
    return spans


def _outside(spans: Iterable[Span], sentences: list[Range]) -> Iterator[Span]:
    for span in spans:
        place = bisect_right(sentences, span.start, key=itemgetter(0))
        if span.kind not in ("NAME", "ADDRESS") or not place or sentences[place - 1][1] < span.end:
            yield span


def _spaced_pieces(view: str, spoken: Spoken) -> Iterator[_Piece]:
    """Yield what lies between the English sentences."""
    start = 0
    for end, following in (*spoken.english, (len(view), 0)):
        if any(map(str.isalnum, form := view[start:end])):
            yield from (_Piece(language, start, form) for language in spoken.languages)
        start = following


def _unspaced_pieces(text: str, languages: list[Language]) -> Iterator[_Piece]:
    """Yield each language's paragraphs, with its characters in their usual forms and the others' blanked."""
    for paragraph in _PARAGRAPH.finditer(text) if languages else ():
        if paragraph[0].isascii():
            continue
        parts = _SENTENCE_OR_END.findall(_LONG_VOWEL_AS_HYPHEN.sub("-", without_accents(paragraph[0])))
        chosen = [unspaced_in(part, languages) for part in parts]
        for language in languages:
            if any(language in some for some in chosen):
                kept = (
                    part if language in some or not some else "\0" * len(part)
                    for part, some in zip(parts, chosen, strict=True)
                )
                form = "".join(kept).translate(dictionary(language.code).variants)
                yield _Piece(language, paragraph.start(), form)
