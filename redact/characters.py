"""Views of a text that are easier to search. Each keeps the length, so offsets carry over."""

import re
import unicodedata
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

CAPITAL, DIGIT = b"A0"  # in a shape. As numbers, they are found several times faster than as bytes.

_SURROGATE = re.compile("[\ud800-\udfff]")
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_ASCII_BY_CATEGORY = {"Lu": "Q", "Ll": "q", "Mn": "q", "Zs": " ", "Pd": "-", "Pi": "'", "Pf": "'"}
_LATIN_LETTER = re.compile(r"LATIN (?:CAPITAL|SMALL) LETTER (?:SHARP |DOTLESS )?([A-Z])")
_SHAPES = bytes.maketrans(
    (ascii_uppercase + ascii_lowercase + digits).encode(), b"A" * 26 + b"a" * 26 + b"0" * 10
)
_BULLETS = "\u2022\u25cf\u2217"


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def lowercase(text: str) -> str:
    return text.replace("\u0130", "i").lower()  # the one letter that `lower` makes longer


def as_ascii(text: str) -> str:
    """Accents dropped and other letters replaced, so that ASCII patterns work on any alphabet."""
    return text if text.isascii() else _NON_ASCII.sub(lambda run: "".join(map(_stand_in, run[0])), text)


def shape_of(view: str) -> bytes:
    """The shape of "Apt 12" is "Aaa 00". One byte is far quicker to look for than a class."""
    return view.encode().translate(_SHAPES)


def is_in_word(character: str) -> bool:
    """False for scripts without case: many of them put no spaces between words."""
    return (character if character.isascii() else _stand_in(character)).isalnum()


@lru_cache(maxsize=8192)
def _stand_in(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if letter := _LATIN_LETTER.search(unicodedata.name(character, "")):
        return letter[1] if character.isupper() else letter[1].lower()
    return "*" if character in _BULLETS else _ASCII_BY_CATEGORY.get(unicodedata.category(character), "~")
