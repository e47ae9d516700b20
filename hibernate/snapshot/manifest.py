"""The small, versioned documents that say what an agent consists of. See docs/storage.md."""

import json
import secrets
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from hibernate.errors import BadArgument, NewerFormat

FORMAT = 2
NO_QUEUE = ""  # That of a logbook, which no worker runs.

State = Literal[
    "ready", "running", "hibernated", "paused", "needs_attention", "completed", "failed", "cancelled"
]
Effect = Literal["read", "idempotent", "once"]
Origin = tuple[
    str, int
]  # What a key comes from: a digest of its task's path, and a count of its tool's calls.
ENDED: tuple[State, ...] = ("completed", "failed", "cancelled")


_to_json = json.JSONEncoder(separators=(",", ":"), default=vars, check_circular=False).encode


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Document(Model):
    format: int = FORMAT

    @field_validator("format")
    @classmethod
    def _as_present_format(cls, stored: int) -> int:
        """A document that was read in an older format is written back in today's."""
        return FORMAT

    # Through the json module, because pydantic's own encoder refuses a lone surrogate.
    def to_bytes(self) -> bytes:
        return _to_json(self).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_fields(json.loads(data))

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        refuse_newer_format(fields)
        return cls.model_validate(fields)


def refuse_newer_format(fields: dict[str, Any]) -> None:
    if fields["format"] > FORMAT:
        raise NewerFormat(
            f"This was stored in format {fields['format']}, and this version of hibernate reads "
            f"formats up to {FORMAT}. Upgrade hibernate."
        )


class Version(NamedTuple):
    """One commit. The commits of one lease are numbered in order."""

    lease: str
    number: int

    @property
    def tag(self) -> str:
        return f"{self.lease}.{self.number}"


class Deed(NamedTuple):
    """An entry of the trail."""

    at_ms: int
    event: str
    details: dict[str, Any]


class Trail(NamedTuple):
    """All that has happened to an agent. Immutable."""

    older: str | None = None  # A chunk, which links to the one before it.
    newest: tuple[Deed, ...] = ()
    length: int = 0


class Decision(NamedTuple):
    is_approved: bool
    by: str | None
    reason: str | None


class Undo(NamedTuple):
    """An effect that a rollback has yet to compensate."""

    call: str
    chunk: str  # Its tool, arguments and result.


class Absence(NamedTuple):
    """A time in which an agent did not run."""

    since_ms: int
    until_ms: int
    cause: str  # What ended a wait, or else the state that it was left in: "running" is a crash.
    name: str = ""  # Of the signal, the child or the tool.


class Ending(NamedTuple):
    """When an agent ended, and the signals that it had been sent but never received."""

    at_ms: int
    inbox: int  # The last message that this accounts for. One may land after the end.
    unread: int
    names: list[str]  # Of the first few.


class Call(Model):
    """A tool call that has no saved result yet."""

    id: str
    tool: str
    effect: Effect
    key: str
    origin: Origin | None = None
    attempt: int = 0
    failures: int = 0
    # The intent. While this is set the attempt may have begun, but it cannot begin after this time.
    begin_by_ms: int | None = None
    retry_at_ms: int = 0
    progress: str | None = None  # A chunk.
    unknown: bool = False  # Only a person can say what became of it,
    resolution: str | None = None  # and this chunk holds what they said.
    asked: dict[str, Any] | None = None  # Its arguments as JSON, once a person has been asked about it.
    decision: Decision | None = None
    reopened: bool = False  # It had failed for good, and is to be tried again.
    may_have_acted: bool = False  # It raised, perhaps after acting, and had no `reconcile` to ask.
    shown: str = ""  # Its arguments, redacted and then shortened.
    within: str | None = None  # The id of the call whose tool makes this one.
    inner: list[str] = []  # Chunks with the outcomes of the effects that its own tool made. Only replaced.
    inner_since: int | None = None  # The trail's length before the first of those.

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        """Format 1 took any exception to mean that nothing had happened, and dropped the intent."""
        if isinstance(fields, dict) and "timeouts" in fields:
            fields = {name: value for name, value in fields.items() if name != "timeouts"}
            if (
                fields["effect"] == "once"
                and fields["attempt"]
                and (fields["failures"] or fields["reopened"])
            ):
                fields["begin_by_ms"] = fields["begin_by_ms"] or 1
        return fields

    @property
    def has_effect(self) -> bool:
        return self.effect != "read" or self.inner_since is not None

    @property
    def may_have_begun(self) -> bool:
        """Nothing has shown that it, and every effect inside it, did not happen."""
        return self.is_unsettled or bool(self.resolution) or self.inner_since is not None

    @property
    def needs_approval(self) -> bool:
        return self.asked is not None and not (self.decision or self.unknown or self.attempt)

    @property
    def needs_resolution(self) -> bool:
        return self.unknown and not self.resolution

    @property
    def is_unsettled(self) -> bool:
        """It may be taking effect, or only a person can say whether it did."""
        return self.effect != "read" and bool(self.begin_by_ms or self.unknown)

    @property
    def is_binding(self) -> bool:
        """A replay has to come back for it."""
        return bool((self.has_effect and self.attempt) or self.decision or self.resolution)


class Wait(Model):
    signals: list[str]
    since_ms: int
    until_ms: int | None
    child: str | None = None  # The id of the child whose end it waits for.
    news: int = 0  # How many reasons there are to look at that child.
    approval: str | None = None  # The id of the call that waits for one.
    has_rested: bool = False  # It did not end at once.
    # By id, as JSON: those that it takes answers to. Replaced, never changed.
    interrupts: dict[str, Any] = {}
    refusal: str | None = None  # Why it refused the last answer that it was sent.

    @property
    def names(self) -> list[str]:
        if self.child or self.approval:
            return [f"child {self.child}" if self.child else f"approval {self.approval}"]
        return self.signals

    @property
    def is_sleep(self) -> bool:
        return not self.names


class Manifest(Document):
    """What each commit saves. Sealed under the agent's key."""

    id: str
    agent: str
    module: str | None  # Where the agent was defined, if whoever started it knew.
    queue: str
    tags: dict[str, str]
    started_at_ms: int = 0
    version: Version
    base: Version | None = None  # The head that this was built on.
    state: State = "ready"
    reason: str | None = None
    location: str | None = None
    boundary_ms: int = 0  # When it last came to a boundary, or left one.
    # It needs a worker in any state: an asyncio timer keeps it in memory, or its parent is yet to be told.
    pinned: bool = False
    trace: str | None = None  # Of its start, and then of the last wake that was observed.

    parent: str | None = None  # A ref.
    detached: bool = False
    origin: str | None = None  # For a fork: the ref that it was made from, and the checkpoint asked for.
    paused: bool = False
    paused_until_ms: int | None = None
    exported: bool = False  # It goes on elsewhere, so no order ends this pause.
    cancels: int = 0  # How many have been read from the inbox,
    cancels_raised: int = 0  # how many of them the stack in the snapshot knows of,
    cancels_passed_on: int = 0  # and how many its children have been sent.
    forced: bool = False
    winding_down: bool = False  # A cancel is still to be raised, or it is cleaning up after one.

    arguments: str | None = None  # A chunk with their digests. Format 1 has none.
    # The secret that its calls' keys are derived from. Format 1 has none, nor has a start by name at first.
    seed: str = ""
    call_counts: dict[str, int] = {}  # By tool, as of the snapshot. Replaced, never changed.
    # The fingerprint of its last effect, if `reconcile` or a person settled that and it had a mutable value.
    settled_unseen: str | None = None
    # Fingerprints of a model's calls that failed, perhaps after acting. Replaced, never changed.
    not_to_repeat: list[str] = []
    # A framework's run whose inputs differed on a replay: its slot, and marks of where they differed.
    doubted_run: tuple[str, list[str]] | None = None
    same_runs: dict[str, list[str]] = {}  # Those that a person has confirmed. Replaced, never changed.
    spans_sent: int = 0  # By frameworks, since the snapshot.

    chunk_count: int = 0  # The next chunk's number.
    snapshot: str  # This and the next two name chunks.
    outcome: str | None = None
    journal: list[str] = []
    # These two are replaced, never changed. See runtime/former_names.py and runtime/versions.py.
    journal_names: dict[str, bool] = {}
    versions: dict[str, int] = {}
    milestones: list[str] = []  # Those that the next flush is to mark.

    calls: dict[str, Call] = {}  # These two are keyed by journal slot.
    waits: dict[str, Wait] = {}
    inbox_seen: int = 0
    unread: dict[str, list[int]] = {}  # Signals up to `inbox_seen` that no `receive` has taken yet.
    bad_signal: int = 0  # The number of the unread signal that stopped it.
    last_long_signal: int = 0  # The trail's length when it last took one that is worth cutting to a stub.
    ending: Ending | None = None  # Format 1 has none.

    slept: Absence | None = None  # For a briefing: its last wait that did not end at once,
    interrupted: Absence | None = None  # and the last time since then that it was kept from going on.

    trail: Trail = Trail()
    raised: dict[str, Call | None] = {}  # By slot: boundaries whose errors nothing has handled so far.
    again: list[str] = []  # The slots of those whose errors went uncaught. A retry makes them again.
    failures: int = 0  # Uncaught exceptions in a row, for `on_error`.
    has_gone_back: bool = False  # For those, so that only a new milestone counts as progress.
    held_until_ms: int | None = None  # The pause before the next of those tries.
    undo: list[Undo] = []  # Newest effect first.

    def clone(self, **changes: Any) -> Self:
        """Shares nothing that a wake changes. A deep copy takes five times as long."""
        own = {
            "journal": list(self.journal),
            "milestones": list(self.milestones),
            "calls": {slot: call.model_copy() for slot, call in self.calls.items()},
            "waits": {slot: wait.model_copy() for slot, wait in self.waits.items()},
            "unread": {name: list(numbers) for name, numbers in self.unread.items()},
            "raised": {slot: call and call.model_copy() for slot, call in self.raised.items()},
            "again": list(self.again),
            "undo": list(self.undo),
        }
        return self.model_copy(update=own | changes)

    @property
    def interrupts(self) -> dict[str, Any]:
        return {id: value for wait in self.waits.values() for id, value in wait.interrupts.items()}

    @property
    def refusal(self) -> str | None:
        return next((wait.refusal for wait in self.waits.values() if wait.refusal), None)

    def all_calls(self) -> Iterator[Call]:
        """Yield the pending calls, and the failed ones that a retry may make again."""
        return filter(None, (*self.calls.values(), *self.raised.values()))

    def calls_within(self, outer: Call) -> dict[str, Call]:
        """Return the pending and failed calls inside this one, however deep, by slot."""
        if outer.inner_since is None:
            return {}
        pairs = (*self.calls.items(), *self.raised.items())
        found = {slot: call for slot, call in pairs if call and call.within == outer.id}
        return found | {slot: one for call in found.values() for slot, one in self.calls_within(call).items()}

    def forget_error(self, slot: str) -> None:
        """Code has acted on this boundary's error, so no retry makes it again."""
        if call := self.raised.pop(slot, None):
            for inner in self.calls_within(call):
                self.raised.pop(inner, None)

    def calls_to_retry(self) -> list[Call]:
        """Return the failed calls that a retry would make again, with those inside them."""
        failed = filter(None, map(self.raised.get, self.again))
        return [one for call in failed for one in (call, *self.calls_within(call).values())]

    def pending_calls(self) -> list[Call]:
        """Return the calls with no result, and the failed ones that must be resolved before a retry."""
        return [*self.calls.values(), *(call for call in self.calls_to_retry() if call.may_have_acted)]

    def chunks(self) -> set[str]:
        names = {self.snapshot, self.arguments, self.outcome, *self.journal, self.trail.older}
        for call in self.all_calls():
            names.update((call.progress, call.resolution, *call.inner))
        names.update(deed.details.get("undo") for deed in self.trail.newest)
        return {name for name in names if name}

    @property
    def wake_at_ms(self) -> int | None:
        if self.state == "paused":
            return None if self.exported else self.paused_until_ms
        times = (wait.until_ms for wait in self.waits.values() if wait.until_ms is not None)
        return self.held_until_ms or min(times, default=None)

    @property
    def waiting_for(self) -> list[str]:
        return list(dict.fromkeys(name for wait in self.waits.values() for name in wait.names))

    @property
    def listens(self) -> bool:
        is_waiting = self.state == "hibernated" and not self.held_until_ms
        return is_waiting and any(wait.signals for wait in self.waits.values())

    @property
    def unread_count(self) -> int:
        return sum(map(len, self.unread.values()))

    def remove_unread(self, number: int) -> None:
        for name, numbers in self.unread.items():
            if number in numbers:
                numbers.remove(number)
                if not numbers:
                    del self.unread[name]
                return

    def is_paused(self, now_ms: int) -> bool:
        return self.exported or (
            self.paused and (self.paused_until_ms is None or now_ms < self.paused_until_ms)
        )

    def continues(self, head: "Manifest") -> bool:
        """Whether this is `head`, or was built on it."""
        same_lease = self.version.lease == head.version.lease
        return self.version.number >= head.version.number if same_lease else self.base == head.version


class Pack(Model):
    name: str
    last: int  # The highest number of a chunk in it. All of the next pack's are higher.
    size: int  # Of its chunks, which its index follows.
    index_size: int
    inline: str = ""  # Its bytes in base64, if it is in the head and has no object of its own.


class Mark(Model):
    """A snapshot that the store keeps, as the summary lists it."""

    number: int  # The generation of the head that first saved it.
    saved_at_ms: int
    location: str | None
    milestones: list[str]
    record: str
    abandoned: bool = False  # A rollback went back to before it.


class Retained(Mark):
    root: str  # A chunk that holds its manifest, and has everything that it needs as children.


M = TypeVar("M", bound=Mark)


def find_checkpoint(marks: Sequence[M], wanted: int | str) -> M:
    """By its number or its milestone. Digits name a milestone, if one is called so."""
    for mark in marks:
        if wanted in mark.milestones:
            return mark
    for mark in marks:
        if str(wanted) == str(mark.number):
            return mark
    kept = [
        *(str(mark.number) for mark in marks[-20:]),
        *(name for mark in marks for name in mark.milestones),
    ]
    raise BadArgument(f"There is no checkpoint {wanted!r:.80}. These are kept: {', '.join(kept[:40])}.")


class Head(Document):
    """Sealed under the agent's key."""

    manifest: Manifest
    generation: int  # One more than that of the head which it replaced.
    packs: list[Pack]
    retained: list[Retained]  # Oldest first. The last is of `manifest`.
    vault: str
    signals_cut_to: int = 0  # Long signals that were taken before this entry of the trail are stubs.


class ShownCall(Model):
    """A pending call, as the summary lists it."""

    id: str
    tool: str
    effect: Effect
    key: str
    attempt: int
    unknown: bool
    needs_approval: bool
    arguments: str


class Summary(Document):
    """The part of the head that opens with the store key: redacted, and enough to schedule the agent."""

    version: Version
    id: str
    agent: str
    queue: str
    state: State
    reason: str | None
    waiting_for: list[str]
    tag_digests: list[str] = []  # Keyed hashes, by which agents are listed.
    checkpoints: list[Mark] = []  # Oldest first. The last is of `record`.
    calls: list[ShownCall] = []
    interrupts: dict[str, str] = {}  # By id, as JSON text.
    refusal: str | None = None
    trail: Trail = Trail()
    started_at_ms: int = 0
    wake_at_ms: int | None
    pinned: bool
    exported: bool = False
    listens: bool
    inbox_seen: int
    unread: int  # How many signals up to `inbox_seen` no `receive` has taken.
    ending: Ending | None = None
    parent: str | None
    saved_at_ms: int
    record: str
    packs: list[Pack]

    @property
    def is_logbook(self) -> bool:
        return self.queue == NO_QUEUE

    @property
    def milestones(self) -> list[str]:
        return [name for mark in self.checkpoints for name in mark.milestones]


class Outline(BaseModel):
    """The fields of a summary that every format keeps, so that any version can queue the agent."""

    queue: str | None = None
    agent: str = ""
    started_at_ms: int = 0
    tag_digests: list[str] = []
    emptied: bool | None = None  # Only a tombstone has it.


class Tombstone(Document):
    """Takes the summary's place, for good, when an agent expires or is erased."""

    at_ms: int
    erased: bool = False
    parent: str | None = None
    keeps_audit: bool = False
    summary: Summary | None = None  # The last one, if the record stays.
    record_is_apart: bool = False  # The summary's packs hold nothing else.
    emptied: bool = False  # All that is not to stay has been deleted.

    @property
    def fate(self) -> str:
        return "erased" if self.erased else "expired"


class Action(Document):
    """An entry of the audit."""

    action: str
    by: str
    at_ms: int


class Message(Document):
    """The first line of an inbox object. Its value follows. All kinds but signals are *orders*."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))  # Lets a sender know its own.
    kind: Literal[
        "signal", "retry", "resolve", "approve", "deny", "wake", "pause", "resume", "cancel", "kill", "child"
    ]
    name: str = ""  # The signal's name, the id of the child that has ended (if known), or that of a call,
    attempt: int = 0  # and which of its attempts.
    not_done: bool = False  # The answer about that attempt is that it had no effect.
    drops: int = 0  # The number of a signal that a retry discards.
    same_run: tuple[str, list[str]] | None = None  # The doubted run that a retry confirms.
    at_ms: int | None = None  # When a wake was sent, or when a pause ends.
    known: list[tuple[str, str]] = []  # Values in it that its sender knows to be personal, with their kinds.
    by: str | None = None  # This and the next two are for the trail.
    reason: str | None = None
    sent_ms: int | None = None
    trace: str | None = None  # Of its sender.


class NightlyEntry(Model):
    hours: str
    tz: str
    agent: str | None
    tags: dict[str, str]
    spread_seconds: float


class NightlyRules(Document):
    generation: int = 0  # Rises with every change.
    rules: dict[str, NightlyEntry] = {}  # By id.
