"""Give a framework's run its id. A replay gets the same one only if it is surely the same run."""

import contextlib
import json
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from hibernate.api.boundaries import Boundary, check_name
from hibernate.api.context_variables import place_of, values_set
from hibernate.contrib import _steps as steps
from hibernate.contrib._format_1_runs import OldInputs, Trace
from hibernate.contrib._inputs import Texts, as_texts, differences
from hibernate.runtime.boundary.drift import excerpt
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal import current_journal
from hibernate.snapshot.fingerprint import fingerprint

RUN_PREFIX = "hibernate-"
_QUOTED = ("prompt", "input", "history", "instructions", "agent.instructions", "run key")
_MOST_SHOWN = 3

_key: ContextVar[tuple[str, tuple[object, ...]] | None] = ContextVar("hibernate_run_key", default=None)


@dataclass
class Run:
    """A framework's run that is under way."""

    id: str
    context: object = field(repr=False)
    is_format_1: bool
    warned: set[str] = field(default_factory=set)  # The ids of its calls that failed, perhaps after acting.


open_runs: ContextVar[tuple[Run, ...]] = ContextVar("hibernate_runs", default=())  # Outermost first.


@contextlib.contextmanager
def run_key(key: str) -> Iterator[None]:
    """Name the run that begins in this block. On waking, it is recognised by this key, not by its inputs."""
    token = _key.set((check_name(key, "A run key"), steps.current_place()))
    try:
        yield
    finally:
        _key.reset(token)


@contextlib.contextmanager
def inside(run: Run) -> Iterator[None]:
    """Make the steps in this block belong to `run`."""
    token = open_runs.set((*open_runs.get(), run))
    try:
        with steps.at(run.id):
            yield
    finally:
        open_runs.reset(token)


def unless_inherited(context: object) -> object:
    """Return a run's context as one of its inputs, or None if an outer run has the same one.

    A run within a run is known by its place. Other calls may be changing the context that they share.
    """
    return None if any(run.context is context for run in open_runs.get()) else context


async def begin_run(
    agent: str, inputs: Mapping[str, object], context: object, old_inputs: Callable[[], OldInputs]
) -> Run:
    """Begin a run, or recognise the saved one on a replay.

    `inputs` must include the context. `old_inputs` is called only for a sleeper of format 1.
    """
    copy, place, key = current_copy.get(), steps.current_place(), _key.get()
    variables = {place_of(variable).rpartition(".")[2]: value for variable, value in values_set().items()}
    inputs = {"run key": key[0]} if key and key[1] == place else {**inputs, "variables": variables or None}
    texts = as_texts(inputs, copy.host.resources.shared)

    async def draw() -> tuple[str, bytes]:
        # As bytes, which the record does not show: the text has lost the field names that redaction goes by.
        return f"{RUN_PREFIX}{uuid.uuid4()}", json.dumps([fingerprint(place, {}), texts]).encode()

    start = _Start(steps.STEP, (draw,), {}, texts, {}, title=f"{agent}.run", old_inputs=old_inputs)
    nearest = start.nearest() if copy.manifest.same_runs or _has_format_1_run(start.name) else None
    is_same = nearest and nearest.marks.issubset(copy.manifest.same_runs.get(nearest.slot, ()))
    run_id, recorded = await Boundary[tuple[str, object]](
        start, nearest.slot if nearest and is_same else None
    )
    return Run(run_id, context, isinstance(recorded, Trace))


class _Saved(NamedTuple):
    """A saved run that the replay has yet to come back for, compared with the one that is beginning."""

    slot: str
    texts: Texts | None  # Format 1 has none.
    marks: set[str]  # Where their inputs differ.


@dataclass
class _Start(steps.FrameworksStep):
    """The step that begins a run and draws its id. It is known by the run's inputs."""

    key: Texts
    old_inputs: Callable[[], OldInputs] = field(kw_only=True)

    def nearest(self) -> _Saved | None:
        """Return the saved run whose inputs differ least. Only a person may call it the same."""
        return min(self._saved_runs(), key=lambda saved: len(saved.marks), default=None)

    def _saved_runs(self) -> Iterator[_Saved]:
        shared, own_place = current_copy.get().host.resources.shared, fingerprint(self.place, {})
        for entry in current_journal.get().still_to_come(self.name):
            assert entry.outcome is not None
            value, error = entry.outcome.unwrap(shared)
            if error:
                continue
            if isinstance(value[1], Trace):
                # The mark leaves numbers out, so an operator's confirmation holds while only those change.
                words = [word for text in self.key.values() for word in text.split() if word.isalpha()]
                is_equal = self.old_inputs().digest() == value[1].whole
                yield _Saved(entry.slot, None, set() if is_equal else {fingerprint(words, {})})
                continue
            place, texts = json.loads(value[1])
            if place == own_place:
                yield _Saved(entry.slot, texts, marks_of_differences(texts, self.key))

    def explain_drift(self) -> str | None:
        if not ((saved := self.nearest()) and saved.marks):
            return None
        current_copy.get().manifest.doubted_run = saved.slot, sorted(saved.marks)
        return (
            f"On waking, a run of `{self.name.removesuffix('.run')}` began with other inputs than the one "
            f"that was saved: {describe_differences(saved.texts, self.key)}. If it is the same run, call "
            "retry(same_run=True) (--same-run). If not, put back what changed and call retry(), or roll "
            "back. To prevent this, get the time from hibernate.now(), or give the run a run_key."
        )


def _has_format_1_run(name: str) -> bool:
    return any(entry.origin is None for entry in current_journal.get().still_to_come(name))


def marks_of_differences(old: Texts, new: Texts) -> set[str]:
    """Return a mark for each word that differs. An operator's `retry(same_run=True)` accepts these marks."""
    changes = differences(old, new).items()
    return {f"{zlib.crc32(ascii(path).encode())}:{n}" for path, words in changes for n in words}


def describe_differences(old: Texts | None, new: Texts) -> str:
    """Say for an operator how a run's inputs differ from the saved ones, which format 1 lacks."""
    if old is None:
        asked = next((text for path, text in new.items() if path.startswith(_QUOTED) and "(" not in path), "")
        return f"an earlier version kept too little to compare with {excerpt(asked, '')!r}"
    paths = list(differences(old, new))
    shown = [_change(path, old.get(path, ""), new.get(path, "")) for path in paths[:_MOST_SHOWN]]
    return "; ".join(shown) + f"; and {len(paths) - _MOST_SHOWN:,} more" * (len(paths) > _MOST_SHOWN)


def _change(path: str, old: str, new: str) -> str:
    """Describe one input's change. A context's values are not quoted, since they may be secrets."""
    if not path.startswith(_QUOTED):
        return f"`{path}` differs"
    return f"`{path}` was {excerpt(old, new)!r}, and is {excerpt(new, old)!r}"
