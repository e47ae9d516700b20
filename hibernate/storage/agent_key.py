"""An agent's own key, which the store holds once, wrapped."""

import contextlib
from collections.abc import Sequence

from hibernate.errors import CorruptState, StoreUnavailable, WrongState
from hibernate.keys.keyring import Keys, open_with_any, read_from_vault
from hibernate.snapshot.sealing import Key
from hibernate.store.objects.interface import Store, Stored


def key_object(ref: str) -> str:
    return f"agents/{ref}/key"


def import_mark(ref: str) -> str:
    """There from before an import stores the key until it has finished. An erasure clears its folder."""
    return f"agents/{ref}/sent/import"


def read_key(store: Store, keys: Keys, ref: str) -> Key | None:
    found = read_from_vault(store, keys, key_object(ref), _place(ref))
    return Key(found.data) if found else None


def create_key(store: Store, keys: Keys, ref: str, imported: Key | None = None) -> Key | None:
    """Of two racing starts, both go on with the key of the one that won. None if that is erased already."""
    own = imported or Key.generate()
    wrapped = keys.vault.seal(own.secret, _place(ref))
    etag = store.put(key_object(ref), wrapped, replacing=None)
    if not (etag or imported) and store.get(import_mark(ref)):  # A new agent would get the other's signals.
        raise WrongState("An agent with this id is being imported. If that was cut off, run it again.")
    stored = Stored(wrapped, etag) if etag else store.get(key_object(ref))
    while stored:
        # After the key is seen in the store: a rotation that this read misses has yet to list the agents.
        keys.refresh()
        ring = keys.vault.known
        if key := _unwrap(ring[:1], stored, ref):
            return key
        if store.get_range(f"agents/{ref}/head", 0, 1) is not None:
            return read_key(store, keys, ref)  # The start that won has made this check.
        # One that does not open is from a start that never got past this check, so it has sealed nothing.
        key = _unwrap(ring, stored, ref) or own
        store.put(key_object(ref), ring[0].seal(key.secret, _place(ref)), replacing=stored.etag)
        with contextlib.suppress(StoreUnavailable):  # A client need not be allowed to delete versions.
            store.delete_history(key_object(ref))
        stored = store.get(key_object(ref))
    return None


def rewrap_key(store: Store, keys: Keys, ref: str) -> bool:
    """Put it under the newest wrapping key. False if it is missing or does not open.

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
