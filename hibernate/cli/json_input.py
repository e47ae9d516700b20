"""Read the JSON that users give: on the command line, in a file, or one value a line."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from hibernate.errors import BadArgument
from hibernate.snapshot.parcels import MAX_MESSAGE_BYTES


def parse_json(text: str, what: str, *, first_line: int = 1) -> Any:
    """Parse strict JSON, or raise `BadArgument` with a hint. `what` names the text in that error."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_refuse_constant)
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


def read_json(path: Path) -> Any:
    """Read one JSON value from a file, or from standard input if the path is `-`."""
    return parse_json(_read(path), str(path))


def read_json_lines(path: Path, check: Callable[[Any, str], Any] = lambda value, where: value) -> list[Any]:
    """Read a JSON value from each line, and pass it through `check` with a name for its line.

    Every line is read before any is returned, so that a bad one is found before anything is done.
    """
    lines = [(number, line) for number, line in enumerate(_read(path).split("\n"), 1) if line.strip()]
    return [
        check(parse_json(line, where := f"Line {number} of {path}", first_line=number), where)
        for number, line in lines
    ]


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


def _read(path: Path) -> str:
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, encoding="utf-8-sig") as file:
            text = file.read(MAX_MESSAGE_BYTES + 1)
    except OSError as error:
        raise BadArgument(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadArgument(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_MESSAGE_BYTES:
        raise BadArgument(f"{path} is longer than {MAX_MESSAGE_BYTES // 2**20} MiB. Split it.")
    if "\0" in text:
        raise BadArgument(f"{path} is not UTF-8 text: it has zero bytes. Save it as UTF-8.")
    if not text.strip():
        raise BadArgument(f"{path} is empty.")
    return text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the key {name!r:.80} appears twice in one object.")
        fields[name] = value
    return fields


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number.")
