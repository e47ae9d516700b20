"""Run a framework that saves its own progress, and so does not run all of its code again on waking.

Its boundaries go to the journal in *parts*, one for each of its tasks. A part's outcomes are given again each
time that its task begins, and nothing waits for a part whose task the framework skips.
"""

import contextlib
import json
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from hibernate.errors import NotInAgent
from hibernate.runtime.branches import current_branches
from hibernate.runtime.journal import Journal, current_journal
from hibernate.runtime.task_paths import Part, find_part
from hibernate.runtime.tools import current_call, tool
from hibernate.snapshot.manifest import Manifest

T = TypeVar("T")

_result: ContextVar[Any] = ContextVar("hibernate_result")


@tool(effect="idempotent", name="hibernate.begin_run")
async def begin_run(place: object) -> tuple[str, str]:
    """A key for this run that outlives the loss of Redis, and the agent's id."""
    return current_call().key, current_call().agent_id or ""


@tool(effect="read", name="hibernate.end_run")
async def _end_run() -> Any:
    return _result.get()


def has_begun_a_run(manifest: Manifest) -> bool:
    """Since its snapshot. What the framework saved of that run is not in the agent's checkpoints."""
    return bool(manifest.journal) and json.dumps(begin_run.entry.address) in manifest.journal_names


def journal_for(caller: str) -> Journal:
    if current_branches() is None:
        raise NotInAgent(f"{caller}() works only in a running agent, not in a tool or in plain code.")
    return current_journal.get()


@contextlib.contextmanager
def in_parts(find: Callable[[], Part | None]) -> Iterator[None]:
    """`find` is asked at each boundary, in the task that comes to it."""
    token = find_part.set(find)
    try:
        yield
    finally:
        find_part.reset(token)


async def remembered(name: str, run: Callable[[], Awaitable[T]]) -> T:
    """Once `run` has returned, a wake gets its result without running it."""
    result = None if current_journal.get().has_part(name) else await run()
    token, part = _result.set(result), Part(name, object())
    try:
        with in_parts(lambda: part):
            saved: T = await _end_run()
            return saved
    finally:
        _result.reset(token)
