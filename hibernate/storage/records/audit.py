"""Record who revealed, moved or erased an agent, and when. Each entry is an object under the store key."""

import getpass
import secrets
import time

from hibernate.errors import CorruptState
from hibernate.model.audit import Action
from hibernate.storage.stored_agent import StoredAgent


def add_action(stored: StoredAgent, action: str, by: str | None) -> None:
    """Write an audit entry. If `by` is not given, the entry names this process's user."""
    entry = Action(action=action, by=by or this_user(), at_ms=time.time_ns() // 10**6)
    name = f"{entry.at_ms:015}-{secrets.token_hex(4)}"
    sealed = stored.seal(f"{name}.audit", entry.to_bytes())
    stored.store.put(f"{stored.folder}/audit/{name}", sealed, replacing=None)


def read_actions(stored: StoredAgent) -> list[Action]:
    """Return an agent's audit entries, oldest first."""
    actions = []
    for name in stored.store.children(f"{stored.folder}/audit"):
        if found := stored.store.get(f"{stored.folder}/audit/{name}"):
            try:
                actions.append(Action.from_bytes(stored.open(f"{name}.audit", found.data)))
            except CorruptState:
                actions.append(Action(action="(an entry that fails authentication)", by="unknown", at_ms=0))
    return actions


def this_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return "unknown"
