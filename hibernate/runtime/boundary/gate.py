"""Hold a boundary back for a cancel, a pause, a nightly rule or a worker that is stopping."""

import asyncio
from collections.abc import Callable

from hibernate.control.nightly import Night
from hibernate.errors import Cancelled
from hibernate.model.manifest import State
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.process.places import LONGEST_IN_LINE_SECONDS, Place
from hibernate.runtime.state.inbox import Inbox
from hibernate.tasks.idling import idling


class Gate:
    """Decide whether a boundary may go on."""

    def __init__(self, inbox: Inbox, place: Place) -> None:
        self.place = place
        self.has_deadline_within: Callable[[float], bool] = lambda seconds: False
        self.inbox, self._host, self._manifest = inbox, inbox.host, inbox.copy.manifest
        self.halted = False  # For the rest of this wake.
        self._woke_from = self._manifest.snapshot

    def held_as(self) -> State | None:
        """Return the state that a forced cancel or a pause holds the agent in, if one does."""
        if self._manifest.forced:
            return "cancelled"
        return "paused" if self._manifest.is_paused(self._host.clock.now_ms()) else None

    def night(self) -> Night | None:
        """Return the night of a nightly rule that keeps the agent asleep now, if there is one."""
        if self._manifest.winding_down:  # A cancel does not wait for the morning.
            return None
        return self._host.nightly.night(self._manifest, self.inbox.copy.stored.ref, self._host.clock.now_ms())

    def must_halt(self) -> bool:
        """Tell whether the agent has to leave this worker at its next boundary."""
        return bool(self.halted or self.held_as() or self.night())

    def owes_cancel(self, pending: PendingBoundary) -> bool:
        """Tell whether a cancel has come that this boundary's task has not been told of."""
        return self._manifest.cancels > pending.cancels_seen

    def is_shut(self, pending: PendingBoundary, *, may_cancel: bool = True) -> bool:
        """Tell whether a pause, a cancel or an unread order may block this boundary."""
        return self.inbox.has_orders or self._halts(pending) or (may_cancel and self.owes_cancel(pending))

    def _halts(self, pending: PendingBoundary) -> bool:
        is_saved_anew = bool(pending.frames) and self._manifest.snapshot != self._woke_from
        return self.must_halt() or (self._host.leaves_at_every_snapshot and is_saved_anew)

    async def pass_through(self, pending: PendingBoundary, *, may_cancel: bool = True) -> None:
        """Return if the boundary may go on.

        Otherwise raise `Cancelled`, or wait until the agent is dropped.
        """
        await self.take_place(pending)
        await self.inbox.read_orders()
        if self._halts(pending):
            self.halted = True
            await pending.wait_until_dropped()
        if may_cancel and self.owes_cancel(pending):
            raise Cancelled

    async def take_place(self, pending: PendingBoundary) -> None:
        """Get back the place that the agent gave up, or else halt it, so that it goes on from the queue."""
        if self.place.is_held or self.halted:
            return
        self.place.claim()
        # A timeout needs no place, and would overtake a signal that came in time.
        if not (self.place.is_held or self.has_deadline_within(LONGEST_IN_LINE_SECONDS + 1)):
            with pending.blocked("pause"):
                await self.place.wait()
        if not self.place.is_held:
            self.place.give_up()
            self.halted = True

    async def pause(self, pending: PendingBoundary, seconds: float, *, may_cancel: bool) -> None:
        """Wait between a call's attempts. The agent may leave meanwhile."""
        loop = asyncio.get_running_loop()
        until = loop.time() + seconds
        with idling("pause"):
            while (seconds := until - loop.time()) > 0:
                with pending.blocked("pause"):
                    await wait_for_event(self.inbox.news, seconds)
                await self.pass_through(pending, may_cancel=may_cancel)


class OpenGate(Gate):
    """The gate of an effect inside a tool. Its outer call is in flight, and that always ends first."""

    def owes_cancel(self, pending: PendingBoundary) -> bool:
        return False

    def _halts(self, pending: PendingBoundary) -> bool:
        return False
