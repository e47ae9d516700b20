"""Find every email address in a text or in bytes. The index and the search for a person both use this."""

import json
import pickle
import re
from collections.abc import Iterator

from hibernate.redact.encodings import decoded, narrow
from hibernate.redact.lazy_patterns import lazy

# Thai, Lao, kana, Han and Hangul, which put no space between an id and the next letter.
UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
LONGEST_BYTES = 256  # The longest that either half of an address can be, with its escapes.

_LAYERS_OF_ESCAPES = 4
_ESCAPES = lazy(r'(?:\\u[0-9a-fA-F]{4}|\\[nrt"/\\])+')
_LETTER, _ALPHANUMERIC = rf"[^\W\d_{UNSPACED}]", rf"[^\W_{UNSPACED}]"
_DOMAIN = lazy(
    rf"@(?:(?:{_ALPHANUMERIC}|-){{1,63}}+\.){{1,8}}(?:xn--[a-z\d-]++|{_LETTER}{{2,63}}+)(?!{_ALPHANUMERIC})"
)
_MAILBOX_BACKWARDS = lazy(rf"(?:{_ALPHANUMERIC}|[_+'-]|\.(?!\.))*")
_MARKS = "_+'-."
_LABEL_BYTES = rb"(?:[\w\\-]|[\xc2-\xef][\x80-\xbf]{1,2}){1,190}+"
# The first label of a domain ends at a dot or an escape, or else it holds a full-width dot.
_DOMAIN_BYTES = rb"(?=%b[.%%&]|[%%&][\w#]{2}|[^\0- @]{1,190}?(?:\xef\xbc\x8e|u[Ff]{2}0[Ee]))" % _LABEL_BYTES
_ENTITY = rb"(?:#0*64|#[Xx]0*40|commat)"
# One pattern for each first byte, since a search for a choice of them is many times slower.
_AT_SIGNS = [
    lazy(at + _DOMAIN_BYTES)
    for at in (
        b"@",
        rb"%(?:25)*+(?:40|(?i:EF%(?:25)*BC%(?:25)*A0|23(?:64|x40)%3B))",
        rb"\\u(?:0040|[Ff]{2}20|0026(?:amp;)*+%b;?)" % _ENTITY,
        rb"&(?:amp;)*+%b;?" % _ENTITY,
        "\uff20".encode(),
    )
]
_WIDE_AT_SIGN = lazy(rb"@\0(?=(?:[^\0]\0){1,63}?\.\0)")  # In UTF-16, of either byte order.
_UNBROKEN = lazy(rb'[^\x00-\x20"(),:;<>\[\]{}]*')
_UNBROKEN_HTML = lazy(rb'[^\x00-\x20"(),:<>\[\]{}]*')  # An entity ends with a semicolon.
_PLUS_BEFORE_ADDRESS = lazy(r"\+(?=[^\s+@&=]{1,256}?%40)|%2B(?=(?:[\w.-]|%25(?!40)){1,256}+%2540)")
# In a pickle, a short string's length follows one of these, and may look like its first letter.
_SHORT_STRING = lazy(b"[%b%b]" % (pickle.SHORT_BINUNICODE, pickle.SHORT_BINBYTES))


def unescaped(text: str, *, is_form: bool = False) -> str:
    """Return the text without the escapes of JSON, URLs and HTML, in which a tool often gives a value."""
    for _ in range(_LAYERS_OF_ESCAPES):
        before = text
        if "\\" in text:
            text = _ESCAPES.sub(lambda escapes: str(json.loads(f'"{escapes[0]}"')), text)
        if (text := decoded(text, is_form=is_form)) == before:
            break
    return text


def with_form_spaces(text: str) -> str:
    """Return a text with a space for the plus sign before an address, as in `write+to+ada%40example.com`.

    A form that encodes the at sign would have encoded a real plus sign too.
    """
    return _PLUS_BEFORE_ADDRESS.sub(" ", text) if "+" in text else text


def spellings(text: str) -> set[str]:
    """Return a text as it is written, and each way to read it without escapes and full-width forms."""
    plain = unescaped(text)
    readings = {plain, unescaped(text, is_form=True)} if "+" in plain else {plain}
    return {text, *readings, *map(narrow, readings)}


def email_ranges(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each whole address starts and ends, in a text that has no escapes."""
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        found = _MAILBOX_BACKWARDS.match(text[max(at - LONGEST_BYTES, 0) : at][::-1])
        if found and (length := len(found[0].rstrip(_MARKS))):
            yield at - length, domain.end()


def emails_in(text: str) -> set[str]:
    """Return the addresses in a text, which may have escapes."""
    plain = unescaped(text)
    # A full-width mark may be part of an address, or the punctuation beside one.
    readings = {plain, narrow(plain)}
    if (spaced := with_form_spaces(text)) != text:
        readings.add(narrow(unescaped(spaced)))
    return {narrow(one[start:end]) for one in readings for start, end in email_ranges(one)}


def emails_in_id(id: str) -> set[str]:
    """Return the addresses in an id, and those that may follow a prefix, as in `refund-ada@example.com`."""
    whole = emails_in(id)
    ends = (email[mark.end() :] for email in whole for mark in re.finditer("[-_]", email.partition("@")[0]))
    return whole.union(*map(emails_in, ends))


def emails_in_bytes(data: bytes) -> set[str]:
    """Return the addresses in UTF-8 text, a pickle or any other bytes. Parts of them may come too."""
    runs = set[bytes]()
    for sign in (found for pattern in _AT_SIGNS for found in pattern.finditer(data)):
        at = sign.start()
        start = at - _unbroken(data[max(at - LONGEST_BYTES, 0) : at][::-1])
        after = data[at : at + _unbroken(data[at : at + LONGEST_BYTES])]
        runs.add(data[start:at] + after)
        for opcode in _SHORT_STRING.finditer(data, start, at):
            first = opcode.start() + 2
            end = first + data[first - 1]
            if first < at < end and data[end : end + 1] == pickle.MEMOIZE:
                runs.add(data[first:at] + after)
    texts = [*(run.decode(errors="replace") for run in runs), *_as_utf_16(data)]
    return set[str]().union(*map(emails_in, texts))


def _as_utf_16(data: bytes) -> Iterator[str]:
    """Yield the text around each at sign in UTF-16, which spreadsheets export."""
    for sign in _WIDE_AT_SIGN.finditer(data):
        for at, encoding in ((sign.start(), "utf-16-le"), (sign.start() - 1, "utf-16-be")):
            start = max(at - 2 * LONGEST_BYTES, at % 2)
            yield data[start : at + 2 * LONGEST_BYTES].decode(encoding, errors="replace")


def _unbroken(data: bytes) -> int:
    """Return how many of the first bytes could be part of an address."""
    found = (_UNBROKEN_HTML if b"&" in data or b"#" in data else _UNBROKEN).match(data)
    return found.end() if found else 0
