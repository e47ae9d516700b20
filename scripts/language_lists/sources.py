"""Read the public word lists."""

import csv
import importlib
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import srsly
from sklearn.linear_model import LogisticRegression
from spacy.strings import StringStore


class Vectors:
    """A language's words, the most frequent first, each with a vector for its meaning."""

    def __init__(self, sources: Path, code: str) -> None:
        folder = next(sources.glob(f"**/{code}_core_*/vocab/key2row")).parent
        strings, rows = (
            StringStore().from_disk(folder / "strings.json"),
            srsly.read_msgpack(folder / "key2row"),
        )
        self._rows = {strings[key]: row for key, row in rows.items()}
        self._table = np.load(folder / "vectors", mmap_mode="r")
        self.ranks = {word: rank for rank, word in enumerate(self._rows, 1)}

    def classify(self, examples: dict[str, Iterable[str]], words: list[str]) -> dict[str, dict[str, float]]:
        """Return how likely each word is to be of each class, given some examples of each."""
        known = [(word, name) for name in examples for word in sorted(examples[name]) if word in self._rows]
        model = LogisticRegression(C=8, max_iter=300, class_weight="balanced")
        model.fit(self._of([word for word, _ in known]), [name for _, name in known])
        chances = model.predict_proba(self._of(words)).tolist()
        return {
            word: dict(zip(model.classes_, row, strict=True))
            for word, row in zip(words, chances, strict=True)
        }

    def _of(self, words: list[str]) -> Any:
        vectors = self._table[[self._rows[word] for word in words]]
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)


def faker(provider: str, attributes: str, locales: str) -> dict[str, float]:
    """Return the entries of Faker's lists, each with its weight."""
    found: dict[str, float] = {}
    for locale in locales.split():
        try:
            source = importlib.import_module(f"faker.providers.{provider}.{locale}").Provider
        except ModuleNotFoundError:
            continue
        for name, entries in vars(source).items():
            if re.search(attributes, name) and isinstance(entries, tuple | list | dict):
                for entry in entries:
                    weight = entries[entry] if isinstance(entries, dict) else 0
                    for text in _texts(entry):
                        found.setdefault(text, weight if isinstance(weight, float | int) else 0)
    return found


def mimesis(file: str, key: str, code: str) -> set[str]:
    folders = (one for one in resources.files("mimesis.datasets").iterdir() if one.name.split("-")[0] == code)
    paths = (path for folder in folders if (path := folder / f"{file}.json").is_file())
    return {text for path in paths for text in _texts(json.loads(path.read_text("utf-8")).get(key, ()))}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


@cache
def ipadic(sources: Path, name: str) -> list[list[str]]:
    with (sources / f"ipadic/usr/share/mecab/dic/ipadic/{name}.csv").open(encoding="euc-jp") as file:
        return list(csv.reader(file))


def jieba() -> list[tuple[str, int, str]]:
    """Return each word with its count and part of speech."""
    lines = map(str.split, (resources.files("jieba") / "dict.txt").read_text("utf-8").splitlines())
    return [(word, int(count), tag) for word, count, tag in lines]


def opencc(name: str) -> dict[str, str]:
    lines = (resources.files("opencc") / f"dictionary/{name}.txt").read_text("utf-8").splitlines()
    return {written: usual for written, usual, *_ in map(str.split, lines)}


def stop_words(code: str) -> set[str]:
    return set(importlib.import_module(f"spacy.lang.{code}.stop_words").STOP_WORDS)
