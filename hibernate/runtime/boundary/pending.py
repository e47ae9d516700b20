"""One boundary that an agent is in the middle of."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from hibernate.api.boundaries import Request, WaitRequest
from hibernate.capture.mutations import Watch
from hibernate.frames import Frame
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.runtime.boundary.call_values import CallValues
from hibernate.runtime.files.working_files import Held
from hibernate.runtime.state.journal_entries import Entry

BlockedBy = Literal["wait", "replay", "pause", "stopped"]


class Stop(Exception):
    """Going on would mean guessing, so the agent stops in `needs_attention` with this reason."""

    def __init__(self, code: StopCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code  # Begins the reason, so that operators can pick agents by it.


@dataclass(eq=False)
class PendingBoundary:
    """A boundary that has begun and whose task has not gone on yet."""

    request: Request
    slot: str
    frames: list[Frame[Any]] | None  # The stack in the snapshot, or None if this goes to the journal.
    changed: asyncio.Event
    is_new: bool = True  # No earlier wake came this far.
    entry: Entry | None = None  # How it ended in an earlier wake.
    cancels_seen: float = 0  # How many cancels its task has been told of. Any more are raised here.
    begun: bool = False  # Its handler has been called.
    ended: bool = False  # Its outcome is in the working copy.
    has_not_acted: bool = False  # It waits for approval, or to try again what was not done.
    undoes: str | None = None  # The id of the call that it compensates.
    blocked_by: BlockedBy | None = None
    news: asyncio.Event | None = None  # It is set when a message comes for a blocked wait.
    due_at: float = math.inf  # When a wait's timer fires, on the event loop's clock.
    path: str = ""  # Its task's path, from which its key is derived.
    arguments: dict[str, str] | None = None  # Its arguments in short, as they were when it began.
    watch: Watch | None = None  # It watches what a call on the journal can change.
    can_keep_changes: bool = True  # False if other tasks' code was under way, and may have made them.
    has_inner_effects: bool = False  # Its tool has made an effect by calling another.
    task: asyncio.Task[Any] | None = None  # The agent's task that awaits it.
    can_be_cut: bool = False  # Its task is in saveable frames, so a cut may have it.
    is_held: bool = False  # It is new, and waits for that cut.
    is_in_cut: bool = False  # The snapshot has it, among the awaits of several tasks.
    slot_in_cut: str = ""  # Its slot from the next cut on.
    outcome: Outcome | None = None  # It is set once it has ended.
    may_expire: bool = True  # False while it is an overdue wait that lets earlier deadlines go first.
    fingerprint: str = ""  # That of a call which may ask for approval, as the agent made it.
    has_changed: bool = False  # It was found to have another since.
    values: CallValues | None = None
    signal: tuple[str, int] | None = None  # The name and the number of the signal that it has taken.
    would_end_again: bool = False  # It is a wait that Redis has, and a signal in the store has ended it.
    has_saved_files: bool = False  # The agent's workspaces were saved when its tool had run.
    files_before: Held | None = None  # What they were before, if it goes to the journal.
    saved_files_at_rest: bool = False  # No other task was in plain code when they were saved.
    inner: Callable[[], Iterable["PendingBoundary"]] = tuple  # It gives the inner effects under way.

    @property
    def has_effect(self) -> bool:
        return self.request.has_effect or self.has_inner_effects

    @property
    def is_saved(self) -> bool:
        """True if the snapshot has it, and not the journal."""
        return bool(self.frames) or self.is_in_cut

    @property
    def is_wait(self) -> bool:
        return isinstance(self.request, WaitRequest)

    @property
    def is_firm(self) -> bool:
        """True if cancelling it could lose an effect or a signal, so that it has to run to its end."""
        under_way = self.has_effect and (self.begun or not self.is_new) and not self.has_not_acted
        return under_way or self.ended or bool(self.entry and self.entry.outcome)

    @property
    def can_give_back(self) -> bool:
        """True if it has taken a signal that its task was never given, in this wake or in one to replay."""
        return bool(self.signal and not self.frames and (self.is_in_cut or not self.entry or self.is_new))

    @property
    def is_clean_up(self) -> bool:
        """True if its task is cleaning up after a cancel."""
        return self.cancels_seen == math.inf

    @property
    def is_waiting(self) -> bool:
        """True if it is blocked in a wait, and no message has come that it has yet to look at."""
        return self.blocked_by == "wait" and not (self.news and self.news.is_set())

    async def wait_until_dropped(self) -> Outcome:
        """Block for good. The task is cancelled when the agent is dropped."""
        with self.blocked("stopped"):
            return await asyncio.Future[Outcome]()

    @contextlib.contextmanager
    def blocked(self, cause: BlockedBy) -> Iterator[None]:
        """Tell the supervisor why this boundary is blocked, for as long as the block lasts."""
        self.blocked_by = cause
        self.changed.set()
        try:
            yield
        finally:
            self.blocked_by = None
