"""Show the tables and the progress bar of `hibernate ls` and `hibernate stats`."""

import contextlib
from collections.abc import Iterator, Sequence

import rich.progress
from rich.cells import cell_len, set_cell_size
from rich.console import Console

from hibernate.cli.output import console, one_line, say
from hibernate.client.fleet import Progress

_LEAST_DETAIL, _PIPED_DETAIL = 30, 200  # The last column's least width, and its width in a pipe.


@contextlib.contextmanager
def scan_progress() -> Iterator[Progress]:
    """Show a bar on a terminal. It pulses until a scan of the store gives it a length."""
    errors = Console(stderr=True)
    with rich.progress.Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Reading agents", total=None)
        yield lambda refs: bar.track(refs, task_id=task)


def show_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table with one line for each row. Only the last column is cut, so that ids can be copied."""
    lines = [list(map(one_line, row)) for row in (titles, *rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)][:-1]
    last_width = max(console.width - sum(widths), _LEAST_DETAIL) if console.is_terminal else _PIPED_DETAIL
    texts = [
        "".join(map(set_cell_size, cells, widths))
        + (last if cell_len(last) <= last_width else set_cell_size(last, last_width - 3) + "...")
        for *cells, last in lines
    ]
    say((texts[0], "bold"))
    print("\n".join(map(str.rstrip, texts[1:])))
