"""Read and write one log. Any number of processes may write it, and the head's ETag decides their races."""

import contextlib
import contextvars
import random
import threading
import time
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from hibernate.contrib._log.batching import Batcher
from hibernate.contrib._log.writer import Label, LogWriter
from hibernate.control.start import refuse_if_dropped
from hibernate.errors import CorruptState, StoreUnavailable, Unavailable, UnreadableState, UnsaveableState
from hibernate.model.head import Tombstone
from hibernate.runtime.state.context import current_copy, waits_out_outages
from hibernate.snapshot.dump import dump_value
from hibernate.snapshot.redaction_policy import policy, wake_dropper
from hibernate.storage.backend import Backend
from hibernate.storage.logs.entries import Change, Entry, Tail
from hibernate.storage.logs.names import count_incarnations, incarnation, is_conversation
from hibernate.storage.logs.writers import Writers, written_by
from hibernate.storage.lost_heads import read_or_miss
from hibernate.storage.packs import Packs
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.subject_index import join_group
from hibernate.storage.stored_agent import CurrentHead
from hibernate.timing.backoff import Backoff

T = TypeVar("T")

MOST_BYTES = 256 * 2**20  # The limit for one entry.
_ENTRY_BYTES = 2048  # About what an entry's fields take in memory.
_TIMEOUT_SECONDS = 60
_RETRY_SECONDS = Backoff(0.004, 0.25)


class View(Protocol):
    """The state that an adapter builds from a log's entries, one at a time."""

    def apply(self, entry: Entry) -> None: ...


V = TypeVar("V", bound=View)


class Log(Generic[V]):
    """One log, as this process last saw it. The methods block, and any thread may call them."""

    def __init__(self, backend: Backend, label: Label, new_view: Callable[[], V]) -> None:
        self._backend, self._label, self._new_view = backend, label, new_view
        self._lock = threading.Lock()
        self._should_sweep, self._dropper = False, policy().new_dropper()
        self.was_erased = False  # The last log of this name was erased, and not just deleted.
        self.batcher = Batcher[V](self.write)
        self._reset(0)

    def _reset(self, number: int) -> None:
        """Forget all that was read, and switch to this incarnation of the name."""
        self._incarnation = number
        self._stored = incarnation(self._backend.store, self._backend.keys, self._label.name, number)
        self._packs, self._tail, self._groups = Packs(self._stored, []), Tail(), set[str]()
        self._current: CurrentHead | None = None
        self._writer: LogWriter | None = None
        self._view, self.size, self._is_listed = self._new_view(), 0, False

    @property
    def is_reused(self) -> bool:
        """True if an earlier log of this name was deleted, was erased or has expired."""
        return self._incarnation > 0

    @waits_out_outages
    def read(self, look: Callable[[V], T]) -> T:
        """Call `look` with the view as the store has it now. It must keep no part that can change."""
        with self._lock:
            self._refresh()
            return look(self._view)

    @waits_out_outages
    def write(self, make: Callable[[V], Change | None]) -> None:
        """Write the change that `make` returns, all or nothing. It is in the store when this returns.

        `make` is called again, with a newer view, after each lost race or outage. That view may
        already have the change, if the store's reply was lost.
        """
        give_up, pauses = time.monotonic() + _TIMEOUT_SECONDS, _RETRY_SECONDS.pauses()
        with self._lock:
            # Most often nobody else has written since, so the head need not be read.
            change = None
            with contextlib.suppress(Exception):  # Only a view that is up to date may refuse.
                change = make(self._view) if self._current else None
            if change and self._commit(change):
                return
            while time.monotonic() < give_up:
                self._refresh()
                if (change := make(self._view)) is None or self._commit(change):
                    return
                time.sleep(random.uniform(0, next(pauses)))
        raise StoreUnavailable(
            f"Other writers kept changing this {self._label.kind} for {_TIMEOUT_SECONDS} s, so this write "
            "was not made. Try again."
        )

    def keepable(self, value: T) -> T:
        """Return a value without the kinds that the redaction rules drop.

        Pass values under the names that they have, since a name may be what marks one.
        """
        if self._dropper is None:
            return value
        with self._lock:
            context = contextvars.copy_context()
            context.run(wake_dropper.set, self._dropper)  # So that a value keeps its token.
            kept: T = context.run(dump_value, value, f"The state of a {self._label.kind}").unwrap()
            return kept

    @waits_out_outages
    def delete(self) -> None:
        """Delete the log as an erasure of everything does, except that its name can be used again."""
        with self._lock:
            while True:
                with contextlib.suppress(CorruptState):  # Damage must not keep it from being deleted.
                    self._refresh()
                head = self._stored.store.get(f"{self._stored.folder}/head")
                if not (head or self.was_erased):
                    return None
                tombstone = Tombstone(at_ms=time.time_ns() // 10**6)
                if self._tombstone() or self._stored.write_tombstone(tombstone, replacing=head and head.etag):
                    purge_remains(self._stored)
                    self._update_index()
                    return self._refresh()

    def _commit(self, change: Change) -> bool:
        """Try once to write a change on top of the head that was last seen.

        Return False if it lost a race.
        """
        stored, current = self._stored, self._current
        if any(sum(map(len, entry.values)) > MOST_BYTES for entry in change.entries):
            raise UnsaveableState(
                f"This write to a {self._label.kind} has over {MOST_BYTES >> 20} MiB of new data. "
                "Keep large values elsewhere, and save their names."
            )
        if copy := current_copy.get(None):
            copy.check_lease_blocking()  # Otherwise a worker that was frozen would write over its successor.
        stored.keys.refresh_if_old()
        agent = copy.stored.ref if copy and is_conversation(self._label.name) else None
        writers = Writers.from_tags(current.manifest.tags if current else {})
        groups = {*change.groups, *([written_by(agent)] if agent and agent not in writers.agents else ())}
        writers = writers.after_write(agent, creates=current is None)
        writer, self._writer, written = self._writer, None, None
        try:
            if current is None:
                refuse_if_dropped(self._label.id)
                if read_or_miss(stored, None):
                    return False
                stored.create_key()
            for group in groups - self._groups:
                join_group(stored, group)
                self._groups.add(group)
            writer = writer or LogWriter(stored, self._label, current, self._packs)
            written = writer.write(self._tail, change.entries, change.shown, writers, afresh=change.afresh)
        except CorruptState:  # Another writer, or an erasure, may have deleted what this one reads.
            if stored.read_summary_or_tombstone()[1] == (current and current.etag):
                raise
        finally:
            self._should_sweep |= bool(writer and writer.has_written_packs and not written)
        if not (written and writer):
            purge_remains(stored)  # If a tombstone won the race, delete what was written beside it.
            return False
        (self._current, self._tail), self._writer = written, writer
        self._packs.relist(self._current.head.packs)
        if change.afresh:
            self._view, self.size = self._new_view(), 0
        for entry in change.entries:
            self._apply(entry)
        if not self._is_listed:  # Every writer does this, since the creator may have died before it got here.
            self._is_listed = True
            self._update_index()
        if self._should_sweep or writer.has_dropped_packs:
            self._should_sweep = False
            with contextlib.suppress(StoreUnavailable):  # The next sweep finds what this one left.
                self._packs.sweep(self._current.head.generation, self._current.head.packs)
        return True

    def _update_index(self) -> None:
        """List the log in Redis for `ls`. If that fails, a rebuild or `ls --scan` makes up for it."""
        with contextlib.suppress(Unavailable, UnreadableState):
            self._backend.track(self._stored.ref)

    def _refresh(self) -> None:
        """Bring the view up to date with the store, moving on to the next incarnation if this one is gone."""
        while True:
            current = self._stored.read_head(or_log=True)
            if current is None and (tombstone := self._tombstone()):
                if not tombstone.emptied:  # Its deletion was cut off.
                    purge_remains(self._stored)
                store, keys = self._backend.store, self._backend.keys
                newest = count_incarnations(store, keys, self._label.name) - 1
                self.was_erased = tombstone.erased
                self._reset(max(newest, self._incarnation + 1))
                continue
            if current is None and self._current:
                raise self._stored.gone("head")
            if current is None or (self._current and current.etag == self._current.etag):
                return None
            try:
                return self._catch_up(current)
            except BaseException as error:
                self._reset(self._incarnation)
                is_damage = isinstance(error, CorruptState)
                if not is_damage or self._stored.read_summary_or_tombstone()[1] == current.etag:
                    raise

    def _catch_up(self, current: CurrentHead) -> None:
        """Apply the entries that are new in this head, or all of them if any were removed."""
        self._packs.relist(current.head.packs)
        tail = Tail.from_bytes(self._packs.read([current.manifest.snapshot])[0].data)
        start = self._tail.length
        if tail.epoch != self._tail.epoch or tail.length < start:
            self._view, self.size, start = self._new_view(), 0, 0
        for entry in tail.read(self._packs, start):
            self._apply(entry)
        self._current, self._tail, self._writer, self.was_erased = current, tail, None, False

    def _apply(self, entry: Entry) -> None:
        self._view.apply(entry)
        self.size += _ENTRY_BYTES + sum(map(len, entry.values))

    def _tombstone(self) -> Tombstone | None:
        with contextlib.suppress(CorruptState):
            found, _ = self._stored.read_summary_or_tombstone()
            return found if isinstance(found, Tombstone) else None
        return None
