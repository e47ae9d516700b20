"""Keep track of the `run_turn` that is under way, and of the journal's part that code in it belongs to."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

from hibernate.contrib._skipped_work import SkippedWork
from hibernate.contrib._steps import in_agent
from hibernate.model.manifest import Effect
from hibernate.tasks.paths import Part

RUN_KEY = "hibernate_run"  # In the custom metadata of the events that one `run_turn` makes.


@dataclass
class Turn:
    """The state of one `run_turn` in this wake."""

    key: str
    effects: Mapping[str, Effect]
    is_own_runner: bool  # The agent built it, so its functions may close over the agent's variables.
    skipped: SkippedWork
    is_format_1: bool = False  # It goes on making its calls as it did then.
    model_calls: int = 0  # Those that have ended, for `max_llm_calls`.
    requests: Counter[object] = field(default_factory=Counter)  # Of the models in an `AgentTool`.


current_turn: ContextVar[Turn | None] = ContextVar("hibernate_adk_turn", default=None)
current_part: ContextVar[Part | None] = ContextVar("hibernate_adk_part", default=None)
_task: ContextVar[tuple[str, str] | None] = ContextVar("hibernate_adk_task", default=None)


def turn_in_agent() -> Turn | None:
    """Return the current turn, or None outside an agent's own code and in a turn that format 1 began."""
    turn = current_turn.get()
    return turn if turn and in_agent() and not turn.is_format_1 else None


def part_name(run: object, place: object, kind: str = "") -> str:
    return f"{run}/{kind}{hashlib.sha256(ascii(place).encode()).hexdigest()[:24]}"


@contextlib.asynccontextmanager
async def skippable(kind: str, name: str) -> AsyncIterator[None]:
    """Save what a node or a call in this block changes, since ADK skips it once it has saved the result."""
    if (turn := turn_in_agent()) is None:
        yield
        return
    if parent := _task.get():
        await turn.skipped.save_changes()
    _task.set((kind, name))
    try:
        with turn.skipped.running((kind, name), parent):
            yield
    finally:
        _task.set(parent)
    await turn.skipped.save_changes()
