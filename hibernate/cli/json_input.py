"""Read the JSON that users give: on the command line, in a file, or one value a line."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hibernate.errors import BadArgument
from hibernate.json_text import parse_json
from hibernate.snapshot.parcels import MAX_MESSAGE_BYTES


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
