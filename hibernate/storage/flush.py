"""One flush: the record, the index of subjects, packs, sometimes a collection, and last the head."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from hibernate.errors import CorruptState
from hibernate.model.head import Head, Mark, Pack, Retained, ShownCall, Summary
from hibernate.model.manifest import ENDED, Call, Manifest
from hibernate.redact.vault import Known
from hibernate.snapshot.chunks import chunk_name, kind_of
from hibernate.snapshot.compression import Bytes
from hibernate.storage.chunk_set import ChunkSet, Pending
from hibernate.storage.gc import FLUSHES_PER_COLLECTION, collect, prune
from hibernate.storage.long_signals import take_signals_to_cut
from hibernate.storage.packs import Sealed
from hibernate.storage.records.history import has_record, record_of
from hibernate.storage.records.record import Recorder, Written, in_short
from hibernate.storage.records.source import RecordSource
from hibernate.storage.records.subject_index import add_subjects
from hibernate.storage.records.trail import TRAIL, redacted, redacted_twin
from hibernate.storage.stored_agent import CurrentHead, StoredAgent


class Flush:
    """Making one fixes what it saves. `run` blocks; after `Unavailable`, it goes on from where it was."""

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
        """The snapshot needs the chunks in `uses`. With no `source`, `earlier` or the last record stands."""
        self._now_ms, self._earlier = now_ms, earlier
        self._redact = functools.cache(recorder.redact)  # Only after the walk, which teaches it values.
        self._chunks, self._stored, self._previous = chunks, chunks.stored, previous
        self._recorder, self._source, self._keep = recorder, source, keep_snapshots
        self._number = chunks.next_number()  # Of the chunks that the flush itself makes.
        self.milestones = list(manifest.milestones)
        self._manifest = manifest.clone(chunk_count=chunks.count, milestones=[])
        self._needs, self._in_use = [*sorted(manifest.chunks()), *uses], chunks.in_use()
        self._pending = chunks.pending_under([*self._needs, *self._in_use])
        self.settles = list(chunks.pending)  # Each of these is either saved by it, or needed by nothing.
        self.generation = previous.head.generation + 1 if previous else 1
        self.collects = self.generation % FLUSHES_PER_COLLECTION == 0
        self._head: Head | None = None
        self._unwritten: Iterator[tuple[Pack, bytes]] = iter(())
        self._in_hand: tuple[Pack, bytes] | None = None
        self._sealed_head: bytes | None = None
        self._subjects: Known = []
        self._has_found_emails = False
        self.signals_to_cut: list[int] = []  # Once the head is written.

    def run(self) -> CurrentHead | None:
        """None if another writer replaced the head first."""
        try:
            return self._run()
        except CorruptState:
            # That writer may have deleted packs that this flush reads.
            if self._previous and self._stored.read_summary_or_tombstone()[1] != self._previous.etag:
                return None
            raise

    def _run(self) -> CurrentHead | None:
        if self._head is None:
            self._head = self._describe()
            self._unwritten = self._chunks.packs.build(self._sealed_chunks(), self.generation)
        head = self._head
        if not self._has_found_emails:
            new = (chunk for _, chunk in sorted(self._pending.items()))
            self._subjects = [*self._subjects, *self._recorder.find_emails(new, self._manifest.id)]
            self._has_found_emails = True
        add_subjects(self._stored, self._subjects)
        self._subjects = []
        while in_hand := self._in_hand or next(self._unwritten, None):
            self._in_hand = in_hand
            self._chunks.packs.write(*in_hand)
            head.packs.append(in_hand[0])
            self._in_hand = None
        if self._sealed_head is None:
            if self.collects:
                head.retained = prune(head.retained, self._keep)
                roots = [*(retained.root for retained in head.retained), *self._in_use]
                head.packs = collect(self._chunks.packs, head.packs, roots, self.generation)
            if self.collects or self._manifest.state in ENDED:
                with contextlib.suppress(CorruptState):  # Damage there must not keep it from being saved.
                    self.signals_to_cut += take_signals_to_cut(self._stored, head)
            summary = summarise(self._stored, head, self._redact, self._now_ms)
            # Sealed once, so that a retry sends the same bytes and can recognise them.
            self._sealed_head = self._stored.seal_head(summary, head)
        etag = self._stored.write_head(
            self._sealed_head, replacing=self._previous.etag if self._previous else None
        )
        return CurrentHead(head, etag) if etag else None

    def add(self, kind: str, make: Callable[[], Bytes], size: int, children: Iterable[str] = ()) -> str:
        name = chunk_name(self._number, self._chunks.lease, kind)
        self._pending[name] = Pending(name, tuple(children), size, make)
        return name

    def _describe(self) -> Head:
        before = self._previous.head if self._previous else None
        written = self._write_records(before)
        retained = [self._without_moved_milestones(one) for one in before.retained] if before else []
        vault, self._subjects = self._recorder.write_vault(self)
        data = self._manifest.to_bytes()
        needs = [*self._needs, written.record, *filter(None, [vault]), *written.uses]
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
        return Head(
            manifest=self._manifest,
            generation=self.generation,
            packs=list(before.packs) if before else [],
            retained=[*retained, latest],
            vault=vault,
            signals_cut_to=before.signals_cut_to if before else 0,
        )

    def _write_records(self, before: Head | None) -> Written:
        manifest, new = self._manifest, [chunk for _, chunk in sorted(self._pending.items())]
        written, segments = Written("", []), [chunk for chunk in new if has_record(chunk.name)]
        if self._source or segments:
            written = self._recorder.write(self, manifest, self._source, segments, self._number)
            for call, arguments in zip(manifest.calls.values(), written.arguments, strict=True):
                if call.effect != "read" or call.asked is not None:
                    call.shown = in_short(arguments) or call.shown
        twins = [redacted_twin(self._chunks, one, self._redact) for one in new if kind_of(one.name) == TRAIL]
        self._pending.update((chunk.name, chunk) for chunk in (*written.segments, *twins))
        # For the summary, whose tokens must be in this vault.
        redacted(manifest.trail, self._redact)
        names = *manifest.waiting_for, *self.milestones, *(manifest.ending.names if manifest.ending else ())
        for text in filter(None, (manifest.id, manifest.reason, *names)):
            self._redact(text)
        if self._source or not before:
            return written
        return self._earlier or Written(before.retained[-1].record, [before.retained[-1].root])

    def _without_moved_milestones(self, retained: Retained) -> Retained:
        kept = [name for name in retained.milestones if name not in self.milestones]
        return retained if kept == retained.milestones else retained.model_copy(update={"milestones": kept})

    def _sealed_chunks(self) -> Iterator[Sealed]:
        for name, chunk in sorted(self._pending.items()):
            # A segment keeps its record, which a later record may need even if today's does not.
            has_twin = has_record(name) or kind_of(name) == TRAIL
            children = (*chunk.children, record_of(name)) if has_twin else chunk.children
            yield Sealed(name, chunk.sealed(self._stored), children, chunk.size)


def _mark(retained: Retained, redact: Callable[[str], str]) -> Mark:
    milestones = list(map(redact, retained.milestones))
    return Mark(**retained.model_dump(exclude={"root", "milestones"}), milestones=milestones)


def summarise(stored: StoredAgent, head: Head, redact: Callable[[str], str], now_ms: int) -> Summary:
    manifest, latest, ending = head.manifest, head.retained[-1], head.manifest.ending
    return Summary(
        version=manifest.version,
        id=redact(manifest.id),
        agent=manifest.agent,
        queue=manifest.queue,
        state=manifest.state,
        reason=manifest.reason and redact(manifest.reason),
        waiting_for=[redact(name) for name in manifest.waiting_for],
        tag_digests=stored.keys.tag_digests(manifest.tags),
        checkpoints=[_mark(retained, redact) for retained in head.retained],
        calls=list(map(_shown, manifest.pending_calls())),
        interrupts={
            id: redact(json.dumps(value, ensure_ascii=False)) for id, value in manifest.interrupts.items()
        },
        refusal=manifest.refusal,
        trail=redacted(manifest.trail, redact),
        started_at_ms=manifest.started_at_ms,
        wake_at_ms=manifest.wake_at_ms,
        pinned=manifest.pinned,
        exported=manifest.exported,
        listens=manifest.listens,
        inbox_seen=manifest.inbox_seen,
        unread=manifest.unread_count,
        ending=ending and ending._replace(names=list(map(redact, ending.names))),
        parent=manifest.parent,
        saved_at_ms=now_ms,
        record=latest.record,
        packs=head.packs,
    )


def _shown(call: Call) -> ShownCall:
    return ShownCall(
        **call.model_dump(include={"id", "tool", "effect", "key", "attempt"}),
        unknown=call.needs_resolution,
        needs_approval=call.needs_approval,
        arguments=call.shown,
    )


def _same_state(one: Manifest, other: Manifest) -> bool:
    return (one.snapshot, one.journal) == (other.snapshot, other.journal)
