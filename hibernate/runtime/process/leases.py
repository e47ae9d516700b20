"""Keep a worker's leases alive from threads, so that user code which blocks the loop cannot lose them."""

import asyncio
import contextlib
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from hibernate.errors import RedisUnavailable
from hibernate.runtime.process.clock import Clock
from hibernate.runtime.process.limiter import Limiter
from hibernate.storage.backend import Backend
from hibernate.store.redis.connection import reporting
from hibernate.store.redis.leasing import Grant, LeaseReply, LeaseUpdate, Leasing, Role, Taken, split_mail

T = TypeVar("T")

_RENEWALS_AT_ONCE = 500
_MOST_MAIL = 64
_RETRY_SECONDS = 0.1
_LONGEST_ORPHAN_SECONDS = 60


class LeaseLost(Exception):
    """Another worker has the agent, or Redis has forgotten that this one did."""


@dataclass
class Lease:
    """This worker's right to run one agent, with the latest news of that agent's inbox."""

    grant: Grant
    role: Role
    inbox: int  # How many messages the agent is known to have been sent.
    urgent: int  # The number of the latest message that may be an order.
    lost: bool = False
    on_asked_to_leave: Callable[[], object] = lambda: None
    on_asked_to_flush: Callable[[], object] = lambda: None
    listeners: list[Callable[[], None]] = field(default_factory=list)
    # Sealed messages that Redis has carried, by number. Any thread may add to it.
    mail: deque[tuple[int, bytes]] = field(default_factory=lambda: deque(maxlen=_MOST_MAIL))

    def is_news(self, news: LeaseUpdate | None) -> bool:
        """Tell whether this update would change anything."""
        return news is None or news.inbox > self.inbox or news.urgent > self.urgent

    def update(self, news: LeaseUpdate | None) -> None:
        """Apply an update, and call the listeners if it is news. None means that the lease is lost."""
        if self.is_news(news):
            self.lost |= news is None
            if news:
                self.inbox, self.urgent = max(self.inbox, news.inbox), max(self.urgent, news.urgent)
            for listener in self.listeners:
                listener()


class Leases:
    """All the leases of one host. One thread renews them, and another listens for new messages."""

    def __init__(
        self,
        backend: Backend,
        clock: Clock,
        hear_of_nightly: Callable[[int], None],
        limiter: Limiter,
        name: str | None,
    ) -> None:
        self._clock, self._hear_of_nightly, self._limiter = clock, hear_of_nightly, limiter
        self._loop = asyncio.get_running_loop()
        self._seconds = backend.settings.lease_seconds
        self._leasing = Leasing(
            backend.cache.scripts, name or secrets.token_hex(8), round(self._seconds * 1000)
        )
        self._held: dict[str, Lease] = {}  # By ref.
        self._early: dict[str, LeaseUpdate] = {}  # Nudges that came while a lease was being acquired.
        self._acquiring = 0
        self._lock = threading.Lock()
        # Each running effect's call id and the time at which it times out, by its test of whether it runs.
        self._effects: dict[Callable[[], bool], tuple[str, float]] = {}
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._renew, self._listen)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def acquire(self, ref: str, role: Role) -> Lease | None:
        """Lease an agent. Return None if it has nothing to do, or another worker has it."""
        with self._holding(role) as hold:
            grant = self._ask(lambda: self._leasing.acquire(ref, role))
            return hold(grant) if grant else None

    def take(self, queue: str, job: str, *, most: int) -> tuple[list[Lease], Taken]:
        """Lease the agent of a popped job, and those of the queue's next jobs, up to `most` in all."""
        with self._holding("shared") as hold:
            taken = self._ask(lambda: self._leasing.take(queue, job, most=most))
            return list(map(hold, taken.grants)), taken

    def adopt(self, grant: Grant, role: Role) -> Lease:
        """Hold a lease that was granted elsewhere."""
        with self._holding(role) as hold:
            return hold(grant)

    def renew(self, grants: Sequence[Grant]) -> list[LeaseUpdate | None]:
        """Renew these leases, and return an update for each, or None for one that is lost."""
        return self._ask(lambda: self._leasing.renew(grants))

    def renew_held(self) -> None:
        """Renew every lease that is held, and pass on the news of each."""
        held = list(self._held.values())
        for start in range(0, len(held) or 1, _RENEWALS_AT_ONCE):
            some = held[start : start + _RENEWALS_AT_ONCE]
            for lease, news in zip(some, self.renew([lease.grant for lease in some]), strict=True):
                self._tell(lease, news)

    def forget(self, lease: Lease) -> None:
        """Stop renewing a lease."""
        with self._lock:
            if self._held.get(lease.grant.ref) is lease:
                del self._held[lease.grant.ref]

    def mark_running(self, call_id: str, is_running: Callable[[], bool], timeout: float | None) -> None:
        """Tell Redis of an effect for as long as it runs, even after its lease is lost.

        Otherwise the agent's next worker could take a call that is still on its way for one that never came.
        """
        self._effects[is_running] = call_id, time.monotonic() + (timeout or math.inf)

    def running_calls(self) -> set[str]:
        """Return the ids of the effects that are still running in this process."""
        for is_running in list(self._effects):
            if not is_running():
                self._effects.pop(is_running, None)
        return {call_id for call_id, _ in self._effects.copy().values()}

    async def let_effects_end(self) -> None:
        """Wait for effects that outlasted their wakes, as after a lost lease or a forced cancel.

        One may hang, so this gives up when all have timed out, or after a minute.
        """
        give_up = time.monotonic() + _LONGEST_ORPHAN_SECONDS
        while self.running_calls():
            last = max((times_out for _, times_out in self._effects.copy().values()), default=0)
            if time.monotonic() > min(last, give_up):
                return
            await asyncio.sleep(0.05)

    def close(self) -> None:
        """Stop the threads, and wait for them, since closing Redis under one would make it raise."""
        self._stopping.set()
        with contextlib.suppress(RedisUnavailable):
            self._leasing.interrupt_nudges()
        for thread in self._threads:
            thread.join(timeout=2)

    def _ask(self, request: Callable[[], tuple[LeaseReply, T]]) -> T:
        """Make a request, and note the time and the nightly rules' generation that come with its reply."""
        asked_at = time.monotonic()
        reply, answer = request()
        self._clock.observe(reply.now_ms, asked_at=asked_at)
        self._hear_of_nightly(reply.nightly_generation)
        return answer

    @contextlib.contextmanager
    def _holding(self, role: Role) -> Iterator[Callable[[Grant], Lease]]:
        """Yield a function that turns a grant into a held lease.

        A nudge can overtake the reply that grants its lease, so nudges are kept during the block.
        """

        def hold(grant: Grant) -> Lease:
            lease = Lease(grant, role, grant.inbox, grant.urgent)
            lease.mail.extend(grant.mail)
            with self._lock:
                lease.update(self._early.pop(grant.ref, LeaseUpdate(0, 0)))
                earlier, self._held[grant.ref] = self._held.get(grant.ref), lease
            if earlier:
                self._tell(earlier, None)
            return lease

        with self._lock:
            self._acquiring += 1
        try:
            yield hold
        finally:
            with self._lock:
                self._acquiring -= 1
                if not self._acquiring:
                    self._early.clear()

    def _tell(self, lease: Lease, news: LeaseUpdate | None) -> None:
        """Pass news of a lease to the event loop, from any thread."""
        if lease.is_news(news):
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(lease.update, news)

    def _renew(self) -> None:
        pause = self._seconds / 5
        while not self._stopping.wait(pause):
            # After an outage, a lease that has run out must be renewed before another worker asks for it.
            pause = min(_RETRY_SECONDS, self._seconds / 5)
            with contextlib.suppress(RedisUnavailable):
                self.renew_held()
                self._limiter.renew()
                pause = self._seconds / 5
                self._leasing.mark_running(self.running_calls(), self._clock.now_ms())

    def _listen(self) -> None:
        """Pass on Redis's nudges, each of which says that a leased agent has a new message."""
        while not self._stopping.is_set():
            with contextlib.suppress(RedisUnavailable), self._leasing.nudges() as nudges, reporting():
                while not self._stopping.is_set():
                    if (message := nudges.get_message(timeout=1)) and message["data"]:
                        self._hear(message["channel"], message["data"])
            self._stopping.wait(0.5)

    def _hear(self, channel: bytes, notice: bytes) -> None:
        ref, _, rest = notice.partition(b" ")
        if channel == self._leasing.turns_channel:
            self._limiter.hear_of_turn(notice.decode())
        elif rest in (b"", b"flush"):
            with contextlib.suppress(KeyError, RuntimeError):  # It has left, or the loop has closed.
                asked = self._held[ref.decode()]
                self._loop.call_soon_threadsafe(asked.on_asked_to_flush if rest else asked.on_asked_to_leave)
        elif channel != self._leasing.mail_channel:
            self._nudge(ref.decode(), LeaseUpdate(*map(int, rest.split())))
        elif lease := self._held.get(ref.decode()):
            lease.mail.append(split_mail(rest))

    def _nudge(self, ref: str, news: LeaseUpdate) -> None:
        with self._lock:
            if self._acquiring:
                self._early[ref] = news
            lease = self._held.get(ref)
        if lease:
            self._tell(lease, news)
