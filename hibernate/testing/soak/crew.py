"""The soak's workers: start them, replace the dead, thaw the frozen, and roll out new code."""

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
class Member:
    name: str
    process: ForkedProcess
    is_new_code: bool
    born_at: float = field(default_factory=time.monotonic)
    thaw_at: float | None = None
    is_leaving: bool = False

    @property
    def pid(self) -> int:
        assert self.process.pid is not None
        return self.process.pid


class Crew:
    def __init__(self, site: Site, scenario: Scenario, size: int, chance: random.Random) -> None:
        self._site, self._scenario, self._size, self._chance = site, scenario, size, chance
        self.members: list[Member] = []
        self.dead: list[str] = []  # Names, as leases have them.
        self.is_deployed = False
        self._faults = Evidence(site.folder).faults
        self._workers = Workers(site.folder / "workers.log", self._fork_worker)
        self._killed: set[int] = set()
        self._false_starts = 0

    @property
    def has_frozen(self) -> bool:
        return any(member.thaw_at for member in self.members)

    @property
    def old_members(self) -> list[Member]:
        return [member for member in self.members if member.is_new_code != self.is_deployed]

    def tend(self) -> None:
        ended = [member for member in self.members if not member.process.is_alive()]
        # After that, since a worker writes of its own death first.
        self._killed |= {fault["pid"] for fault in self._faults.read_new() if fault["kind"] == "kill"}
        for member in ended:
            self._bury(member)
        for member in self.members:
            if member.thaw_at and time.monotonic() > member.thaw_at:
                os.kill(member.pid, signal.SIGCONT)
                member.thaw_at = None
            elif not member.thaw_at and _is_stopped(member):
                self._site.note_fault("freeze", pid=member.pid)
                member.thaw_at = time.monotonic() + LEASE_SECONDS * self._chance.uniform(1.5, 4)
        while len(self.members) < self._size:
            self._start()

    def kill_one(self) -> None:
        member = self._chance.choice(self.members)
        if member.process.is_alive():
            self._site.note_fault("kill", where="anywhere", pid=member.pid)
            member.process.kill()

    def retire_one(self) -> None:
        """One with the old code, as a rolling deploy would."""
        if (old := self.old_members) and not any(member.is_leaving for member in self.members):
            old[0].is_leaving = True
            old[0].process.terminate()

    def memory(self) -> dict[str, int]:
        found = {}
        for member in self.members:
            try:
                found[member.name] = psutil.Process(member.pid).memory_info().rss
            except psutil.NoSuchProcess:
                continue
        return found

    def close(self) -> None:
        self._workers.close()

    def _start(self) -> None:
        name, deploy = secrets.token_hex(8), self._scenario.deploy if self.is_deployed else None
        folders = [os.path.abspath(deploy)] if deploy else []
        self.members.append(Member(name, self._workers.start(name, *folders), self.is_deployed))

    def _fork_worker(
        self, command: Sequence[str], /, *, stdout: IO[bytes], stderr: IO[bytes]
    ) -> ForkedProcess:
        """Fork a worker. Its "command" is its name, and then the folders that go first on its path."""
        name, *folders = command
        variables = {**os.environ, "HIBERNATE_LINGER_SECONDS": self._chance.choice(("0", "0", "0.05"))}
        return fork(work, name, self._site.group, variables, folders, stderr.name)

    def _bury(self, member: Member) -> None:
        self.members.remove(member)
        self.dead = [*self.dead[-_DEAD_REMEMBERED:], member.name]
        how = describe_exit(member.process)
        left = member.is_leaving and member.process.exitcode in (0, -signal.SIGTERM)
        if left or member.pid in self._killed:
            self._killed.discard(member.pid)
        else:
            site, is_young = self._site, time.monotonic() < member.born_at + _SETTLED_SECONDS
            site.evidence.troubles.append(
                at_ms=site.board.now_ms(), what=f"A worker died unprovoked ({how})."
            )
            self._false_starts = self._false_starts + 1 if is_young else 0
            if self._false_starts >= _MOST_FALSE_STARTS and member.process.exitcode == 1:
                raise SoakFailed(with_log("The workers exit as they start.", self._workers.log))
        self._workers.kill(member.process)
        member.process.close()


def _is_stopped(member: Member) -> bool:
    try:
        return psutil.Process(member.pid).status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return False
