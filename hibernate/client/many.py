"""Apply one action to many agents, several at a time."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from typing import Any

from hibernate.client.handle import Handle
from hibernate.client.list_row import handle_by_ref
from hibernate.errors import AgentFinished, AgentNotFound, BadArgument, HibernateError, WrongState
from hibernate.model.stop_codes import StopCode, code_of
from hibernate.storage.backend import Backend
from hibernate.text import to_duration
from hibernate.timing import to_milliseconds

Action = Callable[[Handle[Any]], object]
Jobs = Sequence[Future[object]]

# A filter also finds agents that the action is not for, and others may move on meanwhile.
NOT_FOR_IT = AgentFinished, AgentNotFound, WrongState
_AT_ONCE = 8


def for_each(
    backend: Backend,
    refs: Sequence[str],
    action: Action,
    *,
    watch: Callable[[Jobs], Iterable[Future[object]]] = iter,
    on_interrupt: Callable[[int], None] = lambda done: None,
) -> dict[str, HibernateError]:
    """Apply the action to the agents with these refs, and return the errors by ref."""
    errors, jobs = {}, []
    threads = ThreadPoolExecutor(_AT_ONCE)
    try:
        for ref in refs:
            jobs.append(threads.submit(action, handle_by_ref(backend, ref)))
        for ref, job in zip(refs, watch(jobs), strict=True):
            try:
                job.result()
            except HibernateError as error:
                errors[ref] = error
    except KeyboardInterrupt:
        threads.shutdown(cancel_futures=True)
        on_interrupt(sum(not (job.cancelled() or job.exception()) for job in jobs))
        raise
    finally:
        threads.shutdown(cancel_futures=True)
    return errors


def refuse_unless_paused(handle: Handle[Any]) -> None:
    """Raise `WrongState` for an agent that a resume of many must leave alone."""
    status = handle.status()
    if status.state == "hibernated" or code_of(status.reason) == StopCode.EXPORTED:
        raise WrongState("It is not paused, or was exported and can be resumed only by its id.")


def to_end(text: str) -> datetime | float:
    """Convert the end of a pause to a time, or else to a duration in seconds."""
    try:
        end = datetime.fromisoformat(text)
    except ValueError:
        return to_duration(text)
    if to_milliseconds(end, "The end of a pause") < time.time() * 1000:
        raise BadArgument(f"The end of the pause, {text}, is in the past.")
    return end
