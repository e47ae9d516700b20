"""Find personal values in the languages other than English, by what each language's file says."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import itemgetter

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


def find(
    text: str,
    view: str,
    spoken: Spoken | None,
    unspaced: list[Language],
    english: list[Span],
    english_names: list[Span],
) -> list[Span]:
    """Return these languages' spans together with those that the rules for English gave, the surest first."""
    forms = [(language, _without(view, spoken.english)) for language in spoken.languages] if spoken else []
    forms += _usual_forms(text, unspaced) if unspaced else ()
    cued = [found for language, form in forms for found in cues.finder(language).find(form)]
    by_form = [span for span in english if span.kind in BY_FORM and type(span.kind) is not Guess]
    spans = around(view, [span for _, span in sorted(cued, key=itemgetter(0))], by_form)
    spans += around(view, english, by_form, lambda span: span.kind in _BY_LABEL)
    for language, form in forms:
        if language.is_spaced:
            spans += addresses.finder(language).find(form)
        else:
            spans += unspaced_addresses.finder(language).find(form)
            spans += unspaced_names.finder(language).find(form)
    if spoken:
        spans += names.find(view, spoken.languages, spoken.sentences)
    # The rules for English would take any unfamiliar word for a name or a street.
    spans += _outside(english_names, spoken.sentences) if spoken else english_names
    ends = {span.end for span in spans}
    if "@" in view or DIGIT in shape_of(view):
        for language, form in forms:
            spans += uncued.finder(language).find(form, ends)
    return spans


def _without(view: str, ranges: list[Range]) -> str:
    pieces, position = [], 0
    for start, end in ranges:
        pieces += [view[position:start], "\0" * (end - start)]
        position = end
    return "".join([*pieces, view[position:]])


def _outside(spans: Iterable[Span], sentences: list[Range]) -> Iterator[Span]:
    for span in spans:
        place = bisect_right(sentences, span.start, key=itemgetter(0))
        if span.kind not in ("NAME", "ADDRESS") or not place or sentences[place - 1][1] < span.end:
            yield span


def _usual_forms(text: str, languages: list[Language]) -> Iterator[tuple[Language, str]]:
    """Yield the text for each language, with its characters in their usual forms and the others' blanked."""
    pieces = _SENTENCE_OR_END.findall(_LONG_VOWEL_AS_HYPHEN.sub("-", without_accents(text)))
    chosen = [unspaced_in(piece, languages) for piece in pieces]
    for language in languages:
        if any(language in some for some in chosen):
            kept = (
                piece if language in some or not some else "\0" * len(piece)
                for piece, some in zip(pieces, chosen, strict=True)
            )
            yield language, "".join(kept).translate(dictionary(language.code).variants)
