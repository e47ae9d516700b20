"""A thread or session knows the agents that wrote it, and each of them leads to it."""

import contextlib

import pytest

import hibernate
from hibernate.storage.backend import open_backend
from hibernate.storage.logs.names import incarnations_called
from hibernate.storage.logs.writers import logs_of, read_writers
from support.golden import GOLDEN, install

pytest.importorskip("langgraph")
pytest.importorskip("google.adk")

from langgraph.graph import START, MessagesState, StateGraph

from hibernate.contrib.adk import HibernateSessionService
from hibernate.contrib.langgraph import HibernateSaver, run_graph
from hibernate.testing import Environment

builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": [("ai", "Noted.")]})
graph = builder.add_edge(START, "reply").compile(checkpointer=HibernateSaver())
sessions = HibernateSessionService()


def on(thread):
    return {"configurable": {"thread_id": thread}}


@hibernate.tool
def chat_in_a_tool(thread):
    graph.invoke({"messages": ["Hello."]}, on(thread))


@hibernate.tool
async def open_session(id):
    await sessions.create_session(
        app_name="shop", user_id="u", session_id=id, state={"user:a": 1, "app:b": 2}
    )


@hibernate.agent
async def writes(threads, in_a_tool, session):
    for thread in threads:
        await run_graph(graph, {"messages": ["Hello."]}, on(thread))
    if in_a_tool:
        await chat_in_a_tool(in_a_tool)
    if session:
        await open_session(session)


@pytest.fixture
def env():
    with Environment() as env:
        yield env


def run(env, *threads, in_a_tool=None, session=None, id=None):
    handle = env.client.start(writes, threads, in_a_tool, session, id=id)
    handle.result()
    return handle.ref


def refs(backend, *names):
    return sorted(incarnations_called(backend.store, backend.keys, name)[-1].ref for name in names)


def test_an_agent_owns_what_it_creates_under_any_name_but_not_the_state_that_sessions_share(env):
    agent, backend = run(env, "a", "b", in_a_tool="c", session="s"), open_backend()
    run(env, "another's")
    graph.update_state(on("a"), {"messages": ["An operator's edit."]})
    graph.checkpointer.prune(["b"])
    assert logs_of(backend, [agent]) == (refs(backend, "a", "b", "c", "session/shop/u/s"), [])


def test_a_thread_that_others_have_created_or_written_is_shared(env):
    graph.invoke({"messages": ["From a web server."]}, on("older"))
    first, second, backend = run(env, "both", "older"), run(env, "both"), open_backend()
    assert read_writers(backend.agent(*refs(backend, "both"))) == (first, (first, second))
    assert logs_of(backend, [first]) == ([], refs(backend, "both", "older"))
    assert logs_of(backend, [second]) == ([], refs(backend, "both"))
    assert logs_of(backend, [first, second]) == (refs(backend, "both"), refs(backend, "older"))


def test_a_name_that_is_used_again_has_a_new_owner(env):
    first, backend = run(env, "t", id="t"), open_backend()
    graph.checkpointer.delete_thread("t")
    assert logs_of(backend, [first]) == ([], [])
    second = run(env, "t")
    assert logs_of(backend, [second]) == (refs(backend, "t"), [])
    assert logs_of(backend, [first]) == ([], refs(backend, "t"))


@pytest.mark.parametrize(
    ("framework", "name"), [("langgraph", "thread/case"), ("adk", "session/shop/ada@example.com/case")]
)
def test_in_format_1_an_agent_owns_what_has_its_id(site, monkeypatch, framework, name):
    example = GOLDEN.parents[1] / f"examples/{framework}_refunds.py"
    install(site, monkeypatch, GOLDEN / f"format-1/{framework}", example)
    with contextlib.closing(open_backend()) as backend:
        assert logs_of(backend, [backend.keys.ref("case")]) == (refs(backend, name), [])
