"""Report spans and metrics to OpenTelemetry. Call `instrument()` in a module that every process imports."""

# ruff: noqa: E402
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, get_args

from hibernate.contrib._extras import require

require("otel")

from opentelemetry import context, metrics, trace
from opentelemetry.metrics import MeterProvider, Observation
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hibernate import observing
from hibernate.client.fleet import Fleet
from hibernate.client.stats import read_stats
from hibernate.errors import RedisUnavailable
from hibernate.model.manifest import State
from hibernate.observing import Facts, Kind, Watch
from hibernate.snapshot.reducers import FAMILY_REDUCERS
from hibernate.storage.backend import Backend, backend_override
from hibernate.store.redis.index import IndexIsShort

__all__ = ["instrument", "uninstrument"]

# No other fact reaches a span.
_ATTRIBUTES = {
    "ref": "hibernate.agent.ref",
    "agent": "hibernate.agent.name",
    "state": "hibernate.agent.state",
    "reason": "hibernate.agent.reason",
    "delay_seconds": "hibernate.wake.delay",
    "after_crash": "hibernate.wake.after_crash",
    "tool": "hibernate.tool.name",
    "effect": "hibernate.tool.effect",
    "call": "hibernate.call.id",
    "attempt": "hibernate.call.attempt",
    "outcome": "hibernate.call.outcome",
    "generation": "hibernate.flush.generation",
    "pack_bytes": "hibernate.flush.pack_bytes",
    "lag_seconds": "hibernate.flush.lag",
    "error_type": "error.type",
}
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)
_MOST_LINKS = 100  # Past its limit of 128 the SDK drops the oldest, which is the link to the last wake.
_SAVED_LINKS = 3  # Every commit carries them.
_EXPORT_SECONDS = 3
_W3C = TraceContextTextMapPropagator()

_current_wake: ContextVar["_Wake | None"] = ContextVar("hibernate_otel_wake", default=None)


def instrument(
    *, tracer_provider: TracerProvider | None = None, meter_provider: MeterProvider | None = None
) -> None:
    """Report to these providers, or to the global ones, which may be set later. The last call counts."""
    providers = tracer_provider, meter_provider
    if not (isinstance(observing.observer, _Observer) and observing.observer.providers == providers):
        observing.observer = _Observer(*providers)
    FAMILY_REDUCERS[Span] = _reduce_span


def uninstrument() -> None:
    """Stop reporting. Wakes that are under way still end their spans."""
    observing.observer = None


class _Observer:
    """Turns what the runtime reports into spans and measurements."""

    def __init__(self, tracers: TracerProvider | None, meters: MeterProvider | None) -> None:
        self.providers = tracers, meters
        self.tracer = trace.get_tracer("hibernate", tracer_provider=tracers)
        meter = metrics.get_meter("hibernate", meter_provider=meters)
        self.wake_delay, self.flush_lag = (
            meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS)
            for name, description in (
                ("hibernate.wake.delay", "From when an agent was due until a worker took it."),
                ("hibernate.flush.lag", "How long the oldest change in a flush had waited for the store."),
            )
        )
        self._written = meter.create_counter("hibernate.written", "By", "Sealed bytes that were sent.")
        meter.create_observable_gauge(
            "hibernate.agents", [_count_agents], "{agent}", "The whole fleet's agents, by state."
        )
        meter.create_observable_gauge(
            "hibernate.store.lag", [_store_lag], "s", "The age of the oldest change that the store lacks."
        )

    def begin(self, kind: Kind, facts: Facts) -> Watch:
        if kind == "host":
            return _Host(facts["backend"])
        if kind == "wake":
            return _Wake(self, facts)
        wake = _current_wake.get()
        name = f"{kind} {facts['tool']}" if "tool" in facts else kind
        return _CurrentSpan(self, name, (wake.identity if wake else {}) | facts, context.get_current())

    def trace(self) -> str | None:
        return _traceparent(trace.get_current_span())

    def link(self, relation: str, trace: str | None) -> str | None:
        return wake.link(relation, trace) if (wake := _current_wake.get()) else None

    def wrote(self, destination: str, size: int) -> None:
        self._written.add(size, {"hibernate.destination": destination})

    def export(self) -> None:
        """Flush both providers.

        This is done in threads, since an exporter whose collector is down retries past any timeout.
        """
        tracers, meters = self.providers
        for provider in (tracers or trace.get_tracer_provider(), meters or metrics.get_meter_provider()):
            if flush := getattr(provider, "force_flush", None):  # Only an SDK has it.
                thread = threading.Thread(target=flush, daemon=True)
                thread.start()
                thread.join(_EXPORT_SECONDS)


class _CurrentSpan:
    """A span that is current until it ends. It never sees an exception, only the name of its type."""

    def __init__(self, observer: _Observer, name: str, facts: Facts, parent: context.Context) -> None:
        self._observer, self._facts = observer, facts
        self._span = observer.tracer.start_span(name, parent, attributes=_attributes(facts))
        self._token = context.attach(trace.set_span_in_context(self._span, parent))

    def note(self, facts: Facts) -> None:
        self._facts |= facts

    def end(self, error_type: str | None) -> None:
        context.detach(self._token)
        facts = self._facts
        if error_type in ("CancelledError", "Dropped"):
            facts["outcome"] = "interrupted" if "tool" in facts else None
        elif error_type:
            facts["error_type"] = error_type
        self._span.set_attributes(_attributes(facts))
        if facts.get("error_type") or facts.get("state") in ("failed", "needs_attention"):
            self._span.set_status(StatusCode.ERROR)
        self._span.end()
        if "lag_seconds" in facts:
            self._observer.flush_lag.record(facts["lag_seconds"], _attributes({"agent": facts.get("agent")}))


class _Wake(_CurrentSpan):
    """A wake's span.

    It is the root of a trace of its own, since no backend keeps one trace open for weeks.
    """

    def __init__(self, observer: _Observer, facts: Facts) -> None:
        super().__init__(observer, "wake", facts, context.Context())
        self.identity = {"ref": facts["ref"]}
        self._links: list[str] = []
        self._saved: list[Span] = []
        _current_wake.set(self)

    def note(self, facts: Facts) -> None:
        super().note(facts)
        if "store_lag" in facts:
            _lags[self] = facts["store_lag"]
        if "agent" in facts and "agent" not in self.identity:
            self.identity["agent"] = facts["agent"]
            self._span.update_name(f"wake {facts['agent']}")

    def link(self, relation: str, saved: str | None) -> str | None:
        """Link this wake to a saved trace, and return the text under which this wake is to be saved.

        That text is its traceparent, and then RELATION=TRACEPARENT for each of its first links.
        """
        if saved and len(self._links) < _MOST_LINKS:
            origin, *its_links = saved.split()
            if relation == "crash":
                origin = self._mark_crash(origin, its_links)
            self._links.append(f"{relation}={origin}")
            link = _link(self._links[-1])
            self._span.add_link(link.context, link.attributes)
        own = _traceparent(self._span)
        return own and " ".join([own, *self._links[:_SAVED_LINKS]])

    def _mark_crash(self, killed: str, its_links: list[str]) -> str:
        """Add a span to the trace of a wake that was killed, whose own never ends. Return its traceparent."""
        links = list(map(_link, [*its_links, f"next={_traceparent(self._span)}"]))
        parent, attributes = _W3C.extract({"traceparent": killed}), _attributes(self.identity)
        span = self._observer.tracer.start_span("crash", parent, attributes=attributes, links=links)
        span.set_status(StatusCode.ERROR)
        span.end()
        return _traceparent(span) or killed

    def end_on_leaving(self, span: Span) -> None:
        """End a span when the wake ends, if it was made under this wake."""
        if span is not self._span and _trace_id(span) == _trace_id(self._span):
            self._saved = [span, *(one for one in self._saved if one is not span and one.is_recording())]

    def end(self, error_type: str | None) -> None:
        _lags.pop(self, None)
        for span in self._saved:
            if span.is_recording():
                span.end()
        delay, agent = self._facts["delay_seconds"], self.identity.get("agent")
        self._observer.wake_delay.record(delay, _attributes({"agent": agent}))
        super().end(error_type)
        # A resource's tasks may keep this wake's context for good, and must not keep the agent's state.
        self._facts, self._saved = {}, []


class _Host:
    """Makes a running host's backend available to the gauges."""

    def __init__(self, backend: Backend) -> None:
        _backends[self] = backend

    def note(self, facts: Facts) -> None:
        """Ignore the facts, since a host has no span."""

    def end(self, error_type: str | None) -> None:
        del _backends[self]


# These belong to the process, since a provider keeps a gauge's first callback whatever is instrumented later.
_backends: dict[_Host, Backend] = {}
_lags: dict[_Wake, Callable[[], float]] = {}


def _count_agents(_: object) -> Iterable[Observation]:
    """Return the number of agents in each state, or nothing if Redis cannot say. A zero would be believed."""
    with contextlib.suppress(RedisUnavailable, IndexIsShort):
        return [Observation(count, _attributes({"state": state})) for state, count in _by_state().items()]
    return []


def _by_state() -> dict[str, int]:
    # A test's backend has no scheduler to keep the index.
    if observing.observer and (override := backend_override()):
        return dict(read_stats(Fleet.of(override))["states"])
    if not (observing.observer and (backend := next(iter(_backends.copy().values()), None))):
        return {}
    states = dict.fromkeys(get_args(State), 0)
    for count in backend.cache.index.counts(backend.cache.identity()):
        states[count.state] += count.agents
    return states


def _store_lag(_: object) -> Iterator[Observation]:
    if observing.observer and (_backends or backend_override()):
        yield Observation(max((lag() for lag in _lags.copy().values()), default=0.0))


def _reduce_span(span: Span) -> tuple[Any, ...]:
    """Pickle a span as its identity alone, and end it with the wake, since it cannot leave its process."""
    if wake := _current_wake.get():
        wake.end_on_leaving(span)
    ids = span.get_span_context()
    return NonRecordingSpan, (SpanContext(ids.trace_id, ids.span_id, True, ids.trace_flags),)


def _traceparent(span: Span) -> str | None:
    """Return a span's W3C traceparent, without the trace state and the baggage, which may hold anything."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return carrier.get("traceparent")


def _link(text: str) -> trace.Link:
    relation, _, traceparent = text.partition("=")
    target = trace.get_current_span(_W3C.extract({"traceparent": traceparent}))
    return trace.Link(target.get_span_context(), {"hibernate.link": relation})


def _trace_id(span: Span) -> int:
    return span.get_span_context().trace_id


def _attributes(facts: Facts) -> dict[str, Any]:
    return {
        _ATTRIBUTES[name]: fact for name, fact in facts.items() if name in _ATTRIBUTES and fact is not None
    }
