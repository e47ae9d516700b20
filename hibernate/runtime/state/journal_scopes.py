"""Run a framework that saves its own progress, and so does not run all of its code again on waking.

Its boundaries go to the journal in *parts*, one for each of its tasks. A part's outcomes are given again each
time that its task begins, and nothing waits for a part whose task the framework skips.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from hibernate.api.tools import current_call, tool
from hibernate.errors import NotInAgent
from hibernate.model.manifest import BEGIN_RUN
from hibernate.model.outcome import Outcome
from hibernate.runtime.process.leases import LeaseLost
from hibernate.runtime.state.context import current_copy, waits_out_outages
from hibernate.runtime.state.journal import Journal, current_journal
from hibernate.runtime.state.journal_entries import Entry
from hibernate.snapshot.dump import dump_outcome
from hibernate.tasks.paths import Part, find_part
from hibernate.tasks.tracker import current_tracker, outside_agent

_result: ContextVar[Any] = ContextVar("hibernate_result")


@tool(effect="idempotent", name=BEGIN_RUN)
async def begin_run(place: object) -> tuple[str, str]:
    """Return a key for this run that outlives the loss of Redis, and the agent's id."""
    return current_call().key, current_call().agent_id or ""


@tool(effect="read", name="hibernate.end_run")
async def _end_run() -> Any:
    return _result.get()


def journal_for(caller: str) -> Journal:
    """Return the running agent's journal, or raise `NotInAgent` in the name of `caller`."""
    if current_tracker() is None:
        raise NotInAgent(f"{caller}() works only in a running agent, not in a tool or in plain code.")
    return current_journal.get()


@contextlib.contextmanager
def in_parts(find: Callable[[], Part | None]) -> Iterator[None]:
    """Put each boundary in this block in the part that `find` gives, when asked in that boundary's task."""
    token = find_part.set(find)
    try:
        yield
    finally:
        find_part.reset(token)


def is_remembered(name: str) -> bool:
    return current_journal.get().has_part(name)


async def recall(name: str) -> Any:
    return await remember(name, None)


async def remember(name: str, value: object) -> Any:
    """Save a value in a part of its own, which no replay has to come back for."""
    token, part = _result.set(value), Part(name, object())
    try:
        with in_parts(lambda: part):
            return await _end_run()
    finally:
        _result.reset(token)


def note(name: str, value: object) -> None:
    """Add a value to the journal with no boundary, so also where the agent may not cross one.

    Raises `UnsaveableState`. It is saved with the next commit.
    """
    tracker, shared = current_tracker(), current_copy.get().host.resources.shared
    if not (tracker and tracker.dropped):
        parcel = dump_outcome(Outcome(value), name, shared)
        current_journal.get().add(Entry(f"note@{name}.0", _end_run.entry.name, parcel, binding=False))


@waits_out_outages
def read_note(name: str) -> Any:
    """Return the value that `note` saved under this name. This blocks if the value is long."""
    (entry,) = current_journal.get()._parts[name].values()
    assert entry.outcome is not None
    return entry.outcome.unwrap(current_copy.get().host.resources.shared)[0]


async def save_notes(*, to_store: bool = False) -> None:
    """Commit the notes. With `to_store` they outlive Redis, as the framework's next write will."""

    async def save() -> None:
        with contextlib.suppress(LeaseLost):  # The agent is about to be dropped.
            await (copy.flush() if to_store else copy.commit())

    copy, tracker = current_copy.get(), current_tracker()
    if tracker and not tracker.dropped:
        await asyncio.shield(asyncio.create_task(save(), context=outside_agent()))


class Series:
    """Notes that are made one after another."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.length = next(n for n in itertools.count() if not is_remembered(f"{name}-{n}"))

    def add(self, value: object) -> int:
        """Return the value's number."""
        note(f"{self._name}-{self.length}", value)
        self.length += 1
        return self.length - 1

    async def get(self, number: int) -> Any:
        return await asyncio.to_thread(read_note, f"{self._name}-{number}")

    async def all(self) -> list[Any]:
        names = [f"{self._name}-{number}" for number in range(self.length)]
        return await asyncio.to_thread(lambda: list(map(read_note, names))) if names else []
