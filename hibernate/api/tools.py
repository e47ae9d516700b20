"""The @tool decorator, and what a tool can learn about its own call."""

import asyncio
import concurrent.futures
import contextlib
import enum
import functools
import inspect
import threading
import uuid
import zlib
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from types import MethodType
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from hibernate.api.approvals import Approval, When, applies, check_approval
from hibernate.api.argument_functions import call_with, check_takes, example_call
from hibernate.api.boundaries import Boundary, Duration, Request, to_seconds
from hibernate.api.limits import Limit
from hibernate.api.registry import Entry, find_definition
from hibernate.api.retries import ErrorTypes, Retry, check_error_types, check_retries
from hibernate.errors import BadArgument, NotInAgent
from hibernate.frames import FunctionLike
from hibernate.frames.unawaited import OpenCalls, open_calls
from hibernate.model.manifest import Effect
from hibernate.redact.annotations import marked
from hibernate.tasks.idling import idling
from hibernate.tasks.loop import AgentLoop
from hibernate.tasks.tracker import current_tracker

P = ParamSpec("P")
Rest = ParamSpec("Rest")
T = TypeVar("T")
Owner = TypeVar("Owner")
Reconciler = TypeVar("Reconciler", bound=Callable[..., Any])

_ATOMS = frozenset((str, bytes, int, float, bool, type(None)))


class _NotDone(enum.Enum):
    NOT_DONE = enum.auto()


NOT_DONE: Any = _NotDone.NOT_DONE
"""A `reconcile` function's answer when the effect did not happen."""


class _Saved:
    """An awaitable that is done already, so that an async tool may `await call.save_progress(...)`."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class InnerEffects(Protocol):
    """Carries out the effects that a running tool asks for."""

    async def call(self, request: "ToolRequest", current: "CurrentCall") -> Any: ...
    def call_blocking(self, request: "ToolRequest", current: "CurrentCall") -> Any: ...


Places = frozenset[str]
# It asks a limit, for a key, to admit a read. It returns the places that are then held, and how to leave.
AdmitRead = Callable[
    [Limit, str | None, Places], tuple[concurrent.futures.Future[Places], Callable[[], object]]
]


@dataclass
class CurrentCall:
    """What a running tool can know of its own call."""

    key: str  # The idempotency key: the same on every attempt of this call, and on no other call.
    attempt: int  # The first attempt is 1.
    agent_id: str | None
    _progress: Any = field(default=None, repr=False)
    _save: Callable[[Any], None] | None = field(default=None, repr=False)  # None outside an agent.
    _inner: InnerEffects | None = field(default=None, repr=False)  # A `reconcile` has none.
    _has_read_progress: bool = field(default=False, repr=False)
    _began_from: str = field(default="", repr=False)  # The chunk of the attempt's first progress.
    _admit_read: AdmitRead | None = field(default=None, repr=False)

    @property
    def progress(self) -> Any:
        """The value that `save_progress` saved last, in this attempt or an earlier one."""
        self._has_read_progress = True
        return self._progress

    def save_progress(self, value: Any) -> Awaitable[None]:
        """Save how far this call has come, for its next attempt. It is saved when this returns."""
        if self._save:
            self._save(value)
        self._progress = value
        return _Saved()


running_call: ContextVar[CurrentCall] = ContextVar("hibernate_call")
# The limits in which the running tool, and the tools that it is inside, have places.
held_places: ContextVar[Places] = ContextVar("hibernate_held_places", default=frozenset())
running_tools: set[object] = set()  # One for each of agents' tools that is running in this process.
# Set by an adapter while its framework calls a tool, for the journal to know the call as the framework does.
adapt_calls: ContextVar[Callable[["ToolRequest"], Coroutine[Any, Any, Any]] | None] = ContextVar(
    "hibernate_adapt_calls", default=None
)


def current_call() -> CurrentCall:
    """Return the call that is being made. This works in a tool and in its `reconcile`."""
    try:
        return running_call.get()
    except LookupError:
        raise NotInAgent("current_call() works only in a @tool function or its reconcile.") from None


class _CompensationOptions(TypedDict, total=False):
    effect: Effect
    name: str | None
    retries: int | Retry
    timeout: Duration | None
    not_done_on: ErrorTypes
    limit: Limit | None


class _Options(_CompensationOptions, total=False):
    approval: When | Approval


class Tool(FunctionLike, Generic[P, T]):
    """A function under @tool. Calling it returns a boundary to await."""

    not_done_on: tuple[type[Exception], ...] = ()  # Format 1 saved a tool without it.
    limit: Limit | None = None  # It is set only if given, so that other tools' variants stay as they were.
    _only_writes_to_store = False  # True for a reply, which the store takes once, whoever sends it.

    def __init__(
        self,
        function: Callable[P, Any],
        effect: Effect = "once",
        name: str | None = None,
        retries: int | Retry = 0,
        timeout: Duration | None = None,
        approval: When | Approval = False,
        not_done_on: ErrorTypes = (),
        limit: Limit | None = None,
    ) -> None:
        if not callable(function):
            raise BadArgument(f"@tool takes a function, and its options by keyword, not {function!r}.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadArgument(
                f"The tool `{function.__name__}` yields, and a generator cannot be saved. Return a list."
            )
        if effect not in get_args(Effect):
            raise BadArgument(f'effect= must be "read", "idempotent" or "once", not {effect!r}.')
        self.timeout = None if timeout is None else to_seconds(timeout, "timeout=")
        if self.timeout == 0:
            raise BadArgument("timeout= must be more than 0. Leave it out for no limit.")
        self.function, self.effect, self.retries = function, effect, check_retries(retries)
        self.not_done_on = check_error_types(not_done_on, "not_done_on=")
        self.reconciler: Callable[..., Any] | None = None
        self.compensator: Tool[..., Any] | None = None
        self.entry = Entry("tool", function, name)
        self._describe()
        self.approval = check_approval(approval, self.signature)
        if isinstance(approval, Approval) and approval.notify is not None:
            _check_notify(approval.notify)
        if limit is not None:
            self.limit = _check_limit(limit, self.signature)
        self.entry.register(self)

    def _describe(self) -> None:
        """Take the name, the docstring and the signature of the tool's function."""
        self.stand_for(self.function, Request.without_agent.__code__)  # Any coroutine's code will do.
        self.__name__ = getattr(self.function, "__name__", self.entry.name)
        self.__qualname__ = getattr(self.function, "__qualname__", self.__name__)
        try:
            self.signature: inspect.Signature | None = inspect.signature(self.function)
        except (ValueError, NameError):  # Some built-ins have none.
            self.signature = None
        # The parameters' names are kept as digests, which redaction cannot mistake for values.
        self.places = tuple(zlib.crc32(name.encode()) for name in getattr(self.signature, "parameters", ()))

    def reconcile(self, function: Reconciler) -> Reconciler:
        """Say how to find out whether a call took effect: `function(key, *args, **kwargs)`.

        It returns the call's result, or `NOT_DONE`. It is asked when the outcome is unknown.
        """
        self.reconciler = function
        return function

    @overload
    def compensate(self, function: Callable[..., Any], /) -> "Tool[..., Any]": ...
    @overload
    def compensate(self, /, **options: Unpack[_CompensationOptions]) -> "_MakesTool": ...
    def compensate(self, function: Any = None, /, **options: Unpack[_CompensationOptions]) -> Any:
        """Say how a rollback undoes a call: `function(result, *args, **kwargs)`.

        It becomes a tool, with a key of its own, and can have its own `reconcile`.
        """
        if function is None:
            return lambda function: self.compensate(function, **options)  # type: ignore[call-overload]
        if "read" in (self.effect, options.get("effect")):
            raise BadArgument(f'`{self.__name__}` and its compensation are effects, so neither is a "read".')
        if "approval" in options or (isinstance(function, Tool) and function.approval):
            raise BadArgument("A compensation takes no approval=: whoever rolls back gives that.")
        compensator = function if isinstance(function, Tool) else Tool(function, **options)
        if self.signature and (example := example_call(self.signature)):
            try:
                ToolRequest(self, example.args, example.kwargs).undone_by(compensator, None)
            except TypeError as error:
                raise BadArgument(
                    f"A compensation takes the call's result, then its arguments {self.signature}. {error}."
                ) from None
        self.compensator = compensator
        return compensator

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        request, adapt = self._request(args, kwargs), adapt_calls.get()
        if open_calls.get() is None:  # Nothing would notice that this call is never awaited.
            request.refuse_in_bare_thread()
        return adapt(request) if adapt else Boundary(request)

    def call_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call this tool from a `def` tool, which cannot await, and return its result."""
        result: T = self._request(args, kwargs).without_awaiting()
        return result

    def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "ToolRequest":
        request = ToolRequest(self, args, kwargs, places=self.places[: len(args)])
        request.arguments()  # Wrong arguments are the caller's mistake, not a failed attempt.
        return request

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Owner, Rest], T]", instance: Owner, owner: type | None = None
    ) -> "Tool[Rest, T]": ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(BoundTool(self, instance), instance)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.entry.holds(self):
            return (find_definition, self.entry.address)
        fields = (
            "function",
            "effect",
            "retries",
            "timeout",
            "approval",
            "reconciler",
            "compensator",
            "entry",
        )
        # These are left out when empty, so that fingerprints stay as they were in format 1.
        listed = {name: value for name in ("not_done_on", "limit") if (value := getattr(self, name))}
        return object.__new__, (Tool,), {name: getattr(self, name) for name in fields} | listed

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._describe()


def _check_limit(limit: Limit, signature: inspect.Signature | None) -> Limit:
    if not isinstance(limit, Limit):
        raise BadArgument(f"limit= must be a hibernate.Limit, not {limit!r:.80}.")
    if limit.key:
        check_takes(limit.key, signature, f"The key= of the limit {limit.name!r}")
    return limit


def _check_notify(notify: object) -> None:
    if type(notify) is not Tool or notify.approval or notify.effect == "read":
        raise BadArgument(
            f"notify= must be a @tool function that is an effect and needs no approval, not {notify!r:.80}."
        )
    if notify.limit:
        raise BadArgument(
            "The notify= tool cannot have a limit=, since a wait for it would hold up the answer."
        )
    try:
        ToolRequest(notify, (None,), {}).arguments()
    except TypeError as error:
        raise BadArgument(f"The notify= tool must take one ApprovalRequest. {error}.") from None


@dataclass
class ToolRequest(Request):
    """A request to call a tool."""

    tool: Tool[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    places: tuple[int, ...] = field(default=(), kw_only=True)  # The parameters that `args` were meant for.

    @property
    def name(self) -> str:
        return self.tool.entry.name

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        return self.tool.effect != "read"

    @property
    def can_touch_state(self) -> bool:
        arguments = (*self.args, *self.kwargs.values())
        return not (self.tool.entry.holds(self.tool) and _ATOMS.issuperset(map(type, arguments)))

    def own_values(self) -> tuple[object, object] | None:
        """Return the arguments and the function through which the call can reach the agent's values."""
        if not self.can_touch_state:
            return None
        return (self.args, *(self.kwargs[name] for name in sorted(self.kwargs))), self.own_function()

    def own_function(self) -> object:
        """Return the tool's function if the agent made it, since its closure is then the agent's too."""
        return None if self.tool.entry.holds(self.tool) else self.tool.function

    def arguments(self) -> dict[str, Any]:
        """Return the arguments by name, or raise `TypeError` if the tool does not take them."""
        if self.tool.signature is None:
            return {"args": self.args, **self.kwargs}
        try:
            return self.tool.signature.bind(*self.args, **self.kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None

    def check_fit(self) -> None:
        """Raise `TypeError` if today's tool would not take the arguments as they were meant."""
        names, places = list(self.arguments()), self.tool.places
        for name, was, now in zip(names, self.places, places, strict=False):
            if was != now and (was in places or now in self.places):
                raise TypeError(
                    f"{self.name}(): `{name}` would get a value that was meant for another parameter"
                )

    def named(self) -> dict[str, Any]:
        """Return the arguments by name, with their annotations' marks, for redaction."""
        return marked(self.tool.function, self.arguments())

    def undone_by(self, compensator: Tool[..., Any], result: Any) -> "ToolRequest":
        """Return the request that compensates for this call, with the tool's defaults filled in.

        Raise `TypeError` if the compensation cannot take those arguments.
        """
        args, kwargs = self.args, self.kwargs
        if self.tool.signature:
            bound = self.tool.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        request = ToolRequest(compensator, prepend_argument(result, args, compensator.function), kwargs)
        request.arguments()
        return request

    def as_model_asked(self) -> object:
        """Return what a model would ask for again to repeat this call, or None if no model asked for it."""
        return None

    def tells_model(self, error: BaseException) -> bool:
        """Tell whether a model is to hear of this error, though it leaves the outcome unknown."""
        return False

    def needs_approval(self) -> bool:
        return applies(self.tool.approval, self.tool.signature, self.args, self.kwargs)

    def limit_key(self) -> str | None:
        """Return the key by which the tool's limit is split, or None if it is not."""
        limit = self.tool.limit
        if limit is None or limit.key is None:
            return None
        key = call_with(limit.key, self.tool.signature, self.args, self.kwargs)
        if not isinstance(key, str | int | uuid.UUID):
            raise BadArgument(
                f"The key= of the limit {limit.name!r} gave {type(key).__name__}, not a string or a number."
            )
        return str.__str__(key) if isinstance(key, str) else str(key)

    async def without_agent(self) -> Any:
        """Make the call from a tool or from plain code.

        An effect in a tool is recorded as a call of its own. A read there, or any call in plain code, simply
        runs.
        """
        if outer := self._outer_call():
            assert outer._inner is not None
            return await outer._inner.call(self, outer)
        work = functools.partial(self.tool.function, *self.args, **self.kwargs)
        threads: list[asyncio.Future[Any]] = []
        with self._running_directly(), self._asking_limit(threads) as admitted:
            if admitted:
                with idling("pause"):
                    held_places.set(await asyncio.wrap_future(admitted))
            if inspect.iscoroutinefunction(work.func):
                result = work()
            elif admitted:
                threads.append(asyncio.get_running_loop().run_in_executor(None, copy_context().run, work))
                result = await asyncio.shield(threads[0])
            else:
                result = await asyncio.to_thread(work)
            return await result if inspect.isawaitable(result) else result

    def without_awaiting(self) -> Any:
        """Make the call as `without_agent` does, but blocking."""
        if current_tracker() or (running_call.get(None) and _is_on_agent_loop()):
            raise NotInAgent(
                f"`{self.name}.call_sync()` is for a `def` tool. In an agent or an async tool, write "
                f"`await {self.name}(...)`."
            )
        if outer := self._outer_call():
            assert outer._inner is not None
            return outer._inner.call_blocking(self, outer)
        with self._running_directly(), self._asking_limit() as admitted:
            if admitted:
                held_places.set(admitted.result())
            result = self.tool.function(*self.args, **self.kwargs)
            return asyncio.run(_awaiting(result)) if inspect.isawaitable(result) else result

    def refuse_in_bare_thread(self) -> None:
        """Raise `NotInAgent` for an effect in a thread that lacks the context of the tool that started it."""
        if self.has_effect and running_tools and running_call.get(None) is None and _is_in_bare_thread():
            raise NotInAgent(
                f"`{self.name}` was called in a thread that does not know which tool started it, so its "
                "effect could not be recorded. Run the thread's work with contextvars.copy_context().run, "
                f"and call `{self.name}.call_sync(...)` there."
            )

    def _outer_call(self) -> CurrentCall | None:
        """Return the agent's call that this one is an effect inside, or refuse where it cannot be kept."""
        outer = running_call.get(None)
        self.refuse_in_bare_thread()
        if outer is None or outer.agent_id is None:
            return None
        if self.needs_approval():
            raise NotInAgent(
                f"`{self.name}` needs approval, which no tool can wait for. Call it in the agent."
            )
        if self.has_effect and outer._inner is None:
            raise NotInAgent(
                f"`{self.name}` is an effect, and a reconcile function may only look. If it is a look-up, "
                'give it effect="read".'
            )
        return outer if self.has_effect else None

    @contextlib.contextmanager
    def _asking_limit(
        self, threads: Sequence[asyncio.Future[Any]] = ()
    ) -> Iterator[concurrent.futures.Future[Places] | None]:
        """Yield the future to wait for before a limited read inside an agent's tool, or else None.

        A thread that the block puts in `threads` cannot be cancelled, so it keeps the place until it ends.
        """
        if not (self.tool.limit and (admit := running_call.get()._admit_read)):
            yield None
            return
        admitted, end = admit(self.tool.limit, self.limit_key(), before := held_places.get())
        try:
            yield admitted
        finally:
            if threads and not threads[0].done():
                threads[0].add_done_callback(lambda _: end())
            else:
                end()
            held_places.set(before)

    @contextlib.contextmanager
    def _running_directly(self) -> Iterator[None]:
        """Set up the context for a tool that runs with no agent to record it."""
        call = running_call.get(None)
        if call is None or self.has_effect:
            call = CurrentCall(str(uuid.uuid4()), 1, None)
        call_token, calls_token = running_call.set(call), open_calls.set(calls := OpenCalls())
        try:
            yield
        finally:
            running_call.reset(call_token)
            open_calls.reset(calls_token)
        calls.raise_if_any()


async def _awaiting(awaitable: Awaitable[T]) -> T:
    return await awaitable


def _is_on_agent_loop() -> bool:
    try:
        return isinstance(asyncio.get_running_loop(), AgentLoop)
    except RuntimeError:
        return False


def _is_in_bare_thread() -> bool:
    return threading.current_thread() is not threading.main_thread() and not _is_on_agent_loop()


class BoundTool(Tool[..., Any]):
    """The function of a tool's bound method. It knows the object, so that `call_sync` is bound too."""

    def __init__(self, tool: Tool[..., Any], instance: object) -> None:
        self.tool, self._instance = tool, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.tool(*args, **kwargs)

    def call_sync(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.tool.call_sync(self._instance, *args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        is_own = name in ("tool", "_instance", "call_sync", "__class__", "__reduce__", "__reduce_ex__")
        return object.__getattribute__(self, name) if is_own else getattr(self.tool, name)

    def __eq__(self, other: object) -> bool:
        return self.tool is unbound(other)

    def __hash__(self) -> int:
        return hash(self.tool)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundTool, (self.tool, self._instance)


def unbound(function: object) -> Any:
    """Return the tool or the function behind a bound method, or else `function` itself."""
    function = function.__func__ if type(function) is MethodType else function
    return function.tool if type(function) is BoundTool else function


def prepend_argument(first: object, args: tuple[Any, ...], function: Callable[..., Any]) -> tuple[Any, ...]:
    """Put `first` before the arguments for a `reconcile` or a compensation, but after a method's `self`."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    is_unbound = (
        code and code.co_argcount and code.co_varnames[0] == "self" and not inspect.ismethod(function)
    )
    return (args[0], first, *args[1:]) if is_unbound and args else (first, *args)


class _MakesTool(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Tool[P, T]: ...


@overload
def tool(function: Callable[P, Coroutine[Any, Any, T]], /, **options: Unpack[_Options]) -> Tool[P, T]: ...
@overload
def tool(function: Callable[P, T], /, **options: Unpack[_Options]) -> Tool[P, T]: ...
@overload
def tool(**options: Unpack[_Options]) -> _MakesTool: ...
def tool(
    function: Any = None,
    /,
    *,
    effect: Effect = "once",
    name: str | None = None,
    retries: int | Retry = 0,
    timeout: Duration | None = None,
    approval: When | Approval = False,
    not_done_on: ErrorTypes = (),
    limit: Limit | None = None,
) -> Any:
    """Make a function a tool: a call whose saved result is never made again. Always await it.

    `effect` says what to do when a crash leaves a call's outcome unknown: "read" runs again,
    "idempotent" runs again with the same key, and "once" asks its `reconcile` or stops the agent.
    `retries`, a number or a `Retry`, says how often to try again after an exception. For a "once" tool that
    must show that nothing happened, and `not_done_on` lists further exceptions that do.
    `timeout` bounds each attempt, and each waits for its turn under `limit`.
    `approval`, a bool, a test of the arguments or an `Approval`, makes a call wait for `handle.approve()`.
    """
    options = effect, name, retries, timeout, approval, not_done_on, limit
    return (lambda function: Tool(function, *options)) if function is None else Tool(function, *options)
