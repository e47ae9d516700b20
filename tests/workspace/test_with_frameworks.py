"""Workspaces under frameworks, which do not run all of their code again on waking."""

import importlib
from typing import Any, TypedDict

import pytest

import hibernate
from hibernate.snapshot import sentinels
from support.leaving import WAYS, leave_at_every_boundary

pytest.importorskip("langgraph")

BUILT = FRAMEWORK = None


class State(TypedDict, total=False):
    files: Any
    text: str


def append_plainly(path: str, text: str) -> str:
    """Append to a file."""
    with open(path, "a") as file:
        file.write(text)
    return "done"


append = hibernate.tool(effect="idempotent", name="append")(append_plainly)


@hibernate.tool(approval=hibernate.Approval(timeout=86400))
def ship(path: str) -> str:
    """Read a file, once a person agrees."""
    with open(path) as file:
        return file.read()


@hibernate.tool(effect="read", limit=hibernate.Limit("fetches", rate="1/m"), retries=3)
def fetch(path: str) -> str:
    """Append to a file, and succeed at the second attempt."""
    append_plainly(path, "f")
    if hibernate.current_call().attempt == 1:
        raise hibernate.RetryAfter(3600)
    return "fetched"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["pydantic_ai", "openai_agents", "langgraph", "adk"])
def test_a_models_tools_work_on_a_path_in_text(hibernate_env, monkeypatch, name, way):
    @hibernate.agent
    async def assistant():
        files = hibernate.Workspace()
        hibernate.publish(path=str(files.path / "file"))
        await (await hibernate.receive_request("begin")).reply()
        said = FRAMEWORK.output(await FRAMEWORK.run(BUILT, "Begin."))
        await hibernate.sleep(60)
        return said, (files.path / "file").read_text()

    leave_at_every_boundary(monkeypatch, way)
    handle = hibernate_env.client.start(assistant)
    hibernate_env.run_until_idle()
    path = handle.published()
    calls = [("append_plainly", path | {"text": "a"}), ("fetch", path), ("ship", path)]
    monkeypatch.setitem(globals(), "FRAMEWORK", importlib.import_module(f"support.scripted_{name}"))
    built = FRAMEWORK.build([[call] for call in calls], [append_plainly, fetch, ship], lambda text: None)
    monkeypatch.setitem(globals(), "BUILT", built)
    sentinels._indexes.clear()
    handle.ask("begin")
    hibernate_env.advance(7200)
    handle.approve(handle.status().pending_calls[0].id)
    hibernate_env.advance(200)
    assert handle.result(timeout=0) == ("done | fetched | aff", "aff")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("maker", ["the agent", "a node"])
@pytest.mark.parametrize("pause", ["interrupt", "approval", "sleep"])
def test_each_nodes_writes_are_made_once(hibernate_env, monkeypatch, way, maker, pause):
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt

    from hibernate.contrib.langgraph import HibernateSaver, run_graph

    async def draft(state):
        files = state["files"] or hibernate.Workspace()
        await append(str(files.path / "file"), "1")
        append_plainly(files.path / "file", "2")
        return {"files": files}

    async def review(state):
        path = state["files"].path / "file"
        if pause == "interrupt":
            interrupt("Go on?")
        append_plainly(path, "3")
        await append(str(path), "4")
        if pause != "interrupt":
            await (ship(str(path)) if pause == "approval" else hibernate.sleep(60))
        append_plainly(path, "5")

    async def finish(state):
        return {"text": (state["files"].path / "file").read_text()}

    @hibernate.agent
    async def editor():
        state = await run_graph(BUILT, {"files": hibernate.Workspace() if maker == "the agent" else None})
        await hibernate.sleep(60)
        return state["text"], (state["files"].path / "file").read_text()

    graph = StateGraph(State).add_sequence([draft, review, finish]).add_edge(START, "draft")
    monkeypatch.setitem(globals(), "BUILT", graph.compile(checkpointer=HibernateSaver()))
    sentinels._indexes.clear()
    leave_at_every_boundary(monkeypatch, way)
    handle = hibernate_env.client.start(editor)
    hibernate_env.advance(100)
    if pause == "interrupt":
        handle.signal("resume", True)
    elif pause == "approval":
        handle.approve(handle.status().pending_calls[0].id)
    hibernate_env.advance(200)
    assert handle.result(timeout=0) == ("12345", "12345")
