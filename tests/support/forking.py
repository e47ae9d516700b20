"""Starts Python processes by forking a warm one, which saves the seconds that imports take.

A child is a real process, with the test's command line, folder, environment and streams. What it shares
with its siblings is what was imported, and a hash seed. So there are two servers, and a test's processes
take turns between them. A command that a fork could not run faithfully gets a new interpreter.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

# A program that names an adapter is forked from a server that has it. With each is what its framework
# would import on first use.
_ADAPTERS = {
    "adk": [
        "google.adk.agents.sequential_agent",
        "google.adk.flows.llm_flows.auto_flow",
        "google.adk.models.google_llm",
        "google.adk.tools.google_search_tool",
        "google.adk.tools.vertex_ai_search_tool",
        "google.adk.workflow.utils._graph_parser",
        "google.adk.apps.compaction",
        "google.adk.auth.auth_preprocessor",
    ],
    "langgraph": ["langgraph.func", "langgraph.prebuilt", "langchain_core.language_models.fake_chat_models"],
    "openai_agents": ["httpcore2"],
    "pydantic_ai": ["pydantic_ai.models.function", "genai_prices.data"],
}
# Nothing reads these as it is imported, so a child may have other values than its server.
_READ_LATE = re.compile(r"HIBERNATE_|AWS_|PYTEST_|PATH$")
_FOLDER_VARIABLE = "PYTEST_FORK_SERVERS"
_PYTHON = sys.executable  # A test may set another there.
_SERVER = Path(__file__).with_name("fork_server.py")


@contextlib.contextmanager
def fork_servers():
    """Lets this process and its descendants share servers, which start when needed and end with the block."""
    folder = Path(tempfile.mkdtemp(prefix="forks-"))
    os.mkfifo(folder / "lifeline")
    lifeline = os.open(folder / "lifeline", os.O_RDWR)
    os.environ[_FOLDER_VARIABLE] = str(folder)
    try:
        yield
    finally:
        del os.environ[_FOLDER_VARIABLE]
        os.close(lifeline)
        shutil.rmtree(folder)


class Launcher:
    """Starts the processes of one test. With `is_cold`, each is a new interpreter."""

    def __init__(self, *, is_cold=False):
        self._is_cold = is_cold or sys.platform != "linux" or _FOLDER_VARIABLE not in os.environ
        self._environment = _read_at_import()
        self._turns, self._turn = {}, 0

    def start(self, command, *, stdin=None, stdout, stderr):
        """Gives a `Popen`, or its like. The streams are open files."""
        command = [os.fspath(part) for part in command]
        flags = ["-B"] if command[1:2] == ["-B"] else []
        arguments = command[1 + len(flags) :]
        if command[0] != _PYTHON or not self._can_fork(arguments):
            return subprocess.Popen(command, stdin=stdin or subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        # A worker never has the hash seed of the one that it replaces.
        self._turn = self._turns[tuple(command)] = self._turns.get(tuple(command), self._turn) + 1
        source = _source_of(arguments)
        connection = _connect([name for name in _ADAPTERS if f"contrib.{name}" in source], self._turn % 2)
        request = {"flags": flags, "arguments": arguments, "cwd": os.getcwd(), "env": dict(os.environ)}
        with open(os.devnull, "rb") as nothing:
            streams = [stream.fileno() for stream in (stdin or nothing, stdout, stderr)]
            socket.send_fds(connection, [json.dumps(request).encode()], streams)
        return ForkedProcess(command, connection)

    def run(self, command, *, input="", timeout=500):
        """Like `subprocess.run` with `capture_output` and `text`."""
        with contextlib.ExitStack() as files:
            stdin, stdout, stderr = (files.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3))
            stdin.write(input)
            stdin.seek(0)
            process = self.start(command, stdin=stdin, stdout=stdout, stderr=stderr)
            try:
                process.wait(timeout)
            finally:
                process.kill()
                process.wait()
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(command, process.returncode, stdout.read(), stderr.read())

    def _can_fork(self, arguments):
        is_plain = arguments[0] in ("-m", "-c") or os.path.isfile(arguments[0])
        return is_plain and not self._is_cold and _read_at_import() == self._environment


class ForkedProcess:
    """The part of `subprocess.Popen` that waits for a process and signals it."""

    def __init__(self, args, connection):
        self.args, self.returncode, self._connection = args, None, connection
        self.pid = self._receive()

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._connection], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._connection:
                self.returncode = self._receive()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _receive(self):
        with contextlib.suppress(ConnectionResetError):
            if reply := self._connection.recv(32):
                return int(reply)
        raise RuntimeError(f"The fork server has ended. Its log says:\n{(_folder() / 'log').read_text()}")


def _folder():
    return Path(os.environ[_FOLDER_VARIABLE])


def _read_at_import():
    return {name: value for name, value in sorted(os.environ.items()) if not _READ_LATE.match(name)}


def _source_of(arguments):
    """The command line, with each module of the current folder that it leads to."""
    source, unread = " ".join(arguments), {path.stem: path for path in Path().glob("*.py")}
    while names := unread.keys() & set(re.findall(r"\w+", source)):
        source += "".join(unread.pop(name).read_text(errors="replace") for name in names)
    return source


def _connect(adapters, turn):
    path = _folder() / hashlib.sha256(repr((adapters, turn, _read_at_import())).encode()).hexdigest()[:16]
    with open(_folder() / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            _start_server(path, adapters)
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(str(path))
    return connection


def _start_server(path, adapters):
    """The socket listens at once, so requests queue while the server imports."""
    modules = [module for name in adapters for module in (f"hibernate.contrib.{name}", *_ADAPTERS[name])]
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        open(_folder() / "lifeline", "rb") as lifeline,
        open(_folder() / "log", "ab") as log,
    ):
        listener.bind(str(path))
        listener.listen()
        shared = [listener.fileno(), lifeline.fileno()]
        _servers.append(
            subprocess.Popen(
                [_PYTHON, "-P", _SERVER, *map(str, shared), *modules],
                cwd=_folder(),
                env=_read_at_import(),
                pass_fds=shared,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        )


_servers = []  # A `Popen` that is dropped while its process runs gives a warning.
