"""Real servers, on loopback, that last as long as the test run."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import time

import boto3
import pytest
import redis


def require(program):
    if path := shutil.which(program):
        return path
    message = f"{program} is not on PATH; `make test` installs it where there is micromamba, mamba or conda"
    return pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60, errors=()):
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        with contextlib.suppress(*errors):
            if result := condition():
                return result
        time.sleep(0.02)
    raise AssertionError(
        f"not true after {seconds} s: {condition.__code__.co_filename}:{condition.__code__.co_firstlineno}"
    )


class RedisServer:
    def __init__(self, folder, *options):
        self.folder, self.port, self.options = folder, free_port(), options
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--appendonly", "yes", "--save", ""]
        self.process = subprocess.Popen(
            [require("redis-server"), *options, *self.options], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        eventually(lambda: self.client.ping(), errors=[redis.ConnectionError])

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def minio(folder):
    """Gives the environment that points boto3 at it. It has a bucket named `tests`."""
    address, user, password = f"127.0.0.1:{free_port()}", "tests", secrets.token_hex(16)
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    process = subprocess.Popen(
        [
            require("minio"),
            "server",
            "--quiet",
            "--address",
            address,
            "--certs-dir",
            folder / "certs",
            folder / "data",
        ],
        env={**os.environ, **quiet, "MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        credentials = {"aws_access_key_id": user, "aws_secret_access_key": password}
        s3 = boto3.client("s3", endpoint_url=f"http://{address}", region_name="us-east-1", **credentials)
        eventually(lambda: s3.create_bucket(Bucket="tests"), errors=[Exception])
        yield {
            **{name.upper(): value for name, value in credentials.items()},
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
    finally:
        process.kill()
        process.wait()
