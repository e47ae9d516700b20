"""Keep Redis's copy of the revoked tokens, and the logins that were ended before their time."""

from collections.abc import Collection

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts


class Revocations:
    def __init__(self, scripts: Scripts) -> None:
        self._redis, self._prefix = scripts.redis, scripts.prefix

    def tokens(self) -> set[str]:
        """Return the hashes of the revoked tokens."""
        with reporting():
            return {one.decode(errors="replace") for one in self._redis.smembers(self._prefix + "revoked")}

    def has_token(self, hash: str) -> bool:
        with reporting():
            return bool(self._redis.sismember(self._prefix + "revoked", hash))

    def add_tokens(self, hashes: Collection[str]) -> None:
        with reporting():
            self._redis.sadd(self._prefix + "revoked", *hashes)

    def end_login(self, id: str, *, for_ms: int) -> None:
        with reporting():
            self._redis.set(f"{self._prefix}logged-out:{id}", 1, px=max(for_ms, 1))

    def has_login_ended(self, id: str) -> bool:
        with reporting():
            return bool(self._redis.exists(f"{self._prefix}logged-out:{id}"))
