"""Threads and sessions are listed and counted, and they expire."""

import asyncio
import contextlib
import json
import threading

import pytest
from typer.testing import CliRunner

import hibernate
from hibernate.cli.app import app
from hibernate.errors import RedisUnavailable
from hibernate.scheduler import expiry
from hibernate.scheduler.expiry import expire_if_due
from hibernate.scheduler.rebuild import rebuild_if_needed
from hibernate.storage.backend import open_backend
from hibernate.store.redis.cache import Cache
from support import scanning
from support.golden import GOLDEN, install
from support.site import reaches, stop

pytest.importorskip("langgraph")
pytest.importorskip("google.adk")

from langgraph.graph import START, MessagesState, StateGraph

from hibernate.contrib.adk import HibernateSessionService
from hibernate.contrib.langgraph import HibernateSaver

ADA, DAY = "ada@example.com", 86400
APP = """
from langgraph.graph import START, MessagesState, StateGraph
from hibernate.contrib.langgraph import HibernateSaver, run_graph

builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": [("ai", "Noted.")]})
graph = builder.add_edge(START, "reply").compile(checkpointer=HibernateSaver())

@hibernate.agent
async def writes(threads, waits=False):
    for thread in threads:
        await run_graph(graph, {"messages": ["Hello."]}, {"configurable": {"thread_id": thread}})
    if waits:
        await hibernate.receive("go")
"""


def chat(thread, node=lambda state: {"messages": [("ai", "Noted.")]}, **options):
    builder = StateGraph(MessagesState).add_node("reply", node).add_edge(START, "reply")
    graph = builder.compile(checkpointer=HibernateSaver())
    return graph.invoke({"messages": ["Hello."]}, {"configurable": {"thread_id": thread}}, **options)


def open_session(user):
    create = HibernateSessionService().create_session
    asyncio.run(create(app_name="shop", user_id=user, session_id="s", state={"app:a": 1, "user:b": 2}))


def run(*arguments):
    done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def ids(*options):
    return [row["id"] for row in run("ls", *options)]


def threads():
    return sorted(id.removeprefix("thread/") for id in ids("--agent", "LangGraph thread"))


def rebuild():
    with contextlib.closing(open_backend()) as backend:
        rebuild_if_needed(backend, threading.Event())


def expire(monkeypatch, *, days_on, **days):
    """One scan, that many days from now, with these settings."""
    with monkeypatch.context() as patch:
        for name, value in days.items():
            patch.setenv(f"HIBERNATE_{name.upper()}_SECONDS", str(value * DAY))
        now_ms = Cache.now_ms
        patch.setattr(Cache, "now_ms", lambda self: now_ms(self) + days_on * DAY * 1000)
        patch.setattr(Cache, "take_turn", lambda *_, **__: True)
        with contextlib.closing(open_backend()) as backend:
            expire_if_due(backend, threading.Event())


@pytest.mark.parametrize("source", ["index", "rebuilt index", "store"])
def test_they_are_listed_and_counted_apart_from_agents(site, redis_server, monkeypatch, source):
    if source == "index":
        rebuild()
    site.client.start("LangGraph thread", id="t")
    chat("t"), chat("deleted"), open_session(ADA)
    HibernateSaver().delete_thread("deleted")
    if source != "index":
        redis_server.client.flushall()
    if source == "rebuilt index":
        rebuild()
    assert [one.id for one in site.client.list()] == ["t"] and site.client.list(state="completed") == []
    assert run("cancel", "--all", "--dry-run")["agents"] == [site.client.get("t").ref]
    assert {"thread/t", f"session/shop/{ADA}/s", f"user/shop/{ADA}"} < set(ids("--reveal"))
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    found, rows = run("stats"), run("ls", "--state", "stored")
    kinds = ["ADK app state", "ADK session", "ADK user state", "LangGraph thread"]
    assert (found["stored"], found["total"]) == (dict.fromkeys(kinds, 1), 1) and source.endswith(
        found["source"]
    )
    assert sorted(row["agent"] for row in rows) == kinds and ADA not in json.dumps(rows)
    assert [run("inspect", row["id"])["ref"] for row in rows] == [row["ref"] for row in rows]
    assert ids("--agent", "LangGraph thread") == ["thread/t", "t"] and ids("--state", "completed") == []
    assert ids("--after", "thread/t") == ["t"]
    assert ADA.encode() not in scanning.in_redis(redis_server)


def test_a_write_needs_no_redis_and_a_scan_or_the_next_writer_lists_what_it_missed(site, monkeypatch):
    def down(*_, **__):
        raise RedisUnavailable("down")

    rebuild()
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "track", down)
        chat("a"), chat("b")
    chat("a")
    assert threads() == ["a"]
    run("ls", "--scan")
    assert threads() == ["a", "b"]


def test_a_damaged_thread_needs_attention_until_it_is_mended(site):
    rebuild(), chat("t")
    (head,) = site.folder.glob("store/agents/*/head")
    sound = head.read_bytes()
    head.write_bytes(b"")
    assert [(row["agent"], row["state"]) for row in run("ls")] == [("LangGraph thread", "needs_attention")]
    head.write_bytes(sound)
    run("ls")
    assert ids("--state", "stored") == ["thread/t"] and run("stats")["queues"]["hibernate"]["depth"] == 0


def test_an_index_that_the_release_built_gains_its_threads(site, redis_server):
    chat("t"), rebuild()
    backend = site.client._backend
    backend.cache.forget(run("ls")[0]["ref"])
    rebuild()
    assert threads() == []
    redis_server.client.hset(backend.cache.scripts.prefix + "counts", "!", 0)
    rebuild()
    assert threads() == ["t"]


def test_a_thread_expires_with_the_last_agent_that_wrote_it_and_others_only_under_their_setting(
    site, monkeypatch
):
    site.write(APP)
    chat("plain"), chat("borrowed"), chat("needed"), open_session("u")
    worker = site.worker()
    (first := site.client.start("writes", ["own", "shared", "borrowed"])).result(timeout=120)
    sleeper = site.client.start("writes", ["shared", "sleeper's", "needed"], True)
    reaches(sleeper, "hibernated")
    stop(worker)
    everything = threads()
    assert sorted(ids("--tag", f"owner={first.ref}")) == ["thread/own", "thread/shared"]
    expire(monkeypatch, days_on=6, expire=7, thread_expire=7)
    assert threads() == everything
    with monkeypatch.context() as patch:  # A scan that has passed the threads when it comes to their agent.
        patch.setattr(expiry, "for_each_agent", lambda store, visit: [visit(first.ref)])
        expire(monkeypatch, days_on=8, expire=7)
    assert threads() == ["borrowed", "needed", "plain", "shared", "sleeper's"]
    expire(monkeypatch, days_on=999, expire=7)
    assert len(threads()) == 5 and run("stats")["stored"]["ADK session"] == 1
    expire(monkeypatch, days_on=8, thread_expire=7)
    assert threads() == ["needed", "shared", "sleeper's"]
    assert run("stats")["stored"] == {"ADK app state": 1, "ADK user state": 1, "LangGraph thread": 3}

    worker = site.worker()
    sleeper.signal("go"), sleeper.result(timeout=120)
    stop(worker)
    expire(monkeypatch, days_on=8, thread_expire=7)
    assert threads() == ["sleeper's"]
    expire(monkeypatch, days_on=8, expire=7)
    assert threads() == [] and sum(name.endswith("/key") for name in scanning.stored_objects()) == 2
    assert len(chat("own")["messages"]) == 2


@pytest.mark.parametrize("framework", ["langgraph", "adk"])
def test_in_format_1_one_with_a_sleepers_id_is_spared(site, monkeypatch, framework):
    example = GOLDEN.parents[1] / f"examples/{framework}_refunds.py"
    install(site, monkeypatch, GOLDEN / f"format-1/{framework}", example)
    before = ids("--state", "stored")
    expire(monkeypatch, days_on=999, expire=1, thread_expire=1)
    assert ids("--state", "stored") == before != []


def test_a_write_during_the_scan_keeps_a_thread(site, monkeypatch):
    chat("t")
    has_expired = expiry.has_expired
    monkeypatch.setattr(expiry, "has_expired", lambda *given: has_expired(*given) and chat("t"))
    expire(monkeypatch, days_on=8, thread_expire=7)
    assert len(chat("t")["messages"]) == 6


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_run_whose_thread_expires_under_it_fails_and_saves_no_part_of_its_state(
    site, monkeypatch, durability
):
    def expires(state):
        while threads():
            expire(monkeypatch, days_on=8, thread_expire=7)

    chat("t")
    with pytest.raises(hibernate.WrongState, match="expired"):
        chat("t", expires, durability=durability)
    inner = StateGraph(MessagesState).add_node("inner", lambda state: None).add_edge(START, "inner").compile()
    assert len(chat("t", inner, durability=durability)["messages"]) == 1
