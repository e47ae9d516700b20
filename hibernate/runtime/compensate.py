"""Run a rollback's compensations, each as any other effect, before the agent's own code goes on."""

import asyncio
import contextlib
import math
from typing import Any

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Boundary, Request
from hibernate.api.context_variables import SavedContext
from hibernate.api.tools import ToolRequest
from hibernate.errors import CodeChanged, UnreadableState
from hibernate.frames import Frame
from hibernate.frames.upgrades import Departing
from hibernate.model import transitions
from hibernate.model.manifest import Undo
from hibernate.model.outcome import Outcome
from hibernate.runtime.boundary.checkpointer import Checkpointer
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.driver import Driver
from hibernate.runtime.execution import Execution
from hibernate.runtime.files.working_files import WorkingFiles
from hibernate.runtime.restore import Restored
from hibernate.runtime.state.journal import Journal
from hibernate.snapshot.parcels import Parcel


def compensation_of(done: ToolRequest, result: object) -> ToolRequest:
    """Return the request that undoes this call, or raise `CodeChanged` if today's code cannot."""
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
    """A wake that runs compensations in place of the agent's code.

    It leaves the snapshot, the journal and the files as they are. `Manifest.undo` says how far it has come.
    """

    def __init__(self, gate: Gate, files: WorkingFiles, changed: asyncio.Event) -> None:
        journal = Journal(gate.inbox.copy)
        super().__init__(_UndoDriver(gate, journal, files, changed))
        journal.unclaimed.clear()  # No code is replayed, so none can drift.
        self.context.cuts.is_enabled = False

    async def load(self, agent: Agent[..., Any]) -> None:
        with contextlib.suppress(Departing):  # The restart comes after the compensations.
            await super().load(agent)

    def _outcome_to_record(self) -> None:
        """Return None, since the end of the compensations is not the agent's end."""

    def _to_resume(self) -> Restored:
        """Resume none of the agent's tasks. Each compensation sees the context variables of its call."""
        self._restored = None
        return super()._to_resume()

    async def _work(self) -> None:
        if self.driver.root:
            self.driver.root.keep_quiet()
        while undo := self.context.copy.manifest.undo:
            try:
                request, variables = await self._compensation(undo[0])
            except UnreadableState as error:
                self.driver.stop_for(error)
                await asyncio.Future[None]()  # Until the agent is dropped.
            tokens = variables.apply() if variables else []
            with contextlib.suppress(Exception):  # An operator's, who lets the effect stand.
                await Boundary[Any](request)
            for token in tokens:
                token.var.reset(token)

    async def _compensation(self, undo: Undo) -> tuple[ToolRequest, SavedContext | None]:
        done, result, *variables = await self.context.unwrap(
            await self.context.copy.read(undo.chunk)
        )  # Format 1 has none.
        return compensation_of(done, result), variables[0] if variables else None


class _UndoCheckpointer(Checkpointer):
    def enter(
        self, request: Request, frames: list[Frame[Any]] | None, saved_slot: str | None
    ) -> PendingBoundary:
        manifest = self._copy.manifest
        transitions.go_on(manifest)
        undone = manifest.undo[0].call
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
        manifest.undo_files = manifest.undo_files if manifest.undo else None
        pending.ended = True
        return outcome


class _UndoDriver(Driver):
    _checkpointer_type = _UndoCheckpointer

    def _frames_above(self, boundary: Boundary[Any]) -> None:
        return None

    def _enter(self, boundary: Boundary[Any], frames: list[Frame[Any]] | None) -> PendingBoundary:
        assert boundary.request is not None
        return self._checkpointer.enter(boundary.request, None, None)
