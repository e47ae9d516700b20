"""Gather what a record shows: an agent's frames, calls, results and signals, as they are at a flush."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hibernate.errors import UnreadableState
from hibernate.frames import Frame, local_values
from hibernate.model.manifest import Manifest
from hibernate.model.outcome import Outcome
from hibernate.redact.annotations import marked
from hibernate.redact.trees import WITHHELD, Marker
from hibernate.redact.vault import Known
from hibernate.snapshot.chunks import Content
from hibernate.snapshot.parcels import Parcel, open_single, unbundle
from hibernate.snapshot.pickling import Shared
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.records.history import open_entry
from hibernate.tasks.task import AgentTask
from hibernate.tasks.tracker import TaskTracker

# With a number, this names a positional argument of an agent whose code is not at hand.
UNNAMED = "argument "
RESULTS_SHOWN = 10
_TASKS_WHILE_RUNNING = 32
_CONTEXT = "<context>"  # Among the locals of the outermost frame.


class Parts(NamedTuple):
    """The values to redact. Each part is a list, so that a value which is withheld takes no other with it."""

    locals: list[Any]  # For each frame.
    arguments: list[Any]  # This and the next are for each pending call.
    progress: list[Any]
    results: list[Any]
    signals: list[Any]
    published: list[Any]
    ends: list[Any]  # The start's arguments, the tags, the result and the error.
    summary: list[Any]  # So that the summary's tokens are in the vault.


class TaskStack(NamedTuple):
    name: str
    frames: list[Frame[Any]]  # Outermost first.


def stacks_of(tracker: TaskTracker, main: object) -> list[TaskStack]:
    """Return the stack of an agent's main task, and then those of its others, oldest first."""
    if not isinstance(main, AgentTask) or main.outermost is None:
        return []
    others = [
        task for task in tracker.tasks if type(task) is AgentTask and task is not main and not task.done()
    ]
    others.sort(key=lambda task: task.serial)
    return [TaskStack(_name_of(task), task.stack()[0]) for task in (main, *others)]


def _name_of(task: AgentTask) -> str:
    """Return the name that the agent gave a task. asyncio's own differs from process to process."""
    name = task.get_name()
    return f"task {task.serial}" if name.removeprefix("Task-").isdigit() else name


class _Place(NamedTuple):
    task: int  # The main task is 0.
    function: str
    file: str
    line: int | None
    awaiting: str | None
    source: str | None


@dataclass
class RecordSource:
    """The live values from which a record is made. They are taken on the event loop, and redacted off it."""

    places: list[_Place] = field(default_factory=list)
    locals: list[dict[str, Any]] = field(default_factory=list)
    task_names: list[str] = field(default_factory=list)
    tasks_left_out: int = 0
    arguments: Mapping[str, Any] | None = None
    call_arguments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # By slot.
    outcome: Outcome | None = None
    results: Sequence[tuple[str, Parcel]] = ()  # From the journal.
    known: Known = ()  # What a walk might not recognise.
    shared: Shared = field(default_factory=dict)

    def add_stacks(self, stacks: Sequence[TaskStack], *, is_running: bool) -> None:
        """Add the user's frames. A running agent is flushed often, and so shows only its first tasks."""
        for name, frames in stacks:
            if not (own := [frame for frame in frames if not frame.function.is_ours]) and self.task_names:
                continue  # It is only a call or a wait, which the record shows as such.
            if is_running and len(self.task_names) > _TASKS_WHILE_RUNNING:
                self.tasks_left_out += 1
                continue
            for frame in own:
                self._add_frame(frame, len(self.task_names))
            self.task_names.append(name)

    def _add_frame(self, frame: Frame[Any], task: int) -> None:
        site = frame.site if frame.number and (not self.outcome or self.outcome.error) else None
        function = frame.function
        where = (site.line, site.awaited, site.source) if site else (None, None, None)
        self.places.append(_Place(task, function.__qualname__, function.__code__.co_filename, *where))
        named = frame.context.under_both_names if frame.context else None
        self.locals.append(marked(function, local_values(frame)) | ({_CONTEXT: named} if named else {}))

    def parts(self, manifest: Manifest, chunks: ChunkSet) -> Parts:
        """Return the values to redact, reading progress and unread signals as needed. This blocks."""
        resources = {id(value): Marker(f"<{json.loads(name)[0]}>") for name, value in self.shared.items()}
        outcome = self.outcome or Outcome()

        def named(values: Mapping[str, Any]) -> dict[str, Any]:
            return {name: resources.get(id(value), value) for name, value in values.items()}

        return Parts(
            locals=list(map(named, self.locals)),
            arguments=[named(self.call_arguments.get(slot, {})) for slot in manifest.calls],
            progress=[
                call.progress and self._progress(chunks, call.progress) for call in manifest.calls.values()
            ],
            results=[named(self._result(*result)) for result in self.results],
            signals=_shown_signals(manifest, chunks),
            published=_published(manifest, chunks),
            ends=[self.arguments, manifest.tags, outcome.value, outcome.error],
            summary=[manifest.id, manifest.reason, manifest.waiting_for, manifest.journal_cause],
        )

    def _progress(self, chunks: ChunkSet, name: str) -> object:
        with contextlib.suppress(UnreadableState):
            return open_entry(open_single(chunks.ref(name)), self.shared)
        return WITHHELD

    def _result(self, name: str, parcel: Parcel) -> dict[str, Any]:
        pair = open_entry(parcel, self.shared)
        value, error = pair if isinstance(pair, tuple) else (pair, None)
        return {Marker("of"): name, Marker("result"): value, Marker("error"): error}


def _shown_signals(manifest: Manifest, chunks: ChunkSet) -> list[dict[str, object]]:
    """Return the unread signals that the record shows. The manifest has copies, so the inbox is not read."""
    signals = manifest.shown_signals
    values = _values_in(chunks, [signal.chunk for signal in signals if signal.chunk])
    return [
        {name: values.get(chunk, WITHHELD) if chunk else Marker("<a long signal>")}
        for _, name, chunk in signals
    ]


def _published(manifest: Manifest, chunks: ChunkSet) -> list[dict[str, object]]:
    values = _values_in(chunks, [one.chunk for one in manifest.published.values()])
    return [{name: values.get(one.chunk, WITHHELD)} for name, one in manifest.published.items()]


def _values_in(chunks: ChunkSet, names: list[str]) -> dict[str, object]:
    """Return the one value in each of these chunks, by its name, unless that cannot be read."""
    values = dict[str, object]()
    with contextlib.suppress(UnreadableState):
        for name, chunk in zip(names, chunks.read(names) if names else (), strict=True):
            (parcel,), _ = unbundle(Content(chunk.data))
            values[name] = open_entry(parcel)
    return values
