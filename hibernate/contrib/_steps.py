"""What the adapters on the journal share: a framework's model and tool calls, as boundaries.

A step is known by its place in a run, not by what it sends: that is full of times and random ids, and grows.
"""

import asyncio
import contextlib
import uuid
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast, get_args

from hibernate.contrib._contexts import Changed, Watch
from hibernate.contrib._inputs import Inputs, Trace, is_about_another, lost_subjects, subjects_in
from hibernate.contrib._texts import steady, texts
from hibernate.errors import BadArgument, UnreadableState
from hibernate.frames import Resumable
from hibernate.redact.plain import Marker
from hibernate.runtime.boundaries import Boundary, Outcome
from hibernate.runtime.branches import current_branches
from hibernate.runtime.presence import current_copy
from hibernate.runtime.privacy import UNOPENED
from hibernate.runtime.tools import Tool, ToolRequest, adapt_calls, tool, unbound
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.manifest import Effect
from hibernate.snapshot.pickling import definition_types

T = TypeVar("T")
Work = Callable[[], Awaitable[T]]

RUN_PREFIX = "hibernate-"

_place: ContextVar[tuple[object, ...]] = ContextVar("hibernate_place", default=())


class _Drifted(UnreadableState):
    code = "drifted"


@dataclass
class _Run:
    agent: str
    key: str  # Runs that look alike have the same.
    context_id: int
    instructions: list[str] | None = None  # As the model was last sent them, without times and ids.
    lost_subjects: set[bytes] = field(default_factory=set)


@dataclass
class _Wake:
    runs: dict[object, _Run] = field(default_factory=dict)  # By id.
    # The inputs of the recorded runs that it gave to runs with other times, ids or instructions.
    taken_over: set[tuple[str, bytes]] = field(default_factory=set)


@dataclass
class Instructed:
    """A model's answer, with a trace of its instructions."""

    answer: Any
    trace: Trace


_wakes: weakref.WeakKeyDictionary[object, _Wake] = weakref.WeakKeyDictionary()


@dataclass
class _Step(ToolRequest):
    key: object
    shown: Mapping[str, Any]
    watch: Watch | None = None
    place: tuple[object, ...] = field(default_factory=_place.get)

    @property
    def can_touch_state(self) -> bool:
        return False

    def own_values(self) -> tuple[object, object] | None:
        """Its other arguments come from the framework, which makes them anew on a replay."""
        owner, function = self.arguments().get("self"), self.own_function()
        return None if owner is None and function is None else ((), (owner, function))

    def identity(self) -> object:
        return self.name, self.place, self.key

    def named(self) -> dict[str, Any]:
        return dict(self.shown)

    def to_journal(self, outcome: Outcome) -> Outcome:
        fields = self.watch and self.watch.changes()
        return Outcome(Changed(outcome.value, fields), outcome.error) if fields else outcome

    def from_journal(self, outcome: Outcome) -> Outcome:
        if not isinstance(outcome.value, Changed):
            return outcome
        if self.watch:
            self.watch.repeat(outcome.value.context)
        return Outcome(outcome.value.result, outcome.error)


@dataclass
class _FrameworksStep(_Step):
    title: str = field(kw_only=True)

    @property
    def name(self) -> str:
        return self.title

    def own_values(self) -> None:
        return None


@tool(effect="read", name="hibernate.step")
async def _STEP(work: Work[Any]) -> Any:
    return await work()


def in_agent() -> bool:
    """And not in one of its tools, where a whole run is part of that call."""
    return current_branches() is not None


async def step(
    name: str,
    work: Work[T],
    *,
    key: object = None,
    effect: Effect = "read",
    shown: Mapping[str, Any] | None = None,
    context: object = None,
    approval: bool = False,
    timeout: float | None = None,
    reconcile: Work[Any] | None = None,
) -> T:
    """`shown` stands for its arguments before people. A replay repeats what it changes in `context`."""

    async def reconciler(key: str, work: Work[T]) -> Any:
        return reconcile and await reconcile()

    await check_subjects(name, shown)
    like: Tool[..., Any] = object.__new__(Tool)  # Unlike a new one, it takes no name in the registry.
    vars(like).update(
        vars(_STEP), effect=effect, approval=approval, timeout=timeout, reconciler=reconcile and reconciler
    )
    return await Boundary[T](_FrameworksStep(like, (work,), {}, key, shown or {}, Watch(context), title=name))


@contextlib.contextmanager
def at(*place: object) -> Iterator[None]:
    """Steps in the block belong to this run, or to this call in it."""
    token = _place.set((*_place.get(), *place))
    try:
        yield
    finally:
        _place.reset(token)


def ours(function: object) -> object:
    """A tool of ours is a boundary already, and a resumable function is the agent's own code. Or None."""
    function = unbound(function)
    return function if isinstance(function, Tool | Resumable) else None


@contextlib.contextmanager
def adapting(as_step: Callable[[ToolRequest], _Step | None]) -> Iterator[None]:
    """In the block, an agent's tool call is the step that `as_step` makes of it, if any."""
    token = adapt_calls.set(lambda request: Boundary((as_step(request) if in_agent() else None) or request))
    try:
        yield
    finally:
        adapt_calls.reset(token)


def calling(called: object, context_type: type, context: object) -> contextlib.AbstractContextManager[None]:
    """While a framework calls one of our tools."""

    def as_step(request: ToolRequest) -> _Step | None:
        if request.tool is not called:
            return None
        shown = {
            name: value for name, value in request.named().items() if not isinstance(value, context_type)
        }
        takes_context = len(shown) < len(request.arguments())
        watch = Watch(context) if takes_context else None
        key = shown if request.tool.approval else None  # An approval is of these very arguments.
        return _Step(request.tool, request.args, request.kwargs, key, shown, watch)

    return adapting(as_step)


async def begin_run(agent: str, inputs: Inputs) -> str:
    """A run's id, which a replay gets again."""

    async def draw() -> tuple[str, Trace]:
        return f"{RUN_PREFIX}{uuid.uuid4()}", Trace.of(inputs.known, inputs.loose, _now_ms())

    run_id, recorded = await step(f"{agent}.run", draw, key=inputs.key)
    run = _wake().runs[run_id] = _Run(agent, fingerprint((agent, inputs.key), {}), id(inputs.context))
    await _recognise(run, recorded, Trace.of(inputs.known, inputs.loose))
    return run_id


def unless_inherited(context: object) -> object:
    """A run within a run is known by its place. Other calls may be changing the context that they share."""
    return None if any(run.context_id == id(context) for run in _open_runs()) else context


async def ask_model(name: str, work: Work[T], instructions: object, key: object = None) -> T:
    """Only now is it known what the functions among the instructions say."""
    if not (runs := _open_runs()):
        return await step(name, work, key=key)
    run, told = runs[-1], texts(instructions)
    before, run.instructions = run.instructions, steady(told)
    is_news = before != run.instructions

    async def traced() -> Any:
        return Instructed(await work(), Trace.of((), told, _now_ms())) if is_news else await work()

    answer: Any = await step(name, traced, key=key)
    if isinstance(answer, Instructed):
        await _recognise(run, answer.trace, Trace.of((), told))
        answer = answer.answer
    return cast(T, answer)


async def _recognise(run: _Run, recorded: Trace, now: Trace) -> None:
    taken_over, branches = _wake().taken_over, current_branches()
    differs = recorded.whole != now.whole
    if (run.key, now.whole) in taken_over or (
        differs and branches and is_about_another(recorded, now, branches)
    ):
        await _stop(
            f"Runs of `{run.agent}` that look alike began in another order on waking. Start them in a fixed "
            "order (loop over a list, not a set), and put what each is about in its deps or context."
        )
    if differs:
        taken_over.add((run.key, recorded.whole))
        run.lost_subjects |= lost_subjects(recorded, now)


def _wake() -> _Wake:
    return _wakes.setdefault(current_copy.get(), _Wake())


def _open_runs() -> list[_Run]:
    """Outermost first."""
    return [run for part in _place.get() if (run := _wake().runs.get(part))]


def _now_ms() -> int:
    return current_copy.get().host.clock.now_ms()


async def check_subjects(name: str, arguments: object) -> None:
    """An id that the model hands to a tool is what the run is about, so it may not differ on waking."""
    if any(run.lost_subjects & subjects_in(arguments) for run in _open_runs() if run.lost_subjects):
        await _stop(
            f"The model had called `{name}` with an id or a date from its prompt, and on waking the prompt "
            "has another. Get such values from a tool, or put `await checkpoint()` after making them."
        )


async def _stop(reason: str) -> None:
    if branches := current_branches():
        branches.stop(_Drifted(reason))
        await asyncio.Future[None]()  # Until it is dropped, so that no snapshot gets another run's answer.


def check_effects(effects: Mapping[str, Effect] | None) -> dict[str, Effect]:
    for name, effect in (checked := dict(effects or {})).items():
        if effect not in get_args(Effect):
            raise BadArgument(f'effects[{name!r}] must be "read", "idempotent" or "once", not {effect!r}.')
    return checked


def refuse_timeout(name: str) -> BadArgument:
    return BadArgument(
        f"The framework's timeout on `{name}` would cut off an approval, or show a slow effect as a failure "
        "to retry. Use @hibernate.tool(timeout=) instead."
    )


def treat_as_definitions(*kinds: type) -> None:
    """They hold clients and keys. So they are saved by name where a module has them, and never shown."""
    definition_types.extend(kinds)
    UNOPENED.update(dict.fromkeys(kinds, lambda value, path: Marker(f"<{type(value).__name__}>")))  # type: ignore[attr-defined]
