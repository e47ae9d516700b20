"""Tracebacks as files, lines and functions only, since an exception's message may be personal."""

import traceback

SAVED_TRACEBACK = "__saved_traceback__"


def traceback_text(error: BaseException) -> str:
    """Where `error` was raised, in this process and in those before it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n' for frame in frames]
    earlier: str = vars(error).get(SAVED_TRACEBACK, "")
    return "".join(line for line in lines if line not in earlier) + earlier
