"""Work out the cost of each word and name of Chinese and Japanese. See `lexicons.Entries`."""

import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hibernate.redact.languages.definitions import Language
from hibernate.redact.languages.lexicons import Entries

from .sources import Vectors, faker, ipadic, jieba, mimesis, opencc

NAME = 5.0  # About one word in 150 is a name.
_LONG_SURNAMES = "欧阳 司马 上官 诸葛 皇甫 慕容 司徒 夏侯 令狐 东方 公孙 尉迟 长孙 宇文 端木"
_TABLES = Entries._fields[:-1]
_HAN = re.compile("[\u3005\u4e00-\u9fff]+")
_JAPANESE = re.compile("[\u3005\u3041-\u30fa\u30fc\u4e00-\u9fff]{1,8}")
_HIRAGANA = str.maketrans({chr(code): chr(code - 0x60) for code in range(0x30A1, 0x30F7)})


def chinese(language: Language, vectors: Vectors, sources: Path) -> dict[str, Any]:
    variants = {old: new for old, new in opencc("TSCharacters").items() if old != new}
    simplify, ranks, locales = str.maketrans(variants), vectors.ranks, language.get("faker")
    entries = [entry for entry in jieba() if _HAN.fullmatch(entry[0])]

    weights: Counter[str] = Counter()
    for locale in locales.split():
        listed = faker("person", "^last_names", locale)
        weights.update(
            {name.translate(simplify): weight / sum(listed.values()) for name, weight in listed.items()}
        )
    weights.update(
        dict.fromkeys((name.translate(simplify) for name in mimesis("person", "surnames", "zh")), 5e-5)
    )
    weights.update(dict.fromkeys(_LONG_SURNAMES.split(), 1e-4))
    full = {word for word, _, tag in entries if tag in ("nr", "nrfg") and len(word) == 3}
    full = {word for word in full if weights[word[0]] > 1e-3}
    weights.update({word[0]: 2e-5 for word, _, tag in entries if tag == "nrfg" and word[0] not in weights})

    ordinary = {word for word, count, tag in entries if count > 200 and not tag.startswith("nr")}
    foreign = {word for word, _, tag in entries if tag == "nrt"}
    candidates = [word for word in ranks if _HAN.fullmatch(word) and 1 < len(word) <= 6]
    places = {word for word, _, tag in entries if tag == "ns" and len(word) > 1}
    chances = vectors.classify(
        {"name": full, "foreign": foreign, "place": places, "other": ordinary - places}, candidates
    )
    ordinary |= {
        word
        for word in candidates
        if ranks[word] < 25_000 and chances[word]["name"] < 0.9 and word not in foreign
    }
    people = {
        word for word in candidates if chances[word]["name"] > 0.6 and len(word) <= 3 and word[0] in weights
    }
    people -= ordinary
    foreign = {
        word for word in candidates if chances[word]["foreign"] > 0.7 and word not in ordinary | places
    }
    foreign -= {word for word in foreign if ranks[word] < 8_000}

    total = sum(count for _, count, _ in entries)
    costs = {}
    for word, count, tag in entries:
        is_name = (
            tag.startswith("nr") and len(word) > 1 and not (word in chances and chances[word]["name"] < 0.3)
        )
        if len(word) <= 4 and (count > 8 or word in ranks) and not is_name:
            costs[word] = math.log(total / count)
    for word in candidates:
        if ranks[word] < 100_000 and len(word) <= 4 and (chances[word]["name"] < 0.3 or word in ordinary):
            simple = word.translate(simplify)
            costs[simple] = min(costs.get(simple, 99), _by_rank(ranks[word]) + 1)
    costs = {word: cost for word, cost in costs.items() if word not in people and word not in foreign}

    given = {
        name.translate(simplify)
        for name in {*faker("person", "^first_names", locales), *mimesis("person", "names", "zh")}
    }
    given |= (
        {word for word in candidates if len(word) == 2 and chances[word]["name"] > 0.5} - people - ordinary
    )
    endings = Counter(word[1:] for word in full | people)
    given = {name for name in given | {name for name in endings if endings[name] > 2} if len(name) == 2}
    characters = Counter("".join(word[1:] for word in full) + "".join(word[1:] for word in people) * 3)
    characters.update("".join(given) * 6)
    costs = {word: cost for word, cost in costs.items() if word not in given or word in ordinary}
    # A rare surname is a rare character too, so it is nearly always a name's.
    surnames = {
        name: min(cost, 6 if costs.get(name, 99) > 11.5 else 9) for name, cost in _costs(weights).items()
    }
    places = {word for word in places if word not in chances or chances[word]["place"] > 0.3}
    return {
        "words": costs,
        "surnames": {name: NAME - 2 + cost for name, cost in surnames.items()} | {"": NAME + 3},
        "given": {name: 8.5 if name in ordinary else 7.5 for name in given},
        "characters": {one: cost for one, cost in _costs(characters).items() if characters[one] > 1},
        "alone": {name: NAME + 4 + cost for name, cost in surnames.items()}
        | {name: _by_rank(ranks[name]) for name in foreign},
        "places": sorted(places),
        "variants": ["".join(variants), "".join(variants.values())],
    }


def japanese(language: Language, vectors: Vectors, sources: Path) -> dict[str, Any]:
    ranks, names = vectors.ranks, ipadic(sources, "Noun.name")
    surnames, given = ({row[0] for row in names if row[7] == part} for part in ("姓", "名"))
    readings = [{row[11] for row in names if row[7] == part and len(row[11]) > 1} for part in ("姓", "名")]
    frequent = [
        {*filter(_JAPANESE.fullmatch, {*faker("person", fakers, "ja_JP"), *mimesis("person", key, "ja")})}
        for fakers, key in (("^last_name", "surnames"), ("^first_name", "names"))
    ]
    surnames, given = surnames | frequent[0], given | frequent[1]
    places = {row[0] for row in ipadic(sources, "Noun.place") if len(row[0]) > 1}
    files = ("Noun", "Noun.verbal", "Noun.adjv", "Noun.adverbal", "Noun.others", "Adverb", "Suffix", "Prefix")
    ordinary = {row[0] for name in files for row in ipadic(sources, name)}
    files = ("Verb", "Adj", "Auxil", "Postp", "Postp-col", "Conjunction", "Adnominal", "Interjection")
    inflected = [row for name in files for row in ipadic(sources, name)]

    candidates = list(filter(_JAPANESE.fullmatch, ranks))
    examples = {
        "surname": surnames - given - ordinary - (places - frequent[0]),
        "given": given - surnames - ordinary - places,
        "place": sorted(places - surnames - given - ordinary)[::3],
        "other": [
            *sorted(ordinary - surnames - given - places)[::3],
            *sorted({row[10] for row in inflected})[::5],
        ],
    }
    chances = vectors.classify(examples, candidates)

    def is_name(word: str) -> bool:
        chance = chances[word]["surname"] + chances[word]["given"]
        return chance > (0.5 if word in surnames or word in given else 0.75) and (
            word not in ordinary or chance > 0.9
        )

    people = {word for word in candidates if len(word) > 1 and is_name(word)}
    surnames |= {word for word in people - given if chances[word]["surname"] > chances[word]["given"]}
    given |= people - surnames
    costs = {
        word: _by_rank(ranks[word]) for word in candidates if ranks[word] < 120_000 and word not in people
    }
    for row in inflected:
        cost = _by_rank(ranks.get(row[10], 10**6)) + 1
        if cost < 13 or row[4] not in ("動詞", "形容詞"):
            costs[row[0]] = min(costs.get(row[0], 99), min(cost, 9) if row[4].startswith("助") else cost)
    for word in ordinary - people:
        costs.setdefault(word, 15.0)

    def part_costs(written: set[str], listed: set[str], sounds: set[str]) -> dict[str, float]:
        found = {
            name: 10.5 for sound in sounds for name in (sound, sound.translate(_HIRAGANA)) if len(sound) > 2
        }
        found |= dict.fromkeys(sounds, 9.5)
        for name in filter(_JAPANESE.fullmatch, written):
            cost = _by_rank(ranks[name]) - 4.5 if name in people else 8 if name in listed else 10.5
            found[name] = min(cost, 10.5)
        return found

    first, last = (part_costs(*parts) for parts in zip((surnames, given), frequent, readings, strict=True))
    alone = {name: NAME + 1.5 + cost for name, cost in (last | first).items()}
    alone |= {name: _by_rank(ranks[name]) for name in people}
    half_width = {chr(code): unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF66, 0xFF9E)}
    variants = half_width | dict(zip("髙﨑邉邊齋齊濵嶋澤廣德", "高崎辺辺斎斉浜島沢広徳", strict=True))
    return {
        "words": costs,
        "surnames": {name: NAME - 1 + cost for name, cost in first.items()} | {"": NAME + 8},
        "given": {name: cost - 1.5 for name, cost in last.items()},
        "characters": _costs(Counter("".join(filter(_HAN.fullmatch, given | surnames)))),
        "alone": alone,
        "places": sorted(place for place in places if ranks.get(place, 10**6) < 150_000 or _is_odd(place)),
        "variants": ["".join(variants), "".join(variants.values())],
    }


def _is_odd(place: str) -> bool:
    """Tell whether a place's name has kana, which could be taken for the particle before an address."""
    return not _HAN.fullmatch(place)


def _by_rank(rank: int) -> float:
    """Return the cost of a word by Zipf's law."""
    return math.log(12 * rank)


def _costs(weights: Mapping[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {key: math.log(total / weight) for key, weight in weights.items() if weight}


def as_lines(tables: dict[str, Any]) -> str:
    """Return the tables as `lexicons.Dictionary` reads them: a header, then a line for each character."""
    tables["places"] = dict.fromkeys(tables["places"], 0)
    lines = [_compact([tables["variants"], tables["surnames"].pop("")])]
    rows: dict[str, list[dict[str, float]]] = defaultdict(lambda: [{} for _ in _TABLES])
    for number, name in enumerate(_TABLES):
        for word, cost in sorted(tables[name].items()):
            rows[word[0]][number][word] = round(cost, 1)
    for character, row in sorted(rows.items()):
        lines.append(character + _compact([*row, max(len(word) for table in row for word in table)]))
    return "\n".join(lines)


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
