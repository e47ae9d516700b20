"""What an agent and its tools can do without a boundary: tell the time, and emit events."""

from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from hibernate.runtime.boundaries import check_name
from hibernate.runtime.branches import current_branches
from hibernate.runtime.events import dump_event
from hibernate.runtime.journal import current_journal
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.timing import to_datetime

current_copy: ContextVar[WorkingCopy] = ContextVar("hibernate_working_copy")


def now() -> datetime:
    """The time in UTC. In an agent or a tool it is Redis's, which timers go by; elsewhere, this machine's.

    Code that the journal runs again gets the times that it got before.
    """
    if (copy := current_copy.get(None)) is None:
        return datetime.now(UTC)
    now_ms = copy.host.clock.now_ms()
    return to_datetime(current_journal.get().times.read(now_ms) if current_branches() else now_ms)


def emit(name: str, value: Any = None) -> None:
    """Send an event to whoever watches `handle.events()`. It returns at once, and is best effort.

    Outside an agent and its tools, it does nothing.
    """
    event = dump_event(check_name(name, "An event's name"), value)
    if copy := current_copy.get(None):
        copy.host.emitter.add(copy.stored, event)
