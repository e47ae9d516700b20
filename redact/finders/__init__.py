"""Find personal values in free text, by running each finder that could match."""

from hibernate.redact.characters import DIGIT, shape_of
from hibernate.redact.finders import addresses, keywords, labels, name_cues, names, patterns, reprs, tables
from hibernate.redact.finders.overlaps import guesses_around_the_rest
from hibernate.redact.languages import identify
from hibernate.redact.spans import Span


def find_all(text: str, view: str) -> list[Span]:
    """Return the spans that all the finders give, which may overlap. `view` is `text` in ASCII.

    Of two equal spans the first decides the kind, so what a text says about a value comes before its shape.
    """
    spans: list[Span] = []
    shape = shape_of(view)
    has_digit = DIGIT in shape
    if "{" in view or "=" in view or "[" in view:
        spans += reprs.find(text, view)
    if "\n" in view and tables.may_hold_one(view, shape):
        spans += tables.find_in_tables(text, view)
    if "(" in view and ("VALUES" in view or "values" in view):
        spans += tables.find_in_inserts(text, view)
    after_cues, signs = keywords.find(view, has_digit)
    spans += after_cues
    if ":" in view or "=" in view:
        spans += labels.find(text, view)
    if "<" in view:
        spans += labels.find_in_markup(text, view)
        spans += name_cues.find_before_emails(view)
    if has_digit or "@" in view or "_" in view or _may_spell_out_at(view):
        spans += patterns.RULES.find(view)
    if has_digit:
        spans += addresses.find(view, shape)
    found_names = names.find(text, view, shape)
    spoken, unspaced = identify.spaced(text, view, signs), identify.unspaced(text)
    if spoken or unspaced:
        from hibernate.redact.finders import localised  # English text needs none of it.

        spans = localised.find(text, view, spoken, unspaced, spans, found_names)
    else:
        spans += found_names
    return guesses_around_the_rest(view, spans) if len(spans) > 1 else spans


def _may_spell_out_at(view: str) -> bool:
    """One character is far quicker to look for than three."""
    return ("]" in view and "at]" in view) or (")" in view and "at)" in view)
