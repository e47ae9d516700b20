"""The soak's workers: start them, replace those that die, resume frozen ones, and roll out new code."""

import os
import random
import secrets
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO

import psutil

from hibernate.testing.harness.errors import with_log
from hibernate.testing.harness.workers import Workers
from hibernate.testing.soak.errors import SoakFailed
from hibernate.testing.soak.evidence import Evidence
from hibernate.testing.soak.forking import ForkedProcess, fork
from hibernate.testing.soak.options import LEASE_SECONDS
from hibernate.testing.soak.scenario import Scenario
from hibernate.testing.soak.site import Site
from hibernate.testing.soak.worker import work
from hibernate.workers.processes import describe_exit

_MOST_FALSE_STARTS = 5
_SETTLED_SECONDS = 5
_DEAD_REMEMBERED = 50


@dataclass
class SoakWorker:
    """One worker process."""

    name: str
    process: ForkedProcess
    is_new_code: bool
    started_at: float = field(default_factory=time.monotonic)
    resume_at: float | None = None
    is_leaving: bool = False

    @property
    def pid(self) -> int:
        assert self.process.pid is not None
        return self.process.pid


class WorkerPool:
    """A fixed number of workers, which `supervise` keeps running."""

    def __init__(self, site: Site, scenario: Scenario, size: int, chance: random.Random) -> None:
        self._site, self._scenario, self._size, self._chance = site, scenario, size, chance
        self.workers: list[SoakWorker] = []
        self.dead: list[str] = []  # The names of the latest to exit, as their leases have them.
        self.is_deployed = False
        self._faults = Evidence(site.folder).faults
        self._launcher = Workers(site.folder / "workers.log", self._fork_worker)
        self._killed: set[int] = set()
        self._false_starts = 0

    @property
    def has_frozen(self) -> bool:
        """True if a worker is stopped by SIGSTOP."""
        return any(worker.resume_at for worker in self.workers)

    @property
    def old_workers(self) -> list[SoakWorker]:
        """The workers whose code is older than the latest deploy."""
        return [worker for worker in self.workers if worker.is_new_code != self.is_deployed]

    def supervise(self) -> None:
        """Replace the workers that have exited, and resume those that have been frozen for long enough."""
        ended = [worker for worker in self.workers if not worker.process.is_alive()]
        # The faults are read second, since a worker records its own kill just before it dies.
        self._killed |= {fault["pid"] for fault in self._faults.read_new() if fault["kind"] == "kill"}
        for worker in ended:
            self._remove_exited(worker)
        for worker in self.workers:
            if worker.resume_at and time.monotonic() > worker.resume_at:
                os.kill(worker.pid, signal.SIGCONT)
                worker.resume_at = None
            elif not worker.resume_at and _is_stopped(worker):
                self._site.note_fault("freeze", pid=worker.pid)
                worker.resume_at = time.monotonic() + LEASE_SECONDS * self._chance.uniform(1.5, 4)
        while len(self.workers) < self._size:
            self._start()

    def kill_one(self) -> None:
        """Kill a worker at random, wherever it is in its work."""
        worker = self._chance.choice(self.workers)
        if worker.process.is_alive():
            self._site.note_fault("kill", where="anywhere", pid=worker.pid)
            worker.process.kill()

    def retire_one(self) -> None:
        """Ask one worker with the old code to stop, as a rolling deploy would."""
        if (old := self.old_workers) and not any(worker.is_leaving for worker in self.workers):
            old[0].is_leaving = True
            old[0].process.terminate()

    def memory(self) -> dict[str, int]:
        """Return each worker's resident bytes, by its name."""
        found = {}
        for worker in self.workers:
            try:
                found[worker.name] = psutil.Process(worker.pid).memory_info().rss
            except psutil.NoSuchProcess:
                continue
        return found

    def close(self) -> None:
        self._launcher.close()

    def _start(self) -> None:
        name, deploy = secrets.token_hex(8), self._scenario.deploy if self.is_deployed else None
        folders = [os.path.abspath(deploy)] if deploy else []
        self.workers.append(SoakWorker(name, self._launcher.start(name, *folders), self.is_deployed))

    def _fork_worker(
        self, command: Sequence[str], /, *, stdout: IO[bytes], stderr: IO[bytes]
    ) -> ForkedProcess:
        """Fork a worker. Its "command" is its name, and then the folders that go first on its path."""
        name, *folders = command
        variables = {**os.environ, "HIBERNATE_LINGER_SECONDS": self._chance.choice(("0", "0", "0.05"))}
        return fork(work, name, self._site.group, variables, folders, stderr.name)

    def _remove_exited(self, worker: SoakWorker) -> None:
        """Forget a worker that has exited, and note that as a trouble unless the soak caused it."""
        self.workers.remove(worker)
        self.dead = [*self.dead[-_DEAD_REMEMBERED:], worker.name]
        how = describe_exit(worker.process)
        left = worker.is_leaving and worker.process.exitcode in (0, -signal.SIGTERM)
        if left or worker.pid in self._killed:
            self._killed.discard(worker.pid)
        else:
            site, is_young = self._site, time.monotonic() < worker.started_at + _SETTLED_SECONDS
            site.evidence.troubles.append(
                at_ms=site.shared.now_ms(), what=f"A worker died unprovoked ({how})."
            )
            self._false_starts = self._false_starts + 1 if is_young else 0
            if self._false_starts >= _MOST_FALSE_STARTS and worker.process.exitcode == 1:
                raise SoakFailed(with_log("The workers exit as they start.", self._launcher.log))
        self._launcher.kill(worker.process)
        worker.process.close()


def _is_stopped(worker: SoakWorker) -> bool:
    try:
        return psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return False
