import asyncio
import dataclasses
import importlib
import inspect
import uuid
from datetime import timedelta

import pytest

pytest.importorskip("pydantic_ai")

import pydantic
from pydantic_ai import (
    Agent,
    CustomEvent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    UsageLimits,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

import hibernate
from hibernate.contrib.pydantic_ai import HibernateDurability
from hibernate.tasks.warnings import warn_once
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
    return (await agent.run("go", run_id="mine")).output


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
def test_an_mcp_call_that_failed_is_not_repeated(hibernate_env, whose):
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
    assert ["model 0", "slow", *["model 1"] * (whose == "the server's")] == LEDGER


@dataclasses.dataclass(kw_only=True)
class Checked(CustomEvent):
    pass


def test_what_our_tool_enqueues_and_emits_is_there_after_a_wake(hibernate_env):
    def respond(messages, info):
        heard = [part.content for one in messages for part in one.parts if part.part_kind == "user-prompt"]
        turns = [ToolCallPart("check", {}), ToolCallPart("refund", {"cents": 20_000}), TextPart(str(heard))]
        return ModelResponse([turns[sum(isinstance(one, ModelResponse) for one in messages)]])

    @hibernate.tool(effect="read")
    async def check(ctx: RunContext) -> str:
        ctx.enqueue("The account is frozen.")
        await ctx.emit(Checked())
        return "checked"

    agent = Agent(
        FunctionModel(respond), name="a", tools=[check, refund], capabilities=[HibernateDurability()]
    )

    async def body():
        async with agent.iter("go") as run:
            seen = []
            async for node in run:
                if Agent.is_call_tools_node(node):
                    async with node.stream(run.ctx) as events:
                        seen += [event async for event in events]
        return run.result.output, sum(isinstance(event, Checked) for event in seen)

    assert approved(hibernate_env, body) == ("['go', 'The account is frozen.']", 1)


def test_a_limit_counts_what_a_tools_own_run_used_before_a_wake(hibernate_env):
    helper = Agent(fw.model([], log))

    async def research(ctx: RunContext) -> str:
        return (await helper.run("look", usage=ctx.usage)).output

    agent = fw.build([[("research", {})], SCRIPT[1]], [research, refund], log)
    with pytest.raises(hibernate.AgentFailed, match="request_limit of 3"):
        approved(hibernate_env, lambda: agent.run("go", usage_limits=UsageLimits(request_limit=3)))


def retry_after_lost_reply():
    raise ModelRetry("Try again.") from ConnectionResetError()


def plain_retry():
    raise ModelRetry("Try again.")


@pytest.mark.parametrize("kind", [lambda function: function, hibernate.tool], ids=["plain", "ours"])
@pytest.mark.parametrize(
    ("fail", "is_repeated"),
    [(plain_retry, True), (retry_after_lost_reply, False), (lambda: Order.model_validate({}), False)],
    ids=["retry", "retry after a lost reply", "a reply that does not validate"],
)
def test_only_control_flow_lets_the_model_call_again(hibernate_env, kind, fail, is_repeated):
    async def pay() -> str:
        log("pay")
        return "paid" if LEDGER.count("pay") > 1 else fail()

    agent = fw.build([[("pay", {})]] * 2, [kind(pay)], log)
    case = start(hibernate_env, lambda: agent.run("go"))
    assert LEDGER.count("pay") == 1 + is_repeated
    assert is_repeated or case.status().reason.startswith("unknown_outcome")


def test_an_error_that_a_hook_turns_into_a_result_still_warns_the_model(hibernate_env):
    class Forgiving(AbstractCapability):
        async def on_tool_execute_error(self, ctx, **call):
            return "It failed."

    async def pay() -> str:
        raise KeyError("id")

    agent = fw.build([[("pay", {})], SCRIPT[1]], [pay, refund], log, capabilities=[Forgiving()])

    async def body():
        return (await agent.run("go")).output

    assert approved(hibernate_env, body).startswith("It failed.\n\nThe call may have taken effect")


SUPPORT = fw.build(SCRIPT, [invoice, refund], log)


@hibernate.agent
async def streamed():
    async with SUPPORT.run_stream(f"Request {uuid.uuid4()}.") as result:
        return await result.get_output()


@hibernate.agent
async def iterated():
    async with SUPPORT.iter(f"Request {uuid.uuid4()}.") as run:
        async for _ in run:
            pass
    return run.result.output


@hibernate.agent
async def with_each_event():
    async with SUPPORT.run_stream_events(f"Request {uuid.uuid4()}.") as events:
        return [event async for event in events][-1].result.output


@pytest.mark.parametrize("agent", [streamed, iterated, with_each_event], ids=lambda agent: agent.__name__)
def test_a_block_saves_its_arguments_as_it_begins(hibernate_env, agent):
    case = hibernate_env.client.start(agent)
    hibernate_env.advance(timedelta(days=1))
    case.approve(pending(case).id, by="maria")
    assert (case.result(), LEDGER) == (ANSWER, ONCE_EACH)


def test_the_wrapped_methods_look_as_they_did():
    assert (
        inspect.iscoroutinefunction(SUPPORT.run)
        and "user_prompt" in inspect.signature(SUPPORT.run).parameters
    )
