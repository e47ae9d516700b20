"""Get the folder of an agent's workspaces for one wake, taking turns with its forks on this machine."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable

from hibernate.errors import HibernateError, RedisUnavailable
from hibernate.runtime.process.leases import LeaseLost
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.tasks.idling import idling
from hibernate.workspace.claim import Claim, InUse, holder_of

TURN_SECONDS = 5  # A busy agent keeps the folder for this long, even if another waits for it.
_POLL_SECONDS, _POLLS = 0.05, 200
_WAITING = "It waits for its workspace's folder, which {} uses on this machine. A fork has the same folder."


class FolderInUse(HibernateError):
    """Another agent has the folder on this machine. The wake may succeed later, or on another machine."""


async def claim_folder(
    copy: WorkingCopy, path: str, while_waiting: Callable[[str], Awaitable[bool]]
) -> Claim:
    """Wait for the folder, or raise `FolderInUse`. `while_waiting` is told why, and says whether to go on.

    The one that is next holds a second folder, so that the one that leaves cannot come straight back.
    """
    host, ref, next_in_line = copy.host, copy.stored.ref, None

    def take() -> Claim:
        nonlocal next_in_line
        if next_in_line is None and (holder_of(_line_of(path)) is not None or holder_of(path) is not None):
            copy.check_lease_blocking()  # So that a worker that was frozen does not rob its successor.
            next_in_line = Claim.take(_line_of(path), ref, from_same_owner=True)
        return Claim.take(path, ref, from_same_owner=next_in_line is not None)

    try:
        for _ in range(_POLLS):
            try:
                return await host.io(take)
            except InUse as in_use:
                why = _WAITING.format(f"agent {in_use.owner}" if in_use.owner else "another agent")
                with contextlib.suppress(RedisUnavailable):
                    await host.try_io(host.cache.ask_to_leave, in_use.owner)
            if not await while_waiting(why):
                break
            with idling("pause"):
                await asyncio.sleep(_POLL_SECONDS)
        raise FolderInUse(why)
    finally:
        if next_in_line:
            next_in_line.delete()


def is_wanted(claim: Claim) -> bool:
    """Tell whether another agent waits for this folder."""
    return os.path.lexists(line := _line_of(claim.path)) and holder_of(line) is not None


def require_in_place(claim: Claim) -> None:
    """Raise `LeaseLost`, so that the wake ends without saving, if the folder is no longer at its path."""
    if not claim.is_in_place:
        raise LeaseLost


def _line_of(path: str) -> str:
    return f"{path}.next"
