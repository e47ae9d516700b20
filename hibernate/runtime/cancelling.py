"""Which of an agent's tasks have been told of a cancel, and passing one on to its children."""

import asyncio
import math
import sys
from contextvars import ContextVar

from hibernate.errors import Cancelled, UnreadableState
from hibernate.runtime.backend import Backend
from hibernate.runtime.host import Host, log
from hibernate.runtime.posting import post_unless_ended
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.snapshot.manifest import Message

_CHILDREN_AT_ONCE = 8

# Each task is told at its own next boundary, so none goes on making effects, and no `gather` hides it.
cancels_seen: ContextVar[int] = ContextVar("hibernate_cancels_seen", default=0)


def cancels_seen_by_task(cancels: int) -> float:
    """Infinite while the task is cleaning up, which a cancel must not cut short."""
    if cancels:
        error = sys.exception()
        if _comes_of_cancel(error):
            cancels_seen.set(cancels)
            return math.inf
        if isinstance(error, asyncio.CancelledError):
            return math.inf
    return cancels_seen.get()


def _comes_of_cancel(error: BaseException | None) -> bool:
    chain = [error]
    for link in chain:
        if link is not None:
            others = [link.__context__, *(link.exceptions if isinstance(link, BaseExceptionGroup) else ())]
            chain += [other for other in others if not any(other is seen for seen in chain)]
    return any(isinstance(link, Cancelled) for link in chain)


def is_cancellation(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return isinstance(error, Cancelled)


async def pass_on_cancels(host: Host, copy: WorkingCopy) -> None:
    manifest = copy.manifest
    while manifest.cancels_passed_on < manifest.cancels:
        async with copy.passing_on:
            cancels, forced = manifest.cancels, manifest.forced
            refs = await host.io(copy.stored.children) if manifest.cancels_passed_on < cancels else []
            for start in range(0, len(refs), _CHILDREN_AT_ONCE):
                some = refs[start : start + _CHILDREN_AT_ONCE]
                await asyncio.gather(
                    *(host.io(cancel_child, host.backend, copy.stored.ref, ref, forced) for ref in some)
                )
            manifest.cancels_passed_on = cancels


def cancel_child(backend: Backend, parent: str, ref: str, forced: bool) -> None:
    try:
        head = backend.agent(ref).read_head()
        if head and head.manifest.parent == parent and not head.manifest.detached:
            post_unless_ended(backend, ref, Message(kind="kill" if forced else "cancel"))
    except UnreadableState as error:  # One damaged child must not keep its parent from ending.
        log.error("Agent %s cannot be cancelled: %s", ref, error)
