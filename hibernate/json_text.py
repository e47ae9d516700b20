"""Parse the JSON that users give, strictly."""

import json
import math
import re
from typing import Any, NoReturn

from hibernate.errors import BadArgument


def parse_json(text: str, what: str, *, first_line: int = 1) -> Any:
    """Parse strict JSON, or raise `BadArgument` with a hint. `what` names the text in that error."""
    try:
        return json.loads(
            text, object_pairs_hook=_without_repeats, parse_constant=_refuse_constant, parse_float=_finite
        )
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        hint = _hint(text[: error.pos].rstrip(), text[error.pos :].lstrip())
        raise BadArgument(
            f"{what} is not JSON: {error.msg} (line {line}, column {error.colno}).{hint}"
        ) from None
    except ValueError as error:
        raise BadArgument(f"{what} cannot be used: {error}") from None
    except RecursionError:
        raise BadArgument(f"{what} is nested too deeply.") from None


def _hint(before: str, after: str) -> str:
    """Return advice on a common mistake, given the text on each side of where the parser stopped."""
    if after.startswith("```"):
        return " Remove the Markdown fence."
    if after.startswith(("//", "/*", "#")):
        return " JSON has no comments."
    if re.match(r".?,\s*([]}]|$)", before[-1:] + after):  # Python versions stop on different sides of it.
        return " Remove the comma after the last item."
    if not after:
        return " It ends too soon. With --jsonl, each line is one whole value, with no array around them."
    if after[0].isalpha() or after[0] in "'\N{LEFT DOUBLE QUOTATION MARK}":
        return """ Text goes in plain double quotes, as in '"yes"'."""
    return ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the key {name!r:.80} appears twice in one object.")
        fields[name] = value
    return fields


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number.")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.80} is too large a number.")
    return number
