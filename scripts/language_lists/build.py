"""Write each language's list, English jargon, and the credits."""

import gzip
import itertools
import re
from importlib import metadata
from pathlib import Path

from hibernate.redact import words
from hibernate.redact.characters import as_ascii
from hibernate.redact.languages.definitions import DATA, languages
from hibernate.redact.languages.lexicons import JARGON

from . import index, spaced, unspaced
from .sources import Vectors, stop_words

KEPT_ENGLISH = 70_000  # A rank by frequency.

_OTHER_LANGUAGES = "de es fr it nl pl pt af ca cs da et eu fi hr hu id lt lv nb ro sk sl sq sv tl tr vi"
_UNSPACED = {"zh": unspaced.chinese, "ja": unspaced.japanese}
_CREDITS = """\
The lists in this folder are made by scripts/build-languages from these sources.

- Which words are frequent, and which are used as names or places: the word vectors that come with spaCy 3.8's
  models. Nothing else of those models is read. The vectors are Explosion's (CC0), but for Japanese, whose are
  chiVe 1.1, copyright Works Applications Co., Ltd. (Apache-2.0).
- Names and places: Faker {faker} and Mimesis {mimesis}. Their MIT licences are below.
- Chinese words and their counts: jieba {jieba}, copyright 2013 Sun Junyi (MIT, on the same terms).
- Simplified forms of Chinese characters: OpenCC, by Carbo Kuo and others (Apache-2.0).
- Japanese words, names and places: IPADIC 2.7.0. Its notices are below.
- Which words of English text belong to other languages: spaCy {spacy}'s stop words. Its MIT licence is below.
- Technical words: scripts/language_lists/jargon.txt. It is model-written and part of this project, as are the
  .toml files.

The Apache licence, version 2.0, is this project's own LICENSE.
"""


def everything(sources: Path, codes: list[str]) -> None:
    english, common = Vectors(sources, "en"), {}
    for language in languages():
        if codes and language.code not in codes:
            continue
        vectors = Vectors(sources, language.code)
        if language.is_spaced:
            classes, common[language.code] = spaced.classes(language, vectors, english)
            _write_lexicon(language.code, classes)
        else:
            tables = _UNSPACED[language.code](language, vectors, sources)
            _write(f"{language.code}.txt.gz", unspaced.as_lines(tables))
    _write_jargon(english)
    index.write(common)
    _write_credits(sources)


def _write_jargon(english: Vectors) -> None:
    """Write the English that no dictionary has. The stray words of other languages are left out."""
    foreign = {as_ascii(word).lower() for code in _OTHER_LANGUAGES.split() for word in stop_words(code)}
    foreign = {word for word in foreign if english.ranks.get(word, spaced.RARE) > 6_000}
    frequent = (
        word for word in itertools.islice(english.ranks, KEPT_ENGLISH) if re.fullmatch("[a-z]{2,}", word)
    )
    jargon = {word for word in frequent if words.class_of(word) == words.UNKNOWN and word not in foreign}
    jargon.update(re.sub("#.*", "", Path(__file__).with_name("jargon.txt").read_text()).split())
    _write_lexicon(JARGON, dict.fromkeys(sorted(jargon), words.ORDINARY))


def _write_lexicon(name: str, classes: dict[str, str]) -> None:
    groups = itertools.groupby(classes, lambda word: word[: words.PREFIX_LETTERS])
    _write(
        f"{name}.txt.gz",
        "\n".join("".join(f" {word}:{classes[word]}" for word in group) for _, group in groups),
    )


def _write(name: str, text: str) -> None:
    print(f"{name}: {(DATA / name).write_bytes(gzip.compress(text.encode(), mtime=0)):,} bytes")


def _write_credits(sources: Path) -> None:
    packages = {name: metadata.distribution(name) for name in ("faker", "mimesis", "jieba", "spacy")}
    notices = [_CREDITS.format_map({name: package.version for name, package in packages.items()})]
    for name in ("faker", "mimesis", "spacy"):
        licence = next(file for file in packages[name].files if re.search("dist-info/.*LICENSE", str(file)))
        notices.append(f"{packages[name].name}\n\n{licence.read_text()}")
    debian = (sources / "ipadic/usr/share/doc/mecab-ipadic/copyright").read_text()
    notices.append("IPADIC\n\n" + debian[debian.index("Files: *") : debian.index("Files: debian")])
    (DATA / "LICENSES.txt").write_text(f"\n{'=' * 79}\n".join(notices))
