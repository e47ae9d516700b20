"""Write the marks by which agents tell the benchmark where they are.

It imports nothing of hibernate's, since peers and other commits run it too.
"""

import functools
import json
import os
import time
from collections.abc import Callable


@functools.cache
def _file() -> int:
    """Return the ledger's descriptor. It stays open, so that a mark costs only one system call."""
    return os.open(os.environ["BENCH_MARKS"], os.O_WRONLY | os.O_APPEND)


def mark(kind: str, number: int = 0, clock: Callable[[], float] = time.monotonic) -> None:
    """Record that an agent has reached this point. On Linux, all processes share `time.monotonic`."""
    entry = {"kind": kind, "number": number, "at": clock(), "pid": os.getpid()}
    os.write(_file(), f"{json.dumps(entry)}\n".encode())
