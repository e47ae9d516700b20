"""Create, read and rewrap an agent's own key, which the store holds sealed under the vault key."""

import contextlib
from collections.abc import Sequence

from hibernate.errors import CorruptState, StoreUnavailable, WrongState
from hibernate.keys.keyring import Keys, open_with_any, read_from_vault
from hibernate.snapshot.sealing import Key
from hibernate.store.objects.interface import Store, Stored


def key_object(ref: str) -> str:
    """Return the name of the object that holds an agent's key."""
    return f"agents/{ref}/key"


def import_mark(ref: str) -> str:
    """Return the name of the object that marks an unfinished import.

    It exists from before the import stores the key until the import ends. It is under `sent/` so that an
    erasure deletes it.
    """
    return f"agents/{ref}/sent/import"


def read_key(store: Store, keys: Keys, ref: str) -> Key | None:
    found = read_from_vault(store, keys, key_object(ref), _place(ref))
    return Key(found.data) if found else None


def create_key(store: Store, keys: Keys, ref: str, imported: Key | None = None) -> Key | None:
    """Store a key for a new agent, and return it.

    If two starts race, both get the winner's key. Return None if that key has been erased already.
    """
    own = imported or Key.generate()
    wrapped = keys.vault.seal(own.secret, _place(ref))
    etag = store.put(key_object(ref), wrapped, replacing=None)
    if not (etag or imported) and store.get(import_mark(ref)):  # A new agent would get the other's signals.
        raise WrongState("An agent with this id is being imported. If that was cut off, run it again.")
    stored = Stored(wrapped, etag) if etag else store.get(key_object(ref))
    while stored:
        # Refresh only after the key is seen in the store. A rotation that this refresh misses has yet to list
        # the agents, so it will rewrap this key itself.
        keys.refresh()
        ring = keys.vault.known
        if key := _unwrap(ring[:1], stored, ref):
            return key
        if store.get_range(f"agents/{ref}/head", 0, 1) is not None:
            return read_key(store, keys, ref)  # The start that won has made this check.
        # A key that does not open is from a start that never got past this check, so it has sealed nothing
        # and can be replaced.
        key = _unwrap(ring, stored, ref) or own
        store.put(key_object(ref), ring[0].seal(key.secret, _place(ref)), replacing=stored.etag)
        with contextlib.suppress(StoreUnavailable):  # A client need not be allowed to delete versions.
            store.delete_history(key_object(ref))
        stored = store.get(key_object(ref))
    return None


def rewrap_key(store: Store, keys: Keys, ref: str) -> bool:
    """Seal an agent's key under the newest vault key. Return False if it is missing or does not open.

    This can bring back a key that was deleted meanwhile, so look for a tombstone afterwards.
    """
    while stored := store.get(key_object(ref)):
        if _unwrap(keys.vault.known[:1], stored, ref):
            return True
        try:
            secret = keys.vault.open(stored.data, _place(ref))
        except CorruptState:
            return False
        if store.put(key_object(ref), keys.vault.seal(secret, _place(ref)), replacing=stored.etag):
            return True
    return False


def _unwrap(ring: Sequence[Key], stored: Stored, ref: str) -> Key | None:
    try:
        return Key(open_with_any(ring, stored.data, _place(ref)))
    except CorruptState:
        return None


def _place(ref: str) -> str:
    return f"{ref}/key"
