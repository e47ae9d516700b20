"""Pass a cancel on to an agent's children."""

import asyncio

from hibernate import log
from hibernate.errors import NewerFormat, UnreadableState
from hibernate.runtime.backend import Backend
from hibernate.runtime.posting import post_unless_ended
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.snapshot.manifest import Message

_CHILDREN_AT_ONCE = 8


async def pass_on_cancels(copy: WorkingCopy) -> None:
    host, manifest = copy.host, copy.manifest
    while manifest.cancels_passed_on < manifest.cancels:
        async with copy.passing_on:
            cancels, forced = manifest.cancels, manifest.forced
            refs = await host.io(copy.stored.children) if manifest.cancels_passed_on < cancels else []
            for start in range(0, len(refs), _CHILDREN_AT_ONCE):
                some = refs[start : start + _CHILDREN_AT_ONCE]
                await asyncio.gather(
                    *(
                        host.io(cancel_child, host.backend, copy.stored.ref, ref, cancels, forced)
                        for ref in some
                    )
                )
            manifest.cancels_passed_on = cancels


def cancel_child(backend: Backend, parent: str, ref: str, number: int, forced: bool) -> None:
    """Once for each of the parent's cancels, however often the parent comes to it."""
    try:
        head = backend.agent(ref).read_head()
        if head and head.manifest.parent == parent and not head.manifest.detached:
            post_unless_ended(backend, ref, Message(kind="kill" if forced else "cancel"), f"cancel {number}")
    except NewerFormat:  # A newer worker passes the cancel on.
        raise
    except UnreadableState as error:  # One damaged child must not keep its parent from ending.
        log.error("cancel_failed", "Agent %(ref)s cannot be cancelled: %(problem)s", ref=ref, error=error)
