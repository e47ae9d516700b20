"""Read and write the short texts that the commands and the console share: counts, durations and tags."""

import re

from hibernate.errors import BadArgument

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT_SECONDS = _UNITS | {"w": 7 * 86400}


def counted(count: int, one: str, many: str | None = None) -> str:
    """Return a count with its noun, as in `1 agent` or `2,000 agents`."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def to_duration(text: str) -> float:
    """Convert text such as `15m` or `7d` to seconds."""
    if not (found := re.fullmatch(r"(\d{1,10}(?:\.\d{1,6})?) ?([smhdw])", text.strip())):
        raise BadArgument(
            f"A duration is a number and a unit, as in 90s, 15m, 2h, 7d or 3w, not {text!r:.80}."
        )
    return float(found[1]) * _UNIT_SECONDS[found[2]]


def to_tags(pairs: list[str]) -> dict[str, str]:
    """Convert `KEY=VALUE` texts to a dict."""
    tags: dict[str, str] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        if not (key and value):
            raise BadArgument(f"A tag is KEY=VALUE, not {pair!r:.80}.")
        if tags.setdefault(key, value) != value:
            raise BadArgument(f"No agent has two values for the tag {key!r:.80}. Give one.")
    return tags


def format_duration(seconds: float | None) -> str:
    """Format seconds in the largest unit of which there are at least two."""
    if seconds is None:
        return "-"
    unit = next((unit for unit, length in _UNITS.items() if seconds >= 2 * length), "s")
    return f"{max(seconds, 0) // _UNITS[unit]:.0f}{unit}"
