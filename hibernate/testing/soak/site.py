"""One run's folder, servers and settings. Nothing of the user's own installation is reachable from it."""

import contextlib
import json
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hibernate.client import Client
from hibernate.keys.generation import generate_keys
from hibernate.storage.backend import override_backend
from hibernate.testing.harness.proxy import listen
from hibernate.testing.harness.servers import MinioServer
from hibernate.testing.harness.workers import process_group
from hibernate.testing.soak.backend import open_soak_backend
from hibernate.testing.soak.evidence import Evidence, Planted
from hibernate.testing.soak.forking import fork, replace_environment
from hibernate.testing.soak.options import LEASE_SECONDS, Options
from hibernate.testing.soak.relay import relay
from hibernate.testing.soak.servers import SoakRedis
from hibernate.testing.soak.shared_state import open_shared_state
from hibernate.testing.soak.witness import FOLDER_VARIABLE
from hibernate.testing.soak.worker import SCENARIO_VARIABLE

_RESUME_GAP_MS = 5000  # Past anything that the last workers can have written as they died.
_KEEP_SNAPSHOTS = 5
_BUCKET = "soak"


@contextlib.contextmanager
def only_these_settings(settings: Mapping[str, str]) -> Iterator[None]:
    """Replace the user's hibernate and AWS settings with these for the block, but for redaction's."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.upper().startswith("HIBERNATE_REDACT_") or not name.upper().startswith(("HIBERNATE_", "AWS_"))
    }
    aws = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    proxies = dict.fromkeys(
        ("no_proxy", "NO_PROXY"), f"127.0.0.1,{kept.get('no_proxy', kept.get('NO_PROXY', ''))}"
    )
    before = dict(os.environ)
    try:
        replace_environment({**kept, **aws, **proxies, "AWS_EC2_METADATA_DISABLED": "true", **settings})
        yield
    finally:
        replace_environment(before)


class Site:
    """The servers, settings and client of one run. Opened again on its folder, it goes on from its stop."""

    def __init__(self, folder: Path, options: Options, planted: Planted, begin_at_ms: int | None) -> None:
        """Start the servers. `begin_at_ms` is the soak's time at first, or None for the wall clock's."""
        folder.mkdir(exist_ok=True)
        self.folder, self.planted = folder, planted
        self.shared, self.evidence = open_shared_state(folder), Evidence(folder)
        self._set_clock(self.shared.last_ms + _RESUME_GAP_MS if self.shared.last_ms else begin_at_ms)
        with contextlib.ExitStack() as lifetime:
            self.group, password = lifetime.enter_context(process_group()), secrets.token_hex(16)
            self.redis = SoakRedis(folder / "redis", self.group, self.shared, password)
            self.minio = (
                MinioServer(folder / "minio", _BUCKET, group=self.group) if options.store == "minio" else None
            )
            self.store_folder = self.minio.bucket_folder if self.minio else folder / "store"
            listener = lifetime.enter_context(listen())
            settings = {
                **_keys(folder / "keys.json"),
                "HIBERNATE_REDIS_URL": f"redis://:{password}@127.0.0.1:{listener.getsockname()[1]}/0",
                "HIBERNATE_STORE_URL": f"s3://{_BUCKET}" if self.minio else str(self.store_folder),
                "HIBERNATE_LEASE_SECONDS": str(LEASE_SECONDS),
                "HIBERNATE_KEEP_SNAPSHOTS": str(_KEEP_SNAPSHOTS),
                "HIBERNATE_EXPIRE_SECONDS": str(options.expire_seconds),
                "HIBERNATE_WORKSPACE_FOLDER": str(folder / "workspaces"),
                FOLDER_VARIABLE: str(folder),
                SCENARIO_VARIABLE: options.scenario,
            }
            lifetime.enter_context(
                only_these_settings(settings | (self.minio.environment if self.minio else {}))
            )
            relaying = fork(relay, folder, self.group, listener, planted.values)
            lifetime.callback(relaying.join)
            lifetime.callback(relaying.kill)
            for server in filter(None, (self.redis, self.minio)):
                lifetime.enter_context(server)
            self.backend = lifetime.enter_context(contextlib.closing(open_soak_backend(self.shared)))
            lifetime.enter_context(override_backend(self.backend))
            self.client = Client()
            self.close = lifetime.pop_all().close

    def note_fault(self, kind: str, **details: Any) -> None:
        """Record a fault in the evidence."""
        self.evidence.faults.append(at_ms=self.shared.now_ms(), kind=kind, **details)

    def check(self) -> None:
        """Raise `HarnessError` if a server has stopped by itself."""
        for server in filter(None, (self.redis, self.minio)):
            server.check()

    def _set_clock(self, at_ms: int | None) -> None:
        shared = self.shared
        shared.clear_faults()
        shared.redis_port = 0
        shared.least_skipped = shared.most_skipped = 0 if at_ms is None else at_ms // 1000 - int(time.time())


def _keys(path: Path) -> dict[str, str]:
    """Return the run's encryption keys, which are made the first time."""
    if not path.exists():
        path.write_text(json.dumps(generate_keys()))
    keys: dict[str, str] = json.loads(path.read_text())
    return keys
