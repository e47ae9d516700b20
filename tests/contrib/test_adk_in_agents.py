import asyncio
import itertools
import re
import shutil
import signal
from pathlib import Path

import pytest

pytest.importorskip("google.adk")

from hibernate.contrib.adk import HibernateSessionService

ROOT = Path(__file__).parents[2]
COMMON = """
from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.genai import types
from hibernate.contrib.adk import HibernateSessionService, run_turn

class Scripted(BaseLlm):
    rounds: list

    async def generate_content_async(self, llm_request, stream=False):
        turn = sum(bool(content.parts[0].function_response) for content in llm_request.contents)
        log(f"{self.model} {turn}")
        calls = [*self.rounds, []][turn]
        # The same ids in every round, as some models give.
        parts = [
            types.Part(function_call=types.FunctionCall(id=f"call{number}", name=name, args={"what": "rent"}))
            for number, name in enumerate(calls)
        ]
        yield LlmResponse(content=types.Content(role="model", parts=parts or [types.Part(text="Done.")]))

@hibernate.tool
def pay(what: str) -> str:
    log(f"pay {what}")
    return "paid"

def clerk(name, *rounds, tools=(pay,)):
    return LlmAgent(name=name, model=Scripted(model=name, rounds=rounds), tools=list(tools))

def runner_of(root, service):
    app = App(name="shop", root_agent=root, resumability_config=ResumabilityConfig(is_resumable=True))
    return Runner(app=app, session_service=service)

@hibernate.agent
async def main():
    events = await run_turn(runner, "Pay.", user_id="ada")
    parts = [part for event in events if event.content for part in event.content.parts]
    return [one.text or one.function_response.response["result"] for one in parts if not one.function_call]
"""


@pytest.mark.parametrize("loses_redis", [False, True])
def test_killed_between_an_effect_and_its_event_a_turn_finishes_with_nothing_repeated(
    site, restarting, loses_redis
):
    site.write(
        COMMON
        + f"""
import hibernate.contrib._log.log as book
write = book.Log.write

def dying(self, make):
    if logged()[-1:] == ["pay rent"] and first_time(len(logged())):
        if {loses_redis}:
            self._backend.redis.flushall()
        die_once(f"death{{len(logged())}}")
    write(self, make)

book.Log.write = dying
runner = runner_of(clerk("model", ["pay"], ["pay", "pay"]), HibernateSessionService())
"""
    )
    handle = site.client.start("main")
    assert restarting.until_ended(handle) == 2
    assert handle.result(0) == ["paid", "paid", "paid", "Done."]
    assert site.ledger == ["model 0", "pay rent", "model 1", "pay rent", "pay rent", "model 2"]


@pytest.mark.parametrize(
    ("root", "names"),
    [
        ("one", ["one"]),
        (
            "SequentialAgent(name='all', sub_agents=[SequentialAgent(name='some', sub_agents=[one]), two])",
            ["one", "two"],
        ),
    ],
    ids=["one agent", "nested sequences"],
)
def test_killed_after_any_event_nothing_is_repeated(site, restarting, monkeypatch, root, names):
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "0.5")
    site.write(
        COMMON
        + f"""
class Dying(HibernateSessionService):
    async def append_event(self, session, event):
        await super().append_event(session, event)
        if session.id == str(len(session.events)):
            die_once(session.id)
        return event

one, two = clerk("one", ["pay"]), clerk("two", ["pay"])
runner = runner_of({root}, Dying())
"""
    )
    expected = [line for name in names for line in (f"{name} 0", "pay rent", f"{name} 1")]
    for event in itertools.count(1):
        handle = site.client.start("main", id=str(event))
        deaths = restarting.until_ended(handle)
        assert (event, handle.result(0), site.ledger) == (event, ["paid", "Done."] * len(names), expected)
        (site.folder / "ledger").unlink()
        if not deaths:
            break
    assert event > 4 * len(names)


def test_a_tool_that_takes_its_context_outlives_a_kill_with_its_changes_to_the_state(site, restarting):
    site.write(
        COMMON
        + """
from google.adk.tools import ToolContext

@hibernate.tool
def charge(what: str, tool_context: ToolContext) -> str:
    log(f"charge {what}")
    tool_context.state["user:charged"] = what
    return "charged"

root = clerk("model", ["charge"], tools=[charge])
root.after_tool_callback = lambda **_: die_once()
runner = runner_of(root, HibernateSessionService())
"""
    )
    handle = site.client.start("main")
    assert restarting.until_ended(handle) == 1
    assert (handle.result(0), site.ledger) == (["charged", "Done."], ["model 0", "charge rent", "model 1"])
    state = asyncio.run(HibernateSessionService().get_user_state(app_name="shop", user_id="ada"))
    assert state == {"charged": "rent"}


def test_a_turn_whose_session_is_deleted_midway_stops_before_it_repeats_an_effect(site, restarting):
    site.write(
        COMMON
        + """
async def wait(what: str) -> str:
    return await hibernate.receive("go")

runner = runner_of(clerk("model", ["pay"], ["wait"], tools=[pay, wait]), HibernateSessionService())
"""
    )
    handle = site.client.start("main", id="s")
    restarting.until(lambda: handle.status().state == "hibernated")
    restarting.stop()
    asyncio.run(HibernateSessionService().delete_session(app_name="shop", user_id="ada", session_id="s"))
    handle.signal("go", "gone")
    restarting.until_ended(handle)
    assert handle.status().reason.startswith("drifted") and site.ledger.count("pay rent") == 1


def test_a_call_that_waits_for_approval_goes_on_in_another_process(site, restarting):
    site.write(
        COMMON
        + """
@hibernate.tool(approval=True)
def large(what: str) -> str:
    log("large")
    return "approved"

runner = runner_of(clerk("model", ["pay", "large"], tools=[pay, large]), HibernateSessionService())
"""
    )
    handle = site.client.start("main")
    restarting.until(lambda: handle.status().state == "hibernated")
    restarting.stop(signal.SIGTERM)
    handle.approve(handle.status().pending_calls[0].id)
    restarting.until_ended(handle)
    assert handle.result(0) == ["paid", "approved", "Done."]
    assert site.ledger == ["model 0", "pay rent", "large", "model 1"]


def test_the_example_sleeps_between_messages(site, restarting):
    shutil.copy(ROOT / "examples/adk_refunds.py", site.folder / "app.py")
    handle, service = (
        site.client.start("support", "ada@example.com", id="ticket-1"),
        HibernateSessionService(),
    )
    handle.signal("message", "Please refund order 1042.")
    restarting.until(lambda: "Refunding" in site.output and handle.status().state == "hibernated")
    restarting.stop()
    for text in ("And 7.", "close"):
        handle.signal("message", text)
    restarting.until_ended(handle)
    assert handle.result(0) == ["Order 1042 is refunded.", "Order 7 is refunded."]
    assert site.output.count("Refunding order") == 2
    namesake = asyncio.run(service.create_session(app_name="shop", user_id="bob", session_id="ticket-1"))
    handle.erase(keep_record=True)
    assert asyncio.run(service.list_sessions(app_name="shop")).sessions == [namesake]
    assert "is refunded" in site.cli("inspect", "session/shop/ada@example.com/ticket-1").stdout


def test_the_code_in_the_docs_runs(site, restarting):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/adk.md").read_text(), re.DOTALL)
    example = (ROOT / "examples/adk_refunds.py").read_text().partition("@hibernate.tool")[0]
    site.write(example + "model = ScriptedModel(model='scripted')", "models")
    site.write(code)
    handle = site.client.start("support", "ada")
    handle.signal("message", "Refund 1042.")
    restarting.until_ended(handle)
    assert handle.result(0) == "refunded 1042"


def test_a_retry_after_a_tools_error_repeats_no_neighbours_effect_and_no_model_call(site, restarting):
    site.write(
        COMMON
        + """
@hibernate.tool(not_done_on=ValueError)
def fragile(what: str) -> str:
    if first_time("fragile"):
        time.sleep(0.5)
        raise ValueError("refused")
    return "mended"

runner = runner_of(clerk("model", ["pay", "fragile"], tools=[pay, fragile]), HibernateSessionService())
"""
    )
    handle = site.client.start("main")
    restarting.until_ended(handle)
    assert handle.status().state == "failed"
    handle.retry()
    restarting.until_ended(handle)
    assert handle.result(0) == ["paid", "mended", "Done."]
    assert site.ledger == ["model 0", "pay rent", "model 1"]


@pytest.mark.parametrize("late", ["quick", "slow"])
def test_one_of_two_parallel_agents_outlives_the_other_and_a_kill_and_is_cancelled(site, restarting, late):
    site.write(
        COMMON
        + f"""
from google.adk.agents import ParallelAgent

@hibernate.resumable
async def wait(what: str) -> str:
    await pay("fee")
    while "quick 1" not in logged():
        await asyncio.sleep(0.02)
    await asyncio.sleep(2)
    die_once()
    return await hibernate.receive("never")

both = ParallelAgent(name="both", sub_agents=[clerk("quick", ["pay"]), clerk("slow", ["wait"], tools=[wait])])
both.find_agent({late!r}).before_model_callback = lambda **_: asyncio.sleep(0.5)
runner = runner_of(both, HibernateSessionService())
"""
    )
    handle = site.client.start("main")
    assert restarting.until(lambda: handle.status().state == "hibernated") == 1
    handle.cancel()
    restarting.until_ended(handle)
    assert handle.status().state == "cancelled"
    assert sorted(site.ledger) == ["pay fee", "pay rent", "quick 0", "quick 1", "slow 0"]


@pytest.mark.parametrize("where", ["tools=[decline]", "tools=[hibernate.tool(decline)]", "plugin"])
def test_an_errors_text_stays_out_of_the_workers_log(site, restarting, where):
    site.write(
        COMMON
        + f"""
import logging
from google.adk.plugins.base_plugin import BasePlugin

def decline(what: str) -> str:
    raise ValueError("no card for " + "@".join(["ada", "example.com"]))

class Declining(BasePlugin):
    async def after_tool_callback(self, **_):
        decline("rent")

if {where == "plugin"}:
    runner = runner_of(clerk("model", ["pay"]), HibernateSessionService())
    runner.plugin_manager.register_plugin(Declining("declining"))
else:
    runner = runner_of(clerk("model", ["decline"], {where}), HibernateSessionService())
logging.getLogger("google_adk.test").error("Outside an agent: %s", ValueError("as it was"))
"""
    )
    handle = site.client.start("main")
    restarting.until_ended(handle)
    assert handle.status().state == "failed"
    assert "ada@example.com" not in site.output
    assert "google_adk logged a ValueError" in site.output and ", in decline" in site.output
    assert "Outside an agent: as it was" in site.output


WORKFLOW = """
from google.adk.workflow import Workflow

async def first(node_input):
    return await pay("fee")

async def last(node_input):
    return await {last}("tip")

middle = clerk("model", ["pay"], ["{last}"], tools={tools})
flow = Workflow(name="flow", edges=[("START", first, middle, last)])
"""


@pytest.mark.parametrize(
    ("dies_after", "pays_for"),
    [(0, 0), (0.1, 0.2), (0.3, 0)],
    ids=["at once", "during the node's effect", "after the node's effect"],
)
def test_killed_before_or_after_any_event_a_workflow_repeats_no_effect(
    site, restarting, monkeypatch, dies_after, pays_for
):
    """ADK runs a node while it saves the event that says so. A kill there can come inside an effect."""
    monkeypatch.setenv("HIBERNATE_LEASE_SECONDS", "0.5")
    site.write(
        COMMON
        + f"""
@hibernate.tool
def pay(what: str) -> str:
    log(f"pay {{what}} {{hibernate.current_call().key}}")
    time.sleep({pays_for})
    return "paid"

@pay.reconcile
def find_payment(key, what):
    return "paid" if f"pay {{what}} {{key}}" in logged() else hibernate.NOT_DONE
"""
        + WORKFLOW.format(last="pay", tools="[pay]")
        + f"""
import collections

moments = collections.Counter()

async def pass_moment(session):
    moments[session.id] += 1
    if session.id == str(moments[session.id]) and first_time(f"moment {{session.id}}"):
        if {dies_after}:
            await asyncio.sleep({dies_after})
        die_once(session.id)

class Dying(HibernateSessionService):
    async def append_event(self, session, event):
        await pass_moment(session)
        await super().append_event(session, event)
        await pass_moment(session)
        return event

runner = runner_of(flow, Dying())
"""
    )
    for moment in itertools.count(1):
        handle = site.client.start("main", id=str(moment))
        deaths = restarting.until_ended(handle)
        paid = [line.split()[1] for line in site.ledger if line.startswith("pay")]
        assert (moment, handle.result(0), paid) == (
            moment,
            ["paid", "paid", "Done."],
            ["fee", "rent", "rent", "tip"],
        )
        assert len(site.ledger) <= 8  # At most the model call that was cut off is made again.
        (site.folder / "ledger").unlink()
        if not deaths:
            break
    assert moment > 16


def test_a_workflows_nodes_hibernate_for_approval(site, restarting):
    site.write(
        COMMON
        + """
@hibernate.tool(approval=True)
def large(what: str) -> str:
    log(f"large {what}")
    return "approved"
"""
        + WORKFLOW.format(last="large", tools="[pay, large]")
        + "runner = runner_of(flow, HibernateSessionService())"
    )
    handle = site.client.start("main")
    for what in ("rent", "tip"):
        restarting.until(lambda what=what: _hibernates_for(handle, what))
        restarting.stop()
        handle.approve(handle.status().pending_calls[0].id)
    restarting.until_ended(handle)
    assert handle.result(0) == ["paid", "approved", "Done."]
    assert site.ledger == ["pay fee", "model 0", "pay rent", "model 1", "large rent", "model 2", "large tip"]


def _hibernates_for(handle, what):
    status = handle.status()
    return status.state == "hibernated" and [one.arguments for one in status.pending_calls] == [
        {"what": what}
    ]
