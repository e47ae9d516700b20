"""An outage delays a run whose framework saves its own progress, and changes nothing else."""

import signal

import pytest

from hibernate.testing.harness.polling import eventually

SHOP = """
from hibernate.errors import RedisUnavailable, StoreUnavailable

@hibernate.tool
def pay(what: str) -> str:
    '''Pay for something.'''
    log(f"pay {what}")
    return "paid"
"""
LANGGRAPH = """
import operator
from typing import Annotated, TypedDict
from langgraph.graph import START, StateGraph
from hibernate.contrib.langgraph import HibernateSaver, run_graph

class State(TypedDict):
    done: Annotated[list, operator.add]

async def rent(state):
    return {"done": [await pay("rent")]}

def report(state):
    return {"done": ["Done."]}

graph = StateGraph(State).add_sequence([rent, report]).add_edge(START, "rent").compile(HibernateSaver())

@hibernate.agent
async def main():
    await run_graph(graph, {"done": ["Pay."]})
    config = {"configurable": {"thread_id": "case"}}
    history = [one.values.get("done") async for one in graph.aget_state_history(config)]
    assert history == [["Pay.", "paid", "Done."][:length] for length in (3, 2, 1, 0)], history
    return history[0]
"""
ADK = """
from google.adk.agents import LlmAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.genai import types
from hibernate.contrib.adk import HibernateSessionService, run_turn

class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        call = types.Part(function_call=types.FunctionCall(name="pay", args={"what": "rent"}))
        part = types.Part(text="Done.") if len(llm_request.contents) > 1 else call
        yield LlmResponse(content=types.Content(role="model", parts=[part]))

service = HibernateSessionService()
clerk = LlmAgent(name="clerk", model=Scripted(model="scripted"), tools=[pay])
app = App(name="shop", root_agent=clerk, resumability_config=ResumabilityConfig(is_resumable=True))
runner = Runner(app=app, session_service=service)

@hibernate.agent
async def main():
    await run_turn(runner, "Pay.", user_id="ada")
    session = await service.get_session(app_name="shop", user_id="ada", session_id="case")
    parts = [part for event in session.events if event.content for part in event.content.parts]
    return [one.text or one.function_response.response["result"] for one in parts if not one.function_call]
"""
# Every fourth call fails, among those that a framework's log makes.
FAILING = """
import itertools, traceback
from hibernate.runtime.process.leases import Leases
from hibernate.store.objects.folder import FolderStore

def in_log():
    return any("contrib/_log/log.py" in frame.filename for frame in traceback.extract_stack())

def fail(owner, name, error, *, is_made=False, every=4, only=lambda *args: True):
    original, calls = getattr(owner, name), itertools.count()

    def failing(*args, **kwargs):
        if not (in_log() and only(*args)) or next(calls) % every:
            return original(*args, **kwargs)
        if is_made:
            original(*args, **kwargs)
        raise error("It is down.")

    setattr(owner, name, failing)

def is_head(store, key, *_):
    return key.endswith("/head")
"""
FAULTS = {
    "read": "fail(FolderStore, 'get', StoreUnavailable, only=lambda _, key: first_time(key[-4:]))",
    "write": "fail(FolderStore, 'put', StoreUnavailable, only=is_head)",
    "lost reply": "fail(FolderStore, 'put', StoreUnavailable, is_made=True, only=is_head)",
    "redis": "fail(Leases, 'renew', RedisUnavailable)",
}


@pytest.fixture(params=["langgraph", "google.adk"])
def app(request):
    pytest.importorskip(request.param)
    return SHOP + (LANGGRAPH if request.param == "langgraph" else ADK) + FAILING


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_waits_for_the_server_and_saves_each_step_once(site, app, fault):
    site.write(app + FAULTS[fault])
    site.worker()
    assert site.client.start("main", id="case").result(90) == ["Pay.", "paid", "Done."]
    assert site.ledger == ["pay rent"] and "It is down. Trying again" in site.output


def test_a_worker_that_cannot_write_the_log_hands_the_run_over(site, app):
    down = """
def put(*args, put=FolderStore.put, **kwargs):
    if in_log() and logged() and is_first:
        raise StoreUnavailable("It is down.")
    return put(*args, **kwargs)

is_first, FolderStore.put = first_time("worker"), put
"""
    site.write(app + down)
    unable, handle = site.worker(), site.client.start("main", id="case")
    eventually(lambda: "It is down. Trying again" in site.output)
    site.worker()
    assert handle.result(90) == ["Pay.", "paid", "Done."] and site.ledger == ["pay rent"]
    unable.send_signal(signal.SIGTERM)
    assert unable.wait(60) == 0


def test_a_call_that_blocks_the_loop_gives_its_agent_up(site):
    pytest.importorskip("langgraph")
    blocking = """
@hibernate.agent
async def looking():
    return graph.get_state({"configurable": {"thread_id": "other"}}).values

if first_time("worker"):
    fail(FolderStore, "get", StoreUnavailable, every=1)
"""
    site.write(SHOP + LANGGRAPH + FAILING + blocking)
    site.worker()
    handle = site.client.start("looking")
    eventually(lambda: "went to another worker" in site.output)
    site.worker()
    assert handle.result(90) == {}
