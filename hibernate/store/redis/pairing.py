"""Read and write what Redis knows of the store that it is paired with. See storage/pairing.py."""

from collections.abc import Sequence
from typing import NamedTuple

from redis import ResponseError

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

_KEEP_MS = 366 * 86_400_000


class Known(NamedTuple):
    """What Redis has recorded of its store."""

    name: str  # This Redis has claimed the store under this name, and earlier under `former_name`.
    former_name: str
    has_location: bool  # Other processes have used the same address for the store as the caller.
    is_served: bool  # A worker, a scheduler or `run` is using this Redis.


class PairingKeys:
    def __init__(self, scripts: Scripts) -> None:
        self._run, self._redis, self._prefix = scripts.run, scripts.redis, scripts.prefix

    def server(self) -> str | None:
        """Return a text that identifies this server and database until it restarts, if it has INFO."""
        with reporting():
            try:
                run_id = self._redis.info("server")["run_id"]
            except (ResponseError, KeyError):  # fakeredis has no INFO, and some providers trim it.
                return None
        return f"{run_id}/{self._redis.connection_pool.connection_kwargs.get('db', 0)}"

    def bind(
        self, names: Sequence[str], *, since_ms: int | None, is_private: bool, write: bool
    ) -> int | None:
        """Bind these names to this store, and return since when it has been bound.

        Return None if another store has one of the names. Nothing is changed unless `write`.
        """
        bound_ms: int | None = self._run("bind", None, since_ms, is_private, write, _KEEP_MS, *names)
        return bound_ms

    def read(self, location: str) -> Known:
        with reporting():
            seconds, microseconds = self._redis.time()
            now_ms = seconds * 1000 + microseconds // 1000
            with self._redis.pipeline(transaction=False) as pipeline:
                pipeline.hmget(self._prefix + "pairing", "name", "former")
                pipeline.sismember(self._prefix + "locations", location)
                names, has_location, servers = pipeline.zcount(
                    self._prefix + "servers", now_ms, "+inf"
                ).execute()
        name, former = ((one or b"").decode() for one in names)
        return Known(name, former, bool(has_location), bool(servers))

    def write(self, name: str, location: str, *, is_only_location: bool, rebuild_in_ms: int | None) -> None:
        """Record that this Redis, under `name`, is paired with the store at `location`."""
        self._run("pair", None, name, location, is_only_location, rebuild_in_ms, _KEEP_MS)

    def forget_former_name(self) -> None:
        """Stop answering to the former name, whose server may still be running, as after a migration."""
        with reporting():
            self._redis.hdel(self._prefix + "pairing", "former")

    def serve(self, process: str, location: str, *, for_ms: int | None) -> bool:
        """Record that a process serves this installation for `for_ms` or, with None, that it has stopped.

        Return whether it is the caller's turn to check the store's claim.
        """
        return bool(self._run("serve", None, process, for_ms, location))

    def request_claim_check(self) -> None:
        """Make the next process that calls `serve` check the store's claim."""
        with reporting():
            self._redis.delete(self._prefix + "turn:claim")
