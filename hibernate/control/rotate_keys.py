"""Move the store to the user's new keys, while agents run. Every step is safe to repeat, and to race."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal, ParamSpec, TypeVar

from hibernate.control.nightly import NIGHTLY, reseal_rules
from hibernate.control.tokens import TOKENS, reseal_tokens
from hibernate.errors import BadSetting, CorruptState, StoreUnavailable, UnreadableState
from hibernate.keys.installation import INSTALLATION, is_new, read_installation
from hibernate.keys.keyring import Keys
from hibernate.keys.user_keys import GivenKeys, UserKeys
from hibernate.model.head import Tombstone
from hibernate.settings import Settings
from hibernate.snapshot.sealing import Key
from hibernate.storage.agent_key import key_object, rewrap_key
from hibernate.storage.notes.maintenance import reseal_head
from hibernate.storage.notes.namespace import Namespace, namespace_refs
from hibernate.storage.stored_agent import StoredAgent, agent_refs
from hibernate.store.objects.interface import Store

P = ParamSpec("P")
T = TypeVar("T")
Watch = Callable[[Sequence[str]], Iterable[str]]

_THREADS, _BATCH = 8, 64
_PAUSES_SECONDS = (0.05, 0.2, 1, 2)


@dataclass
class Rotation:
    """What one run of `rotate_keys` did."""

    rotated: list[str]  # The variables whose key has changed since this run began.
    resumed: bool  # It found a rotation unfinished.
    agents: int = 0  # How many agents' keys it rewrapped, or found rewrapped.
    namespaces: int = 0  # How many namespaces' heads it resealed.
    # The damaged objects, which keep the rotation unfinished.
    damaged: list[str] = field(default_factory=list)


def rotate_keys(settings: Settings, store: Store, watch: Watch = iter) -> Rotation | None:
    """Rotate the store to the user's new keys. Return None if there is nothing to do.

    `watch` is given each list of refs, and yields them one by one, so that it can show progress.
    """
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
    given = _with_retries(_begin, store, user_keys)
    rotation = Rotation(found.keys_to_replace(given), resumed=resumed)
    keys = Keys(store, user_keys)
    while True:
        ring = keys.vault.known
        if len(ring) > 1 or len(given.vault) > 1:
            rotation.agents, rotation.damaged = _rewrap_all(store, keys, watch)
            rotation.namespaces, damaged = _reseal_notes(store, keys, watch)
            rotation.damaged += damaged
        if rotation.damaged:
            # The damaged objects must come from a backup, where the old key seals them, so that key is not
            # retired.
            _with_retries(store.delete_history, INSTALLATION)
            break
        if _with_retries(_finish, store, keys, ring[0]):
            break
    user_keys.drop_old_from_file(given)
    return rotation


def _begin(store: Store, user_keys: UserKeys) -> GivenKeys:
    """Write the installation under the new keys, and return them. Afterwards only they open the store."""
    while True:
        found, given = read_installation(store, user_keys)
        if not found.keys_to_replace(given) or found.rotated(given).write(store):
            return given


def _rewrap_all(store: Store, keys: Keys, watch: Watch) -> tuple[int, list[str]]:
    """Reseal the nightly rules and the tokens, and rewrap every agent's key.

    Return the number of agents that have a sound key, and the names of the objects that are damaged.
    """
    count, damaged = 0, []
    for name, reseal in ((NIGHTLY, reseal_rules), (TOKENS, reseal_tokens)):
        try:
            _with_retries(reseal, store, keys)
            _with_retries(store.delete_history, name)
        except CorruptState:
            damaged.append(name)
    # A start that this listing misses has yet to check the installation, and will rewrap its own key.
    refs = iter(watch(_with_retries(lambda: list(agent_refs(store)))))
    with ThreadPoolExecutor(_THREADS) as threads:
        while batch := list(itertools.islice(refs, _BATCH)):
            outcomes = threads.map(lambda ref: _with_retries(_rewrap_agent, store, keys, ref), batch)
            for ref, outcome in zip(batch, outcomes, strict=True):
                count += outcome == "rewrapped"
                if outcome == "damaged":
                    damaged.append(key_object(ref))
    return count, damaged


def _reseal_notes(store: Store, keys: Keys, watch: Watch) -> tuple[int, list[str]]:
    """Reseal every namespace's head. Return the number that are sound, and the names of the damaged ones.

    A namespace that the listing misses has yet to read the installation, so it will use the new keys.
    """
    count, damaged = 0, []
    refs = iter(watch(_with_retries(lambda: list(namespace_refs(store)))))
    with ThreadPoolExecutor(_THREADS) as threads:
        while namespaces := [Namespace(store, keys, ref) for ref in itertools.islice(refs, _BATCH)]:
            are_sound = list(threads.map(lambda namespace: _with_retries(reseal_head, namespace), namespaces))
            count += sum(are_sound)
            damaged += [
                namespace.head_object
                for namespace, sound in zip(namespaces, are_sound, strict=True)
                if not sound
            ]
    return count, damaged


def _rewrap_agent(store: Store, keys: Keys, ref: str) -> Literal["rewrapped", "damaged", "no agent"]:
    for _ in range(2):  # A start may write both the key and the head between the two reads.
        is_sound, head = rewrap_key(store, keys, ref), _head_status(StoredAgent(store, keys, ref))
        if is_sound or head != "alive":
            break
    else:
        return "damaged"  # Its old versions stay, since one of them may be sound.
    # This rewrap, or that of a killed run, may have brought back an erased key. A key with no head is kept,
    # since it belongs to a start that is under way.
    if head == "tombstone":
        store.delete(key_object(ref))
    store.delete_history(key_object(ref))
    return "rewrapped" if head == "alive" else "no agent"


def _head_status(agent: StoredAgent) -> Literal["alive", "tombstone", "absent"]:
    try:
        summary, _ = agent.read_summary_or_tombstone()
    except UnreadableState:  # A backup can mend it, so its key is still needed.
        return "alive"
    if summary is None:
        return "absent"
    return "tombstone" if isinstance(summary, Tombstone) else "alive"


def _finish(store: Store, keys: Keys, wrapping: Key) -> bool:
    """Retire the keys before `wrapping`, and mark the rotation as finished.

    Return False if a later rotation has added a key, which needs a new pass.
    """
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
        # Do this before marking it finished: an old version gives the retired key to whoever has the new one.
        store.delete_history(INSTALLATION)
        if not found.rotating or found._replace(rotating=False).write(store):
            return True


def _with_retries(step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `step`, retrying through a short outage, so that one throttled request does not cost a pass."""
    for pause in _PAUSES_SECONDS:
        try:
            return step(*args, **kwargs)
        except StoreUnavailable:
            time.sleep(pause)
    return step(*args, **kwargs)
