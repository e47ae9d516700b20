"""Save the agent's own tasks, futures, locks, generators and coroutines, and refuse those of the process."""

import asyncio
import contextlib
import gc
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CoroutineType, FunctionType, ModuleType
from typing import Any, ClassVar, NamedTuple

from hibernate.api.resources import Pool
from hibernate.capture.context_managers import can_stay_open, is_of_process
from hibernate.capture.factory_variables import closed_over_by, links_into
from hibernate.capture.late_globals import late_objects
from hibernate.capture.saveable import Blocks, Foreign, save_frames
from hibernate.capture.step_order import CodeOrder, code_order
from hibernate.frames import BaseGenerator, Frame, SavedFrame, Step, frames_under, held_values
from hibernate.snapshot.graph import Graph
from hibernate.snapshot.live import agents_reducer, refuse_handle
from hibernate.snapshot.module_index import index, is_modules_object
from hibernate.snapshot.reducers import Reduction
from hibernate.tasks import futures
from hibernate.tasks.adoption import AdoptingTracker
from hibernate.tasks.loaded import Loaded, reduce_blank, reduce_task
from hibernate.tasks.primitives import PRIMITIVES, reduce_primitive
from hibernate.tasks.task import AgentTask, TaskTable
from hibernate.tasks.waits import AsCompleted

_DEPTH, _MOST_OBJECTS = 8, 2000  # Of a search through what the process holds.


@dataclass
class SavedGenerator:
    """A generator that waits at a yield."""

    frames: list[SavedFrame]
    order: CodeOrder
    steps: ClassVar[tuple[()]] = ()


class EndedTask(NamedTuple):
    ending: futures.Ended
    name: str
    is_observed: bool
    failure: Any
    attributes: dict[str, Any]


class LiveValues(Blocks):
    """The objects of one running agent that only a snapshot of its stack can hold."""

    def __init__(self, tracker: AdoptingTracker, resources: Pool) -> None:
        self._tracker, self._table, self._resources = tracker, tracker.table, resources
        self._judged: weakref.WeakKeyDictionary[object, bool] = weakref.WeakKeyDictionary()
        self._of_process: tuple[int, dict[int, object]] = -1, {}  # With the table's clock then.
        self._unbegun: weakref.WeakSet[Any] = weakref.WeakSet()
        self._is_page = False
        self.agent: object = None
        self.was_needed = False  # Since `saving` began, something was reduced here.
        self.has_saved_table = False  # Until then, a snapshot does without it.
        self.frames_met: list[Frame[Any]] = []  # Those of the generators that were reduced.

    @property
    def table(self) -> TaskTable:
        return self._table

    @contextlib.contextmanager
    def saving(self, *, is_page: bool = False) -> Iterator[None]:
        """Let the picklers in this block save the agent's live objects. A page knows tasks only by number."""
        token, was_page, self._is_page = agents_reducer.set(self._reduce), self._is_page, is_page
        try:
            yield
        finally:
            agents_reducer.reset(token)
            self._is_page = was_page

    def stand_ins(self, *, with_values: bool) -> dict[int, list[Any]]:
        return links_into(self.agent, with_values=with_values)

    def generator_frames(self) -> list[Frame[Any]]:
        """Return the frames of the agent's generators that are not running."""
        if not self._tracker.generators:
            return []
        resting = (one for one in list(self._tracker.generators) if not one.is_running)
        return [frame for one in resting for frame in frames_under(one.frame)]

    def is_of_process(self, manager: object, frame: Frame[Any]) -> bool:
        if isinstance(manager, asyncio.Timeout | asyncio.TaskGroup):
            return False
        return not self.is_own(manager) if isinstance(manager, PRIMITIVES) else is_of_process(manager, frame)

    def can_stay_open(self, manager: object, frame: Frame[Any], shared: Any = None) -> bool:
        if isinstance(manager, (asyncio.Timeout, asyncio.TaskGroup, *PRIMITIVES)):
            self.was_needed = True
            return not self.is_of_process(manager, frame)
        with self.saving():
            return can_stay_open(manager, self._resources.shared, frame)

    def is_own(self, lock: object, *, looks_again: bool = False) -> bool:
        """Tell whether a lock, an event or a queue is the agent's alone, so that a copy will do."""
        if not isinstance(lock, PRIMITIVES):
            return not (is_modules_object(lock) or id(lock) in self._held_by_process())
        if lock not in self._judged or (looks_again and self._judged[lock]):
            index.refresh()
            self._judged[lock] = not (id(lock) in index.nodes or id(lock) in self._held_by_process())
        return self._judged[lock]

    def close_unbegun(self) -> None:
        """Close the saved coroutines that nothing has awaited, which would warn as the agent leaves."""
        for coroutine in list(self._unbegun):
            if not (coroutine.cr_suspended or coroutine.cr_running):
                coroutine.close()

    def _held_by_process(self) -> dict[int, object]:
        """Return what globals, resources, threads and sockets' callbacks lead to, by id."""
        if self._of_process[0] != self._table.clock:
            frames = [frame for task in self._table.running for frame in task.stack()[0]]
            frames = list({id(frame.function.program): frame for frame in frames}.values())
            found = late_objects([frame.function for frame in frames], held_values(frames))
            selector = getattr(self._tracker.loop, "_selector", None)
            for roots in (
                self._resources.shared.values(),
                closed_over_by(self.agent).values(),
                [
                    one
                    for one in threading.enumerate()
                    if not one.name.startswith(("hibernate", "MainThread"))
                ],
                [
                    getattr(one, "_callback", None)
                    for key in selector.get_map().values()
                    for one in key.data or ()
                ]
                if selector
                else (),
            ):
                found |= _near(roots)
            self._of_process = self._table.clock, dict.fromkeys(found)
        return self._of_process[1]

    def _reduce(self, value: Any, graph: Graph) -> Reduction:
        kind, table = type(value), self._table
        if kind is TaskTable:
            self.has_saved_table = True
            return Loaded, ()
        self.was_needed = True
        if kind is AgentTask and value.agents_table is table:
            return self._reduce_task(value)
        if kind is CoroutineType:
            return self._reduce_coroutine(value, graph)
        if issubclass(kind, PRIMITIVES) and id(value) not in graph.late and self.is_own(value):
            return reduce_primitive(value)
        if issubclass(kind, BaseGenerator) and value.stack is self._tracker:
            return reduce_blank(table, kind, self._saved_generator(value))
        if kind is AsCompleted:
            return reduce_blank(table, kind, value.saved())
        if kind is asyncio.Timeout:
            return reduce_blank(table, kind, futures.saved_timeout(value, self._tracker.deadlines))
        if kind is asyncio.TaskGroup:
            return reduce_blank(table, kind, futures.saved_group(value))
        if issubclass(kind, asyncio.Future):
            loads_as, saved = futures.saved_future(value, table)
            return reduce_blank(table, loads_as, (saved, futures.saved_observers(value)))
        return refuse_handle(value, graph)

    def _reduce_task(self, task: AgentTask) -> Reduction:
        if self._is_page:
            return reduce_task(self._table, self._table.name(task))
        return reduce_task(
            self._table, task.serial, None if task.parked_on is not None or not task.done() else ended(task)
        )

    def _reduce_coroutine(self, coroutine: Any, graph: Graph) -> Reduction:
        if coroutine.cr_frame is None:
            return Step, (coroutine.__qualname__,), {"_accounted_for": True}
        if (frame := self._tracker.as_frame(coroutine)) is None:
            refuse_handle(coroutine, graph)
        self._unbegun.add(coroutine)
        return *frame.recipe(), {"is_excused": True}

    def _saved_generator(self, generator: BaseGenerator) -> object:
        if (frame := generator.frame) is None:
            return ()
        if generator.is_running:
            if not (frame.relay and frame.relay.frame is frame):
                raise TypeError("a tool is using this generator")
            return ()  # Its frame is a part of its task's stack.
        if not generator.has_begun:
            return frame.recipe()[1]
        frames = frame.chain()
        try:
            for one in frames:
                self.refuse_blocks(one, self._resources.shared)
            saved = save_frames(frames, self._resources.shared)
        except Foreign as foreign:
            raise TypeError(f"at {foreign.where}, {foreign.cause}") from None
        self.frames_met += frames
        return SavedGenerator(saved, code_order(frames))


def ended(task: AgentTask) -> EndedTask:
    """Return the saved form of a task that has ended."""
    assert task.agents_table is not None
    task.is_saved, task.saved_at = True, task.agents_table.clock
    failure = None if task.is_awaited else task.for_retry
    return EndedTask(futures.ending_of(task), task.get_name(), task.is_observed, failure, task.attributes())


def _near(roots: Iterable[object]) -> dict[int, object]:
    """Return the objects within a few references of these, by id, without going into code or the loop."""
    found: dict[int, object] = {}
    level = list(roots)
    for _ in range(_DEPTH):
        fresh = {id(one): one for one in level if gc.is_tracked(one) and id(one) not in found}
        found |= fresh
        if len(found) > _MOST_OBJECTS:
            break
        level = [part for one in fresh.values() for part in _parts(one)]
    return found


def _parts(value: Any) -> Iterable[object]:
    if type(value) is FunctionType:
        return value.__closure__ or ()
    is_beyond = issubclass(type(value), type | ModuleType | asyncio.AbstractEventLoop | asyncio.Future)
    if is_beyond or type(value).__module__.startswith(("hibernate.", "_contextvars")):
        return ()
    return gc.get_referents(value)[:_MOST_OBJECTS]


@contextlib.contextmanager
def searching(loaded: Loaded | None) -> Iterator[None]:
    """Let the searches in this block go through the live objects of a snapshot that has been loaded."""

    def reduce(value: Any, graph: Graph) -> Reduction:
        parts: object
        if issubclass(type(value), BaseGenerator):
            parts = list(held_values(frames_under(value.frame)))
        elif loaded and id(value) in loaded.objects:
            parts = getattr(saved := loaded.objects[id(value)][1], "ending", saved)
        elif isinstance(value, PRIMITIVES):
            return reduce_primitive(value)
        elif type(value) is not AgentTask:
            refuse_handle(value, graph)
        else:
            parts = None
        return list, (), None, iter([parts])

    token = agents_reducer.set(reduce)
    try:
        yield
    finally:
        agents_reducer.reset(token)
