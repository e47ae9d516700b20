"""Take leases in Redis, by an agent's ref or from a queue, and renew them."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from redis.client import PubSub

from hibernate.store.redis.connection import reporting
from hibernate.store.redis.scripts import Scripts

# Where the agent will run:
# "shared": in a worker, with any other agents.
# "aside": in a quarantine process, with other agents that may be killing their workers.
# "alone": in a stock RQ worker's process for one job.
# "local": under `run`.
# "retry": under `run`, even if it is in `needs_attention`.
Role = Literal["shared", "aside", "alone", "local", "retry"]


@dataclass(frozen=True)
class Grant:
    """A lease, with what Redis held of the agent when it was taken."""

    ref: str
    lease: str
    inbox: int  # The number of the agent's last message.
    urgent: int  # No later message is an order.
    crashes: int  # How many leases in a row have run out, with no progress between them.
    keeps_crashing: bool  # It has killed too many workers to be run again.
    handbacks: int  # How many workers in a row could not run it.
    waited_ms: int  # How long it had been due.
    manifest: bytes
    chunks: dict[str, bytes] = field(repr=False)  # A chunk too large to send along is empty.
    mail: list[tuple[int, bytes]] = field(default_factory=list, repr=False)  # Sealed messages, by number.

    @classmethod
    def from_reply(cls, reply: list[Any]) -> Self:
        ref, lease, inbox, urgent, crashes, keeps_crashing, handbacks, waited_ms, work, mail = reply
        chunks = {name.decode(): data for name, data in zip(work[::2], work[1::2], strict=True)}
        chunks.pop("commit", None)
        manifest = chunks.pop("manifest", b"")
        counts = inbox, urgent, crashes, bool(keeps_crashing), handbacks, waited_ms
        return cls(ref.decode(), lease.decode(), *counts, manifest, chunks, list(map(split_mail, mail)))


def split_mail(entry: bytes) -> tuple[int, bytes]:
    """Return the number and the sealed bytes of a message that Redis has carried."""
    number, _, sealed = entry.partition(b" ")
    return int(number), sealed


class LeaseUpdate(NamedTuple):
    """The numbers of a leased agent's last message, and of the last that may be an order."""

    inbox: int
    urgent: int


class LeaseReply(NamedTuple):
    """What Redis adds to every answer about leases."""

    now_ms: int
    nightly_generation: int


class Taken(NamedTuple):
    """What came of taking jobs from a queue."""

    grants: list[Grant]
    suspects: list[str]  # Agents that may kill a process, and so were not leased.
    other_jobs: list[str]  # The popped job, if it is not one of this installation's wakes.


class Leasing:
    """The lease operations of one worker."""

    def __init__(self, scripts: Scripts, worker: str, lease_ms: int) -> None:
        self._scripts, self._redis = scripts, scripts.redis
        self._worker, self._lease_ms = worker, lease_ms
        self._channel = f"{scripts.prefix}nudges:{worker}"
        self.mail_channel = f"{self._channel}:mail".encode()
        self.turns_channel = f"{self._channel}:turns".encode()

    def acquire(self, ref: str, role: Role, lease: str | None = None) -> tuple[LeaseReply, Grant | None]:
        """Take an agent's lease. The grant is None if it has nothing to do, or another worker has it."""
        lease = lease or secrets.token_hex(8)
        *common, reply = self._scripts.run("acquire", ref, lease, self._worker, self._lease_ms, role)
        return LeaseReply(*common), Grant.from_reply(reply) if isinstance(reply, list) else None

    def borrow(self, ref: str, *, queue: str, inbox: int) -> Grant | None:
        """Take the lease for a client that is to replace the head. Return None while a worker has it."""
        lease = secrets.token_hex(8)
        reply = self._scripts.run(
            "acquire_for_repair", ref, lease, self._worker, self._lease_ms, queue, inbox
        )
        return Grant.from_reply(reply) if isinstance(reply, list) else None

    def take(self, queue: str, job: str, *, most: int) -> tuple[LeaseReply, Taken]:
        """Take the leases for a job that was popped from `queue` and for those behind it, up to `most`."""
        leases = [secrets.token_hex(8) for _ in range(most)]
        *common, grants, suspects, others = self._scripts.run(
            "take", None, queue, job, self._worker, self._lease_ms, *leases
        )
        names = ([name.decode(errors="replace") for name in found] for found in (suspects, others))
        return LeaseReply(*common), Taken(list(map(Grant.from_reply, grants)), *names)

    def renew(self, grants: Sequence[Grant]) -> tuple[LeaseReply, list[LeaseUpdate | None]]:
        """Extend these leases. Return an update for each, or None for one that is lost."""
        pairs = (part for grant in grants for part in (grant.ref, grant.lease))
        *common, news = self._scripts.run("renew", None, self._lease_ms, *pairs)
        return LeaseReply(*common), [LeaseUpdate(*numbers) if numbers else None for numbers in news]

    def mark_running(self, call_ids: Collection[str], now_ms: int) -> None:
        """Record that these calls are still running, for the length of one lease.

        They are members of a set, since the volatile eviction policies would delete keys with a TTL.
        """
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            pipeline.zremrangebyscore(self._scripts.prefix + "calls", 0, now_ms)
            if call_ids:
                pipeline.zadd(
                    self._scripts.prefix + "calls", dict.fromkeys(call_ids, now_ms + self._lease_ms)
                )
            pipeline.execute()

    def nudges(self) -> PubSub:
        """Subscribe to the "REF INBOX URGENT" notices that are sent when a leased agent gets a message.

        A notice may be lost, but the next renewal returns the same numbers. A short message's
        "REF NUMBER SEALED" comes first, on `mail_channel`. A bare "REF" asks a lingering agent to leave.
        `turns_channel` has the ticket of each call whose turn at a limit has come.
        """
        with reporting():
            subscription: PubSub = self._redis.pubsub(ignore_subscribe_messages=True)
            subscription.subscribe(self._channel, self.mail_channel, self.turns_channel)
        return subscription

    def interrupt_nudges(self) -> None:
        """Publish an empty notice, to wake the thread that is waiting for one."""
        with reporting():
            self._redis.publish(self._channel, "")
