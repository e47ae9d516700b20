"""One contender's process, from the benchmark's side."""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

BLOCK_STEPS = 20  # Contenders take turns at this many steps, so that all meet the same noise.


@dataclasses.dataclass(frozen=True)
class Job:
    """The work that a contender's process is given, as JSON on its command line."""

    work: str  # "history", "list", "once", "artifacts" or "messages".
    id: str
    steps: int  # How many it takes before its first sleep.
    redis_url: str
    postgres_url: str = ""
    option: str = ""
    resumes: bool = False
    loads_all: bool = False


class Failed(Exception):
    """The contender cannot do this work. Its own message has gone to stderr."""


class Contender:
    """A system under test, whose process takes steps when it is told to."""

    def __init__(self, name: str, module: str, job: Job, environment: Mapping[str, str]) -> None:
        self.name, self.module, self.job = name, module, job
        self._environment = {**os.environ, **environment}
        self._process: subprocess.Popen[str] | None = None
        self.steps = 0

    def start(self, **changes: Any) -> dict[str, Any]:
        """Start the process, with these changes to its job, and return its first report."""
        job = json.dumps(dataclasses.asdict(dataclasses.replace(self.job, **changes)))
        self._process = subprocess.Popen(
            [sys.executable, "-m", f"benchmarks.contenders.{self.module}", job],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            text=True,
        )
        return self._report()

    def run_to(self, step: int) -> list[float]:
        """Run up to this step, and return the seconds that each step took."""
        if step <= self.steps:
            return []
        self.steps = step
        return self._ask(step)

    def sleep(self) -> float:
        """Put the agent to sleep and end the process. Return the seconds that it needed to finish saving."""
        (seconds,) = self._ask(0)
        self.kill()
        return seconds

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _ask(self, step: int) -> list[float]:
        assert self._process and self._process.stdin
        print(step, file=self._process.stdin, flush=True)
        return list(self._report()["seconds"])

    def _report(self) -> dict[str, Any]:
        assert self._process and self._process.stdout
        for line in self._process.stdout:
            if line.startswith("report "):
                return dict(json.loads(line.removeprefix("report ")))
        raise Failed(self.name)
