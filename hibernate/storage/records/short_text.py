"""Shorten values that have been redacted."""

import json
from typing import Any

SHORT_VALUE, _SHORT_ARGUMENTS = 80, 240


def in_short(arguments: Any) -> str:
    """Return a call's arguments as one short line.

    They must be redacted already, since cutting a value first could hide it from detection.
    """
    pairs = arguments.items() if isinstance(arguments, dict) else ()
    texts = (f"{name}={cut(json.dumps(value, ensure_ascii=False), SHORT_VALUE)}" for name, value in pairs)
    return cut(", ".join(texts), _SHORT_ARGUMENTS)


def with_short_values(redacted: dict[str, Any]) -> dict[str, Any]:
    """Return named values with each long one replaced by the start of its JSON."""
    texts = {name: json.dumps(value, ensure_ascii=False) for name, value in redacted.items()}
    return {
        cut(name, SHORT_VALUE): redacted[name] if len(text) <= SHORT_VALUE else cut(text, SHORT_VALUE)
        for name, text in texts.items()
    }


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
