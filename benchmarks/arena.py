"""The servers, all on loopback and all syncing every write to disk, and the contenders that use them."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psycopg

from benchmarks.contender import Contender, Job
from hibernate.keys.generation import generate_keys
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import MinioServer, RedisServer, postgres_server

_BUCKET = "bench"
_POSTGRES_SETTINGS = {"shared_buffers": "2GB", "max_wal_size": "8GB", "default_toast_compression": "lz4"}


class Arena:
    """The Redis, MinIO and PostgreSQL of one measure, which last until `lifetime` closes."""

    def __init__(self, lifetime: contextlib.ExitStack) -> None:
        self.lifetime = lifetime
        self._folder = Path(lifetime.enter_context(tempfile.TemporaryDirectory()))
        self._folder.chmod(0o755)
        self.redis = lifetime.enter_context(RedisServer(self._folder / "redis", "--appendfsync", "always"))
        self.s3_environment = lifetime.enter_context(MinioServer(self._folder / "minio", _BUCKET)).environment
        self._postgres = lifetime.enter_context(postgres_server(**_POSTGRES_SETTINGS))

    def settings(self, id: str, *, on_s3: bool) -> dict[str, str]:
        """Return the environment of a new installation of ours, on a folder or on MinIO."""
        return {
            **generate_keys(),
            **self.s3_environment,
            "AWS_EC2_METADATA_DISABLED": "true",
            "HIBERNATE_REDIS_URL": self.redis.url,
            "HIBERNATE_STORE_URL": f"s3://{_BUCKET}/{id}" if on_s3 else str(self._folder / id),
            "HIBERNATE_QUEUE": id,
            "HIBERNATE_LINGER_SECONDS": "0",
            "HIBERNATE_CACHE_SECONDS": "0",  # So every wake is cold.
        }

    def each_store(self, id: str, **settings: str) -> Iterator[str]:
        """Yield the name of each kind of store, while this process's environment points to it."""
        for name, on_s3 in {"folder": False, "MinIO": True}.items():
            self.redis.client.flushall()  # Or it would refuse a second store.
            with mock.patch.dict(os.environ, self.settings(id, on_s3=on_s3) | settings):
                yield name

    def new_folder(self) -> Path:
        folder = self._folder / f"bench{secrets.token_hex(4)}"
        folder.mkdir()
        return folder

    def new_database(self, name: str) -> str:
        """Create a PostgreSQL database, and return its URL."""
        with psycopg.connect(f"{self._postgres}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._postgres}/{name}"

    def contender(self, name: str, work: str, steps: int) -> Contender:
        """Prepare a contender, named as in "hibernate/MinIO", with storage of its own."""
        id, system, option = f"bench{secrets.token_hex(4)}", *name.partition("/")[::2]
        environment, database = {"LANGSMITH_TRACING": "false"}, ""
        if system == "hibernate":
            environment = self.settings(id, on_s3=option == "MinIO")
        elif system in ("DBOS", "LangGraph"):
            database = self.new_database(id)
        module = {"hibernate": "ours", "DBOS": "on_dbos", "LangGraph": "on_langgraph"}.get(system, "on_redis")
        if work == "messages":
            module, environment["LANGSMITH_TRACING"] = "on_a_saver", "false"
        job = Job(work, id, steps, self.redis.url, database, option or system)
        contender = Contender(name, module, job, environment)
        self.lifetime.callback(contender.kill)
        return contender

    def stored_bytes(self, contender: Contender) -> int:
        job = contender.job
        if job.postgres_url:
            with psycopg.connect(job.postgres_url) as connection:
                sizes = connection.execute("SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables")
                return sum(size for (size,) in sizes)
        if contender.name.startswith("hibernate"):
            return sum(path.stat().st_size for path in (self._folder / job.id).rglob("*") if path.is_file())
        return int(self.redis.client.memory_usage(job.id, samples=0))

    def bytes_sent_to_redis(self) -> int:
        return int(self.redis.client.info("stats")["total_net_input_bytes"])

    def settle(self) -> None:
        """Wait for every server's backlog of writes, so that one contender does not slow the next."""
        with psycopg.connect(f"{self._postgres}/postgres", autocommit=True) as connection:
            connection.execute("CHECKPOINT")
        eventually(lambda: not self.redis.client.info("persistence")["aof_rewrite_in_progress"])
        os.sync()
