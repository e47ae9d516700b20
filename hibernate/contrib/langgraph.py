"""This adapter saves LangGraph checkpoints and runs graphs in agents. See docs/how-to/langgraph.md."""

# ruff: noqa: E402
from hibernate.contrib._extras import require

require("langgraph")

import asyncio
import contextlib
import functools
import itertools
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.constants import START
from langgraph.prebuilt import ToolRuntime
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.types import Command

from hibernate.contrib._error_logging import withhold_errors
from hibernate.contrib._extras import private
from hibernate.contrib._inputs import parts_of_definitions
from hibernate.contrib._langgraph import interrupts, models, nodes, tools, traces
from hibernate.contrib._langgraph.answers import ask_in_turn, receive_answers
from hibernate.contrib._langgraph.checkpoints import Thread
from hibernate.contrib._langgraph.run import TASK_ID, GraphRun, current_run, task_part
from hibernate.contrib._langgraph.saver import RUN_KEY, HibernateSaver
from hibernate.contrib._langgraph.serializer import made_exact
from hibernate.contrib._lending import Lent, lending
from hibernate.contrib._own_functions import (
    closed_over,
    functions_in,
    is_agents_own,
    note_those_made_in_agents,
)
from hibernate.contrib._runs import run_key
from hibernate.contrib._saved_runs import begin, check_format_1_inputs, saving_the_stack
from hibernate.contrib._skipped_work import SkippedWork
from hibernate.contrib._steps import check_effects, treat_as_definitions
from hibernate.errors import BadArgument, WrongState
from hibernate.model.documents import FORMAT
from hibernate.model.manifest import Effect
from hibernate.runtime.state.journal import current_journal
from hibernate.runtime.state.journal_scopes import in_parts, is_remembered, journal_for, recall, remember
from hibernate.tasks.paths import Part
from hibernate.tasks.tracker import framework_modules

__all__ = ["HibernateSaver", "run_graph", "run_key"]

framework_modules += ["langgraph.", __name__, "hibernate.contrib._langgraph.saver"]
treat_as_definitions(Pregel)
note_those_made_in_agents(Pregel)
withhold_errors("langgraph")
parts_of_definitions[Pregel] = lambda graph: {
    "name": graph.name,
    "closures": closed_over(_functions_of(graph)),
}
for _module in (models, nodes, interrupts, tools, traces):
    _module.install()

T = TypeVar("T")

_coerce_context = private("langgraph.pregel.main", "_coerce_context", "context_schema", "context")

_EDITS = ("update", "fork")  # The sources of the checkpoints that `update_state` makes.
_FORMAT_KEY = "hibernate_format"  # In the metadata of a run's checkpoints. Format 1 has none.


@saving_the_stack
async def run_graph(
    graph: Pregel[Any, Any, Any, Any],
    input: Any,
    config: RunnableConfig | None = None,
    *,
    on_interrupt: Callable[[Any], Awaitable[Any]] | None = None,
    context: Any = None,
    effects: Mapping[str, Effect] | None = None,
) -> Any:
    """Run a graph in an agent to its end, through crashes and interrupts, and return its output.

    The thread is the agent's id, unless `config` names one. At an interrupt the agent hibernates until a
    signal called "resume" answers it, unless `on_interrupt` does: that is given each interrupt's value.
    A tool that is not a `@hibernate.tool` has the effect "once", unless `effects` gives its name another.
    """
    journal_for("run_graph")
    saver, effects = _saver_of(graph), check_effects(effects)
    given = dict((config or {}).get("configurable", {}))
    context = _coerce_context(graph.context_schema, context)  # Or each turn would get a new one.
    own = {name: value for name, value in given.items() if not name.startswith("__")}
    inputs = {"graph": graph, "input": input, "configurable": own, "context": context}
    key, agent_id, is_format_1 = await begin("graph", given.get("thread_id"), inputs)
    given.setdefault("thread_id", agent_id)
    run = GraphRun(key, effects, is_agents_own(graph))
    await models.count_earlier_usage(run, (config or {}).get("callbacks"))
    turns = _Turns(run, graph, saver, input, {**(config or {}), "configurable": given}, context)
    if is_format_1:
        await turns.check_input()
    for number, message in enumerate(() if is_format_1 else _messages_in(input)):
        # `add_messages` would give it a random one, in place, and a wake would not.
        message.id = message.id or str(uuid.uuid5(uuid.UUID(key), str(number)))
    answers, left_at = dict[str, Any](), None
    for number in itertools.count():
        output, left_at = await turns.take(f"{key}-{number}", answers, left_at)
        if not (isinstance(output, dict) and output.get(INTERRUPT)):
            break
        questions = {one.id: one.value for one in output[INTERRUPT]}
        answers = await (ask_in_turn(questions, on_interrupt) if on_interrupt else receive_answers(questions))
        run.answers |= answers
        run.times_answered.update(answers.keys())
    return output


def _saver_of(graph: Pregel[Any, Any, Any, Any]) -> HibernateSaver:
    """Return the graph's saver, after checking that the graph can run in an agent."""
    if not isinstance(saver := getattr(graph, "checkpointer", None), HibernateSaver):
        raise BadArgument("run_graph() needs a graph compiled with checkpointer=HibernateSaver().")
    for one in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
        # Only this cache, since bytes that nothing authenticates must never be unpickled.
        if type(cache := getattr(one, "cache", None)) is InMemoryCache:
            cache.serde = made_exact(cache.serde)
        # Going on after a crash would pass one as if a person had said yes.
        if getattr(one, "interrupt_before_nodes", None) or getattr(one, "interrupt_after_nodes", None):
            raise BadArgument(
                "run_graph() cannot stop at interrupt_before= or interrupt_after=. Use interrupt()."
            )
    return saver


class _Turns:
    """Runs a graph in turns.

    A turn takes it from its input, or from answers, to its next interrupts or end.
    """

    def __init__(
        self,
        run: GraphRun,
        graph: Pregel[Any, Any, Any, Any],
        saver: HibernateSaver,
        input: Any,
        config: RunnableConfig,
        context: Any,
    ) -> None:
        self._run, self._graph, self._saver, self._input, self._context = run, graph, saver, input, context
        self._given = config["configurable"]
        self._thread_id = self._given["thread_id"]
        self._start_at = self._given.pop("checkpoint_id", None)
        metadata = {**config.get("metadata", {}), RUN_KEY: run.key, _FORMAT_KEY: FORMAT}
        self._config = {**config, "metadata": metadata}
        self._functions = _functions_of(graph)

    async def check_input(self) -> None:
        """Check the input against that of a run from format 1, which kept it only in the thread."""
        key, config = self._run.key, cast(RunnableConfig, {"configurable": {"thread_id": self._thread_id}})
        own = [one async for one in self._saver.alist(config, filter={RUN_KEY: key})]
        if self._input is None or isinstance(self._input, Command) or not (own or is_remembered(f"{key}-0")):
            return
        roots = (one for one in own if not one.config["configurable"]["checkpoint_ns"])
        first = next((one for one in roots if one.metadata.get("source") == "input"), None)
        saved = first.checkpoint["channel_values"].get(START) if first else None
        old, new = _as_saved(saved, saved), _as_saved(self._input, saved)
        await check_format_1_inputs("graph", key, first and {"input": old}, {"input": new})

    async def take(self, name: str, answers: dict[str, Any], left_at: str | None) -> tuple[Any, str | None]:
        """Take one turn, or recall it. Return the output, and the checkpoint that it stopped at."""
        skipped = self._run.skipped = SkippedWork(
            self._run.key, f"{name}-changes", self._context, self._functions
        )
        if is_remembered(name):
            await skipped.restore(lambda task: True)
            return cast(tuple[Any, str | None], await recall(name))
        thread, (has_begun, answered) = await self._read(lambda one: (one, self._find_place(one, left_at)))
        current_journal.get().insist_on(functools.partial(self._is_lost, thread))
        await skipped.restore(lambda task: task.is_finished_in(thread))
        config = nodes.OwnConfig(self._config)
        if has_begun:
            # LangGraph would take an answer that was used before a crash for the task's next one.
            unused = {id: answer for id, answer in answers.items() if id not in answered}
            next_input: Any = Command(resume=unused) if unused else None
        else:
            next_input = self._input
            config["configurable"] = self._given | (
                {"checkpoint_id": self._start_at} if self._start_at else {}
            )
        output = await self._invoke(next_input, cast(RunnableConfig, config))
        if isinstance(output, dict) and len(output.get(INTERRUPT) or ()) > 1:
            # The output has them in the order in which their tasks happened to get there.
            state = await self._graph.aget_state({"configurable": self._given})
            ranks = {one.id: rank for rank, one in enumerate(state.interrupts)}
            output[INTERRUPT] = sorted(output[INTERRUPT], key=lambda one: ranks.get(one.id, len(ranks)))
        result = output, await self._read(lambda one: one.latest.get(""))
        await remember(name, result)
        return result

    async def _invoke(self, input: Any, config: RunnableConfig) -> Any:
        outer, run = current_run.get(), self._run
        current_run.set(run)
        interrupts.answers_of_turn.set(dict(run.answers))
        try:
            with in_parts(self._find_part), lending(_lent):
                return await self._graph.ainvoke(input, config, context=self._context, durability="sync")
        finally:
            current_run.set(outer)
            run.end_turn()

    def _find_part(self) -> Part | None:
        nodes.note_caller()
        return task_part(self._run.key)

    async def _read(self, look: Callable[[Thread], T]) -> T:
        return await asyncio.to_thread(lambda: self._saver._log(self._thread_id).read(look))

    def _find_place(self, thread: Thread, left_at: str | None) -> tuple[bool, set[str]]:
        """Return whether the thread has this run's input, and the interrupts that have had their answers."""
        roots, load = thread.checkpoints.get("", {}), self._saver._load
        own = {id for id, saved in roots.items() if f"{RUN_KEY} {self._run.key}" in saved.runs}
        if (newest := max([*own, left_at or ""])) and (
            not roots
            or any(
                id > newest and load(one.metadata).get("source") not in _EDITS for id, one in roots.items()
            )
        ):
            raise WrongState(
                "This run's thread is gone, or another run has used it meanwhile, so this one cannot go on. "
                "Give each agent a thread of its own."
            )
        if newest in own and _FORMAT_KEY not in load(roots[newest].metadata):
            self._run.old_checkpoint = newest
        return bool(newest), set(thread.answered)

    def _is_lost(self, thread: Thread, part: str) -> bool:
        """Tell whether a part of the journal is from a task whose checkpoint was never saved.

        A task's id comes from its checkpoint's, so such a task will not come back under the same id.
        """
        run, *checkpoints = part.split("/")[:-1] or [""]
        if run != self._run.key:
            return False
        root, own = checkpoints
        is_saved = any(own in space for space in list(thread.checkpoints.values()))
        return not (is_saved or (thread.find("", root) and thread.latest[""] != root))


def _functions_of(graph: Pregel[Any, Any, Any, Any]) -> list[object]:
    return functions_in(graph, "langgraph.", "langchain") if is_agents_own(graph) else []


def _messages_in(value: object) -> Iterator[BaseMessage]:
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _messages_in(item)


def _as_saved(value: Any, saved: Any) -> Any:
    """Return an input in the form of `saved`, without messages' ids, so that the two can be compared.

    LangGraph saves a text, a pair or a dict as the message that it stands for, and gives that an id.
    """
    if isinstance(saved, BaseMessage):
        with contextlib.suppress(ValueError, NotImplementedError):
            return convert_to_messages([value])[0].model_copy(update={"id": None})
    if isinstance(value, dict) and isinstance(saved, dict):
        return {name: _as_saved(item, saved.get(name)) for name, item in value.items()}
    if isinstance(value, list | tuple) and isinstance(saved, list | tuple):
        return list(map(_as_saved, value, itertools.chain(saved, itertools.repeat(None))))
    return value


def _lent(argument: object) -> Lent | None:
    if isinstance(argument, Runtime | ToolRuntime):
        return Lent(argument.context)
    settings = argument.get("configurable") if isinstance(argument, dict) else None
    return Lent() if isinstance(settings, dict) and TASK_ID in settings else None
