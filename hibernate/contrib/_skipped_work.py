"""Keep what a framework's tasks change in the agent's own objects, since a wake skips those that finished.

The objects are a run's context, and whatever the functions of a graph that the agent built close over.
"""

import asyncio
import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from hibernate.capture.mutations import CannotRepeat, Paths, Watch, resources_in
from hibernate.contrib._changes import CLIENT, Changes
from hibernate.contrib._saved_runs import stop
from hibernate.contrib._skipped_files import SkippedFiles
from hibernate.errors import UnreadableState
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal_scopes import Series, save_notes
from hibernate.snapshot.parcels import Parcel
from hibernate.snapshot.pickling import CannotSave
from hibernate.tasks.tracker import current_tracker, framework_modules

framework_modules += [__name__]

_UNSAVEABLE = "what it changed cannot be saved"
_TOGETHER = "other tasks, which run again, may have made some of the changes"


class _Record(NamedTuple):
    """All the changes since the run began or was resumed."""

    previous: int | None  # A wake leaves behind the records of the tasks that it runs again.
    makers: list[Hashable]  # The tasks that may have made those which are new since `previous`.
    changes: Parcel | None
    paths: Paths
    problem: str | None


# For each wake, the latest watch of each run that is under way.
_watches: weakref.WeakKeyDictionary[object, weakref.WeakValueDictionary[str, Watch]] = (
    weakref.WeakKeyDictionary()
)


class SkippedWork:
    """Saves what one run's tasks change in its context and closures, and repeats that on a wake."""

    def __init__(self, run: str, name: str, context: object, functions: Sequence[object]) -> None:
        self._resources, self._records = current_copy.get().host.resources, Series(name)
        self._watch = watch = Changes(context, list(functions), self._resources.shared)
        self._files = SkippedFiles(f"{name}-files")
        self._states = watch.current_states()
        self._latest: int | None = None
        self._running = Counter[Hashable]()  # With how many of its own tasks each is waiting for.
        self._stopped: list[Hashable] = []  # The tasks that have ended since changes were last saved.
        self._saving: asyncio.Future[None] | None = None
        tracker = current_tracker()
        self._has_other_tasks = bool(tracker and len(tracker.tasks) > 1)
        self._by_run = _watches.setdefault(current_copy.get(), weakref.WeakValueDictionary())
        self._by_run[run] = watch

    async def restore(self, is_finished: Callable[[Any], bool]) -> None:
        """Make the changes of the tasks that the framework will not run again."""
        await self._files.restore(is_finished)
        chain: list[tuple[int, _Record]] = []
        number = self._records.length - 1 if self._records.length else None
        while number is not None:
            chain.insert(0, (number, record := await self._records.get(number)))
            number = record.previous
        count = next((n for n, (_, one) in enumerate(chain) if not all(map(is_finished, one.makers))), None)
        if count is not None and any(any(map(is_finished, one.makers)) for _, one in chain[count:]):
            await _stop(_TOGETHER)
        if kept := chain[:count]:
            self._latest, record = kept[-1]
            await self._repeat(record)
            self._states = self._watch.current_states()

    @contextlib.contextmanager
    def running(self, task: Hashable, parent: Hashable | None = None) -> Iterator[None]:
        """Count a task as running in this block, so that changes can be put down to it.

        A parent's changes are told from its tasks' only if `save_changes` is called before each task begins.
        """
        self._running[task] += 0
        if parent in self._running:
            self._running[parent] += 1
        try:
            yield
        finally:
            self._stopped.append(task)
            self._running.pop(task, None)
            if parent in self._running:
                self._running[parent] -= 1

    async def save_changes(self, *also: Hashable) -> None:
        """Save any new changes. Call this after a task ends, and before the framework saves that it has.

        `also` names more tasks that may have made them.
        """
        has_task_ended = bool(self._stopped or also)
        makers = [*self._stopped, *(task for task, children in self._running.items() if not children)]
        before, self._states, self._stopped = self._states, self._watch.current_states(), []
        if not all(old.is_same(new) for old, new in zip(before, self._states, strict=True)):
            self._latest = self._records.add(_Record(self._latest, [*makers, *also], *self._changes()))
            self._saving = asyncio.ensure_future(save_notes(to_store=True))
        await self._files.save([*makers, *also], has_task_ended=has_task_ended)
        if self._saving:  # Another task's call may have found this one's changes, and still be saving them.
            await asyncio.shield(self._saving)

    def _changes(self) -> tuple[Parcel | None, Paths, str | None]:
        watch = self._watch
        watch.find_changes()
        others = [other for other in self._by_run.values() if other is not watch]
        for seen, _ in watch._changes if self._has_other_tasks else ():
            if _is_in_closure(seen) or any(id(seen.value) in other._seen for other in others):
                return None, {}, _TOGETHER
        try:
            parcel, paths = watch.save() or (None, {})
        except (CannotRepeat, CannotSave):
            return None, {}, _UNSAVEABLE
        return parcel, paths, None

    async def _repeat(self, record: _Record) -> None:
        if record.problem:
            await _stop(record.problem)
        if (parcel := record.changes) is None:
            return
        await self._resources.provide([one for one in resources_in(parcel) if not one.startswith(CLIENT)])
        try:
            self._watch.repeat(parcel, record.paths)
        except (CannotRepeat, UnreadableState):
            await _stop("those objects are not as they were when the run began")


def _is_in_closure(seen: Any) -> bool:
    """Tell whether a watched object was reached through the functions, and not through the context."""
    while seen.parent.parent:
        seen = seen.parent
    return bool(seen.number)


async def _stop(cause: str) -> NoReturn:
    await stop(
        "A finished node or tool had changed its run's context, or a variable that it closes over, and a "
        f"wake cannot repeat that: {cause}. Keep such values in the framework's own state."
    )
