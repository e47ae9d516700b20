"""Save all of an agent's tasks as one graph, at a moment when none of them can run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hibernate.capture.call_keys import Counts
from hibernate.capture.late_globals import late_objects, newest_late_objects
from hibernate.capture.live_values import EndedTask, LiveValues, ended
from hibernate.capture.pages import (
    Page,
    Row,
    held_beside_variables,
    rows_in,
    shared_by_ended,
    shared_by_running,
)
from hibernate.capture.saveable import (
    Foreign,
    as_foreign,
    iterators_in_loops,
    leave_out_unneeded,
    note_unsaveable_variables,
    refuse_late_variables,
    refuse_unsaveable_variables,
    why_unsaveable,
)
from hibernate.capture.saved_tasks import SavedTask, where_is
from hibernate.capture.stack import draft_with_links
from hibernate.capture.swaps import swap_for_stacks
from hibernate.errors import UnsaveableState
from hibernate.frames import Frame, held_values
from hibernate.redact.swapping import Swap
from hibernate.snapshot.module_index import index
from hibernate.snapshot.pickling import CannotSave, Shared, TooLarge
from hibernate.snapshot.redaction_policy import current_dropper
from hibernate.snapshot.skeleton import Draft
from hibernate.snapshot.snapshots import Snapshots
from hibernate.tasks.task import AgentTask

_MOST_UNPARKED = 64
_PAGE_ROWS = 128
_MOST_THIN_PAGES = 8


@dataclass
class Cut:
    """The snapshot of an agent that has several tasks, or a deadline. Snapshots store its fields' names."""

    table: Any  # It loads as a `Loaded`, with every task and generator.
    running: list[tuple[AgentTask, SavedTask]]
    ended: list[AgentTask]  # Those that only a number refers to.
    pages: list[tuple[Any, ...]]
    counts: tuple[int, int, int]  # The next task's number, the next timer's, and the table's clock.
    keys: tuple[Counts, dict[str, Counts]]
    cancels_raised: int

    def rows(self) -> Iterator[Row]:
        """Yield the tasks that are not among the loaded table's objects."""
        yield from self.running
        for page in self.pages:
            yield from rows_in(page)


class TaskTree:
    """Saves the tasks of one running agent, again and again."""

    def __init__(self, live: LiveValues, shared: Shared, save: Callable[[AgentTask], SavedTask]) -> None:
        """`save` gives the saved form of a running task, or raises `Foreign`."""
        self._live, self._table, self._shared, self._save = live, live.table, shared, save
        self._pages: list[Page] = []

    def unpark_all(self) -> None:
        pages, self._pages = self._pages, []
        for page in pages:
            page.dissolve()

    def tidy(self, *, is_leaving: bool) -> None:
        """Dissolve the pages that are not worth keeping. A sleeper keeps no stale row, which may not load."""
        thin = [page for page in self._pages if len(page) < _PAGE_ROWS // 2]
        stale = [page for page in self._pages if page.has_stale_rows] if is_leaving else []
        for page in (*stale, *(thin if len(thin) > _MOST_THIN_PAGES else ())):
            page.dissolve()
        self._pages = [page for page in self._pages if len(page)]

    def to_park(self, is_about_to_run: Callable[[AgentTask], bool]) -> list[list[AgentTask]]:
        """Return the tasks that are worth parking, a page's worth at a time."""
        running, done = self._table.running, self._table.named_and_ended
        # What a page drops would depend on the rest of the state at the time.
        if len(running) + len(done) <= _MOST_UNPARKED or current_dropper():
            return []
        is_wide = len(running) > _PAGE_ROWS
        waiting = [task for task in running if task.serial and (is_wide or not is_about_to_run(task))]
        # Until the next cut the runtime holds a new error too, which would keep it off the page for good.
        newly_failed = {task for task in done if task._exception and task.ran_at > self._table.saved_at}
        ready = set(done) - newly_failed if len(newly_failed) <= _PAGE_ROWS else done
        groups = (waiting, sorted(ready, key=lambda task: task.serial))
        return [
            group[start : start + _PAGE_ROWS]
            for group in groups
            if len(group) >= _MOST_UNPARKED // 4
            for start in range(0, len(group), _PAGE_ROWS)
        ]

    def park(self, tasks: list[AgentTask]) -> None:
        """Put these tasks on a page, or raise `Foreign`. One that has moved on meanwhile is left out."""
        tasks = [
            task for task in tasks if task.parked_on is None and not self._loops_over_modules_iterator(task)
        ]
        with self._live.saving():
            try:
                page = self._page_of(tasks)
            except CannotSave:
                self._find_unsaveable(tasks)
                try:
                    page = self._page_of(tasks)
                except CannotSave as problem:
                    raise _cannot_save(tasks[0], problem) from None
        for task in tasks:
            self._table.park(task, page)
        self._pages.append(page)

    def _page_of(self, tasks: list[AgentTask]) -> Page:
        rows: list[Row] = []
        shared: list[object] = []
        for task in tasks:
            saved: SavedTask | EndedTask
            if task.done():
                shared += shared_by_ended(task)
                if failure := (saved := ended(task)).failure:
                    shared += [*held_beside_variables(failure.task, has_own_cells=True), *failure.locks]
            else:
                shared += shared_by_running(task)
                shared += held_beside_variables(saved := self._save(task), has_own_cells=False)
            rows.append((task, saved))
        return Page(rows, shared, self._live)

    @staticmethod
    def _loops_over_modules_iterator(task: AgentTask) -> bool:
        return index.has_iterators and not index.objects.keys().isdisjoint(
            iterators_in_loops(task.stack()[0])
        )

    def dump(self, snapshots: Snapshots, make: Callable[..., Cut], *, may_wait: bool) -> Draft:
        """Pickle the tasks that are not parked, or raise `Foreign`. `make` takes a cut's first fields."""
        index.refresh()
        with self._live.saving():
            try:
                return self._draft(snapshots, make, may_wait=may_wait)
            except TooLarge:
                leave_out_unneeded(_frames_of(self._table.running))
            except CannotSave:
                for page in self._pages:
                    if why_unsaveable(page.shared, self._shared):
                        page.dissolve()
                self._pages = [page for page in self._pages if len(page)]
                self._find_unsaveable([*self._table.running, *self._table.named_and_ended])
            try:
                return self._draft(snapshots, make, may_wait=may_wait)
            except CannotSave as problem:
                raise _cannot_save(next(iter(self._table.running)), problem) from None

    def _find_unsaveable(self, tasks: Sequence[AgentTask]) -> None:
        """Have the variables left out that cannot be saved, or raise `Foreign` if one is needed."""
        note_unsaveable_variables(self._live.generator_frames(), self._shared)
        for task in (*tasks, *self._table.failed):
            if task.for_retry and why_unsaveable(task.for_retry, self._shared):
                task.for_retry = None
            try:
                refuse_unsaveable_variables(task.stack()[0], self._shared, ())
            except UnsaveableState as refusal:
                raise as_foreign(refusal, where_is(task)) from None

    def _draft(self, snapshots: Snapshots, make: Callable[..., Cut], *, may_wait: bool) -> Draft:
        table, pages = self._table, [page for page in self._pages if len(page)]
        running = [(task, self._save(task)) for task in table.running]
        frames = [*_frames_of(table.running), *self._live.generator_frames()]
        functions = {frame.function for frame in frames}.union(*(page.functions for page in pages))
        late = late_objects(functions, held_values(frames)) if may_wait else newest_late_objects(functions)
        for task in table.running if late else ():
            try:
                task.own_context.run(refuse_late_variables, late.values(), frames[0])
            except UnsaveableState as refusal:
                raise as_foreign(refusal, where_is(task)) from None
        swap = self._swap(frames, [saved for _, saved in running])
        links = late, iterators_in_loops(frames), self._live.stand_ins(with_values=True)
        while True:  # Pickling a wide gather for the first time names its tasks, and some may have ended.
            done = list(table.named_and_ended)
            cut = make(table, running, done, [page.saved() for page in pages])
            draft = draft_with_links(snapshots, cut, self._shared, swap, *links)
            if len(table.named_and_ended) == len(done):
                return draft

    def _swap(self, frames: list[Frame[Any]], tasks: list[SavedTask]) -> Swap | None:
        if not current_dropper():
            return None
        for task in self._table.failed:  # A failure's frames are gone, and with them its variables' marks.
            task.for_retry = None
        boundaries = [task.progress.boundary for task in tasks if task.progress.boundary]
        requests = [request for one in boundaries for request in (one.request, one.as_begun)]
        saved, contexts = [one for task in tasks for one in task.frames], [task.context for task in tasks]
        swap = swap_for_stacks(
            frames, saved, self._shared, requests, [one.outcome for one in boundaries], contexts
        )
        assert swap is not None
        swap.keep([*(one.slot for one in boundaries), *(task.path[0] for task in tasks)])
        return swap


def _frames_of(tasks: Iterable[AgentTask]) -> list[Frame[Any]]:
    return [frame for task in tasks for frame in task.stack()[0]]


def _cannot_save(task: AgentTask, problem: CannotSave) -> Foreign:
    return Foreign(where_is(task), f"a task's result, call or callback cannot be saved: {problem}", "")
