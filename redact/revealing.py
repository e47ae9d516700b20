"""Put the values back in a record."""

import json
from collections.abc import Mapping

from hibernate.redact.embedded import json_literals
from hibernate.redact.reading import splice
from hibernate.redact.redactor import JsonValue, keep_every_key
from hibernate.redact.tokens import fill_in, token_ranges


def reveal(record: JsonValue, values: Mapping[str, str]) -> JsonValue:
    """Return a record with its tokens replaced by `values`, which is a parsed vault.

    A number comes back as text, and JSON inside a string stays valid.
    """
    if isinstance(record, dict):
        return keep_every_key([(_text(key, values), reveal(item, values)) for key, item in record.items()])
    if isinstance(record, list):
        return [reveal(item, values) for item in record]
    return _text(record, values) if isinstance(record, str) else record


def _text(text: str, values: Mapping[str, str]) -> str:
    if "<" not in text:
        return text
    literals = json_literals(text, "")
    if not literals:
        return fill_in(text, values)
    # Tokens are never written with escapes, so one that takes decoding to appear is the user's own text.
    literals = [
        one for one in literals if len(token_ranges(one.text)) == len(token_ranges(text[one.start : one.end]))
    ]
    changed = ((one, shown) for one in literals if (shown := _text(one.text, values)) != one.text)
    return splice(
        text, ((one.start, one.end, json.dumps(shown, ensure_ascii=False)) for one, shown in changed)
    )
