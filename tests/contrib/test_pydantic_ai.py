import asyncio
import importlib
import uuid
from datetime import timedelta

import pytest

pytest.importorskip("pydantic_ai")

import pydantic
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

import hibernate
from hibernate.contrib.pydantic_ai import HibernateDurability
from hibernate.runtime.foreign import warn_once
from support import scripted_pydantic_ai as fw
from support.shop import LEDGER, empty_ledger, invoice, log, pending, refund, send  # noqa: F401

SCRIPT = [[("invoice", {"customer": "c1"})], [("refund", {"cents": 20_000})]]
ANSWER = "INV-1 | refunded 20000"
ONCE_EACH = ["model 0", "invoice", "model 1", "refund 20000", "model 2"]
BODIES = []


@hibernate.agent
async def host():
    return await BODIES[-1]()


def start(env, body):
    BODIES.append(body)
    case = env.client.start(host)
    env.advance(timedelta(days=1))
    return case


def approved(env, body):
    """Its result, after a hibernation for an approval and a crash in the approved call."""
    case = start(env, body)
    assert case.status().state == "hibernated" and not env._timeline.worker.wakes
    env.crash(refund)
    case.approve(pending(case).id, by="maria")
    return case.result()


async def with_run_stream(agent):
    async with agent.run_stream("go") as result:
        return "".join([text async for text in result.stream_text(delta=True)])


async def with_events(agent):
    async with agent.run_stream_events("go") as events:
        return [event async for event in events][-1].result.output


async def with_handler(agent):
    async def handle(ctx, events):
        async for _ in events:
            pass

    return (await agent.run("go", event_stream_handler=handle)).output


async def with_iter(agent):
    async with agent.iter("go") as run:
        async for node in run:
            if Agent.is_call_tools_node(node) or Agent.is_model_request_node(node):
                async with node.stream(run.ctx) as events:
                    if Agent.is_model_request_node(node):  # Tools run as the block is left.
                        [event async for event in events]
    return run.result.output


async def with_own_run_id(agent):
    return (await agent.run("go", run_id=str(uuid.uuid4()))).output


WAYS = [with_run_stream, with_events, with_handler, with_iter, with_own_run_id]


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_run_hibernates_and_pays_once(hibernate_env, way, caplog):
    warn_once.cache_clear()
    agent = fw.build(SCRIPT, [invoice, refund], log)
    assert approved(hibernate_env, lambda: way(agent)) == ANSWER
    assert LEDGER == ONCE_EACH and caplog.text == ""


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_run_can_be_cancelled(hibernate_env, way):
    agent = fw.build(SCRIPT, [invoice, refund], log)
    case = start(hibernate_env, lambda: way(agent))
    case.cancel()
    hibernate_env.run_until_idle()
    assert case.status().state == "cancelled" and ONCE_EACH[:3] == LEDGER


def test_the_capabilitys_handler_sees_each_event_live_and_once(hibernate_env):
    seen = []

    async def handle(ctx, events):
        async for event in events:
            seen.append(event.event_kind)
            hibernate.emit("event", event.event_kind)

    durability = HibernateDurability(event_stream_handler=handle)
    agent = fw.build(SCRIPT, [invoice, refund], log, durability=durability)

    async def body():
        return (await agent.run("go")).output

    assert approved(hibernate_env, body) == ANSWER
    assert seen.count("function_tool_call") == 2 and seen.count("part_start") == 3
    assert LEDGER == ONCE_EACH


class Order(pydantic.BaseModel):
    item: str
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


@hibernate.tool
async def place(order: Order) -> Order:
    log("place")
    return order


def test_structured_output_and_arguments_with_random_defaults_survive_a_wake(hibernate_env):
    def respond(messages, info):
        turns = [("place", {"item": "pen"}), ("refund", {"cents": 20_000}), ("final_result", {"item": "pen"})]
        return ModelResponse([ToolCallPart(*turns[len(messages) // 2])])

    tools, capabilities = [place, refund], [HibernateDurability()]
    agent = Agent(FunctionModel(respond), name="a", output_type=Order, tools=tools, capabilities=capabilities)

    async def body():
        return (await agent.run("go")).output

    assert approved(hibernate_env, body).item == "pen"
    assert LEDGER == ["place", "refund 20000"]


def test_a_delegate_in_a_resumable_tool_is_journalled_step_by_step(hibernate_env):
    global DELEGATE
    DELEGATE = fw.build(SCRIPT, [invoice, refund], log)
    agent = fw.build([[("delegate", {})]], [delegate], lambda line: log(f"outer {line}"))

    async def body():
        return (await agent.run("go")).output

    assert approved(hibernate_env, body) == ANSWER
    assert ["outer model 0", *ONCE_EACH, "outer model 1"] == LEDGER


@hibernate.resumable
async def delegate(ctx: RunContext) -> str:
    return (await DELEGATE.run("refund", usage=ctx.usage)).output


def test_polling_a_background_response_sleeps_durably(hibernate_env):
    class Slow(FunctionModel):
        def continuation_delay(self, response):
            return 7 * 86400

    async def respond(messages, info):
        log("model")
        return ModelResponse([TextPart("ok")], state="complete" if len(LEDGER) > 1 else "suspended")

    agent = Agent(Slow(respond), name="slow", capabilities=[HibernateDurability()])

    async def body():
        return (await agent.run("go")).output

    case = start(hibernate_env, body)
    assert case.status().state == "hibernated" and not hibernate_env._timeline.worker.wakes
    assert "ok" in case.result() and LEDGER == ["model", "model"]


def test_a_resume_token_is_the_name_of_a_signal(hibernate_env):
    from pydantic_ai.external_events import wait_for_external_event

    async def ask(token):
        log(token)

    async def confirm() -> str:
        return await wait_for_external_event("confirm", ask=ask)

    agent = fw.build([[("confirm", {})]], [Tool(confirm, durable=False)], log)

    async def body():
        return (await agent.run("go")).output

    case = start(hibernate_env, body)
    assert case.status().waiting_for == [LEDGER[1]]
    case.signal(LEDGER[1], "yes")
    assert case.result() == "yes" and len(LEDGER) == 3


class Homemade(AbstractToolset):
    id = "homemade"

    async def get_tools(self, ctx):
        return {}

    async def call_tool(self, name, tool_args, ctx, tool):
        raise AssertionError


@pytest.mark.parametrize(
    ("built", "given", "match"),
    [([Homemade()], None, "DynamicToolset"), (None, [FunctionToolset([send])], "FunctionToolset")],
)
def test_a_toolset_whose_calls_would_escape_the_journal_is_refused(hibernate_env, built, given, match):
    agent = fw.build([], [], log, toolsets=built)
    with pytest.raises(hibernate.AgentFailed, match=match):
        start(hibernate_env, lambda: agent.run("go", toolsets=given)).result()
    assert asyncio.run(agent.run("go", toolsets=given)).output == "go"


def test_the_frameworks_own_approval_can_wait_for_a_signal(hibernate_env):
    tool, outputs = Tool(send, requires_approval=True), [str, DeferredToolRequests]
    agent = fw.build([[("send", {"text": "hi"})]], [tool], log, output_type=outputs)

    async def body():
        first = await agent.run("go")
        answers = {first.output.approvals[0].tool_call_id: await hibernate.receive("ok")}
        results = DeferredToolResults(approvals=answers)
        return (await agent.run(message_history=first.all_messages(), deferred_tool_results=results)).output

    case = start(hibernate_env, body)
    case.signal("ok", True)
    assert case.result() == "sent" and LEDGER == ["model 0", "send hi", "model 1"]


def test_an_mcp_tool_is_called_once_and_lets_the_agent_hibernate(hibernate_env):
    server = pytest.importorskip("fastmcp.server").FastMCP("post")
    server.tool(send)
    toolset = importlib.import_module("pydantic_ai.mcp").MCPToolset(server, id="post")
    agent = fw.build([[("send", {"text": "hi"})], SCRIPT[1]], [refund], log, toolsets=[toolset])

    async def body():
        return (await agent.run("go")).output

    assert approved(hibernate_env, body) == "sent | refunded 20000" and LEDGER.count("send hi") == 1


@pytest.mark.parametrize("whose", ["the client's", "the server's"])
def test_the_model_is_not_told_to_repeat_an_mcp_call_that_timed_out(hibernate_env, whose):
    async def slow() -> None:
        log("slow")
        if whose == "the server's":
            raise RuntimeError("The bank timed out.")
        await asyncio.sleep(60)

    server = pytest.importorskip("fastmcp.server").FastMCP("bank")
    server.tool(slow)
    toolset = importlib.import_module("pydantic_ai.mcp").MCPToolset(server, id="bank", read_timeout=5)
    agent = fw.build([[("slow", {})]] * 2, [], log, toolsets=[toolset])
    case = start(hibernate_env, lambda: agent.run("go"))
    assert case.status().reason.startswith("unknown_outcome")
    assert LEDGER == ["model 0", "slow"]
