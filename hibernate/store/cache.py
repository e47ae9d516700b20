"""What Redis holds: each agent's lease, due time, inbox count and working copy."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from redis import Redis, ResponseError
from redis.client import PubSub

from hibernate.store.connection import reporting
from hibernate.store.queue import WakeQueues

_SCRIPTS = ("track", "deliver", "acquire", "renew", "commit", "release", "claim")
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
        self._prefix = f"hibernate:{namespace}:"
        self._due, self._nudges = self._prefix + "due", self._prefix + "nudges:"
        self.queues = WakeQueues(redis)
        folder = files("hibernate.store.lua")
        prelude = folder.joinpath("prelude.lua").read_text()
        self._scripts = {
            name: redis.register_script(prelude + folder.joinpath(f"{name}.lua").read_text())
            for name in _SCRIPTS
        }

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
        chunks = frozenset(field.decode() for field in fields) - {"manifest"}
        return Grant(ref, lease, bool(taken_over), inbox, manifest, chunks)

    def renew(self, grants: Sequence[Grant], *, lease_ms: int) -> list[int | None]:
        """For each lease, the size of the agent's inbox, or None if the lease is lost."""
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            for grant in grants:
                self._run("renew", grant.ref, grant.ref, grant.lease, lease_ms, client=pipeline)
            return list(pipeline.execute())

    def commit(
        self,
        grant: Grant,
        *,
        number: int,
        manifest: bytes,
        chunks: Mapping[str, bytes],
        dropped: Iterable[str],
    ) -> bool:
        """False if the lease is lost."""
        pairs = [part for pair in chunks.items() for part in pair]
        return bool(
            self._run("commit", grant.ref, grant.lease, number, manifest, len(chunks), *pairs, *dropped)
        )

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
        delay_ms: int = 0,
        enqueue: bool = True,
    ) -> None:
        ref = grant.ref
        ready = self._run(
            "release", ref, ref, grant.lease, state, wake_at_ms, seen, head, note, cache_ms, delay_ms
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

    def read(self, ref: str, name: str) -> bytes | None:
        """A chunk of the working copy, or its "manifest"."""
        with reporting():
            data: bytes | None = self._redis.hget(self._keys(ref)[2], name)
        return data

    def control(self, ref: str) -> Control | None:
        with reporting():
            fields = self._redis.hmget(self._keys(ref)[1], "state", "expires", "head", "inbox", "note")
        state, expires, head, inbox, note = fields
        if not state:
            return None
        leased = bool(expires) and int(expires) > self.now_ms()
        return Control(state.decode(), leased, (head or b"").decode(), int(inbox or 0), note)

    def mark_running(self, call_ids: Iterable[str], *, for_ms: int) -> None:
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            for call_id in call_ids:
                pipeline.set(f"{self._prefix}call:{call_id}", 1, px=for_ms)
            pipeline.execute()

    def is_running(self, call_id: str) -> bool:
        with reporting():
            return bool(self._redis.exists(f"{self._prefix}call:{call_id}"))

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

    def rebuilt_for(self) -> str | None:
        with reporting():
            marker = self._redis.get(self._prefix + "rebuilt")
        return marker.decode() if marker else None

    def begin_rebuild(self, token: str) -> None:
        with reporting():
            self._redis.set(f"{self._prefix}rebuilding:{token}", 1, ex=86400)

    def finish_rebuild(self, token: str, identity: str) -> None:
        """Marks nothing if Redis was emptied again while the rebuild ran."""
        started = f"{self._prefix}rebuilding:{token}"
        with reporting():
            if self._redis.set(started, identity, xx=True):
                self._redis.rename(started, self._prefix + "rebuilt")
