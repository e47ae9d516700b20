"""Agents that hold hibernate's own classes and functions, in every position that an agent can be stored in.

Run as a script by a release, this stores them in `./names`. Their state refers to this code: only add to it.
"""

import asyncio
import os
import shutil
import signal
import time
from typing import Any, TypedDict

import hibernate


def log(text):
    with open("ledger", "a") as file:
        print(text, file=file)


def die_if_storing(name):
    if os.environ.get("STORING") == name:
        time.sleep(1)  # So that the intent is in the store.
        os.kill(os.getpid(), signal.SIGKILL)


@hibernate.resource
def client():
    return {"connected": True}


@hibernate.tool
def pay(what):
    log(f"paid {what!r}")
    return what


@pay.compensate
def take_back(result, what):
    log(f"took back {result!r}")


@hibernate.tool(effect="read")
def look(*values):
    log("looked")
    return len(values)


@hibernate.tool(approval=True)
def confirm(what):
    return what


@hibernate.tool
def send(what):
    die_if_storing(what.name)
    log(f"sent {what!r}")


@send.reconcile
def find_sent(key, what):
    return what


@hibernate.tool(effect="read")
def own_call():
    return hibernate.current_call().attempt, hibernate.NOT_DONE


class Desk:
    @hibernate.tool
    def stamp(self, what):
        return f"stamped {what}"


@hibernate.agent
async def kid():
    return await hibernate.receive("go")


def ours(child):
    functions = hibernate.sleep, hibernate.receive, hibernate.spawn, hibernate.escalate, hibernate.now
    return [hibernate.Signal("a", 1), child, hibernate.Signal, hibernate.NOT_DONE, pay, kid, *functions]


@hibernate.agent
async def waiting():
    from hibernate import emit, sleep

    child = await hibernate.spawn(kid, id="kid")
    values, connection, stamp = ours(child), client(), Desk().stamp
    history, unawaited, seen = hibernate.History(values), hibernate.receive("later"), await own_call()

    @hibernate.tool(effect="read")
    def local(n):
        return n + len(values)

    try:
        await hibernate.receive("never", timeout=0)
    except hibernate.SignalTimeout as error:
        kept = error
    await hibernate.receive("go")
    emit("woken")
    await sleep(0)
    await child.signal("go", "done")
    assert values == ours(child) == await history.load() and connection is client()
    assert type(kept) is hibernate.SignalTimeout and seen == (1, hibernate.NOT_DONE)
    return await child.result(), await stamp(1), await local(1), await unawaited


async def plain_helper():
    child = await hibernate.spawn(kid, id="journalled kid")
    await child.signal("go", "done")
    values = ours(child)
    long = [hibernate.Signal("n", n) for n in range(5000)]
    cycle: list[Any] = [hibernate.Signal("a", 1), pay]
    cycle.append(cycle)
    await look(values, hibernate.History(values), hibernate.Artifact(long), hibernate.Artifact(cycle))
    await pay(hibernate.Signal("fee", child))
    return await asyncio.gather(hibernate.receive_any("go"), child.result())


@hibernate.agent
async def journalled():
    return await plain_helper()


@hibernate.agent
async def approving():
    await hibernate.checkpoint(milestone="start")
    await pay(hibernate.Signal("deposit", 1))
    return await confirm(hibernate.Signal("rest", 2))


@hibernate.agent
async def escalated():
    return await hibernate.escalate("Which one?")


@hibernate.agent
async def cut_off():
    return await send(hibernate.Signal("cut_off", 1))


@hibernate.agent
async def cut_off_on_the_journal():
    return await asyncio.gather(send(hibernate.Signal("cut_off_on_the_journal", 1)))


@hibernate.agent
async def returned():
    return hibernate.Signal("a", await hibernate.spawn(kid, id="last kid", detached=True))


class State(TypedDict):
    held: Any


def make_graph():
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt

    from hibernate.contrib.langgraph import HibernateSaver

    def keep(state):
        return {"held": {"signals": [hibernate.Signal("a", hibernate.Signal("b", 2))]}}

    def ask(state):
        interrupt("Go on?")
        return {}

    builder = StateGraph(State).add_sequence([keep, ask]).add_edge(START, "keep")
    return builder.compile(checkpointer=HibernateSaver())


async def answer(question):
    return await hibernate.receive("go")


@hibernate.agent
async def in_a_graph():
    from hibernate.contrib.langgraph import run_graph

    return (await run_graph(make_graph(), {"held": None}, on_interrupt=answer))["held"]


if __name__ == "__main__":
    import subprocess
    import sys

    shutil.copy(__file__, "app.py")
    command = [sys.executable, "-m", "hibernate", "worker", "app"]
    resting = dict.fromkeys(("waiting", "journalled", "approving", "in_a_graph"), "hibernated")
    with hibernate.Client() as store:
        with subprocess.Popen(command) as worker:
            for name, state in (resting | {"escalated": "needs_attention", "returned": "completed"}).items():
                case = store.start(name, id=name)
                while case.status().state != state:
                    time.sleep(0.05)
            time.sleep(3)
            worker.terminate()
        for name in ("cut_off", "cut_off_on_the_journal"):
            store.start(name, id=name, queue=name)
            subprocess.run([*command, "--queue", name], env=os.environ | {"STORING": name})
        shutil.copytree(".hibernate/store", "names/store")
        shutil.copy(".hibernate/keys.json", "names/test-keys.json")
