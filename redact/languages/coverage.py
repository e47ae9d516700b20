"""Find the text that is in a language or a script which detection does not cover."""

import re
import unicodedata

from hibernate.redact.spans import Span

_OTHER_SCRIPT = re.compile("[\u0370-\u1cff\uac00-\ud7af]")


def uncovered(text: str) -> list[Span]:
    """Return the sorted ranges that are not covered, each with the name of its script or language."""
    name = is_uncovered_name(text)
    return [Span(len(text) - len(text.lstrip()), len(text.rstrip()), name)] if name else []


def is_uncovered_name(name: str) -> str:
    """Return the script or language of a field's name if that is not covered, or else an empty string."""
    found = None if name.isascii() else _OTHER_SCRIPT.search(name)
    return unicodedata.name(found[0], "other").split()[0].title() if found else ""
