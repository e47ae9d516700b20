"""Print results. Stored text stays text: no escape sequence or markup gets through."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import track
from rich.text import Text

T = TypeVar("T")
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
_errors = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def say(*parts: str | tuple[str, str], on_stderr: bool = False) -> None:
    """Each part is text, or text and its style."""
    pairs = (part if isinstance(part, tuple) else (part, "") for part in parts)
    (_errors if on_stderr else console).print(
        Text.assemble(*((printable(text), style) for text, style in pairs))
    )


def tracking(items: Sequence[T], doing: str) -> Iterable[T]:
    """With a progress bar, on a terminal."""
    return track(items, doing, console=_errors, transient=True, disable=not _errors.is_terminal)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_error(error: Exception) -> None:
    print(f"{type(error).__name__}: {printable(str(error))}", file=sys.stderr)
