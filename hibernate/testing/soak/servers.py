"""The soak's own Redis and MinIO, on loopback. They end with it, however it ends."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import redis

from hibernate.errors import RedisUnavailable
from hibernate.store.redis.embedded import find_server
from hibernate.testing.soak.board import Board
from hibernate.testing.soak.errors import SoakFailed

SKIPPED_KEY = "soak:skipped-seconds"
BUCKET = "soak"
_START_SECONDS = 60


@contextlib.contextmanager
def process_group() -> Iterator[int]:
    """Its members are killed when this process closes a pipe, as it does by dying too."""
    with subprocess.Popen(
        ["sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0
    ) as reaper:
        yield reaper.pid


def require_redis() -> str:
    if program := find_server():
        return program
    raise RedisUnavailable(
        "A soak starts a Redis of its own, and no redis-server or valkey-server is on PATH. Install one: "
        "apt install redis-server, brew install redis, or conda install -c conda-forge redis-server."
    )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, folder: Path, group: int) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.port, self._group = folder, free_port(), group
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_up(self) -> bool:
        return self._process is not None

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = None

    def check(self) -> None:
        if self._process and self._process.poll() is not None:
            last_words = (self.folder / "log").read_text(errors="replace").splitlines()[-5:]
            raise SoakFailed("\n".join([f"The soak's {self.folder.name} stopped by itself:", *last_words]))

    def _run(
        self, command: Sequence[str], variables: Mapping[str, str], answers: Callable[[], object]
    ) -> None:
        with open(self.folder / "log", "wb") as log:
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                env={"PATH": os.environ.get("PATH", ""), "HOME": str(self.folder), **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._group,
            )
        give_up = time.monotonic() + _START_SECONDS
        while time.monotonic() < give_up:
            self.check()
            with contextlib.suppress(Exception):
                answers()
                return
            time.sleep(0.02)
        raise SoakFailed(f"The soak's {self.folder.name} did not answer within {_START_SECONDS} s.")


class RedisServer(Server):
    """The product reaches it through the relay, which lets nothing by until the clock is set."""

    def __init__(self, folder: Path, group: int, board: Board, password: str) -> None:
        super().__init__(folder, group)
        self._board, self._password = board, password
        self.client: Any = redis.Redis.from_url(
            f"redis://:{password}@127.0.0.1:{self.port}", socket_timeout=60
        )

    def start(self) -> None:
        # In a file, since other users can read a command line.
        settings = f'bind 127.0.0.1\nport {self.port}\nsave ""\nrequirepass {self._password}\n'
        (self.folder / "redis.conf").write_text(settings)
        self.client.connection_pool.disconnect()
        self._run([require_redis(), "redis.conf"], {}, self._set_clock)
        self._board.redis_port = self.port

    def kill(self) -> None:
        self._board.redis_port = 0
        super().kill()

    def save(self) -> None:
        """What it has when it next starts."""
        self.client.save()

    def empty(self) -> None:
        with self.client.pipeline() as transaction:
            transaction.flushall().set(SKIPPED_KEY, self._board.least_skipped).execute()

    def _set_clock(self) -> None:
        self.client.set(SKIPPED_KEY, self._board.least_skipped)


class MinioServer(Server):
    def __init__(self, folder: Path, group: int, password: str) -> None:
        super().__init__(folder, group)
        self._password, self.bucket = password, folder / "data" / BUCKET

    def start(self) -> None:
        import boto3  # Slow to import.
        from botocore.config import Config

        def answers() -> None:
            s3 = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
            with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
                s3.create_bucket(Bucket=BUCKET)

        variables = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        variables |= {"MINIO_ROOT_USER": BUCKET, "MINIO_ROOT_PASSWORD": self._password}
        options = ["--quiet", "--address", f"127.0.0.1:{self.port}", "--certs-dir", "certs", "data"]
        self._run([shutil.which("minio") or "minio", "server", *options], variables, answers)

    @property
    def settings(self) -> dict[str, str]:
        return {
            "HIBERNATE_STORE_URL": f"s3://{BUCKET}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": BUCKET,
            "AWS_SECRET_ACCESS_KEY": self._password,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
