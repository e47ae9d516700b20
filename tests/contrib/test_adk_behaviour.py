"""What only ADK has is the same in memory, hibernated at every boundary, and killed at each."""

from collections import Counter

import pytest

import hibernate
from hibernate.snapshot import sentinels
from support.leaving import WAYS, leave_at_every_boundary
from support.shop import LEDGER, crash_at, empty_ledger, log, pending, refund, send  # noqa: F401

pytest.importorskip("google.adk")

from google.adk.agents.run_config import RunConfig
from google.adk.telemetry import tracing
from google.adk.tools import BaseTool, FunctionTool, ToolContext
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import Workflow
from google.genai import types
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from hibernate.contrib.adk import run_turn
from support import scripted_adk as fw

BUILT, OPTIONS = None, {}
LARGE = ("refund", {"cents": 20_000})


@pytest.fixture(params=WAYS)
def start(request, hibernate_env, monkeypatch):
    leave_at_every_boundary(monkeypatch, request.param)

    def start(built=None, agent=None, **options):
        global BUILT, OPTIONS
        BUILT, OPTIONS = built, options
        sentinels._indexes.clear()  # It takes a module's globals to be made at import.
        case = hibernate_env.client.start(agent or chat)
        hibernate_env.run_until_idle()
        return case

    return start


@hibernate.agent
async def chat():
    return fw.output(await fw.run(BUILT, "Help kit@example.com.", **OPTIONS))


def test_a_plain_tool_beside_an_approval_acts_once(start):
    case = start(fw.build([[("send", {"text": "hi"}), LARGE]], [send, refund], log))
    case.approve(pending(case).id)
    assert (case.result(), LEDGER) == (
        "sent | refunded 20000",
        ["model 0", "send hi", "refund 20000", "model 1"],
    )


@pytest.mark.parametrize(("effect", "count"), [("once", 1), ("idempotent", 2)])
def test_a_plain_tool_that_is_cut_off_follows_its_effect(hibernate_env, effect, count):
    global BUILT, OPTIONS
    BUILT, OPTIONS = fw.build([[("send", {"text": "hi"})]], [send], log, effects={"send": effect}), {}
    sentinels._indexes.clear()
    crash_at(hibernate_env, 2, "after")  # The first begins the run.
    case = hibernate_env.client.start(chat)
    hibernate_env.run_until_idle()
    if effect == "once":
        assert case.status().reason.startswith("unknown_outcome")
        case.resolve(pending(case).id, result="sent")
    assert (case.result(), LEDGER.count("send hi")) == ("sent", count)


@hibernate.agent
async def confirming():
    events = await fw.run(BUILT, "Mail.")
    (asked,) = (call for one in events for call in one.get_function_calls() if call.name != "send")
    response = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": True})
    log("confirmed")
    return fw.output(
        await fw.run(BUILT, types.Content(role="user", parts=[types.Part(function_response=response)]))
    )


def test_a_plain_tool_waits_for_adks_own_confirmation(start):
    case = start(
        fw.build([[("send", {"text": "hi"})]], [FunctionTool(send, require_confirmation=True)], log),
        confirming,
    )
    assert case.result() == "sent" and LEDGER.count("send hi") == 1
    assert LEDGER.index("confirmed") < LEDGER.index("send hi")


@pytest.mark.parametrize("include_plugins", [True, False])
def test_an_agent_tool_repeats_no_model_call_or_effect(start, include_plugins):
    script = [[("send", {"text": "hi"})], [("send", {"text": "hi"})], [LARGE]]
    helper = fw.agent(script, [send, refund], log, name="helper", logs_as="helper")
    case = start(
        fw.build(
            [[("helper", {"request": "Go."})]], [AgentTool(helper, include_plugins=include_plugins)], log
        )
    )
    case.approve(pending(case).id)
    assert case.result() == "sent | sent | refunded 20000"
    inner = ["helper 0", "send hi", "helper 1", "send hi", "helper 2", "refund 20000", "helper 3"]
    assert ["model 0", *inner, "model 1"] == LEDGER


def test_the_limit_on_model_calls_counts_those_before_a_wake(start):
    script = [[("send", {"text": "hi"})], [LARGE], [("send", {"text": "again"})]]
    case = start(fw.build(script, [send, refund], log), run_config=RunConfig(max_llm_calls=3))
    case.approve(pending(case).id)
    with pytest.raises(hibernate.AgentFailed, match="llm calls limit"):
        case.result()
    assert [line for line in LEDGER if line.startswith("model")] == ["model 0", "model 1", "model 2"]


def test_temp_keys_last_for_the_turn(start):
    def put(tool_context: ToolContext) -> str:
        tool_context.state["temp:b"] = 2
        return "put"

    def get(tool_context: ToolContext) -> str:
        return f"{tool_context.state.get('temp:a')} {tool_context.state.get('temp:b')}"

    case = start(
        fw.build([[("put", {})], [LARGE], [("get", {})]], [put, get, refund], log), state_delta={"temp:a": 1}
    )
    case.approve(pending(case).id)
    assert case.result() == "put | refunded 20000 | 1 2"


@hibernate.agent
async def building():
    seen = []

    def first(node_input):
        seen.append("first")
        return "Go."

    def add(item: str) -> str:
        seen.append(item)
        return "added"

    def after_model(callback_context, llm_response):
        seen.append("answer")

    script = [[("add", {"item": "kettle"})], [LARGE]]
    clerk = fw.agent(script, [add, refund], log, after_model_callback=after_model)
    await run_turn(
        fw.runner_of(Workflow(name="flow", edges=[("START", first, clerk)])), "Shop.", user_id="ada"
    )
    await hibernate.receive("go")
    return seen


def test_what_finished_nodes_calls_and_callbacks_changed_in_their_closures_is_kept(start, hibernate_env):
    case = start(agent=building)
    case.approve(pending(case).id)
    hibernate_env.run_until_idle()
    case.signal("go")
    assert case.result() == ["first", "answer", "kettle", "answer", "answer"]


@hibernate.agent
async def direct():
    async for _ in BUILT.runner.run_async(user_id="ada", session_id="s", new_message=fw.said("Help.")):
        pass


def test_a_runner_that_an_agent_runs_itself_is_refused_before_its_message_is_sent(start):
    with pytest.raises(hibernate.AgentFailed, match="run_turn"):
        start(fw.build([], [], log), direct).result()
    assert LEDGER == []


@pytest.mark.parametrize("is_shown", [False, True])
def test_no_span_is_exported_again_and_none_has_content_unless_asked(start, monkeypatch, is_shown):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    proxy = tracing.tracer.start_span.args[0]
    monkeypatch.setattr(proxy, "_real_tracer", provider.get_tracer("adk"))
    monkeypatch.setenv("ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN", "1")  # It has content by default.
    if is_shown:
        monkeypatch.setenv("ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS", "true")
    case = start(fw.build([[("send", {"text": "hi"}), LARGE]], [send, refund], log))
    case.approve(pending(case).id)
    case.result()
    spans = exporter.get_finished_spans()
    counts = Counter(span.name for span in spans)
    assert (counts["invoke_agent support"], counts["generate_content model"]) == (1, 2)
    assert counts["execute_tool send"] <= 1 and counts["execute_tool refund"] <= 1
    assert any("kit@example.com" in span.to_json() for span in spans) == is_shown


@pytest.mark.parametrize("start", WAYS[:1], indirect=True)
@pytest.mark.parametrize("is_shown", [False, True])
def test_a_span_has_an_errors_message_only_if_asked(start, monkeypatch, is_shown):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing.tracer.start_span.args[0], "_real_tracer", provider.get_tracer("adk"))
    if is_shown:
        monkeypatch.setenv("ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS", "true")

    def find() -> str:
        raise KeyError("sam@example.com")

    assert (
        start(fw.build([[("find", {})]], [find], log, on_tool_error_callback=None)).status().state == "failed"
    )
    text = "".join(span.to_json() for span in exporter.get_finished_spans())
    assert "KeyError" in text and ("sam@example.com" in text) == is_shown


class Mailer(BaseTool):
    async def run_async(self, *, args, tool_context):
        log("mail")
        return await refund(1)


@hibernate.agent
async def outputs():
    return [event.output for event in await run_turn(BUILT, "{}", user_id="ada") if event.output]


def test_a_tool_of_any_class_that_is_a_node_acts_once(start):
    flow = Workflow(name="flow", edges=[("START", Mailer(name="mail", description="Mail."))])
    case = start(fw.runner_of(flow), outputs)
    assert (case.result(), LEDGER) == (["refunded 1"], ["mail", "refund 1"])


@pytest.mark.parametrize("kind", [lambda function: function, hibernate.tool], ids=["plain", "ours"])
@pytest.mark.parametrize("key", ["cart", "temp:cart"])
def test_what_a_tool_changes_in_place_in_the_state_is_kept(start, kind, key):
    def add(item: str, tool_context: ToolContext) -> str:
        tool_context.state[key].append(item)
        return " ".join(tool_context.state[key])

    built = fw.build([[("add", {"item": item})] for item in "abc"], [kind(add)], log)
    assert start(built, state_delta={key: []}).result() == "a | a b | a b c"
