"""Delete, in the background, what a head has made unnecessary."""

import asyncio
import contextlib
from concurrent.futures import Executor, Future

from hibernate.errors import StoreUnavailable, UnreadableState
from hibernate.runtime.storage.packs import Packs
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.snapshot.manifest import Head


class Cleaner:
    def __init__(
        self, stored: StoredAgent, packs: Packs, threads: Executor, *, may_have_orphans: bool
    ) -> None:
        self._stored, self._packs, self._threads = stored, packs, threads
        self._should_sweep = may_have_orphans
        self._latest: Future[None] | None = None

    def after_flush(self, head: Head, *, collected: bool, signals_to_cut: list[int]) -> None:
        sweeps, self._should_sweep = collected or self._should_sweep, False
        if sweeps or signals_to_cut:
            self._latest = self._threads.submit(self._clean, head, sweeps, signals_to_cut)

    async def finish(self, head: Head) -> None:
        """For an agent that has ended, which no later wake will clean up after."""
        self.after_flush(head, collected=False, signals_to_cut=[])
        if self._latest:
            await asyncio.wrap_future(self._latest)

    def _clean(self, head: Head, sweeps: bool, signals_to_cut: list[int]) -> None:
        with contextlib.suppress(StoreUnavailable):  # The next sweep finds the packs that this one left.
            if sweeps:
                self._packs.sweep(head.generation, head.packs)
            for number in signals_to_cut:
                with contextlib.suppress(UnreadableState):
                    letter = self._stored.read_message(number)
                    self._stored.cut_to_stub(number, letter.message, letter.etag)
