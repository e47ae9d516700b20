"""Start, signal and cancel other agents from an agent. Each step is an `idempotent` tool, so none repeats."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

from hibernate import log
from hibernate.api.agents import Agent
from hibernate.api.boundaries import Boundary, Duration, WaitRequest, check_name, check_tags, to_timeout
from hibernate.api.tools import current_call, tool
from hibernate.capture.arguments import Start
from hibernate.capture.call_keys import derive
from hibernate.control.send import post_unless_ended, send_signal
from hibernate.control.start import IfExists, StartOptions, check_if_exists, start_agent
from hibernate.errors import AgentFinished, NewerFormat, NotInAgent, UnreadableState, WrongState
from hibernate.model.messages import Message
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal import current_journal
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.storage.backend import Backend
from hibernate.tasks.cancellation import cancels_seen, cancels_seen_by_task
from hibernate.tasks.tracker import current_tracker
from hibernate.workspace.handle import refuse_workspaces

T = TypeVar("T")
Ts = TypeVarTuple("Ts")  # An agent's positional arguments, which type checkers compare with those given.

_CHILDREN_AT_ONCE = 8


@dataclass(frozen=True)
class Child(Generic[T]):
    """An agent that this one has spawned. It can be saved, like any value."""

    id: str

    def result(self, timeout: Duration | None = None) -> Coroutine[Any, Any, T]:
        """Hibernate until it ends. Raises `AgentFailed`, or `TimeoutError` while it goes on."""
        return Boundary(WaitRequest(seconds=to_timeout(timeout), child=self.id))

    def signal(self, name: str, value: Any = None) -> Coroutine[Any, Any, None]:
        """Send the child a signal, once."""
        _require_agent("child.signal()")
        refuse_workspaces(value, "The value of child.signal()")
        return _signal(self.id, check_name(name, "A signal's name"), value)

    def cancel(self, *, force: bool = False) -> Coroutine[Any, Any, None]:
        """Cancel the child. This does nothing if it has ended."""
        _require_agent("child.cancel()")
        return _cancel(self.id, force)


class _SpawnKeywords(TypedDict, total=False):
    id: str | None
    tags: Mapping[str, str] | None
    queue: str | None
    detached: bool
    if_exists: IfExists


@overload
def spawn(
    agent: Callable[[*Ts], Coroutine[Any, Any, T]],
    /,
    *args: *Ts,
    kwargs: None = ...,
    **options: Unpack[_SpawnKeywords],
) -> Coroutine[Any, Any, Child[T]]: ...
@overload
def spawn(
    agent: Agent[..., T], /, *args: Any, kwargs: Mapping[str, Any], **options: Unpack[_SpawnKeywords]
) -> Coroutine[Any, Any, Child[T]]: ...
@overload
def spawn(
    agent: str, /, *args: Any, kwargs: Mapping[str, Any] | None = ..., **options: Unpack[_SpawnKeywords]
) -> Coroutine[Any, Any, Child[Any]]: ...
def spawn(  # type: ignore[misc]
    agent: Any,
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    id: str | None = None,
    tags: Mapping[str, str] | None = None,
    queue: str | None = None,
    detached: bool = False,
    if_exists: IfExists = "compare",
) -> Coroutine[Any, Any, Child[Any]]:
    """Start a child, once. It has this agent's tags and queue unless given others.

    Cancelling this agent cancels the child too, unless it is `detached` or is spawned in clean-up.
    If `id` is taken by an agent with other arguments, it raises `Conflict` unless `if_exists` is "attach".
    """
    _require_agent("spawn()")
    refuse_workspaces([args, kwargs], "An argument of spawn()")
    detached = detached or cancels_seen_by_task() == math.inf  # It is part of the clean-up.
    tags = None if tags is None else check_tags(tags)
    # The journal knows a call by its arguments, so the default is left out, as format 1 has it.
    options = {} if check_if_exists(if_exists) == "compare" else {"if_exists": if_exists}
    return _spawn(agent, args, dict(kwargs or {}), id, tags, queue, detached, **options)


def _require_agent(what: str) -> None:
    if current_tracker() is None:
        raise NotInAgent(f"{what} works only in a running agent. In a tool or plain code, use a Client.")


@tool(effect="idempotent", name="spawn")
async def _spawn(
    agent: Agent[..., Any] | str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    id: str | None,
    tags: dict[str, str] | None,
    queue: str | None,
    detached: bool,
    if_exists: IfExists = "compare",
) -> Child[Any]:
    copy = current_copy.get()
    host, parent = copy.host, copy.manifest
    tags, queue = parent.tags if tags is None else tags, parent.queue if queue is None else queue
    if host.hooks:
        tags, queue = host.hooks.before_spawn(parent, tags, queue)
    options = StartOptions(
        id=current_call().key if id is None else id,
        tags=tags,
        queue=queue,
        parent=copy.stored,
        detached=bool(detached),
        seed=derive(current_journal.get().keys.seed, "child", current_call().key),
        if_exists=if_exists,
        spawn_key=current_call().key,
        known=await host.io(copy.recorder.known_in, [args, kwargs, id, tags]),
    )
    id = await host.io(start_agent, host.backend, agent, Start(args, kwargs), options, enqueue=host.enqueues)
    ref = host.backend.keys.ref(id)
    if parent.cancels > cancels_seen.get():  # It was passed on before this child could be found.
        await host.io(cancel_child, host.backend, copy.stored.ref, ref, parent.cancels, parent.forced)
    host.on_spawn(ref)
    return Child(id)


@tool(effect="idempotent", name="child.signal")
async def _signal(id: str, name: str, value: Any) -> None:
    copy = current_copy.get()
    host, stored = copy.host, copy.host.backend.agent(copy.host.backend.keys.ref(id))
    await _refuse_in_a_fork(id)
    known = await host.io(copy.recorder.known_in, value)
    try:
        await host.io(send_signal, host.backend, stored, name, value, current_call().key, known)
    except AgentFinished:
        # This agent's own cancel may have overtaken the signal. Then its next boundary tells it so.
        head = await host.io(stored.read_head) if copy.manifest.cancels > cancels_seen.get() else None
        if not (head and head.manifest.state == "cancelled"):
            raise


@tool(effect="idempotent", name="child.cancel")
async def _cancel(id: str, force: bool) -> None:
    host, order = current_copy.get().host, Message(kind="kill" if force else "cancel")
    await _refuse_in_a_fork(id)
    await host.io(post_unless_ended, host.backend, host.backend.keys.ref(id), order)


async def _refuse_in_a_fork(id: str) -> None:
    copy = current_copy.get()
    if copy.manifest.origin:
        backend = copy.host.backend
        child = await copy.host.io(backend.agent(backend.keys.ref(id)).read_head)
        if child and child.manifest.parent != copy.stored.ref:
            raise WrongState(f"This agent is a fork, and {id!r} is not its own child, so it cannot steer it.")


async def pass_on_cancels(copy: WorkingCopy) -> None:
    """Send the agent's children the cancels that they have not been sent yet."""
    host, manifest = copy.host, copy.manifest
    while manifest.cancels_passed_on < manifest.cancels:
        async with copy.passing_on:
            cancels, forced = manifest.cancels, manifest.forced
            refs = await host.io(copy.stored.children) if manifest.cancels_passed_on < cancels else []
            for start in range(0, len(refs), _CHILDREN_AT_ONCE):
                some = refs[start : start + _CHILDREN_AT_ONCE]
                await asyncio.gather(
                    *(
                        host.io(cancel_child, host.backend, copy.stored.ref, ref, cancels, forced)
                        for ref in some
                    )
                )
            manifest.cancels_passed_on = cancels


def cancel_child(backend: Backend, parent: str, ref: str, number: int, forced: bool) -> None:
    """Send a child one of its parent's cancels. Sending the same `number` again does nothing."""
    try:
        head = backend.agent(ref).read_head()
        if head and head.manifest.parent == parent and not head.manifest.detached:
            post_unless_ended(backend, ref, Message(kind="kill" if forced else "cancel"), f"cancel {number}")
    except NewerFormat:  # A newer worker passes the cancel on.
        raise
    except UnreadableState as error:  # One damaged child must not keep its parent from ending.
        log.error("cancel_failed", "Agent %(ref)s cannot be cancelled: %(problem)s", ref=ref, error=error)
