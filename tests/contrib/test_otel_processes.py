"""Real workers, whose SDK writes spans, metrics and log records to files."""

import json
import re
import shutil
import sys
import time
from pathlib import Path

import pytest

from hibernate.testing.harness.polling import eventually
from support.scanning import matches
from support.site import reaches

pytest.importorskip("opentelemetry.sdk")

ROOT = Path(__file__).parents[2]
TELEMETRY = """
import json, logging
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider, export
from hibernate.contrib.otel import instrument

instrument()  # Before there are providers.

def lines(kind):
    out = open(f"{os.getpid()}.{kind}", "a")
    return dict(out=out, formatter=lambda one: one.to_json(indent=None) + "\\n")

tracers = TracerProvider()
tracers.add_span_processor(export.PROCESSOR(export.ConsoleSpanExporter(**lines("spans"))))
trace.set_tracer_provider(tracers)
reader = PeriodicExportingMetricReader(ConsoleMetricExporter(**lines("metrics")), INTERVAL)
metrics.set_meter_provider(MeterProvider([reader]))

handler = logging.FileHandler(f"{os.getpid()}.logs")
handler.format = lambda record: json.dumps(vars(record), default=repr)
logging.getLogger("hibernate").addHandler(handler)

@hibernate.agent
async def napper(seconds):
    await hibernate.sleep(seconds)
"""
DISPUTE = """
@hibernate.tool(effect="read")
async def model(customer):
    log("model")
    return f"{customer} is owed money"

@hibernate.tool
def refund(customer):
    log("refund")
    die_once()

@refund.reconcile
def find_refund(key, customer):
    return f"refunded {customer}" if "refund" in logged() else hibernate.NOT_DONE

@hibernate.tool(effect="read")
def complain(text):
    raise ValueError(text)

@hibernate.agent
async def dispute(customer):
    answer = await hibernate.receive(f"from {customer}")
    await asyncio.gather(model(customer))
    result = await refund(customer)
    try:
        await complain(answer)
    except ValueError:
        return result

@hibernate.agent
async def failer(text):
    await complain(text)

@hibernate.agent
async def stopper(text):
    await hibernate.escalate(text)

class Brittle:
    def __init__(self, text):
        self.text = text

    def __setstate__(self, state):
        if os.path.exists("broken"):
            raise ValueError(state["text"])
        vars(self).update(state)

@hibernate.agent
async def holder(text):
    held = Brittle(text)
    await hibernate.receive("go")
    return held.text
"""


def write(site, source="", processor="SimpleSpanProcessor", interval=200):
    site.write(TELEMETRY.replace("PROCESSOR", processor).replace("INTERVAL", str(interval)) + source)


def read(site, kind, pid="*"):
    texts = (path.read_text() for path in site.folder.glob(f"{pid}.{kind}"))
    return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]


def spans(site, name, pid="*"):
    found = (span for span in read(site, "spans", pid) if span["name"] == name)
    return sorted(found, key=lambda span: span["start_time"])


def link(span, relation):
    (found,) = (one["context"] for one in span["links"] if one["attributes"]["hibernate.link"] == relation)
    return found


def latest_points(site, name, pid="*"):
    exports = [
        one["resource_metrics"][0]["scope_metrics"][0]["metrics"] for one in read(site, "metrics", pid)
    ]
    found = [metric["data"]["data_points"] for one in exports for metric in one if metric["name"] == name]
    return found[-1] if found else []


def test_after_a_kill_the_effect_happened_once_and_the_traces_are_linked_and_impersonal(site):
    write(site, DISPUTE)
    # No detector would know most of these.
    customer, id, tag, value, name = planted = "ada@example.com", "crm-quokka", "wombat", "numbat", "bilby"
    first = site.worker()
    case = site.client.start("dispute", customer, id=id, tags={tag: tag})
    eventually(lambda: spans(site, "wake dispute"))
    case.signal(f"from {customer}", value)
    assert first.wait(timeout=60) == -9
    second = site.worker()
    assert case.result(timeout=60) == f"refunded {customer}"
    assert site.ledger == ["model", "refund"]

    (slept,) = spans(site, "wake dispute", first.pid)
    (finished,) = eventually(lambda: spans(site, "wake dispute", second.pid))
    (crash,), (model,), (found,) = (spans(site, one) for one in ("crash", "tool model", "reconcile refund"))
    assert (link(finished, "crash"), link(crash, "next")) == (crash["context"], finished["context"])
    assert crash["parent_id"] == model["parent_id"] != slept["context"]["span_id"]  # The killed wake.
    assert link(crash, "previous") == slept["context"]
    assert found["parent_id"] == finished["context"]["span_id"] and spans(site, "tool refund") == []
    assert finished["attributes"]["hibernate.wake.after_crash"]

    failed, stopped, held = (site.client.start(one, value) for one in ("failer", "stopper", "holder"))
    unknown = site.client.start(name)
    reaches(held, "hibernated")
    (site.folder / "broken").touch()
    held.signal("go")
    reaches(failed, "failed"), reaches(stopped, "needs_attention")
    assert value in reaches(held, "needs_attention").reason
    assert eventually(lambda: spans(site, "wake"))[0]["attributes"]["hibernate.agent.ref"] == unknown.ref
    second.terminate()
    second.wait(timeout=30)
    assert spans(site, "wake failer")[0]["attributes"]["error.type"] == "ValueError"
    everything = json.dumps([read(site, kind) for kind in ("spans", "metrics", "logs")]) + site.output
    assert matches(planted, everything.encode()) == [] and "hibernate.written" in everything
    fields = "hibernate_event", "hibernate_ref", "hibernate_agent", "hibernate_error", "hibernate_reason"
    assert {tuple(map(record.get, fields)) for record in read(site, "logs")} >= {
        ("agent_failed", failed.ref, "failer", "ValueError", None),
        ("needs_attention", stopped.ref, "stopper", None, "escalated"),
        ("needs_attention", held.ref, "holder", None, "code_changed"),
    }
    for command in ("status", "log", "inspect"):
        shown = site.cli(command, finished["attributes"]["hibernate.agent.ref"])
        assert shown.returncode == 0 and "completed" in shown.stdout


def test_each_of_several_processes_reports_the_whole_fleet(site):
    write(site)
    cases = [site.client.start("napper", seconds) for seconds in (0, 0, 3600, 3600, 3600)]
    parent = site.worker("--processes", "2")

    def counts(pid):
        points = latest_points(site, "hibernate.agents", pid)
        return {one["attributes"]["hibernate.agent.state"]: one["value"] for one in points if one["value"]}

    def reports():
        return [counts(path.stem) for path in site.folder.glob("*.metrics") if path.stem != str(parent.pid)]

    eventually(lambda: reports() == [{"completed": 2, "hibernated": 3}] * 2)
    refs = {span["attributes"]["hibernate.agent.ref"] for span in spans(site, "wake napper")}
    assert refs == {case.ref for case in cases}


def test_a_late_timer_is_measured_from_its_time_and_links_outlast_redis(site, redis_server):
    write(site)
    first, case = site.worker(), site.client.start("napper", 2)
    wake_at = reaches(case, "hibernated").wake_at.timestamp()
    first.terminate()
    first.wait(timeout=30)
    redis_server.client.flushall()
    time.sleep(max(wake_at + 0.5 - time.time(), 0))
    site.worker()
    case.result(timeout=60)
    eventually(lambda: len(spans(site, "wake napper")) == 2)
    slept, woken = spans(site, "wake napper")
    assert 0.5 <= woken["attributes"]["hibernate.wake.delay"] <= time.time() - wake_at
    assert link(woken, "previous") == slept["context"]


def test_a_stock_rq_worker_exports_before_each_fork_ends(site):
    write(site, processor="BatchSpanProcessor", interval=3_600_000)
    site.spawn(sys.executable, "-m", "hibernate", "scheduler")
    site.spawn(
        sys.executable, "-m", "rq.cli", "worker", "-c", "hibernate.store.rq_config", "-S", "json", "hibernate"
    )
    assert site.python("-c", "import app; app.hibernate.Client().start(app.napper, 0.2)").returncode == 0
    eventually(lambda: len(spans(site, "wake napper")) == 2)
    slept, woken = spans(site, "wake napper")
    assert link(woken, "previous") == slept["context"]
    eventually(
        lambda: latest_points(site, "hibernate.wake.delay") and latest_points(site, "hibernate.agents")
    )


def test_the_example_and_the_pages_code_run(bare_site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", "0")
    shutil.copy(ROOT / "examples/traced_refund.py", bare_site.folder)
    output = bare_site.python("traced_refund.py").stdout
    assert "refunded 4900 cents" in output and re.search(r"wake dispute, previous \w{32}", output)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/how-to/collect-telemetry.md").read_text(), re.DOTALL
    )
    agent = "@hibernate.agent\nasync def one():\n    raise KeyError\n\nhibernate.run(one)\n"
    bare_site.write("\n".join([*blocks, agent]))
    done = bare_site.python("app.py")
    assert '"name": "wake one"' in done.stdout and '"name": "hibernate.wake.delay"' in done.stdout
    assert re.search(r"WARNING agent_failed \w{32} Agent one", done.stderr)
