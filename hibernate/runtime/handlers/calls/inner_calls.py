"""Carry out the effects that a tool makes by calling other tools.

Each has its own key, intent and outcome. The outcomes are kept with the outer call, for when it runs again.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol

from hibernate.api.tools import CurrentCall, ToolRequest
from hibernate.capture.call_keys import CallKeys, derive
from hibernate.errors import NotInAgent, UnsaveableState
from hibernate.model.manifest import Call, Origin
from hibernate.model.outcome import Outcome
from hibernate.model.stop_codes import StopCode
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.drift import compare
from hibernate.runtime.boundary.pending import PendingBoundary, Stop
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.state.journal_entries import Entry, Segments
from hibernate.tasks.paths import TaskPath, current_path
from hibernate.tasks.tracker import Dropped

_PATIENCE_SECONDS = 30  # For the tool's other tasks to come to the effects that they made before.
_LATE_CANCEL_SECONDS = 1
_PROGRESS = "progress"


class Within(Protocol):
    """What a call needs of the call that it is inside."""

    outer: Call
    not_done: list[BaseException]

    @property
    def keys(self) -> CallKeys: ...
    def add(self, entry: Entry) -> None: ...


Perform = Callable[[Within, PendingBoundary, ToolRequest], Any]


class InnerCalls:
    """The effects inside one attempt of a call."""

    def __init__(
        self, context: BoundaryContext, outer: Call, pending: PendingBoundary, perform: Perform
    ) -> None:
        self._context, self._manifest, self._perform = context, context.copy.manifest, perform
        self.outer, self.pending = outer, pending
        pending.inner = self.boundaries
        self._loop = asyncio.get_running_loop()
        self._segments = Segments(context.copy.chunks)
        self._ended: dict[str, Entry] = {}  # In earlier attempts.
        self._unclaimed: dict[str, Entry | Call] = {}
        self._behind: set[str] = set()  # The slots of those that ended before the tool last saved progress.
        self._occurrences: Counter[str] = Counter()
        self._claimed = asyncio.Event()
        self._handlers: dict[asyncio.Task[Outcome], PendingBoundary] = {}
        self._cancelled_late: set[asyncio.Task[Any]] = set()
        self._is_closed = False
        self.made_any = False  # In this attempt.
        self._used: list[tuple[str, Origin | None]] = []
        self.path = TaskPath()
        self.not_done: list[BaseException] = []  # The errors of those that are known to have had no effect.
        self.problem: asyncio.Future[Exception] = self._loop.create_future()  # It ends the outer call too.

    async def load(self) -> None:
        """Read what earlier attempts of the outer call have done."""
        if self.outer.inner_since is None:
            return
        await self._context.host.io(self._segments.load, self.outer.inner)
        for entry in self._segments:
            if entry.slot:
                self._ended[entry.slot] = entry
            else:
                self._behind = set(self._ended)
        calls = {slot: call for slot, call in self._manifest.calls.items() if call.within == self.outer.id}
        for slot, call in self._manifest.raised.items():
            # Nothing has acted on its error. One that may have happened is looked into only for a retry.
            if call and call.within == self.outer.id and (self.outer.reopened or not call.may_have_acted):
                calls[slot] = call
        self._ended = {slot: entry for slot, entry in self._ended.items() if slot not in calls}
        self._unclaimed = {
            slot: entry for slot, entry in self._ended.items() if entry.binding and slot not in self._behind
        }
        self._unclaimed |= {slot: call for slot, call in calls.items() if call.may_have_begun}
        self._used = [(entry.name, entry.origin) for entry in self._segments]
        self._used += [(call.tool, call.origin) for call in calls.values()]

    @functools.cached_property
    def keys(self) -> CallKeys:
        return CallKeys(derive(self._context.journal.keys.seed, self.outer.key), {}, self._used)

    async def call(self, request: ToolRequest, current: CurrentCall) -> Any:
        """Make an effect from a coroutine, on any event loop."""
        if asyncio.get_running_loop() is not self._loop:
            return (await asyncio.wrap_future(self._from_thread(request, current))).unwrap()
        task = asyncio.current_task()
        assert task is not None
        if task in self._cancelled_late and task.cancelling():
            raise asyncio.CancelledError
        handler = self._start(request, current, current_path())
        while not handler.done():
            try:
                await asyncio.wait([handler])
            except asyncio.CancelledError:  # As in an agent, a timeout does not cut off an effect.
                self._cancelled_late.add(task)
        if task in self._cancelled_late:
            self._loop.call_later(_LATE_CANCEL_SECONDS, self._cancel_again, task)
        return _outcome_of(handler).unwrap()

    def call_blocking(self, request: ToolRequest, current: CurrentCall) -> Any:
        """Make an effect from a thread."""
        return self._from_thread(request, current).result().unwrap()

    def boundaries(self) -> Iterator[PendingBoundary]:
        """Yield the effects that are under way, however deep."""
        for pending in self._handlers.values():
            yield pending
            yield from pending.inner()

    def add(self, entry: Entry) -> None:
        self.outer.inner = self._segments.add(entry, self.outer.inner)

    def note_progress(self) -> None:
        """Note that an attempt which goes on from this progress need not come back for the effects so far."""
        if self.outer.inner and next(reversed(self._segments)).slot:
            self.add(Entry("", _PROGRESS, None, binding=False))

    def close(self) -> None:
        """Refuse further effects, since the outer attempt is over."""
        self._is_closed = True
        self._claimed.set()

    async def finish(self, outcome: Outcome) -> None:
        """Let the effects under way end, and raise whatever keeps the outer call from having an outcome."""
        self.close()
        if self._handlers:
            await asyncio.wait(list(self._handlers))
        if self.problem.done():
            raise self.problem.result()
        # An effect may find that its work is done. A read would hide from the agent what it had done.
        if self._unclaimed and outcome.error is None and self.outer.effect == "read":
            raise self._drifted(None)

    def _cancel_again(self, task: asyncio.Task[Any]) -> None:
        self._cancelled_late.discard(task)
        if task.cancelling():
            task.uncancel()
            task.cancel()

    def _from_thread(self, request: ToolRequest, current: CurrentCall) -> concurrent.futures.Future[Outcome]:
        path = current_path()

        async def call() -> Outcome:
            try:
                await asyncio.wait([handler := self._start(request, current, path)])
            except (Dropped, NotInAgent, UnsaveableState) as refusal:
                return Outcome(error=refusal)
            return _outcome_of(handler)

        return asyncio.run_coroutine_threadsafe(call(), self._loop)

    def _start(
        self, request: ToolRequest, current: CurrentCall, path: TaskPath | None
    ) -> asyncio.Task[Outcome]:
        if self._context.tracker.dropped or self.problem.done():
            raise Dropped
        if self._is_closed:
            raise NotInAgent(
                f"`{request.name}` was not called, because the call of `{self.outer.tool}` that it is in has "
                "ended or timed out. Await it before that tool returns."
            )
        fingerprint = f"{self._context.checkpointer.fingerprint(request)} in {self.outer.id}"
        slot = f"{fingerprint}.{self._occurrences[fingerprint]}"
        self._occurrences[fingerprint] += 1
        pending = self._context.checkpointer.enter_within(request, slot, path.within(None) if path else "")
        self.pending.has_inner_effects = True
        # With the tool's other tasks running beside it, there is no telling which changes are this call's.
        is_alone = pending.can_keep_changes = path is self.path and not self._handlers
        handler = self._context.start_handler(self._drive(pending, request, current, is_alone=is_alone))
        self._handlers[handler] = pending
        handler.add_done_callback(self._handlers.pop)
        return handler

    async def _drive(
        self, pending: PendingBoundary, request: ToolRequest, current: CurrentCall, *, is_alone: bool
    ) -> Outcome:
        try:
            return await self._answer(pending, request, current, is_alone=is_alone)
        except Exception as problem:
            if not self.problem.done():
                self.problem.set_result(problem)
            return Outcome(error=Dropped())

    async def _answer(
        self, pending: PendingBoundary, request: ToolRequest, current: CurrentCall, *, is_alone: bool
    ) -> Outcome:
        if pending.slot in self._behind and current._has_read_progress:
            self._refuse_lookalike(request)
        was_expected = self._unclaimed.pop(pending.slot, None) is not None
        if not self._unclaimed:
            self._claimed.set()
        if entry := self._ended.pop(pending.slot, None):
            replay = await self._context.checkpointer.prepare_replay(pending, entry)
            await self._context.repeat_changes_to_files(entry)
            return replay()
        if self._unclaimed and not was_expected:
            await wait_for_event(self._claimed, 0 if is_alone else _PATIENCE_SECONDS)
            if self._unclaimed and self._is_closed:
                return Outcome(error=Dropped())
            if self._unclaimed:
                raise self._drifted(request)
        if not (pending.slot in self._manifest.calls or pending.slot in self._manifest.raised):
            self._keep_errors_as_they_are()
        if self.outer.inner_since is None:
            self.outer.inner_since = self._manifest.trail.length
        outcome: Outcome = await self._perform(self, pending, request)
        self.made_any |= outcome.error is None
        await self._context.copy.commit()
        return outcome

    def _keep_errors_as_they_are(self) -> None:
        """Keep the failed inner calls failed, since a new effect may be the answer to their errors."""
        for slot, call in list(self._manifest.raised.items()):
            if call and call.within == self.outer.id:
                self._manifest.forget_error(slot)

    def _drifted(self, asked: ToolRequest | None) -> Stop:
        calls = compare(self._context.copy, self._unclaimed, asked)
        return self._stop(
            f"`{self.outer.tool}` ran again, and must make the same effects as before: {calls}."
        )

    def _refuse_lookalike(self, request: ToolRequest) -> NoReturn:
        raise self._stop(
            f"`{self.outer.tool}` went on from its saved progress, and called `{request.name}` with the same "
            "arguments as before that progress, so this may be that call or a new one. Give each call an "
            "argument of its own, or make it before reading `progress`."
        )

    def _stop(self, cause: str) -> Stop:
        self.outer.unknown = True
        return Stop(
            StopCode.DRIFTED,
            f"{cause} Mend the tool and call retry(), or give its outcome with "
            f"handle.resolve({self.outer.id!r}, result= or error=).",
        )


def _outcome_of(handler: asyncio.Task[Outcome]) -> Outcome:
    with contextlib.suppress(asyncio.CancelledError):
        return handler.result()
    return Outcome(error=Dropped())
