"""What a snapshot's tasks, futures, timeouts and generators load as, before an event loop has them."""

from collections.abc import Sequence
from contextvars import Context
from typing import Any

from hibernate.tasks.task import AgentTask, TaskTable

_MOST_LISTED = 32


class Loaded:
    """The live objects of one snapshot. Each is blank, and has its saved form beside it."""

    def __init__(self) -> None:
        self.tasks: dict[int, AgentTask] = {}
        self.contexts: dict[int, Context] = {}  # Those that saved values refer to, by their tasks' numbers.
        self.objects: dict[int, tuple[Any, Any]] = {}  # By id.


def reduce_blank(table: TaskTable, kind: type, saved: object) -> tuple[Any, ...]:
    """Return the reduction of an object that loads blank, with `saved` beside it."""
    return _blank, (kind,), (table, saved), None, None, _keep_beside


def reduce_task(table: TaskTable, number: int, saved: object = None) -> tuple[Any, ...]:
    """Return the reduction of a task. Without `saved`, its saved form is elsewhere in the snapshot."""
    return _task, (table, number), saved and (table, saved), None, None, _keep_beside


def by_number(table: TaskTable, futures: Sequence[Any]) -> object:
    """Return what loads as a list of these futures. A long one takes next to no time to pickle."""
    if len(futures) <= _MOST_LISTED:
        return list(futures)
    runs: list[Any] = []  # Ranges of tasks' numbers, and other futures.
    for future in futures:
        if type(future) is not AgentTask or future.agents_table is not table:
            runs.append(future)
        elif runs and type(runs[-1]) is range and runs[-1].stop == table.name(future):
            runs[-1] = range(runs[-1].start, future.serial + 1)
        else:
            runs.append(range(table.name(future), future.serial + 1))
    return _Runs(table, runs)


class _Runs:
    def __init__(self, table: TaskTable, runs: list[Any]) -> None:
        self._arguments = table, runs

    def __reduce__(self) -> tuple[Any, ...]:
        return _futures, self._arguments


def _futures(table: object, runs: list[Any]) -> list[Any]:
    futures = []
    for run in runs:
        futures += [_task(table, number) for number in run] if type(run) is range else [run]
    return futures


def _loaded(table: object) -> Loaded:
    """Return the table. A pickle that is only tried out has the live one, which must not change."""
    return table if type(table) is Loaded else Loaded()


def _task(table: object, number: int) -> AgentTask:
    if (task := (tasks := _loaded(table).tasks).get(number)) is None:
        task = tasks[number] = AgentTask.__new__(AgentTask)
        task.serial = number
    return task


def context_of(table: object, number: int) -> Context:
    return _loaded(table).contexts.setdefault(number, Context())


def _blank(kind: Any) -> Any:
    return kind.__new__(kind)


def _keep_beside(value: object, state: tuple[object, object]) -> None:
    _loaded(state[0]).objects[id(value)] = value, state[1]
