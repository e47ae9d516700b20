"""Start the soak's processes by forking a warm one.

A new interpreter for each killed worker would take longer than all the rest of the soak.
"""

import multiprocessing
import os
import subprocess
from collections.abc import Callable, Mapping
from multiprocessing.context import ForkServerProcess
from typing import Any

_PRELOADED = [
    f"{__package__}.worker",
    f"{__package__}.relay",
    "hibernate.cli.app",
    "hibernate.memory.history",
    "hibernate.store.objects.s3",
]


class ForkedProcess(ForkServerProcess):
    """A process of `multiprocessing` that can be waited for like a `subprocess.Popen`."""

    def poll(self) -> int | None:
        return self.exitcode

    def wait(self, timeout: float | None = None) -> int:
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.name, timeout or 0)
        return self.exitcode


def fork(target: Callable[..., None], *args: Any) -> ForkedProcess:
    """Call `target(*args)` in a new process."""
    multiprocessing.set_forkserver_preload(_PRELOADED)
    process = ForkedProcess(target=target, args=args)
    process.start()
    return process


def replace_environment(variables: Mapping[str, str]) -> None:
    """Make these the only environment variables of this process."""
    os.environ.clear()
    os.environ.update(variables)
