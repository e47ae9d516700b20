"""Save an agent to the store: make its record and its next head, and write them with its new chunks."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from hibernate.errors import CorruptState
from hibernate.model.head import Head, Mark, Retained, ShownCall, SleepSite, Summary
from hibernate.model.manifest import ENDED, Call, Manifest
from hibernate.model.stop_codes import keeping_code
from hibernate.redact.redactor import keep_every_key
from hibernate.redact.vault import Known
from hibernate.snapshot.chunks import chunk_name, kind_of
from hibernate.snapshot.compression import Bytes
from hibernate.snapshot.lazy import LISTING
from hibernate.snapshot.workspace_names import only_looking
from hibernate.storage.chunk_set import ChunkSet, Pending
from hibernate.storage.gc import (
    FLUSHES_PER_PRUNING,
    MOST_FLUSHES_PER_COLLECTION,
    MOST_MS_PER_COLLECTION,
    SPILLS_PER_COLLECTION,
    collect,
    prune,
)
from hibernate.storage.head_write import HeadWrite, next_generation
from hibernate.storage.long_signals import take_signals_to_cut
from hibernate.storage.packs import Sealed
from hibernate.storage.records.call_previews import Previews, key_of
from hibernate.storage.records.earlier import redacted_by_after
from hibernate.storage.records.effect_tally import next_tally
from hibernate.storage.records.history import has_record, record_of
from hibernate.storage.records.record import Recorder, Written
from hibernate.storage.records.short_text import with_short_values
from hibernate.storage.records.source import RecordSource
from hibernate.storage.records.trail import TRAIL, record_of_trail_chunk, redacted
from hibernate.storage.stored_agent import CurrentHead, StoredAgent

_MOST_INLINE_BYTES = 65536
# A pack of this generation shows that the agent has had a head, should that ever be lost.
_FIRST_WAKE = 2


class Flush:
    """One write of an agent to the store. It saves the agent as it was when the flush was constructed."""

    def __init__(
        self,
        chunks: ChunkSet,
        manifest: Manifest,
        uses: Sequence[str],
        previous: CurrentHead | None,
        recorder: Recorder,
        source: RecordSource | None,
        *,
        keep_snapshots: int,
        now_ms: int,
        earlier: Written | None = None,
    ) -> None:
        """Fix what is to be saved. Nothing is written until `run` is called.

        `uses` names the chunks that the snapshot needs. With no `source`, no new record is made: the head
        gets `earlier`, or else keeps its last record.
        """
        self._now_ms, self._earlier = now_ms, earlier
        # Call it only after the record is made, which teaches the redactor the personal values.
        self._redact = functools.cache(recorder.redact)
        self._chunks, self._stored, self._previous = chunks, chunks.stored, previous
        self._recorder, self._source, self._keep = recorder, source, keep_snapshots
        self._calls, self._previews = recorder.take_calls(), Previews()
        self._number = chunks.next_number()  # The chunks that the flush itself makes share this number.
        self.milestones = list(manifest.milestones)
        self._manifest = manifest.clone(chunk_count=chunks.count, milestones=[])
        self._needs, self._in_use = [*sorted(manifest.chunks()), *uses], chunks.in_use()
        self._pending = chunks.pending_under([*self._needs, *self._in_use])
        # Each of these is either saved by this flush, or needed by nothing.
        self.settles = list(chunks.pending)
        self.generation = next_generation(previous)
        self._has_restarted = bool(previous and previous.manifest.restarts != manifest.restarts)
        self.collects = self._has_restarted or self.generation % MOST_FLUSHES_PER_COLLECTION == 0
        self._inline: list[Sealed] = []
        self._wake_reads = [*manifest.chunks(), *uses]
        self._head: Head | None = None
        self._subjects: Known = []
        self._write: HeadWrite | None = None
        self.signals_to_cut: list[int] = []  # They may be cut only once the head is written.

    def run(self) -> CurrentHead | None:
        """Write the agent and return its new head, or None if another writer replaced the head first.

        This blocks. If it raises `Unavailable`, the next call goes on from the step that failed.
        """
        try:
            with only_looking():
                return self._run()
        except CorruptState:
            # If another writer has replaced the head, it may have deleted packs that this flush reads.
            if self._previous and self._stored.read_summary_or_tombstone()[1] != self._previous.etag:
                return None
            raise

    def _run(self) -> CurrentHead | None:
        if self._head is None:
            self._head = self._draft_head()
        if self._write is None:
            new = (chunk for _, chunk in sorted(self._pending.items()))
            subjects = [*self._subjects, *self._recorder.find_emails(new, self._manifest.id)]
            self._write = HeadWrite(
                self._stored,
                self._chunks.packs,
                self._previous,
                subjects=subjects,
                chunks=self._spilled(self._head),
                listed=self._head.packs,
            )
        return self._write.run(functools.partial(self._finish_head, self._head))

    def _spilled(self, head: Head) -> Iterable[Sealed]:
        """Return the chunks that go in packs of their own: none while all fit in the head, and then all."""
        chunks = list[Sealed]()
        if head.packs and head.packs[-1].inline:
            with contextlib.suppress(CorruptState):  # A damaged one stays as it is.
                chunks = self._chunks.packs.read_inline(head.packs[-1])
                head.packs.pop()
        if readings := self._pending.get(head.readings):  # No checkpoint keeps the ones that it replaces.
            chunks = [
                one for one in chunks if kind_of(one.name) != "readings" or one.name in readings.children
            ]
        size, new = sum(len(chunk.data) for chunk in chunks), self._sealed_chunks()
        # A changed workspace spills, or each later head would send its files again.
        has_files = any(kind_of(name) == LISTING for name in self._pending)
        if not (self.collects or has_files) and self.generation != _FIRST_WAKE:
            while size <= _MOST_INLINE_BYTES:
                if (chunk := next(new, None)) is None:
                    self._inline = chunks
                    return ()
                chunks.append(chunk)
                size += len(chunk.data)
        head.spills += 1
        since_ms = self._now_ms - (head.collected_at_ms or self._manifest.started_at_ms)
        is_late = since_ms > MOST_MS_PER_COLLECTION and self.generation > FLUSHES_PER_PRUNING
        self.collects |= bool(self._source) and (head.spills % SPILLS_PER_COLLECTION == 0 or is_late)
        return self._offered(itertools.chain(chunks, new))

    def _offered(self, chunks: Iterable[Sealed]) -> Iterator[Sealed]:
        for chunk in chunks:
            self._chunks.hot.offer(chunk)
            yield chunk

    def _finish_head(self, head: Head) -> tuple[Summary, Head]:
        """Collect garbage if that is due, and return the head with its summary. The new packs are written."""
        packs = self._chunks.packs
        prunes = self.collects or (self._source and self.generation % FLUSHES_PER_PRUNING == 0)
        if prunes:
            head.retained = prune(head.retained, self._keep)
        if self.collects:
            roots = [*(retained.root for retained in head.retained), head.readings, *self._in_use]
            spills = None if self._has_restarted else head.spills
            head.packs = collect(packs, head.packs, roots, self.generation, spills)
            head.collected_at_ms = self._now_ms
        head = head.model_copy()  # A retry must not find the inline pack added already.
        if self._inline:
            head.packs = [*head.packs, packs.build_inline(self._inline, self.generation)]
        # Redis may have the snapshot, but it never has what the next record builds on.
        groups = [head.vault], [head.retained[-1].record], [head.readings], self._wake_reads
        if self._manifest.state not in ENDED and (copies := self._chunks.hot.choose(groups, self._inline)):
            head.copies = packs.build_inline(copies, self.generation)
        if prunes or self._manifest.state in ENDED:
            with contextlib.suppress(
                CorruptState
            ):  # A damaged trail must not keep the agent from being saved.
                self.signals_to_cut += take_signals_to_cut(self._stored, head)
        return summarise(self._stored, head, self._redact, self._now_ms), head

    def add(self, kind: str, make: Callable[[], Bytes], size: int, children: Iterable[str] = ()) -> str:
        """Add a chunk that the flush itself makes, such as the record, and return its name."""
        name = chunk_name(self._number, self._chunks.lease, kind)
        self._pending[name] = Pending(name, tuple(children), size, make)
        return name

    def _draft_head(self) -> Head:
        """Make the record, the vault and the root, and return the next head without its new packs."""
        before = self._previous.head if self._previous else None
        written = self._write_records(before)
        retained = [self._without_moved_milestones(one) for one in before.retained] if before else []
        if self._has_restarted:
            retained.clear()
        readings, state = before.readings if before else "", self._manifest.state
        if state in ENDED:
            readings = ""
        elif self._source and before and state != "running":  # Only a later wake uses them.
            readings = self._recorder.write_readings(self)
        vault, self._subjects = self._recorder.write_vault(self)
        data = self._manifest.to_bytes()
        tally = next_tally(self, self._chunks, before, self._manifest)
        needs = [*self._needs, written.record, *filter(None, [vault, tally.chunk]), *written.uses]
        latest = Retained(
            number=self.generation,
            saved_at_ms=self._now_ms,
            location=self._manifest.location,
            milestones=self.milestones,
            record=written.record,
            root=self.add("root", lambda: data, len(data), dict.fromkeys(needs)),
        )
        is_same = before and retained and _same_state(before.manifest, self._manifest)
        if is_same and not (retained[-1].milestones or retained[-1].abandoned):
            same = retained.pop()  # It keeps its number, which an operator may be about to use.
            latest.number, latest.saved_at_ms = same.number, same.saved_at_ms
        self.collects |= self._manifest.state in ENDED and len(retained) >= self._keep
        self.collects &= bool(self._source)  # An agent whose packs are damaged still obeys orders.
        newest = map(key_of, self._manifest.trail.newest)
        return Head(
            manifest=self._manifest,
            generation=self.generation,
            packs=list(before.packs) if before else [],
            retained=[*retained, latest],
            vault=vault,
            readings=readings,
            signals_cut_to=before.signals_cut_to if before else 0,
            spills=before.spills if before else 0,
            collected_at_ms=before.collected_at_ms if before else 0,
            tally=tally,
            sleeps_at=self._sleeps_at(written, before),
            previews={key: self._previews[key] for key in newest if key in self._previews},
            redacted_by=redacted_by_after(before),
        )

    def _sleeps_at(self, written: Written, before: Head | None) -> list[SleepSite]:
        if self._source:
            return [] if self._manifest.state in (*ENDED, "running") else list(written.sleeps_at)
        return before.sleeps_at if before and _same_state(before.manifest, self._manifest) else []

    def _write_records(self, before: Head | None) -> Written:
        """Make the redacted records of the state, and of the new history and trail chunks."""
        manifest, new = self._manifest, [chunk for _, chunk in sorted(self._pending.items())]
        written, segments = Written("", []), [chunk for chunk in new if has_record(chunk.name)]
        if self._source or segments:
            written = self._recorder.write(self, manifest, self._source, segments, self._number)
            for call, arguments in zip(manifest.calls.values(), written.arguments, strict=True):
                if call.effect != "read" or call.asked is not None:
                    lines = self._recorder.in_short(arguments)
                    call.shown, call.unwithheld = lines if lines[0] else (call.shown, call.unwithheld)
        self._show_published(written, before)
        # Only a new record has taught the redactor what the agent knows to be personal.
        self._previews = (before.previews if before else {}) | (
            self._recorder.preview(self._calls) if self._source else {}
        )
        trail_records = [
            record_of_trail_chunk(self._chunks, one, self._redact, self._previews)
            for one in new
            if kind_of(one.name) == TRAIL
        ]
        self._pending.update((chunk.name, chunk) for chunk in (*written.segments, *trail_records))
        # Redact the summary's text now, because its tokens must be in the vault that this flush writes.
        redacted(manifest.trail, self._redact, {})
        names = *manifest.waiting_for, *self.milestones, *(manifest.ending.names if manifest.ending else ())
        for text in filter(None, (manifest.id, manifest.reason, manifest.why_on_journal, *names)):
            self._redact(text)
        if self._source or not before:
            return written
        return self._earlier or Written(before.retained[-1].record, [before.retained[-1].root])

    def _show_published(self, written: Written, before: Head | None) -> None:
        """Give each published value its redacted form, from the new record or else from the last head."""
        published = self._manifest.published
        shown = {one.chunk: one.shown for one in before.manifest.published.values()} if before else {}
        for one, redacted_value in zip(published.values(), written.published, strict=False):
            shown[one.chunk] = with_short_values(redacted_value)
        self._manifest.published = {
            name: one._replace(shown=shown.get(one.chunk, one.shown)) for name, one in published.items()
        }

    def _without_moved_milestones(self, retained: Retained) -> Retained:
        """Take from an older snapshot the milestones that this flush gives to the new one."""
        kept = [name for name in retained.milestones if name not in self.milestones]
        return retained if kept == retained.milestones else retained.model_copy(update={"milestones": kept})

    def _sealed_chunks(self) -> Iterator[Sealed]:
        for name, chunk in sorted(self._pending.items()):
            # A segment keeps its record, which a later record may need even if today's does not.
            is_recorded = has_record(name) or kind_of(name) == TRAIL
            children = (*chunk.children, record_of(name)) if is_recorded else chunk.children
            yield Sealed(name, chunk.sealed(self._stored), children, chunk.size)


def _mark(retained: Retained, redact: Callable[[str], str]) -> Mark:
    fields = {**vars(retained), "milestones": list(map(redact, retained.milestones))}
    del fields["root"]
    return Mark(**fields)


def summarise(stored: StoredAgent, head: Head, redact: Callable[[str], str], now_ms: int) -> Summary:
    """Return the redacted summary that is stored in front of a head."""
    manifest, latest, ending = head.manifest, head.retained[-1], head.manifest.ending
    return Summary(
        version=manifest.version,
        id=redact(manifest.id),
        agent=manifest.agent,
        started_as=manifest.started_as,
        reuses=manifest.reuses,
        reused_after=manifest.reused_after,
        queue=manifest.queue,
        state=manifest.state,
        reason=manifest.reason and keeping_code(manifest.reason, redact),
        waiting_for=[redact(name) for name in manifest.waiting_for],
        tag_digests=stored.keys.tag_digests(manifest.tags),
        checkpoints=[_mark(retained, redact) for retained in head.retained],
        calls=list(map(_shown, manifest.pending_calls())),
        sleeps_at=head.sleeps_at,
        interrupts={
            id: redact(json.dumps(value, ensure_ascii=False)) for id, value in manifest.interrupts.items()
        },
        published=keep_every_key(
            [pair for one in manifest.published.values() for pair in (one.shown or {}).items()]
        ),
        refusal=manifest.refusal,
        journal=manifest.why_on_journal and redact(manifest.why_on_journal),
        trail=redacted(manifest.trail, redact, head.previews),
        started_at_ms=manifest.started_at_ms,
        wake_at_ms=manifest.wake_at_ms,
        pinned=manifest.pinned,
        exported=manifest.exported,
        listens=manifest.listens,
        is_in_line=manifest.is_in_line,
        inbox_seen=manifest.inbox_seen,
        unread=manifest.unread_count,
        ending=ending and ending._replace(names=list(map(redact, ending.names))),
        parent=manifest.parent,
        saved_at_ms=now_ms,
        record=latest.record,
        packs=head.packs,
        redacted_by=head.redacted_by,
    )


def _shown(call: Call) -> ShownCall:
    return ShownCall(
        **call.model_dump(include={"id", "tool", "effect", "key", "attempt", "asked_at_ms", "deadline_ms"}),
        unknown=call.needs_resolution,
        needs_approval=call.needs_approval,
        arguments=call.shown,
    )


def _same_state(one: Manifest, other: Manifest) -> bool:
    return (one.snapshot, one.journal) == (other.snapshot, other.journal)
