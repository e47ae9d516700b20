"""An agent's own key, which the store holds once, wrapped."""

from hibernate.runtime.keys import Keys
from hibernate.snapshot.sealing import Key
from hibernate.store.interface import Store


def read_key(store: Store, keys: Keys, ref: str) -> Key | None:
    stored = store.get(f"agents/{ref}/key")
    return stored and Key(keys.vault.open(stored.data, f"{ref}/key"))


def create_key(store: Store, keys: Keys, ref: str) -> Key | None:
    """Of two racing starts, both go on with the key of the one that won. None if that is erased already."""
    key = Key.generate()
    if store.put(f"agents/{ref}/key", keys.vault.seal(key.secret, f"{ref}/key"), replacing=None):
        return key
    return read_key(store, keys, ref)
