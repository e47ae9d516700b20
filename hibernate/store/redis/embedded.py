"""Run the private Redis that is used with no settings, which the processes in one folder share.

Each of those holds a shared lock on the file `users`. A small supervisor stops the server when none does.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.parse
from contextlib import ExitStack
from pathlib import Path

import redis

from hibernate.errors import RedisUnavailable
from hibernate.store.redis.connection import connect
from hibernate.store.redis.pools import NO_LIMIT

HOW_TO_INSTALL = (
    "install one (apt install redis-server, brew install redis, or conda install -c conda-forge "
    "redis-server), or set HIBERNATE_REDIS_URL"
)
_START_SECONDS = 30
_in_process: dict[Path, redis.Redis] = {}


def find_server() -> str | None:
    """Return the path of a Redis or Valkey server program, if one is on PATH."""
    return shutil.which("redis-server") or shutil.which("valkey-server")


def in_process_redis(home: Path) -> redis.Redis:
    """Return this process's fakeredis for a folder, for use where there is no server program."""
    import fakeredis  # Slow to import, and seldom needed.

    client = fakeredis.FakeRedis(server=fakeredis.FakeServer(), max_connections=NO_LIMIT)
    return _in_process.setdefault(home, client)


def private_redis(home: Path, program: str, lifetime: ExitStack) -> str:
    """Join or start the folder's server, and return its URL. It runs at least until `lifetime` closes."""
    folder = home / "redis"
    try:
        home.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise RedisUnavailable(
            f"Cannot make {folder}: {error.strerror}. Run this in a folder that you can write to."
        ) from None
    with open(folder / "starting", "a") as starting:
        fcntl.flock(starting, fcntl.LOCK_EX)
        # This waits while a supervisor is stopping the previous server.
        fcntl.flock(lifetime.enter_context(open(folder / "users", "a")), fcntl.LOCK_SH)  # noqa: SIM115
        with open(folder / "supervised", "a") as supervised:
            try:
                fcntl.flock(supervised, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                pass
            else:
                _start(folder, program, supervised.fileno())
        return _when_answering(folder)


def _start(folder: Path, program: str, lock: int) -> None:
    # A socket's path may have only about a hundred bytes, which rules out the folder itself.
    parent = tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) < 60 else "/tmp"
    socket = os.path.join(tempfile.mkdtemp(prefix="hibernate-", dir=parent), "redis")
    (folder / "socket").write_text(socket)
    options = {"port": "0", "unixsocket": socket, "unixsocketperm": "600", "appendonly": "yes", "save": ""}
    server = [program, *(part for name, value in options.items() for part in (f"--{name}", value))]
    supervisor = Path(__file__).with_name("embedded_supervisor.py")
    with open(folder / "log", "wb") as log:
        # The supervisor and the server inherit the lock, so it is held for as long as either runs.
        subprocess.run(
            [sys.executable, "-I", "-S", supervisor, str(lock), os.path.dirname(socket), *server],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
            check=False,
        )


def _when_answering(folder: Path) -> str:
    """Wait until the folder's server answers, and return its URL."""
    socket = Path((folder / "socket").read_text())
    url = f"unix://{urllib.parse.quote(str(socket))}"
    give_up = time.monotonic() + _START_SECONDS
    while socket.parent.exists() and time.monotonic() < give_up:
        try:
            with connect(url) as client:
                if socket.exists() and client.ping():
                    return url
        except redis.ConnectionError:
            pass
        time.sleep(0.005)
    raise RedisUnavailable(
        f"The private Redis did not start: see {folder / 'log'}. It holds only a working copy, so you can "
        f"delete {folder} while no hibernate process runs."
    )
