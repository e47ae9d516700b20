"""Delete, in the background, what a head has made unnecessary."""

import asyncio
import contextlib
from concurrent.futures import Executor, Future

from hibernate.errors import StoreUnavailable
from hibernate.runtime.storage.packs import Packs
from hibernate.runtime.storage.stored_agent import Letter, StoredAgent
from hibernate.snapshot.manifest import Head, Message

_STUB_BYTES = 4096  # A shorter signal is not worth a request to shorten.


class Cleaner:
    def __init__(
        self, stored: StoredAgent, packs: Packs, threads: Executor, *, may_have_orphans: bool
    ) -> None:
        self._stored, self._packs, self._threads = stored, packs, threads
        self._should_sweep = may_have_orphans
        self._long_letters: dict[int, tuple[Message, str]] = {}
        self._latest: Future[None] | None = None

    def note_read(self, letter: Letter) -> None:
        if len(letter.value) > _STUB_BYTES:
            self._long_letters[letter.number] = letter.message, letter.etag

    def after_flush(self, head: Head, *, collected: bool) -> None:
        manifest = head.manifest
        unread = {number for numbers in manifest.unread.values() for number in numbers}
        taken = [
            number for number in self._long_letters if number <= manifest.inbox_seen and number not in unread
        ]
        sweeps, self._should_sweep = collected or self._should_sweep, False
        if sweeps or taken:
            letters = {number: self._long_letters.pop(number) for number in taken}
            self._latest = self._threads.submit(self._clean, head, sweeps, letters)

    async def finish(self, head: Head) -> None:
        """For an agent that has ended, which no later wake will clean up after."""
        self.after_flush(head, collected=False)
        if self._latest:
            await asyncio.wrap_future(self._latest)

    def _clean(self, head: Head, sweeps: bool, taken: dict[int, tuple[Message, str]]) -> None:
        with contextlib.suppress(StoreUnavailable):  # The next sweep finds the packs that this one left.
            if sweeps:
                self._packs.sweep(head.generation, head.packs)
            for number, (message, etag) in taken.items():
                self._stored.cut_to_stub(number, message, etag)
