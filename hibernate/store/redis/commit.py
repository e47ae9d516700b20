"""One commit of an agent's state to Redis, and Redis's answer to it."""

import asyncio
import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from hibernate.errors import RedisUnavailable
from hibernate.store.redis.leasing import Grant


class Verdict(enum.Enum):
    """Redis's answer to a commit."""

    SAVED = 1
    LEASE_LOST = 0
    GAP = -1  # Redis lacks the commit that this one builds on.


class Rest(NamedTuple):
    """What wakes a lingering agent, for readers of a head that is older than its wait."""

    inbox_seen: int
    listens: bool
    wake_at_ms: int | None

    def to_bytes(self) -> bytes:
        return b"%d %d %d" % (self.inbox_seen, self.listens, self.wake_at_ms or 0)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        inbox_seen, listens, wake_at_ms = map(int, data.split())
        return cls(inbox_seen, bool(listens), wake_at_ms or None)


@dataclass
class Commit:
    """An agent's new manifest and chunks, to be saved in Redis in one atomic step."""

    grant: Grant
    number: int
    after: int  # The commit whose chunks it builds on, or 0 if it brings all that the store lacks.
    manifest: bytes
    chunks: Mapping[str, bytes]
    dropped: Collection[str]
    rest: Rest | None = None
    _answer: Verdict | RedisUnavailable | None = field(default=None, init=False)
    _waiter: asyncio.Future[None] | None = field(default=None, init=False)

    def arguments(self) -> list[bytes]:
        """Return the arguments of commit.lua."""
        parts = [self.grant.lease.encode(), b"%d" % self.number, b"%d" % self.after, self.manifest]
        parts += self.rest.to_bytes() if self.rest else b"", b"%d" % len(self.chunks)
        for name, sealed in self.chunks.items():
            parts += name.encode(), sealed
        return parts + [name.encode() for name in self.dropped]

    async def verdict(self) -> Verdict:
        """Wait for Redis's answer. Raise `RedisUnavailable` if there will be none."""
        if self._answer is None:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        if isinstance(self._answer, Verdict):
            return self._answer
        raise RedisUnavailable if self._answer is None else self._answer

    def answer(self, answer: Verdict | RedisUnavailable) -> None:
        """Record the answer, and wake the task that waits for it."""
        self._answer = answer
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
