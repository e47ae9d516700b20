"""`Client` and `Handle` for async code. Each request runs in a thread, and waiting holds no thread."""

import asyncio
import builtins
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Duration
from hibernate.client.client import Client, StartKeywords
from hibernate.client.handle import Handle
from hibernate.client.status import Checkpoint
from hibernate.control.events import Event
from hibernate.observing import carrying_trace

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")  # An agent's positional arguments, which type checkers compare with those given.
R = TypeVar("R")
Wrapped = TypeVar("Wrapped")

_THREADS = 16


class _Threaded(Generic[Wrapped]):
    """Wraps a blocking object, and runs its methods in a pool of threads."""

    def __init__(self, wrapped: Wrapped, threads: ThreadPoolExecutor) -> None:
        self._wrapped, self._threads = wrapped, threads

    async def _call(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        call = carrying_trace(functools.partial(function, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)


def _threaded(
    method: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[_Threaded[Any], P], Coroutine[Any, Any, R]]:
    """Return an async version of a method of the wrapped object."""

    @functools.wraps(method)
    async def call(self: _Threaded[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._call(method, self._wrapped, *args, **kwargs)

    return call


class AsyncHandle(_Threaded[Handle[T]]):
    """A `Handle` whose methods are awaited."""

    signal = _threaded(Handle.signal)
    signals = _threaded(Handle.signals)
    drop_signals = _threaded(Handle.drop_signals)
    status = _threaded(Handle.status)
    published = _threaded(Handle.published)
    files = _threaded(Handle.files)
    copy_files = _threaded(Handle.copy_files)
    checkpoints = _threaded(Handle.checkpoints)
    wake = _threaded(Handle.wake)
    pause = _threaded(Handle.pause)
    resume = _threaded(Handle.resume)
    cancel = _threaded(Handle.cancel)
    retry = _threaded(Handle.retry)
    resolve = _threaded(Handle.resolve)
    erase = _threaded(Handle.erase)
    audit = _threaded(Handle.audit)
    approve = _threaded(Handle.approve)
    deny = _threaded(Handle.deny)
    rollback = _threaded(Handle.rollback)

    @property
    def id(self) -> str:
        return self._wrapped.id

    @property
    def ref(self) -> str:
        return self._wrapped.ref

    def __repr__(self) -> str:
        return f"<AsyncHandle {self.id!r}>"

    async def result(self, timeout: Duration | None = None) -> T:
        """Wait for the agent's return value, as `Handle.result` does."""
        async for _ in self._sleeping_through(self._wrapped._until_ended(timeout)):
            pass
        return await self._call(self._wrapped._outcome)

    async def ask(
        self, name: str, value: Any = None, *, timeout: Duration | None = None, dedupe_key: str | None = None
    ) -> Any:
        """Send a request and wait for its reply, as `Handle.ask` does."""
        sent, pauses = await self._call(self._wrapped._send_request, name, value, timeout, dedupe_key)
        async for _ in self._sleeping_through(pauses):
            pass
        return (await self._call(self._wrapped._reply, sent)).unwrap()

    async def fork(
        self,
        id: str | None = None,
        *,
        at: int | str | Checkpoint | None = None,
        accept_effects: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> "AsyncHandle[T]":
        """Start a copy of the agent from a checkpoint, as `Handle.fork` does."""
        copy = await self._call(
            self._wrapped.fork, id, at=at, accept_effects=accept_effects, by=by, reason=reason
        )
        return AsyncHandle(copy, self._threads)

    def events(self, after: str | None = None, *, follow: bool = True) -> AsyncIterator[Event]:
        """Iterate over the agent's events, as `Handle.events` does. "now" blocks for one call to Redis."""
        return self._sleeping_through(self._wrapped._events(after, follow))

    async def _sleeping_through(self, pages: Iterator[list[Event] | float]) -> AsyncIterator[Event]:
        """Yield the events of each page, and sleep on the event loop for each pause between pages."""
        while (page := await self._call(lambda: next(pages, None))) is not None:
            if isinstance(page, list):
                for event in page:
                    yield event
            else:
                await asyncio.sleep(page)


class AsyncClient(_Threaded[Client]):
    """A `Client` whose methods are awaited. Creating one connects and blocks, so do it once, at start-up."""

    approvals = _threaded(Client.approvals)
    schedule = _threaded(Client.schedule)
    schedules = _threaded(Client.schedules)
    pause_schedule = _threaded(Client.pause_schedule)
    resume_schedule = _threaded(Client.resume_schedule)
    trigger_schedule = _threaded(Client.trigger_schedule)
    remove_schedule = _threaded(Client.remove_schedule)
    add_nightly = _threaded(Client.add_nightly)
    list_nightly = _threaded(Client.list_nightly)
    remove_nightly = _threaded(Client.remove_nightly)

    def __init__(self) -> None:
        super().__init__(Client(), ThreadPoolExecutor(_THREADS, thread_name_prefix="hibernate-client"))

    @overload
    async def start(
        self,
        agent: Callable[[*Ts], Coroutine[Any, Any, T]],
        /,
        *args: *Ts,
        kwargs: None = ...,
        **options: Unpack[StartKeywords],
    ) -> AsyncHandle[T]: ...
    @overload
    async def start(
        self, agent: Agent[..., T], /, *args: Any, kwargs: Mapping[str, Any], **options: Unpack[StartKeywords]
    ) -> AsyncHandle[T]: ...
    @overload
    async def start(
        self,
        agent: str,
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = ...,
        **options: Unpack[StartKeywords],
    ) -> AsyncHandle[Any]: ...
    @functools.wraps(Client.start, assigned=("__doc__",))  # type: ignore[misc]
    async def start(self, agent: Any, /, *args: Any, **options: Any) -> AsyncHandle[Any]:
        return AsyncHandle(
            await self._call(lambda: self._wrapped.start(agent, *args, **options)), self._threads
        )

    async def get(self, id: str) -> AsyncHandle[Any]:
        """Return the handle of the agent with this id. Raise `AgentNotFound` if there is none."""
        return AsyncHandle(await self._call(self._wrapped.get, id), self._threads)

    async def list(
        self, *, state: str | None = None, agent: str | None = None, tags: Mapping[str, str] | None = None
    ) -> builtins.list[AsyncHandle[Any]]:
        """Return the agents that match every filter given, as `Client.list` does."""
        handles = await self._call(self._wrapped.list, state=state, agent=agent, tags=tags)
        return [AsyncHandle(handle, self._threads) for handle in handles]

    async def close(self) -> None:
        """Wait for the calls that are under way, and close the connections."""
        await asyncio.to_thread(self._threads.shutdown)
        self._wrapped.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
