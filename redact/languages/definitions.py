"""Read the files that define the languages. "Add a language" in CONTRIBUTING.md describes them."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from hibernate.redact.characters import as_ascii

DATA = Path(__file__).with_name("data")
NEVER = "(?!)"  # A pattern that matches nothing.


class Language:
    """One language's file. Its phrases are given as they are searched for: in lower case, with no accents."""

    def __init__(self, code: str, definition: Mapping[str, Any]) -> None:
        self.code, self._definition = code, definition
        self.is_spaced = "script" not in definition

    def get(self, path: str, default: Any = "") -> Any:
        """Return the setting at a dotted path, such as `names.titles`."""
        table, _, key = path.rpartition(".")
        return (self._definition.get(table, {}) if table else self._definition).get(key, default)

    def words(self, path: str) -> frozenset[str]:
        """Return a setting whose words have spaces between them."""
        return frozenset(form for word in self.get(path).split() for form in self._spellings(word))

    def phrases(self, path: str) -> list[str]:
        """Return a setting whose phrases have commas between them, and slashes between a word's choices."""
        choices = (map(_choices, phrase.split()) for phrase in self.get(path).split(",") if phrase.strip())
        written = (" ".join(words) for choice in choices for words in product(*choice))
        return list(dict.fromkeys(form for phrase in written for form in self._spellings(phrase)))

    def any_of(self, *paths: str) -> str:
        """Return a pattern for the phrases of these settings, in any case, the longest first."""
        phrases = sorted(
            {one for path in paths for one in self.phrases(path)}, key=lambda one: (-len(one), one)
        )
        if not phrases:
            return NEVER
        if not self.is_spaced:
            # Ignoring the case of a large script would make the pattern slow to compile.
            return f"(?:{'|'.join(re.sub('[a-z]+', _any_case, re.escape(one)) for one in phrases)})"
        whole, endings = ([one for one in phrases if one.startswith("*") == flag] for flag in (False, True))
        choices = [*map(_pattern, whole), f"[a-z]{{0,24}}?(?:{'|'.join(map(_pattern, endings)) or NEVER})"]
        return rf"(?ai:(?<![a-z\d_])(?:{'|'.join(choices if endings else choices[:-1])}))"

    def any_word(self, *paths: str) -> str:
        """Return a pattern for the words of these settings, in any case. It may match part of a word."""
        words = sorted(
            {word for path in paths for word in self.words(path)}, key=lambda one: (-len(one), one)
        )
        return f"(?ai:{'|'.join(words) or NEVER})"

    def _spellings(self, phrase: str) -> Iterator[str]:
        phrase = phrase.lower()
        if not self.is_spaced:
            yield phrase
            return
        yield as_ascii(phrase)
        if not phrase.isascii():
            yield as_ascii(phrase.translate(str.maketrans(self.get("spellings", {}))))


def _choices(word: str) -> list[str]:
    """Split a word's choices. The slash in an abbreviation such as "c/o" separates none."""
    choices = word.split("/")
    return [word] if max(map(len, choices)) < 2 else choices


def _any_case(letters: re.Match[str]) -> str:
    return f"(?ai:{letters[0]})"


def _pattern(phrase: str) -> str:
    """Return the pattern for a phrase, in which a star stands for any letters."""
    body = re.escape(phrase.lstrip("*")).replace(r"\*", "[a-z]{0,24}+").replace(r"\ ", r"\.?[ -]")
    return body + "(?![a-z_])" * (phrase[-1].isalnum() or phrase[-1] == "*")


@cache
def language(code: str) -> Language:
    import tomllib  # English text needs none of this.

    return Language(code, tomllib.loads((DATA / f"{code}.toml").read_text(encoding="utf-8")))


@cache
def languages() -> tuple[Language, ...]:
    return tuple(language(path.stem) for path in sorted(DATA.glob("*.toml")))
