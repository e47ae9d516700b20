"""What Redis holds: each agent's lease, due time, inbox count and working copy."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal

from redis import Redis, ResponseError
from redis.client import PubSub

from hibernate.store.commits import Commit, Verdict
from hibernate.store.connection import reporting
from hibernate.store.queue import WakeQueues

_SCRIPTS = ("track", "deliver", "acquire", "renew", "commit", "drop", "release", "claim", "rebuild")
_UNKNOWN = 0  # A script's answer when Redis has no record of the agent.


@dataclass(frozen=True)
class Grant:
    """A lease, and what Redis held when it was taken."""

    ref: str
    lease: str
    taken_over: bool  # The lease before it ran out instead of being released.
    inbox: int
    manifest: bytes
    chunks: frozenset[str]


@dataclass(frozen=True)
class Control:
    state: str
    leased: bool
    head: str  # The version of the head that `state` goes with.
    inbox: int
    note: bytes | None  # Sealed: why the last worker could not run the agent.


class Cache:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis: Any = redis
        self._calls = f"hibernate:{namespace}:calls"
        self._prefix = f"hibernate:{namespace}:"
        self._due, self._nudges = self._prefix + "due", self._prefix + "nudges:"
        self.queues = WakeQueues(redis)
        folder = files("hibernate.store.lua")
        prelude = folder.joinpath("prelude.lua").read_text()
        self._scripts = {
            name: redis.register_script(prelude + folder.joinpath(f"{name}.lua").read_text())
            for name in _SCRIPTS
        }
        self.commit_script = self._scripts["commit"].script

    def _keys(self, ref: str) -> list[str]:
        return [self._due, f"{self._prefix}control:{ref}", f"{self._prefix}work:{ref}"]

    def _run(self, script: str, ref: str, *arguments: Any, client: Any = None) -> Any:
        with reporting():
            values = ["" if argument is None else argument for argument in arguments]
            return self._scripts[script](self._keys(ref), values, client)

    def _wake_if(self, queue: Any, ref: str) -> None:
        if queue:
            self.queues.enqueue(queue.decode(), [ref])

    def now_ms(self) -> int:
        with reporting():
            seconds, microseconds = self._redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    def track(
        self,
        ref: str,
        *,
        head: str,
        state: str,
        queue: str,
        wake_at_ms: int | None,
        seen: int,
        inbox: int,
        enqueue: bool,
    ) -> None:
        ready = self._run("track", ref, ref, head, state, queue, wake_at_ms, seen, inbox, self._nudges)
        self._wake_if(enqueue and ready, ref)

    def deliver(self, ref: str, *, message: int, urgent: bool) -> bool:
        """False if Redis does not know the agent."""
        ready = self._run("deliver", ref, ref, message, int(urgent), self._nudges)
        self._wake_if(ready, ref)
        return bool(ready != _UNKNOWN)

    def acquire(
        self, ref: str, *, lease: str, worker: str, lease_ms: int, despite_attention: bool
    ) -> Grant | None:
        reply = self._run("acquire", ref, ref, lease, worker, lease_ms, int(despite_attention))
        if not reply:
            return None
        taken_over, inbox, manifest, fields = reply
        chunks = frozenset(field.decode() for field in fields) - {"manifest", "commit"}
        return Grant(ref, lease, bool(taken_over), inbox, manifest, chunks)

    def renew(self, grants: Sequence[Grant], *, lease_ms: int) -> list[int | None]:
        """For each lease, the size of the agent's inbox, or None if the lease is lost."""
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            for grant in grants:
                self._run("renew", grant.ref, grant.ref, grant.lease, lease_ms, client=pipeline)
            return list(pipeline.execute())

    def commit(self, commit: Commit) -> Verdict:
        return Verdict(self._run("commit", commit.grant.ref, *commit.arguments()))

    def commit_command(self, grant: Grant) -> list[bytes]:
        """What goes before a commit's arguments, on a connection that has loaded `commit_script`."""
        return [
            part.encode() for part in ("EVALSHA", self._scripts["commit"].sha, "3", *self._keys(grant.ref))
        ]

    def drop_chunks(self, grant: Grant, names: Iterable[str]) -> None:
        self._run("drop", grant.ref, grant.lease, *names)

    def release(
        self,
        grant: Grant,
        *,
        state: str,
        wake_at_ms: int | None = None,
        seen: int = 0,
        head: str = "",
        note: bytes | None = None,
        cache_ms: int | None = None,
        dropped: Iterable[str] = (),
        delay_ms: int = 0,
        enqueue: bool = True,
    ) -> None:
        ref = grant.ref
        ready = self._run(
            "release",
            ref,
            ref,
            grant.lease,
            state,
            wake_at_ms,
            seen,
            head,
            note,
            cache_ms,
            delay_ms,
            *dropped,
        )
        self._wake_if(enqueue and ready, ref)

    def enqueue_due(self, *, limit: int) -> tuple[int, list[str]]:
        """Enqueue a wake for due agents. Gives how many were due, and those that Redis has forgotten."""
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            refs = [ref.decode() for ref in self._redis.zrangebyscore(self._due, 0, self.now_ms(), 0, limit)]
            for ref in refs:
                self._run("claim", ref, ref, client=pipeline)
            replies = list(zip(refs, pipeline.execute(), strict=True))
        by_queue = defaultdict(list)
        for ref, queue in replies:
            if queue:
                by_queue[queue.decode()].append(ref)
        for queue, claimed in by_queue.items():
            self.queues.enqueue(queue, claimed)
        return len(refs), [ref for ref, queue in replies if queue == _UNKNOWN]

    def forget(self, ref: str) -> None:
        with reporting():
            self._redis.delete(*self._keys(ref)[1:])
            self._redis.zrem(self._due, ref)

    def read(self, ref: str, names: Sequence[str]) -> list[bytes | None]:
        """Chunks of the working copy, or its "manifest"."""
        with reporting():
            return list(self._redis.hmget(self._keys(ref)[2], names))

    def control(self, ref: str) -> Control | None:
        with reporting():
            fields = self._redis.hmget(self._keys(ref)[1], "state", "expires", "head", "inbox", "note")
        state, expires, head, inbox, note = fields
        if not state:
            return None
        leased = bool(expires) and int(expires) > self.now_ms()
        return Control(state.decode(), leased, (head or b"").decode(), int(inbox or 0), note)

    def mark_running(self, call_ids: Collection[str], *, for_ms: int) -> None:
        """Members of a set, not keys with a TTL, which the volatile eviction policies would delete."""
        now = self.now_ms()
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            pipeline.zremrangebyscore(self._calls, 0, now)
            if call_ids:
                pipeline.zadd(self._calls, dict.fromkeys(call_ids, now + for_ms))
            pipeline.execute()

    def is_running(self, call_id: str) -> bool:
        with reporting():
            until = self._redis.zscore(self._calls, call_id)
        return bool(until and until > self.now_ms())

    def nudges(self, worker: str) -> PubSub:
        """Says "ref number" when an agent leased to `worker` gets a message. Renewals cover for losses."""
        with reporting():
            subscription: PubSub = self._redis.pubsub(ignore_subscribe_messages=True)
            subscription.subscribe(self._nudges + worker)
        return subscription

    def interrupt_nudges(self, worker: str) -> None:
        with reporting():
            self._redis.publish(self._nudges + worker, "")

    def identity(self) -> str:
        """Changes when Redis restarts or fails over, either of which can lose writes."""
        with reporting():
            try:
                info = self._redis.info("server") | self._redis.info("replication")
                return f"{info['run_id']}/{info['master_replid']}"
            except (ResponseError, KeyError):  # fakeredis has no INFO, and some providers trim it.
                return "unknown"

    def rebuild(
        self, step: Literal["begin", "go on", "finish"], token: str, identity: str, *, lock_ms: int
    ) -> bool:
        """False if the rebuild is done, is another worker's, or has to begin again as Redis was emptied."""
        with reporting():
            keys = [self._due, self._prefix + "rebuilding"]
            return bool(self._scripts["rebuild"](keys, [step, token, identity, lock_ms]))

    def take_turn(self, chore: str, *, for_ms: int) -> bool:
        """True for one caller in each such time."""
        with reporting():
            return bool(self._redis.set(f"{self._prefix}turn:{chore}", 1, px=for_ms, nx=True))
