"""Class the words of a language that has capitals and spaces, by their use in a large body of text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from hibernate.redact import words
from hibernate.redact.characters import as_ascii
from hibernate.redact.languages.definitions import Language
from hibernate.redact.languages.lexicons import FREQUENT_WORD

from .sources import Vectors, faker, mimesis

# These are ranks by frequency.
FUNCTION_WORDS, COMMON, FREQUENT, KEPT_THINGS, KEPT_WORDS, RARE = (
    200,
    2_500,
    12_000,
    40_000,
    400_000,
    2_000_000,
)

# The endings that a name takes in each grammatical case, by the ending of its dictionary form.
_CASES = {
    "pl": {
        "ki": "kiego kiemu kim cy kich ka kiej ką",
        "ka": "ki ce kę ką ko kiej",
        "ia": "ii i ię ią io iu",
        "ta": "ty cie tę tą to",
        "na": "ny nie nę ną no",
        "a": "y ę ą o ie",
        "ek": "ka kowi kiem ku",
        "eł": "ła łowi łem le",
        "k": "ka kowi kiem ku",
        "r": "ra rowi rem rze",
        "": "a owi em u ie",
    }
}


def folded(language: Language, word: str) -> set[str]:
    """Return the ways in which a word is looked up."""
    word = word.lower()
    forms = {as_ascii(word), as_ascii(word.translate(str.maketrans(language.get("spellings", {}))))}
    return {form for form in forms if re.fullmatch("[a-z]{2,30}", form)} if max(word) < "\u0250" else set()


def classes(language: Language, vectors: Vectors, english: Vectors) -> tuple[dict[str, str], list[str]]:
    """Return the class of each word, and the common words that are not English."""
    given, surnames, places = _listed(language)
    ranks, has_capital_nouns = vectors.ranks, language.get("capitalises_nouns")
    proper_classes = _proper_classes(language, vectors, given, surnames, places)
    nouns = _compound_heads(word for word, kind in proper_classes.items() if kind == words.ORDINARY)

    lower: dict[str, int] = defaultdict(lambda: RARE)  # The rank of each word as an ordinary one.
    proper: dict[str, tuple[int, str]] = {}  # Its rank with a capital, and what it then is.
    for word, rank in ranks.items():
        if not word.isalpha() or not (word.islower() or word.istitle() or word.isupper()):
            continue
        if word.isupper() and (rank > KEPT_THINGS or ranks.get(word.title(), RARE) < 3 * rank):
            continue
        kind = proper_classes.get(word, words.ORDINARY)
        # English words are left to the English lexicon, so that they tell English text from this language.
        if kind == words.ORDINARY and _is_english(word, rank, english):
            continue
        is_noun = has_capital_nouns and word.istitle() and (kind == words.ORDINARY or word in nouns)
        for key in folded(language, word):
            if word.islower() or is_noun:
                lower[key] = min(lower[key], rank)
            if not word.islower():
                proper.setdefault(key, (rank, kind))

    listed = {
        key: kind
        for names, kind in ((surnames, words.SURNAME), (given, words.GIVEN))
        for name in names
        for key in folded(language, name)
    }
    found = {}
    for key in sorted({*lower, *proper, *listed}):
        # The English lexicon has names from many countries.
        is_foreign_name = lower[key] > FREQUENT and words.class_of(key) in "gs" and key in proper
        name = listed.get(key) or (words.class_of(key) if is_foreign_name else None)
        if kind := _class(lower[key], *proper.get(key, (RARE, "")), name):
            found[key] = FREQUENT_WORD if kind == words.ORDINARY and lower[key] < FREQUENT else kind
    common = [
        key
        for key, kind in found.items()
        if lower[key] < COMMON
        and kind == FREQUENT_WORD
        and words.class_of(key) not in "wrGSP"
        and english.ranks.get(key, RARE) > max(10 * lower[key], 8_000 if len(key) > 2 else 30_000)
    ]
    return found, common


def _is_english(word: str, rank: int, english: Vectors) -> bool:
    key = word.lower()
    return rank > COMMON / 2 and english.ranks.get(key, RARE) * 8 < rank and words.class_of(key) in "wr"


def _class(as_word: int, as_proper: int, kind: str, listed: str | None) -> str | None:
    """Return a word's class from its ranks in each case, what it is with a capital, and any list of names."""
    is_name = kind in (words.GIVEN, words.SURNAME)
    if as_word < FUNCTION_WORDS:
        return words.ORDINARY
    if kind in (words.PLACE, words.PLACE_OR_NAME) and as_proper < as_word:
        return words.PLACE_OR_NAME if listed else kind
    if not (is_name or listed):
        is_thing = kind == words.ORDINARY and as_proper < 2 * KEPT_THINGS
        return words.ORDINARY if is_thing or as_word < KEPT_WORDS else None
    name = kind if is_name and listed != words.GIVEN else str(listed)
    if as_word >= KEPT_WORDS or (is_name and as_word > 5 * as_proper):
        return name if kind != words.ORDINARY or as_proper > FREQUENT else name.upper()
    if (is_name and as_proper < as_word) or (
        name == words.GIVEN and as_word > COMMON and as_proper < 3 * as_word
    ):
        return name.upper()
    is_word = not listed and as_proper > 3 * as_word
    return words.ORDINARY if is_word else words.WORD_OR_RARE_SURNAME


def _proper_classes(
    language: Language, vectors: Vectors, given: set[str], surnames: set[str], places: set[str]
) -> dict[str, str]:
    """Return what each capitalised word is, by the words that are used like it."""
    ranks, examples = vectors.ranks, _examples(language, vectors, given, surnames, places)
    capitalised = [word for word in ranks if word.istitle() and word.isalpha()]
    frequent = [word for word in capitalised if ranks[word] < FREQUENT]
    # A frequent word that no list has as a name is not one, so it is a further example of something else.
    for word, chance in vectors.classify(examples, frequent).items():
        is_listed = word in given or word in surnames or words.class_of(as_ascii(word)) not in "wup"
        if not is_listed and chance["given"] + chance["surname"] < 0.97:
            examples["place" if chance["place"] > max(0.4, chance["other"]) else "other"].add(word)
    found = {
        word: _proper_class(chance, ranks[word])
        for word, chance in vectors.classify(examples, capitalised).items()
    }
    found |= dict.fromkeys(examples["other"] & set(frequent), words.ORDINARY)
    found |= {word: words.PLACE_OR_NAME for word in places if found.get(word) in (words.GIVEN, words.SURNAME)}
    own = (
        *language.phrases("names.titles"),
        *language.phrases("names.introducers"),
        *language.words("months"),
    )
    return found | {
        word: words.ORDINARY for word in frequent if as_ascii(word).lower() in own and word not in given
    }


def _proper_class(chances: dict[str, float], rank: int) -> str:
    as_name = chances["given"] + chances["surname"]
    if chances["place"] > 0.3 and as_name + chances["place"] > 0.6 and rank < 2 * KEPT_THINGS:
        return words.PLACE_OR_NAME if as_name > 0.3 else words.PLACE
    if as_name > 0.55:
        return words.GIVEN if chances["given"] > chances["surname"] else words.SURNAME
    return words.ORDINARY if chances["other"] > 0.5 + 0.3 * (rank > KEPT_THINGS) else ""


def _compound_heads(nouns: Iterable[str]) -> set[str]:
    """Return the words that end many of these, and so are nouns too."""
    endings = Counter(noun[start:].title() for noun in nouns for start in range(4, len(noun) - 3))
    return {ending for ending, count in endings.items() if count >= 6}


def _listed(language: Language) -> tuple[set[str], set[str], set[str]]:
    """Return the given names, surnames and places that Faker and Mimesis list."""
    code, locales = language.code, language.get("faker")
    given = {*faker("person", "first_names", locales), *mimesis("person", "names", code)}
    surnames = {*faker("person", "last_names", locales), *mimesis("person", "surnames", code)}
    places = {*faker("address", "^(cities|countries|states|provinces|regions|departments|estados)", locales)}
    places = places.union(*(mimesis("address", key, code) for key in ("city", "state", "country")))
    return *({*_inflected(code, _single(names))} for names in (given, surnames)), {
        *_inflected(code, (place for place in places if place.istitle() and place.isalpha()))
    }


def _single(names: Iterable[str]) -> Iterator[str]:
    return (word for name in names for word in re.split("[ -]", name) if word.istitle() and len(word) > 2)


def _inflected(code: str, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        yield name
        for ending, others in _CASES.get(code, {}).items():
            if name.endswith(ending):
                yield from (name[: len(name) - len(ending)] + other for other in others.split())
                break


def _examples(
    language: Language, vectors: Vectors, given: set[str], surnames: set[str], places: set[str]
) -> dict[str, set[str]]:
    """Return the capitalised words whose class is in no doubt."""
    ranks = vectors.ranks

    def is_proper(word: str) -> bool:
        return word in ranks and ranks.get(word.lower(), RARE) > 4 * ranks[word]

    capitalised = [word for word in ranks if word.istitle() and word.isalpha()]
    other = {word for word in capitalised[:60_000:4] if 2 * ranks.get(word.lower(), RARE) < ranks[word]}
    # Brands, and English words in titles.
    other |= {word for word in capitalised[:12_000] if words.class_of(as_ascii(word)) == words.ORDINARY}
    other |= {
        word for word in list(ranks)[:40_000] if re.fullmatch("[A-Z][a-z]+[A-Z][a-z]+|[A-Z]{3,4}", word)
    }
    if language.get("capitalises_nouns"):
        heads = _compound_heads(capitalised[:150_000])
        other |= {word for word in capitalised[:8_000] if word in heads}
        other |= {word for word in capitalised[::40] if len(word) > 16}
    given, surnames, places = ({*filter(is_proper, names)} for names in (given, surnames, places))
    if language.get("capitalises_nouns"):
        surnames = {name for name in surnames if ranks[name] > COMMON}
    other -= given | surnames | places
    return {
        "given": given - places,
        "surname": surnames - given - places,
        "place": places - given - surnames,
        "other": other,
    }
