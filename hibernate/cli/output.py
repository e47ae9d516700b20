"""Print results and ask questions. No escape sequence or markup in stored text reaches the terminal."""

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

_HANGING_INDENT = 4  # The extra indent of a wrapped line.

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
_errors = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    """Escape every unprintable character in the text except line breaks."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    """Escape every unprintable character in the text, line breaks included."""
    return printable(text).replace("\n", "\\n")


def say(*parts: str | tuple[str, str], on_stderr: bool = False) -> None:
    """Print the parts and a line break. Each part is a text, or a text and its style."""
    pairs = (part if isinstance(part, tuple) else (part, "") for part in parts)
    (_errors if on_stderr else console).print(
        Text.assemble(*((printable(text), style) for text, style in pairs))
    )


def say_line(*parts: str | tuple[str, str], indent: int = 0) -> None:
    """Print the parts as one line, which is safe for stored text.

    Stored text must not pass for a line of ours, so its line breaks are escaped and wrapped lines are
    indented.
    """
    pairs = [
        (one_line(part), "") if isinstance(part, str) else (one_line(part[0]), part[1]) for part in parts
    ]
    if not console.is_terminal:
        line = " " * indent + "".join(text for text, _ in pairs)
        print(line.encode(console.encoding, "backslashreplace").decode(console.encoding))
        return
    width = max(console.width - indent - _HANGING_INDENT, 20)
    for number, row in enumerate(Text.assemble(*pairs).wrap(console, width)):
        console.print(Text(" " * (indent + _HANGING_INDENT * bool(number))) + row)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Show a progress bar on a terminal. Yield a function of a label, the amount done and the total."""
    with Progress(console=_errors, transient=True, disable=not _errors.is_terminal) as bar:
        task = bar.add_task("", total=None)
        yield lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total)


def tracking(items: Sequence[T], doing: str) -> Iterable[T]:
    """Iterate over the items, with a progress bar if standard error is a terminal."""
    return track(items, doing, console=_errors, transient=True, disable=not _errors.is_terminal)


def is_confirmed(question: str) -> bool:
    """Ask a question on standard error, and tell whether the answer is yes."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_error(error: Exception) -> None:
    # These two quote stored names, which must not begin a line of their own.
    shown = one_line if isinstance(error, BadArgument | WrongState) else printable
    print(f"{type(error).__name__}: {shown(str(error))}", file=sys.stderr)


def as_pairs(values: dict[str, object]) -> str:
    """Return named JSON values as one line."""
    return ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
