"""Collect an agent's garbage.

Before a head is written, `prune` drops old snapshots and `collect` rewrites the packs without the chunks that
nothing needs. After it is written, a `Cleaner` deletes the packs that it no longer lists.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

from hibernate.errors import StoreUnavailable, UnreadableState
from hibernate.model.head import Head, Pack, Retained
from hibernate.storage.packs import PACK_BYTES, Index, Packs, Sealed
from hibernate.storage.stored_agent import StoredAgent

FLUSHES_PER_PRUNING = 10
SPILLS_PER_COLLECTION = 10  # A spill is a flush that writes packs.
# A spill after this long collects too, since a slow agent takes weeks to make ten.
MOST_MS_PER_COLLECTION = 86_400_000
MOST_FLUSHES_PER_COLLECTION = 100  # So that large garbage goes even if all later flushes are small.
# The shallowest collection looks at this many packs, or at fewer if their indexes add up to more than this.
_NEWEST_PACKS, _NEWEST_INDEX_BYTES = 32, 131072
_TINY_BYTES = 65536  # A pack with no more live bytes than this always counts as small.
_MOST_REWRITTEN_BYTES = 8 * PACK_BYTES  # The flush waits for this. The rest is left for the next collection.


class _LivePack(NamedTuple):
    """A pack, with its live chunks and their total size."""

    pack: Pack
    live: Index
    size: int

    @property
    def is_wasteful(self) -> bool:
        """True if more than a third of the pack is dead."""
        return 3 * self.size < 2 * self.pack.size


def prune(retained: Sequence[Retained], keep: int) -> list[Retained]:
    """Return the newest `keep` snapshots, and any older ones that are milestones."""
    return [one for one in retained[:-keep] if one.milestones] + list(retained[-keep:])


def collect(
    packs: Packs, listed: Sequence[Pack], roots: Iterable[str], generation: int, spills: int | None
) -> list[Pack]:
    """Rewrite small or wasteful packs, and return the packs for this generation's head to list.

    Only chunks that can be reached from `roots` are kept. Nothing is deleted. `spills` counts the flushes
    that have written packs, and None means that every pack is to be looked at.
    """
    # No chunk needs a newer one, so the newest packs can be judged by their own indexes alone.
    # Every 2nd collection looks twice as far back, every 4th four times, and so on.
    count = max((spills or 0) // SPILLS_PER_COLLECTION, 1)
    depth = len(listed) if spills is None else _depth(listed, count & -count)
    result, budget = list(listed[:-depth]), _MOST_REWRITTEN_BYTES
    for group in _groups(_mark(packs, listed[-depth:], roots)):
        rewritten = None
        if budget > 0 and (len(group) > 1 or group[0].is_wasteful):
            rewritten = _rewrite(packs, group, generation)
            budget = budget - sum(member.size for member in group) if rewritten else 0
        result += rewritten or [member.pack for member in group]
    return result


def _depth(listed: Sequence[Pack], reach: int) -> int:
    """Return how many of the newest packs to look at. An old agent's full packs have long indexes."""
    sizes = itertools.accumulate(pack.index_size for pack in reversed(listed[-_NEWEST_PACKS * reach :]))
    return max(sum(size <= _NEWEST_INDEX_BYTES * reach for size in sizes), 1)


def _rewrite(packs: Packs, group: list[_LivePack], generation: int) -> list[Pack] | None:
    """Write a group's live chunks to new packs and return those, or None if the store refuses.

    The flush goes on after a refusal, since dropping dead packs may be what makes room.
    """
    written = []
    try:
        for pack, data in packs.build(_live_chunks(packs, group), generation):
            packs.write(pack, data)
            written.append(pack)
    except StoreUnavailable:
        return None
    return written


def _mark(packs: Packs, listed: Sequence[Pack], roots: Iterable[str]) -> list[_LivePack]:
    """Return the packs that have chunks which can be reached from `roots`."""
    indexes = packs.indexes(listed)
    unreached = {name: slot for index in indexes.values() for name, slot in index.items()}
    pending = list(roots)
    while pending:
        if slot := unreached.pop(pending.pop(), None):
            pending += slot.children
    found = []
    for pack in listed:
        if live := {name: slot for name, slot in indexes[pack.name].items() if name not in unreached}:
            found.append(_LivePack(pack, live, sum(slot.size for slot in live.values())))
    return found


def _groups(packs: list[_LivePack]) -> list[list[_LivePack]]:
    """Group the neighbouring packs that are to be merged.

    A pack joins newer ones only if they add up to half its size, so a chunk is rarely copied.
    """
    groups: list[list[_LivePack]] = []
    size = 0
    for member in reversed(packs):
        is_small = member.size <= max(2 * size, _TINY_BYTES) and member.size < PACK_BYTES // 2
        if groups and is_small and size < PACK_BYTES // 2:
            groups[-1].insert(0, member)
            size += member.size
        else:
            groups.append([member])
            size = member.size
    return groups[::-1]


def _live_chunks(packs: Packs, group: list[_LivePack]) -> Iterator[Sealed]:
    """Return a group's live chunks as they are stored, neither unsealed nor compressed again."""
    live = {name: slot for member in group for name, slot in member.live.items()}
    found = packs.read_from([member.pack for member in group], list(live))
    return (Sealed(name, found[name], slot.children, slot.plain_size) for name, slot in live.items())


class Cleaner:
    """Deletes unlisted packs and cuts long signals to stubs, in a thread, after a head is written."""

    def __init__(
        self, stored: StoredAgent, packs: Packs, threads: Executor, *, may_have_orphans: bool
    ) -> None:
        """Pass `may_have_orphans` if an earlier worker may have left packs that no head lists."""
        self._stored, self._packs, self._threads = stored, packs, threads
        self._needs_sweep = may_have_orphans
        self._latest: Future[None] | None = None

    def after_flush(self, head: Head, *, collected: bool, signals_to_cut: list[int]) -> None:
        """Start any clean-up that the flush which wrote `head` calls for."""
        sweeps, self._needs_sweep = collected or self._needs_sweep, False
        if sweeps or signals_to_cut:
            self._latest = self._threads.submit(self._clean, head, sweeps, signals_to_cut)

    async def finish(self, head: Head) -> None:
        """Wait for the clean-up of an agent that has ended, since no later wake will do it."""
        self.after_flush(head, collected=False, signals_to_cut=[])
        if self._latest:
            await asyncio.wrap_future(self._latest)

    def _clean(self, head: Head, sweeps: bool, signals_to_cut: list[int]) -> None:
        with contextlib.suppress(StoreUnavailable):  # The next sweep finds the packs that this one left.
            if sweeps:
                self._packs.sweep(head.generation, head.packs)
            for number in signals_to_cut:
                with contextlib.suppress(UnreadableState):
                    item = self._stored.inbox.read(number)
                    self._stored.inbox.cut_to_stub(number, item.message, item.etag)
