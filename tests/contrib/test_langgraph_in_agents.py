import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

import hibernate
from hibernate.testing.harness.polling import eventually

pytest.importorskip("langgraph")

from hibernate.contrib.langgraph import HibernateSaver

ROOT = Path(__file__).parents[2]
COMMON = """
import operator, random
from typing import Annotated, TypedDict
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy, Send, interrupt
from hibernate.contrib.langgraph import HibernateSaver, run_graph

class State(TypedDict):
    done: Annotated[list, operator.add]

@hibernate.tool
def pay(what: str) -> str:
    '''Pay for something.'''
    log(f"pay {what}")
    return f"paid {what}"

def line(*nodes, checkpointer=None):
    builder = StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return builder.compile(checkpointer=checkpointer)

@hibernate.agent
async def main():
    return (await run_graph(graph, {"done": ["input"]}))["done"]
"""

CHAT = """
class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def _generate(self, messages, stop=None, run_manager=None):
        turn = sum(message.type == "ai" for message in messages)
        log(f"model {turn}")
        calls = [{"name": "pay", "args": {"what": "rent"}, "id": f"call{random.random()}"}]
        message = AIMessage("done", tool_calls=calls * (turn < 2))
        return ChatResult(generations=[ChatGeneration(message=message)])

async def think(state):
    return {"messages": [await Scripted().ainvoke(state["messages"])]}

builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([pay]))
builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
graph = builder.compile(checkpointer=SAVER)

@hibernate.agent
async def chat():
    return [message.text for message in (await run_graph(graph, {"messages": ["Pay twice."]}))["messages"]]
"""


def asleep(handle):
    return lambda: handle.status().state not in ("ready", "running")


@pytest.mark.parametrize("loses_redis", [False, True])
def test_killed_after_each_effect_a_run_finishes_with_no_effect_or_model_call_repeated(
    site, restarting, redis_server, loses_redis
):
    dying = f"""
class Dying(HibernateSaver):
    is_doomed = False

    async def aput_writes(self, config, writes, task_id, task_path=""):
        self.is_doomed |= task_path.endswith("tools") and first_time(len(logged()))
        await super().aput_writes(config, writes, task_id, task_path)

    # The checkpoint may overtake the task's writes. If it got through, the next effect could begin.
    def _add(self, id, make, lingers):
        if self.is_doomed:
            if {loses_redis}:
                self._logs._backend.redis.flushall()
            os.kill(os.getpid(), signal.SIGKILL)
        super()._add(id, make, lingers=lingers)

SAVER = Dying()
"""
    site.write(COMMON + dying + CHAT)
    handle = site.client.start("chat")
    assert restarting.until_ended(handle) == 2
    assert handle.result(0) == ["Pay twice.", "done", "paid rent", "done", "paid rent", "done"]
    assert site.ledger == ["model 0", "pay rent", "model 1", "pay rent", "model 2"]


def test_killed_after_every_write_in_turn_a_run_with_subgraphs_and_interrupts_pays_once(site, restarting):
    site.write(
        COMMON
        + """
class Dying(HibernateSaver):
    def _add(self, id, make, lingers):
        super()._add(id, make, lingers=False)
        # After each write that got further, as one that only repeats an interrupt does not.
        thread = self._log(id).read(lambda thread: thread)
        die_once(f"{len([*thread.all()])} {sum(map(len, thread.writes.values()))}")

async def ask_twice(state):
    before = await pay("deposit")
    first = interrupt("first")
    between = await pay(first)
    return {"done": [before, between, await pay(interrupt("second"))]}

async def inner_first(state):
    return {"done": [await pay("deposit")]}

inner = line(inner_first, ask_twice)

async def outer(state):
    own = await pay("outer")
    return {"done": [own, *(await inner.ainvoke({"done": []}))["done"]]}

graph = line(outer, checkpointer=Dying())
"""
    )
    handle = site.client.start("main")
    handle.signal("resume", "one")
    handle.signal("resume", "two")
    assert restarting.until_ended(handle) >= 10
    paid = ["outer", "deposit", "deposit", "one", "two"]
    assert handle.result(0) == ["input", *(f"paid {what}" for what in paid)]
    assert site.ledger == [f"pay {what}" for what in paid]


def test_a_finished_branch_is_skipped_while_its_twin_with_the_same_call_goes_on(site, restarting):
    site.write(
        COMMON
        + """
async def branch(slow):
    if slow:
        while not (await graph.aget_state({"configurable": {"thread_id": "twins"}})).tasks[0].result:
            await asyncio.sleep(0.02)
        die_once()
    log(f"branch {slow}")
    return {"done": [await pay("same")]}

builder = StateGraph(State).add_node(branch)
builder.add_conditional_edges(START, lambda state: [Send("branch", False), Send("branch", True)])
graph = builder.compile(checkpointer=HibernateSaver())
"""
    )
    handle = site.client.start("main", id="twins")
    assert restarting.until_ended(handle) == 1
    assert handle.result(0) == ["input", "paid same", "paid same"]
    assert site.ledger == ["branch False", "pay same", "branch True", "pay same"]


@pytest.mark.parametrize(
    "node",
    [
        """
async def node(state):
    await pay(str(random.random()))
    die_once()
""",
        """
async def unsaved(state):
    await pay("rent")
    die_once()

inner = line(unsaved, checkpointer=False)

async def node(state):
    await inner.ainvoke({"done": []}, durability="async")
""",
    ],
    ids=["other arguments", "a subgraph with no checkpoints"],
)
def test_a_node_that_would_not_repeat_its_call_stops_the_agent_before_a_second_effect(site, restarting, node):
    site.write(COMMON + node + "graph = line(node, checkpointer=HibernateSaver())")
    handle = site.client.start("main")
    assert restarting.until_ended(handle) == 1
    assert handle.status().reason.startswith("drifted")
    assert len(site.ledger) == 1


def test_neither_a_retry_policy_nor_a_retry_of_the_agent_repeats_an_effect(site, restarting):
    site.write(
        COMMON
        + """
@hibernate.tool(not_done_on=ValueError)
def fragile():
    if first_time("fragile"):
        raise ValueError("refused")
    return "mended"

async def node(state):
    paid = await pay("rent")
    if first_time("node"):
        raise ConnectionError
    return {"done": [paid, await fragile()]}

builder = StateGraph(State).add_node(node, retry_policy=RetryPolicy(initial_interval=0.01, jitter=False))
graph = builder.add_edge(START, "node").compile(checkpointer=HibernateSaver())
"""
    )
    handle = site.client.start("main")
    restarting.until_ended(handle)
    with pytest.raises(hibernate.AgentFailed, match="refused"):
        handle.result(0)
    handle.retry()
    assert handle.result(30) == ["input", "paid rent", "mended"]
    assert site.ledger == ["pay rent"]


def test_the_functional_api_and_two_runs_on_one_thread_outlive_a_kill(site, restarting):
    site.write(
        COMMON
        + """
@task
async def step(what):
    paid = await pay(what)
    die_once(what)
    return paid

@entrypoint(checkpointer=HibernateSaver())
async def flow(name, *, previous=None):
    await asyncio.sleep(0.3)  # LangGraph does not wait for an entrypoint's first checkpoint.
    return [*(previous or []), await step(f"{name}1"), await step(f"{name}2")]

@hibernate.agent
async def twice():
    return await run_graph(flow, "a"), await run_graph(flow, "b")
"""
    )
    handle = site.client.start("twice")
    assert restarting.until_ended(handle) == 4
    assert handle.result(0) == (["paid a1", "paid a2"], ["paid a1", "paid a2", "paid b1", "paid b2"])
    assert site.ledger == ["pay a1", "pay a2", "pay b1", "pay b2"]


def test_tools_that_take_langgraphs_own_objects_outlive_a_kill(site, restarting):
    site.write(
        COMMON
        + """
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import InjectedState, ToolRuntime

@hibernate.tool
def charge(what: str, config: RunnableConfig, runtime: ToolRuntime, state: Annotated[dict, InjectedState]):
    '''Charge for something.'''
    log(f"{what} {config['configurable']['thread_id']} {runtime.tool_call_id} {len(state['messages'])}")
    return "charged"

async def then_die(request, execute):
    result = await execute(request)
    die_once()
    return result

builder = StateGraph(MessagesState).add_node("tools", ToolNode([charge], awrap_tool_call=then_die))
graph = builder.add_edge(START, "tools").compile(checkpointer=HibernateSaver())

@hibernate.agent
async def chat():
    asked = AIMessage("", tool_calls=[{"name": "charge", "args": {"what": "rent"}, "id": "c1"}])
    return (await run_graph(graph, {"messages": [asked]}))["messages"][-1].text
"""
    )
    handle = site.client.start("chat", id="t")
    assert restarting.until_ended(handle) == 1
    assert (handle.result(0), site.ledger) == ("charged", ["rent t c1 1"])


def test_a_run_goes_on_only_in_a_thread_that_is_still_its_own(site, restarting):
    site.write(
        COMMON
        + """
async def node(state):
    return {"done": [await pay(interrupt("what?"))]}

graph = line(node, checkpointer=HibernateSaver())

@hibernate.agent
async def on(thread):
    await hibernate.checkpoint(milestone="before")
    return (await run_graph(graph, {"done": []}, {"configurable": {"thread_id": thread}}))["done"]

@hibernate.agent
async def gated():
    builder = StateGraph(State).add_node(node).add_edge(START, "node")
    outer = StateGraph(State).add_node("inner", builder.compile(interrupt_before=["node"]))
    await run_graph(outer.add_edge(START, "inner").compile(checkpointer=HibernateSaver()), {"done": []})
"""
    )

    def start(*arguments):
        restarting.until(asleep(handle := site.client.start(*arguments)))
        return handle

    def answer(handle, value):
        handle.signal("resume", value)
        restarting.until_ended(handle)
        return handle.result(0)

    passed, later, deleted = start("on", "shared"), start("on", "shared"), start("on", "deleted")
    HibernateSaver().delete_thread("deleted")
    for handle in (passed, deleted):
        with pytest.raises(hibernate.AgentFailed, match="thread is gone, or another run"):
            answer(handle, "lost")
    with pytest.raises(hibernate.WrongState, match="from before that call"):
        later.fork(accept_effects=True)
    with pytest.raises(hibernate.WrongState, match="from before that call"):
        later.rollback(later.checkpoints()[-1].number, accept_effects=True)
    edit = "import app; app.graph.update_state({'configurable': {'thread_id': 'shared'}}, {'done': ['edit']})"
    assert site.python("-c", edit).returncode == 0
    later.signal("resume", "for the question before the edit")
    assert answer(later, "rent") == ["edit", "paid rent"]
    assert answer(deleted.fork(at="before", accept_effects=True), "fee") == ["paid fee"]
    with pytest.raises(hibernate.AgentFailed, match="cannot stop at interrupt_before"):
        start("gated").result(0)
    assert site.ledger == ["pay rent", "pay fee"]


def test_a_node_hibernates_for_an_approval_and_goes_on_in_another_process(site, restarting):
    site.write(
        COMMON
        + """
@hibernate.tool(approval=True)
def large():
    log("large")
    return "approved"

async def node(state):
    return {"done": [await pay("small"), await large()]}

graph = line(node, checkpointer=HibernateSaver())
"""
    )
    handle = site.client.start("main")
    restarting.until(asleep(handle))
    assert handle.status().state == "hibernated"
    restarting.stop()
    handle.approve(handle.status().pending_calls[0].id)
    restarting.until_ended(handle)
    assert handle.result(0) == ["input", "paid small", "approved"]
    assert site.ledger == ["pay small", "large"]


def test_a_worker_that_was_frozen_cannot_write_the_thread_after_its_successor(site, restarting):
    site.write(
        COMMON
        + """
class Freezing(HibernateSaver):
    def put(self, config, checkpoint, metadata, new_versions):
        if metadata["step"] == 1 and first_time("frozen"):
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(0.1)
            try:
                return super().put(config, checkpoint, metadata, new_versions)
            finally:
                log("thawed")
        return super().put(config, checkpoint, metadata, new_versions)

async def node(state):
    return {"done": [await pay("rent")]}

graph = line(node, checkpointer=Freezing())
"""
    )
    handle, saver = site.client.start("main", id="t"), HibernateSaver()
    restarting.until((site.folder / "frozen.happened").exists)
    site.worker()
    assert handle.result(60) == ["input", "paid rent"]
    before = list(saver.list({"configurable": {"thread_id": "t"}}))
    os.kill(restarting.pid, signal.SIGCONT)
    eventually(lambda: site.ledger == ["pay rent", "thawed"])
    assert list(saver.list({"configurable": {"thread_id": "t"}})) == before


def test_the_example_hibernates_on_its_interrupt_and_refunds_in_another_process(site, restarting):
    shutil.copy(ROOT / "examples/langgraph_refunds.py", site.folder / "app.py")
    handle = site.client.start("dispute", "Please refund order 1042.", id="ticket-1")
    restarting.until(asleep(handle))
    assert (handle.status().state, list(handle.status().waiting_for)) == ("hibernated", ["approval"])
    restarting.stop()
    handle.signal("approval", True)
    restarting.until_ended(handle)
    assert handle.result(0) == "Order 1042 is refunded."
    assert site.output.count("Refunding order 1042.") == 1
    assert "is refunded" in site.cli("inspect", "thread/ticket-1").stdout
    handle.erase()
    assert HibernateSaver().get_tuple({"configurable": {"thread_id": "ticket-1"}}) is None


def test_the_command_line_lists_open_interrupts_redacted_and_says_why_an_answer_was_refused(site, restarting):
    site.write(
        COMMON
        + """
def branch(who):
    return {"done": [interrupt(f"Refund {who}@example.com?")]}

builder = StateGraph(State).add_node(branch)
builder.add_conditional_edges(START, lambda state: [Send("branch", "kit"), Send("branch", "sam")])
graph = builder.compile(checkpointer=HibernateSaver())
"""
    )
    handle = site.client.start("main", id="case")
    handle.signal("resume", True)
    restarting.until(asleep(handle))
    kit, sam = handle.status().interrupts
    shown = " ".join(site.cli("status", "case").stdout.split())
    assert kit.id in shown and sam.id in shown and "several interrupts" in shown
    assert kit.value == "Refund kit@example.com?" and "kit@example.com" not in shown
    site.cli("signal", "case", "resume", json.dumps({sam.id: "no", kit.id: "yes"}))
    restarting.until_ended(handle)
    assert handle.result(0) == ["input", "yes", "no"]


def test_the_code_in_the_docs_runs(site, restarting):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/langgraph.md").read_text(), re.DOTALL)
    site.write(code)
    handle = site.client.start("dispute", "1042")
    handle.signal("resume", True)
    restarting.until_ended(handle)
    assert handle.result(0) == "refunded 1042"


def test_a_cancel_reaches_a_node_and_the_agents_clean_up(site, restarting):
    site.write(
        COMMON
        + """
async def node(state):
    await hibernate.receive("never")
    await pay("rent")

graph = line(node, checkpointer=HibernateSaver())

@hibernate.agent
async def careful():
    held = graph  # Saved by its name.
    try:
        await hibernate.checkpoint()
        await run_graph(held, {"done": []})
    finally:
        await pay("fee")
"""
    )
    handle = site.client.start("careful")
    restarting.until(asleep(handle))
    handle.cancel()
    restarting.until_ended(handle)
    assert (handle.status().state, site.ledger) == ("cancelled", ["pay fee"])


def test_a_graph_that_a_module_holds_runs_in_each_new_test_environment(bare_site, no_redis_on_path):
    bare_site.write(
        COMMON
        + """
import pytest

async def node(state):
    return {"done": [await pay("rent"), interrupt("more?")]}

graph = line(node, checkpointer=HibernateSaver())

@pytest.mark.parametrize("answer", ["yes", "no"])
def test_it(hibernate_env, answer):
    handle = hibernate_env.client.start(main, id="same")
    handle.signal("resume", answer)
    assert handle.result() == ["input", "paid rent", answer]
""",
        "test_app",
    )
    done = bare_site.python("-m", "pytest", "-q", "-p", "no:cacheprovider")
    assert "2 passed" in done.stdout, done.stdout
    assert bare_site.ledger == ["pay rent"] * 2 and not (bare_site.folder / ".hibernate").exists()
