"""A resource that has died is made again, and one may be made for each thread."""

import asyncio
import gc
import io
import sqlite3
import subprocess
import sys
import threading

import httpx
import pytest

import hibernate
from hibernate import BadArgument, agent, resource, tool
from hibernate.testing.harness.polling import eventually

EVENTS = []


@pytest.fixture(autouse=True)
def _empty():
    EVENTS.clear()


class Shop:
    closed = True  # This is no sign that it is dead.


@resource
def shop():
    return Shop()


@resource
def process():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as running:
        yield running
        running.kill()


@resource
def buffer():
    yield io.StringIO()
    EVENTS.append("cleaned up")


@resource
async def web():
    async with httpx.AsyncClient() as client:
        yield client


@resource(alive=lambda state: state["ok"])
def custom():
    return {"ok": True}


async def fail_when(event):
    await event.wait()
    raise ConnectionError


@resource
async def grouped():
    async with asyncio.TaskGroup() as group:
        task = group.create_task(fail_when(event := asyncio.Event()))
        yield event
        task.cancel()


KINDS = {
    "process": (process, lambda one: (one.kill(), one.wait())),
    "buffer": (buffer, lambda one: one.close()),
    "web": (web, lambda one: one.aclose()),
    "custom": (custom, lambda one: one.clear()),
    "grouped": (grouped, lambda one: one.set()),
    "shop": (shop, lambda one: None),
}


async def resolved(value):
    return await value if asyncio.iscoroutine(value) else value


@tool(effect="read")
async def is_made_again(kind):
    get, kill = KINDS[kind]
    first = await resolved(get())
    assert await resolved(get()) is first
    await resolved(kill(first))
    await asyncio.sleep(1)
    return await resolved(get()) is not first


@agent
async def killing(kind):
    return await is_made_again(kind)


@pytest.mark.quick
@pytest.mark.parametrize("kind", KINDS)
def test_only_a_dead_value_is_made_again(start, kind):
    assert start(killing, kind).result() is (kind != "shop")
    assert (["cleaned up"] if kind == "buffer" else []) == EVENTS


@agent
async def holding():
    held = buffer()
    held.close()
    buffer()
    await hibernate.sleep(3600)
    return held is buffer() and not held.closed


def test_an_agent_that_holds_a_dead_value_wakes_with_the_new_one(start):
    assert start(holding).result()


@resource(per_thread=True)
def database():
    connection = sqlite3.connect(":memory:")
    yield connection
    connection.close()  # This raises in any other thread.
    EVENTS.append(threading.get_ident())


@tool(effect="read")
def query():
    assert database() is database()
    return database().execute("select 1").fetchone()[0]


@agent
async def querying():
    return await asyncio.gather(query(), query(), query())


def test_each_thread_has_its_own_value_and_closes_it(start):
    assert start(querying).result() == [1, 1, 1]
    eventually(lambda: gc.collect() >= 0 and len(EVENTS) == 3)


def test_malformed_options_are_refused():
    with pytest.raises(BadArgument, match="is async"):
        resource(per_thread=True)(web.factory)
    with pytest.raises(BadArgument, match="not 'ok'"):
        resource(alive="ok")(Shop)


SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    params, result = request.get("params") or {}, {"tools": []}
    if request["method"] == "initialize":
        info = {"name": "kb", "version": "1"}
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {}, "serverInfo": info}
    elif params.get("name") == "exit":
        break
    elif request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": str(__import__("os").getpid())}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
APP = """
import sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

@hibernate.resource
async def kb():
    async with stdio_client(StdioServerParameters(command=sys.executable, args=["server.py"])) as streams:
        async with ClientSession(*streams) as session:
            await session.initialize()
            yield session

@hibernate.tool(effect="read")
async def call(name):
    answer = (await (await kb()).call_tool(name, {})).content[0].text
    return answer if name == "search" else 1 / 0

@hibernate.agent
async def main():
    servers = []
    for name in ("search", "fail", "search", "exit", "search"):
        try:
            servers.append(await call(name))
        except Exception:
            pass
    return servers
"""


def test_an_mcp_server_is_started_again_only_if_it_has_exited(site):
    pytest.importorskip("mcp")
    (site.folder / "server.py").write_text(SERVER)
    site.write(APP)
    site.worker()
    first, second, third = site.client.start("main").result(120)
    assert first == second != third


@agent
async def holding_a_threads_value():
    held = database()
    held.close()
    await hibernate.sleep(3600)
    return held is database(), held.execute("select 1").fetchone()


def test_an_agent_may_hold_its_threads_value(start):
    assert start(holding_a_threads_value).result() == (True, (1,))
