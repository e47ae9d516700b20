"""Let changes that wait for one log at the same time share a write, since each write is a request to S3."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from hibernate.runtime.state.context import current_copy
from hibernate.storage.logs.entries import Change

V = TypeVar("V")

_LONGEST_LINGER_SECONDS = 0.02
# How many times not to linger after doing so in vain, as when the next change waits for this one.
_SKIPS = 16


class Batcher(Generic[V]):
    """Merges the changes that several threads make to one log."""

    def __init__(self, write: Callable[[Callable[[V], Change | None]], None]) -> None:
        self._write, self._write_lock, self._lock = write, threading.Lock(), threading.Lock()
        self._skips = 0
        # By agent, because a write checks its own agent's lease.
        self._waiting: dict[object, tuple[list[Callable[[V], Change | None]], Future[None]]] = {}

    def add(self, make: Callable[[V], Change | None], *, lingers: bool) -> None:
        """Add a change to the next batch, and return once that is written.

        `make` does not see the other changes in its batch, and they all fail together. Pass `lingers` if
        another change is likely to follow at once, so that the write waits a moment for it.
        """
        agent = current_copy.get(None)
        with self._lock:
            makes, done = self._waiting.setdefault(agent, ([], Future()))
            makes.append(make)
        if lingers and self._skips > 0:
            self._skips -= 1
        elif lingers:
            wait([done], _LONGEST_LINGER_SECONDS)
            self._skips = 0 if done.running() or done.done() else _SKIPS
        with self._write_lock:
            if not done.done():
                with self._lock:
                    del self._waiting[agent]
                done.set_running_or_notify_cancel()
                try:
                    self._write(lambda view: _merged([one(view) for one in makes]))
                    done.set_result(None)
                except BaseException as error:
                    done.set_exception(error)
        done.result()


def _merged(changes: list[Change | None]) -> Change | None:
    if not (found := list(filter(None, changes))):
        return None
    return Change(
        [entry for change in found for entry in change.entries],
        [shown for change in found for shown in change.shown],
        [group for change in found for group in change.groups],
    )
