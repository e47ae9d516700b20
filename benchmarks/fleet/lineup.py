"""Set up each contender, with servers and data of its own."""

import subprocess

from benchmarks.arena import Arena
from benchmarks.fleet.site import Site
from hibernate.testing.harness.servers import RedisServer, Server, find_program


class Installation(Site):
    """hibernate on a Redis of its own, with default settings but for those given."""

    def __init__(self, arena: Arena, *, on_s3: bool = False, **settings: float) -> None:
        folder = arena.new_folder()
        self.redis = arena.lifetime.enter_context(RedisServer(folder / "redis", "--appendfsync", "always"))
        environment = arena.settings(f"{folder.name}/store", on_s3=on_s3)
        for name in ("QUEUE", "LINGER_SECONDS", "CACHE_SECONDS"):
            del environment[f"HIBERNATE_{name}"]
        environment |= {f"HIBERNATE_{name.upper()}": str(value) for name, value in settings.items()}
        environment["HIBERNATE_REDIS_URL"] = self.redis.url
        self.store = folder / "store"
        super().__init__(arena.lifetime, folder, "ours", environment, ["hibernate", "worker"])


def contender(arena: Arena, name: str) -> Site:
    """Set up the contender with this name, with its one worker running if it has workers."""
    system, _, option = name.partition("/")
    site: Site
    if system == "hibernate":
        cold = {"cache_seconds": 0} if option == "cold" else {}
        site = Installation(arena, on_s3=option == "MinIO", linger_seconds=0, **cold)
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
