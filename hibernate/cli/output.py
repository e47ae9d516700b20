"""Print results. Stored text stays text: no escape sequence or markup gets through."""

import json
import sys

from rich.console import Console
from rich.text import Text

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def say(*parts: str | tuple[str, str]) -> None:
    """Each part is text, or text and its style."""
    pairs = (part if isinstance(part, tuple) else (part, "") for part in parts)
    console.print(Text.assemble(*((printable(text), style) for text, style in pairs)))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_error(error: Exception) -> None:
    print(f"{type(error).__name__}: {printable(str(error))}", file=sys.stderr)
