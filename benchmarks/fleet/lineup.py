"""Set up each contender, with servers and data of its own."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.arena import Arena
from benchmarks.fleet.relay import LIKE_S3, Relay
from benchmarks.fleet.site import Site
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import RedisServer, Server, find_program

# A round of all the contenders takes longer than the defaults allow, and has more conversations.
_IN_MEMORY = {
    "linger_seconds": 3600,
    "flush_seconds": 3600,
    "snapshot_seconds": 3600,
    "linger_megabytes": 1000,
}
_AGENTS = {"conversation": "talker", "effect": "payer", "ask": "answerer"}


def with_before(*names: str) -> list[str]:
    """Return these contenders of ours and, if BEFORE names another checkout, the same on that one."""
    before = (name.replace("hibernate", "before") for name in names if os.environ.get("BEFORE"))
    return [*before, *names]


class Installation(Site):
    """hibernate on a Redis of its own, with default settings but for those given."""

    def __init__(
        self,
        arena: Arena,
        *,
        on_s3: bool = False,
        is_before: bool = False,
        agent: str = "sleeper",
        delays: Mapping[str, float] | None = None,
        **settings: float,
    ) -> None:
        """With `delays`, MinIO is behind a relay that adds them. The client starts agents named `agent`."""
        folder = arena.new_folder()
        self.redis = arena.lifetime.enter_context(RedisServer(folder / "redis", "--appendfsync", "always"))
        environment = arena.settings(f"{folder.name}/store", on_s3=on_s3)
        for name in ("QUEUE", "LINGER_SECONDS", "CACHE_SECONDS"):
            del environment[f"HIBERNATE_{name}"]
        environment |= {f"HIBERNATE_{name.upper()}": str(value) for name, value in settings.items()}
        environment |= {"HIBERNATE_REDIS_URL": self.redis.url, "BENCH_AGENT": agent}
        self.relay = None
        if delays is not None:
            self.relay = Relay(urlsplit(environment["AWS_ENDPOINT_URL"]).port or 0, delays)
            arena.lifetime.callback(self.relay.close)
            environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{self.relay.port}"
        if is_before:  # It gets these benchmarks, and that checkout's hibernate.
            (folder / "benchmarks").symlink_to(Path(__file__).parents[1])
            path = os.pathsep.join([str(folder), os.environ["BEFORE"]])
            environment |= {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
        self.store = folder / "store"
        super().__init__(arena.lifetime, folder, "ours", environment, ["hibernate", "worker"])

    def wait_until_released(self) -> None:
        """Wait until no worker has any agent. Asking for a status would add a request to the store."""
        redis = self.redis.client
        controls = list(redis.scan_iter("hibernate:*:control:*"))
        eventually(lambda: all(redis.hget(key, "state") == b"hibernated" for key in controls))


def contender(arena: Arena, name: str) -> Site:
    """Set up a contender, such as "hibernate/MinIO/conversation", with its one worker if it has workers."""
    system, *options = name.split("/")
    site: Site
    if system in ("hibernate", "before"):
        settings = _IN_MEMORY if "memory" in options else {"linger_seconds": 0}
        site = Installation(
            arena,
            on_s3="MinIO" in options or "S3" in options,
            is_before=system == "before",
            agent=next((_AGENTS[option] for option in options if option in _AGENTS), "sleeper"),
            delays=LIKE_S3 if "S3" in options else None,
            **settings | ({"cache_seconds": 0} if "cold" in options else {}),
        )
    else:
        folder = arena.new_folder()
        if system == "Temporal":
            address = arena.lifetime.enter_context(_TemporalServer(folder / "temporal")).address
        else:
            address = arena.redis.url if system == "RQ" else arena.new_database(folder.name)
        environment = {"BENCH_SERVER": address, "LANGSMITH_TRACING": "false"}
        site = Site(arena.lifetime, folder, f"on_{system.lower()}", environment)
    if system != "LangGraph":
        site.add_worker()
    return site


class _TemporalServer(Server):
    """Temporal's development server, on SQLite, with its version checks off."""

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def _command(self) -> list[str]:
        options = ["--ip=127.0.0.1", f"--port={self.port}", "--headless", "--db-filename=temporal.db"]
        # A write-ahead log is nearly twice as fast as the default. FULL still syncs every commit.
        options += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
        tuning = {
            "frontend.enableServerVersionCheck": "false",
            # One worker needs one partition; more only add forwarding.
            "matching.numTaskqueueReadPartitions": 1,
            "matching.numTaskqueueWritePartitions": 1,
        }
        options += [f"--dynamic-config-value={name}={value}" for name, value in tuning.items()]
        return _temporal("server", "start-dev", *options)

    def _variables(self) -> dict[str, str]:
        return super()._variables() | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}

    def _answers(self) -> bool:
        count = _temporal("workflow", "count", f"--address={self.address}")
        return subprocess.run(count, env=self._variables(), capture_output=True).returncode == 0


def _temporal(*arguments: str) -> list[str]:
    return [find_program("temporal"), "--disable-config-file", "--log-level=never", *arguments]
