"""Keep a worker's leases alive from threads, so that user code which blocks the loop cannot lose them."""

import asyncio
import contextlib
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from hibernate.errors import RedisUnavailable
from hibernate.runtime.backend import Backend
from hibernate.store.cache import Grant
from hibernate.store.connection import reporting


class LeaseLost(Exception):
    """Another worker has the agent, or Redis has forgotten that this one did."""


@dataclass
class Lease:
    grant: Grant
    inbox: int  # How many messages the agent is known to have been sent.
    lost: bool = False
    listeners: list[Callable[[], None]] = field(default_factory=list)

    def update(self, inbox: int | None) -> None:
        if inbox is None or inbox > self.inbox:
            self.lost |= inbox is None
            self.inbox = inbox or self.inbox
            for listener in self.listeners:
                listener()


class Leases:
    def __init__(self, backend: Backend) -> None:
        self._cache = backend.cache
        self._loop = asyncio.get_running_loop()
        self._worker = secrets.token_hex(8)
        self.lease_ms = round(backend.settings.lease_seconds * 1000)
        self._held: dict[str, Lease] = {}
        self._effects: dict[Callable[[], bool], str] = {}
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._renew, self._listen)]
        for thread in self._threads:
            thread.start()

    def acquire(self, ref: str, *, despite_attention: bool = False) -> Lease | None:
        grant = self._cache.acquire(
            ref,
            lease=secrets.token_hex(8),
            worker=self._worker,
            lease_ms=self.lease_ms,
            despite_attention=despite_attention,
        )
        if grant is None:
            return None
        lease = self._held[grant.lease] = Lease(grant, grant.inbox)
        return lease

    def forget(self, lease: Lease) -> None:
        self._held.pop(lease.grant.lease, None)

    def mark_running(self, call_id: str, is_running: Callable[[], bool]) -> None:
        """Tell Redis of an effect for as long as it runs, even after its lease is lost.

        Otherwise the agent's next worker could take a call that is still on its way for one that never came.
        """
        self._effects[is_running] = call_id

    def running_calls(self) -> set[str]:
        for is_running in list(self._effects):
            if not is_running():
                self._effects.pop(is_running, None)
        return set(self._effects.copy().values())

    def close(self) -> None:
        """Waits for the threads, since closing Redis under one would make it raise."""
        self._stopping.set()
        with contextlib.suppress(RedisUnavailable):
            self._cache.interrupt_nudges(self._worker)
        for thread in self._threads:
            thread.join(timeout=2)

    def _tell(self, lease: Lease, inbox: int | None) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lease.update, inbox)

    def _renew(self) -> None:
        while not self._stopping.wait(self.lease_ms / 5000):
            held = list(self._held.values())
            with contextlib.suppress(RedisUnavailable):  # A full Redis refuses this, but renews leases.
                self._cache.mark_running(self.running_calls(), for_ms=self.lease_ms)
            with contextlib.suppress(RedisUnavailable):
                replies = self._cache.renew([lease.grant for lease in held], lease_ms=self.lease_ms)
                for lease, inbox in zip(held, replies, strict=True):
                    if inbox != lease.inbox:
                        self._tell(lease, inbox)

    def _listen(self) -> None:
        while not self._stopping.is_set():
            with (
                contextlib.suppress(RedisUnavailable),
                self._cache.nudges(self._worker) as nudges,
                reporting(),
            ):
                while not self._stopping.is_set():
                    if (message := nudges.get_message(timeout=1)) and message["data"]:
                        ref, inbox = message["data"].decode().split()
                        for lease in list(self._held.values()):
                            if lease.grant.ref == ref:
                                self._tell(lease, int(inbox))
            self._stopping.wait(0.5)
