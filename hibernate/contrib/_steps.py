"""Make a framework's model and tool calls boundaries, called steps, for the adapters on the journal.

A step is known by its place in a run, not by what it sends: that is full of times and random ids, and grows.
"""

import contextlib
import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar, cast, get_args

from hibernate.api.boundaries import Boundary
from hibernate.api.error_classification import control_flow_tests, has_timed_out
from hibernate.api.tools import Tool, ToolRequest, adapt_calls, tool, unbound
from hibernate.contrib._contexts import Changed, ContextWatch
from hibernate.errors import BadArgument
from hibernate.frames import Resumable
from hibernate.model.manifest import Effect
from hibernate.model.outcome import Outcome
from hibernate.redact.trees import Marker
from hibernate.snapshot.module_links import definition_types
from hibernate.snapshot.modules import is_top_level
from hibernate.snapshot.redaction_policy import UNOPENED
from hibernate.tasks.tracker import current_tracker

T = TypeVar("T")
Work = Callable[[], Awaitable[T]]

_WARNING = (
    "The call may have taken effect before this error. Do not repeat it. Check its result in another way, "
    "or say that the outcome is unknown."
)

_JSON_ATOMS = (str, int, float, type(None))

_place: ContextVar[tuple[object, ...]] = ContextVar("hibernate_place", default=())


@dataclass
class Instructed:
    """The wrapper in which format 1 saved some of a model's answers."""

    answer: Any
    trace: object


class PlainTool(NamedTuple):
    """A framework's own kind of tool, which a model has called."""

    function: object  # The user's, if known. A replay repeats what it changes in its closure.
    shows_model: Callable[[Exception], bool]  # Whether the framework would pass this error to the model.
    body: object = None  # The function that takes the model's arguments, if known.


@dataclass
class Kept(Generic[T]):
    """What a call did to its run, such as its usage. After a replayed call, `get` gives what was saved."""

    get: Callable[[], T]


@dataclass
class _Step(ToolRequest):
    """A call that a framework makes. It is known by its place and `key`, and operators see `shown`."""

    key: object
    shown: Mapping[str, Any]
    watch: ContextWatch | None = None
    place: tuple[object, ...] = field(default_factory=_place.get)
    kept: Kept[Any] | None = field(default=None, kw_only=True)

    @property
    def can_touch_state(self) -> bool:
        return False

    def own_values(self) -> tuple[object, object] | None:
        """Return the tool's instance and function, which are the agent's.

        A replay makes its arguments anew.
        """
        owner, function = self.arguments().get("self"), self.own_function()
        return None if owner is None and function is None else ((), (owner, function))

    def identity(self) -> object:
        return self.name, self.place, self.key

    def named(self) -> dict[str, Any]:
        return dict(self.shown)

    def as_model_asked(self) -> object:
        return as_asked(self.name, self.shown, self.tool.function)

    def to_journal(self, outcome: Outcome) -> Outcome:
        fields, kept = self.watch.changes() if self.watch else {}, self.kept and self.kept.get()
        in_place = self.watch.changes_in_place() if self.watch else None
        if not (fields or kept or in_place):
            return outcome
        return Outcome(Changed(outcome.value, fields, kept, in_place), outcome.error)

    def from_journal(self, outcome: Outcome) -> Outcome:
        if not isinstance(outcome.value, Changed):
            return outcome
        if self.watch:
            self.watch.repeat(outcome.value.context, outcome.value.in_place)
        if self.kept and (kept := outcome.value.kept):
            self.kept.get = lambda: kept
        return Outcome(outcome.value.result, outcome.error)


@dataclass
class FrameworksStep(_Step):
    """A step that runs the framework's own code, such as a model request or a plain tool."""

    title: str = field(kw_only=True)
    plain_tool: PlainTool | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        return self.title

    def own_values(self) -> tuple[object, object] | None:
        function = self.plain_tool and self.plain_tool.function
        return None if function is None or is_top_level(function) else ((), function)

    def as_model_asked(self) -> object:
        return self.plain_tool and as_asked(self.name, self.shown, self.plain_tool.body)

    def tells_model(self, error: BaseException) -> bool:
        """Tell whether the model gets this error. A call that timed out may be under way, so it does not."""
        if self.plain_tool is None or not isinstance(error, Exception) or has_timed_out(error):
            return False
        return self.plain_tool.shows_model(error)


@tool(effect="read", name="hibernate.step")
async def STEP(work: Work[Any]) -> Any:
    return await work()


def as_asked(name: str, arguments: Mapping[str, Any], function: Any) -> object:
    """Return a value that is equal for equal calls. A model may leave out a default, or write 10.0 for 10."""
    defaults: dict[str, object] = {}
    with contextlib.suppress(TypeError, ValueError):  # It has no signature.
        parameters = inspect.signature(function).parameters.values()
        defaults = {one.name: one.default for one in parameters if isinstance(one.default, _JSON_ATOMS)}
    return name, _without_whole_floats({**defaults, **arguments})


def _without_whole_floats(value: Any) -> object:
    if type(value) is dict:
        return {key: _without_whole_floats(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_without_whole_floats, value))
    return int(value) if type(value) is float and value.is_integer() else value


def in_agent() -> bool:
    """Tell whether this is an agent's own code. In one of its tools, a whole run is part of that call."""
    return current_tracker() is not None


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
    plain_tool: PlainTool | None = None,
    kept: Kept[Any] | None = None,
) -> T:
    """Run `work` as a boundary, and return its result or, on a replay, the saved one.

    Operators see `shown` as its arguments. A replay repeats what it changed in `context`.
    """

    async def reconciler(key: str, work: Work[T]) -> Any:
        return reconcile and await reconcile()

    like: Tool[..., Any] = object.__new__(Tool)  # Unlike a new one, it takes no name in the registry.
    vars(like).update(
        vars(STEP), effect=effect, approval=approval, timeout=timeout, reconciler=reconcile and reconciler
    )
    request = FrameworksStep(
        like,
        (work,),
        {},
        key,
        shown or {},
        ContextWatch(context),
        title=name,
        plain_tool=plain_tool,
        kept=kept,
    )
    return await Boundary[T](request)


def with_warning(text: object) -> str:
    """Return what a model is told in place of `text`, after an error for which `may_have_acted` holds."""
    return f"{text}\n\n{_WARNING}"


def treat_as_control_flow(test: Callable[[BaseException], bool]) -> None:
    """Take an error that passes `test` to mean that its tool did nothing, unless its chain says otherwise."""
    control_flow_tests.append(test)


def is_raised_by(error: BaseException, *packages: str) -> bool:
    """Tell whether an error passed only through these packages, and so never through a tool's own code."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return all(module.partition(".")[0] in ("hibernate", "asyncio", *packages) for module in modules)


@contextlib.contextmanager
def at(*place: object) -> Iterator[None]:
    """Make the steps in this block belong to this run, or to this call in it."""
    token = _place.set((*_place.get(), *place))
    try:
        yield
    finally:
        _place.reset(token)


def current_place() -> tuple[object, ...]:
    return _place.get()


def ours(function: object) -> object:
    """Return the function if it is a hibernate tool or a resumable function, or else None.

    Neither needs a step: a tool is a boundary already, and a resumable function is the agent's own code.
    """
    function = unbound(function)
    return function if isinstance(function, Tool | Resumable) else None


@contextlib.contextmanager
def adapting(as_step: Callable[[ToolRequest], _Step | None]) -> Iterator[None]:
    """Turn each of the agent's tool calls in this block into the step that `as_step` makes of it, if any."""
    token = adapt_calls.set(lambda request: Boundary((as_step(request) if in_agent() else None) or request))
    try:
        yield
    finally:
        adapt_calls.reset(token)


def calling(
    called: object, context_type: type, context: object, kept: Kept[Any] | None = None
) -> contextlib.AbstractContextManager[None]:
    """Make a framework's call of the tool `called` in this block a step, without its context argument."""

    def as_step(request: ToolRequest) -> _Step | None:
        if request.tool is not called:
            return None
        shown = {
            name: value for name, value in request.named().items() if not isinstance(value, context_type)
        }
        takes_context = len(shown) < len(request.arguments())
        watch = ContextWatch(context) if takes_context else None
        key = shown if request.tool.approval else None  # An approval is of these very arguments.
        return _Step(request.tool, request.args, request.kwargs, key, shown, watch, kept=kept)

    return adapting(as_step)


async def ask_model(name: str, work: Work[T], key: object = None) -> T:
    """Make a model request as a step, and return the answer."""
    answer: Any = await step(name, work, key=key)
    return cast(T, answer.answer if isinstance(answer, Instructed) else answer)


def check_effects(effects: Mapping[str, Effect] | None) -> dict[str, Effect]:
    for name, effect in (checked := dict(effects or {})).items():
        if effect not in get_args(Effect):
            raise BadArgument(f'effects[{name!r}] must be "read", "idempotent" or "once", not {effect!r}.')
    return checked


def refuse_timeout(name: str) -> BadArgument:
    """Return the error for a framework's timeout on one of our tools."""
    return BadArgument(
        f"The framework's timeout on `{name}` would cut off an approval, or show a slow effect as a failure "
        "to retry. Use @hibernate.tool(timeout=) instead."
    )


def treat_as_definitions(*kinds: type) -> None:
    """Have these classes' instances saved by name where a module has them, and never shown in a record.

    They hold clients and keys.
    """
    definition_types.extend(kinds)
    UNOPENED.update(dict.fromkeys(kinds, lambda value, path: Marker(f"<{type(value).__name__}>")))  # type: ignore[attr-defined]
