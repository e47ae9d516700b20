"""The demo's worker processes."""

import contextlib
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator

from hibernate.cli.demo.ledger import FOLDER_VARIABLE, demo_folder
from hibernate.client import Client
from hibernate.errors import HibernateError
from hibernate.settings import load_settings
from hibernate.storage.backend import has_redis_server
from hibernate.testing.harness.errors import HarnessError, with_log
from hibernate.testing.harness.workers import Workers, new_process

_STOP_SECONDS = 3


class DemoFailed(HibernateError):
    """The demo could not run to its end."""


class Fleet:
    """The demo's client, and the workers that run one module of agents."""

    def __init__(self, module: str, client: Client) -> None:
        self.client = client
        self.run_id = secrets.token_hex(3)
        self.has_server = has_redis_server(load_settings())
        self.kills = 0
        self._command = [sys.executable, "-P", "-m", "hibernate", "worker", module]
        self._workers = Workers(demo_folder() / "workers.log", new_process)

    def __contains__(self, pid: int) -> bool:
        return self._workers.find(pid) is not None

    def start_worker(self) -> int:
        """Start a worker, and return its pid."""
        return self._workers.start(*self._command, *([] if self.has_server else ["--in-process"])).pid

    def kill(self, pid: int) -> None:
        """Kill a worker with SIGKILL, and count that."""
        if worker := self._workers.find(pid):
            self.kills += self._workers.kill(worker) == -signal.SIGKILL

    def check(self) -> None:
        """Raise an error if a worker has exited without being killed."""
        self._workers.check(expected=[-signal.SIGKILL])

    def failure(self, problem: str) -> DemoFailed:
        """Return an error that states the problem, and shows the end of the workers' log."""
        return DemoFailed(with_log(problem, self._workers.log))

    def stop(self) -> None:
        self._workers.stop(self._workers.processes, _STOP_SECONDS)


@contextlib.contextmanager
def demo_fleet(module: str) -> Iterator[Fleet]:
    """Yield a fleet with no workers yet, and stop those that it has at the end.

    It has a queue of its own, so that it meets neither the agents nor the workers of a real installation.
    """
    # Exiting runs the clean-up below, so that no worker is left behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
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
            except HarnessError as error:
                raise DemoFailed(str(error)) from None
            finally:
                fleet.stop()
