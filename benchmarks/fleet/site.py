"""One contender's workers and client, from the benchmark's side."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.fleet.marks import Marks
from support.servers import eventually

# Inherited settings could change what is measured, or send it elsewhere.
_NOT_INHERITED = ("AWS_", "DBOS", "HIBERNATE_", "LANGCHAIN_", "LANGSMITH_", "OTEL_", "TEMPORAL_")
_LOG_CHARACTERS_SHOWN = 3000

Process = subprocess.Popen[str]


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}


def megabytes(process: Process, field: str) -> float:
    """`VmRSS` is its resident memory, and `VmHWM` the peak of that."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


class Site:
    def __init__(
        self,
        lifetime: contextlib.ExitStack,
        folder: Path,
        module: str,
        environment: Mapping[str, str],
        worker_command: Sequence[str] = (),
    ) -> None:
        self.marks = Marks(folder / "marks", self._check_alive)
        self._module, self._log = f"benchmarks.fleet.contenders.{module}", folder / "log"
        self._worker_command = [*worker_command, self._module]
        self.environment = {**clean_environment(), **environment, "BENCH_MARKS": str(self.marks.path)}
        self._processes: dict[int, Process] = {}
        self._client: Process | None = None
        lifetime.callback(self.close)

    def add_worker(self, *options: str) -> Process:
        worker = self._run(*self._worker_command, *options)
        eventually(lambda: self._check_alive() or worker.pid in {one.pid for one in self.marks.of("ready")})
        return worker

    def stop_workers(self) -> None:
        for worker in [process for process in self._processes.values() if process is not self._client]:
            self.stop(worker)

    def stop(self, worker: Process) -> None:
        """With SIGTERM, so that it leaves no lease behind."""
        worker.terminate()
        worker.wait(timeout=60)
        del self._processes[worker.pid]

    def kill(self, pid: int) -> None:
        with self._processes.pop(pid) as process:
            process.kill()

    def close(self) -> None:
        for pid in list(self._processes):
            self.kill(pid)

    def start(self, numbers: Iterable[int], *args: Any) -> None:
        self._ask("start", list(numbers), *args)

    def send(self, numbers: Iterable[int], *args: Any) -> float:
        """Signals each agent. Gives the time just before the first send."""
        return float(self._ask("send", list(numbers), *args))

    def send_bulk(self, numbers: Iterable[int]) -> float:
        return float(self._ask("send_bulk", list(numbers)))

    def rest(self, numbers: Iterable[int]) -> float:
        """Waits until each is durably asleep or has ended, and gives the time when that was seen."""
        return float(self._ask("rest", list(numbers)))

    def add_sleepers(self, count: int) -> None:
        self.start(range(count))
        self.rest(range(count))

    def _run(self, *command: str, piped: bool = False) -> Process:
        with self._log.open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *command],
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                env=self.environment,
                text=True,
            )
        self._processes[process.pid] = process
        return process

    def _ask(self, *command: Any) -> Any:
        self._client = self._client or self._run("benchmarks.fleet.client", self._module, piped=True)
        assert self._client.stdin and self._client.stdout
        print(json.dumps(command), file=self._client.stdin, flush=True)
        if not (answer := self._client.stdout.readline()):
            raise self._failure()
        return json.loads(answer)

    def _check_alive(self) -> None:
        if any(process.poll() is not None for process in self._processes.values()):
            raise self._failure()

    def _failure(self) -> RuntimeError:
        log = self._log.read_text()[-_LOG_CHARACTERS_SHOWN:]
        return RuntimeError(f"A process of {self._module} has ended. The log ends with:\n{log}")
