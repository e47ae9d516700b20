"""A schedule's state, and the commands that change it. A built-in agent holds each schedule."""

from typing import Literal, NamedTuple, Self

from pydantic import Field

from hibernate.model.documents import Document, Model
from hibernate.timing import Cron, to_datetime, to_milliseconds

SCHEDULE_AGENT = "hibernate.schedule"
COMMAND = "command"  # The name of the signals that this agent takes.

Overlap = Literal["skip", "queue", "allow"]
Action = Literal["define", "pause", "resume", "trigger", "remove"]

_SKIPS_KEPT = 10


class Definition(Model):
    """What a schedule starts and when, apart from the arguments and tags."""

    agent: str
    cron: str
    tz: str
    overlap: Overlap
    catch_up_ms: int | None
    queue: str
    digest: str  # Of the arguments and tags.

    def next_after(self, at_ms: int) -> int:
        return to_milliseconds(Cron(self.cron, self.tz).next_after(to_datetime(at_ms)), "A firing")


class Command(Document):
    id: str
    action: Action
    at_ms: int
    definition: Definition | None = None


class Firing(NamedTuple):
    """A time at which the schedule is to start an agent."""

    at_ms: int
    trigger: str = ""  # The command's id, if it was asked for by hand.


class Skip(NamedTuple):
    at_ms: int
    reason: str


class ScheduleState(Document):
    """How far a schedule has come."""

    definition: Definition | None = None  # None before the first command, and once it is removed.
    is_paused: bool = False
    next_ms: int | None = None  # The first firing that has been neither started nor skipped.
    triggers: list[Firing] = Field(default_factory=list)
    last: Firing | None = None  # The last one that started an agent.
    skips: list[Skip] = Field(default_factory=list)
    skipped: int = 0
    is_held: bool = False  # That firing is due, and waits for the agent before it or for a repair.
    problem: str | None = None  # Why the last try to start an agent failed.
    last_command: str = ""

    @property
    def upcoming(self) -> Firing | None:
        return min([*self.triggers, *([Firing(self.next_ms)] if self.next_ms else [])], default=None)

    def pass_by(self, firing: Firing, *, skipped_as: str | None = None) -> None:
        """Move on from the upcoming firing, which has started an agent unless it is skipped."""
        assert self.definition is not None
        if firing.trigger:
            self.triggers = [one for one in self.triggers if one != firing]
        else:
            self.next_ms = self.definition.next_after(firing.at_ms)
        if skipped_as:
            self.skips, self.skipped = (
                [*self.skips, Skip(firing.at_ms, skipped_as)][-_SKIPS_KEPT:],
                self.skipped + 1,
            )
        else:
            self.last = firing

    def after(self, command: Command) -> Self:
        """Return the state once this command has been obeyed."""
        state, old, new = (
            self.model_copy(update={"last_command": command.id}),
            self.definition,
            command.definition,
        )
        has_new_times = bool(new and (not old or (old.cron, old.tz) != (new.cron, new.tz)))
        if command.action in ("pause", "remove") or has_new_times:
            cause = {"pause": "paused", "remove": "removed"}.get(command.action, "replaced")
            while (firing := state.upcoming) and firing.at_ms <= command.at_ms:
                state.pass_by(firing, skipped_as=cause)
            state.next_ms, state.problem = None, None
        state.definition = None if command.action == "remove" else new or old
        if command.action in ("pause", "resume", "remove"):
            state.is_paused = command.action == "pause"
        if state.definition is None:
            return type(self)(last=state.last, last_command=command.id)
        if command.action == "trigger":
            state.triggers = [*state.triggers, Firing(command.at_ms, command.id)]
        if state.next_ms is None and not state.is_paused:
            state.next_ms = state.definition.next_after(command.at_ms)
        return state


def holder_id(schedule_id: str) -> str:
    """Return the id of the agent that holds this schedule."""
    return f"{SCHEDULE_AGENT}:{schedule_id}"


def firing_id(schedule_id: str, firing: Firing) -> str:
    """Return the id of the agent that a firing starts. No firing can therefore start two."""
    return (
        f"{schedule_id}@{to_datetime(firing.at_ms):%Y-%m-%dT%H:%MZ}{firing.trigger and f'-{firing.trigger}'}"
    )
