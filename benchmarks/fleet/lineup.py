"""Sets up each contender, with servers and data of its own."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.arena import Arena
from benchmarks.fleet.site import Site, clean_environment
from support.servers import RedisServer, eventually, free_port, require


class Installation(Site):
    """hibernate on a Redis of its own, with default settings but for those given."""

    def __init__(self, arena: Arena, *, on_s3: bool = False, **settings: float) -> None:
        folder = arena.new_folder()
        self.redis = RedisServer(folder, "--appendfsync", "always")
        arena.lifetime.callback(self.redis.kill)
        environment = arena.settings(f"{folder.name}/store", on_s3=on_s3)
        for name in ("QUEUE", "LINGER_SECONDS", "CACHE_SECONDS"):
            del environment[f"HIBERNATE_{name}"]
        environment |= {f"HIBERNATE_{name.upper()}": str(value) for name, value in settings.items()}
        environment["HIBERNATE_REDIS_URL"] = self.redis.url
        self.store = folder / "store"
        super().__init__(arena.lifetime, folder, "ours", environment, ["hibernate", "worker"])


def contender(arena: Arena, name: str) -> Site:
    """With its one worker running, if it has workers."""
    system, _, option = name.partition("/")
    site: Site
    if system == "hibernate":
        cold = {"cache_seconds": 0} if option == "cold" else {}
        site = Installation(arena, on_s3=option == "MinIO", linger_seconds=0, **cold)
    else:
        folder = arena.new_folder()
        if system == "Temporal":
            address = arena.lifetime.enter_context(_temporal(folder))
        else:
            address = arena.redis.url if system == "RQ" else arena.new_database(folder.name)
        environment = {"BENCH_SERVER": address, "LANGSMITH_TRACING": "false"}
        site = Site(arena.lifetime, folder, f"on_{system.lower()}", environment)
    if system != "LangGraph":
        site.add_worker()
    return site


@contextlib.contextmanager
def _temporal(folder: Path) -> Iterator[str]:
    port = free_port()
    options = ["--ip=127.0.0.1", f"--port={port}", "--headless", f"--db-filename={folder / 'temporal.db'}"]
    # A write-ahead log is nearly twice as fast as the default. FULL still syncs every commit.
    options += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
    tuning = {
        "frontend.enableServerVersionCheck": "false",
        # One worker needs one partition; more only add forwarding.
        "matching.numTaskqueueReadPartitions": 1,
        "matching.numTaskqueueWritePartitions": 1,
    }
    options += [f"--dynamic-config-value={name}={value}" for name, value in tuning.items()]
    command = [require("temporal"), "--disable-config-file", "--log-level=never"]
    environment = {**clean_environment(), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    quiet = {"env": environment, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*command, "server", "start-dev", *options], **quiet) as server:
        try:
            address = f"127.0.0.1:{port}"
            look = [*command, "workflow", "count", f"--address={address}"]
            eventually(lambda: subprocess.call(look, stderr=subprocess.DEVNULL, **quiet) == 0)
            yield address
        finally:
            server.kill()
