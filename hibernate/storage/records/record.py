"""Write and read an agent's record: its state as redacted JSON, which needs only the store key."""

import contextlib
import functools
import json
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hibernate import log
from hibernate.errors import CorruptState
from hibernate.model.head import Head, SleepSite
from hibernate.model.manifest import Manifest
from hibernate.redact.dropping import Dropper
from hibernate.redact.emails import emails_in_id
from hibernate.redact.redactor import Redactor
from hibernate.redact.revealing import unrevealed, with_texts
from hibernate.redact.seals import without_seals
from hibernate.redact.vault import Known
from hibernate.snapshot.chunks import Sink, Source
from hibernate.snapshot.redaction_policy import UNOPENED, new_redactor
from hibernate.snapshot.revisions import SMALLEST_FOR_DELTA, Revisions
from hibernate.storage.chunk_set import ChunkSet, Pending
from hibernate.storage.records.call_previews import Previews, UnflushedCalls
from hibernate.storage.records.email_index import EmailFinder, as_known, may_hold_emails
from hibernate.storage.records.history import HistoryRecords, to_json
from hibernate.storage.records.short_text import in_short
from hibernate.storage.records.source import RESULTS_SHOWN, UNNAMED, Parts, RecordSource
from hibernate.storage.sleep_sites import sites_in
from hibernate.tracebacks import traceback_text

# The fields that every record has.
BLANK: dict[str, Any] = {
    "tags": {},
    "published": {},
    "tasks_left_out": 0,
    **dict.fromkeys(("stack", "tasks", "pending_calls", "results", "unread_signals", "withheld"), ()),
    **dict.fromkeys(("arguments", "result", "error", "traceback")),
}


class Written(NamedTuple):
    """The name of a record that was made, and what was made with it."""

    record: str
    uses: list[str]  # The chunks that it needs, such as the history records that it links to.
    segments: Sequence[Pending] = ()
    arguments: Sequence[Any] = ()  # The redacted arguments of each pending call.
    published: Sequence[dict[str, Any]] = ()  # Each published value under its name, redacted.
    sleeps_at: Sequence[SleepSite] = ()


class Recorder:
    """Makes one agent's records and its vault. The methods block, and only one flush may use it at a time."""

    def __init__(self, chunks: ChunkSet, head: Head | None) -> None:
        self._chunks = chunks
        # The wake's dropper. It is set here because a flush's thread lacks the wake's context.
        self.dropper: Dropper | None = None
        # Personal values that signals' senders named. Any thread may add to it.
        self.told: deque[tuple[str, str]] = deque()
        self.calls = UnflushedCalls()
        self._loaded: Redactor | None = None
        self._loading = threading.Lock()
        self._warned: set[str] = set()
        self._emails, self._indexed = EmailFinder(chunks), set[str]()
        self._records, self._vaults = Revisions("record"), Revisions("vault")
        self._unread_record = head.retained[-1].record if head and head.retained else None
        self._vault_name, self._vault = head.vault if head else "", b"{}"  # An empty one has no chunk.
        self._readings, self._readings_name = Revisions("readings"), head.readings if head else ""
        self._last_readings: bytes | None = None

    @property
    def _redactor(self) -> Redactor:
        with self._loading:  # Before Python 3.12, `cached_property` has one lock for all agents.
            self._loaded = self._loaded or self._load_redactor()
            return self._loaded

    def _load_redactor(self) -> Redactor:
        if self._vault_name:
            self._vault = self._vaults.load(self._chunks, self._vault_name)
        if self._readings_name:
            with contextlib.suppress(CorruptState):  # Then every text is read again.
                self._last_readings = self._readings.load(self._chunks, self._readings_name)
        return new_redactor(self._vault, self.dropper, self._last_readings, seals=True)

    def known_in(self, value: object) -> Known:
        return self._redactor.known_in(value, UNOPENED)

    def redact(self, text: str) -> str:
        """Return a text as it is shown. What is withheld from it cannot be revealed."""
        return without_seals(self._for_record(text))

    def in_short(self, arguments: Any) -> tuple[str, str]:
        """Return a call's redacted arguments as a short line, and that with any text that it withholds."""
        shown, whole = in_short(unrevealed(arguments)), in_short(with_texts(arguments, self._redactor.opened))
        return shown, "" if whole == shown else whole

    def _for_record(self, text: str) -> str:
        try:
            return self._redactor.text(text)
        except CorruptState:  # The vault is damaged, and the agent is being cancelled or paused.
            return "<withheld>"

    def write(
        self,
        sink: Sink,
        manifest: Manifest,
        source: RecordSource | None,
        segments: Sequence[Pending],
        before: int,
    ) -> Written:
        """Make the record of `source`, if there is one, and those of the new history chunks in `segments`.

        Chunks whose number is `before` or higher are not in this flush.
        """
        histories = HistoryRecords(self._chunks, segments, before)
        values = list((source or RecordSource()).parts(manifest, self._chunks))
        self._redactor.learn(source.known if source else ())
        self._redactor.learn([self.told.popleft() for _ in range(len(self.told))])
        batches = histories.batches(values)
        batch = next(batches, [])
        # One walk over it all, so that a value which one part shows to be personal is hidden in every part.
        redacted, *state = self._redact([segment.entries for segment in batch], values, histories)
        histories.keep(batch, redacted)
        for batch in batches:
            histories.keep(batch, *self._redact([segment.entries for segment in batch], [], histories))
        record, uses, sites, failures = "", [], [], self._take_failures()
        parts = Parts(*state)
        parts = parts._replace(published=[one if isinstance(one, dict) else {} for one in parts.published])
        if source:
            fields: dict[str, Any] = self._fields(manifest, source, parts) | {"withheld": failures}
            uses = histories.linked_from(fields)
            record = self._add_record(sink, to_json({**fields, "links": uses}))
            sites = sites_in([fields["stack"], *(task["stack"] for task in fields["tasks"])])
        return Written(record, uses, histories.made, parts.arguments, unrevealed(parts.published), sites)

    def take_calls(self) -> UnflushedCalls:
        """Return the calls that have ended since the last flush began. This does not block."""
        calls, self.calls = self.calls, UnflushedCalls()
        return calls

    def preview(self, calls: UnflushedCalls) -> Previews:
        """Redact the calls' values with what the vault knows, and teach it nothing. Call `write` first."""

        def redactor_for(values: object) -> Redactor:
            redactor = new_redactor(dropper=self.dropper)
            redactor.learn(self.known_in(values))
            return redactor

        return calls.previews(redactor_for)

    def write_readings(self, sink: Sink) -> str:
        """Add what saves the next wake from reading the last record's texts again, and return its name.

        The name is empty if that is not worth a chunk. Call this just before `write_vault`.
        """
        if (readings := self._redactor.readings()) is None:
            self._readings, self._readings_name = Revisions("readings"), ""
        elif readings != self._last_readings:
            self._readings_name = self._readings.add(sink, readings)
        self._last_readings = readings
        return self._readings_name

    def write_vault(self, sink: Sink) -> tuple[str, Known]:
        """Add the vault if it has changed. Return its name, and the subjects that are new to it.

        Call this after all of a flush's redaction.
        """
        with contextlib.suppress(CorruptState):  # Then `redact` has made no token.
            if (vault := self._redactor.vault()) != self._vault:
                self._vault_name, self._vault = self._vaults.add(sink, vault), vault
            return self._vault_name, self._redactor.take_subjects()
        return self._vault_name, []

    def find_emails(self, chunks: Iterable[Pending], id: str) -> Known:
        """Return the emails in these chunks and this id that neither detection nor an earlier call gave."""
        emails = emails_in_id(id)
        for chunk in (chunk for chunk in chunks if may_hold_emails(chunk.name)):
            emails |= self._emails.find(chunk.name, chunk.opened(self._chunks.stored))
        new = emails - self._indexed
        with contextlib.suppress(CorruptState):  # The vault is damaged.
            new = {email for email in new if not self._redactor.has_subject(email, "EMAIL")}
        self._indexed |= emails
        return as_known(new)

    def _take_failures(self) -> list[str]:
        failures = self._redactor.take_failures()
        for failure in set(failures) - self._warned:
            log.error(
                "values_withheld",
                "Values are withheld from the record of agent %(ref)s: %(failure)s.",
                ref=self._chunks.stored.ref,
                failure=failure,
            )
        self._warned.update(failures)
        return failures

    def _add_record(self, sink: Sink, data: bytes) -> str:
        if self._unread_record and len(data) >= SMALLEST_FOR_DELTA:
            with contextlib.suppress(CorruptState):  # Then the new one is written whole.
                self._records.load(self._chunks, self._unread_record)
        self._unread_record = None
        return self._records.add(sink, data)

    def _redact(self, entries: list[Any], state: list[list[Any]], histories: HistoryRecords) -> list[Any]:
        redactor, stand_ins, parts = self._redactor, histories.stand_ins, [entries, *state]
        redacted = (
            redactor.record_state(entries, state, stand_ins) if state else redactor.record(parts, stand_ins)
        )
        # A walk that failed has withheld everything. The snapshot is still saved.
        pairs = zip(parts, redacted if isinstance(redacted, list) else [redacted] * len(parts), strict=True)
        return [found if isinstance(found, list) else [found] * len(part) for part, found in pairs]

    def _fields(self, manifest: Manifest, source: RecordSource, parts: Parts) -> dict[str, Any]:
        start, tags, result, failure = parts.ends
        error = source.outcome.error if source.outcome else None
        stacks: list[list[dict[str, Any]]] = [[] for _ in source.task_names]
        redact = functools.cache(self._for_record)
        for place, found in zip(source.places, parts.locals, strict=True):
            stacks[place.task].append(
                {
                    "function": place.function,
                    "file": redact(place.file),
                    "line": place.line,
                    "awaiting": place.awaiting and redact(place.awaiting),
                    "source": place.source and redact(place.source),
                    "locals": found,
                }
            )
        return {
            "tags": tags if isinstance(tags, dict) else {},
            "published": {name: value for one in parts.published for name, value in one.items()},
            "arguments": _without_unnamed(start),
            "stack": stacks[0] if stacks else [],
            "tasks": [
                {"name": redact(name), "stack": stack}
                for name, stack in zip(source.task_names[1:], stacks[1:], strict=True)
            ],
            "tasks_left_out": source.tasks_left_out,
            "pending_calls": [
                call.model_dump(include={"id", "tool", "effect", "key", "attempt"})
                | {"needs_approval": call.needs_approval, "arguments": arguments, "progress": progress}
                for call, arguments, progress in zip(
                    manifest.calls.values(), parts.arguments, parts.progress, strict=True
                )
            ],
            "results": parts.results[-RESULTS_SHOWN:],
            "unread_signals": parts.signals,
            "result": result,
            "error": failure,
            "traceback": None if error is None else redact(traceback_text(error)),
        }


def _without_unnamed(arguments: Any) -> Any:
    """Hide each bare positional argument that has no token, since no name says whether it is personal."""
    for name, value in arguments.items() if isinstance(arguments, dict) else ():
        if name.startswith(UNNAMED) and type(value) in (str, int, float) and "<" not in str(value):
            arguments[name] = f"<{type(value).__name__}>"
    return arguments


def read_vault(source: Source, name: str) -> dict[str, str]:
    """Return the value of each token, and any key to withheld texts. An empty vault has the name ""."""
    values: dict[str, str] = json.loads(Revisions("vault").load(source, name)) if name else {}
    return values
