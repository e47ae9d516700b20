"""The boundaries that an agent awaits when it calls a tool, waits or checkpoints."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar, NamedTuple, TypeVar, overload

from pydantic import BaseModel

from hibernate.errors import BadArgument, NotInAgent
from hibernate.frames import Step
from hibernate.model.outcome import Outcome
from hibernate.settings import QUEUE_PATTERN
from hibernate.tasks.tracker import current_tracker
from hibernate.timing import Cron, to_milliseconds

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Duration = float | timedelta

MAX_NAME_LENGTH = 1024
_MAX_SECONDS = 100 * 365 * 86400


class Signal(NamedTuple):
    """A signal's name and value, as `receive_any` returns them."""

    name: str
    value: Any


class Request:
    """What a boundary asks of the runtime."""

    has_effect: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The name by which messages and the journal know it. It is stored, so it cannot change."""
        raise NotImplementedError

    @property
    def is_expected_on_replay(self) -> bool:
        """True if the agent acts on its outcome, so that a replay which skips it has drifted."""
        return True

    @property
    def can_touch_state(self) -> bool:
        """True if carrying out the request can change one of the agent's values, or return one."""
        return False

    def identity(self) -> object:
        """Return what the journal knows the request by."""
        return self.name

    def to_journal(self, outcome: Outcome) -> Outcome:
        """Return the outcome as the journal is to keep it, with whatever else a replay needs."""
        return outcome

    def from_journal(self, outcome: Outcome) -> Outcome:
        """Return the outcome that `to_journal` was given."""
        return outcome

    def explain_drift(self) -> str | None:
        """Return why a replay came to this in place of a saved boundary, or None for the usual message."""
        return None

    async def without_agent(self) -> Any:
        """Carry out the request where no agent is running, or raise `NotInAgent`."""
        raise NotInAgent(f"`{self.name}` works only in a running agent, not in a tool or in plain code.")


@dataclass
class WaitRequest(Request):
    """A request to wait for a signal, a time or a child's result."""

    signals: tuple[str, ...] = ()
    seconds: float | None = None
    until: int | Cron | None = None  # A number is of milliseconds since the epoch.
    child: str | None = None
    gives_name: bool = False
    model: type[BaseModel] | None = None  # The signal's value is validated against it.

    @property
    def name(self) -> str:
        if self.signals:
            return f"receive{'_any' * self.gives_name}({', '.join(map(repr, self.signals))})"
        return "child.result" if self.child else "sleep"

    @property
    def form(self) -> str:
        """The name of the class in which it gives a signal's value, if any."""
        return "Signal" if self.gives_name else self.model.__qualname__ if self.model else ""

    @property
    def is_expected_on_replay(self) -> bool:
        return bool(self.signals)

    def identity(self) -> object:
        return self.name, self.child


class RequestWait(WaitRequest):
    """A request to wait for the signal that carries a `handle.ask`."""

    @property
    def asked_as(self) -> str:
        return self.signals[0].removeprefix("ask(").removesuffix(")")

    @property
    def name(self) -> str:
        return f"receive_request({self.asked_as!r})"


def name_of_request(name: str) -> str:
    """Return the name of the signal that carries requests with this name."""
    return f"ask({check_name(name, 'The name of a request')})"


@dataclass
class CheckpointRequest(Request):
    """A request to save the agent, perhaps as a named milestone."""

    milestone: str | None

    @property
    def name(self) -> str:
        return "checkpoint"

    @property
    def is_expected_on_replay(self) -> bool:
        return False


@dataclass
class FrameworkCall(Request):
    """A call whose own boundaries go to the journal.

    If the stack can be saved as it begins, a wake makes this very call again, with the same arguments.
    """

    title: str
    function: Callable[..., Awaitable[Any]]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return self.title


# Set by an adapter in a framework's own tool, whose boundaries it carries out.
boundary_handler_in_tool: ContextVar[Callable[[Request], Coroutine[Any, Any, Any]] | None] = ContextVar(
    "hibernate_cross_in_tool", default=None
)


class Boundary(Step[T]):
    """The awaitable that hands a request to the runtime, and returns its outcome."""

    in_cut: Any = None  # Its saved form, if it was restored as one of several tasks' boundaries.

    def __init__(
        self, request: Request | None, slot: str | None = None, outcome: Outcome | None = None
    ) -> None:
        """Make a boundary. One restored from a snapshot has its `slot`, and may have its `outcome`."""
        super().__init__(request.name if request else "boundary")
        self.request, self.slot, self.outcome = request, slot, outcome

    def recipe(self) -> tuple[Any, ...]:
        return Boundary, (self.request,)

    async def begin(self) -> Any:
        tracker = current_tracker()
        if self.outcome is not None:
            return self.outcome.unwrap()
        assert self.request is not None
        if isinstance(call := self.request, FrameworkCall):
            if tracker and tracker.loop is asyncio.get_running_loop() and not self.slot:
                await tracker.save_if_possible(self)
            return await call.function(*call.args, **call.kwargs)
        if tracker is None:
            cross = boundary_handler_in_tool.get()
            return await (cross(self.request) if cross else self.request.without_agent())
        if tracker.loop is not asyncio.get_running_loop():
            raise NotInAgent(
                f"`{self.request.name}` was awaited on another event loop. Await it in the agent itself."
            )
        return await tracker.cross(self)


def to_seconds(duration: Duration, what: str) -> float:
    """Return a duration in seconds, 0 if it is negative. `what` names it in an error."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not -math.inf < seconds <= _MAX_SECONDS
    ):
        raise BadArgument(
            f"{what} must be a timedelta or a number of seconds, up to 100 years, not {duration!r}."
        )
    return max(float(seconds), 0)


def to_timeout(timeout: Duration | None) -> float | None:
    return None if timeout is None else to_seconds(timeout, "A timeout")


def check_queue(name: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(QUEUE_PATTERN, name)):
        raise BadArgument(
            f"A queue's name has 1 to 64 letters, digits, '_', '.' or '-', unlike {name!r:.80}."
        )
    return str.__str__(name)


def check_tags(tags: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(tags, Mapping | None):
        raise BadArgument(f"tags= must be a dict of strings, not {type(tags).__name__}.")
    return {
        check_name(key, "A tag"): check_name(value, "A tag's value") for key, value in (tags or {}).items()
    }


def check_name(name: str, what: str) -> str:
    """Return the name as a plain string, or raise `BadArgument`. `what` names it in the error."""
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
        found = f"{len(name)} characters" if isinstance(name, str) else type(name).__name__
        raise BadArgument(f"{what} must be a string of 1 to {MAX_NAME_LENGTH} characters, not {found}.")
    return str.__str__(name)  # The value of a str enum, as a plain string.


def sleep(duration: Duration) -> Coroutine[Any, Any, None]:
    """Hibernate for `duration`, in seconds or as a timedelta. The timer survives restarts."""
    return Boundary(WaitRequest(seconds=to_seconds(duration, "A sleep")))


def sleep_until(when: datetime | Cron) -> Coroutine[Any, Any, None]:
    """Hibernate until an aware datetime, or until a `Cron` line next fires. A past time ends it at once."""
    until = when if isinstance(when, Cron) else to_milliseconds(when, "The time for sleep_until()")
    return Boundary(WaitRequest(until=until))


def check_model(model: type[M] | None) -> type[M] | None:
    if not (model is None or (isinstance(model, type) and issubclass(model, BaseModel))):
        raise BadArgument(f"model= must be a subclass of pydantic's BaseModel, not {model!r:.80}.")
    return model


@overload
def receive(
    name: str, timeout: Duration | None = None, *, model: None = None
) -> Coroutine[Any, Any, Any]: ...
@overload
def receive(name: str, timeout: Duration | None = None, *, model: type[M]) -> Coroutine[Any, Any, M]: ...
def receive(
    name: str, timeout: Duration | None = None, *, model: type[M] | None = None
) -> Coroutine[Any, Any, Any]:
    """Return the value of the next signal called `name`, hibernating until there is one.

    Signals are buffered and come in order. Raises `TimeoutError` after `timeout`, and a timeout of 0 only
    checks for a signal that has already come. A value that does not fit `model` stops the agent.
    """
    signals = (check_name(name, "A signal's name"),)
    return Boundary(WaitRequest(signals, to_timeout(timeout), model=check_model(model)))


def receive_any(*names: str, timeout: Duration | None = None) -> Coroutine[Any, Any, Signal]:
    """Wait as `receive` does for the earliest signal with any of these names. Return its name and value."""
    if not names:
        raise BadArgument("receive_any() needs the name of at least one signal.")
    signals = tuple(dict.fromkeys(check_name(name, "A signal's name") for name in names))
    return Boundary(WaitRequest(signals, to_timeout(timeout), gives_name=True))


def checkpoint(milestone: str | None = None) -> Coroutine[Any, Any, None]:
    """Save the agent here. With a `milestone`, wait for the store and keep this snapshot under that name."""
    return Boundary(CheckpointRequest(None if milestone is None else check_name(milestone, "A milestone")))
