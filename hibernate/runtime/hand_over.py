"""Give an agent up during an outage, without cutting off an effect or losing a result that can be saved."""

import asyncio
import time

from hibernate.model import transitions
from hibernate.model.manifest import ENDED
from hibernate.runtime.execution import Execution
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.tasks.idling import idling

_POLL_SECONDS = 0.05
_SETTLING_SECONDS = 2  # A call that takes longer to save its outcome is waiting for a server.


async def let_calls_end(copy: WorkingCopy, *, read_seconds: float) -> None:
    """Wait for the agent's running effects without a limit, and for its reads for so long."""
    give_up = time.monotonic() + max(read_seconds, _SETTLING_SECONDS)
    with idling("poll"):
        while True:
            if not copy.host.leases.running_calls().isdisjoint(
                call.id for call in copy.manifest.calls.values()
            ):
                give_up = max(give_up, time.monotonic() + _SETTLING_SECONDS)
            elif not copy.calls_in_flight or time.monotonic() > give_up:
                return
            await asyncio.sleep(_POLL_SECONDS)


def has_changes(run: Execution) -> bool:
    """Tell whether the agent may have changes that Redis lacks, and that the next worker could go on from."""
    return not run.outcome and run.context.copy.manifest.state not in ENDED


async def save_anywhere(run: Execution) -> None:
    """Save a dropped agent to Redis or else to the store, with one short try at each."""
    copy = run.context.copy
    if has_changes(run):
        if copy.manifest.state == "running":
            transitions.leave_worker(copy.manifest, "ready", owes_parent=False)
        copy.manifest.handed_over = True
        copy.note("handed_over")
        if not await copy.try_to_commit():
            await copy.try_to_flush()
