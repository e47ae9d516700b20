"""Keep how a withheld literal of a JSON text was written, such as with `\\u` escapes, to reveal it so."""

import json
from collections.abc import Callable

from hibernate.redact.seals import OPENING, SEALED, unseal, unseen

_ASCII = "ascii"  # This stands for the commonest other spelling, to save sealing the text twice.


def spelling_marker(written: str, text: str, key: str) -> str:
    """Return what to add to a redacted literal, which is nothing if it was written in the usual way."""
    if written == json.dumps(text, ensure_ascii=False):
        return ""
    return unseen(_ASCII if written == json.dumps(text) else written, key)


def not_json_marker(key: str) -> str:
    """Return what to add to a text that only its markers have made valid JSON."""
    return unseen("", key)


def as_written(literal: str, key: str | None, reveal: Callable[[str], str]) -> str | None:
    """Return a redacted literal revealed as it was written, or None if it has no spelling marker."""
    found = SEALED.fullmatch(literal, max(literal.rfind(OPENING), 0))
    if not found or found["label"] or found["escapes"] or not (written := unseal(found["sealed"], key)):
        return None
    return json.dumps(reveal(literal[: found.start()])) if written == _ASCII else written
