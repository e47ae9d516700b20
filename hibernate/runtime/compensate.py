"""Run a rollback's compensations, each as any other effect, before the agent's own code goes on."""

import asyncio
import contextlib
import math
from typing import Any

from hibernate.api.boundaries import Boundary, Request
from hibernate.api.context_variables import SavedContext
from hibernate.api.tools import ToolRequest
from hibernate.errors import CodeChanged, UnreadableState
from hibernate.frames import Frame
from hibernate.model.manifest import Undo
from hibernate.model.outcome import Outcome
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.execution import Execution
from hibernate.runtime.state.journal import Journal
from hibernate.snapshot.parcels import Parcel


def compensation_of(done: ToolRequest, result: object) -> ToolRequest:
    if done.tool.compensator is None:
        raise CodeChanged(f"`{done.name}` no longer has a @compensate function. Put it back.")
    try:
        done.check_fit()
        request = done.undone_by(done.tool.compensator, result)
    except TypeError as error:
        raise CodeChanged(
            f"The compensation of `{done.name}` does not fit the call: {error}. "
            "Keep the parameters of both, and give new ones defaults."
        ) from None
    return request


class Compensation(Execution):
    """It leaves the snapshot and the journal as they are. The manifest's `undo` says how far it has come."""

    def __init__(self, gate: Gate, changed: asyncio.Event) -> None:
        copy = gate.inbox.copy
        super().__init__(gate, journal := Journal(copy), changed)
        journal.unclaimed.clear()  # No code is replayed, so none can drift.
        self.checkpointer = _UndoCheckpointer(copy, journal, self.host.resources, changed)

    def _saved_context(self) -> None:
        """Each compensation sees the context variables that its call saw, and not the checkpoint's."""

    async def _work(self) -> None:
        if self.root:
            self.root.keep_quiet()
        while undo := self.copy.manifest.undo:
            try:
                request, context = await self._compensation(undo[0])
            except UnreadableState as error:
                self._stop_for(error)
                await asyncio.Future[None]()  # Until the agent is dropped.
            tokens = context.apply() if context else []
            with contextlib.suppress(Exception):  # An operator's, who lets the effect stand.
                await Boundary[Any](request)
            for token in tokens:
                token.var.reset(token)

    async def _compensation(self, undo: Undo) -> tuple[ToolRequest, SavedContext | None]:
        done, result, *context = await self.unwrap(await self.copy.read(undo.chunk))  # Format 1 has none.
        return compensation_of(done, result), context[0] if context else None

    def _frames_above(self, boundary: Boundary[Any]) -> None:
        return None

    def _enter(self, boundary: Boundary[Any], frames: list[Frame[Any]] | None) -> PendingBoundary:
        assert boundary.request is not None
        return self.checkpointer.enter(boundary.request, None, None)


class _UndoCheckpointer(Checkpointer):
    def enter(
        self, request: Request, frames: list[Frame[Any]] | None, saved_slot: str | None
    ) -> PendingBoundary:
        manifest = self._copy.manifest
        manifest.state, undone = "running", manifest.undo[0].call
        # As with clean-up, a cancel waits for it.
        slot = f"undo {undone}"
        return PendingBoundary(
            request, slot, None, self._changed, cancels_seen=math.inf, undoes=undone, path=slot
        )

    def settle(
        self, pending: PendingBoundary, outcome: Outcome, *, binding: bool, parcel: Parcel | None = None
    ) -> Outcome:
        manifest = self._copy.manifest
        del manifest.calls[pending.slot], manifest.undo[0]
        pending.ended = True
        return outcome
