"""Real servers, on loopback, that last as long as the test run."""

import contextlib
import datetime
import ipaddress
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from urllib.parse import quote, urlencode

import boto3
import pytest
import redis
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def require(program):
    if path := shutil.which(program):
        return path
    message = f"{program} is not on PATH. `make test` installs the servers, and `.ci/run` Compose too."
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


class Certificates:
    """A CA, and what it signed: one certificate for the servers on 127.0.0.1, and one for clients."""

    def __init__(self, folder):
        self.folder, self._ca_key = folder, ec.generate_private_key(ec.SECP256R1())
        self.ca, _ = self._issue("ca", self._ca_key)
        self.server, self.server_key = self._issue("server", ec.generate_private_key(ec.SECP256R1()))
        self.client, self.client_key = self._issue("client", ec.generate_private_key(ec.SECP256R1()))
        self.options = {"ssl_ca_certs": self.ca, "ssl_certfile": self.client, "ssl_keyfile": self.client_key}

    def _issue(self, name, key):
        def named(name):
            return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"{self.folder.name} {name}")])

        now, day, is_ca = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1), name == "ca"
        builder = x509.CertificateBuilder(
            named("ca"), named(name), key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        # From 3.13, Python refuses certificates that lack any of the first four.
        for extension in (
            x509.BasicConstraints(ca=is_ca, path_length=None),
            x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._ca_key.public_key()),
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        certificate, secret = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        certificate.write_bytes(builder.sign(self._ca_key, hashes.SHA256()).public_bytes(Encoding.PEM))
        secret.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return str(certificate), str(secret)


class RedisServer:
    def __init__(self, folder, *options, tls=None, password=None):
        """With `tls`, a `Certificates`, it takes only TLS, and wants a client certificate."""
        self.folder, self.port, self.options = folder, free_port(), options
        self.tls, self.password = tls, password
        login = f":{quote(password, safe='')}@" if password else ""
        query = f"?{urlencode(tls.options)}" if tls else ""
        self.url = f"{'rediss' if tls else 'redis'}://{login}127.0.0.1:{self.port}/0{query}"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [require("redis-server"), *self._arguments()], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        eventually(lambda: self.client.ping(), errors=[redis.ConnectionError])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _arguments(self):
        return [*self._access(), "--appendonly", "yes", "--save", "", *self.options]

    def _access(self):
        settings = {"bind": "127.0.0.1", "port": self.port}
        if self.password:
            settings |= {"requirepass": self.password}
        if self.tls:
            settings |= {"port": 0, "tls-port": self.port, "tls-replication": "yes"}
            settings |= {"tls-cert-file": self.tls.server, "tls-key-file": self.tls.server_key}
            settings |= {"tls-ca-cert-file": self.tls.ca}
        return [part for name, value in settings.items() for part in (f"--{name}", str(value))]


class SentinelServer(RedisServer):
    """Watches `primary` as the service `main`."""

    def __init__(self, folder, primary, *, quorum, tls=None, password=None):
        lines = [
            f"monitor main 127.0.0.1 {primary.port} {quorum}",
            "down-after-milliseconds main 1500",
            "failover-timeout main 5000",
        ]
        if primary.password:
            lines.append(f'auth-pass main "{primary.password}"')
        (folder / "sentinel.conf").write_text("".join(f"sentinel {line}\n" for line in lines))
        super().__init__(folder, tls=tls, password=password)

    def ask(self, *arguments):
        return self.client.execute_command("SENTINEL", *arguments)

    @property
    def primary_port(self):
        return int(self.ask("GET-MASTER-ADDR-BY-NAME", "main")[1])

    def _arguments(self):
        return ["sentinel.conf", "--sentinel", *self._access()]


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


@contextlib.contextmanager
def postgres(**settings):
    """Gives a URL with no database. It refuses to run as root, so its folder is one that anyone can reach."""
    import psycopg

    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = [require("initdb"), "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync", "data"]
        subprocess.run(initdb, check=True, **quiet)
        settings |= {"listen_addresses": "127.0.0.1", "port": port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in {**settings, "log_min_messages": "panic"}.items()]
        process = subprocess.Popen([require("postgres"), "-D", "data", *flags], **quiet)
        url = f"postgresql://test@127.0.0.1:{port}"
        try:
            eventually(
                lambda: psycopg.connect(f"{url}/postgres").close() or True, errors=[psycopg.OperationalError]
            )
            yield url
        finally:
            process.send_signal(2)
            process.wait()
