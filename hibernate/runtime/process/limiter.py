"""A worker's side of limits: the calls that wait for a turn, and the permits of those that have one."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hibernate.api.limits import Limit, allowances_of, report_disagreement
from hibernate.errors import CorruptState, RedisUnavailable
from hibernate.storage.backend import Backend
from hibernate.store.redis.limits import Allowance, Definitions, Use, ref_of
from hibernate.tasks.tracker import outside_agent

Io = Callable[..., Awaitable[Any]]

_RENEWALS_AT_ONCE, _POLL_SECONDS = 500, 0.05


@dataclass(eq=False)
class Permit:
    """The right to begin one attempt of a call."""

    bucket: str
    name: str
    from_seconds: float  # On the event loop's clock.
    valid_until: float  # On the steady clock. Each renewal moves it on.
    has_begun: bool = False

    @property
    def has_lapsed(self) -> bool:
        return time.monotonic() >= self.valid_until


class Limiter:
    """What all the agents of one host share of limits."""

    def __init__(self, backend: Backend, io: Io) -> None:
        self._backend, self._limits, self._io = backend, backend.cache.limits, io
        self._loop, self._lease_seconds = asyncio.get_running_loop(), backend.settings.lease_seconds
        self._known: dict[str, Definitions] = {}  # By the digest of a limit's name.
        self._of_fleet: dict[str, set[Allowance]] = {}
        self._reported: dict[str, set[Allowance]] = {}
        self._permits: set[Permit] = set()
        self._waiting: dict[str, Callable[[], None]] = {}  # By ticket.
        self._notes: set[asyncio.Task[None]] = set()

    @property
    def is_used(self) -> bool:
        return bool(self._known)

    def bucket_of(self, limit: Limit, key: str | None) -> str:
        """Return the name by which Redis knows a limit, or one key of it. A key may be personal."""
        digest, whole = self._backend.keys.naming.digest, self._backend.keys.limit_digest(limit.name)
        is_split = key is not None and all(one.is_split for one in allowances_of(limit))
        return self._in_force(f"{whole}.{digest(f'key {key!a}')}") if is_split else whole

    def _in_force(self, bucket: str) -> str:
        """Return the whole limit's bucket if any worker defines it with no key, since that is stricter."""
        whole = bucket.partition(".")[0]
        return bucket if all(one.is_split for one in self._of_fleet.get(whole, ())) else whole

    async def ask(self, limit: Limit, bucket: str, ticket: str, rank: int) -> tuple[int, Permit | None]:
        """Return the call's rank in the line and, if its turn has come, its permit."""
        digest, name = bucket.partition(".")[0], f"{ref_of(ticket)}:{secrets.token_hex(8)}"
        known = self._known.get(digest)
        first_used_ms = known.first_used_ms if known else await self._io(self._first_used_ms, digest)
        own = allowances_of(limit)
        known = self._known[digest] = Definitions(first_used_ms, round(self._lease_seconds * 1000), own)
        if digest not in self._of_fleet:
            self._of_fleet[digest] = await self._io(self._limits.define, digest, known)
        bucket, asked_at = self._in_force(bucket), time.monotonic()
        turn = await self._io(self._limits.take_turn, bucket, ticket, name, rank, known)
        self._of_fleet[digest] = turn.allowances
        if turn.allowances not in (own, self._reported.get(digest)):
            self._reported[digest] = turn.allowances
            report_disagreement(limit.name, turn.allowances)
        if turn.wait_ms is None:
            return turn.rank, None
        seconds = turn.wait_ms / 1000
        self._permits.add(permit := Permit(bucket, name, self._loop.time() + seconds, asked_at + seconds))
        permit.valid_until += self._lease_seconds
        return turn.rank, permit

    def begin(self, permit: Permit) -> bool:
        """Tell whether the call may begin now and, if so, count it as begun. Any thread may call this."""
        if not permit.has_lapsed:
            permit.has_begun = True
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.note, permit.bucket, permit.name, "begun")
        return permit.has_begun

    def end(self, permit: Permit) -> None:
        """Give a permit's place back, since its call has ended or will not begin."""
        if permit in self._permits:
            self._permits.remove(permit)
            permit.valid_until = 0
            self.note(permit.bucket, permit.name, "ended" if permit.has_begun else "unused")

    def end_after(self, permit: Permit, is_running: Callable[[], bool]) -> None:
        """End a permit once its call no longer runs."""
        if is_running():
            self._loop.call_later(_POLL_SECONDS, self.end_after, permit, is_running, context=outside_agent())
        else:
            self.end(permit)

    def leave_line(self, bucket: str, ticket: str) -> None:
        self.note(self._in_force(bucket), ticket, "unused")

    def note(self, bucket: str, holder: str, use: Use) -> None:
        """Tell Redis, without waiting. If that fails, the permit or the turn runs out instead."""

        def tell() -> None:
            with contextlib.suppress(RedisUnavailable):
                self._limits.note(bucket, holder, use)

        async def tell_off_loop() -> None:
            await self._io(tell)

        self._notes.add(task := asyncio.create_task(tell_off_loop(), context=outside_agent()))
        task.add_done_callback(self._notes.discard)

    @contextlib.contextmanager
    def listening(self, ticket: str, on_turn: Callable[[], None]) -> Iterator[None]:
        """Call `on_turn` whenever this ticket's turn may have come, for as long as the block lasts."""
        self._waiting[ticket] = on_turn
        try:
            yield
        finally:
            if self._waiting.get(ticket) is on_turn:
                del self._waiting[ticket]

    def hear_of_turn(self, ticket: str) -> None:
        """Pass Redis's notice of a turn to the call that waits for it. Any thread may call this."""
        if on_turn := self._waiting.get(ticket):
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(on_turn)

    def renew(self) -> None:
        """Renew permits and definitions, and look for turns whose notice was lost. This blocks."""
        permits = list(self._permits.copy())
        for start in range(0, len(permits), _RENEWALS_AT_ONCE):
            some, asked_at = permits[start : start + _RENEWALS_AT_ONCE], time.monotonic()
            parts = [(one.bucket, one.name, one.has_begun) for one in some]
            for one, holds in zip(
                some, self._limits.renew(parts, round(self._lease_seconds * 1000)), strict=True
            ):
                if one in self._permits:
                    one.valid_until = asked_at + self._lease_seconds if holds else 0
                else:  # It ended meanwhile, and this renewal may have put it back.
                    self._limits.note(one.bucket, one.name, "ended" if one.has_begun else "unused")
        for digest, known in self._known.copy().items():
            self._of_fleet[digest] = self._limits.define(digest, known)
        if refs := set(map(ref_of, self._waiting.copy())):
            for ticket in self._limits.offered(refs):
                self.hear_of_turn(ticket)

    async def close(self) -> None:
        """Wait until Redis has been told of the calls that have ended."""
        if self._notes:
            await asyncio.wait(self._notes)

    def _first_used_ms(self, digest: str) -> int:
        """Return when the limit was first used, which shows whether Redis can have forgotten any call."""
        store, keys, name = self._backend.store, self._backend.keys, f"limits/{digest}"
        while (found := store.get(name)) is None:
            store.put(name, keys.store.seal(b"%d" % self._limits.advance(), name), replacing=None)
        with contextlib.suppress(CorruptState):
            return int(keys.store.open(found.data, name))
        return 0
