"""Pickle tasks that do not run once, many to a page, so that later snapshots need not pickle them again.

A page has what only its tasks can reach. Whatever else they hold is in the snapshot, where it may change.
"""

import contextlib
import traceback
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from hibernate.capture.live_values import EndedTask, LiveValues
from hibernate.capture.private_values import shared_parts
from hibernate.capture.saved_tasks import SavedTask
from hibernate.snapshot.parcels import MAX_VALUE_BYTES, Parcel, wrap
from hibernate.tasks.task import AgentTask
from hibernate.tasks.timers import SavedTimer

Row = tuple[AgentTask, SavedTask | EndedTask]

_LINK = "@"


class Page:
    """Tasks in their saved form. A row is stale once its task is unparked, or is gone."""

    def __init__(self, rows: Sequence[Row], shared: list[object], live: LiveValues) -> None:
        """Pickle the rows, or raise `CannotSave`. `shared` has what other code can reach in them."""
        self.shared = list({id(value): value for value in (live.table, *shared)}.values())
        with live.saving(is_page=True):
            self._parcel = wrap(list(rows), _by_name(self.shared), inline_bytes=MAX_VALUE_BYTES)
        used = set(self._parcel.shared)
        self.shared = [value if name in used else None for name, value in _by_name(self.shared).items()]
        self._size, self._fresh = len(rows), (1 << len(rows)) - 1  # A bit for each row.
        self._rows = {task.serial: (number, _watch(task, self)) for number, (task, _) in enumerate(rows)}
        self.functions = {frame.function for _, saved in rows for frame in getattr(saved, "frames", ())}

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def has_stale_rows(self) -> bool:
        return len(self._rows) < self._size

    def tasks(self) -> list[AgentTask]:
        return [task for _, reference in list(self._rows.values()) if (task := reference()) is not None]

    def remove(self, task: AgentTask) -> None:
        self.forget(task.serial)

    def forget(self, number: int) -> None:
        if row := self._rows.pop(number, None):
            self._fresh &= ~(1 << row[0])

    def dissolve(self) -> None:
        for task in self.tasks():
            task.unpark()

    def saved(self) -> tuple[Any, ...]:
        """Return what `rows_in` takes, as built-in data, which is the quickest to pickle."""
        return self._parcel.data, self._parcel.needs, self._parcel.refs, self.shared, self._fresh.to_bytes(64)


def rows_in(saved: tuple[Any, ...]) -> Iterator[Row]:
    """Load the rows of a saved page that are not stale."""
    data, needs, refs, shared, fresh = saved
    rows, bits = Parcel(data, needs, len(data), (), refs).unwrap(_by_name(shared)), int.from_bytes(fresh)
    return (row for number, row in enumerate(rows) if bits >> number & 1)


def _by_name(shared: list[object]) -> dict[str, object]:
    return {f"{_LINK}{number}": value for number, value in enumerate(shared)}


def _watch(task: AgentTask, page: Page) -> "weakref.ref[AgentTask]":
    number, home = task.serial, weakref.ref(page)

    def forget(_: object) -> None:
        if (found := home()) is not None:
            found.forget(number)

    return weakref.ref(task, forget)


def shared_by_running(task: AgentTask) -> list[object]:
    """Return what other code can reach in the variables of a task that is at rest.

    Call this while no saved form of the task exists, since that would count as other code.
    """
    own, closed_over = [], []
    for frame in task.stack()[0]:
        own += [cell for name, cell in frame.cells.items() if name not in frame.captured]
        closed_over += [frame.cells[name] for name in frame.captured]
    return shared_parts(own, closed_over)


def shared_by_ended(task: Any) -> list[object]:
    """Return what other code can reach in the outcome of a task that has ended."""
    attributes = task.attributes().values()
    if task.cancelled():
        return shared_parts([], [task._cancel_message, *attributes])
    if task._exception is not None:  # Its traceback's variables refer to it, and are never saved.
        with contextlib.suppress(RuntimeError):
            traceback.clear_frames(task._exception.__traceback__)
    return shared_parts(
        [[task._result if task._exception is None else task._exception]], attributes, held_twice=True
    )


def held_beside_variables(saved: SavedTask, *, has_own_cells: bool) -> list[object]:
    """Return the objects in a task's saved form that must stay outside a page, beside those in its locals."""
    loose: list[object] = [frame.function for frame in saved.frames]
    loose += saved.attributes.values()
    loose += [frame.relay[0] for frame in saved.frames if frame.relay]
    loose += [part for one in saved.observers for part in (one if isinstance(one, tuple) else [one])]
    loose += saved.awaited[1] if type(saved.awaited) is tuple else [saved.awaited]
    if context := saved.context:
        loose += [*context.variables, *context.named.values(), context.decimal]
    if boundary := saved.progress.boundary:
        request: Any = boundary.request
        loose += [getattr(request, "tool", None), *getattr(request, "args", ()), boundary.as_begun]
        loose += [*getattr(request, "kwargs", {}).values(), boundary.outcome]
    cells: list[object] = []
    for frame in saved.frames if has_own_cells else ():
        cells += [cell for name, cell in frame.locals.items() if name not in frame.captured]
        loose += [*frame.hidden.values(), *frame.captured.values()]
    return shared_parts(cells, [one for one in loose if not isinstance(one, SavedTimer)])
