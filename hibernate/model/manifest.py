"""The manifest: what each commit saves of an agent. See docs/storage.md."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from hibernate.model.audit import Trail
from hibernate.model.documents import Document, Model
from hibernate.model.files import Files
from hibernate.model.number_ranges import Ranges, count_in, numbers_in, to_ranges

State = Literal[
    "ready", "running", "hibernated", "paused", "needs_attention", "completed", "failed", "cancelled"
]
Effect = Literal["read", "idempotent", "once"]
# What a key comes from: a digest of its task's path, and a count of its tool's calls.
Origin = tuple[str, int]
ENDED: tuple[State, ...] = ("completed", "failed", "cancelled")

BEGIN_RUN = "hibernate.begin_run"  # The tool with which a framework that saves its own progress begins.
TAKEN_BACK = "taken back"  # The cause of an absence that ends in a rollback or a fork.


class Version(NamedTuple):
    """The name of one commit. The commits of one lease are numbered in order."""

    lease: str
    number: int

    @property
    def tag(self) -> str:
        return f"{self.lease}.{self.number}"


class Decision(NamedTuple):
    """A person's answer to a call that asked for approval."""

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


class ShownSignal(NamedTuple):
    """An unread signal that the record shows."""

    number: int
    name: str
    chunk: str | None  # A copy of its value, unless that is long.


class Published(NamedTuple):
    """A value that an agent has published."""

    chunk: str
    shown: dict[str, Any] | None = None  # Under its name, redacted and shortened. A flush adds this.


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
    rank: int = 0  # Its place in a limit's line, once it has joined that.
    progress: str | None = None  # A chunk.
    unknown: bool = False  # Only a person can say what became of it,
    resolution: str | None = None  # and this chunk holds what they said.
    asked: dict[str, Any] | None = None  # Its arguments as JSON, once a person has been asked about it.
    asked_at_ms: int = 0  # This and the next two are for an approval. Format 1 has none.
    deadline_ms: int = 0
    notices: int = 0  # The number of its next notice. The request is 0, and reminders follow.
    decision: Decision | None = None
    reopened: bool = False  # It had failed for good, and is to be tried again.
    may_have_acted: bool = False  # It raised, perhaps after acting, and had no `reconcile` to ask.
    shown: str = ""  # Its arguments, redacted and then shortened.
    unwithheld: str = ""  # The same with the text that is withheld for its language, if there is any.
    within: str | None = None  # The id of the call whose tool makes this one.
    # Chunks with the outcomes of the effects that its own tool made. Only replaced.
    inner: list[str] = Field(default_factory=list)
    inner_since: int | None = None  # The trail's length before the first of those.

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        """Restore the intent that format 1 dropped, as it took any exception to mean "not done"."""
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
        """True unless it is known that neither this call nor any effect inside it happened."""
        return self.is_unsettled or bool(self.resolution) or self.inner_since is not None

    @property
    def has_not_acted(self) -> bool:
        """True if the call is between attempts, and those so far are known to have had no effect."""
        return not ((self.effect == "idempotent" and self.attempt) or self.may_have_begun)

    @property
    def needs_approval(self) -> bool:
        return self.asked is not None and not (self.decision or self.unknown or self.attempt)

    @property
    def needs_resolution(self) -> bool:
        return self.unknown and not self.resolution

    @property
    def is_unsettled(self) -> bool:
        """True if the call may be taking effect, or only a person can say whether it did."""
        return self.effect != "read" and bool(self.begin_by_ms or self.unknown)

    @property
    def is_binding(self) -> bool:
        """True if a replay has to come back for this call."""
        return bool((self.has_effect and self.attempt) or self.decision or self.resolution)


class Wait(Model):
    """A wait that has begun and not ended: for a time, a signal, a child, an approval, a retry or a limit."""

    signals: list[str]
    since_ms: int
    until_ms: int | None
    child: str | None = None  # The id of the child whose end it waits for.
    news: int = 0  # How many reasons there are to look at that child.
    approval: str | None = None  # The id of the call that waits for one.
    retry: str | None = None  # The id of the call that waits for its next attempt.
    limit: str | None = None  # The id of the call that waits for its turn.
    has_rested: bool = False  # It did not end at once.
    # By id, as JSON: those that it takes answers to. Replaced, never changed.
    interrupts: dict[str, Any] = Field(default_factory=dict)
    refusal: str | None = None  # Why it refused the last answer that it was sent.

    @property
    def names(self) -> list[str]:
        if self.call:
            return [f"{'approval' if self.approval else 'retry' if self.retry else 'limit'} {self.call}"]
        return [f"child {self.child}"] if self.child else self.signals

    @property
    def call(self) -> str | None:
        """The id of the call that waits, if one does."""
        return self.approval or self.retry or self.limit

    @property
    def is_sleep(self) -> bool:
        return not self.names


class Manifest(Document):
    """An agent's state apart from its chunks. Each commit saves it, sealed under the agent's key."""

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
    handed_over: bool = False  # Its last worker gave it up in an outage.
    trace: str | None = None  # Of its start, and then of the last wake that was observed.

    parent: str | None = None  # A ref.
    detached: bool = False
    origin: str | None = None  # For a fork: the ref that it was made from, and the checkpoint asked for.
    restarts: int = 0  # How often it has begun again at the top, even under a reused id,
    restarted_after: int = 0  # and the trail's length when it last did.
    started_as: str | None = None  # Its first name, if a restart has changed that.
    reuses: int = 0  # How many agents that have ended had its id before,
    reused_after: int = 0  # and the number of the last message that was for them.
    start_key: str = ""  # A digest of the dedupe key of its start.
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
    journal_cause: str | None = (
        None  # What keeps the stack from being saved, if boundaries go to the journal.
    )
    timer_ms: int | None = None  # While it is hibernated: the first deadline of its sleeps and timeouts.
    # These two are replaced, never changed. See capture/aliases.py and capture/versions.py.
    journal_names: dict[str, bool] = {}
    versions: dict[str, int] = {}
    published: dict[str, Published] = {}  # Replaced, never changed.
    files: Files | None = None  # Its workspaces, if it has ever had one.
    milestones: list[str] = []  # Those that the next flush is to mark.

    calls: dict[str, Call] = {}  # These two are keyed by slot. Each snapshot replaces them.
    waits: dict[str, Wait] = {}
    # By slot, for saved waits that a later wake has ended: the request's `form`, and the signal's name,
    # which is empty after a timeout. Replaced, never changed.
    ended_waits: dict[str, tuple[str, str]] = {}
    inbox_seen: int = 0
    unread: dict[str, list[int]] = {}  # Signals up to `inbox_seen` that no `receive` has taken yet.
    # These three are replaced, never changed.
    unopened: Ranges = []  # More such signals, which were passed over on the way to an order.
    shown_signals: list[ShownSignal] = []
    sought: list[str] = []  # Names that it lately looked for in vain, among other unread signals.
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
    undo_files: Files | None = None  # The workspaces as they were before that rollback.

    def clone(self, **changes: Any) -> Self:
        """Return a copy that shares nothing that a wake changes. A deep copy takes five times as long."""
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

    @property
    def has_begun_a_run(self) -> bool:
        """True if a framework's run began after the snapshot. The framework stores that run itself."""
        prefix = f'["tool {BEGIN_RUN}"'  # How the tool's address begins.
        return bool(self.journal) and any(name.startswith(prefix) for name in self.journal_names)

    def all_calls(self) -> Iterator[Call]:
        """Yield the pending calls, and the failed ones that a retry may make again."""
        return filter(None, (*self.calls.values(), *self.raised.values()))

    def calls_within(self, outer: Call) -> dict[str, Call]:
        """Return the pending and failed calls inside this one, however deep, by slot."""
        if outer.inner_since is None and not outer.asked_at_ms:  # A notice is inside its call too.
            return {}
        pairs = (*self.calls.items(), *self.raised.items())
        found = {slot: call for slot, call in pairs if call and call.within == outer.id}
        return found | {slot: one for call in found.values() for slot, one in self.calls_within(call).items()}

    def forget_error(self, slot: str) -> None:
        """Forget a boundary's error that code has acted on, so that no retry makes that boundary again."""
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
        """Return the names of the chunks that the manifest itself refers to."""
        names = {self.snapshot, self.arguments, self.outcome, *self.journal, self.trail.older}
        for call in self.all_calls():
            names.update((call.progress, call.resolution, *call.inner))
        names.update(signal.chunk for signal in self.shown_signals)
        names.update(one.chunk for one in self.published.values())
        for files in filter(None, (self.files, self.undo_files)):
            names.update(files.chunks())
        names.update(audit_event.details.get("undo") for audit_event in self.trail.newest)
        return {name for name in names if name}

    @property
    def wake_at_ms(self) -> int | None:
        if self.state == "paused":
            return None if self.exported else self.paused_until_ms
        times = (self.timer_ms, *(wait.until_ms for wait in self.waits.values()))
        return self.held_until_ms or min((at_ms for at_ms in times if at_ms is not None), default=None)

    @property
    def why_on_journal(self) -> str | None:
        """What makes a wake run the agent's code again from its snapshot, or None if nothing does."""
        if self.state in ("completed", "cancelled"):
            return None
        is_on_journal = any("." in slot for slot in (*self.calls, *self.waits) if " in " not in slot)
        return self.journal_cause or (
            "An earlier version of hibernate left it there." if is_on_journal else None
        )

    @property
    def waiting_for(self) -> list[str]:
        return list(dict.fromkeys(name for wait in self.waits.values() for name in wait.names))

    @property
    def listens(self) -> bool:
        """True if a signal would wake the agent."""
        is_waiting = self.state == "hibernated" and not self.held_until_ms
        return is_waiting and any(wait.signals for wait in self.waits.values())

    @property
    def asking_since_ms(self) -> int | None:
        """When the oldest call that waits for approval asked for it, if any does."""
        times = (call.asked_at_ms or self.boundary_ms for call in self.calls.values() if call.needs_approval)
        return None if self.state in ENDED else min(times, default=None)

    @property
    def is_in_line(self) -> bool:
        """True if a call waits for a limit, whose line only Redis has."""
        return any(wait.limit for wait in self.waits.values())

    @property
    def unread_count(self) -> int:
        """The number of signals up to `inbox_seen` that no `receive` has taken. The store may have more."""
        return sum(map(len, self.unread.values())) + count_in(self.unopened)

    def unread_numbers(self) -> set[int]:
        return set(numbers_in(self.unopened)).union(*self.unread.values())

    def pass_over_signals(self, last: int) -> None:
        """Count the messages up to number `last` as seen, and as unread signals whose names are not known."""
        if last > self.inbox_seen:
            ranges, first = list(self.unopened), self.inbox_seen + 1
            if ranges and ranges[-1][1] == self.inbox_seen:
                first = ranges.pop()[0]
            self.unopened, self.inbox_seen = [*ranges, (first, last)], last

    def drop_unread(self, numbers: set[int]) -> None:
        kept = {name: [one for one in own if one not in numbers] for name, own in self.unread.items()}
        self.unread = {name: own for name, own in kept.items() if own}
        self.unopened = to_ranges(one for one in numbers_in(self.unopened) if one not in numbers)
        self.shown_signals = [signal for signal in self.shown_signals if signal.number not in numbers]

    def remove_unread(self, number: int) -> None:
        """Remove one unread signal whose name is known."""
        self.shown_signals = [signal for signal in self.shown_signals if signal.number != number]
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
        """Tell whether this manifest is `head`, or was built on it."""
        same_lease = self.version.lease == head.version.lease
        return self.version.number >= head.version.number if same_lease else self.base == head.version
