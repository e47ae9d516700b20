import asyncio
import uuid
from datetime import timedelta

import pytest

pytest.importorskip("agents")

import agents
import pydantic
from agents import GuardrailFunctionOutput, Runner, function_tool
from agents.sandbox import SandboxRunConfig

import hibernate
from hibernate.contrib import openai_agents
from support import scripted_openai_agents as fw
from support.shop import LEDGER, crash_at, empty_ledger, invoice, log, pending, refund, send  # noqa: F401

SCRIPT = [[("invoice", {"customer": "c1"})], [("refund", {"cents": 20_000})]]
ANSWER = "INV-1 | refunded 20000"
ONCE_EACH = ["model 0", "invoice", "model 1", "refund 20000", "model 2"]
RUNS = []


@hibernate.agent
async def host():
    result = await Runner.run(RUNS[-1][0], "go", **RUNS[-1][1])
    await hibernate.sleep(60)
    return result.final_output, result.last_agent.name, result.context_wrapper.usage.requests


def start(env, agent, **options):
    RUNS.append((agent, options))
    case = env.client.start(host)
    env.advance(timedelta(days=1))
    return case


def approved(env, agent, **options):
    """Its result, after a hibernation for an approval and a crash in the approved call."""
    case = start(env, agent, **options)
    assert case.status().state == "hibernated" and not env._timeline.worker.wakes
    env.crash(refund)
    case.approve(pending(case).id, by="maria")
    return case.result()


@pytest.fixture(autouse=True)
def homes(monkeypatch):
    """Gives agents the place in a module that they have in an application, so that a result can be saved."""

    def build(*args, **options):
        agent = original(*args, **options)
        monkeypatch.setitem(globals(), f"AGENT_{id(agent)}", agent)
        hibernate.snapshot.sentinels._indexes.clear()
        return agent

    original = fw.build
    monkeypatch.setattr(fw, "build", build)


def test_the_sdks_own_approvals_hibernate_and_a_denial_reaches_the_model(hibernate_env):
    calls = [("send", {"text": text}) for text in ("a", "b")]
    case = start(hibernate_env, fw.build([calls], [function_tool(send, needs_approval=True)], log))
    asked = {call.arguments["text"]: call for call in case.status().pending_calls if call.needs_approval}
    assert case.status().state == "hibernated" and not hibernate_env._timeline.worker.wakes
    case.deny(asked["a"].id, by="maria", reason="rude")
    hibernate_env.advance(timedelta(days=1))
    case.approve(asked["b"].id, by="maria")
    assert case.result() == ("`send` was denied by maria: rude | sent", "support", 2)
    assert LEDGER == ["model 0", "send b", "model 1"]


def test_a_handoff_is_replayed(hibernate_env):
    billing = fw.build(SCRIPT, [invoice, refund], log, name="billing")
    triage = fw.build([[("transfer_to_billing", {})]], [], log, logs_as="triage", handoffs=[billing])
    assert approved(hibernate_env, triage) == (ANSWER, "billing", 4)
    assert ["triage 0", *ONCE_EACH] == LEDGER


@pytest.mark.parametrize("whose", ["ours", "the SDK's"])
def test_an_agent_as_a_tool_is_journalled_and_can_wait_for_approval(hibernate_env, whose):
    script = SCRIPT if whose == "ours" else [[("refund", {"cents": 1})]]
    inner = fw.build(script, [invoice, function_tool(refund, needs_approval=whose != "ours")], log, name="b")
    outer = fw.build([[("bill", {"input": "x"})]], [inner.as_tool("bill", "Bills.")], log, logs_as="outer")
    output, _, requests = approved(hibernate_env, outer)
    assert output == (ANSWER if whose == "ours" else "refunded 1")
    assert len(LEDGER) == len(set(LEDGER)) and requests == len(script) + 3


@pytest.mark.parametrize("trips", [False, True])
def test_a_guardrail_that_runs_an_agent_pays_once(hibernate_env, trips):
    judge = fw.build([], [], log, name="judge", logs_as="judge")

    async def check(context, agent, given):
        return GuardrailFunctionOutput((await Runner.run(judge, given)).final_output, trips)

    guards = {
        "input_guardrails": [agents.input_guardrail(check, run_in_parallel=not trips)],
        "output_guardrails": [agents.output_guardrail(check)],
    }
    hibernate.snapshot.sentinels._indexes.clear()
    agent = fw.build(SCRIPT, [invoice, refund], log, **guards)
    if trips:
        with pytest.raises(hibernate.AgentFailed, match="Tripwire"):
            start(hibernate_env, agent).result()
        assert LEDGER == ["judge 0"]
    else:
        assert approved(hibernate_env, agent)[0] == ANSWER
        assert sorted(LEDGER) == sorted([*ONCE_EACH, "judge 0", "judge 0"])


class Receipt(pydantic.BaseModel):
    cents: int


def test_structured_output_survives_a_wake(hibernate_env):
    hibernate_env.mock(refund, lambda cents: '{"cents": 5}', reconcile=lambda key, cents: '{"cents": 5}')
    agent = fw.build(SCRIPT[1:], [refund], log, output_type=Receipt)
    assert approved(hibernate_env, agent)[0] == Receipt(cents=5)


def test_hibernating_is_not_a_tools_error_to_hooks_or_the_model(hibernate_env):
    ended = set()

    class Hooks(agents.RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            ended.add(result)

    assert approved(hibernate_env, fw.build(SCRIPT, [invoice, refund], log), hooks=Hooks())[0] == ANSWER
    assert ended == {"INV-1", "refunded 20000"}


def test_a_tools_own_error_still_reaches_the_model_and_is_not_made_again(hibernate_env):
    async def fail() -> str:
        log("fail")
        raise ValueError("no stock")

    tool = function_tool(fail, failure_error_function=lambda context, error: str(error))
    agent = fw.build([[("fail", {})], SCRIPT[1]], [tool, refund], log)
    told, refunded = approved(hibernate_env, agent)[0].split(" | ")
    assert told.startswith("no stock\n\nThe call may have taken effect") and refunded == "refunded 20000"
    assert LEDGER.count("fail") == 1


def test_a_function_tool_built_by_hand_is_journalled(hibernate_env):
    tool = agents.FunctionTool("send", "Sends.", {}, lambda context, arguments: send(arguments))
    agent = fw.build([[("send", {})], SCRIPT[1]], [tool, refund], log)
    assert approved(hibernate_env, agent)[0] == "sent | refunded 20000" and LEDGER.count("send {}") == 1


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("number", range(1, 10))
def test_a_session_gets_each_item_once_wherever_the_worker_dies(hibernate_env, tmp_path, number, when):
    session, crashed = agents.SQLiteSession("one", tmp_path / "db"), crash_at(hibernate_env, number, when)
    asyncio.run(session.add_items([{"role": "user", "content": "earlier"}]))
    agent = fw.build([[("refund", {"cents": 1})]], [function_tool(refund, needs_approval=True)], log)
    case = start(hibernate_env, agent, session=session)
    case.approve(pending(case).id, by="maria")
    assert case.result()[0] == "refunded 1" and crashed
    kinds = [item.get("type") or item["content"] for item in asyncio.run(session.get_items())]
    assert kinds == ["earlier", "go", "function_call", "function_call_output", "message"]


@pytest.mark.parametrize(
    ("tools", "options", "match"),
    [
        ([agents.LocalShellTool(lambda request: "")], {}, "LocalShellTool"),
        ([], {"run_config": agents.RunConfig(sandbox=SandboxRunConfig())}, "sandbox does not outlast"),
        ([], {"session": type("Compacting", (), {"run_compaction": None})()}, "Compacting"),
    ],
)
def test_what_would_escape_the_journal_is_refused(hibernate_env, tools, options, match):
    with pytest.raises(hibernate.AgentFailed, match=match):
        start(hibernate_env, fw.build([], tools, log), **options).result()
    assert LEDGER == []


def test_a_bare_tool_names_the_remedy(hibernate_env):
    agent = fw.build([], [], log)
    agent.tools = [refund]
    with pytest.raises(hibernate.AgentFailed, match=r"function_tool\(refund\)"):
        start(hibernate_env, agent).result()


@hibernate.agent
async def streaming():
    result, text = Runner.run_streamed(RUNS[-1], "go"), ""
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            text += event.data.delta
            hibernate.emit("text", event.data.delta)
    output = result.final_output
    await hibernate.sleep(60)
    return text, output


@pytest.mark.parametrize("ending", ["approve", "cancel"])
@pytest.mark.parametrize("whose", ["ours", "the SDK's"])
def test_a_streamed_run_hibernates_for_approval_and_pays_once(hibernate_env, whose, ending):
    cents = 20_000 if whose == "ours" else 1
    script = [SCRIPT[0], [("refund", {"cents": cents})]]
    RUNS.append(fw.build(script, [invoice, function_tool(refund, needs_approval=whose != "ours")], log))
    case = hibernate_env.client.start(streaming)
    hibernate_env.advance(timedelta(days=1))
    assert case.status().state == "hibernated" and not hibernate_env._timeline.worker.wakes
    if ending == "cancel":
        case.cancel()
        hibernate_env.run_until_idle()
        assert case.status().state == "cancelled" and ONCE_EACH[:3] == LEDGER
        return
    hibernate_env.crash(refund)
    case.approve(pending(case).id, by="maria")
    assert case.result() == (f"INV-1 | refunded {cents}",) * 2
    assert [*ONCE_EACH[:3], f"refund {cents}", "model 2"] == LEDGER


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_streamed_run_makes_its_effect_once_wherever_the_worker_dies(hibernate_env, number, when):
    RUNS.append(fw.build([[("refund", {"cents": 1})]], [refund], log))
    crashed = crash_at(hibernate_env, number, when)
    assert hibernate_env.client.start(streaming).result() == ("refunded 1",) * 2
    assert crashed and LEDGER.count("refund 1") == 1
    assert len(LEDGER) == 3 + (when == "after" and number > 1)


def test_a_streams_events_arrive_while_the_model_is_still_answering(hibernate_env):
    class Pausing(fw.Scripted):
        async def stream_response(self, *args, **kwargs):
            async for event in super().stream_response(*args, **kwargs):
                yield event
                await asyncio.sleep(1)
                log("sent")

    RUNS.append(fw.build([], [], log).clone(model=Pausing([], log)))
    hibernate_env.client.start(first_letters).result()
    assert LEDGER == ["model 0", "g", "sent", "o", "sent", "sent"]


@hibernate.agent
async def first_letters():
    async for event in Runner.run_streamed(RUNS[-1], "go").stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            log(event.data.delta)


def test_a_streamed_run_outside_an_agent_is_an_ordinary_one():
    async def main():
        result = Runner.run_streamed(fw.build(SCRIPT[:1], [invoice], log), "go")
        [event async for event in result.stream_events()]
        return result.final_output

    assert asyncio.run(main()) == "INV-1"


@hibernate.agent
async def recovering():
    try:
        await Runner.run(RUNS[-1], "go")
    except agents.AgentsException as error:
        caught = type(error).__name__
    await asyncio.sleep(10)  # The SDK does not wait for the calls that it gives up on.
    await asyncio.gather(invoice("c1"))  # Under the journal, so a crash here replays the failed run.
    return caught


def test_a_guardrail_that_cut_off_a_model_call_does_so_again_on_a_wake(hibernate_env):
    class Slow(fw.Scripted):
        async def get_response(self, *args, **kwargs):
            log("began")
            await asyncio.sleep(60)

    async def check(context, agent, given):
        await asyncio.sleep(1)
        return GuardrailFunctionOutput(None, True)

    RUNS.append(fw.build([], [], log, input_guardrails=[agents.input_guardrail(check)]))
    RUNS[-1].model = Slow([], log)
    hibernate_env.crash(invoice)
    assert hibernate_env.client.start(recovering).result() == "InputGuardrailTripwireTriggered"
    assert LEDGER == ["began", "invoice", "invoice"]


def test_an_effect_runs_to_its_end_once_when_a_parallel_call_fails_the_run(hibernate_env):
    async def fail() -> str:
        await asyncio.sleep(1)
        raise ValueError

    async def slow() -> str:
        await asyncio.sleep(5)
        return await send("late")

    calls = [("fail", {}), ("slow", {}), ("refund", {"cents": 20_000})]
    RUNS.append(fw.build([calls], [function_tool(fail, failure_error_function=None), slow, refund], log))
    hibernate_env.crash(invoice)
    assert hibernate_env.client.start(recovering).result() == "UserError"
    assert LEDGER == ["model 0", "send late", "invoice", "invoice"]


@hibernate.agent
async def with_local_agent():
    agent = agents.Agent("a", instructions=f"Case {uuid.uuid4()}.", model=MODEL, tools=[REFUND])
    return (await Runner.run(agent, "go")).final_output


MODEL, REFUND = fw.Scripted(SCRIPT[1:], log), function_tool(refund)


def test_an_agent_that_is_made_for_the_run_is_saved_with_it(hibernate_env):
    openai_agents.install()
    case = hibernate_env.client.start(with_local_agent)
    hibernate_env.run_until_idle()
    case.approve(pending(case).id, by="maria")
    assert case.result() == "refunded 20000"


def test_a_factorys_model_is_not_swapped_for_a_copy(hibernate_env):
    asked = []
    agent = agents.Agent("a", model=fw.Scripted(SCRIPT[1:], asked.append), tools=[REFUND])
    openai_agents.install()

    @hibernate.agent
    async def from_a_factory():
        await Runner.run(agent, "go")

    case = hibernate_env.client.start(from_a_factory)
    hibernate_env.run_until_idle()
    case.approve(pending(case).id, by="maria")
    case.result()
    assert asked == ["model 0", "model 1"]
