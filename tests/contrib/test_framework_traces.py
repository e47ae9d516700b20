"""A framework's own spans are each sent once, and without prompts or results unless the user asks."""

import asyncio
import importlib
import json

import pytest

import hibernate
from hibernate.snapshot import sentinels
from support.leaving import WAYS, leave_at_every_boundary
from support.shop import empty_ledger, invoice, log, refund  # noqa: F401

SCRIPT = [[("invoice", {"customer": "c1"})], [("refund", {"cents": 1})]]
fw = AGENT = OPTIONS = None


class OpenAIAgents:
    def __init__(self, monkeypatch):
        self.agents, self.fw = (
            pytest.importorskip("agents"),
            importlib.import_module("support.scripted_openai_agents"),
        )
        self.sent, provider = [], self.agents.tracing.provider.DefaultTraceProvider()
        provider.set_disabled(False)
        provider.set_processors([self])
        monkeypatch.setattr(self.agents.tracing.setup, "GLOBAL_TRACE_PROVIDER", provider)
        monkeypatch.delenv("OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA", raising=False)

    def on_span_end(self, span):
        self.sent.append(span.export())

    on_trace_start = on_span_end
    on_trace_end = on_span_start = lambda *args: None

    def set_up(self, agent, *, content):
        return {
            "run_config": self.agents.RunConfig(**{"trace_include_sensitive_data": True} if content else {})
        }

    def take(self):
        sent, self.sent = self.sent, []
        ids = {None, *(one["id"] for one in sent)}
        assert all({one.get("parent_id"), one.get("trace_id")} <= ids for one in sent)
        return sorted(one.get("span_data", {}).get("type", "trace") for one in sent), json.dumps(sent)


class PydanticAI:
    def __init__(self, monkeypatch):
        self.settings = pytest.importorskip("pydantic_ai").InstrumentationSettings
        self.fw, sdk = importlib.import_module("support.scripted_pydantic_ai"), "opentelemetry.sdk.trace"
        self.exporter = pytest.importorskip(f"{sdk}.export.in_memory_span_exporter").InMemorySpanExporter()
        self.provider = importlib.import_module(sdk).TracerProvider()
        self.provider.add_span_processor(
            importlib.import_module(f"{sdk}.export").SimpleSpanProcessor(self.exporter)
        )

    def set_up(self, agent, *, content):
        agent.instrument = self.settings(
            tracer_provider=self.provider, **{"include_content": True} if content else {}
        )
        return {}

    def take(self):
        spans = self.exporter.get_finished_spans()
        self.exporter.clear()
        return sorted(span.name for span in spans), "".join(span.to_json() for span in spans)


@pytest.fixture(params=[OpenAIAgents, PydanticAI])
def traces(request, monkeypatch):
    return request.param(monkeypatch)


def deploy(traces, *, content):
    global fw, AGENT, OPTIONS
    fw = traces.fw
    AGENT = fw.build(SCRIPT, [invoice, refund], log)
    OPTIONS = traces.set_up(AGENT, content=content)
    sentinels._indexes.clear()  # It takes a module's globals to be made at import.


@hibernate.agent
async def ask():
    return fw.output(await fw.run(AGENT, "I am ada@example.com.", **OPTIONS))


@pytest.mark.parametrize("way", WAYS[:2])
def test_each_span_is_sent_once_and_has_no_content(traces, hibernate_env, monkeypatch, way):
    deploy(traces, content=False)
    asyncio.run(fw.run(AGENT, "go", **OPTIONS))
    expected, text = traces.take()
    assert len(expected) > 3 and "INV-1" in text  # Outside an agent, the framework's default stands.
    leave_at_every_boundary(monkeypatch, way)
    hibernate_env.client.start(ask).result()
    names, text = traces.take()
    assert names == expected and "INV-1" not in text and "ada@" not in text


def test_content_is_sent_if_the_user_asks(traces, hibernate_env):
    deploy(traces, content=True)
    hibernate_env.client.start(ask).result()
    assert "INV-1" in traces.take()[1]
