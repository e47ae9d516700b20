"""Track which of an agent's tasks have been told of a cancel, and which are cleaning up and must not be."""

import asyncio
import math
import sys
from contextvars import Context, ContextVar, copy_context

from hibernate.errors import Cancelled
from hibernate.frames import is_cleaning_up
from hibernate.tasks.tracker import framework_modules

# Each task is told at its own next boundary, so none goes on making effects, and no `gather` hides it.
cancels_seen: ContextVar[int] = ContextVar("hibernate_cancels_seen", default=0)
_made_in_clean_up: ContextVar[bool] = ContextVar("hibernate_made_in_clean_up", default=False)


def cancels_seen_by_task() -> float:
    """Return how many cancels the current task has been told of.

    The answer is infinite while the task is cleaning up, which a cancel must not cut short.
    """
    error = sys.exception()
    handled = [link for link in _chain(error) if isinstance(link, Cancelled)] if error else []
    for cancelled in handled:
        note_told(cancelled)
    if handled or isinstance(error, asyncio.CancelledError) or _made_in_clean_up.get():
        return math.inf
    return math.inf if is_cleaning_up(tuple(framework_modules)) else cancels_seen.get()


def was_made_in_clean_up() -> bool:
    return _made_in_clean_up.get()


def saved_cancels() -> tuple[int, bool]:
    """Return what the current task knows of cancels, for `restore_cancels`."""
    return cancels_seen.get(), _made_in_clean_up.get()


def restore_cancels(seen: int, is_clean_up: bool) -> None:
    cancels_seen.set(seen)
    _made_in_clean_up.set(is_clean_up)


def note_told(cancelled: Cancelled) -> None:
    """Note that the current task has been told of this cancel.

    It goes by the cancel's own number, since a replay may tell of an old cancel while a new one waits.
    """
    cancels_seen.set(max(cancels_seen.get(), cancelled.number))


def context_for_new_task() -> Context:
    """Return the context for a new task, which counts as clean-up if the current task is cleaning up."""
    is_clean_up, context = cancels_seen_by_task() == math.inf, copy_context()
    context.run(_made_in_clean_up.set, is_clean_up)
    return context


def is_cancellation(error: BaseException | None) -> bool:
    """Tell whether the error is a `Cancelled`, or a group of nothing else."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return isinstance(error, Cancelled)


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for link in chain:
        others = [link.__context__, *(link.exceptions if isinstance(link, BaseExceptionGroup) else ())]
        chain += [other for other in others if other is not None and not any(other is seen for seen in chain)]
    return chain
