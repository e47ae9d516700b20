"""Find the words that are written in a script which no covered language uses."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from hibernate.redact.languages.identify import is_covered_letter
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Span

MAX_GAP = 3  # The most spaces and marks between two words of one run.

_BEYOND_LATIN = lazy(r"[^\W_\0-\u036f\u1e00-\u1eff\u2070-\u2bff]+")
_ENDS_RUN = lazy(r'[A-Za-z\n"]')
_THREE_LETTERS = lazy(r"[^\W\d_]{3}")
_NOT_SCRIPTS = ("LATIN", "MODIFIER", "CJK", "IDEOGRAPHIC", "MASU", "VERTICAL")


def other_scripts(text: str) -> Iterator[Span]:
    """Yield each run of such words, with the name of its script."""
    for start, end, script in _runs(text):
        while end < len(text) and unicodedata.category(text[end])[0] == "M":
            end += 1
        # Formulas and units use Greek letters one or two at a time.
        if script != "Greek" or _THREE_LETTERS.search(text, start, end) or end - start == len(text) > 1:
            yield Span(start, end, script)


def _runs(text: str) -> Iterator[tuple[int, int, str]]:
    start, end, current = 0, 0, ""
    for word in _BEYOND_LATIN.finditer(text):
        for position, script in enumerate(map(_script, word[0]), word.start()):
            if not script:
                continue
            if script != current or position - end > MAX_GAP or _ENDS_RUN.search(text, end, position):
                if current:
                    yield start, end, current
                start, current = position, script
            end = position + 1
    if current:
        yield start, end, current


@lru_cache(maxsize=8192)
def _script(letter: str) -> str:
    """Return the name of a letter's script, or an empty string if that is covered."""
    plain = unicodedata.normalize("NFKC", letter)[0]
    if not (letter.isalpha() or letter.isdecimal()) or plain < "\u0250" or is_covered_letter(letter):
        return ""
    # Python may be older than the letter, or know it only by its number.
    name = re.split("[ -]", unicodedata.name(plain, "OTHER").removeprefix("EXTENDED "))[0]
    return "" if name in _NOT_SCRIPTS else name.title()
