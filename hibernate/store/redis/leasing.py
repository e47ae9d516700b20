"""Leases in Redis: taking them, by name or from a queue, and keeping them."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from redis.client import PubSub

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

# Where the agent will run: with any others, with other suspects, in a stock RQ worker, or under `run`.
# "retry" is "local" for an agent that may be in `needs_attention`.
Role = Literal["shared", "aside", "alone", "local", "retry"]


@dataclass(frozen=True)
class Grant:
    """A lease, and what Redis held when it was taken."""

    ref: str
    lease: str
    inbox: int
    urgent: int  # No later message is an order.
    crashes: int  # How many leases in a row have run out, with no progress between them.
    is_deadly: bool  # It has killed too many workers to be run again.
    handbacks: int  # How many workers in a row could not run it.
    waited_ms: int  # Since it was due.
    manifest: bytes
    chunks: dict[str, bytes] = field(repr=False)  # Empty for those that were not sent along.

    @classmethod
    def from_reply(cls, reply: list[Any]) -> Self:
        ref, lease, inbox, urgent, crashes, is_deadly, handbacks, waited_ms, work = reply
        chunks = {name.decode(): data for name, data in zip(work[::2], work[1::2], strict=True)}
        chunks.pop("commit", None)
        manifest = chunks.pop("manifest", b"")
        return cls(
            *(ref.decode(), lease.decode(), inbox, urgent, crashes, bool(is_deadly), handbacks, waited_ms),
            *(manifest, chunks),
        )


class LeaseUpdate(NamedTuple):
    inbox: int
    urgent: int


class LeaseReply(NamedTuple):
    """Comes with every answer about leases."""

    now_ms: int
    nightly_generation: int


class Taken(NamedTuple):
    grants: list[Grant]
    suspects: list[str]  # Agents that may kill a process, and so were not leased.
    other_jobs: list[str]


class Leasing:
    def __init__(self, scripts: Scripts, worker: str, lease_ms: int) -> None:
        self._scripts, self._redis = scripts, scripts.redis
        self._worker, self._lease_ms = worker, lease_ms
        self._channel = f"{scripts.prefix}nudges:{worker}"

    def acquire(self, ref: str, role: Role, lease: str | None = None) -> tuple[LeaseReply, Grant | None]:
        lease = lease or secrets.token_hex(8)
        *common, reply = self._scripts.run("acquire", ref, lease, self._worker, self._lease_ms, role)
        return LeaseReply(*common), Grant.from_reply(reply) if isinstance(reply, list) else None

    def borrow(self, ref: str, *, queue: str, inbox: int) -> Grant | None:
        """For a client that is to replace the head. None while a worker has the agent."""
        lease = secrets.token_hex(8)
        reply = self._scripts.run("borrow", ref, lease, self._worker, self._lease_ms, queue, inbox)
        return Grant.from_reply(reply) if isinstance(reply, list) else None

    def take(self, queue: str, job: str, *, most: int) -> tuple[LeaseReply, Taken]:
        """For a job that was popped from `queue`, and for those behind it."""
        leases = [secrets.token_hex(8) for _ in range(most)]
        *common, grants, suspects, others = self._scripts.run(
            "take", None, queue, job, self._worker, self._lease_ms, *leases
        )
        names = ([name.decode(errors="replace") for name in found] for found in (suspects, others))
        return LeaseReply(*common), Taken(list(map(Grant.from_reply, grants)), *names)

    def renew(self, grants: Sequence[Grant]) -> tuple[LeaseReply, list[LeaseUpdate | None]]:
        """None for a lease that is lost."""
        pairs = (part for grant in grants for part in (grant.ref, grant.lease))
        *common, news = self._scripts.run("renew", None, self._lease_ms, *pairs)
        return LeaseReply(*common), [LeaseUpdate(*numbers) if numbers else None for numbers in news]

    def mark_running(self, call_ids: Collection[str], now_ms: int) -> None:
        """Members of a set, not keys with a TTL, which the volatile eviction policies would delete."""
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            pipeline.zremrangebyscore(self._scripts.prefix + "calls", 0, now_ms)
            if call_ids:
                pipeline.zadd(
                    self._scripts.prefix + "calls", dict.fromkeys(call_ids, now_ms + self._lease_ms)
                )
            pipeline.execute()

    def nudges(self) -> PubSub:
        """Says "ref inbox urgent" when a leased agent gets a message. Renewals cover for losses."""
        with reporting():
            subscription: PubSub = self._redis.pubsub(ignore_subscribe_messages=True)
            subscription.subscribe(self._channel)
        return subscription

    def interrupt_nudges(self) -> None:
        with reporting():
            self._redis.publish(self._channel, "")
