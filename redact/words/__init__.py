"""Say whether a word is ordinary English, a name, or a place. `LICENSES.txt` credits the sources.

Each class is one letter, so that a phrase becomes a short string which a pattern can judge.
"""

import gzip
from functools import cache
from pathlib import Path

ORDINARY = "w"  # A word, a brand or a technical term.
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
MAX_CACHED_WORDS = 8192

# Only these are ever cached: a cached name would outlive the erasure of its agent.
DICTIONARY_CLASSES = frozenset(
    (ORDINARY, PLACE, WORD_OR_GIVEN, WORD_OR_SURNAME, WORD_OR_RARE_SURNAME, PLACE_OR_NAME)
)
_dictionary_words: dict[str, str] = {}


def class_of(word: str) -> str:
    """Return the class of an ASCII word, in any case. A place of two words is written `new_york`."""
    word = word.lower()
    if kind := _dictionary_words.get(word):
        return kind
    kind = look_up(_lines(), word)
    if kind in DICTIONARY_CLASSES:
        if len(_dictionary_words) >= MAX_CACHED_WORDS:
            _dictionary_words.clear()
        _dictionary_words[word] = kind
    return kind


def look_up(lines: dict[str, str], word: str) -> str:
    """Return the class of a word in lower case, in a lexicon that `read_lexicon` gave."""
    line = lines.get(word[:PREFIX_LETTERS], "")
    position = line.find(f" {word}:")
    return UNKNOWN if position < 0 else line[position + len(word) + 2]


@cache
def places_of_two_words() -> frozenset[str]:
    """Return the places of two words, in lower case and with an underscore between the words."""
    entries = (entry for line in _lines().values() if "_" in line for entry in line.split())
    return frozenset(entry.removesuffix(f":{PLACE}") for entry in entries if "_" in entry)


@cache
def _lines() -> dict[str, str]:
    return read_lexicon(LEXICON)


def read_lexicon(path: Path) -> dict[str, str]:
    """Return a lexicon as one line for each prefix, which is far smaller than an entry for each word."""
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    return {line[1 : line.index(":")][:PREFIX_LETTERS]: line for line in lines}
