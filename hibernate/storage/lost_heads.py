"""Tell an agent whose head was lost from one that never had any."""

from hibernate.errors import CorruptState, UnreadableState
from hibernate.model.head import Summary, Tombstone
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Cache


class LostHead(CorruptState):
    """An agent's head is missing, and something else shows that it had one."""


def read_or_miss(stored: StoredAgent, cache: Cache | None) -> Summary | Tombstone | None:
    """Return an agent's summary or tombstone, or None if there never was such an agent.

    Raise `LostHead` if the agent existed and its head is missing.
    """
    found, _ = stored.read_summary_or_tombstone()
    if found or not ((cache and cache.index.entry(stored.ref)) or _had_a_head(stored)):
        return found
    found, _ = stored.read_summary_or_tombstone()  # It may have been started since the first look.
    if found is None:
        raise LostHead(*stored.gone("head").args)
    return found


def reason_for(error: UnreadableState) -> str:
    """Return the reason to show for an agent that this error has stopped."""
    return f"{error.code}: {error}"


def _had_a_head(stored: StoredAgent) -> bool:
    """Tell whether the agent has objects that are written only after its first head.

    A key and packs of generation 1 prove nothing, since a start that was cut off leaves those too.
    """
    parts = set(stored.store.children(stored.folder))
    return any(
        part in parts and next(stored.store.children(f"{stored.folder}/{part}", after=after), None)
        for part, after in {"packs": f"{2:010}", "inbox": "", "attention": ""}.items()
    )
