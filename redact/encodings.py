"""Read a text through the encodings of URLs, forms and HTML, and past invisible characters and loose accents.

Every span that is found that way is carried back to the text as it was written.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator

from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.rewritten import Rewritten
from hibernate.redact.spans import Span, merge

MAX_LAYERS = 4  # The most encodings that are read inside one another.

# Soft hyphens, zero-width characters, marks of direction, the byte order mark and tags.
_INVISIBLE = (
    r"\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufe00-\ufe0d\ufeff"
    r"\U000e0001-\U000e007f"
)
_ACCENTS = r"\u0300-\u034e\u0350-\u036f\u3099\u309a"
_BYTE = "%[89ABab][0-9A-Fa-f]"
# Of the control characters, only white space is read: `%02d` is a format, and NUL separates texts.
_PERCENT = (
    rf"%(?:[2-6][0-9A-Fa-f]|7[0-9A-Ea-e]|0[9ADad]|[CDcd][0-9A-Fa-f]{_BYTE}|[Ee][0-9A-Fa-f](?:{_BYTE}){{2}}|"
    rf"[Ff][0-4](?:{_BYTE}){{3}}|[C-F][0-9A-F]|u[0-9A-Fa-f]{{4}})"
)
_ENTITY = r"&(?:amp;)*+(?:#[0-9]{1,7}+;?|#[Xx][0-9A-Fa-f]{1,6}+;?|[A-Za-z][A-Za-z0-9]{1,30}+;|(?<=;))"
_ESCAPE = lazy(f"{_PERCENT}|{_ENTITY}|[{_INVISIBLE}][{_INVISIBLE}]*+")
# A loose accent, or an invisible character in the middle of a word. Neither means anything as it is written.
_BROKEN_LETTER = lazy(rf"[^\W\d_][{_ACCENTS}]{{1,4}}+|[{_INVISIBLE}](?<=[a-z].)[{_INVISIBLE}]*+(?=[a-z])")
# Each of these starts with one character or class, which is searched for far more quickly than `_ESCAPE`.
_ANY_PERCENT, _ANY_ENTITY = lazy(_PERCENT), lazy(_ENTITY)
_ANY_UNSEEN = lazy(f"[{_INVISIBLE}{_ACCENTS}]")
_JOINING_PLUS = lazy(r"\+(?<=[\w).,;!?]\+)(?=[\w(%#&])|\+(?<=[A-Za-z]:\+)(?=[A-Za-z])")
_RUN_WITH_PLUS = lazy(r"(?<![^\s\"<>])[^\s\"<>+]*+\+[^\s\"<>]*+")
_SIGN_OF_A_FORM = lazy(r"\w=|://|%[0-9A-F]{2}|\d\+\d{3,6}\+\d{3}")
_WIDE = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x3000: 0x20, 0xFE6B: 0x40, 0xFE52: 0x2E}

Finder = Callable[[str], list[Span]]


def is_encoded(text: str) -> bool:
    """Tell quickly whether a text may have another spelling."""
    return bool(
        ("%" in text and _ANY_PERCENT.search(text))
        or ("&" in text and _ANY_ENTITY.search(text))
        or ("+" in text and _JOINING_PLUS.search(text))
        or (not text.isascii() and _ANY_UNSEEN.search(text))
    )


def decoded(text: str, *, is_form: bool = False) -> str:
    """Return a text without its encodings. With `is_form`, a plus sign in a form's value is a space."""
    for _ in range(MAX_LAYERS):
        if not is_encoded(text):
            break
        before = text
        text = _ESCAPE.sub(_read, _with_spaces(text) if is_form else text)
        if not text.isascii():
            text = _BROKEN_LETTER.sub(_mend, text)
        if text == before:
            break
    return text


def narrow(text: str) -> str:
    """Return a text with ASCII in place of its full-width forms."""
    return text if text.isascii() else text.translate(_WIDE)


def plain_spelling(value: str) -> str:
    """Return a value as a person would type it. Plus signs stay, since they may be part of it."""
    return narrow(decoded(value))


def find_in_each_spelling(text: str, find: Finder, layers: int = MAX_LAYERS) -> list[Span]:
    """Return what `find` gives for a text and for each layer of its decoding, sorted and not overlapping.

    What is written counts too, since a password may well hold "%26" and an email a plus sign.
    """
    if not is_encoded(text):
        return merge(find(text))
    if not text.isascii():
        mended = Rewritten(text, _BROKEN_LETTER, _mend)
        return merge(mended.as_written(_find_in_layers(mended.text, find, layers)))
    return _find_in_layers(text, find, layers)


def _find_in_layers(text: str, find: Finder, layers: int) -> list[Span]:
    written = find(text)
    if not layers or (layer := Rewritten(_with_spaces(text), _ESCAPE, _read)).text == text:
        return merge(written)
    inner = merge(layer.as_written(find_in_each_spelling(layer.text, find, layers - 1)))
    return merge([*inner, *_beside(inner, written, text, layer)])


def _beside(inner: list[Span], written: list[Span], text: str, layer: Rewritten) -> Iterator[Span]:
    """Yield the spans in the written text, less what the decoded text shows them to have taken by mistake."""
    starts, ends = [span.start for span in inner], [span.end for span in inner]
    for span in written:
        overlaps = bisect_left(starts, span.end) - bisect_right(ends, span.start)
        if not overlaps:
            yield span
        elif span.kind != "EMAIL" or not _is_phrase(text[span.start : span.end], overlaps):
            start, end = layer.between_escapes(span.start, span.end)
            if start < end:
                yield Span(start, end, span.kind)


def _is_phrase(email: str, values: int) -> bool:
    """Tell a form's words, as in `write+to+ada%40example.com`, from a mailbox with a tag."""
    return "+" in email and (values > 1 or ("@" not in email and email.count("+") > 1))


def _mend(letter: re.Match[str]) -> str:
    return unicodedata.normalize("NFC", letter[0]) if letter[0][0].isalnum() else ""


def _with_spaces(text: str) -> str:
    """Return a text with spaces for the plus signs that join words in a form or a URL."""

    def spaced(run: re.Match[str]) -> str:
        return _JOINING_PLUS.sub(" ", run[0]) if _SIGN_OF_A_FORM.search(run[0]) else run[0]

    return _RUN_WITH_PLUS.sub(spaced, text) if "+" in text else text


def _read(match: re.Match[str]) -> str:
    """Return the character that an escape stands for, or the escape itself if it stands for none."""
    escape = match[0]
    if escape[0] == "&":
        return _read_entity(escape)
    if escape[0] != "%":
        return ""
    if len(escape) == 3 or escape[1] == "u":  # A lone high byte is from a page in Latin-1.
        return _character(int(escape.lstrip("%u"), 16)) or escape
    try:
        return bytes.fromhex(escape.replace("%", "")).decode()
    except UnicodeDecodeError:
        return escape


def _read_entity(escape: str) -> str:
    name = escape[1:].replace("amp;", "") if escape.startswith("&amp;") else escape[1:]
    if not name:
        return "&"
    if name[0] == "#":
        number = name[1:].rstrip(";")
        return _character(int(number[1:], 16) if number[0] in "Xx" else int(number)) or escape
    from html.entities import html5  # Few texts need this table.

    return html5.get(name) or f"&{name}"


def _character(code: int) -> str:
    is_text = code in (9, 10, 13) or 0x20 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF
    return chr(code) if is_text else ""
