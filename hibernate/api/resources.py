"""The @resource decorator: clients and connections that belong to a worker, and are saved by name."""

import asyncio
import atexit
import contextlib
import functools
import inspect
import json
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextvars import Context, ContextVar
from typing import Any, Generic, TypeVar, overload

from hibernate import log
from hibernate.api.context_variables import without_agents_variables
from hibernate.api.liveness import has_lost_its_server, is_closed, is_session
from hibernate.api.registry import Entry, find_definition
from hibernate.errors import BadArgument
from hibernate.snapshot.chunks import made_by_agent
from hibernate.tasks.tracker import current_tracker, outside_agent

T = TypeVar("T")
Alive = Callable[[Any], object]

_NONE: Any = object()
_DEAD_VALUES_KEPT = 32


class Resource(Generic[T]):
    """A function under @resource. Calling it returns the worker's one value."""

    def __init__(
        self,
        factory: Callable[[], Any],
        name: str | None,
        alive: Alive | None = None,
        per_thread: bool = False,
    ) -> None:
        try:
            inspect.signature(factory).bind()
        except TypeError:
            raise BadArgument(
                f"@resource takes a function with no required arguments, not {factory!r}."
            ) from None
        functools.update_wrapper(self, factory, updated=())
        self.entry = Entry("resource", factory, name)
        filename = getattr(getattr(factory, "__code__", None), "co_filename", "")
        if filename == contextlib.contextmanager.__code__.co_filename:  # It is under @contextmanager.
            factory = factory.__wrapped__  # type: ignore[attr-defined]
        self.factory = factory
        self.is_async = inspect.iscoroutinefunction(factory) or inspect.isasyncgenfunction(factory)
        if per_thread and self.is_async:
            raise BadArgument(f"per_thread=True is for a plain `def`, and `{self.entry.name}` is async.")
        if alive is not None and (not callable(alive) or inspect.iscoroutinefunction(alive)):
            raise BadArgument(f"alive= must be a plain (not async) test of the value, not {alive!r:.80}.")
        self._alive, self._per_thread = alive, per_thread  # A public field would change variants.
        self.entry.register(self)

    @property
    def per_thread(self) -> bool:
        return self._per_thread

    def has_died(self, value: object) -> bool:
        """Tell whether its value has to be made again. One whose test raises does."""
        try:
            return not self._alive(value) if self._alive else is_closed(value)
        except Exception:
            return bool(self._alive)

    def __call__(self) -> T:
        pool = current_pool.get(_process_pool)
        if not self.entry.holds(self):
            raise BadArgument(
                f"The resource `{self.entry.name}` could not be found again on waking. "
                "Define it outside the agent, and give it a name= that no other resource has."
            )
        made: T = pool.get_async(self) if self.is_async else pool.get(self)  # type: ignore[assignment]
        return made

    def __same_result__(self) -> object:
        """Return what a call would, without making anything, so a wake can look `db().rows` up again."""
        return self() if self.per_thread else current_pool.get(_process_pool).made[self]

    def __reduce__(self) -> tuple[Any, ...]:
        return (find_definition, self.entry.address)


class _ThreadsValues:
    """One thread's values of resources. They are closed in that thread, as it ends."""

    def __init__(self) -> None:
        self.made: dict[Resource[Any], Any] = {}
        self.clean_up = contextlib.ExitStack()
        weakref.finalize(self, _close, self.clean_up).atexit = False


class Pool:
    """The resources that one worker has made."""

    def __init__(self) -> None:
        # By address. A dead value's has spaces after it. Replaced, never changed, since threads read it.
        self.shared: dict[str, object] = {}
        self.made: dict[Resource[Any], Any] = {}
        self._lock = threading.RLock()
        self._clean_ups: dict[Resource[Any], contextlib.ExitStack] = {}
        self._of_thread = threading.local()
        self._opening: dict[Resource[Any], asyncio.Future[Any]] = {}
        self._holders: dict[asyncio.Task[None], tuple[Resource[Any], asyncio.Event]] = {}
        self._doubted: dict[Resource[Any], asyncio.Task[bool] | None] = {}  # With the check, once it runs.

    def get(self, resource: Resource[Any]) -> Any:
        if resource.per_thread:
            own = vars(self._of_thread).get("values") or vars(self._of_thread).setdefault(
                "values", _ThreadsValues()
            )
            if resource not in own.made or resource.has_died(own.made[resource]):
                own.made[resource] = _workers_context().run(_open, resource.factory, own.clean_up)
            value = own.made[resource]
            if current_tracker() and not any(one is value for one in self.shared.values()):
                self._share(resource, value)  # All agents run in one thread, and may hold its value.
            return value
        if (value := self.made.get(resource, _NONE)) is not _NONE and not resource.has_died(value):
            return value
        with self._lock:
            if value is not _NONE and self.made.get(resource, _NONE) is value:
                self._retire(resource)
                _close(self._clean_ups.pop(resource))
            if resource not in self.made:
                clean_up = self._clean_ups[resource] = contextlib.ExitStack()
                self._keep(resource, _workers_context().run(_open, resource.factory, clean_up))
            return self.made[resource]

    async def get_async(self, resource: Resource[Any]) -> Any:
        if (value := self.made.get(resource, _NONE)) is not _NONE:
            has_died = resource.has_died(value) or (
                resource in self._doubted and await self._check(resource, value)
            )
            if has_died and self.made.get(resource, _NONE) is value:
                self._retire(resource)
        if resource not in self._opening:
            opened = self._opening[resource] = asyncio.get_running_loop().create_future()
            close = asyncio.Event()
            holder = asyncio.create_task(self._hold(resource, opened, close), context=_workers_context())
            self._holders[holder] = resource, close
            holder.add_done_callback(self._holders.pop)
        return await asyncio.shield(self._opening[resource])

    def doubt(self) -> None:
        """Have each session with a server checked before its next use, since a tool has failed."""
        for resource, value in self.made.copy().items():
            if resource.is_async and is_session(value):
                self._doubted.setdefault(resource, None)

    async def provide(self, names: Iterable[str]) -> None:
        """Make the resources that a snapshot names, or make them again if they have died."""
        for name in set(names):
            resource = find_definition(*json.loads(name))
            value = await self.get_async(resource) if resource.is_async else self.get(resource)
            if self.shared.get(name, _NONE) is not value and resource.per_thread:
                self._share(resource, value)
            if self.shared.get(name, _NONE) is not value:
                with self._lock:
                    self.shared = {name: value, **self.shared}

    async def close(self) -> None:
        for holder, (_, close) in reversed(self._holders.copy().items()):
            close.set()
            await asyncio.wait([holder])
        self.close_blocking()

    def close_blocking(self) -> None:
        """Close the values that are not async."""
        vars(self._of_thread).clear()
        while self._clean_ups:
            _close(self._clean_ups.popitem()[1])

    async def _check(self, resource: Resource[Any], value: object) -> bool:
        check = self._doubted[resource] or asyncio.create_task(
            has_lost_its_server(value), context=_workers_context()
        )
        self._doubted[resource] = check
        has_died = await asyncio.shield(check)
        if self._doubted.get(resource) is check:
            del self._doubted[resource]
        return has_died

    async def _hold(
        self, resource: Resource[Any], opened: "asyncio.Future[Any]", close: asyncio.Event
    ) -> None:
        """Open a resource and later close it in this one task, as anyio-based clients require."""
        with _logging_failure():
            async with contextlib.AsyncExitStack() as stack:
                try:
                    if inspect.isasyncgenfunction(resource.factory):
                        value = await stack.enter_async_context(
                            contextlib.asynccontextmanager(resource.factory)()
                        )
                    else:
                        value = await resource.factory()
                except Exception as error:
                    del self._opening[resource]
                    opened.set_exception(error)
                    return
                self._keep(resource, value)
                opened.set_result(value)
                try:
                    await close.wait()
                finally:
                    if not close.is_set():  # A task inside the resource has failed, and taken it down.
                        self._retire(resource)

    def _keep(self, resource: Resource[Any], value: object) -> None:
        with self._lock:
            self.made[resource] = value
            self._share(resource, value)

    def _share(self, resource: Resource[Any], value: object) -> None:
        """Have this value saved by the resource's name."""
        address = json.dumps(resource.entry.address)
        # Python shares equal numbers and strings, so their identity says nothing of where they came from.
        if not isinstance(value, str | bytes | int | float | None):
            with self._lock:
                if self.shared.get(address, value) is not value:
                    self._set_aside(address, self.shared[address])
                self.shared = {**self.shared, address: value}

    def _set_aside(self, address: str, dead: object) -> None:
        shared = {
            name + " " if name.rstrip() == address else name: one
            for name, one in self.shared.items()
            if name.rstrip() == address or one is not dead
        }
        shared.pop(address + " " * (_DEAD_VALUES_KEPT + 1), None)
        self.shared = shared

    def _retire(self, resource: Resource[Any]) -> None:
        """Forget a dead value. An agent that still holds it can save it, and wakes with the new one."""
        log.warning(
            "resource_died", "The resource %(name)s has died, and is made again.", name=resource.entry.name
        )
        with self._lock:
            self._set_aside(json.dumps(resource.entry.address), self.made.pop(resource))
        self._opening.pop(resource, None)
        self._doubted.pop(resource, None)
        for own, close in self._holders.copy().values():
            if own is resource:
                close.set()


def _open(factory: Callable[[], Any], clean_up: contextlib.ExitStack) -> Any:
    if inspect.isgeneratorfunction(factory):
        return clean_up.enter_context(contextlib.contextmanager(factory)())
    return factory()


def _close(clean_up: contextlib.ExitStack) -> None:
    with _logging_failure():
        clean_up.close()


def _workers_context() -> Context:
    """Return the context that a factory runs in, which has nothing of the agent that asked first."""
    context = without_agents_variables(outside_agent())  # A resource serves every agent.
    context.run(made_by_agent.set, False)
    return context


@contextlib.contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("clean_up_failed", "A resource's clean-up raised %(error)s.", error=error)


current_pool: ContextVar[Pool] = ContextVar("hibernate_pool")
_process_pool = Pool()
atexit.register(_process_pool.close_blocking)


@overload
def resource(factory: Callable[[], AsyncIterator[T]], /) -> Resource[Coroutine[Any, Any, T]]: ...
@overload
def resource(factory: Callable[[], Awaitable[T]], /) -> Resource[Coroutine[Any, Any, T]]: ...
@overload
def resource(factory: Callable[[], Iterator[T]], /) -> Resource[T]: ...
@overload
def resource(factory: Callable[[], T], /) -> Resource[T]: ...
@overload
def resource(
    *, name: str | None = ..., alive: Alive | None = ..., per_thread: bool = ...
) -> Callable[[Callable[[], Any]], Resource[Any]]: ...
def resource(
    factory: Any = None, /, *, name: str | None = None, alive: Alive | None = None, per_thread: bool = False
) -> Any:
    """Make a factory's value once for each worker. An agent may hold it across boundaries.

    Call the result to get the value, and await that if the factory is async. Code after a `yield`
    runs when the worker stops. A value that has closed, or that fails the test `alive`, is made again. With
    `per_thread`, each thread has a value of its own.
    """
    if factory is None:
        return lambda factory: Resource(factory, name, alive, per_thread)
    return Resource(factory, name, alive, per_thread)
