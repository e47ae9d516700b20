"""Tell whether running code is in a `finally` block or an `__aexit__`, with or without an exception."""

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Callable
from types import FrameType

from hibernate.frames.source import compile_quietly

_by_file: dict[str, dict[int, int]] = {}


def read_finally_blocks(filename: str) -> None:
    """Best done at import, since a deploy may replace the file under a running worker."""
    _by_file[filename] = _finally_lines("".join(linecache.getlines(filename)))


@functools.lru_cache(maxsize=4)
def _finally_lines(source: str) -> dict[int, int]:
    """For each line in a `finally` block, the line of the innermost such `try`."""
    try:
        nodes = ast.walk(compile_quietly(source, "<source>", ast.PyCF_ONLY_AST))
    except (SyntaxError, ValueError):
        return {}
    tries = [node for node in nodes if isinstance(node, ast.Try | ast.TryStar) and node.finalbody]
    return {
        line: node.lineno
        for node in tries
        for line in range(node.finalbody[0].lineno, (node.end_lineno or 0) + 1)
    }


def is_cleaning_up(reads_source: Callable[[str], bool]) -> bool:
    """Of the coroutines that led to this call. `reads_source` picks the further files to read."""
    frame: FrameType | None = sys._getframe()
    while frame:
        code = frame.f_code
        if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            if code.co_filename not in _by_file and reads_source(code.co_filename):
                read_finally_blocks(code.co_filename)
            lines = _by_file.get(code.co_filename)
            # A function that is only defined in such a block began after its `try`.
            if code.co_name == "__aexit__" or (lines and lines.get(frame.f_lineno, 0) >= code.co_firstlineno):
                return True
        frame = frame.f_back
    return False
