"""What only LangGraph has is the same in memory, hibernated at every boundary, and killed at each."""

import asyncio
import contextlib
import dataclasses
import operator
import warnings
from typing import Annotated, TypedDict
from unittest.mock import MagicMock

import httpx
import pytest

import hibernate
from hibernate.snapshot import sentinels
from support.leaving import WAYS, leave_at_every_boundary
from support.shop import LEDGER, crash_at, empty_ledger, log, pending, refund, send  # noqa: F401

pytest.importorskip("langgraph")

from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.tools import StructuredTool, ToolException, tool
from langchain_core.tracers import LangChainTracer
from langgraph.cache.memory import InMemoryCache
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import CachePolicy, RetryPolicy, interrupt
from pydantic import TypeAdapter

from hibernate.contrib.langgraph import HibernateSaver, run_graph
from support import scripted_langgraph as fw

GRAPH, OPTIONS = None, {}
WARNING = "may have taken effect"
# A kill at one call's boundary cuts off the calls beside it, and those stop for a person.
UNLESS_KILLED = pytest.mark.parametrize("start", WAYS[:2], indirect=True)


class State(TypedDict):
    done: Annotated[list, operator.add]


@pytest.fixture(params=WAYS)
def start(request, hibernate_env, monkeypatch):
    leave_at_every_boundary(monkeypatch, request.param)

    def start(graph=None, agent=None, **options):
        global GRAPH, OPTIONS
        GRAPH, OPTIONS = graph, options
        sentinels._indexes.clear()  # It takes a module's globals to be made at import.
        case = hibernate_env.client.start(agent or (chat if isinstance(graph, fw.Built) else main), id="case")
        hibernate_env.run_until_idle()
        return case

    return start


@pytest.fixture
def answer(hibernate_env):
    def answer(case, *values, name="resume"):
        for value in values:
            case.signal(name, value)
        hibernate_env.run_until_idle()

    return answer


@hibernate.agent
async def main():
    return (await run_graph(GRAPH, {"done": []}, **OPTIONS))["done"]


@hibernate.agent
async def chat():
    return fw.output(await fw.run(GRAPH, "Help."))


def side_by_side(*nodes):
    builder = StateGraph(State)
    for node in nodes:
        builder.add_node(node).add_edge(START, node.__name__)
    return builder.compile(checkpointer=HibernateSaver())


def in_line(*nodes, checkpointer=HibernateSaver):
    builder = StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return builder.compile(checkpointer=checkpointer())


def ids(case):
    return {one.value: one.id for one in case.status().interrupts}


def calls():
    return [line for line in LEDGER if not line.startswith("model")]


async def a_small(state):
    for _ in range(50):  # It gets to its interrupt last.
        await asyncio.sleep(0)
    return {"done": [await refund(5) if interrupt("5?") else "not 5"]}


async def b_large(state):
    return {"done": [await refund(9000) if interrupt("9000?") else "not 9000"]}


def test_of_several_interrupts_each_takes_only_the_answer_with_its_id(start, answer):
    case = start(side_by_side(a_small, b_large))
    asked = ids(case)
    assert list(asked) == ["5?", "9000?"]
    for wrong, why in [
        (True, "several interrupts were open"),
        ({"0" * 32: True}, "no open interrupt has the id 000"),
        ({asked["5?"]: True, "9000?": False}, "only some of its keys"),
    ]:
        answer(case, wrong)
        assert why in case.status().reason and ids(case) == asked and LEDGER == []
    answer(case, {asked["5?"]: True}, True)  # The second was sent while both were open.
    assert list(ids(case)) == ["9000?"] and LEDGER == ["refund 5"]
    answer(case, {asked["5?"]: True})
    assert case.status().state == "hibernated" and LEDGER == ["refund 5"]
    answer(case, False)
    assert sorted(case.result()) == ["not 9000", "refunded 5"] and case.status().interrupts == []
    assert sum(entry.event == "answer_refused" for entry in case.audit()) == 5


@pytest.mark.parametrize("in_tool", [False, True], ids=["node", "tool"])
def test_interrupts_that_are_gathered_keep_their_answers_in_any_order(start, answer, in_tool):
    async def ask(cents):
        is_late = (cents == 5) == ("answered" in LEDGER)
        for _ in range(50 * is_late):
            await asyncio.sleep(0)
        return interrupt(f"{cents}?")

    async def both() -> str:
        """Ask about both."""
        return str(await asyncio.gather(ask(5), ask(9000)))

    async def node(state):
        return {"done": [await (tool(both).ainvoke({}) if in_tool else both())]}

    case = start(in_line(node))
    log("answered")
    for question in ("5?", "9000?"):
        answer(case, {ids(case)[question]: question == "5?"})
    assert case.result() == ["[True, False]"]


def test_on_interrupt_is_asked_in_the_graphs_order_and_a_refusal_keeps_its_timer(
    start, answer, hibernate_env
):
    async def ask(question):
        try:
            return await hibernate.receive("approval", timeout=100)
        except TimeoutError:
            return False

    case = start(side_by_side(a_small, b_large), on_interrupt=ask)
    (first,) = ids(case).values()
    assert list(ids(case)) == ["5?"]
    answer(case, {first: False}, name="approval")
    hibernate_env.advance(60)
    answer(case, {first: True}, name="approval")
    assert list(ids(case)) == ["9000?"]
    hibernate_env.advance(41)
    assert (case.status().state, case.result(), LEDGER) == ("completed", ["not 5", "not 9000"], [])


@UNLESS_KILLED
def test_tools_in_one_node_each_get_their_own_answers_and_act_once(start, answer):
    async def pay(cents: int) -> str:
        """Pay."""
        await refund(1)
        return await refund(cents) if interrupt(f"{cents}?") and interrupt(f"really {cents}?") else "declined"

    def mail(text: str) -> str:
        """Mail."""
        log(f"mail {interrupt('to whom?')}")
        return "mailed"

    @hibernate.tool
    async def note() -> str:
        """Note."""
        return interrupt("what?")

    asked = [("send", {"text": "hi"}), ("pay", {"cents": 9000}), ("pay", {"cents": 5})]
    case = start(fw.build([[*asked, ("mail", {"text": ""}), ("note", {})]], [send, pay, mail, note], log))
    assert list(ids(case)) == ["9000?", "5?", "to whom?", "what?"]
    for question, value in [("5?", True), ("to whom?", "kit"), ("what?", "it"), ("really 5?", True)]:
        answer(case, {ids(case)[question]: value})
    answer(case, False)
    assert case.result() == "sent | declined | refunded 5 | mailed | it"
    assert sorted(calls()) == ["mail kit", "refund 1", "refund 1", "refund 5", "send hi"]


def test_a_plain_tool_waits_for_an_approval_and_a_signal_and_repeats_no_inner_effect(start, answer):
    async def settle() -> str:
        """Settle."""
        try:
            return f"{await refund(1)}, {await refund(20_000)}, {await hibernate.receive('go')}"
        finally:
            await refund(2)

    def settle_in_thread() -> str:
        """Settle."""
        return f"{refund.call_sync(3)}, {refund.call_sync(interrupt('how much?'))}"

    case = start(fw.build([[("settle", {})], [("settle_in_thread", {})]], [settle, settle_in_thread], log))
    case.approve(pending(case).id)
    answer(case, "gone", name="go")
    answer(case, 4)
    assert case.result() == "refunded 1, refunded 20000, gone | refunded 3, refunded 4"
    assert calls() == [f"refund {cents}" for cents in (1, 20_000, 2, 3, 4)]


def test_a_plain_tool_that_would_make_other_effects_after_its_wait_stops(start, answer):
    async def settle() -> str:
        """Settle."""
        await refund(len(LEDGER))
        return interrupt("more?")

    case = start(fw.build([[("settle", {})]], [settle], log))
    answer(case, "no")
    assert case.status().reason.startswith("drifted: `settle` ran again") and calls() == ["refund 1"]
    case.resolve(pending(case).id, result="settled by hand")
    assert case.result() == "settled by hand"


@UNLESS_KILLED
def test_graphs_in_tools_keep_their_own_places(start, answer):
    async def first(state):
        return {"done": [await refund(state["done"][0])]}

    async def second(state):
        return {"done": [interrupt(state["done"][0])]}

    inner = in_line(first, second, checkpointer=lambda: None)

    async def delegate(cents: int) -> str:
        """Delegate."""
        return str((await inner.ainvoke({"done": [cents]}))["done"])

    case = start(fw.build([[("delegate", {"cents": 1}), ("delegate", {"cents": 2})]], [delegate], log))
    answer(case, {ids(case)[1]: "one"})
    answer(case, "two")
    assert case.result() == "[1, 'refunded 1', 'one'] | [2, 'refunded 2', 'two']"
    assert sorted(calls()) == ["refund 1", "refund 2"]


@tool
def mail(text: str) -> str:
    """Mail."""
    log(f"mail {text}")
    return "mailed"


def test_a_node_that_calls_tools_and_models_itself_repeats_none_after_an_interrupt(start, answer):
    model = fw.Scripted(log=log)

    async def awaiting(state):
        streamed = "".join([chunk.text async for chunk in model.astream("b")])
        done = [(await model.ainvoke("a")).text, streamed, await mail.ainvoke({"text": "1"})]
        return {"done": [*done, await mail.ainvoke({"text": "1"}), interrupt("go on?")]}

    def blocking(state):
        streamed = "".join(chunk.text for chunk in model.stream("d"))
        return {"done": [model.invoke("c").text, streamed, mail.invoke({"text": "2"}), interrupt("go on?")]}

    case = start(in_line(awaiting, blocking))
    answer(case, "yes", "yes")
    assert case.result() == ["a", "b", "mailed", "mailed", "yes", "c", "d", "mailed", "yes"]
    assert LEDGER == ["model 0", "model 0", "mail 1", "mail 1", "model 0", "model 0", "mail 2"]


@hibernate.agent
async def twice():
    first = await run_graph(GRAPH, {"done": []}, {"configurable": {"thread_id": "first"}})
    return first["done"] + (await run_graph(GRAPH, {"done": []}))["done"]


def test_a_cached_node_gives_what_it_gave_the_first_time(start):
    def node(state):
        log("node")
        return {"done": [(1, 2)]}

    builder = StateGraph(State).add_node(node, cache_policy=CachePolicy()).add_edge(START, "node")
    case = start(builder.compile(checkpointer=HibernateSaver(), cache=InMemoryCache()), twice)
    assert (case.result(), LEDGER) == ([(1, 2), (1, 2)], ["node"])


def test_a_retry_policy_gets_a_new_answer_from_the_model(start):
    async def node(state):
        await fw.Scripted(log=log).ainvoke("a")
        if len(LEDGER) < 2:
            raise ConnectionError
        return {"done": ["good"]}

    builder = StateGraph(State).add_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    case = start(builder.add_edge(START, "node").compile(checkpointer=HibernateSaver()))
    assert (case.result(), LEDGER) == (["good"], ["model 0"] * 2)


@pytest.mark.parametrize(("effect", "count"), [("once", 1), ("idempotent", 2)])
def test_a_plain_tool_that_is_cut_off_follows_its_effect(hibernate_env, effect, count):
    global GRAPH
    GRAPH = fw.build([[("mail", {"text": "hi"})]], [mail], log, effects={"mail": effect})
    sentinels._indexes.clear()
    crash_at(hibernate_env, 2, "after")  # The first begins the run.
    case = hibernate_env.client.start(chat)
    hibernate_env.run_until_idle()
    if effect == "once":
        assert case.status().reason.startswith("unknown_outcome")
        case.resolve(pending(case).id, result="mailed")
    assert (case.result(), calls()) == ("mailed", ["mail hi"] * count)


def refuses() -> str:
    """Refuse."""
    raise ToolException("no such order")


def loses() -> str:
    """Lose the reply."""
    raise ToolException("failed") from ConnectionResetError()


def misreads() -> str:
    """Act, and then fail to read the reply."""
    return TypeAdapter(int).validate_python("paid")


@pytest.mark.parametrize(("function", "has_acted"), [(refuses, False), (loses, True), (misreads, True)])
def test_an_error_that_the_tool_itself_handles_is_judged_too(start, function, has_acted):
    handling = StructuredTool.from_function(function, handle_tool_error=True)
    case = start(fw.build([[(function.__name__, {})]], [handling], log))
    assert case.result().count(WARNING) == has_acted


def test_a_wrapper_that_is_not_async_still_records_the_call(start):
    script = [[("mail", {"text": "hi"})]]
    case = start(fw.build(script, [mail], log, wrap_tool_call=lambda request, execute: execute(request)))
    assert (case.result(), calls()) == ("mailed", ["mail hi"])


@dataclasses.dataclass
class Tally:
    count: int
    client: object


@hibernate.agent
async def building():
    seen, tally = [], Tally(0, httpx.Client())

    async def first(state, runtime):
        seen.append("first")
        runtime.context.count += 1

    async def second(state):
        await refund(1)
        seen.append(interrupt("what?"))

    def third(state, runtime):
        seen.append("third")
        runtime.context.count += 10

    async def last(state):
        await hibernate.receive("go")

    async def ask(question):
        seen.append(tally.count)
        return await hibernate.receive("resume")

    await run_graph(in_line(first, second, third, last), {"done": []}, context=tally, on_interrupt=ask)
    tally.client = None
    await hibernate.receive("go")
    return seen, tally.count


def test_what_finished_nodes_changed_in_the_context_and_their_closures_is_kept(start, answer):
    case = start(agent=building)
    answer(case, "second")
    for _ in range(2):
        answer(case, None, name="go")
    assert case.result() == (["first", 1, "second", "third"], 11)


@hibernate.agent
async def racing():
    seen = []

    async def quick(state):
        seen.append("quick")

    async def slow(state):
        seen.append("slow")
        await hibernate.receive("go")

    await run_graph(side_by_side(slow, quick), {"done": []})
    return sorted(seen)


def test_changes_that_cannot_be_told_apart_are_never_made_twice(start, answer):
    case = start(agent=racing)
    if case.status().state == "hibernated":
        answer(case, None, name="go")
    assert "other tasks" in (case.status().reason or "") or case.result() == ["quick", "slow"]


@hibernate.agent
async def direct():
    config, refused = {"configurable": {"thread_id": "t"}}, 0
    for invoke in (GRAPH.ainvoke, GRAPH.invoke, lambda *given: anext(GRAPH.astream_events(*given))):
        try:
            await invoke({"done": []}, config)
        except hibernate.BadArgument:
            refused += 1
    return refused, (await GRAPH.aget_state(config)).values


def test_a_graph_that_an_agent_invokes_itself_is_refused_before_its_input_is_sent(start):
    assert start(in_line(b_large), direct).result() == (3, {})


@pytest.mark.parametrize("is_shown", [False, True])
def test_langsmith_gets_each_run_once_and_no_content_unless_asked(start, answer, monkeypatch, is_shown):
    async def node(state):
        said = await fw.Scripted(log=log).ainvoke("kit@example.com")
        return {"done": [said.text, await mail.ainvoke({"text": said.text}), await hibernate.receive("go")]}

    monkeypatch.setattr("langchain_core.tracers.langchain.get_runtime_environment", dict)
    monkeypatch.setattr("hibernate.contrib._langgraph.traces.get_env_var", lambda name: is_shown and "false")
    client = MagicMock()
    case = start(in_line(node), config={"callbacks": [LangChainTracer(client=client)]})
    answer(case, "gone", name="go")
    assert case.result() == ["kit@example.com", "mailed", "gone"]
    sent = [call.kwargs for call in client.create_run.call_args_list]
    names = [run["name"] for run in sent]
    assert len(set(names)) == len(names) and {"LangGraph", "node", "mail"} <= set(names)
    assert ("kit@example.com" in str(sent)) == is_shown and not client.update_run.called


@hibernate.agent
async def counting():
    async def research() -> str:
        """Research."""
        return (await fw.Scripted(log=log).ainvoke("Look.")).text

    built = fw.build([[("research", {})], [("refund", {"cents": 20_000})]], [research, refund], log)
    with get_usage_metadata_callback() as counter:
        await fw.run(built, "Help.")
        return counter.usage_metadata["scripted"]["total_tokens"]


def test_a_usage_callback_counts_each_model_call_once(start):
    case = start(agent=counting)
    case.approve(pending(case).id)
    assert case.result() == 4 == len(LEDGER) - 1


@UNLESS_KILLED
def test_a_call_that_is_gathered_with_an_interrupt_is_made_once(start, answer):
    async def ask():
        return interrupt("what?")

    async def node(state):
        return {"done": list(await asyncio.gather(refund(20_000), ask()))}

    case = start(in_line(node))
    answer(case, "it")
    case.approve(pending(case).id)
    assert (case.result(), LEDGER) == (["refunded 20000", "it"], ["refund 20000"])


def test_a_plain_tool_can_escalate_and_a_checkpoint_does_not_run_it_again(start):
    async def settle() -> str:
        """Settle."""
        told = await hibernate.escalate("How?")
        log("settle")
        await hibernate.checkpoint()
        return told

    case = start(fw.build([[("settle", {})]], [settle], log))
    case.resolve(pending(case).id, result="so")
    assert (case.result(), calls()) == ("so", ["settle"])


@hibernate.agent
async def sharing():
    tally = Tally(0, None)
    configs = ({"configurable": {"thread_id": id}} for id in "ab")
    await asyncio.gather(*(run_graph(GRAPH, {"done": []}, config, context=tally) for config in configs))
    return tally.count


def test_runs_that_share_a_context_never_lose_each_others_changes(start, answer):
    async def count(state, runtime):
        runtime.context.count += 1

    async def wait(state):
        await hibernate.sleep(60)

    case = start(in_line(count, wait), sharing)
    with contextlib.suppress(hibernate.ResultTimeout):
        assert case.result() == 2
    assert case.status().state == "completed" or "other tasks" in case.status().reason


@pytest.mark.parametrize("start", WAYS[::2], indirect=True)  # It cannot hibernate inside a `@task`.
def test_a_prebuilt_agent_and_an_entrypoint_call_their_tools_once(start, answer):
    class Binding(fw.Scripted):
        def bind_tools(self, tools, **options):
            return self

    def ask() -> str:
        """Ask."""
        return interrupt("what?")

    model = Binding(script=[[("mail", {"text": "hi"})], [("ask", {})]], log=log)
    with warnings.catch_warnings(action="ignore"):
        inner = create_react_agent(model, [mail, ask])

    @task
    async def delegate():
        return fw.output(await inner.ainvoke({"messages": ["Help."]}))

    @entrypoint(checkpointer=HibernateSaver())
    async def flow(input):
        return {"done": [await delegate(), await mail.ainvoke({"text": "bye"}), interrupt("more?")]}

    case = start(flow)
    answer(case, "it", "no")
    assert case.result() == ["mailed | it", "mailed", "no"]
    assert LEDGER == ["model 0", "mail hi", "model 1", "model 2", "mail bye"]
