"""Make new keys for a user to hold. `hibernate keygen` imports this, so it must stay quick to import."""

import secrets

from hibernate.snapshot.sealing import KEY_BYTES

STORE_KEY, VAULT_KEY = "HIBERNATE_STORE_KEY", "HIBERNATE_VAULT_KEY"


def generate_keys() -> dict[str, str]:
    """Return a new store key and a new vault key, by the names of their settings."""
    return {name: secrets.token_hex(KEY_BYTES) for name in (STORE_KEY, VAULT_KEY)}
