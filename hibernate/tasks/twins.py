"""The twins of the standard library's coroutines that keep state of their own between awaits.

Each is adopted like a user's helper, so a snapshot has its frame and none of asyncio's, which differ between
versions of Python. Sleepers wait in these functions: edit one only as a user may edit an agent. A name that
ends in `__aexit__` counts as clean-up.
"""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from hibernate.tasks.waits import BLOCKING, Emptied, Notified, Wait

_ALL = asyncio.ALL_COMPLETED
# From this version on, a task group and a condition pass on a cancellation that they would have lost.
_KEEPS_CANCELLATIONS = sys.version_info >= (3, 13)
# The calls that can be saved before anything has awaited them, by the name that a snapshot stores.
CALLS: dict[str, Any] = BLOCKING | {
    "sleep": asyncio.sleep,
    "wait": asyncio.wait,
    "wait_for": asyncio.wait_for,
    "Condition.wait": asyncio.Condition.wait,
    "Condition.wait_for": asyncio.Condition.wait_for,
}


async def call_again(name: str, arguments: dict[str, Any]) -> Any:
    """Stand for a call of asyncio's that was saved before it began."""
    return await CALLS[name](**arguments)


async def wait_for(awaitable: Any, timeout: float | None) -> Any:
    """Do what `asyncio.wait_for` does from Python 3.12 on."""
    if timeout is not None and timeout <= 0:
        return await wait_for_task(awaitable, timeout)
    async with asyncio.timeout(timeout):
        return await awaitable


async def wait_for_task(awaitable: Any, timeout: float | None) -> Any:
    """Do what `asyncio.wait_for` does in Python 3.11, where the awaitable gets a task."""
    if timeout is None:
        return await awaitable
    future = asyncio.ensure_future(awaitable)
    del awaitable
    if timeout > 0:
        try:
            await Wait([future], timeout, _ALL)
        except asyncio.CancelledError:
            if not future.done():
                future.cancel()
                await Wait([future], None, _ALL)
                raise
    if future.done():
        return future.result()
    future.cancel()
    await Wait([future], None, _ALL)
    try:
        return future.result()
    except asyncio.CancelledError as cancellation:
        raise TimeoutError from cancellation


async def wait_on_condition(condition: asyncio.Condition) -> bool:
    """Do what `Condition.wait` does."""
    if not condition.locked():
        raise RuntimeError("cannot wait on un-acquired lock")
    condition.release()
    try:
        try:
            await Notified(condition)
        finally:
            await _take_back(condition)
    except BaseException:
        if _KEEPS_CANCELLATIONS and condition.locked():  # It may have been the one that was notified.
            condition.notify()
        raise
    return True


async def _take_back(condition: asyncio.Condition) -> None:
    """Acquire a condition's lock, and only then raise any cancellation that came meanwhile."""
    held_back = None
    while True:
        try:
            await condition.acquire()
            break
        except asyncio.CancelledError as cancellation:
            held_back = cancellation
    if held_back is not None:
        raise held_back


async def wait_for_predicate(condition: asyncio.Condition, predicate: Callable[[], Any]) -> Any:
    """Do what `Condition.wait_for` does."""
    while not (answer := predicate()):
        await condition.wait()
    return answer


async def acquire(lock: Any) -> None:
    """Enter a lock whose class has an `acquire` of its own."""
    await lock.acquire()


async def task_group__aexit__(group: Any, error: BaseException | None) -> None:
    """Do what leaving a `TaskGroup` does."""
    group._exiting = True
    if isinstance(error, SystemExit | KeyboardInterrupt):
        group._base_error = group._base_error or error
    is_cancelled = isinstance(error, asyncio.CancelledError)
    cancellation = error if is_cancelled else None
    if not _KEEPS_CANCELLATIONS and _was_only_its_own_cancel(group):
        cancellation = None
    if error is not None and not group._aborting:
        group._abort()
    while group._tasks:
        try:
            await Emptied(group)
        except asyncio.CancelledError as later:
            if not group._aborting:
                cancellation = later
                group._abort()
    if _KEEPS_CANCELLATIONS and _was_only_its_own_cancel(group):
        cancellation = None
    errors, group._errors = group._errors, None
    if group._base_error is not None:
        raise group._base_error
    if cancellation is not None and not errors:
        raise cancellation
    if errors := [*errors, *([] if error is None or is_cancelled else [error])]:
        if _KEEPS_CANCELLATIONS and group._parent_task.cancelling():
            group._parent_task.uncancel()
            group._parent_task.cancel()
        raise BaseExceptionGroup("unhandled errors in a TaskGroup", errors) from None


def _was_only_its_own_cancel(group: Any) -> bool:
    """Take back the cancel that a group sent to its parent task, and tell whether no other stands."""
    was_sent, group._parent_cancel_requested = group._parent_cancel_requested, False
    return bool(was_sent and not group._parent_task.uncancel())


async def enter_generator(manager: Any) -> Any:
    """Do what entering an `@asynccontextmanager` does."""
    del manager.args, manager.kwds, manager.func
    async for value in manager.gen:
        return value
    raise RuntimeError("generator didn't yield")


async def generator__aexit__(generator: Any, error: BaseException | None) -> bool:
    """Do what leaving an `@asynccontextmanager` does."""
    try:
        await (generator.asend(None) if error is None else generator.athrow(error))
    except BaseException as raised:
        is_stop = isinstance(error, StopIteration | StopAsyncIteration)
        if raised is error or (is_stop and isinstance(raised, RuntimeError) and raised.__cause__ is error):
            return False
        if isinstance(raised, StopAsyncIteration):
            return error is not None
        raise
    try:
        raise RuntimeError("generator didn't stop" + " after athrow()" * (error is not None))
    finally:
        await generator.aclose()


async def closing__aexit__(thing: Any) -> None:
    """Do what leaving `contextlib.aclosing` does."""
    await thing.aclose()


async def call_within(manager: Any, call: Any) -> Any:
    """Do what a function does that has an `@asynccontextmanager` as its decorator."""
    async with manager:
        return await call


async def enter_on_stack(stack: Any, manager: Any) -> Any:
    """Do what `AsyncExitStack.enter_async_context` does."""
    entered = await type(manager).__aenter__(manager)
    stack.push_async_exit(manager)
    return entered


async def callback__aexit__(call: Any) -> None:
    """Await a callback of an `AsyncExitStack`, which cannot suppress an exception."""
    await call


async def stack__aexit__(stack: Any, error: BaseException | None) -> bool:
    """Do what leaving an `AsyncExitStack` does."""
    first, is_suppressed, is_replaced = error, False, False
    while stack._exit_callbacks:
        is_sync, leave = stack._exit_callbacks.pop()
        try:
            if leave(*_details(error)) if is_sync else await leave(*_details(error)):
                error, is_suppressed, is_replaced = None, True, False
        except BaseException as raised:
            _chain(raised, error, first)
            error, is_replaced = raised, True
    if is_replaced and error is not None:
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context
    return first is not None and is_suppressed


async def close_stack(stack: Any) -> None:
    """Do what `AsyncExitStack.aclose` does."""
    await stack.__aexit__(None, None, None)


def _details(error: BaseException | None) -> tuple[Any, ...]:
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)


def _chain(raised: BaseException, before: BaseException | None, first: BaseException | None) -> None:
    """Make `before` the context of an exception, as it would be in nested `with` blocks."""
    link = raised
    while link.__context__ is not None and link.__context__ is not before:
        if link.__context__ is first:
            link.__context__ = None if link is before else before
            return
        link = link.__context__
