"""Call a framework's own kind of tool as a step that can still wait.

A step cannot hibernate. So when the tool comes to a wait, an approval or an interrupt, its step ends there,
the agent waits, and a new step runs the tool from its top. The hibernate tools that it had called then give
their saved outcomes.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, cast

from hibernate.api.boundaries import Boundary, CheckpointRequest, Request, boundary_handler_in_tool
from hibernate.api.tools import CurrentCall, ToolRequest, current_call
from hibernate.capture.swaps import swap_for_request
from hibernate.contrib import _steps as steps
from hibernate.errors import NotInAgent, UnsaveableState
from hibernate.model.manifest import Effect
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.runtime.boundary.pending import Stop
from hibernate.runtime.handlers.approvals import ESCALATION
from hibernate.runtime.handlers.calls.inner_calls import InnerCalls
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.state.context import current_copy
from hibernate.snapshot.dump import dump_outcome
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.tasks.paths import current_path
from hibernate.tasks.tracker import Dropped, TaskTracker, current_tracker, framework_modules

framework_modules += [__name__]

_CLAIM_SECONDS = 2  # How long a tool's other tasks get to come back for their earlier calls.

Where = Callable[[], tuple[str, object]]  # In a tool: the node that is running, and its present attempt.


class _Slot(NamedTuple):
    """What identifies a boundary inside the tool, from one run of its function to the next."""

    node: str
    request: str  # Its fingerprint.
    occurrence: int


class _Past(NamedTuple):
    """A boundary that the tool passed before it waited, with its outcome."""

    slot: _Slot
    name: str
    value: Any
    error: BaseException | None
    is_binding: bool  # The tool has to come back for it before any new effect.
    is_repeatable: bool = True  # It changed none of its arguments.


@dataclass
class Paused:
    """The outcome of a step whose tool has to wait."""

    past: list[_Past]
    waits_for: Any  # A `Request`, or the framework's interrupt.
    slot: _Slot | None = None


@dataclass
class PlainCall:
    """One call of a plain tool, which takes a step for each run of the tool's function."""

    name: str
    arguments: Mapping[str, Any]  # The model's.
    key: object
    effect: Effect
    tool: steps.PlainTool
    context: object = None
    interrupt_types: tuple[type[BaseException], ...] = ()
    on_interrupt: Callable[[Any], None] = lambda interrupt: None  # Raises it, unless it has been answered.
    where: Where = lambda: ("", None)
    has_waited: bool = field(default=False, init=False)

    async def make(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Run `work` as a step, and again after each wait that it comes to. Return its result."""
        past, tracker = list[_Past](), current_tracker()
        assert tracker is not None
        numbers = itertools.count()
        while True:
            result = await steps.step(
                self.name,
                functools.partial(_attempt, self, tracker, past, work),
                key=(self.key, dict(self.arguments), next(numbers)),
                effect=self.effect,
                shown=self.arguments,
                context=self.context,
                plain_tool=self.tool,
            )
            if not isinstance(result, Paused):
                return result
            past, self.has_waited = list(result.past), True
            if result.slot is None:
                self.on_interrupt(result.waits_for)
                continue
            try:
                outcome = Outcome(await Boundary(result.waits_for))
            except Exception as error:
                outcome = Outcome(error=error)
            saved = _copy_of(outcome, self.name)
            past.append(_Past(result.slot, result.waits_for.name, saved.value, saved.error, is_binding=True))


async def _attempt(
    call: PlainCall, tracker: TaskTracker, past: list[_Past], work: Callable[[], Awaitable[Any]]
) -> Any:
    """Run the tool's function once. Return its result, or `Paused` if it came to a wait."""
    current, task = current_call(), asyncio.current_task()
    assert isinstance(current._inner, InnerCalls) and task is not None
    attempt = _Attempt(call, tracker, {one.slot: one for one in past}, task, current._inner)
    attempt.unclaimed = {one.slot for one in past if one.is_binding}
    current._inner = attempt
    boundary_handler_in_tool.set(attempt.cross)
    try:
        result = await work()
    except call.interrupt_types as interrupt:
        attempt.paused = attempt.paused or Paused([], interrupt)
    except BaseException:
        if attempt.paused is None:
            raise
    finally:
        attempt.over.set()
    if attempt.paused is None:
        return result
    await attempt.idle.wait()
    attempt.paused.past = list(attempt.past.values())
    return attempt.paused


@dataclass
class _Attempt:
    """One run of the tool's function. It takes the place of the step's `InnerCalls`, to see `call_sync`."""

    of: PlainCall
    tracker: TaskTracker
    past: dict[_Slot, _Past]
    task: asyncio.Task[Any]
    inner: InnerCalls
    unclaimed: set[_Slot] = field(default_factory=set)
    claimed: asyncio.Event = field(default_factory=asyncio.Event)
    paused: Paused | None = None
    over: asyncio.Event = field(default_factory=asyncio.Event)
    idle: asyncio.Event = field(default_factory=asyncio.Event)  # Set while none of its calls is under way.
    under_way: int = 0
    counts: dict[str, tuple[object, Counter[str]]] = field(default_factory=dict)  # By node.

    def __post_init__(self) -> None:
        self.idle.set()

    async def call(self, request: ToolRequest, current: CurrentCall) -> Any:
        return await self.inner.call(request, current)

    def call_blocking(self, request: ToolRequest, current: CurrentCall) -> Any:
        if boundary_handler_in_tool.get() is None:  # In a read of ours, which is one boundary.
            return self.inner.call_blocking(request, current)
        return from_thread(self.tracker, self.cross(request))

    async def cross(self, request: Request) -> Any:
        """Handle a boundary inside the tool: return its saved outcome, make the call, or pause the tool."""
        if asyncio.get_running_loop() is not self.tracker.loop:
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self.cross(request), self.tracker.loop)
            )
        if self.paused:
            raise Dropped  # As when an agent hibernates, the tool's clean-up must make no effect.
        if isinstance(request, CheckpointRequest):  # It is no reason to run the tool's code again.
            return await request.without_agent() if request.milestone else None
        slot = self._next_slot(request)
        if slot in self.unclaimed:
            self.unclaimed.remove(slot)
            self.claimed.set()
        if (past := self.past.get(slot)) is not None:
            if not past.is_repeatable:
                self._stop(f"`{past.name}` had changed its arguments, which cannot be repeated")
            return _copy_of(Outcome(past.value, past.error), past.name).unwrap()
        is_call = isinstance(request, ToolRequest) and request.tool is not ESCALATION
        must_wait = not is_call or cast(ToolRequest, request).needs_approval()
        if (must_wait or request.has_effect) and (missed := await self._missed_in(slot.node)):
            self._stop(f"it came to `{request.name}` in place of its earlier `{missed}`")
        if not must_wait:
            return await self._make(request, slot)
        if self.over.is_set():
            raise NotInAgent(f"`{self.of.name}` has returned, so its task cannot wait at `{request.name}`.")
        self.paused = Paused([], request, slot)
        await self.idle.wait()
        self.task.cancel()
        if asyncio.current_task() is not self.task:
            await self.over.wait()
        await asyncio.sleep(0)
        raise Dropped

    async def _make(self, request: Request, slot: _Slot) -> Any:
        """Make an inner call, and keep its outcome for the tool's next run."""
        with self._busy():
            try:
                outcome = Outcome(await request.without_agent())
            except Exception as error:
                outcome = Outcome(error=error)
            with contextlib.suppress(UnsaveableState):  # Only a read can give such a value. It runs again.
                saved, is_same = _copy_of(outcome, request.name), _fingerprint(request) == slot.request
                if request.has_effect or is_same:
                    past = _Past(slot, request.name, saved.value, saved.error, request.has_effect, is_same)
                    self.past[slot] = past
        return outcome.unwrap()

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        token = boundary_handler_in_tool.set(None)
        self.under_way += 1
        self.idle.clear()
        try:
            yield
        finally:
            boundary_handler_in_tool.reset(token)
            self.under_way -= 1
            if not self.under_way:
                self.idle.set()

    def _next_slot(self, request: Request) -> _Slot:
        (node, run), digest = self.of.where(), _fingerprint(request)
        if node not in self.counts or self.counts[node][0] is not run:
            self.counts[node] = run, Counter()
        self.counts[node][1][digest] += 1
        return _Slot(node, digest, self.counts[node][1][digest])

    async def _missed_in(self, node: str) -> str | None:
        """Return the name of an earlier boundary that this run of the node has not come back for.

        The tool's other tasks get a moment to come back for theirs.
        """
        while missed := [self.past[slot].name for slot in self.unclaimed if slot.node == node]:
            self.claimed.clear()
            await wait_for_event(self.claimed, _CLAIM_SECONDS)
            if not self.claimed.is_set():
                return missed[0]
        return None

    def _stop(self, cause: str) -> NoReturn:
        """Stop the agent for an operator, because the tool did not repeat what it had done."""
        call = self.inner.outer
        call.unknown = True
        reason = (
            f"`{call.tool}` ran again from its top after a wait, and {cause}. Give its outcome with "
            f"handle.resolve({call.id!r}, result= or error=), or mend it and give result=hibernate.NOT_DONE."
        )
        if not self.inner.problem.done():
            self.inner.problem.set_result(Stop(StopCode.DRIFTED, reason))
        raise Dropped


def _fingerprint(request: Request) -> str:
    shared, identity = current_copy.get().host.resources.shared, request.identity()
    if type(request) is ToolRequest:
        identity = request.name, request.args, request.kwargs
    return fingerprint(identity, shared, swap_for_request(request, shared))


def _copy_of(outcome: Outcome, name: str) -> Outcome:
    """Return a copy of an outcome, since the tool may change what it is given."""
    shared = current_copy.get().host.resources.shared
    return Outcome(*dump_outcome(outcome, name, shared).unwrap(shared))


async def on_agents_loop(work: Coroutine[Any, Any, Any]) -> Any:
    """Await `work` on the agent's event loop, since a `def` node may be running a loop of its own."""
    tracker = current_tracker()
    if tracker is None or tracker.loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, tracker.loop))


def from_thread(tracker: TaskTracker, work: Coroutine[Any, Any, Any]) -> Any:
    """Run `work` in a task of the agent, and block this thread for its result. The agent may hibernate."""
    path = current_path()
    waiting = path and path._parent and path._parent.task()

    async def run() -> Any:
        tracker.behind_threads.update([waiting] if waiting else [])
        try:
            return await work
        finally:
            tracker.behind_threads.difference_update([waiting])

    try:
        return asyncio.run_coroutine_threadsafe(run(), tracker.loop).result()
    except concurrent.futures.CancelledError:  # As an Exception, a node would handle it.
        raise Dropped from None
