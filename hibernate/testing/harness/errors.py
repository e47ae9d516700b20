"""The error that the harness raises."""

from pathlib import Path

_LINES_SHOWN = 20


class HarnessError(RuntimeError):
    """A server or a worker could not be started, or has stopped by itself."""


def with_log(problem: str, log: Path) -> str:
    """Return the problem, followed by the last lines of the log."""
    lines = log.read_text(errors="replace").splitlines()[-_LINES_SHOWN:]
    return "\n".join([f"{problem} The log ends with:", *lines])
