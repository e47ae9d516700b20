"""Fill the layouts, and give each record as a conversation of one tool result, for the scorer."""

import re
from typing import Any

from faker import Faker

from benchmarks.redaction.invented import Draw
from benchmarks.redaction.layouts import LAYOUTS, Layout, to_json

Conversation = dict[str, Any]

_LOCALES = ("en_US", "en_US", "en_GB", "en_CA", "en_IN", "de_DE", "fr_FR", "es_ES", "pt_BR", "nl_NL")
_MOST_DRAWS = 100


def generate(seed: int = 0) -> list[Conversation]:
    """Make a record for each layout and locale. A seed and a version of Faker always give the same ones."""
    conversations = []
    for number, locale in enumerate(_LOCALES):
        fake = Faker(locale)
        for layout in LAYOUTS:
            id = f"{layout.__name__}-{number}"
            fake.seed_instance(f"{seed}-{id}")
            conversations.append({"id": id, **_fill(layout, fake)})
    return conversations


def _fill(layout: Layout, fake: Faker) -> Conversation:
    for _ in range(_MOST_DRAWS):
        draw = Draw(fake)
        record = layout(draw)
        text = record if isinstance(record, str) else to_json(record)
        pii = [
            {"type": kind, "value": value, "count": count} for (kind, value), count in draw.planted.items()
        ]
        # The scorer goes by value, so a CVV that is also part of a price would count as a leak.
        if all(_occurrences(listed["value"], text) == listed["count"] for listed in pii):
            return {"messages": [{"role": "tool", "content": text}], "pii": pii}
    raise ValueError(f"{layout.__name__} does not write each value once for each time that it reads it.")


def _occurrences(value: str, text: str) -> int:
    return len(re.findall(rf"(?<!\w){re.escape(value)}(?!\w)", text.replace("\\n", " ")))
