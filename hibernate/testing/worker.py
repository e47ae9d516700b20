"""A worker with no threads of its own, which does each chore when it is told to."""

import asyncio
import contextvars
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from rq import Queue

from hibernate.api.resources import current_pool
from hibernate.api.tools import running_call
from hibernate.errors import SavedByNewerCode, UnreadableState, UnsaveableState
from hibernate.model.manifest import Manifest
from hibernate.runtime.process.clock import Clock
from hibernate.runtime.process.host import current_host
from hibernate.runtime.process.leases import Lease
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.runtime.wake import Wake
from hibernate.scheduler.loop import enqueue_due
from hibernate.snapshot.chunks import made_by_agent
from hibernate.storage.backend import Backend
from hibernate.store.redis.leasing import Role
from hibernate.testing.activity import Activity, activity_of
from hibernate.testing.host import VirtualHost
from hibernate.testing.loop import VirtualLoop
from hibernate.testing.saved_state import check_saved


@dataclass(eq=False)
class TrackedWake:
    """One wake, with the tasks that it has started."""

    ref: str
    task: asyncio.Task[None] = field(init=False)
    copy: WorkingCopy | None = None  # It is set once the agent's code runs.
    tasks: dict[asyncio.Task[Any], bool] = field(default_factory=dict)  # True for a task of a tool.
    unsaveable: list[str] = field(default_factory=list)  # The agent may have caught these errors.
    has_died: bool = False

    async def die(self) -> NoReturn:
        """End the wake as SIGKILL would: nothing more is saved, and the lease stays.

        Other calls that are under way go on.
        """
        self.has_died = True
        self.task.cancel()
        await asyncio.wait([self.task])
        raise asyncio.CancelledError


attending: contextvars.ContextVar[TrackedWake] = contextvars.ContextVar("hibernate_tracked_wake")


class Worker:
    """The test environment's worker. The timeline runs its loop."""

    def __init__(self, backend: Backend, clock: Clock) -> None:
        self._backend, self._clock = backend, clock
        self._redis: Any = backend.redis
        (self._due,) = backend.cache.scripts.keys(None)
        self._held = backend.cache.scripts.prefix + "held"
        self.loop = VirtualLoop(self._note_task)
        self.wakes: set[TrackedWake] = set()
        self.problems: list[Exception] = []  # The timeline raises these in the test.
        self.progress = 0  # It rises with each task that begins or ends.
        self._crashed: set[str] = set()  # Refs, until they are woken again.
        self._last_run: WorkingCopy | None = None
        self._context = contextvars.Context()
        self.loop.call_soon(self._set_up, context=self._context)
        self.loop.run_ready()

    def _set_up(self) -> None:
        self._host = VirtualHost(self._backend, self._clock)
        self._host.on_spawn = self._wake_child
        self._host.on_unsaveable = lambda error: attending.get().unsaveable.append(str(error))
        current_host.set(self._host)
        current_pool.set(self._host.resources)

    def wake(self, ref: str, role: Role = "shared") -> bool:
        """Wake an agent if it has anything to do, and tell whether it had."""
        if lease := self._host.leases.acquire(ref, role):
            self._begin(lease)
        return bool(lease)

    def look_for_work(self) -> None:
        """Do what a worker's threads do: renew leases, hear of messages, fire timers and take jobs."""
        host = self._host
        host.commits.deliver()
        if host.limiter.is_used:
            host.limiter.renew()
            host.cache.limits.advance()
            host.limiter.renew()
        if any(not wake.task.done() for wake in self.wakes):
            host.leases.renew_held()
            host.nightly.refresh()
        # Waking an agent by its ref takes half the work of a job. The scheduler sees to what is left.
        due = self._redis.zrangebyscore(self._due, 0, self._clock.now_ms())
        left = [ref for ref in due if not self.wake(ref.decode())]
        if left or self._redis.exists(self._held):
            enqueue_due(self._backend)
        for key in sorted(self._redis.smembers(Queue.redis_queues_keys)):
            queue = key.decode().removeprefix(Queue.redis_queue_namespace_prefix)
            while job := self._redis.lpop(key):
                leases, taken = host.leases.take(queue, job.decode(), most=1)
                for lease in leases:
                    self._begin(lease)
                for ref in taken.suspects:  # They need no side process, since no worker really dies here.
                    self.wake(ref, "aside")

    def next_due_ms(self) -> int | None:
        """Return when the next agent that is not in memory, or the next turn at a limit, is due."""
        held = {wake.ref for wake in self.wakes if not wake.task.done()}
        firsts = self._redis.zrangebyscore(self._due, 0, "(+inf", 0, len(held) + 1, withscores=True)
        times = [int(at_ms) for ref, at_ms in firsts if ref.decode() not in held]
        turn_ms = self._host.limiter.is_used and self._backend.cache.limits.next_due_ms()
        return min([*times, *([turn_ms] if turn_ms else [])], default=None)

    def activity(self) -> Activity:
        """Return what the busiest of all the agents' tasks is doing."""
        self.wakes = {wake for wake in self.wakes if not wake.task.done() or wake.tasks}
        self._crashed = {ref for ref in self._crashed if self._redis.zscore(self._due, ref) is not None}
        most = Activity.SLEEPING if self._crashed else Activity.WAITING
        for activity in self._activities():
            if (most := max(most, activity)) is Activity.WORKING:
                break
        # The thread of an effect that timed out may yet land, so its grace period is not to be skipped.
        return Activity.WORKING if most is Activity.SLEEPING and self.loop.has_tool_threads else most

    def running(self) -> list[Manifest]:
        """Return the manifests of the running agents, or else of the last to run. Any thread may ask."""
        copies = [wake.copy for wake in self.wakes.copy() if wake.copy and not wake.task.done()]
        return [copy.manifest for copy in copies or filter(None, [self._last_run])]

    def catch_up(self) -> asyncio.Task[None]:
        """Start a task that ends when every emitted event has reached Redis."""
        return self.loop.create_task(self._host.emitter.catch_up())

    def close(self) -> asyncio.Task[None]:
        """Start a task that drops every agent and closes the resources."""
        return self.loop.create_task(self._close(), context=self._context)

    async def _close(self) -> None:
        await _cancel([wake.task for wake in self.wakes])
        await self._host.resources.close()
        await _cancel([task for task in asyncio.all_tasks() if task is not asyncio.current_task()])
        await self.loop.shutdown_asyncgens()
        self._host.emitter.close()
        self._host.threads.shutdown()

    def _wake_child(self, ref: str) -> None:
        self.wake(ref)

    def _activities(self) -> Iterator[Activity]:
        has_sockets, idle = self.loop.has_sockets, self.loop.idle
        for wake in self.wakes:
            if not wake.task.done():
                yield Activity.WAITING if wake.task in idle else Activity.WORKING
            for task, in_tool in reversed(wake.tasks.items()):  # Tools' tasks come last.
                yield activity_of(task, idle.get(task), in_tool=in_tool, has_sockets=has_sockets)

    def _begin(self, lease: Lease, earlier: WorkingCopy | None = None) -> None:
        """Start a wake. `earlier` is the last wake's copy, whose variables show what does not load."""
        wake, context = TrackedWake(lease.grant.ref), self._context.copy()
        context.run(attending.set, wake)
        wake.task = self.loop.create_task(self._run_wake(wake, lease, earlier), context=context)
        self._crashed.discard(wake.ref)
        self.wakes.add(wake)

    async def _run_wake(self, wake: TrackedWake, lease: Lease, earlier: WorkingCopy | None) -> None:
        """Run a wake, check what it saved, and wake the agent again if it is ready."""
        try:
            error = await Wake(self._host, lease).run()
        except asyncio.CancelledError:
            self._crashed.add(wake.ref)
            return
        wake.tasks.clear()  # A tool that has timed out may hang for good.
        self._host.commits.discard(lease.grant.lease)
        if wake.copy and wake.unsaveable and wake.copy.manifest.state != "failed":
            self.problems.append(UnsaveableState(f"In `{wake.copy.manifest.agent}`: {wake.unsaveable[0]}"))
        if grant := self._host.cache.take_kept(wake.ref):
            self._begin(self._host.leases.adopt(grant, "shared"), wake.copy)
            return
        try:
            if copy := wake.copy or (earlier if error else None):
                check_saved(copy)
            # A worker would hand it back for ever. State that it cannot read stops the agent instead.
            if error and (isinstance(error, SavedByNewerCode) or not isinstance(error, UnreadableState)):
                raise error
            if self._backend.cache.state(wake.ref) == "ready":
                self.wake(wake.ref)
        except Exception as problem:
            self.problems.append(problem)

    def _note_task(self, task: asyncio.Task[Any], context: contextvars.Context) -> None:
        """Add a new task to its wake, if it runs the agent's code or opens a resource."""
        self.progress += 1
        if (wake := context.get(attending)) is None or not hasattr(wake, "task"):
            return
        if wake.copy is None and current_copy in context:
            wake.copy = self._last_run = context[current_copy]
        # The task that opens a resource counts, but not those that it starts, which may never end.
        is_agents = context.get(made_by_agent, False)
        if is_agents or asyncio.current_task(self.loop) in self._host.resources.askers:
            wake.tasks[task] = is_agents and running_call in context
            task.add_done_callback(functools.partial(self._forget, wake))

    def _forget(self, wake: TrackedWake, task: asyncio.Task[Any]) -> None:
        self.progress += 1
        wake.tasks.pop(task, None)


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=1)
