"""Recognise tokens such as `<EMAIL_1>`, and tell them from text that only looks like one."""

import re
from collections.abc import Mapping

from hibernate.redact.seals import KEY_ENTRY, SEALED, unseal

KIND = re.compile(r"[A-Z][A-Z0-9_]{0,31}")
DROPPED_DIGITS = 9  # A vault never counts this far.

# A user's own `<EMAIL_1>` is recorded as `<~EMAIL_1>`, and `<~EMAIL_1>` as `<~~EMAIL_1>`.
_TOKEN = re.compile(rf"<(~*+)({KIND.pattern})_\d{{1,{DROPPED_DIGITS - 1}}}>")
_DROPPED = re.compile(rf"<({KIND.pattern})_\d{{{DROPPED_DIGITS}}}>")
_EITHER = re.compile(f"{_TOKEN.pattern}|{_DROPPED.pattern}")
_REVEALED = re.compile(f"{_TOKEN.pattern}|{SEALED.pattern}")


def token_ranges(text: str, *, only_dropped: bool = False) -> list[tuple[int, int]]:
    """Return the ranges of the tokens in a text, escaped ones included."""
    pattern = _DROPPED if only_dropped else _EITHER
    return [match.span() for match in pattern.finditer(text)] if "<" in text else []


def without_dropped_numbers(text: str) -> str:
    """Remove the random numbers from the tokens of dropped values."""
    return _DROPPED.sub(r"<\1>", text) if "<" in text else text


def escape(text: str) -> str:
    """Escape whatever looks like a token or a sealed marker, in a text that holds no real one."""
    return _REVEALED.sub(lambda match: f"<~{match[0][1:]}", text) if "<" in text else text


def fill_in(text: str, values: Mapping[str, str]) -> str:
    """Put back the values and the withheld texts, and undo escapes, in one pass so that none is redone."""

    def revealed(match: re.Match[str]) -> str:
        if match[0][1] == "~":
            return f"<{match[0][2:]}"
        if not match["sealed"]:
            return values.get(match[0], match[0])
        if (inner := unseal(match["sealed"], values.get(KEY_ENTRY))) is None:
            return match[0]
        return fill_in(inner, values) if match["label"] else ""

    return _REVEALED.sub(revealed, text)


def without_numbers(text: str) -> str:
    """Remove the numbers from tokens that were made with another vault, where they mean someone else."""
    return _TOKEN.sub(lambda match: match[0] if match[1] else f"<{match[2]}>", text)
