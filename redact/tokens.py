"""Recognise tokens such as `<EMAIL_1>`, and tell them from text that only looks like one."""

import re
from collections.abc import Mapping

KIND = re.compile(r"[A-Z][A-Z0-9_]{0,31}")
DROPPED_DIGITS = 9  # A vault never counts this far.

# A user's own `<EMAIL_1>` is recorded as `<~EMAIL_1>`, and `<~EMAIL_1>` as `<~~EMAIL_1>`.
_TOKEN = re.compile(rf"<(~*+)({KIND.pattern})_\d{{1,{DROPPED_DIGITS - 1}}}>")
_DROPPED = re.compile(rf"<({KIND.pattern})_\d{{{DROPPED_DIGITS}}}>")
_EITHER = re.compile(f"{_TOKEN.pattern}|{_DROPPED.pattern}")


def token_ranges(text: str, *, only_dropped: bool = False) -> list[tuple[int, int]]:
    """Return the ranges of the tokens in a text, escaped ones included."""
    pattern = _DROPPED if only_dropped else _EITHER
    return [match.span() for match in pattern.finditer(text)] if "<" in text else []


def without_dropped_numbers(text: str) -> str:
    """Remove the random numbers from the tokens of dropped values."""
    return _DROPPED.sub(r"<\1>", text) if "<" in text else text


def escape(text: str) -> str:
    """Escape whatever looks like a token, in a text that holds no real one."""
    return _TOKEN.sub(lambda match: f"<~{match[0][1:]}", text) if "<" in text else text


def fill_in(text: str, values: Mapping[str, str]) -> str:
    """Replace tokens with their values and undo escapes, in one pass so that no value is replaced again."""
    return _TOKEN.sub(lambda match: f"<{match[0][2:]}" if match[1] else values.get(match[0], match[0]), text)


def without_numbers(text: str) -> str:
    """Remove the numbers from tokens that were made with another vault, where they mean someone else."""
    return _TOKEN.sub(lambda match: match[0] if match[1] else f"<{match[2]}>", text)
