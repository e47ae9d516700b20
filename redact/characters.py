"""Views of a text that are easier to search. Each keeps the length, so offsets carry over."""

import re
import unicodedata
from functools import lru_cache

_SURROGATE = re.compile("[\ud800-\udfff]")
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_ESCAPED_SPACE = re.compile(rb"\\[nrt]")
_ASCII_BY_CATEGORY = {"Lu": "X", "Ll": "x", "Mn": "x", "Zs": " ", "Pd": "-", "Pi": "'", "Pf": "'"}


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def lowercase(text: str) -> str:
    return text.replace("\u0130", "i").lower()  # the one letter that `lower` makes longer


def as_ascii(text: str) -> bytes:
    """One byte for each character, so that ASCII patterns and word boundaries work on any alphabet."""
    if not text.isascii():
        text = _NON_ASCII.sub(lambda match: _stand_in(match[0]), text)
    return _ESCAPED_SPACE.sub(b" \n", text.encode())


def is_in_word(character: str) -> bool:
    """False for scripts without case: many of them put no spaces between words."""
    return (character if character.isascii() else _stand_in(character)).isalnum()


@lru_cache(maxsize=4096)
def _stand_in(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    return _ASCII_BY_CATEGORY.get(unicodedata.category(character), "?")
