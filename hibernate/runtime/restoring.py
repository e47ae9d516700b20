"""Turn an agent's latest snapshot back into frames, on today's code."""

import functools
from typing import Any

from hibernate.frames import Frame, restore
from hibernate.runtime.boundaries import Boundary
from hibernate.runtime.stack import Snapshot, Start
from hibernate.runtime.storage.working_copy import WorkingCopy

_LONGEST_LOAD_ON_LOOP_BYTES = 4 * 2**20


async def restore_agent(copy: WorkingCopy) -> Start | Frame[Any]:
    """Its outermost frame, or its arguments if it has not run yet."""
    host = copy.host
    await host.resources.provide(copy.saved.needs.shared)
    read = functools.partial(copy.snapshots.read_values, copy.chunks, copy.saved)
    values = await host.io(read) if copy.saved.value_chunks else read()
    load = functools.partial(copy.snapshots.load, copy.chunks, copy.saved, values, host.resources.shared)
    is_large = values.size + len(copy.saved.body) > _LONGEST_LOAD_ON_LOOP_BYTES
    saved: Start | Snapshot = await host.io(load) if is_large else load()
    if isinstance(saved, Start):
        return saved
    boundary: Boundary[Any] = Boundary(saved.request, saved.slot, saved.outcome)
    boundary.keep_quiet()
    return restore(saved.frames, boundary)
