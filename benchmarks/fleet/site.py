"""One contender's workers and client, from the benchmark's side."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.fleet.marks import Marks
from hibernate.testing.harness.errors import HarnessError, with_log
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.workers import Workers, new_process

# Inherited settings could change what is measured, or send it elsewhere.
_NOT_INHERITED = ("AWS_", "DBOS", "HIBERNATE_", "LANGCHAIN_", "LANGSMITH_", "OTEL_", "TEMPORAL_")
_STOP_SECONDS = 60

Process = subprocess.Popen[bytes]


def megabytes(process: Process, field: str) -> float:
    """Return a process's resident memory for the field `VmRSS`, or the peak of that for `VmHWM`."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


class Site:
    """One contender's worker processes, and its client process."""

    def __init__(
        self,
        lifetime: contextlib.ExitStack,
        folder: Path,
        module: str,
        environment: Mapping[str, str],
        worker_command: Sequence[str] = (),
    ) -> None:
        self.marks = Marks(folder / "marks", self._check_alive)
        self._module = f"benchmarks.fleet.contenders.{module}"
        self._worker_command = [sys.executable, "-m", *worker_command, self._module]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        self.environment = {**inherited, **environment, "BENCH_MARKS": str(self.marks.path)}
        self._workers = Workers(folder / "log", functools.partial(new_process, env=self.environment))
        self._client: subprocess.Popen[str] | None = None
        lifetime.callback(self.close)

    def add_worker(self, *options: str) -> Process:
        """Start a worker, and wait until it is ready."""
        worker = self._workers.start(*self._worker_command, *options)
        eventually(lambda: self._check_alive() or worker.pid in {one.pid for one in self.marks.of("ready")})
        return worker

    def stop_workers(self) -> None:
        self._workers.stop(self._workers.processes, _STOP_SECONDS)

    def stop(self, worker: Process) -> None:
        """Stop a worker with SIGTERM, so that it leaves no lease behind."""
        self._workers.stop([worker], _STOP_SECONDS)

    def kill(self, pid: int) -> None:
        self._workers.kill(self._workers.find(pid))

    def close(self) -> None:
        self._workers.close()
        if self._client:
            with self._client as client:
                client.kill()
            self._client = None

    def start(self, numbers: Iterable[int], *args: Any) -> None:
        self._ask("start", list(numbers), *args)

    def send(self, numbers: Iterable[int], *args: Any) -> float:
        """Signal each agent, and return the time just before the first send."""
        return float(self._ask("send", list(numbers), *args))

    def send_bulk(self, numbers: Iterable[int]) -> float:
        return float(self._ask("send_bulk", list(numbers)))

    def ask(self, number: int) -> float:
        return float(self._ask("ask", number))

    def rest(self, numbers: Iterable[int]) -> float:
        """Wait until each agent is durably asleep or has ended, and return the time when that was seen."""
        return float(self._ask("rest", list(numbers)))

    def add_sleepers(self, count: int) -> None:
        self.start(range(count))
        self.rest(range(count))

    def _ask(self, *command: Any) -> Any:
        """Send a command to the client's process, and return its answer."""
        client = self._client = self._client or self._start_client()
        assert client.stdin and client.stdout
        print(json.dumps(command), file=client.stdin, flush=True)
        if not (answer := client.stdout.readline()):
            raise HarnessError(with_log(f"The client of {self._module} has ended.", self._workers.log))
        return json.loads(answer)

    def _start_client(self) -> subprocess.Popen[str]:
        with self._workers.log.open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "benchmarks.fleet.client", self._module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self.environment,
                text=True,
            )

    def _check_alive(self) -> None:
        self._workers.check()
