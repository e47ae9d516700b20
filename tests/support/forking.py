"""Workers that begin at once: one process imports the application, which takes seconds, and forks each."""

import contextlib
import os
import select
import signal
import subprocess
import sys

from support.servers import eventually

_NURSERY = """
import os, signal, sys
import app, hibernate.cli

for _ in sys.stdin:
    if (pid := os.fork()) == 0:
        os.dup2(2, 1)
        sys.argv = ["hibernate", "worker", "app"]
        hibernate.cli.main()
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


class Nursery:
    """Runs one worker at a time."""

    def __init__(self, site):
        self._site, self.pid, self._process = site, None, None

    def _import(self):
        site = self._site
        with open(site.folder / "output", "ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-c", _NURSERY],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                bufsize=0,
            )
        site.processes.append(self._process)

    def start(self):
        if not self._process:
            self._import()
        self._process.stdin.write(b"\n")
        self.pid = int(self._process.stdout.readline())

    def wait(self):
        code, self.pid = int(self._process.stdout.readline()), None
        return code

    def stop(self, how=signal.SIGKILL):
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, how)
            self.wait()

    def has_died(self):
        return bool(select.select([self._process.stdout], [], [], 0)[0])

    def until_ended(self, handle):
        return self.until(
            lambda: handle.status().state in ("completed", "failed", "cancelled", "needs_attention")
        )

    def until(self, is_done):
        """Replaces each worker that kills itself. Gives how many did."""
        deaths = 0
        while True:
            if not self.pid:
                self.start()
            eventually(lambda: self.has_died() or is_done())
            if not self.has_died():
                return deaths
            assert self.wait() == -signal.SIGKILL, self._site.output
            deaths += 1
