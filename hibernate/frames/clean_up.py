"""Tell whether running code is clean-up: a `finally`, an `__aexit__`, or a handler that ends in `raise`."""

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import FrameType

from hibernate.frames.source import compile_quietly

# For each file, this maps a line of clean-up to the line of its `try`.
_by_file: dict[str, dict[int, int]] = {}


def read_clean_up_blocks(filename: str) -> None:
    """Read and remember which lines of a file are clean-up.

    Call this at import, since a deploy may replace the file under a running worker.
    """
    _by_file[filename] = _clean_up_lines("".join(linecache.getlines(filename)))


def is_cleaning_up(ignored_modules: tuple[str, ...] = ()) -> bool:
    """Tell whether any coroutine that led to this call is running clean-up.

    Coroutines in modules whose names begin with one of `ignored_modules` do not count.
    """
    frame: FrameType | None = sys._getframe()
    is_ignored = False
    while frame:
        code = frame.f_code
        if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            module = str(frame.f_globals.get("__name__"))
            if module != "contextlib":  # contextlib counts as part of the generator that it drives.
                is_ignored = module.startswith(ignored_modules)
            if not is_ignored and _is_in_clean_up(frame, module.partition(".")[0]):
                return True
        frame = frame.f_back
    return False


def _is_in_clean_up(frame: FrameType, package: str) -> bool:
    code = frame.f_code
    if code.co_filename not in _by_file:
        _by_file[code.co_filename] = {}
        if package not in ("asyncio", "contextlib", "hibernate"):
            read_clean_up_blocks(code.co_filename)
    # A function that is only defined in such a block began after its `try`.
    began_at = _by_file[code.co_filename].get(frame.f_lineno, 0)
    return code.co_name.endswith("__aexit__") or began_at >= code.co_firstlineno


@functools.lru_cache(maxsize=4)
def _clean_up_lines(source: str) -> dict[int, int]:
    """Map each line of clean-up to the line of the innermost `try` that it belongs to."""
    try:
        nodes = ast.walk(compile_quietly(source, "<source>", ast.PyCF_ONLY_AST))
    except (SyntaxError, ValueError):
        return {}
    return {
        line: node.lineno
        for node in nodes
        if isinstance(node, ast.Try | ast.TryStar)
        for block in _clean_up_blocks(node)
        for line in range(block[0].lineno, (block[-1].end_lineno or 0) + 1)
    }


def _clean_up_blocks(node: ast.Try | ast.TryStar) -> Iterator[list[ast.stmt]]:
    yield from (handler.body for handler in node.handlers if isinstance(handler.body[-1], ast.Raise))
    if node.finalbody:
        yield node.finalbody
