"""A folder with an application in it, and real worker processes that run it."""

import re
import signal
import sys
import textwrap

import hibernate
from hibernate.storage.head_layout import split_head
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.workers import Workers
from support.forking import Launcher
from support.live_reading import files_under

WORKER = ("-B", "-m", "hibernate", "worker", "app")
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

def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.02)

def die_once(name="death", how=signal.SIGKILL):
    if first_time(name):
        os.kill(os.getpid(), how)
        time.sleep(0.1)  # The signal may go to another thread first.
"""


class Site:
    def __init__(self, folder, *, is_cold=False):
        self.folder = folder
        self._launcher = Launcher(is_cold=is_cold)
        self._workers = Workers(folder / "output", self._launcher.start)
        self._client = None
        self._errors = ""

    @property
    def client(self):
        self._client = self._client or hibernate.Client()
        return self._client

    def write(self, source, name="app"):
        (self.folder / f"{name}.py").write_text(PRELUDE + textwrap.dedent(source))

    def spawn(self, *command):
        return self._workers.start(*command)

    def worker(self, *options):
        ready = self.output.count("Worker ready")
        process = self.spawn(sys.executable, *WORKER, *options)
        eventually(lambda: self.output.count("Worker ready") > ready or process.poll() is not None)
        return process

    def stock_worker(self, redis_url):
        """Start RQ's own worker on the application."""
        options = "--url", redis_url, "-S", "rq.serializers.JSONSerializer", "-c", "app", "hibernate"
        return self.spawn(sys.executable, "-m", "rq.cli", "worker", *options)

    def crash(self):
        """Run a worker until its agent's code kills it."""
        assert self.worker().wait(timeout=60) == -signal.SIGKILL, self.output

    def python(self, *arguments, input=""):
        done = self._launcher.run([sys.executable, "-B", *arguments], input=input)
        self._errors += done.stderr
        return done

    def cli(self, *arguments, input=""):
        return self.python("-m", "hibernate", *arguments, input=input)

    @property
    def processes(self):
        return self._workers.processes

    @property
    def output(self):
        return self._workers.output

    @property
    def ledger(self):
        path = self.folder / "ledger"
        return path.read_text().splitlines() if path.exists() else []

    def stored_bytes(self):
        return files_under(self.folder / "store")

    def damage_chunks(self, case):
        """Overwrite the agent's packs, and those inside its head, which itself stays sound."""
        folder = self.folder / "store/agents" / case.ref
        for pack in folder.glob("packs/*"):
            pack.write_bytes(bytes(pack.stat().st_size))
        data = (folder / "head").read_bytes()
        if inline := bytes(split_head(data)[1]):
            (folder / "head").write_bytes(data.replace(inline, bytes(len(inline))))

    def close(self):
        self._workers.close()
        if self._client:
            self._client.close()
        print(self.output)
        assert_no_unlisted_name(self.output + self._errors)


class RestartingWorker:
    """One worker at a time, which is replaced when its agent's code kills it."""

    def __init__(self, site):
        self._site, self._process = site, None

    @property
    def pid(self):
        return self._process.pid

    def stop(self, how=signal.SIGKILL):
        if self._process:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def until_ended(self, handle):
        return self.until(
            lambda: handle.status().state in ("completed", "failed", "cancelled", "needs_attention")
        )

    def until(self, is_done):
        """Gives how many workers killed themselves meanwhile."""
        deaths = 0
        while True:
            self._process = self._process or self._site.spawn(sys.executable, *WORKER)
            eventually(lambda: self._process.poll() is not None or is_done())
            if self._process.poll() is None:
                return deaths
            assert self._process.returncode == -signal.SIGKILL, self._site.output
            self._process, deaths = None, deaths + 1


def assert_no_unlisted_name(log):
    # What the test environment saves of its own, such as an error, lasts only as long as the test.
    names = re.findall(r"holds (?!hibernate\.testing\.)(\S+), which is private to hibernate", log)
    assert not names, f"Saved state holds {sorted(set(names))}, which snapshot/stored_names.py does not list."


def stop(process):
    process.kill()
    process.wait()


def reaches(handle, state):
    eventually(lambda: handle.status().state == state)
    return handle.status()
