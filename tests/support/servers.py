"""The harness's servers as tests want them, and what only tests need: TLS, Sentinel and SeaweedFS."""

import contextlib
import datetime
import ipaddress
import os
import shutil
from urllib.parse import urlencode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from hibernate.testing.harness import servers
from hibernate.testing.harness.servers import free_port


def require(program):
    """Return the path of a program. If it is missing, skip the test, or fail it under CI."""
    if path := shutil.which(program):
        return path
    message = f"{program} is not on PATH. `make test` installs the servers, and `.ci/run` Compose too."
    return pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)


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


class RedisServer(servers.RedisServer):
    """A Redis that starts at once. With `tls`, a `Certificates`, it wants TLS and a client certificate."""

    def __init__(self, folder, *options, tls=None, password=None):
        require("redis-server")
        self.tls = tls
        super().__init__(folder, *options, password=password)
        self.start()

    @property
    def url(self):
        plain = super().url
        return f"rediss{plain.removeprefix('redis')}?{urlencode(self.tls.options)}" if self.tls else plain

    def _settings(self):
        if not (tls := self.tls):
            return super()._settings()
        files = {"cert": tls.server, "key": tls.server_key, "ca-cert": tls.ca}
        return [
            *super()._settings(),
            *("port 0", f"tls-port {self.port}", "tls-replication yes"),
            *(f'tls-{name}-file "{path}"' for name, path in files.items()),
        ]


class SentinelServer(RedisServer):
    """A sentinel that watches `primary` as the service `main`."""

    def __init__(self, folder, primary, *, quorum, tls=None, password=None):
        self._rules = [
            f"monitor main 127.0.0.1 {primary.port} {quorum}",
            "down-after-milliseconds main 1500",
            "failover-timeout main 5000",
        ]
        if primary.password:
            self._rules.append(f'auth-pass main "{primary.password}"')
        super().__init__(folder, "--appendonly", "no", "--sentinel", tls=tls, password=password)

    def ask(self, *arguments):
        return self.client.execute_command("SENTINEL", *arguments)

    @property
    def primary_port(self):
        return int(self.ask("GET-MASTER-ADDR-BY-NAME", "main")[1])

    def _settings(self):
        return [*super()._settings(), *(f"sentinel {rule}" for rule in self._rules)]


class _SeaweedServer(servers.S3Server):
    def _command(self):
        options = {"dir": self.folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "volume.max": 30}
        options |= {"master.telemetry": "false", "master.peers": "none", "master.volumeSizeLimitMB": 256}
        options |= {"s3": "true", "s3.port": self.port, "s3.port.iceberg": 0, "s3.port.grpc": free_port()}
        for part in ("master", "volume", "filer"):
            options |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        return [require("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]

    def _variables(self):
        return super()._variables() | {"AWS_ACCESS_KEY_ID": self.user, "AWS_SECRET_ACCESS_KEY": self.password}


@contextlib.contextmanager
def minio(folder):
    """Run MinIO with a bucket named `tests`, and yield the environment that points boto3 at it."""
    require("minio")
    with servers.MinioServer(folder, "tests") as server:
        yield server.environment


@contextlib.contextmanager
def seaweedfs(folder):
    """Do the same as `minio`, with SeaweedFS."""
    with _SeaweedServer(folder, "tests") as server:
        yield server.environment


def postgres():
    """Return a context manager that runs PostgreSQL and yields its URL."""
    require("postgres")
    return servers.postgres_server()
