"""Keep track of the `run_graph` that is under way, and of the graph's task that code is running in."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from hibernate.contrib._extras import private
from hibernate.contrib._skipped_work import SkippedWork
from hibernate.model.manifest import Effect
from hibernate.runtime.state.journal_scopes import Series
from hibernate.tasks.paths import Part

SCRATCHPAD, TASK_ID = "__pregel_scratchpad", "__pregel_task_id"

Scratchpad: Any = private(
    "langgraph._internal._scratchpad",
    "PregelScratchpad",
    *("step", "stop", "call_counter", "interrupt_counter", "get_null_resume", "resume", "subgraph_counter"),
)


@dataclasses.dataclass
class GraphRun:
    """The state of one `run_graph` in this wake."""

    key: str
    effects: Mapping[str, Effect]
    is_own_graph: bool  # The agent built it, so its functions may close over the agent's variables.
    answers: dict[str, Any] = dataclasses.field(default_factory=dict)  # All so far, by the interrupt's id.
    times_answered: Counter[str] = dataclasses.field(default_factory=Counter)
    # The checkpoint that format 1 left it at. The tasks that begin there make their calls as they did then.
    old_checkpoint: str | None = None
    loop: asyncio.AbstractEventLoop = dataclasses.field(default_factory=asyncio.get_running_loop)
    skipped: SkippedWork | None = None
    usage: Series | None = None  # The models' usage so far, if a callback counts it.
    replayed: dict[int, object] = dataclasses.field(default_factory=dict)  # Models' answers, by their id().
    _counts: dict[int, tuple[object, Counter[str]]] = dataclasses.field(default_factory=dict)
    _calls: dict[int, "ConcurrentCalls"] = dataclasses.field(default_factory=dict)

    def occurrence(self, what: str) -> int:
        """Count `what` within this attempt of the task, or of the tool call in it."""
        scratchpad = configurable()[SCRATCHPAD]
        _, counts = self._counts.setdefault(id(scratchpad), (scratchpad, Counter()))
        counts[what] += 1
        return counts[what]

    def concurrent_calls(self) -> "ConcurrentCalls":
        """Return the tool calls that the current attempt of the task has under way."""
        scratchpad = configurable()[SCRATCHPAD]
        return self._calls.setdefault(id(scratchpad), ConcurrentCalls(scratchpad))

    def end_turn(self) -> None:
        for collection in (self._counts, self._calls, self.replayed):
            collection.clear()


@dataclasses.dataclass
class ConcurrentCalls:
    """The tool calls that one attempt of a task has under way."""

    scratchpad: object
    count: int = 0
    ended: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    interrupts: dict[int, list[Any]] = dataclasses.field(default_factory=dict)  # By the call's number.
    begun: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class CallsScratchpad(Scratchpad):  # type: ignore[misc]
    """A tool call's own scratchpad.

    It counts interrupts and subgraphs apart, since a wake may skip the call.
    """

    of_task: object


current_run: ContextVar[GraphRun | None] = ContextVar("hibernate_graph_run", default=None)


def configurable() -> dict[str, Any]:
    return (var_child_runnable_config.get() or {}).get("configurable", {})


def run_of_task() -> GraphRun | None:
    """Return the current run, or None outside a graph's task and in a task that format 1 began."""
    run, config = current_run.get(), configurable()
    if run is None or TASK_ID not in config:
        return None
    return None if next(iter(config["checkpoint_map"].values())) == run.old_checkpoint else run


def node_names(config: Mapping[str, Any]) -> list[str]:
    """Return the nodes that lead to the current task, outermost first, from its `configurable`."""
    return [space.partition(":")[0] for space in config.get("checkpoint_ns", "").split("|")]


def task_part(key: str) -> Part | None:
    """Return the journal's part for the graph's task that this is called in, if any."""
    whole = var_child_runnable_config.get() or {}
    if TASK_ID not in (config := whole.get("configurable", {})):
        return None
    checkpoints = list(config["checkpoint_map"].values())
    return Part(
        f"{key}/{checkpoints[0]}/{checkpoints[-1]}/{config[TASK_ID]}",
        getattr(config[SCRATCHPAD], "of_task", config[SCRATCHPAD]),
        f"{node_names(config)} {whole.get('metadata', {}).get('langgraph_path')}",
    )
