"""Call an approval's `notify` tool: for the request, and for each reminder. Each is an effect of its own."""

import asyncio
import contextlib
import copy
import functools
import math

from hibernate import log
from hibernate.api.approvals import Approval, ApprovalRequest
from hibernate.api.tools import Tool, ToolRequest
from hibernate.capture.call_keys import CallKeys, derive
from hibernate.model import transitions
from hibernate.model.manifest import Call
from hibernate.model.outcome import Outcome
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.handlers.calls.inner_calls import Perform
from hibernate.runtime.state.journal_entries import Entry
from hibernate.timing import to_datetime


class Postponed(Exception):
    """A notice's next attempt is not due yet. Its approval does the waiting, so it can be answered."""


class Notices:
    """The notices of one call that waits for approval."""

    def __init__(
        self,
        context: BoundaryContext,
        pending: PendingBoundary,
        request: ToolRequest,
        call: Call,
        perform: Perform,
    ) -> None:
        self._context, self._pending, self._perform, self.outer = context, pending, perform, call
        approval = request.tool.approval
        self._approval = approval if isinstance(approval, Approval) else Approval()
        self._slot = f"notice in {call.id}.0"
        self.not_done: list[BaseException] = []

    @property
    def keys(self) -> CallKeys:
        seed = derive(self._context.journal.keys.seed, self.outer.key, "notice", self.outer.notices)
        return CallKeys(seed, {}, ())

    def add(self, entry: Entry) -> None:
        """Count the notice as sent, in the same commit that ends its call."""
        self.outer.notices += 1

    @property
    def is_under_way(self) -> bool:
        """True if an earlier wake began a notice, and did not save its outcome."""
        call = self._context.copy.manifest.calls.get(self._slot)
        return bool(self._approval.notify and call and call.is_unsettled)

    def drop(self) -> None:
        """Give up a notice that waits for another attempt."""
        manifest = self._context.copy.manifest
        if call := manifest.calls.pop(self._slot, None):
            for slot in manifest.calls_within(call):
                manifest.calls.pop(slot, None)
                manifest.raised.pop(slot, None)

    def due_ms(self) -> float:
        """Return when the next notice is due, or infinity if there will be none."""
        call, every_ms = self.outer, self._approval.remind_ms
        if self._approval.notify is None or (call.notices and not every_ms):
            return math.inf
        if begun := self._context.copy.manifest.calls.get(self._slot):
            return begun.retry_at_ms
        return call.asked_at_ms + call.notices * (every_ms or 0)

    async def send(self) -> None:
        """Attempt the notice that is due. Of several reminders that are overdue, only the last is sent."""
        context, call, pending, tool = self._context, self.outer, self._pending, self._approval.notify
        manifest = context.copy.manifest
        assert isinstance(tool, Tool)
        if call.notices and (every_ms := self._approval.remind_ms) and self._slot not in manifest.calls:
            call.notices = max(call.notices, (context.host.clock.now_ms() - call.asked_at_ms) // every_ms)
        times = to_datetime(call.asked_at_ms), to_datetime(call.deadline_ms) if call.deadline_ms else None
        told = ApprovalRequest(
            manifest.id, call.id, call.tool, copy.deepcopy(call.asked or {}), *times, call.notices
        )
        request = ToolRequest(tool, (told,), {})
        inner = PendingBoundary(request, self._slot, None, asyncio.Event(), begun=True)
        unseen, outcome = manifest.settled_unseen, Outcome()
        pending.has_not_acted, pending.has_inner_effects = False, True
        pending.inner = functools.partial(list, [inner])
        transitions.go_on(manifest)
        with contextlib.suppress(Postponed):
            outcome = await self._perform(self, inner, request)
        manifest.forget_error(self._slot)
        manifest.settled_unseen, pending.inner = unseen, tuple
        pending.has_not_acted, pending.has_inner_effects = True, False
        if outcome.error:  # The call can still be answered, and a reminder may get through.
            log.warning(
                "notify_failed", "Agent %(ref)s could not send a notice: %(error)s.", error=outcome.error
            )
        await context.copy.commit()
        if pending.task:
            context.cancels.deliver_now(pending.task)
