"""Find a log by its name.

A tombstone stays for good, but a deleted thread's id can be used again. So a name has a sequence of refs,
called its incarnations, and the log is the first of them that has no tombstone.

The word "logbook" in the text that refs and groups are hashed from is part of the stored format.
"""

import bisect
from urllib.parse import unquote

from hibernate.keys.keyring import Keys
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.objects.interface import Store

THREAD, SESSION = "thread/", "session/"


def is_conversation(name: str) -> bool:
    """Tell a thread or a session from the state that sessions share, which has no owner and never expires."""
    return name.startswith((THREAD, SESSION))


def namesake_id(name: str) -> str:
    """Return the id of the agent that would use this thread or session by default."""
    return name.removeprefix(THREAD) if name.startswith(THREAD) else unquote(name.rpartition("/")[2])


def owned_by(agent_id: str) -> str:
    """Return the group of the sessions that an agent created under its own id."""
    return f"logbooks of {agent_id}"


def incarnation(store: Store, keys: Keys, name: str, number: int) -> StoredAgent:
    """Return the objects of the log that had this name after `number` earlier ones."""
    return StoredAgent(store, keys, keys.naming.digest(f"\0logbook {number} {name}"))


def count_incarnations(store: Store, keys: Keys, name: str) -> int:
    """Return how many of a name's refs have a head or a tombstone."""

    def is_unused(number: int) -> bool:
        return store.get_range(f"{incarnation(store, keys, name, number).folder}/head", 0, 1) is None

    low, high = 0, 0
    while not is_unused(high):
        low, high = high + 1, 2 * high + 1
    return bisect.bisect_left(range(high), True, lo=low, key=is_unused)


def incarnations_called(store: Store, keys: Keys, id: str) -> list[StoredAgent]:
    """Return every incarnation of the log with this thread id or this name, oldest first."""
    for name in (THREAD + id, id):
        if count := count_incarnations(store, keys, name):
            return [incarnation(store, keys, name, number) for number in range(count)]
    return []
