"""Watch each of a graph's tasks begin and end, and refuse a graph that an agent invokes directly."""

import asyncio
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel, _runner

from hibernate.contrib import _steps as steps
from hibernate.contrib._extras import private
from hibernate.contrib._langgraph.checkpoints import Thread
from hibernate.contrib._langgraph.run import TASK_ID, current_run
from hibernate.contrib._langgraph.saver import HibernateSaver
from hibernate.errors import BadArgument
from hibernate.runtime.state.journal import current_journal
from hibernate.tasks.tracker import framework_modules

framework_modules += [__name__]

_run_task = private(_runner, "arun_with_retry", "task", "retry_policy", "stream", "configurable")
_ensure_config = private("langgraph._internal._config", "ensure_config", "configs")


class OwnConfig(dict[str, Any]):
    """The config of an invocation that `run_graph` makes."""


class GraphTask(NamedTuple):
    """What identifies one of a graph's tasks."""

    namespace: str
    checkpoint: str
    id: str

    def is_finished_in(self, thread: Thread) -> bool:
        """Tell whether the thread has this task's result, or a later checkpoint.

        A step's checkpoint may overtake its tasks' writes. Errors and interrupts have negative numbers.
        """
        writes = thread.writes.get((self.namespace, self.checkpoint), {})
        is_passed = thread.latest.get(self.namespace, "") > self.checkpoint
        return is_passed or any(task == self.id and number >= 0 for task, number in writes)


_parent: ContextVar[GraphTask | None] = ContextVar("hibernate_graph_task", default=None)
_callers: ContextVar[set[asyncio.Task[Any]] | None] = ContextVar("hibernate_graph_callers", default=None)


def note_caller() -> None:
    """Remember that this task of a node has come to a boundary, or has started another."""
    callers, loop = _callers.get(), asyncio._get_running_loop()
    if callers is not None and loop and steps.in_agent() and (task := asyncio.current_task()):
        callers.add(task)


async def _run_watched_task(task: Any, *args: Any, **kwargs: Any) -> Any:
    """Run one of a graph's tasks, and save what it changed before LangGraph saves its result."""
    run = current_run.get() if steps.in_agent() else None
    if run is None or run.skipped is None:
        return await _run_task(task, *args, **kwargs)
    namespace, checkpoint = list(task.config["configurable"]["checkpoint_map"].items())[-1]
    own, parent, skipped = GraphTask(namespace, checkpoint, task.id), _parent.get(), run.skipped
    if parent:
        await skipped.save_changes()
    _parent.set(own)
    outer_callers = _callers.get()
    _callers.set(callers := set[asyncio.Task[Any]]())
    try:
        with skipped.running(own, parent):
            result = await _run_task(task, *args, **kwargs)
    except GraphBubbleUp:
        # `gather` leaves them running, and the node's next attempt would make their calls a second time.
        callers.discard(cast(asyncio.Task[Any], asyncio.current_task()))
        while calling := [one for one in callers if not one.done()]:
            await asyncio.wait(calling)
        await skipped.save_changes()
        raise
    finally:
        _parent.set(parent)
        _callers.set(outer_callers)
    await skipped.save_changes()
    current_journal.get().is_repeating = False  # No earlier wake finished this task.
    return result


def _only_through_run_graph(stream: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stream)
    def checked(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        if steps.in_agent() and isinstance(self.checkpointer, HibernateSaver):
            is_subgraph = TASK_ID in _ensure_config(self.config, config)["configurable"]
            if not (is_subgraph or isinstance(config, OwnConfig)):
                raise BadArgument(
                    "An agent cannot invoke or stream a graph on HibernateSaver itself, since a wake would "
                    "send the input again. Write `await run_graph(graph, input, config)`."
                )
        return stream(self, input, config, **kwargs)

    return checked


def install() -> None:
    _runner.arun_with_retry = _run_watched_task  # type: ignore[attr-defined]
    for name in ("astream", "stream"):
        setattr(Pregel, name, _only_through_run_graph(getattr(Pregel, name)))
