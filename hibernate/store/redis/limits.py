"""Share out a limit's calls among all workers.

A *bucket* is a limit, or one key of a limit that is split. Each has three sorted sets:

- `limit-line` has the *ticket* of each waiting call, by its rank.
- `limit-places` has the calls that run or are about to, by the time at which their workers must renew them.
- `limit-starts` has the same calls and the recent ones, by the latest time at which each can have begun.

The first waiter is offered a *turn*, which is noted in `limit-turns:REF` and wakes its agent. Taking that
turn gives a *permit*, which only one worker knows, so a frozen worker and its successor never share one.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

Use = Literal["begun", "ended", "unused"]


class Allowance(NamedTuple):
    """One definition of a limit. A number that it does not set is 0."""

    calls: int
    window_ms: int
    concurrent: int
    is_split: int = 0  # 1 if it has a key.


class Definitions(NamedTuple):
    """What one worker knows of a limit."""

    first_used_ms: int
    lease_ms: int
    allowances: Collection[Allowance]

    def arguments(self) -> list[int | str]:
        return [self.first_used_ms, self.lease_ms, *(" ".join(map(str, one)) for one in self.allowances)]


class Turn(NamedTuple):
    """Redis's answer to a call that asks for its turn."""

    rank: int  # With this, it gets its place in the line back if Redis loses that.
    wait_ms: int | None  # Until it may begin. None if it has no permit yet.
    allowances: set[Allowance]  # Those of all workers.


class Limits:
    """The operations on one installation's limits."""

    def __init__(self, scripts: Scripts) -> None:
        self._scripts, self._run = scripts, scripts.run

    def take_turn(self, bucket: str, ticket: str, permit: str, rank: int, known: Definitions) -> Turn:
        """Make `permit` valid if it is the ticket's turn, or else put the ticket in the line."""
        rank, wait_ms, allowances = self._run(
            "take_turn", ref_of(ticket), bucket, ticket, permit, rank, *known.arguments()
        )
        return Turn(rank, None if wait_ms < 0 else wait_ms, _parse(allowances))

    def note(self, bucket: str, holder: str, use: Use) -> None:
        """Say what has become of a permit, or that a ticket leaves the line."""
        self._run("use_turn", ref_of(holder), bucket, holder, use)

    def renew(self, permits: Sequence[tuple[str, str, bool]], lease_ms: int) -> list[bool]:
        """Extend permits, each with its bucket and whether its call has begun. Tell which still hold."""
        parts = (part for permit in permits for part in permit)
        return list(map(bool, self._run("renew_turns", None, lease_ms, *parts)))

    def define(self, limit: str, known: Definitions) -> set[Allowance]:
        """Renew this worker's definitions of a limit, and return those of all workers."""
        return _parse(self._run("define_limit", None, limit, *known.arguments()))

    def advance(self) -> int:
        """Offer the turns that have come due, and return the time."""
        return int(self._run("advance_limits", None))

    def offered(self, refs: Collection[str]) -> list[str]:
        """Return the tickets of these agents whose turn has come."""
        with reporting(), self._scripts.redis.pipeline(transaction=False) as pipeline:
            for ref in refs:
                pipeline.hkeys(f"{self._scripts.prefix}limit-turns:{ref}")
            return [ticket.decode() for tickets in pipeline.execute() for ticket in tickets]

    def usage(self, *, most: int) -> dict[str, tuple[int, int]]:
        """Return how many calls run and how many wait, in each of up to `most` buckets that are in use."""
        redis, prefix = self._scripts.redis, self._scripts.prefix
        with reporting(), redis.pipeline(transaction=False) as pipeline:
            buckets = [one.decode() for one in redis.zrange(f"{prefix}limits-due", 0, most - 1)]
            for bucket in buckets:
                pipeline.zcard(f"{prefix}limit-places:{bucket}").zcard(f"{prefix}limit-line:{bucket}")
            counts = pipeline.execute()
        return dict(zip(buckets, zip(counts[::2], counts[1::2], strict=True), strict=True))

    def next_due_ms(self) -> int | None:
        """Return when `advance` next has something to do, if ever."""
        with reporting():
            first = self._scripts.redis.zrange(f"{self._scripts.prefix}limits-due", 0, 0, withscores=True)
        return int(first[0][1]) if first else None


def _parse(allowances: list[bytes]) -> set[Allowance]:
    return {Allowance(*map(int, one.split())) for one in allowances}


def ref_of(holder: str) -> str:
    """Return the agent that a ticket or a permit is for. Each is its ref, a colon and a word."""
    return holder.partition(":")[0]
