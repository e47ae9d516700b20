"""Format tracebacks as files, lines and functions only, since an exception's message may be personal."""

import traceback

SAVED_TRACEBACK = "__saved_traceback__"


def traceback_text(error: BaseException) -> str:
    """Return the frames through which `error` passed, in this process and before it was saved."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n' for frame in frames]
    earlier: str = vars(error).get(SAVED_TRACEBACK, "")
    return "".join(line for line in lines if line not in earlier) + earlier
