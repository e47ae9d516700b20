"""The @resource decorator: clients and connections that belong to a worker, and are saved by name."""

import asyncio
import atexit
import contextlib
import functools
import inspect
import json
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextvars import Context, ContextVar
from typing import Any, Generic, TypeVar, overload

from hibernate import log
from hibernate.api.context_variables import without_agents_variables
from hibernate.api.registry import Entry, find_definition
from hibernate.errors import BadArgument
from hibernate.snapshot.chunks import made_by_agent
from hibernate.tasks.tracker import outside_agent

T = TypeVar("T")


class Resource(Generic[T]):
    """A function under @resource. Calling it returns the worker's one value."""

    def __init__(self, factory: Callable[[], Any], name: str | None) -> None:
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
        self.entry.register(self)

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
        return current_pool.get(_process_pool).made[self]

    def __reduce__(self) -> tuple[Any, ...]:
        return (find_definition, self.entry.address)


class Pool:
    """The resources that one worker has made."""

    def __init__(self) -> None:
        self.shared: dict[str, object] = {}  # Replaced, never changed, since threads read it.
        self.made: dict[Resource[Any], Any] = {}
        self._lock = threading.RLock()
        self.clean_up = contextlib.ExitStack()
        self._opening: dict[Resource[Any], asyncio.Future[Any]] = {}
        self._holders: list[tuple[asyncio.Task[None], asyncio.Event]] = []

    def get(self, resource: Resource[Any]) -> Any:
        if resource not in self.made:
            with self._lock:
                if resource not in self.made:
                    self._keep(resource, _workers_context().run(self._open, resource.factory))
        return self.made[resource]

    async def get_async(self, resource: Resource[Any]) -> Any:
        if resource not in self._opening:
            opened = self._opening[resource] = asyncio.get_running_loop().create_future()
            close = asyncio.Event()
            self._holders.append(
                (asyncio.create_task(self._hold(resource, opened, close), context=_workers_context()), close)
            )
        return await asyncio.shield(self._opening[resource])

    async def provide(self, names: Iterable[str]) -> None:
        """Make the resources that a snapshot names."""
        for name in set(names).difference(self.shared):
            resource = find_definition(*json.loads(name))
            value = await self.get_async(resource) if resource.is_async else self.get(resource)
            self.shared = {name: value, **self.shared}

    async def close(self) -> None:
        for holder, close in reversed(self._holders):
            close.set()
            await holder
        with _logging_failure():
            self.clean_up.close()

    def _open(self, factory: Callable[[], Any]) -> Any:
        if inspect.isgeneratorfunction(factory):
            return self.clean_up.enter_context(contextlib.contextmanager(factory)())
        return factory()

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
                await close.wait()

    def _keep(self, resource: Resource[Any], value: object) -> None:
        self.made[resource] = value
        # Python shares equal numbers and strings, so their identity says nothing about where they came from.
        if not isinstance(value, str | bytes | int | float | None):
            self.shared = {**self.shared, json.dumps(resource.entry.address): value}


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
atexit.register(_process_pool.clean_up.close)


@overload
def resource(factory: Callable[[], AsyncIterator[T]], /) -> Resource[Coroutine[Any, Any, T]]: ...
@overload
def resource(factory: Callable[[], Awaitable[T]], /) -> Resource[Coroutine[Any, Any, T]]: ...
@overload
def resource(factory: Callable[[], Iterator[T]], /) -> Resource[T]: ...
@overload
def resource(factory: Callable[[], T], /) -> Resource[T]: ...
@overload
def resource(*, name: str | None = ...) -> Callable[[Callable[[], Any]], Resource[Any]]: ...
def resource(factory: Any = None, /, *, name: str | None = None) -> Any:
    """Make a factory's value once for each worker. An agent may hold it across boundaries.

    Call the result to get the value, and await that if the factory is async. Code after a `yield`
    runs when the worker stops.
    """
    if factory is None:
        return lambda factory: Resource(factory, name)
    return Resource(factory, name)
