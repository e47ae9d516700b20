"""Write the index: the few words that are loaded for every text, to tell whether it is all English."""

import gzip
import re
from collections.abc import Iterable

from hibernate.redact.languages.definitions import DATA, Language, languages
from hibernate.redact.languages.lexicons import JARGON, class_in
from hibernate.redact.words import UNKNOWN, class_of

_BEFORE_NAMES = ("names.titles", "names.introducers")
_SMALL_WORDS = ("names.particles", "names.articles", "names.before_places", "addresses.links")
_ENGLISH_TOO = ("am", "an", "az", "cf", "com", "do", "est", "in", "me", "no", "ten", "um", "we")
_MOST_ADDED_LETTERS = 4


def text(common: dict[str, list[str]] | None = None) -> str:
    """Return the index. The common words that are not given are kept from the present one."""
    path = DATA / "index.txt"
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    common = {code: words for table, code, *words in lines if table == "common"} | (common or {})
    written = []
    for language in languages():
        tables = {"fields": _field_words(language)}
        if language.code in common:
            small = {word for path in _SMALL_WORDS for word in language.words(path) if len(word) > 1}
            announcing = _phrases(language, ["cues"], ["addresses.street_first"])
            frequent = {word for word in common[language.code] if class_in(JARGON, word) == UNKNOWN}
            tables["common"] = frequent | _cues(language, _phrases(language, [], _BEFORE_NAMES))
            tables["cues"] = _cues(language, announcing) | set(language.get("acronyms").split())
            tables["weak"] = small
            tables = {name: words.difference(_ENGLISH_TOO) for name, words in tables.items()}
        written += [" ".join([table, language.code, *sorted(words)]) for table, words in tables.items()]
    return "\n".join(written) + "\n"


def write(common: dict[str, list[str]] | None = None) -> None:
    (DATA / "index.txt").write_text(text(common))


def _cues(language: Language, phrases: list[str]) -> set[str]:
    """Return a word of each phrase, if it has one that is in no way English."""
    lexicon = gzip.decompress((DATA / f"{language.code}.txt.gz").read_bytes()).decode()
    found: set[str] = set()
    for phrase in phrases:
        word = max(re.findall(r"[a-z*]+", phrase), key=len)
        found.add(word.strip("*"))
        if "*" in word:
            forms = word.lstrip("*").replace("*", f"[a-z]{{1,{_MOST_ADDED_LETTERS}}}")
            found.update(re.findall(rf" ({forms}):[wf]", lexicon))
    found = {word for word in found if len(word) > 2} - _short_cues(language)
    return {word for word in found if class_of(word) == class_in(JARGON, word) == UNKNOWN}


def _short_cues(language: Language) -> set[str]:
    """Return the cues that may be another language's acronyms, as RFC is, and so are no sign alone."""
    return {one for one in _phrases(language, ["cues"]) if len(one) < 4} - language.words("acronyms")


def _field_words(language: Language) -> set[str]:
    words = {
        word for phrase in _phrases(language, ["cues", "fields"]) for word in re.findall("[a-z]{2,}", phrase)
    }
    return {word for word in words - _short_cues(language) if class_of(word) not in "wrGS"} | language.words(
        "acronyms"
    )


def _phrases(language: Language, tables: list[str], paths: Iterable[str] = ()) -> list[str]:
    paths = [*paths, *(f"{table}.{key}" for table in tables for key in language.get(table))]
    return [phrase for path in paths for phrase in language.phrases(path)]
