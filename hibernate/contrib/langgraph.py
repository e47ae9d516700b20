"""LangGraph on hibernate: a checkpoint saver, and a way to run a graph in an agent. See docs/langgraph.md."""

# ruff: noqa: E402
from hibernate.contrib._extras import require

require("langgraph")

import asyncio
import functools
import itertools
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.prebuilt import ToolRuntime
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.types import Command

from hibernate.contrib._checkpoints import Thread
from hibernate.contrib._lending import Lent, lending
from hibernate.contrib._logs import withhold_errors
from hibernate.contrib._saver import RUN_KEY, HibernateSaver
from hibernate.contrib._steps import treat_as_definitions
from hibernate.errors import BadArgument, WrongState
from hibernate.runtime.boundaries import receive
from hibernate.runtime.branches import framework_modules
from hibernate.runtime.parts import begin_run, in_parts, journal_for, remembered
from hibernate.runtime.task_paths import Part

__all__ = ["HibernateSaver", "run_graph"]

framework_modules += ["langgraph.", __name__, "hibernate.contrib._saver"]
treat_as_definitions(Pregel)
withhold_errors("langgraph")

T = TypeVar("T")

_EDITS = ("update", "fork")  # The sources of the checkpoints that `update_state` makes.


async def run_graph(
    graph: Pregel[Any, Any, Any, Any],
    input: Any,
    config: RunnableConfig | None = None,
    *,
    on_interrupt: Callable[[Any], Awaitable[Any]] = lambda question: receive("resume"),
    context: Any = None,
) -> Any:
    """In an agent: run the graph to its end, through crashes and interrupts, and give its output.

    The thread is the agent's id, unless `config` names one. `on_interrupt` is given each interrupt's
    value and gives its answer; by default the agent hibernates until a signal called "resume".
    """
    journal, saver = journal_for("run_graph"), graph.checkpointer
    if not isinstance(saver, HibernateSaver):
        raise BadArgument("run_graph() needs a graph compiled with checkpointer=HibernateSaver().")
    for one in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
        # Going on after a crash would pass one as if a person had said yes.
        if getattr(one, "interrupt_before_nodes", None) or getattr(one, "interrupt_after_nodes", None):
            raise BadArgument(
                "run_graph() cannot stop at interrupt_before= or interrupt_after=. Use interrupt()."
            )
    given = dict((config or {}).get("configurable", {}))
    key, agent_id = await begin_run(given.get("thread_id"))
    id, start_at = given.setdefault("thread_id", agent_id), given.pop("checkpoint_id", None)
    metadata = {**(config or {}).get("metadata", {}), RUN_KEY: key}

    async def read(look: Callable[[Thread], T]) -> T:
        return await asyncio.to_thread(lambda: saver._book(id).read(look))

    def find_place(thread: Thread, left_at: str | None) -> tuple[bool, set[str]]:
        """Whether the thread has this run's input, and the interrupts that have had their answers."""
        roots = thread.checkpoints.get("", {}).values()
        own = {saved.id for saved in roots if f"{RUN_KEY} {key}" in saved.runs}
        if (newest := max([*own, left_at or ""])) and (
            not roots
            or any(one.id > newest and saver._load(one.metadata).get("source") not in _EDITS for one in roots)
        ):
            raise WrongState(
                "This run's thread is gone, or another run has used it meanwhile, so this one cannot go on. "
                "Give each agent a thread of its own."
            )
        return bool(newest), set(thread.answered)

    def is_lost(thread: Thread, part: str) -> bool:
        """A task's id comes from its checkpoint's, so it changes if that was never saved."""
        run, *checkpoints = part.split("/")[:-1] or [""]
        if run != key:
            return False
        root, own = checkpoints
        is_saved = any(own in space for space in list(thread.checkpoints.values()))
        return not (is_saved or (thread.find("", root) and thread.latest[""] != root))

    async def go_on(answers: dict[str, Any], left_at: str | None) -> tuple[Any, str | None]:
        """Gives the output, and the checkpoint that it stopped at."""
        thread, (has_begun, answered) = await read(lambda one: (one, find_place(one, left_at)))
        journal.insist_on(functools.partial(is_lost, thread))
        own: RunnableConfig = {**(config or {}), "configurable": given, "metadata": metadata}
        if has_begun:
            # LangGraph would take an answer that was used before a crash for the task's next one.
            unused = {name: answer for name, answer in answers.items() if name not in answered}
            next_input: Any = Command(resume=unused) if unused else None
        else:
            next_input = input
            own["configurable"] = given | ({"checkpoint_id": start_at} if start_at else {})
        with in_parts(functools.partial(_task, key)), lending(_lent):
            output = await graph.ainvoke(next_input, own, context=context, durability="sync")
        return output, await read(lambda one: one.latest.get(""))

    answers, left_at = dict[str, Any](), None
    for turn in itertools.count():
        output, left_at = await remembered(f"{key}-{turn}", functools.partial(go_on, answers, left_at))
        if not (isinstance(output, dict) and output.get(INTERRUPT)):
            break
        questions = {one.id: one.value for one in output[INTERRUPT]}
        answers = {name: await on_interrupt(question) for name, question in questions.items()}
    return output


def _lent(argument: object) -> Lent | None:
    settings = argument.get("configurable") if isinstance(argument, dict) else None
    is_config = isinstance(settings, dict) and "__pregel_task_id" in settings
    return Lent() if is_config or isinstance(argument, Runtime | ToolRuntime) else None


def _task(key: str) -> Part | None:
    """The graph's task that this is called in."""
    whole = var_child_runnable_config.get() or {}
    if "__pregel_task_id" not in (config := whole.get("configurable", {})):
        return None
    nodes = [space.partition(":")[0] for space in config.get("checkpoint_ns", "").split("|")]
    checkpoints = list(config["checkpoint_map"].values())
    return Part(
        f"{key}/{checkpoints[0]}/{checkpoints[-1]}/{config['__pregel_task_id']}",
        config["__pregel_scratchpad"],
        f"{nodes} {whole.get('metadata', {}).get('langgraph_path')}",
    )
