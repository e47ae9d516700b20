"""Start Redis, MinIO and PostgreSQL on loopback, each with its data in a folder of its own."""

import abc
import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import redis

from hibernate.store.redis.embedded import find_server
from hibernate.testing.harness.errors import HarnessError, with_log
from hibernate.testing.harness.polling import eventually

_START_SECONDS = 60
_LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """Return a loopback port that nothing listens on just now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def find_program(name: str) -> str:
    """Return the path of a program on PATH, or raise `HarnessError`."""
    if path := shutil.which(name):
        return path
    raise HarnessError(f"{name} is not on PATH. Install it, and try again.")


class Server(abc.ABC):
    """A server process, which can be killed and started again on the same port and data.

    As a context manager, it runs for the length of the block.
    """

    def __init__(self, folder: Path, *, group: int | None = None, host: str = _LOOPBACK) -> None:
        """Prepare the server without starting it. It will join the process group `group`, if given.

        `host` is for a server in a network namespace of its own.
        """
        folder.mkdir(exist_ok=True)
        self.folder, self.host, self.port, self._group = folder, host, free_port(), group
        self.process: subprocess.Popen[bytes] | None = None  # The latest, even after it was killed.
        self.is_up = False  # It was started, and has not been killed since.

    def start(self) -> None:
        """Start the server, and wait until it answers."""
        command = self._command()
        with open(self.folder / "log", "wb") as log:
            process = self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._variables(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._group,
            )
        self.is_up = True
        try:
            eventually(lambda: process.poll() is not None or self._answers(), _START_SECONDS, [Exception])
        except AssertionError:
            self.kill()
            raise self._failure(f"did not answer within {_START_SECONDS} s") from None
        self.check()

    def kill(self) -> None:
        """Kill the server with SIGKILL, if it is running."""
        if self.process:
            self.process.kill()
            self.process.wait()
        self.is_up = False

    def check(self) -> None:
        """Raise `HarnessError` if the server has stopped by itself."""
        if self.is_up and self.process and self.process.poll() is not None:
            raise self._failure("stopped by itself")

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @abc.abstractmethod
    def _command(self) -> list[str]:
        """Return the command line, after writing any file that it needs."""

    @abc.abstractmethod
    def _answers(self) -> bool:
        """Tell whether the server is ready for use. An exception counts as no."""

    def _variables(self) -> dict[str, str]:
        """Return the server's environment. It is nearly empty, so that the user's settings do not apply."""
        return {"PATH": os.environ.get("PATH", ""), "HOME": str(self.folder)}

    def _failure(self, what: str) -> HarnessError:
        return HarnessError(with_log(f"The server in {self.folder} {what}.", self.folder / "log"))


class RedisServer(Server):
    """A Redis or Valkey server with an append-only file. `options` override its settings."""

    def __init__(
        self,
        folder: Path,
        *options: str,
        password: str | None = None,
        group: int | None = None,
        host: str = _LOOPBACK,
    ) -> None:
        super().__init__(folder, group=group, host=host)
        self.options, self.password = options, password
        self.client: Any = redis.Redis.from_url(self.url, socket_timeout=60)

    @property
    def url(self) -> str:
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        return f"redis://{login}{self.host}:{self.port}/0"

    def _settings(self) -> list[str]:
        """Return the lines of its configuration file."""
        lines = [f"bind {self.host}", f"port {self.port}", 'save ""', "appendonly yes"]
        escaped = "".join(f"\\x{byte:02x}" for byte in (self.password or "").encode())
        return [*lines, f'requirepass "{escaped}"'] if escaped else lines

    def _command(self) -> list[str]:
        # The password goes in a file, since other users can read a command line.
        (self.folder / "redis.conf").write_text("".join(f"{line}\n" for line in self._settings()))
        self.client.connection_pool.disconnect()
        return [find_server() or find_program("redis-server"), "redis.conf", *self.options]

    def _answers(self) -> bool:
        return bool(self.client.ping())


class S3Server(Server):
    """A server with S3's interface, one user and one bucket."""

    def __init__(self, folder: Path, bucket: str, *, group: int | None = None, host: str = _LOOPBACK) -> None:
        super().__init__(folder, group=group, host=host)
        self.bucket, self.user, self.password = bucket, bucket, secrets.token_hex(16)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point boto3 at this server."""
        return {
            "AWS_ENDPOINT_URL": f"http://{self.host}:{self.port}",
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def _answers(self) -> bool:
        import boto3  # It is slow to import.
        from botocore.config import Config

        s3 = boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            region_name=self.environment["AWS_DEFAULT_REGION"],
            aws_access_key_id=self.user,
            aws_secret_access_key=self.password,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        with contextlib.closing(s3), contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket=self.bucket)
        return True


class MinioServer(S3Server):
    """A MinIO server, with its console, update checks and telemetry off."""

    @property
    def bucket_folder(self) -> Path:
        """The folder in which MinIO keeps the bucket's objects."""
        return self.folder / "data" / self.bucket

    def _command(self) -> list[str]:
        options = ["--quiet", "--address", f"{self.host}:{self.port}", "--certs-dir", "certs"]
        return [find_program("minio"), "server", *options, "data"]

    def _variables(self) -> dict[str, str]:
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        login = {"MINIO_ROOT_USER": self.user, "MINIO_ROOT_PASSWORD": self.password}
        return super()._variables() | quiet | login


@contextlib.contextmanager
def postgres_server(**settings: object) -> Iterator[str]:
    """Run PostgreSQL with these settings, and yield its URL, which names no database.

    It refuses to run as root, so it may need another user, and it has a folder that any user can reach.
    """
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options: dict[str, Any] = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = [find_program("initdb"), "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync", "data"]
        subprocess.run(initdb, check=True, **options)
        settings |= {"listen_addresses": "127.0.0.1", "port": port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in {**settings, "log_min_messages": "panic"}.items()]
        url = f"postgresql://test@127.0.0.1:{port}"
        is_ready = [find_program("pg_isready"), "--quiet", "--dbname", f"{url}/postgres"]
        with subprocess.Popen([find_program("postgres"), "-D", "data", *flags], **options) as process:
            try:
                eventually(lambda: subprocess.call(is_ready) == 0, _START_SECONDS)
                yield url
            finally:
                process.send_signal(signal.SIGINT)
