"""Make views of a text that are easier to search. Each keeps the length, so offsets carry over."""

import unicodedata
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

from hibernate.redact.lazy_patterns import lazy

# These occur in a shape. As numbers, they are found several times faster than as bytes.
CAPITAL, DIGIT = b"A0"

_SURROGATE = lazy("[\ud800-\udfff]")
_NON_ASCII = lazy(
    r"[^\x00-\x7f][^\x00-\x7f]*+"
)  # A first class that is not repeated is searched for quickly.
_ASCII_BY_CATEGORY = {"Lu": "Q", "Ll": "q", "Mn": "q", "Zs": " ", "Pd": "-", "Pi": "'", "Pf": "'"}
_LATIN_LETTER = lazy(r"LATIN (?:CAPITAL|SMALL) LETTER (?:SHARP |DOTLESS )?([A-Z])")
_SHAPES = bytes.maketrans(
    (ascii_uppercase + ascii_lowercase + digits).encode(), b"A" * 26 + b"a" * 26 + b"0" * 10
)
_LOOK_ALIKES = {"\u2022": "*", "\u25cf": "*", "\u2217": "*", "\u2212": "-"}  # Bullets, and the minus sign.
_LOOK_ALIKES |= {"\u2206": "Q", "\u00de": "T", "\u00fe": "t"}  # The increment, typed for a delta, and thorn.


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def lowercase(text: str) -> str:
    return text.replace("\u0130", "i").lower()  # This is the one letter that `lower` makes longer.


def as_ascii(text: str) -> str:
    """Drop accents and replace other non-ASCII characters, so that ASCII patterns work on any alphabet."""
    return (
        text if text.isascii() else _NON_ASCII.sub(lambda run: "".join(map(_ascii_equivalent, run[0])), text)
    )


def without_accents(text: str) -> str:
    """Do as `as_ascii` does, but keep other scripts' letters, and whatever has no equivalent."""
    return (
        text if text.isascii() else _NON_ASCII.sub(lambda run: "".join(map(_latin_equivalent, run[0])), text)
    )


def _latin_equivalent(character: str) -> str:
    plain = _ascii_equivalent(character)
    is_stand_in = plain == "~" or (plain in "qQ" and "LATIN" not in unicodedata.name(character, ""))
    return character if is_stand_in else plain


def shape_of(view: str) -> bytes:
    """Replace each character with its class, so that "Apt 12" gives "Aaa 00".

    One byte is far quicker to search for than a class of characters.
    """
    return view.encode().translate(_SHAPES)


def is_in_word(character: str) -> bool:
    """Tell whether a character is part of a word. Caseless scripts are not, as many use no spaces."""
    return (character if character.isascii() else _ascii_equivalent(character)).isalnum()


@lru_cache(maxsize=8192)
def _ascii_equivalent(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    # A raised or circled digit marks a footnote or an item, and is no part of the number beside it.
    plain = unicodedata.normalize("NFKC", character)
    if len(plain) == 1 and plain.isascii() and not plain.isdigit():
        return plain
    if letter := _LATIN_LETTER.search(unicodedata.name(character, "")):
        return letter[1] if character.isupper() else letter[1].lower()
    return _LOOK_ALIKES.get(character) or _ASCII_BY_CATEGORY.get(unicodedata.category(character), "~")
