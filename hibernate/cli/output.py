"""Print results. Stored text stays text: no escape sequence or markup gets through."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import Progress, track
from rich.text import Text

from hibernate.errors import BadArgument, WrongState

T = TypeVar("T")
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_HANGING = 4

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
_errors = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def say(*parts: str | tuple[str, str], on_stderr: bool = False) -> None:
    """Each part is text, or text and its style."""
    pairs = (part if isinstance(part, tuple) else (part, "") for part in parts)
    (_errors if on_stderr else console).print(
        Text.assemble(*((printable(text), style) for text, style in pairs))
    )


def say_line(*parts: str | tuple[str, str], indent: int = 0) -> None:
    """For stored text, which must not begin a line of its own: not by a line break, nor by wrapping."""
    pairs = [
        (one_line(part), "") if isinstance(part, str) else (one_line(part[0]), part[1]) for part in parts
    ]
    if not console.is_terminal:
        line = " " * indent + "".join(text for text, _ in pairs)
        print(line.encode(console.encoding, "backslashreplace").decode(console.encoding))
        return
    width = max(console.width - indent - _HANGING, 20)
    for number, row in enumerate(Text.assemble(*pairs).wrap(console, width)):
        console.print(Text(" " * (indent + _HANGING * bool(number))) + row)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar, on a terminal. Call what this gives with what is being done, how much is, and of how much."""
    with Progress(console=_errors, transient=True, disable=not _errors.is_terminal) as bar:
        task = bar.add_task("", total=None)
        yield lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total)


def tracking(items: Sequence[T], doing: str) -> Iterable[T]:
    """With a progress bar, on a terminal."""
    return track(items, doing, console=_errors, transient=True, disable=not _errors.is_terminal)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_error(error: Exception) -> None:
    shown = (
        one_line if isinstance(error, BadArgument | WrongState) else printable
    )  # Those quote stored names.
    print(f"{type(error).__name__}: {shown(str(error))}", file=sys.stderr)
