"""What Redis knows of the store that it goes with. See storage/pairing.py."""

from collections.abc import Sequence
from typing import NamedTuple

from redis import ResponseError

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

_KEEP_MS = 366 * 86_400_000


class Known(NamedTuple):
    name: str  # This and the next are names under which this Redis has claimed the store.
    former_name: str
    has_location: bool  # The caller's store is where others have found theirs.
    is_served: bool  # A worker, a scheduler or `run` is using this Redis.


class PairingKeys:
    def __init__(self, scripts: Scripts) -> None:
        self._run, self._redis, self._prefix = scripts.run, scripts.redis, scripts.prefix

    def server(self) -> str | None:
        """Return what tells this server and database from every other until it restarts, if it says."""
        with reporting():
            try:
                run_id = self._redis.info("server")["run_id"]
            except (ResponseError, KeyError):  # fakeredis has no INFO, and some providers trim it.
                return None
        return f"{run_id}/{self._redis.connection_pool.connection_kwargs.get('db', 0)}"

    def bind(
        self, names: Sequence[str], *, since_ms: int | None, is_private: bool, write: bool
    ) -> int | None:
        """Return since when this store has been bound, or None if another store has one of these names."""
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
        self._run("pair", None, name, location, is_only_location, rebuild_in_ms, _KEEP_MS)

    def forget_former_name(self) -> None:
        """The server that had it may still be running, as after a migration."""
        with reporting():
            self._redis.hdel(self._prefix + "pairing", "former")

    def serve(self, process: str, location: str, *, for_ms: int | None) -> bool:
        """Return whether it is the caller's turn to look at the store's claim."""
        return bool(self._run("serve", None, process, for_ms, location))

    def ask_for_a_look(self) -> None:
        with reporting():
            self._redis.delete(self._prefix + "turn:claim")
