"""Put the values and the withheld texts back in a record, or make it fit to be shown without them."""

import copy
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from hibernate.redact.embedded import json_literals
from hibernate.redact.reading import splice
from hibernate.redact.redactor import JsonValue, keep_every_key
from hibernate.redact.seals import KEY_ENTRY, without_seals
from hibernate.redact.spelling import as_written
from hibernate.redact.tokens import fill_in, token_ranges


def reveal(record: JsonValue, values: Mapping[str, str]) -> JsonValue:
    """Return a record with its tokens and sealed markers replaced. `values` is a parsed vault.

    A number comes back as text, and JSON inside a string stays valid.
    """
    revealed: JsonValue = with_texts(record, functools.partial(_text, values=values))
    return revealed


def unrevealed(record: Any) -> Any:
    """Return a record as it is shown, without the sealed parts of its markers."""
    return with_texts(record, without_seals)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return JSON data with each key and string passed through `change`."""
    if isinstance(value, dict):
        return keep_every_key([(change(key), with_texts(item, change)) for key, item in value.items()])
    if isinstance(value, list):
        return like(value, [with_texts(item, change) for item in value])
    return change(value) if isinstance(value, str) else value


def like(model: list[Any], items: list[Any]) -> list[Any]:
    """Return items in a list of the same class as `model`, with its attributes."""
    if type(model) is list:
        return items
    (same := copy.copy(model))[:] = items
    return same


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
    changes = ((one.start, one.end, _literal(one.text, values)) for one in literals if "<" in one.text)
    return splice(text, (change for change in changes if change[2]))


def _literal(text: str, values: Mapping[str, str]) -> str:
    """Return a literal revealed and written as JSON, or an empty string if it has nothing to reveal."""
    if written := as_written(text, values.get(KEY_ENTRY), functools.partial(_text, values=values)):
        return written
    return "" if (shown := _text(text, values)) == text else json.dumps(shown, ensure_ascii=False)
