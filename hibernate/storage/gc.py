"""Collect garbage: drop old snapshots, rewrite packs without unneeded chunks, and delete the old packs."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

from hibernate.errors import StoreUnavailable, UnreadableState
from hibernate.model.head import Head, Pack, Retained
from hibernate.storage.packs import PACK_BYTES, Index, Packs, Sealed
from hibernate.storage.stored_agent import StoredAgent

FLUSHES_PER_COLLECTION = 10
_NEWEST_PACKS = 32
_TINY_BYTES = 65536
_MOST_REWRITTEN_BYTES = 8 * PACK_BYTES  # The flush waits for this. The rest is left for the next collection.


class _Survivors(NamedTuple):
    pack: Pack
    live: Index
    size: int

    @property
    def is_wasteful(self) -> bool:
        return 3 * self.size < 2 * self.pack.size


def prune(retained: Sequence[Retained], keep: int) -> list[Retained]:
    return [one for one in retained[:-keep] if one.milestones] + list(retained[-keep:])


def collect(
    packs: Packs, listed: Sequence[Pack], roots: Iterable[str], generation: int, *, every_pack: bool = False
) -> list[Pack]:
    """Writes the new packs, and gives the list for the head of this generation. Deletes nothing."""
    # No chunk needs a newer one, so the newest packs can be judged by their own indexes alone.
    # Every 2nd collection looks twice as far back, every 4th four times, and so on.
    count = max(generation // FLUSHES_PER_COLLECTION, 1)
    depth = len(listed) if every_pack else _NEWEST_PACKS * (count & -count)
    result, budget = list(listed[:-depth]), _MOST_REWRITTEN_BYTES
    for group in _groups(_mark(packs, listed[-depth:], roots)):
        rewritten = None
        if budget > 0 and (len(group) > 1 or group[0].is_wasteful):
            rewritten = _rewrite(packs, group, generation)
            budget = budget - sum(survivors.size for survivors in group) if rewritten else 0
        result += rewritten or [survivors.pack for survivors in group]
    return result


def _rewrite(packs: Packs, group: list[_Survivors], generation: int) -> list[Pack] | None:
    """None if the store refuses. The flush goes on, since dropping dead packs may be what makes room."""
    written = []
    try:
        for pack, data in packs.build(_live_chunks(packs, group), generation):
            packs.write(pack, data)
            written.append(pack)
    except StoreUnavailable:
        return None
    return written


def _mark(packs: Packs, listed: Sequence[Pack], roots: Iterable[str]) -> list[_Survivors]:
    indexes = packs.indexes(listed)
    unreached = {name: slot for index in indexes.values() for name, slot in index.items()}
    pending = list(roots)
    while pending:
        if slot := unreached.pop(pending.pop(), None):
            pending += slot.children
    found = []
    for pack in listed:
        if live := {name: slot for name, slot in indexes[pack.name].items() if name not in unreached}:
            found.append(_Survivors(pack, live, sum(slot.size for slot in live.values())))
    return found


def _groups(packs: list[_Survivors]) -> list[list[_Survivors]]:
    """Neighbours to merge. A pack joins newer ones only if they are half its size, so it is rarely copied."""
    groups: list[list[_Survivors]] = []
    size = 0
    for survivors in reversed(packs):
        is_small = survivors.size <= max(2 * size, _TINY_BYTES) and survivors.size < PACK_BYTES // 2
        if groups and is_small and size < PACK_BYTES // 2:
            groups[-1].insert(0, survivors)
            size += survivors.size
        else:
            groups.append([survivors])
            size = survivors.size
    return groups[::-1]


def _live_chunks(packs: Packs, group: list[_Survivors]) -> Iterator[Sealed]:
    """They move as they are: neither opened nor compressed again."""
    live = {name: slot for survivors in group for name, slot in survivors.live.items()}
    found = packs.read_from([survivors.pack for survivors in group], list(live))
    return (Sealed(name, found[name], slot.children, slot.plain_size) for name, slot in live.items())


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
