"""The demo's worker processes."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from hibernate.cli.demo.ledger import FOLDER_VARIABLE, demo_folder
from hibernate.client import Client
from hibernate.errors import HibernateError
from hibernate.settings import load_settings
from hibernate.storage.backend import has_redis_server


class DemoFailed(HibernateError):
    """The demo could not run to its end."""


class Fleet:
    def __init__(self, module: str, client: Client) -> None:
        self.client = client
        self.run_id = secrets.token_hex(3)
        self.has_server = has_redis_server(load_settings())
        self.kills = 0
        self._command = [sys.executable, "-P", "-m", "hibernate", "worker", module]
        self._workers: dict[int, subprocess.Popen[bytes]] = {}

    def __contains__(self, pid: int) -> bool:
        return pid in self._workers

    def start_worker(self) -> int:
        command = self._command if self.has_server else [*self._command, "--in-process"]
        with open(demo_folder() / "workers.log", "ab") as log:
            worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._workers[worker.pid] = worker
        return worker.pid

    def kill(self, pid: int) -> None:
        worker = self._workers.pop(pid)
        worker.kill()
        self.kills += worker.wait() == -signal.SIGKILL

    def check(self) -> None:
        for worker in list(self._workers.values()):
            if worker.poll() not in (None, -signal.SIGKILL):
                raise self.failure(f"A worker exited with code {worker.returncode}.")

    def failure(self, what: str) -> DemoFailed:
        last_lines = (demo_folder() / "workers.log").read_text(errors="replace").splitlines()[-5:]
        return DemoFailed("\n".join([f"{what} The workers' last words:", *last_lines]))

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.terminate()
        for worker in self._workers.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(timeout=3)
            worker.kill()
            worker.wait()


@contextlib.contextmanager
def demo_fleet(module: str) -> Iterator[Fleet]:
    """On a queue of its own, so that it meets neither the agents nor the workers of a real installation."""
    signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM)
    )  # So that no worker is left behind.
    with tempfile.TemporaryDirectory(prefix="hibernate-demo-") as folder:
        settings = {
            FOLDER_VARIABLE: folder,
            "HIBERNATE_QUEUE": f"hibernate-demo-{secrets.token_hex(4)}",
            "HIBERNATE_LEASE_SECONDS": os.environ.get("HIBERNATE_LEASE_SECONDS") or "2",
            "HIBERNATE_LINGER_SECONDS": os.environ.get("HIBERNATE_LINGER_SECONDS") or "0",
        }
        os.environ.update(settings)
        with Client() as client:
            fleet = Fleet(module, client)
            try:
                yield fleet
            finally:
                fleet.stop()
