"""A folder with an application in it, and real worker processes that run it."""

import signal
import subprocess
import sys
import textwrap

import hibernate
from support.live_reading import files_under
from support.servers import eventually

PRELUDE = """
import asyncio, os, pathlib, signal, time
import hibernate

def log(text):
    with open("ledger", "a") as file:
        file.write(f"{text}\\n")

def logged():
    return pathlib.Path("ledger").read_text().splitlines() if os.path.exists("ledger") else []

def first_time(name):
    try:
        open(f"{name}.happened", "x").close()
    except FileExistsError:
        return False
    return True

def die_once(name="death", how=signal.SIGKILL):
    if first_time(name):
        os.kill(os.getpid(), how)
        time.sleep(0.1)  # The signal may go to another thread first.
"""


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self._client = None

    @property
    def client(self):
        self._client = self._client or hibernate.Client()
        return self._client

    def write(self, source, name="app"):
        (self.folder / f"{name}.py").write_text(PRELUDE + textwrap.dedent(source))

    def spawn(self, *command):
        with open(self.folder / "output", "ab") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output)
        self.processes.append(process)
        return process

    def worker(self, *options):
        ready = self.output.count("Worker ready")
        process = self.spawn(sys.executable, "-B", "-m", "hibernate", "worker", "app", *options)
        eventually(lambda: self.output.count("Worker ready") > ready or process.poll() is not None)
        return process

    def crash(self):
        """Run a worker until its agent's code kills it."""
        assert self.worker().wait(timeout=60) == -signal.SIGKILL, self.output

    def python(self, *arguments):
        return subprocess.run([sys.executable, "-B", *arguments], capture_output=True, text=True, timeout=500)

    def cli(self, *arguments):
        return self.python("-m", "hibernate", *arguments)

    @property
    def output(self):
        path = self.folder / "output"
        return path.read_text() if path.exists() else ""

    @property
    def ledger(self):
        path = self.folder / "ledger"
        return path.read_text().splitlines() if path.exists() else []

    def stored_bytes(self):
        return files_under(self.folder / "store")

    def close(self):
        for process in self.processes:
            stop(process)
        if self._client:
            self._client.close()
        print(self.output)


def stop(process):
    process.kill()
    process.wait()


def reaches(handle, state):
    eventually(lambda: handle.status().state == state)
    return handle.status()
