"""Put values from Faker's locales in place of the identifiers of labelled texts."""

import random
from collections.abc import Callable

from faker import Faker

from benchmarks.redaction.labelled import Labelled, parse
from hibernate.redact.languages.definitions import language

_VALUES: dict[str, Callable[[Faker], str]] = {
    "NAME": lambda fake: (
        f"{fake.last_name()}{fake.first_name()}"
        if fake.locales[0][:2] in ("zh", "ja")
        else f"{fake.first_name()} {fake.last_name()}"
    ),
    "ADDRESS": lambda fake: fake.address().replace("\n", ", "),
    "PHONE": lambda fake: fake.phone_number(),
    "IBAN": lambda fake: fake.iban(),
    "CARD": lambda fake: fake.credit_card_number(),
}


def refill(texts: list[Labelled], code: str, seed: int = 0) -> list[Labelled]:
    """A seed and a version of Faker always give the same texts."""
    fakes, choose = (
        [Faker(locale) for locale in language(code).get("faker").split()],
        random.Random(seed).choice,
    )
    for fake in fakes:
        fake.seed_instance(seed)
    refilled = []
    for text, spans in texts:
        fake, pieces, position = choose(fakes), [], 0
        for start, end, kind in spans:
            value = _VALUES[kind](fake).strip() if kind in _VALUES else text[start:end]
            pieces += [text[position:start], f"[[{kind}|{value}]]"]
            position = end
        refilled.append(parse("".join([*pieces, text[position:]])))
    return refilled
