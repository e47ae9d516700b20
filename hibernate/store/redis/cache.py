"""What Redis holds: each agent's state, due time, inbox count and working copy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from redis import Redis, ResponseError

from hibernate.store.redis.attention import Untold
from hibernate.store.redis.commit_pipeline import Commit, Verdict
from hibernate.store.redis.connection import reporting
from hibernate.store.redis.events import EventStreams
from hibernate.store.redis.gauges import Gauges
from hibernate.store.redis.index import Card, Index
from hibernate.store.redis.leasing import Grant
from hibernate.store.redis.scripts import Scripts


class Release(NamedTuple):
    """How an agent is left, and what ends that."""

    state: str
    wake_at_ms: int | None = None
    listens: bool = False  # Any signal wakes it. Otherwise only an order does.
    seen: int = 0  # The last message that it has read.
    head: str = ""  # The version of the head that this goes with.
    has_reason: bool = False
    alerts: bool = False  # It has ended in a way that someone is to be told of.


@dataclass(frozen=True)
class Control:
    state: str
    leased_since_ms: int | None
    head: str
    inbox: int
    urgent: int
    wake_at_ms: int | None
    crashes: int
    note: bytes | None  # Sealed: why the last worker did not run the agent.


class Cache:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis: Any = redis
        self.scripts = Scripts(redis, namespace)
        self._run, self._keys, self._prefix = self.scripts.run, self.scripts.keys, self.scripts.prefix
        self.events = EventStreams(self.scripts)
        self.index, self.untold, self.gauges = Index(self.scripts), Untold(self.scripts), Gauges(self.scripts)
        self.commit_script = self.scripts.get("commit").script

    def now_ms(self) -> int:
        with reporting():
            seconds, microseconds = self._redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    def track(
        self, ref: str, rest: Release, *, queue: str, inbox: int, enqueue: bool, card: Card | None = None
    ) -> None:
        self._run("track", ref, *rest, queue, inbox, enqueue, *(card.arguments() if card else ()))

    def report(self, ref: str, note: bytes, card: Card) -> None:
        """Stop an agent whose head cannot be read. `card` is for one that the index lacks."""
        self._run("report", ref, note, *card.arguments())

    def deliver(self, ref: str, *, message: int, is_order: bool) -> bool:
        """False if Redis does not know the agent."""
        return bool(self._run("deliver", ref, message, is_order))

    def commit(self, commit: Commit) -> Verdict:
        return Verdict(self._run("commit", commit.grant.ref, *commit.arguments()))

    def commit_command(self, grant: Grant) -> list[bytes]:
        """What goes before a commit's arguments, on a connection that has loaded `commit_script`."""
        sha = self.scripts.get("commit").sha
        return [part.encode() for part in ("EVALSHA", sha, "3", *self._keys(grant.ref))]

    def drop_chunks(self, grant: Grant, names: Iterable[str]) -> None:
        self._run("drop", grant.ref, grant.lease, *names)

    def clear_note(self, grant: Grant) -> None:
        self._run("clear", grant.ref, grant.lease, "note")

    def clear_crashes(self, grant: Grant) -> None:
        self._run("clear", grant.ref, grant.lease, "crashes", "strikes")

    def count_error(self, grant: Grant) -> int:
        """Return how many wakes in a row have now ended in an error of the runtime's."""
        return int(self._run("count_error", grant.ref, grant.lease))

    def blame(self, ref: str, *, worker: str) -> None:
        self._run("blame", ref, worker)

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
        """`held_by`: the generation of the nightly rules that keep it asleep."""
        self._run("release", grant.ref, grant.lease, *rest, note, cache_ms, held_by, enqueue, *dropped)

    def enqueue_due(self, *, limit: int) -> tuple[int, list[str]]:
        """Enqueue a wake for due agents. Gives how many were due, and those that Redis has forgotten."""
        count, forgotten = self._run("claim", None, limit)
        return count, [ref.decode() for ref in forgotten]

    def announce_nightly(self, generation: int) -> None:
        self._run("announce", None, generation)

    def forget(self, ref: str) -> None:
        self._run("forget", ref)

    def read(self, ref: str, names: Sequence[str]) -> list[bytes | None]:
        """Chunks of the working copy, or its "manifest"."""
        with reporting():
            return list(self._redis.hmget(self._keys(ref)[2], names))

    def peek(self, refs: Sequence[str]) -> list[tuple[int, set[str]]]:
        """For each agent: the number of its last message, and the names that `read` would find."""
        with reporting(), self._redis.pipeline(transaction=False) as pipeline:
            for _, control, work in map(self._keys, refs):
                pipeline.hget(control, "inbox").hkeys(work)
            replies = pipeline.execute()
        pairs = zip(replies[::2], replies[1::2], strict=True)
        return [(int(inbox or 0), {name.decode() for name in names}) for inbox, names in pairs]

    def last_commit(self, ref: str) -> tuple[str, int] | None:
        """The lease and the number, if the present holder has made one."""
        _, control, work = self._keys(ref)
        with reporting(), self._redis.pipeline() as pipeline:
            lease, number = pipeline.hget(control, "lease").hget(work, "commit").execute()
        return (lease.decode(), int(number)) if lease and number else None

    def state(self, ref: str) -> str | None:
        with reporting():
            state = self._redis.hget(self._keys(ref)[1], "state")
        return state.decode() if state else None

    def inbox(self, ref: str) -> int:
        with reporting():
            return int(self._redis.hget(self._keys(ref)[1], "inbox") or 0)

    def control(self, ref: str) -> Control | None:
        with reporting():
            fields = {name.decode(): value for name, value in self._redis.hgetall(self._keys(ref)[1]).items()}
        if "state" not in fields:
            return None
        inbox, urgent, wake_at_ms, crashes, since_ms, expires_ms = (
            int(fields.get(name, 0)) for name in ("inbox", "urgent", "wake_at", "crashes", "since", "expires")
        )
        return Control(
            state=fields["state"].decode(),
            leased_since_ms=since_ms if expires_ms and expires_ms > self.now_ms() else None,
            head=fields.get("head", b"").decode(),
            inbox=inbox,
            urgent=urgent,
            wake_at_ms=wake_at_ms or None,
            crashes=crashes,
            note=fields.get("note"),
        )

    def is_running(self, call_id: str) -> bool:
        with reporting():
            until = self._redis.zscore(self._prefix + "calls", call_id)
        return bool(until and until > self.now_ms())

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
        return bool(self._run("rebuild", None, step, token, identity, lock_ms))

    def has_had_turn(self, chore: str) -> bool:
        with reporting():
            return bool(self._redis.exists(f"{self._prefix}turn:{chore}"))

    def take_turn(self, chore: str, *, for_ms: int) -> bool:
        """True for one caller in each such time."""
        with reporting():
            return bool(self._redis.set(f"{self._prefix}turn:{chore}", 1, px=for_ms, nx=True))
