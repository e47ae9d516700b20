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
    raise AssertionError(f"not true after {seconds} s: {condition}")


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
    port, user, password = free_port(), "tests", secrets.token_hex(16)
    command = ["server", "--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs"]
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    settings = {**quiet, "MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
    with _s3_server([require("minio"), *command, folder / "data"], settings, port, user, password) as found:
        yield found


@contextlib.contextmanager
def seaweedfs(folder):
    port, user, password = free_port(), "tests", secrets.token_hex(16)
    options = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "volume.max": 30}
    options |= {"master.telemetry": "false", "master.peers": "none", "master.volumeSizeLimitMB": 256}
    options |= {"s3": "true", "s3.port": port, "s3.port.iceberg": 0, "s3.port.grpc": free_port()}
    for part in ("master", "volume", "filer"):
        options |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
    command = [require("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
    settings = {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password}
    with _s3_server(command, settings, port, user, password) as found:
        yield found


@contextlib.contextmanager
def _s3_server(command, settings, port, user, password):
    process = subprocess.Popen(
        command, env={**os.environ, **settings}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        credentials = {"aws_access_key_id": user, "aws_secret_access_key": password}
        url = f"http://127.0.0.1:{port}"
        s3 = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **credentials)
        eventually(lambda: s3.create_bucket(Bucket="tests"), errors=[Exception])
        yield {
            **{name.upper(): value for name, value in credentials.items()},
            "AWS_ENDPOINT_URL": url,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
    finally:
        process.kill()
        process.wait()
