"""Find the text that is in a language or a script which detection does not cover."""

from hibernate.redact.characters import as_ascii
from hibernate.redact.encodings import find_in_each_spelling, is_encoded
from hibernate.redact.escapes import Unescaped
from hibernate.redact.languages import latin
from hibernate.redact.languages.scripts import other_scripts
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Span, merge, stripped

LETTERS_IN_A_WORD = 5  # Some scripts have no spaces to count words by.

# A quotation is judged by itself, as it may be the only prose in some code.
_SENTENCE = lazy(
    r"(?=[^\s\"'])(?:[^\n.!?\u3002\"']++|[.!?](?! )|(?<![^\W\d]{4})\.|(?<=\w)'(?=\w))++[.!?\u3002]?"
)
_NEXT_LINE = lazy(r"[ \r]*\n? *")
_NUMBERS_AFTER = lazy(r"(?:[,:;]? ?\(?\+?\d(?:[ ./-]?\d){5,24}\)?){1,4}")
_WORD = lazy(r"[^\W\d_]+")


def uncovered(text: str) -> list[Span]:
    """Return the sorted ranges that are not covered, each with the name of its script or language.

    A text that is mostly such prose is one range. In other text, it is a sentence or just the words.
    """
    if text.isascii() and " " not in text and "%" not in text and "&" not in text and "\\" not in text:
        return []  # Most of a record's strings are like this.
    if "\\u" in text and (unescaped := Unescaped(text)).text != text:
        return unescaped.as_written(find_in_each_spelling(unescaped.text, _as_written))
    return find_in_each_spelling(text, _as_written) if is_encoded(text) else _as_written(text)


def _as_written(text: str) -> list[Span]:
    runs = [] if text.isascii() else [_with_numbers(text, run) for run in other_scripts(text)]
    view = as_ascii(text)
    odd = latin.odd_words(view)
    if not (runs or odd or latin.has_other_letter(text)):
        return []
    spans: list[Span] = []
    pieces: list[latin.Prose] = []
    hidden, shown, english = 0.0, 0, 0  # These count words.
    upcoming = runs[::-1]
    for sentence in _SENTENCE.finditer(text):
        start, written = sentence.start(), sentence[0].rstrip()
        end, follows = start + len(written), bool(spans and _NEXT_LINE.fullmatch(text, spans[-1].end, start))
        if written.isascii() and not follows and odd.isdisjoint(latin.words_in(written)):
            english += written.count(" ") + 1 if written[0].isalpha() else 0
            continue
        prose, own = latin.prose_in(written, view[start:end]), []
        while upcoming and upcoming[-1].start < sentence.end():
            own.append(upcoming.pop())
        in_script = sum(run.end - run.start for run in own) / LETTERS_IN_A_WORD
        count = len(prose.words) + prose.unspaced
        if name := own[0].kind if in_script > count + prose.code else latin.language_of(prose):
            spans.append(Span(start, end, name))
            hidden += count + in_script
        elif follows and prose.has_value and not count:
            spans[-1] = Span(spans[-1].start, end, spans[-1].kind)
        else:
            shown += count
        pieces.append(prose)
    whole = latin.joined(pieces)
    name = latin.language_of(whole) if not runs and english <= len(whole.words) else ""
    if not name and spans and hidden > shown + english and whole.code <= hidden / 5:
        name = max(spans, key=lambda span: span.end - span.start).kind
    return [stripped(text, name)] if name else merge(spans + runs)


def _with_numbers(text: str, run: Span) -> Span:
    """Extend some words over the long numbers after them, since they may say what those are."""
    numbers = _NUMBERS_AFTER.match(text, run.end)
    return Span(run.start, numbers.end(), run.kind) if numbers else run


def is_uncovered_name(name: str) -> str:
    """Return the script or language of a field's name if that is not covered, or else an empty string."""
    if name.isascii():
        return ""
    if run := next((run for run in other_scripts(name) if run.kind != "Greek" or len(name) > 2), None):
        return run.kind
    # A word with a capital may be a person's name or a place's, in any language.
    words = _WORD.findall(name)
    return latin.UNNAMED if any(word.islower() and latin.has_other_letter(word) for word in words) else ""
