"""Turn a log's new entries into chunks, a record and a head, and write them."""

import json
import secrets
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hibernate import log
from hibernate.model.head import NO_QUEUE, Head, Pack, RedactedBy, Retained, Summary
from hibernate.model.manifest import Manifest, Version
from hibernate.redact.emails import emails_in_bytes, emails_in_id
from hibernate.redact.seals import without_seals
from hibernate.redact.vault import Known
from hibernate.snapshot.lazy import BRANCH, SEGMENT, SEGMENT_BYTES
from hibernate.snapshot.redaction_policy import new_redactor, this_detector
from hibernate.snapshot.revisions import Revisions, whole
from hibernate.storage.chunk_set import ChunkSet, Pending
from hibernate.storage.flush import summarise
from hibernate.storage.gc import SPILLS_PER_COLLECTION, collect
from hibernate.storage.head_write import HeadWrite, next_generation
from hibernate.storage.logs.entries import Entry, Part, Tail
from hibernate.storage.logs.writers import Writers
from hibernate.storage.packs import Packs, Sealed
from hibernate.storage.records.email_index import as_known
from hibernate.storage.records.history import length_marker, record_of, to_json
from hibernate.storage.records.record import BLANK
from hibernate.storage.stored_agent import CurrentHead, StoredAgent

_FAN_OUT = 16


class Label(NamedTuple):
    """What identifies a log."""

    name: str
    kind: str  # This and the next are what `inspect` calls it.
    id: str
    known: Known = ()  # Personal values that a walk might not recognise.


class LogWriter:
    """Writes on top of one head, and then on top of its own. After a write that fails, make a new writer."""

    def __init__(self, stored: StoredAgent, label: Label, current: CurrentHead | None, packs: Packs) -> None:
        self._stored, self._label, self._current, self._packs = stored, label, current, packs
        self._vaults, self._vault_name = Revisions("vault"), current.head.vault if current else ""
        self._vault = self._vaults.load(packs, self._vault_name) if self._vault_name else b"{}"
        self._redactor = new_redactor(self._vault, seals=True)
        self._redactor.learn(label.known)
        self._shown: list[Any] = []  # The tail's entries, redacted.
        self._redacted_by = current.head.redacted_by if current else RedactedBy()
        if current:
            record = json.loads(Revisions("record").load(packs, current.head.retained[-1].record))
            self._shown = record["entries"][1 + len(record["links"]) :]
        self.has_written_packs = self.has_dropped_packs = False

    def write(
        self, tail: Tail, entries: Sequence[Entry], shown: list[object], writers: Writers, *, afresh: bool
    ) -> tuple[CurrentHead, Tail] | None:
        """Append entries, and return the new head and tail, or None if another writer was first.

        `shown` has what the record is to show of each entry. With `afresh`, the log's earlier entries are
        dropped.
        """
        before, stored = self._current.head if self._current else None, self._stored
        generation = next_generation(self._current)
        chunks = ChunkSet(stored, [], secrets.token_hex(8))
        chunks.count = before.manifest.chunk_count if before else 0
        if afresh or not before:
            tail, self._shown = Tail(secrets.token_hex(8)), []
            self._redacted_by = RedactedBy(this_detector())
        elif self._redacted_by.detector != this_detector():
            self._redacted_by = RedactedBy()  # The old tail's entries go into new records as they are.
        tail = self._extend(chunks, tail, entries, self._redact(shown))
        self._redactor.text(self._label.id)  # For the summary, whose tokens must be in this vault.
        if (vault := self._redactor.vault()) != self._vault:
            self._vault_name, self._vault = self._vaults.add(chunks, vault), vault
        emails = emails_in_id(self._label.id).union(*(emails_in_bytes(one.to_bytes()) for one in entries))
        unshown = [email for email in emails if not self._redactor.has_subject(email, "EMAIL")]

        listed = [pack for pack in before.packs if not pack.inline] if before else []
        self.has_written_packs = bool(chunks.pending)
        tail = tail._replace(packs_written=tail.packs_written + self.has_written_packs)
        parts = [part.name for part in tail.parts]
        needs = [*parts, *map(record_of, parts), *filter(None, [self._vault_name])]
        is_due = self.has_written_packs and tail.packs_written % SPILLS_PER_COLLECTION == 0
        self.has_dropped_packs = collects = afresh or is_due

        def make_head() -> tuple[Summary, Head]:
            spills = None if afresh else tail.packs_written
            kept = collect(self._packs, listed, needs, generation, spills) if collects else listed
            head = self._head(chunks, tail, needs, kept, generation, writers)
            summary = summarise(stored, head, self._redact_text, head.retained[-1].saved_at_ms)
            # Redis's index is for tags that never change, so it gets only the owner.
            summary.tag_digests = stored.keys.tag_digests({"owner": writers.owner} if writers.owner else {})
            return summary, head

        written = HeadWrite(
            stored,
            self._packs,
            self._current,
            subjects=[*self._redactor.take_subjects(), *as_known(unshown)],
            chunks=self._take(chunks),
            listed=listed,
        ).run(make_head)
        if written is None:
            return None
        self._current = written
        return written, tail

    def _redact_text(self, text: str) -> str:
        return without_seals(self._redactor.text(text))

    def _redact(self, shown: list[object]) -> list[Any]:
        redacted = self._redactor.record(shown)
        for failure in self._redactor.take_failures():
            log.error(
                "values_withheld",
                "Values are withheld from the record of %(ref)s: %(failure)s.",
                ref=self._stored.ref,
                failure=failure,
            )
        return redacted if isinstance(redacted, list) else [redacted] * len(shown)

    def _extend(self, chunks: ChunkSet, tail: Tail, entries: Sequence[Entry], shown: list[Any]) -> Tail:
        """Return the tail with these entries added. A full tail becomes a segment, and 16 parts a branch."""
        parts, newest = list(tail.parts), tail.newest
        for entry, redacted in zip(entries, shown, strict=True):
            newest += entry.to_bytes()
            self._shown.append(redacted)
            if len(newest) >= SEGMENT_BYTES:
                parts.append(Part(_add(chunks, SEGMENT, newest, self._shown), len(self._shown), 0))
                newest, self._shown = b"", []
            while len(parts) >= _FAN_OUT and parts[-_FAN_OUT].depth == parts[-1].depth:
                folded, names = parts[-_FAN_OUT:], [part.name for part in parts[-_FAN_OUT:]]
                name = _add(chunks, BRANCH, to_json(folded), _links(names), names)
                parts[-_FAN_OUT:] = [Part(name, sum(part.length for part in folded), folded[0].depth + 1)]
        return tail._replace(length=tail.length + len(entries), parts=parts, newest=newest)

    def _head(
        self,
        chunks: ChunkSet,
        tail: Tail,
        needs: list[str],
        listed: list[Pack],
        generation: int,
        writers: Writers,
    ) -> Head:
        """Return the next head.

        The chunks that every write replaces are inline, so most writes are one request.
        """
        parts, now_ms = [part.name for part in tail.parts], time.time_ns() // 10**6
        entries = [length_marker(tail.length), *_links(parts), *self._shown]
        record = whole(to_json({**BLANK, "entries": entries, "links": list(map(record_of, parts))}))
        data = tail.to_bytes()
        names = chunks.add("tail", lambda: data, len(data)), chunks.add("record", lambda: record, len(record))
        root = chunks.add("root", bytes, 0, [*names, *needs])
        listed.append(self._packs.build_inline(list(self._take(chunks)), generation))
        manifest = Manifest(
            id=self._label.id,
            agent=self._label.kind,
            module=None,
            queue=NO_QUEUE,
            tags={"name": self._label.name, **writers.to_tags()},
            started_at_ms=self._current.manifest.started_at_ms if self._current else now_ms,
            version=Version(chunks.lease, generation),
            state="completed",
            chunk_count=chunks.count,
            snapshot=names[0],
        )
        latest = Retained(
            number=generation, saved_at_ms=now_ms, location=None, milestones=[], record=names[1], root=root
        )
        return Head(
            manifest=manifest,
            generation=generation,
            packs=listed,
            retained=[latest],
            vault=self._vault_name,
            redacted_by=self._redacted_by,
        )

    def _take(self, chunks: ChunkSet) -> Iterable[Sealed]:
        """Take the pending chunks out of `chunks`, and return them sealed and in order."""
        pending = [chunk for _, chunk in sorted(chunks.pending.items())]
        chunks.forget(list(chunks.pending))
        return (Sealed(one.name, one.sealed(self._stored), one.children, one.size) for one in pending)


def _add(chunks: ChunkSet, kind: str, data: bytes, shown: list[Any], children: Sequence[str] = ()) -> str:
    """Add a chunk and its record, and return the chunk's name."""
    name, record = chunks.add(kind, lambda: data, len(data), children), to_json(shown)
    chunks.hold(Pending(record_of(name), tuple(map(record_of, children)), len(record), lambda: record))
    return name


def _links(names: Sequence[str]) -> list[str]:
    return [f"<{record_of(name)}>" for name in names]
