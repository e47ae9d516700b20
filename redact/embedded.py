"""Find the keys, strings and numbers of a JSON text, so that they can be replaced where they stand."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hibernate.redact.fields import Marks, leaves

_OPENING = re.compile(r'\s*[\[{"]')
_LITERAL = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s\[\]{},:"]++', re.DOTALL)


class Literal(NamedTuple):
    """A key, string or number in a JSON text, with its offsets, decoded text and hint."""

    start: int
    end: int
    text: str
    hint: str
    is_number: bool


# `Literal(...)` runs Python code, and this does not.
_literal_from: Callable[[tuple[int, int, str, str, bool]], Literal] = partial(tuple.__new__, Literal)


def json_literals(text: str, hint: str, marks: Marks | None = None) -> list[Literal] | None:
    """Return the literals of a JSON text in order, or None if it is not JSON."""
    if not _OPENING.match(text):
        return None
    try:
        # Numbers stay as written: Python refuses to convert very long ones.
        tree = json.loads(text, object_pairs_hook=tuple, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError):
        return None
    return [
        _literal_from((start := match.start(), match.end(), leaf, leaf_hint, text[start] != '"'))
        for match, (leaf, leaf_hint) in zip(_LITERAL.finditer(text), leaves(tree, hint, marks), strict=True)
        if isinstance(leaf, str)
    ]
