"""Run agents in a temporary installation, and keep what they stored."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hibernate
from hibernate.testing.harness.polling import eventually

HERE = Path(__file__).absolute().parent
HIBERNATE = (sys.executable, "-m", "hibernate")


@contextlib.contextmanager
def folder_for(code, target, begun_as=None):
    """Work beside `code`, with no settings. Afterwards `target` has the store and its keys."""
    target.mkdir()
    # After a worker is killed, its Redis may still be writing as the folder is removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        shutil.copy(code, "app.py")
        Path("making").touch()  # Tools that are to be stored unfinished look for this.
        if begun_as:
            shutil.copytree(begun_as / "store", ".hibernate/store")
            Path(shutil.copy(begun_as / "test-keys.json", ".hibernate/keys.json")).chmod(0o600)
        yield
        # A claim would make each test wait two leases for its own Redis.
        shutil.copytree(".hibernate/store", target / "store", ignore=shutil.ignore_patterns("claim"))
        shutil.copyfile(".hibernate/keys.json", target / "test-keys.json")


@contextlib.contextmanager
def installation(code, target, begun_as=None):
    with folder_for(code, target, begun_as), hibernate.Client() as client:
        yield client


@contextlib.contextmanager
def working(*options, **settings):
    with subprocess.Popen([*HIBERNATE, "worker", "app", *options], env=os.environ | settings) as worker:
        try:
            yield worker
            time.sleep(1)
        except BaseException:
            worker.kill()
            raise
        worker.terminate()


def command(*arguments):
    return subprocess.run([*HIBERNATE, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def reaches(case, state):
    eventually(lambda: case.status().state == state)
    return case


def waits_for(case, what):
    """Return the agent once it sleeps, with a wait whose name begins so."""

    def does():
        status = case.status()
        return status.state == "hibernated" and any(name.startswith(what) for name in status.waiting_for)

    eventually(does)
    return case
