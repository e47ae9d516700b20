"""Load the word lists that scripts/build-languages makes. `data/LICENSES.txt` credits their sources."""

import gzip
import json
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hibernate.redact.languages.definitions import DATA
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.words import ORDINARY, UNKNOWN, WORD_OR_RARE_SURNAME, class_of, look_up, read_lexicon

FREQUENT_WORD = "f"  # In a language's file, this class stands for the more frequent of the ordinary words.
JARGON = "jargon"  # The list of English that no dictionary has.

_AFFIXES = [lazy(one) for one in ("s$", "(?:ed|ing|ly|able|less)$", "^(?:un|non|re|pre|sub|auto|multi)")]


class Index(NamedTuple):
    """The words that show a language to be present, by its code. They are all that English text loads."""

    common: Mapping[str, frozenset[bytes]]  # They are frequent in it, and not English.
    cues: Mapping[str, frozenset[bytes]]  # They announce a value or begin a street. Acronyms have capitals.
    weak: Mapping[str, frozenset[bytes]]  # They are its articles and the like, which English has too.
    announcing: frozenset[bytes]  # All the cues, in lower case.
    every: frozenset[bytes]  # All of those, in lower case.
    fields: frozenset[bytes]  # The words of any language's field names that are not English words.


class Entries(NamedTuple):
    """What begins with one character, in a language without spaces.

    Each entry has a cost, which is the negative logarithm of its probability.
    """

    words: Mapping[str, float] = {}
    surnames: Mapping[str, float] = {}  # These begin a full name.
    given: Mapping[str, float] = {}  # These end a full name.
    characters: Mapping[str, float] = {}  # A given name that is not listed is made of these.
    alone: Mapping[str, float] = {}  # These are names by themselves.
    places: Mapping[str, float] = {}
    longest: int = 1


class Dictionary:
    """A language without spaces. Each character's line is parsed when a text first has that character."""

    def __init__(self, code: str) -> None:
        header, *lines = gzip.decompress(_path(code).read_bytes()).decode().split("\n")
        usual, self.no_surname = json.loads(header)
        self.variants = str.maketrans(*usual)  # The usual form of a character, such as the simplified one.
        self._lines = {line[0]: line for line in lines}
        self._entries: dict[str, Entries] = {}

    def at(self, character: str) -> Entries:
        if entries := self._entries.get(character):
            return entries
        if not (line := self._lines.get(character)):
            return _NOTHING
        return self._entries.setdefault(character, Entries(*json.loads(line[1:])))


_NOTHING = Entries()
dictionary = cache(Dictionary)


@cache
def index() -> Index:
    tables: dict[str, dict[str, frozenset[bytes]]] = defaultdict(dict)
    for line in (DATA / "index.txt").read_bytes().splitlines():
        table, code, *words = line.split()
        tables[table.decode()][code.decode()] = frozenset(words)
    fields = frozenset[bytes]().union(*tables.pop("fields").values())
    cues = frozenset(b" ".join(b" ".join(words) for words in tables["cues"].values()).lower().split())
    every = cues.union(*tables["common"].values(), *tables["weak"].values())
    return Index(tables["common"], tables["cues"], tables["weak"], cues, every, fields)


def class_in(code: str, word: str) -> str:
    """Return the class, as `words` defines them, of a lower-case ASCII word in a language."""
    return ORDINARY if (kind := look_up(_lines(code), word)) == FREQUENT_WORD else kind


def is_frequent_in(code: str, word: str) -> bool:
    return look_up(_lines(code), word) in (FREQUENT_WORD, WORD_OR_RARE_SURNAME)


def is_english(word: str) -> bool:
    """Tell whether a lower-case ASCII word is English, even if only by the rules that form words."""
    if class_of(word) in "wrGS" or look_up(_lines(JARGON), word) != UNKNOWN:
        return True
    stems = (pattern.sub("", word) for pattern in _AFFIXES) if len(word) > 6 else ()
    return any(len(stem) > 3 and class_of(stem) in "wrGS" for stem in stems)


@cache
def _lines(code: str) -> dict[str, str]:
    return read_lexicon(_path(code))


def _path(code: str) -> Path:
    return DATA / f"{code}.txt.gz"
