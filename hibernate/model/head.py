"""The head: the one object in the store that says what an agent consists of. See docs/storage.md."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel, PrivateAttr

from hibernate.errors import BadArgument
from hibernate.model.audit import TallyMark, Trail
from hibernate.model.documents import Document, Model
from hibernate.model.manifest import ENDED, Effect, Ending, Manifest, State, Version

NO_QUEUE = ""  # That of a logbook, which no worker runs.


class Pack(Model):
    """Chunks that are stored together, as the head lists them."""

    name: str
    last: int  # The highest number of a chunk in it. All of the next pack's are higher.
    size: int  # Of its chunks, which its index follows.
    index_size: int
    # True if it is in the head's object, and has none of its own. Format 1 has its bytes here, in base64.
    inline: bool | str = False
    _data: bytes = PrivateAttr(b"")

    @property
    def data(self) -> bytes:
        """The bytes of an inline pack."""
        return base64.b64decode(self.inline) if isinstance(self.inline, str) else self._data

    def put_inline(self, data: bytes) -> Self:
        self.inline, self._data = True, data
        return self


class Mark(Model):
    """A snapshot that the store keeps, as the summary lists it."""

    number: int  # The generation of the head that first saved it.
    saved_at_ms: int
    location: str | None
    milestones: list[str]
    record: str
    abandoned: bool = False  # A rollback went back to before it.


class Retained(Mark):
    """A snapshot that the store keeps, as the head lists it."""

    root: str  # A chunk that holds its manifest, and has everything that it needs as children.


M = TypeVar("M", bound=Mark)


def find_checkpoint(marks: Sequence[M], wanted: int | str) -> M:
    """Return the checkpoint with this number or milestone. A milestone wins if its name is digits."""
    named = [mark for mark in marks if wanted in mark.milestones]
    if len(named) > 1:  # Different names may look the same once they are redacted.
        numbers = ", ".join(str(mark.number) for mark in named[-20:])
        raise BadArgument(f"Several checkpoints are shown as {wanted!r:.80}. Give one's number: {numbers}.")
    if named:
        return named[0]
    for mark in marks:
        if str(wanted) == str(mark.number):
            return mark
    kept = [
        *(str(mark.number) for mark in marks[-20:]),
        *(name for mark in marks for name in mark.milestones),
    ]
    raise BadArgument(f"There is no checkpoint {wanted!r:.80}. These are kept: {', '.join(kept[:40])}.")


class SleepSite(NamedTuple):
    """An await at which one of a sleeper's tasks waits, redacted."""

    function: str
    file: str
    line: int
    source: str


class RedactedBy(NamedTuple):
    """The detector that redacted an agent's chunks from some number on. An earlier one made the others."""

    detector: str = ""  # Format 1 does not say.
    since: int = 0


class Head(Document):
    """All that the store has of an agent as of one flush. It is sealed under the agent's key."""

    manifest: Manifest
    generation: int  # One more than that of the head which it replaced.
    packs: list[Pack]
    retained: list[Retained]  # Oldest first. The last is of `manifest`.
    vault: str
    signals_cut_to: int = 0  # Long signals that were taken before this entry of the trail are stubs.
    readings: str = ""  # A chunk that says what the texts of a recent record were redacted to.
    spills: int = 0  # How many flushes have written packs, rather than the head alone.
    collected_at_ms: int = 0  # When its garbage was last collected, if ever.
    copies: Pack | None = None  # Inline copies of the chunks in other packs that every wake reads.
    tally: TallyMark = TallyMark()
    sleeps_at: list[SleepSite] = []
    previews: dict[str, dict[str, Any]] = {}  # Of the calls among the trail's newest events, redacted.
    redacted_by: RedactedBy = RedactedBy()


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
    asked_at_ms: int = 0
    deadline_ms: int = 0


class Summary(Document):
    """The part of the head that opens with the store key: redacted, and enough to schedule the agent."""

    version: Version
    id: str
    agent: str
    started_as: str | None = None
    reuses: int = 0
    reused_after: int = 0
    queue: str
    state: State
    reason: str | None
    waiting_for: list[str]
    tag_digests: list[str] = []  # Keyed hashes, by which agents are listed.
    checkpoints: list[Mark] = []  # Oldest first. The last is of `record`.
    calls: list[ShownCall] = []
    sleeps_at: list[SleepSite] = []
    interrupts: dict[str, str] = {}  # By id, as JSON text.
    published: dict[str, Any] = {}  # Long values are shortened.
    refusal: str | None = None
    journal: str | None = None  # Why it is on the journal, if it is.
    trail: Trail = Trail()
    started_at_ms: int = 0
    wake_at_ms: int | None
    pinned: bool
    exported: bool = False
    listens: bool
    is_in_line: bool = False
    inbox_seen: int
    unread: int  # How many signals up to `inbox_seen` no `receive` has taken.
    ending: Ending | None = None
    parent: str | None
    saved_at_ms: int
    record: str
    packs: list[Pack]
    redacted_by: RedactedBy = RedactedBy()

    @property
    def is_log(self) -> bool:
        return self.queue == NO_QUEUE

    @property
    def asking_since_ms(self) -> int | None:
        """When the oldest call that waits for approval asked for it, if any does."""
        times = (call.asked_at_ms or self.saved_at_ms for call in self.calls if call.needs_approval)
        return None if self.state in ENDED else min(times, default=None)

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
    """The document that takes the summary's place, for good, when an agent expires or is erased."""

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
