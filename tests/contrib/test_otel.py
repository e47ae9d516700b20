"""In one process: the fixture, `run`, and the real SDK with in-memory exporters."""

import asyncio
import time
from types import SimpleNamespace

import pytest

pytest.importorskip("opentelemetry.sdk")

from opentelemetry import baggage, context, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import hibernate
from hibernate import observing
from hibernate.contrib.otel import instrument, uninstrument
from support import scanning

OWN = SimpleNamespace(tracer=None, calls=[])


class Telemetry:
    def __init__(self, **options):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False, **options)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        OWN.tracer, OWN.calls = self.tracers.get_tracer("app"), []
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        instrument(tracer_provider=self.tracers, meter_provider=self.meters)

    def spans(self, name=""):
        found = (span for span in self.exporter.get_finished_spans() if span.name.startswith(name))
        return sorted(found, key=lambda span: span.start_time)

    def span_of(self, ids):
        (span,) = (span for span in self.spans() if span.context.span_id == ids.span_id)
        return span

    def linked(self, span, relation):
        links = (link for link in span.links if link.attributes["hibernate.link"] == relation)
        return [self.span_of(link.context) for link in links]

    def metrics(self):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric for metric in scope.metrics}

    def values(self, name):
        points = self.metrics()[name].data.data_points
        return {next(iter(point.attributes.values()), None): point.value for point in points}


@pytest.fixture
def telemetry():
    yield Telemetry()
    uninstrument()


@hibernate.tool
def pay(what):
    with OWN.tracer.start_as_current_span("in thread", attributes={"what": what}):
        OWN.calls.append(what)
    return what


@hibernate.tool(effect="read")
async def look(what):
    with OWN.tracer.start_as_current_span("on loop", attributes={"what": what}):
        await asyncio.sleep(0.01)


@hibernate.agent
async def payer(what):
    await pay(what)
    return await hibernate.receive("go")


@hibernate.agent
async def brancher(what):
    with OWN.tracer.start_as_current_span("in agent", attributes={"what": what}):
        await asyncio.gather(pay(what), look(what))


@hibernate.agent
async def brood(count):
    for child in [await hibernate.spawn(brancher, number, id=f"kid {number}") for number in range(count)]:
        await child.result()


def test_wakes_are_linked_to_each_other_and_to_the_requests_that_caused_them(telemetry, hibernate_env):
    with OWN.tracer.start_as_current_span("request"):
        case = hibernate_env.client.start(payer, "a")
    hibernate_env.advance(86400)
    with OWN.tracer.start_as_current_span("webhook"):
        case.signal("go", 1)
    assert case.result() == 1
    wakes = telemetry.spans("wake payer")
    assert len(wakes) == len({wake.context.trace_id for wake in wakes}) > 1
    assert [wake.parent for wake in wakes] == [None] * len(wakes)
    assert telemetry.linked(wakes[0], "start") == telemetry.spans("request")
    assert [telemetry.linked(wake, "previous") for wake in wakes[1:]] == [[wake] for wake in wakes[:-1]]
    assert [span for wake in wakes for span in telemetry.linked(wake, "signal")] == telemetry.spans("webhook")
    states = [wake.attributes["hibernate.agent.state"] for wake in wakes]
    assert "hibernated" in states and states[-1] == "completed"
    for span in (*wakes, *telemetry.spans("tool"), *telemetry.spans("flush")):
        assert span.attributes["hibernate.agent.ref"] == case.ref
        assert span.attributes["hibernate.agent.name"] == "payer"
    assert all(telemetry.span_of(flush.parent) in wakes for flush in telemetry.spans("flush"))


def test_many_agents_on_one_loop_keep_their_spans_apart_and_link_to_their_parent(telemetry, site):
    hibernate.run(brood, 8)
    inner = telemetry.spans("in thread") + telemetry.spans("on loop")
    assert len(inner) == 16
    for span in inner:
        call = telemetry.span_of(span.parent)
        block = telemetry.span_of(call.parent)
        wake, what = telemetry.span_of(block.parent), span.attributes["what"]
        assert call.name == {"in thread": "tool pay", "on loop": "tool look"}[span.name]
        assert (block.attributes["what"], wake.name) == (what, "wake brancher")
        refs = {one.attributes["hibernate.agent.ref"] for one in (call, wake)}
        assert refs == {site.client.get(f"kid {what}").ref}
    starts = [span for wake in telemetry.spans("wake brancher") for span in telemetry.linked(wake, "start")]
    assert sorted(starts, key=lambda span: span.start_time) == telemetry.spans("tool spawn")
    ends = [span for wake in telemetry.spans("wake brood") for span in telemetry.linked(wake, "child")]
    assert ends and {span.name for span in ends} == {"wake brancher"}


def test_the_async_client_passes_on_its_trace_but_no_baggage_or_trace_state(telemetry, site):
    async def start():
        async with hibernate.AsyncClient() as client:
            await client.start(brancher, "a", id="one")

    state = trace.TraceState([("user", "ada-lovelace")])
    remote = trace.NonRecordingSpan(trace.SpanContext(1, 2, True, trace.TraceFlags(1), state))
    token = context.attach(baggage.set_baggage("user", "ada-lovelace", trace.set_span_in_context(remote)))
    with OWN.tracer.start_as_current_span("request"):
        asyncio.run(start())
    context.detach(token)
    assert b"ada-lovelace" not in scanning.under_agents_keys(site)
    hibernate.run(brancher, "a", id="one")
    assert telemetry.linked(telemetry.spans("wake")[0], "start") == telemetry.spans("request")


@hibernate.agent
async def in_a_current_span():
    with OWN.tracer.start_as_current_span("held"):
        await pay("before")
        await hibernate.sleep(0.05)
        await pay("after")


@hibernate.agent
async def in_a_block():
    with OWN.tracer.start_span("held") as span:
        await pay("before")
        await hibernate.sleep(0.05)
        span.set_attribute("late", True)
        await pay("after")


@hibernate.agent
async def in_a_variable():
    span, wake = OWN.tracer.start_span("held"), trace.get_current_span()
    await pay("before")
    await hibernate.sleep(0.05)
    await pay("after")
    wake.add_event("late")
    span.end()


@pytest.mark.parametrize("agent, count", [(in_a_current_span, 2), (in_a_block, 1), (in_a_variable, 1)])
def test_a_span_held_across_a_wait_is_exported_and_calls_show_once(telemetry, site, caplog, agent, count):
    hibernate.run(agent)
    assert OWN.calls == ["before", "after"] and len(telemetry.spans("tool pay")) == 2
    held, wakes = telemetry.spans("held"), telemetry.spans("wake")
    assert len(wakes) == 2 and [telemetry.span_of(span.parent) for span in held] == wakes[:count]
    assert all(span.status.is_ok for span in telemetry.spans())
    assert [record for record in caplog.records if record.name.startswith("opentelemetry")] == []


@pytest.mark.parametrize("agent", [in_a_current_span, in_a_block, in_a_variable])
def test_agents_run_the_same_when_nothing_is_sampled(hibernate_env, agent):
    telemetry = Telemetry(sampler=ALWAYS_OFF)
    try:
        case = hibernate_env.client.start(agent)
        hibernate_env.advance(1)
        case.result()
    finally:
        uninstrument()
    assert OWN.calls == ["before", "after"] and telemetry.spans() == []


@hibernate.tool(effect="read", retries=1)
async def flaky():
    if hibernate.current_call().attempt == 1:
        raise KeyError("no")


@hibernate.agent
async def stopper():
    await flaky()
    await hibernate.escalate("Why: not")


def test_each_attempt_has_a_span_and_a_stop_gives_its_code(telemetry, hibernate_env):
    hibernate_env.client.start(stopper)
    hibernate_env.advance(5)
    names = "hibernate.call.attempt", "hibernate.call.outcome", "error.type"
    attempts = [(*map(span.attributes.get, names), span.status.is_ok) for span in telemetry.spans("tool")]
    assert attempts == [(1, "raised", "KeyError", False), (2, "returned", None, True)]
    last = telemetry.spans("wake")[-1]
    assert (last.attributes["hibernate.agent.reason"], last.status.is_ok) == ("escalated", False)


def test_a_flood_of_signals_does_not_push_out_the_link_to_the_last_wake(telemetry, hibernate_env):
    case = hibernate_env.client.start(payer, "a")
    hibernate_env.run_until_idle()
    case.pause()
    with OWN.tracer.start_as_current_span("flood"):
        for _ in range(140):
            case.signal("noise")
    case.resume()
    case.signal("go")
    case.result()
    flooded = max(telemetry.spans("wake"), key=lambda wake: len(wake.links))
    assert len(flooded.links) == 100 and telemetry.linked(flooded, "previous")


def test_metrics_have_units_and_count_agents_by_state(telemetry, hibernate_env):
    cases = [hibernate_env.client.start(payer, what) for what in "abc"]
    cases[0].signal("go")
    cases[0].result()
    units = {name: metric.unit for name, metric in telemetry.metrics().items()}
    assert units == {
        "hibernate.agents": "{agent}",
        "hibernate.wake.delay": "s",
        "hibernate.store.lag": "s",
        "hibernate.flush.lag": "s",
        "hibernate.written": "By",
    }
    states = telemetry.values("hibernate.agents")
    assert (len(states), sum(states.values()), states["hibernated"], states["completed"]) == (8, 3, 2, 1)


@hibernate.tool(effect="read")
async def measure():
    await asyncio.sleep(0.3)
    return OWN.telemetry.values("hibernate.store.lag")[None]


@hibernate.agent
async def lagger():
    return await measure()


def test_delay_lag_and_bytes_are_what_happened(telemetry, site):
    OWN.telemetry, began = telemetry, time.monotonic()
    site.client.start(lagger, id="late")
    time.sleep(0.5)
    lag = hibernate.run(lagger, id="late")
    elapsed, metrics = time.monotonic() - began, telemetry.metrics()
    (delay,), (flushes,) = (
        metrics[f"hibernate.{name}"].data.data_points for name in ("wake.delay", "flush.lag")
    )
    assert delay.count == 1 and 0.49 < delay.sum < elapsed - 0.29
    assert 0.29 < lag <= flushes.max < elapsed - 0.49
    written, stored = telemetry.values("hibernate.written"), sum(map(len, site.stored_bytes().values()))
    assert stored < written["store"] < 2 * stored and written["redis"] > 0  # Its first head was replaced.


def test_instrumenting_twice_reports_once_and_can_be_undone(telemetry, hibernate_env):
    instrument(tracer_provider=telemetry.tracers, meter_provider=telemetry.meters)
    case = hibernate_env.client.start(payer, "a")
    hibernate_env.run_until_idle()
    assert len(telemetry.spans("tool pay")) == 1
    uninstrument()
    telemetry.exporter.clear()
    case.signal("go", 2)
    assert case.result() == 2 and telemetry.spans() == []


@pytest.mark.parametrize("method", ["on_start", "on_end"])
@pytest.mark.parametrize("error", [RuntimeError, SystemExit, asyncio.CancelledError])
def test_a_processor_that_raises_harms_no_agent(telemetry, hibernate_env, caplog, monkeypatch, method, error):
    def fail(self, span, *args, **kwargs):
        if span.instrumentation_scope.name == "hibernate":
            raise error("ada@example.com")

    monkeypatch.setattr(observing, "_has_warned", False)
    telemetry.tracers.add_span_processor(type("Broken", (SpanProcessor,), {method: fail})())
    case = hibernate_env.client.start(payer, "a")
    case.signal("go", 3)
    assert case.result() == 3 and OWN.calls == ["a"]
    assert [record.hibernate_event for record in caplog.records] == ["telemetry_failed"]
    assert "ada@" not in caplog.text
