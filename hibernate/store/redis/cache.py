"""Read and change what Redis holds of each agent: its state, due time, inbox count and working copy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from redis import Redis, ResponseError

from hibernate.store.redis.approvals import Approvals
from hibernate.store.redis.attention import AttentionQueue
from hibernate.store.redis.commit import Commit, Rest, Verdict
from hibernate.store.redis.connection import reporting
from hibernate.store.redis.events import EventStreams
from hibernate.store.redis.gauges import Gauges
from hibernate.store.redis.inboxes import Inboxes
from hibernate.store.redis.index import Card, Index
from hibernate.store.redis.leasing import Grant
from hibernate.store.redis.limits import Limits
from hibernate.store.redis.revocations import Revocations
from hibernate.store.redis.scripts import Scripts


class Release(NamedTuple):
    """The state in which an agent is left without a lease, and what will wake it."""

    state: str
    wake_at_ms: int | None = None
    listens: bool = False  # Any signal wakes it. Otherwise only an order does.
    seen: int = 0  # The last message that it has read.
    head: str = ""  # The version of the head that this goes with.
    has_reason: bool = False
    alerts: bool = False  # It has ended in a way for which the attention hook is called.
    sites: str = ""  # What `site_words` gives for the awaits at which it sleeps.


@dataclass(frozen=True)
class Control:
    """The fields of an agent's control hash that readers need."""

    state: str
    leased_since_ms: int | None  # None unless a lease is in force.
    head: str  # The version of the head with which it was last released.
    inbox: int  # The number of its last message.
    urgent: int  # The number of the last message that may be an order.
    wake_at_ms: int | None
    crashes: int  # How many leases in a row have run out.
    note: bytes | None  # Why the last worker did not run the agent, sealed.
    rest: Rest | None = None  # Set if it lingers, and the store may lack the wait that it is in.


class Cache:
    """One installation's keys in Redis. Each change to an agent is one of the scripts in `lua/`."""

    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis: Any = redis
        self.scripts = Scripts(redis, namespace)
        self._run, self._keys, self._prefix = self.scripts.run, self.scripts.keys, self.scripts.prefix
        self.events, self.inboxes = EventStreams(self.scripts), Inboxes(self.scripts)
        self.index, self.gauges = Index(self.scripts), Gauges(self.scripts)
        self.attention, self.limits = AttentionQueue(self.scripts), Limits(self.scripts)
        self.approvals, self.revocations = Approvals(self.scripts), Revocations(self.scripts)
        self.commit_script = self.scripts.get("commit").script

    def now_ms(self) -> int:
        """Return the time by Redis's clock, which all timers and leases go by."""
        with reporting():
            seconds, microseconds = self._redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    def track(
        self, ref: str, rest: Release, *, queue: str, inbox: int, enqueue: bool, card: Card | None = None
    ) -> None:
        """Make Redis agree with an agent's head, which `rest` describes."""
        self._run("track", ref, *rest, queue, inbox, enqueue, *(card.arguments() if card else ()))

    def report(self, ref: str, note: bytes, card: Card) -> None:
        """Stop an agent whose head cannot be read. `card` is used if the index lacks the agent."""
        self._run("report", ref, note, *card.arguments())

    def commit(self, commit: Commit) -> Verdict:
        """Send a commit and wait for its verdict. `CommitPipeline` does the same without blocking."""
        return Verdict(self._run("commit", commit.grant.ref, *commit.arguments()))

    def commit_command(self, grant: Grant) -> list[bytes]:
        """Return what precedes a commit's arguments, on a connection that has loaded `commit_script`."""
        sha = self.scripts.get("commit").sha
        return [part.encode() for part in ("EVALSHA", sha, "3", *self._keys(grant.ref))]

    def drop_chunks(self, grant: Grant, names: Iterable[str]) -> None:
        """Delete chunks from the working copy, once the store has them."""
        self._run("drop_chunks", grant.ref, grant.lease, *names)

    def set_note(self, grant: Grant, note: bytes) -> None:
        """Say why the agent that this lease is for makes no progress."""
        self._run("set_note", grant.ref, grant.lease, note)

    def ask_to_flush(self, ref: str) -> None:
        """Ask the worker that has the agent, if any, to flush it soon."""
        self._run("ask_to_flush", ref)

    def ask_to_leave(self, ref: str) -> None:
        """Ask the worker in which an agent lingers to flush it and let it go. The request may be lost."""
        self._run("ask_to_leave", ref)

    def clear_note(self, grant: Grant) -> None:
        """Delete the note of why the last worker did not run the agent."""
        self._run("clear_fields", grant.ref, grant.lease, "note")

    def clear_crashes(self, grant: Grant) -> None:
        """Reset the agent's counts of crashes, since it has made progress."""
        self._run("clear_fields", grant.ref, grant.lease, "crashes", "strikes")

    def count_error(self, grant: Grant) -> int:
        """Count a wake that ended in an error of the runtime's, and return how many in a row have."""
        return int(self._run("count_error", grant.ref, grant.lease))

    def blame(self, ref: str, *, worker: str) -> None:
        """Record that this worker's process died while the agent was the only one in it."""
        self._run("died_alone", ref, worker)

    def release(
        self,
        grant: Grant,
        rest: Release,
        *,
        note: bytes | None = None,
        cache_ms: int | None = None,
        held_by: int | None = None,
        enqueue: bool = True,
        dropped: Iterable[str] = (),
    ) -> None:
        """Give up a lease, and leave the agent as `rest` says.

        Pass `cache_ms` only if the store has all of the working copy, which then expires after that time.
        `held_by` is the generation of the nightly rules that keep the agent asleep, if any do.
        """
        self._run("release", grant.ref, grant.lease, *rest, note, cache_ms, held_by, enqueue, *dropped)

    def move_to_queue(self, grant: Grant, queue: str) -> None:
        self._run("move_to_queue", grant.ref, grant.lease, queue)

    def enqueue_due(self, *, limit: int) -> tuple[int, list[str]]:
        """Enqueue a wake for due agents. Return how many were due, and those that Redis has forgotten."""
        count, forgotten = self._run("enqueue_due", None, limit)
        return count, [ref.decode() for ref in forgotten]

    def announce_nightly(self, generation: int) -> None:
        """Tell workers that the nightly rules in the store have reached this generation."""
        self._run("announce_nightly", None, generation)

    def forget(self, ref: str) -> None:
        """Remove everything that Redis has of an agent."""
        self._run("forget", ref)

    def read(self, ref: str, names: Sequence[str]) -> list[bytes | None]:
        """Return chunks of the working copy, or its "manifest", with None for each that is missing."""
        with reporting():
            return list(self._redis.hmget(self._keys(ref)[2], names))

    def peek(self, refs: Sequence[str]) -> list[tuple[int, set[str]]]:
        """Return, for each agent, the number of its last message and the names that `read` would find."""
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            for _, control, work in map(self._keys, refs):
                pipeline.hget(control, "inbox").hkeys(work)
            replies = pipeline.execute()
        pairs = zip(replies[::2], replies[1::2], strict=True)
        return [(int(inbox or 0), {name.decode() for name in names}) for inbox, names in pairs]

    def last_commit(self, ref: str) -> tuple[str, int] | None:
        """Return the current lease and the number of its last commit, or None if it has made none."""
        _, control, work = self._keys(ref)
        with reporting(), self._redis.pipeline() as pipeline:
            lease, number = pipeline.hget(control, "lease").hget(work, "commit").execute()
        return (lease.decode(), int(number)) if lease and number else None

    def state(self, ref: str) -> str | None:
        with reporting():
            state = self._redis.hget(self._keys(ref)[1], "state")
        return state.decode() if state else None

    def inbox(self, ref: str) -> int:
        """Return the number of the agent's last message that Redis has heard of."""
        with reporting():
            return int(self._redis.hget(self._keys(ref)[1], "inbox") or 0)

    def control(self, ref: str) -> Control | None:
        """Return the agent's control fields, or None if Redis does not know the agent."""
        with reporting():
            fields = {name.decode(): value for name, value in self._redis.hgetall(self._keys(ref)[1]).items()}
        if "state" not in fields:
            return None
        inbox, urgent, wake_at_ms, crashes, since_ms, expires_ms = (
            int(fields.get(name, 0)) for name in ("inbox", "urgent", "wake_at", "crashes", "since", "expires")
        )
        is_leased = expires_ms and expires_ms > self.now_ms()
        return Control(
            state=fields["state"].decode(),
            leased_since_ms=since_ms if is_leased else None,
            head=fields.get("head", b"").decode(),
            inbox=inbox,
            urgent=urgent,
            wake_at_ms=wake_at_ms or None,
            crashes=crashes,
            note=fields.get("note"),
            rest=Rest.from_bytes(fields["rest"]) if is_leased and "rest" in fields else None,
        )

    def is_running(self, call_id: str) -> bool:
        """Tell whether a live worker is still running this call."""
        with reporting():
            until = self._redis.zscore(self._prefix + "calls", call_id)
        return bool(until and until > self.now_ms())

    def identity(self) -> str:
        """Return a text that changes when Redis restarts or fails over, either of which can lose writes."""
        with reporting():
            try:
                info = self._redis.info("server") | self._redis.info("replication")
                return f"{info['run_id']}/{info['master_replid']}"
            except (ResponseError, KeyError):  # fakeredis has no INFO, and some providers trim it.
                return "unknown"

    def rebuild(
        self, step: Literal["begin", "go on", "finish"], token: str, identity: str, *, lock_ms: int
    ) -> bool:
        """Take one step of a rebuild, and tell whether the caller should continue.

        It should not if the rebuild is done, is another worker's, or has to begin again because Redis was
        emptied.
        """
        return bool(self._run("rebuild", None, step, token, identity, lock_ms))

    def has_had_turn(self, job: str) -> bool:
        """Tell whether a turn at this periodic job has been taken and has not run out."""
        with reporting():
            return bool(self._redis.exists(f"{self._prefix}turn:{job}"))

    def take_turn(self, job: str, *, for_ms: int) -> bool:
        """Try to take the turn at a periodic job. Only one caller in each `for_ms` gets True."""
        with reporting():
            return bool(self._redis.set(f"{self._prefix}turn:{job}", 1, px=for_ms, nx=True))
