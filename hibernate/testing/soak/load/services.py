"""The default load's agents that keep files, use resources, hold a schedule, or reuse an id."""

import contextlib
import sqlite3
import subprocess
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import hibernate
from hibernate.testing.soak.load.world import look_up, nap, pay
from hibernate.testing.soak.witness import load_tools

_FIRINGS = 3
_THROUGH_OUTAGES = hibernate.Retry(100, on=hibernate.Unavailable, max_delay=1)


@hibernate.resource
def printer() -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        yield process


@hibernate.resource(per_thread=True)
def calculator() -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        yield connection


@hibernate.tool(effect="read")
async def print_label(text: str) -> str:
    """Use the worker's printer, which then dies, so that the next call needs another."""
    return printer().communicate(text.encode())[0].decode()


@hibernate.tool(effect="idempotent")
def add_chapter(files: hibernate.Workspace, number: int, text: str) -> None:
    """Append to the book, in a way that would show if a crash left the lines of an unsaved attempt."""
    (square,) = calculator().execute("SELECT ? * ?", (number, number)).fetchone()
    script = 'echo "$1" >> book; mv draft "chapter-$2"; ln -sf "chapter-$2" latest'
    subprocess.run(["sh", "-c", script, "sh", f"{square} {text}", str(number)], cwd=files.path, check=True)


@hibernate.agent
async def author(email: str, phone: str, chapters: int, hour: timedelta) -> dict[str, Any]:
    """Write a book in a workspace, through plain code, a tool's subprocess, and a path that a local holds."""
    files = hibernate.Workspace()
    book = files.path / "book"
    for number in range(chapters):
        (files.path / "draft").write_text(f"Chapter {number}, for {email}.")
        await add_chapter(files, number, await print_label(phone))
        await pay(f"chapter {number}", len(book.read_text()))
        await nap(2 * hour)
    return {path.name: path.read_text() for path in sorted(book.parent.iterdir())}


@hibernate.tool(effect="idempotent", retries=_THROUGH_OUTAGES)
def report(to: str) -> None:
    call = hibernate.current_call()
    with contextlib.suppress(hibernate.AgentFinished, hibernate.AgentNotFound):
        hibernate.Client().get(to).signal("started", (call.agent_id, call.key), dedupe_key=call.key)


@hibernate.agent
async def reporter(to: str, email: str) -> None:
    """Tell another agent of this start. An agent that was started twice would do so under two keys."""
    await report(to)


@hibernate.tool(effect="idempotent", retries=_THROUGH_OUTAGES)
def set_schedule(email: str | None) -> None:
    client, id = hibernate.Client(), str(hibernate.current_call().agent_id)
    if email:
        client.schedule(id, reporter, id, email, cron="0 * * * *", overlap="allow")
    else:
        with contextlib.suppress(hibernate.AgentNotFound):
            client.remove_schedule(id)


@hibernate.agent
async def subscriber(email: str, phone: str) -> int:
    """Hold an hourly schedule until its first few firings have each started exactly one agent."""
    await look_up(email, phone)
    await set_schedule(email)
    fired: list[datetime] = []
    while len(fired) < _FIRINGS or any(b - a > timedelta(hours=1) for a, b in pairwise(fired[:_FIRINGS])):
        id, _ = await hibernate.receive("started")
        at = datetime.fromisoformat(id.rpartition("@")[2])
        assert at not in fired
        fired = sorted([*fired, at])
    await set_schedule(None)
    return _FIRINGS


@hibernate.tool(effect="idempotent", retries=_THROUGH_OUTAGES)
def come_back(email: str, visit: int) -> bool:
    """Deliver all the visits so far again, and then this one. Return False if the id has expired."""
    client, host = hibernate.Client(), str(hibernate.current_call().agent_id)
    try:
        for number in range(visit + 1):
            client.start(
                reporter, host, email, id=f"visit of {email}", if_ended="new", dedupe_key=str(number)
            )
    except hibernate.WrongState as refusal:
        if "expired" not in str(refusal):
            raise
        return False
    return True


@hibernate.tool(effect="read", retries=_THROUGH_OUTAGES)
def has_left(email: str) -> bool:
    with contextlib.suppress(hibernate.AgentNotFound):
        return hibernate.Client().get(f"visit of {email}").status().state == "completed"
    return True


@hibernate.agent
async def front_desk(email: str, phone: str, visits: int, hour: timedelta) -> int:
    """Start one agent for each visit under one id, although every start is delivered again and again."""
    await look_up(email, phone)
    keys = set[str]()
    for visit in range(visits):
        if not await come_back(email, visit):
            break
        with contextlib.suppress(TimeoutError):
            while True:  # It reads on, in case a repeated start has begun another agent.
                keys.add((await hibernate.receive("started", timeout=hour if len(keys) > visit else None))[1])
        assert len(keys) == visit + 1
        while not await has_left(email):
            await nap(hour)
    return visits


load_tools.update((add_chapter, print_label))
