"""Start worker processes that share one log, and end them."""

import contextlib
import subprocess
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import IO, Generic, Protocol, TypeVar

from hibernate.testing.harness.errors import HarnessError, with_log


class Process(Protocol):
    """The part of `subprocess.Popen` that waits for a process and ends it."""

    @property
    def pid(self) -> int | None: ...
    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def terminate(self) -> None: ...
    def kill(self) -> None: ...


P = TypeVar("P", bound=Process)
P_co = TypeVar("P_co", bound=Process, covariant=True)


class Spawn(Protocol[P_co]):
    """A way to start a process, such as a new interpreter or a fork of a warm one."""

    def __call__(self, command: Sequence[str], /, *, stdout: IO[bytes], stderr: IO[bytes]) -> P_co: ...


def new_process(
    command: Sequence[str], /, *, stdout: IO[bytes], stderr: IO[bytes], env: dict[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Run a command line with nothing on its standard input. This is the plainest `Spawn`."""
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=env)


@contextlib.contextmanager
def process_group() -> Iterator[int]:
    """Yield a process group whose members are killed when the block ends, or when this process dies."""
    # The group's leader waits for its pipe to close, which happens even after a SIGKILL.
    with subprocess.Popen(
        ["sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0
    ) as leader:
        yield leader.pid


class Workers(Generic[P]):
    """A set of processes that `spawn` starts, and whose output is appended to `log`."""

    def __init__(self, log: Path, spawn: Spawn[P]) -> None:
        self.log, self._spawn = log, spawn
        self.processes: list[P] = []  # Oldest first. One that exits by itself stays here.

    @property
    def output(self) -> str:
        """All that the processes have written so far."""
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def start(self, *command: str) -> P:
        with open(self.log, "ab") as log:
            process = self._spawn(command, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def find(self, pid: int) -> P | None:
        return next((process for process in self.processes.copy() if process.pid == pid), None)

    def kill(self, process: P) -> int:
        """Kill a process with SIGKILL, unless it has exited. Forget it, and return its exit code."""
        self.processes.remove(process)
        process.kill()
        return process.wait()

    def stop(self, processes: Sequence[P], grace_seconds: float) -> None:
        """Send these processes SIGTERM, and kill each that has not exited after `grace_seconds`."""
        for process in (processes := list(processes)):
            process.terminate()
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace_seconds)
            self.kill(process)

    def close(self) -> None:
        """Kill all the processes."""
        for process in self.processes.copy():
            self.kill(process)

    def check(self, expected: Container[int] = ()) -> None:
        """Raise `HarnessError` if a process has exited with a code that is not `expected`."""
        for process in self.processes.copy():
            if (code := process.poll()) is not None and code not in expected:
                raise HarnessError(with_log(f"A worker exited with code {code}.", self.log))
