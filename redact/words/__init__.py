"""Say whether a word is ordinary English, a name, or a place. `LICENSES.txt` credits the sources.

Each class is one letter, so that a phrase becomes a short string which a pattern can judge.
"""

import gzip
from functools import cache
from pathlib import Path

ORDINARY = "w"  # a word, a brand or a technical term
GIVEN = "g"
SURNAME = "s"
PLACE = "p"
WORD_OR_GIVEN = "G"  # Grace, Bill
WORD_OR_SURNAME = "S"  # Baker, Green
WORD_OR_RARE_SURNAME = "r"  # Winter, Cotton
PLACE_OR_NAME = "P"  # Austin, Jordan
UNKNOWN = "u"

LEXICON = Path(__file__).with_name("lexicon.txt.gz")
PREFIX_LETTERS = 3


def class_of(word: str) -> str:
    """`word` is ASCII, in any case. A place of two words is written `new_york`."""
    word = word.lower()
    line = _lines().get(word[:PREFIX_LETTERS], "")
    position = line.find(f" {word}:")
    return UNKNOWN if position < 0 else line[position + len(word) + 2]


@cache
def _lines() -> dict[str, str]:
    """A line for each prefix: far smaller and quicker to load than an entry for each word."""
    lines = gzip.decompress(LEXICON.read_bytes()).decode().splitlines()
    return {line[1 : line.index(":")][:PREFIX_LETTERS]: line for line in lines}
