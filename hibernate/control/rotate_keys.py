"""Move the store to the user's new keys, while agents run. Every step is safe to repeat, and to race."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal, ParamSpec, TypeVar

from hibernate.control.nightly import NIGHTLY, reseal_rules
from hibernate.errors import BadSetting, CorruptState, StoreUnavailable, UnreadableState
from hibernate.keys.installation import INSTALLATION, is_new, read_installation
from hibernate.keys.keyring import Keys
from hibernate.keys.user_keys import Given, UserKeys
from hibernate.model.head import Tombstone
from hibernate.settings import Settings
from hibernate.snapshot.sealing import Key
from hibernate.storage.agent_key import key_object, rewrap_key
from hibernate.storage.notes.maintenance import reseal_head
from hibernate.storage.notes.namespace import Namespace, notebook_refs
from hibernate.storage.stored_agent import StoredAgent, agent_refs
from hibernate.store.objects.interface import Store

P = ParamSpec("P")
T = TypeVar("T")
Watch = Callable[[Sequence[str]], Iterable[str]]

_THREADS, _BATCH = 8, 64
_PAUSES_SECONDS = (0.05, 0.2, 1, 2)


@dataclass
class Rotation:
    rotated: list[str]  # The variables whose key has changed since this run began.
    resumed: bool  # It found a rotation unfinished.
    agents: int = 0  # Whose keys it rewrapped, or found rewrapped.
    namespaces: int = 0  # Of notes, whose heads it resealed.
    damaged: list[str] = field(default_factory=list)  # Objects. They keep it unfinished.


def rotate_keys(settings: Settings, store: Store, watch: Watch = iter) -> Rotation | None:
    """None if there is nothing to do. `watch` is given the agents' refs, and gives each back in its turn."""
    user_keys = UserKeys(settings)
    if is_new(store):
        raise BadSetting(f"There is nothing in the store {settings.store_url}. Check HIBERNATE_STORE_URL.")
    found, given = read_installation(store, user_keys)
    found.rotated(given)  # Refuses a replaced key before anything changes.
    resumed = found.rotating or user_keys.file_has_old_keys
    if not found.rotating:
        if len(given.store) == len(given.vault) == 1 and not user_keys.in_file:
            return None
        user_keys.add_new_to_file()
    given = _patiently(_begin, store, user_keys)
    rotation = Rotation(found.keys_to_replace(given), resumed=resumed)
    keys = Keys(store, user_keys)
    while True:
        ring = keys.vault.known
        if len(ring) > 1 or len(given.vault) > 1:
            rotation.agents, rotation.damaged = _rewrap_all(store, keys, watch)
            rotation.namespaces, damaged = _reseal_notes(store, keys, watch)
            rotation.damaged += damaged
        if rotation.damaged:
            # These must come from a backup, where the old wrapping key seals them. So that is not retired.
            _patiently(store.delete_history, INSTALLATION)
            break
        if _patiently(_finish, store, keys, ring[0]):
            break
    user_keys.drop_old_from_file(given)
    return rotation


def _begin(store: Store, user_keys: UserKeys) -> Given:
    """One write, after which only the new keys open the store."""
    while True:
        found, given = read_installation(store, user_keys)
        if not found.keys_to_replace(given) or found.rotated(given).write(store):
            return given


def _rewrap_all(store: Store, keys: Keys, watch: Watch) -> tuple[int, list[str]]:
    """Gives the number of agents that have a sound key, and the objects that are damaged."""
    count, damaged = 0, []
    try:
        _patiently(reseal_rules, store, keys)
        _patiently(store.delete_history, NIGHTLY)
    except CorruptState:
        damaged.append(NIGHTLY)
    # A start that this listing misses has yet to check the installation, and will rewrap its own key.
    refs = iter(watch(_patiently(lambda: list(agent_refs(store)))))
    with ThreadPoolExecutor(_THREADS) as threads:
        while batch := list(itertools.islice(refs, _BATCH)):
            outcomes = threads.map(lambda ref: _patiently(_rewrap_agent, store, keys, ref), batch)
            for ref, outcome in zip(batch, outcomes, strict=True):
                count += outcome == "rewrapped"
                if outcome == "damaged":
                    damaged.append(key_object(ref))
    return count, damaged


def _reseal_notes(store: Store, keys: Keys, watch: Watch) -> tuple[int, list[str]]:
    """As `_rewrap_all`. A namespace that this listing misses has yet to check the installation."""
    count, damaged = 0, []
    refs = iter(watch(_patiently(lambda: list(notebook_refs(store)))))
    with ThreadPoolExecutor(_THREADS) as threads:
        while books := [Namespace(store, keys, ref) for ref in itertools.islice(refs, _BATCH)]:
            are_sound = list(threads.map(lambda book: _patiently(reseal_head, book), books))
            count += sum(are_sound)
            damaged += [book.head_object for book, sound in zip(books, are_sound, strict=True) if not sound]
    return count, damaged


def _rewrap_agent(store: Store, keys: Keys, ref: str) -> Literal["rewrapped", "damaged", "no agent"]:
    for _ in range(2):  # A start may write both the key and the head between the two reads.
        is_sound, head = rewrap_key(store, keys, ref), _look_at_head(StoredAgent(store, keys, ref))
        if is_sound or head != "alive":
            break
    else:
        return "damaged"  # Its old versions stay, since one of them may be sound.
    # The rewrap, or that of a killed run, may have brought back an erased key. One with no head is a start's.
    if head == "tombstone":
        store.delete(key_object(ref))
    store.delete_history(key_object(ref))
    return "rewrapped" if head == "alive" else "no agent"


def _look_at_head(agent: StoredAgent) -> Literal["alive", "tombstone", "absent"]:
    try:
        summary, _ = agent.read_summary_or_tombstone()
    except UnreadableState:  # A backup can mend it, so its key is still needed.
        return "alive"
    if summary is None:
        return "absent"
    return "tombstone" if isinstance(summary, Tombstone) else "alive"


def _finish(store: Store, keys: Keys, wrapping: Key) -> bool:
    """Retire the keys before `wrapping`. False if a later rotation has added one, which needs a new pass."""
    while True:
        keys.refresh()
        found = keys.installation
        assert found.vault is not None
        newest, *older = found.vault.ring
        if newest.secret != wrapping.secret:
            return False
        if older:
            found._replace(vault=found.vault._replace(ring=[newest])).write(store)
            continue
        # Before it is marked finished: an old version gives the retired key to whoever has the new one.
        store.delete_history(INSTALLATION)
        if not found.rotating or found._replace(rotating=False).write(store):
            return True


def _patiently(step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """One throttled request should not cost a pass over every agent."""
    for pause in _PAUSES_SECONDS:
        try:
            return step(*args, **kwargs)
        except StoreUnavailable:
            time.sleep(pause)
    return step(*args, **kwargs)
