"""A record of what an agent has to do, has decided, and has had reviewed."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from hibernate.errors import BadArgument, IllegalMove
from hibernate.snapshot.dump import dump_value
from hibernate.snapshot.fingerprint import fingerprint

STAGES = ("under-review", "planned", "in-progress", "ready-for-review", "completed")

Review = Literal["pending", "accepted", "rejected", "superseded"]


@dataclass(frozen=True)
class Task:
    """A piece of work and the stage that it has reached. Only its plan changes it."""

    title: str
    stage: str

    def __hash__(self) -> int:
        return hash(self.title)


@dataclass(frozen=True)
class Decision:
    """Something that was decided, and the reason."""

    what: str
    why: str


@dataclass(frozen=True)
class Proposal:
    """A change that is put up for review. Only its plan changes it."""

    number: int
    title: str
    change: Any
    status: Review = "pending"
    by: str | None = None
    reason: str | None = None

    def __hash__(self) -> int:
        return self.number


class Plan:
    """A goal with its tasks, decisions and proposals.

    It is an ordinary value, saved with the agent that holds it. No method is a boundary, or reads the clock.

    A task begins at the first of `stages`, moves on one at a time, and is done at the last. `moves` allows
    others too, as pairs of stages: from, and to.
    """

    def __init__(
        self,
        goal: str,
        tasks: Iterable[str] = (),
        *,
        stages: Iterable[str] = STAGES,
        moves: Iterable[tuple[str, str]] = (),
    ) -> None:
        self.goal = _text(goal, "A plan's goal")
        self.stages = tuple(_text(stage, "A stage") for stage in _several(stages, "stages="))
        if len(self.stages) < 2 or len(set(self.stages)) < len(self.stages):
            raise BadArgument(f"stages= needs two or more, all different, not {self.stages!r:.200}.")
        self.moves = tuple(map(self._checked_move, _several(moves, "moves=")))
        self.decisions: tuple[Decision, ...] = ()
        self.proposals: tuple[Proposal, ...] = ()
        titles = dict.fromkeys(_text(title, "A task's title") for title in _several(tasks, "tasks"))
        self.tasks = tuple(Task(title, self.stages[0]) for title in titles)

    def add(self, title: str) -> Task:
        """Add a task at the first stage, and return it. If one has this title, return that one as it is."""
        title = _text(title, "A task's title")
        task = next((task for task in self.tasks if task.title == title), None)
        if task is None:
            self.tasks += (task := Task(title, self.stages[0]),)
        return task

    def task(self, task: Task | str) -> Task:
        """Return the plan's task with this title, or raise `BadArgument`."""
        title = task.title if isinstance(task, Task) else task
        for found in self.tasks:
            if found.title == title:
                return found
        raise BadArgument(f"The plan has no task {title!r:.80}. Add it first.")

    def move(self, task: Task | str, stage: str) -> Task:
        """Move a task to a stage, or raise `IllegalMove`. A move to its present stage does nothing."""
        task, stage = self.task(task), self._checked_stage(stage)
        every_move = (*itertools.pairwise(self.stages), *self.moves)
        allowed = [to for source, to in every_move if source == task.stage]
        if stage != task.stage and stage not in allowed:
            others = f"only to {' or '.join(map(repr, allowed))}" if allowed else "no further"
            raise IllegalMove(
                f"The task {task.title!r:.80} cannot move from {task.stage!r} to {stage!r}. It can go "
                f"{others}. Declare other moves with Plan(moves=)."
            )
        _change(task, stage=stage)
        return task

    def advance(self, task: Task | str) -> Task:
        """Move a task to the next stage."""
        task = self.task(task)
        if task.stage == self.stages[-1]:
            raise IllegalMove(f"The task {task.title!r:.80} is at {task.stage!r}, the last stage, already.")
        return self.move(task, self.stages[self.stages.index(task.stage) + 1])

    @property
    def done(self) -> list[Task]:
        return [task for task in self.tasks if task.stage == self.stages[-1]]

    @property
    def open(self) -> list[Task]:
        return [task for task in self.tasks if task.stage != self.stages[-1]]

    def decide(self, what: str, why: str) -> Decision:
        """Record a decision and its reason, unless it repeats the latest one."""
        decision = Decision(_text(what, "A decision"), _text(why, "A decision's reason"))
        if self.decisions[-1:] != (decision,):
            self.decisions += (decision,)
        return decision

    def propose(self, title: str, change: Any = None) -> Proposal:
        """Ask for a review of a copy of `change`. If it has had one under this title, that stands.

        Another change needs a review of its own, and supersedes one of this title that is pending.
        """
        title = _text(title, "A proposal's title")
        change = dump_value(change, "The proposed change").unwrap()
        namesakes = [one for one in self.proposals if one.title == title]
        digest = namesakes and fingerprint(change, {})
        proposal = next((one for one in namesakes if fingerprint(one.change, {}) == digest), None)
        if proposal is None:
            self.proposals += (proposal := Proposal(len(self.proposals) + 1, title, change),)
        for one in namesakes:
            if one.status in ("pending", "superseded"):
                _change(one, status="pending" if one is proposal else "superseded")
        return proposal

    def proposal(self, proposal: Proposal | int | str) -> Proposal:
        """Return a proposal by its number or title. A title gives the pending one, or else the latest."""
        key = proposal.number if isinstance(proposal, Proposal) else proposal
        title = proposal.title if isinstance(proposal, Proposal) else None
        for one in (*self.pending, *reversed(self.proposals)):
            if key in (one.number, one.title) and title in (None, one.title) and not isinstance(key, bool):
                return one
        raise BadArgument(f"The plan has no proposal {title or key!r:.80}. Propose it first.")

    def accept(
        self, proposal: Proposal | int | str, *, by: str | None = None, reason: str | None = None
    ) -> Proposal:
        """Accept a pending proposal. Raise `IllegalMove` if it was rejected or superseded."""
        return self._review(self.proposal(proposal), "accepted", by, reason)

    def reject(
        self, proposal: Proposal | int | str, *, by: str | None = None, reason: str | None = None
    ) -> Proposal:
        """Reject a pending proposal. Raise `IllegalMove` if it was accepted or superseded."""
        return self._review(self.proposal(proposal), "rejected", by, reason)

    @property
    def pending(self) -> list[Proposal]:
        return [one for one in self.proposals if one.status == "pending"]

    @property
    def accepted(self) -> list[Proposal]:
        return [one for one in self.proposals if one.status == "accepted"]

    def _review(self, proposal: Proposal, status: Review, by: str | None, reason: str | None) -> Proposal:
        """Record the first answer to a proposal. Repeating that answer does nothing."""
        if not (isinstance(by, str | None) and isinstance(reason, str | None)):
            raise BadArgument("by= and reason= must be strings or None.")
        if proposal.status == "pending":
            _change(proposal, status=status, by=by, reason=reason)
        elif proposal.status != status:
            raise IllegalMove(
                f"Proposal {proposal.number} ({proposal.title!r:.80}) is {proposal.status}, so it cannot be "
                f"{status}. Propose another change, or this one under another title."
            )
        return proposal

    def _checked_stage(self, stage: str) -> str:
        if not isinstance(stage, str) or stage not in self.stages:
            raise IllegalMove(f"The plan has no stage {stage!r:.80}. It has: {', '.join(self.stages)}.")
        return self.stages[self.stages.index(stage)]

    def _checked_move(self, move: tuple[str, str]) -> tuple[str, str]:
        if not isinstance(move, tuple | list) or len(move) != 2:
            raise BadArgument(f"Each of moves= must be a pair of stages, from and to, not {move!r:.80}.")
        return self._checked_stage(move[0]), self._checked_stage(move[1])

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, Plan) else NotImplemented

    def __repr__(self) -> str:
        return f"<Plan with {len(self.done):,} of {len(self.tasks):,} tasks done>"


def _change(frozen: Task | Proposal, **fields: object) -> None:
    """Change a frozen task or proposal in place, so that whoever holds it sees the change."""
    vars(frozen).update(fields)


def _text(text: str, what: str) -> str:
    if not (isinstance(text, str) and text.strip()):
        raise BadArgument(f"{what} must be a string that is not empty, not {text!r:.80}.")
    return str.__str__(text)  # The value of a str enum, as a plain string.


def _several(values: Iterable[Any], what: str) -> Iterable[Any]:
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise BadArgument(f"{what} must be a list, not a {type(values).__name__}.")
    return values
