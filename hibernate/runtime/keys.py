"""The two keys, and the installation object that proves they are the right ones."""

import json
import os
import secrets
from dataclasses import dataclass

from pydantic import SecretStr

from hibernate.errors import BadSetting, CorruptState, MissingKey, WrongKey
from hibernate.settings import HOME, Settings
from hibernate.snapshot.sealing import KEY_BYTES, Key
from hibernate.store.folder import FolderStore
from hibernate.store.interface import Store, Stored

STORE_KEY, VAULT_KEY = "HIBERNATE_STORE_KEY", "HIBERNATE_VAULT_KEY"
_INSTALLATION = "installation"


def generate_keys() -> dict[str, str]:
    return {name: secrets.token_hex(KEY_BYTES) for name in (STORE_KEY, VAULT_KEY)}


@dataclass(frozen=True)
class Keys:
    store: Key
    naming: Key  # Hashes agents' ids. Kept under the store key, so that key can change and names stay.
    vault_if_given: Key | None

    def ref(self, id: str) -> str:
        """What keys, objects, jobs and logs call the agent with this id."""
        return self.naming.digest(id)

    def subject(self, value: str) -> str:
        """What the index of subjects calls this email or id. The store key alone cannot test a guess."""
        return self.vault.digest(value)

    @property
    def vault(self) -> Key:
        if self.vault_if_given is None:
            raise _missing(VAULT_KEY)
        return self.vault_if_given


def check_keys(settings: Settings, store: Store) -> Keys | None:
    """Raises what `unlock` would, but sets nothing up. None if the store is new."""
    if _installation(store):
        return unlock(settings, store, read_only=False)
    if not _generates_keys(settings):
        _both_keys(settings, {}, read_only=False)
    return None


def unlock(settings: Settings, store: Store, *, read_only: bool) -> Keys | None:
    """Check the keys against the store, setting it up on first use. None if read-only and it is new."""
    stored = _installation(store)
    if stored is None and read_only:
        return None
    generated = _generated_keys(settings, create=stored is None)
    store_key, vault_key = _both_keys(settings, generated, read_only=read_only)
    while stored is None and vault_key:
        secret = Key.generate().secret + vault_key.seal(b"", _INSTALLATION)
        store.put(_INSTALLATION, store_key.seal(secret, _INSTALLATION), replacing=None)
        stored = store.get(_INSTALLATION)
    assert stored is not None
    secret = _open(STORE_KEY, store_key, stored.data)
    if vault_key:
        _open(VAULT_KEY, vault_key, secret[KEY_BYTES:])
    return Keys(store_key, Key(secret[:KEY_BYTES]), vault_key)


def _installation(store: Store) -> Stored | None:
    stored = store.get(_INSTALLATION)
    if stored is None and next(store.children("agents"), None) and not (stored := store.get(_INSTALLATION)):
        raise CorruptState(
            "The store holds agents, but its `installation` object is gone. Restore it from a backup."
        )
    return stored


def _both_keys(
    settings: Settings, generated: dict[str, SecretStr], *, read_only: bool
) -> tuple[Key, Key | None]:
    store_key = _parse(STORE_KEY, settings.store_key or generated.get(STORE_KEY))
    vault_key = None if read_only else _parse(VAULT_KEY, settings.vault_key or generated.get(VAULT_KEY))
    if vault_key and vault_key.secret == store_key.secret:
        raise BadSetting(f"{STORE_KEY} and {VAULT_KEY} must differ. `hibernate keygen` makes both.")
    return store_key, vault_key


def _generates_keys(settings: Settings) -> bool:
    """Only the embedded default keeps keys on disk."""
    embedded = not settings.redis_url and not settings.store_url.startswith("s3://")
    return embedded and not (settings.store_key and settings.vault_key)


def _generated_keys(settings: Settings, *, create: bool) -> dict[str, SecretStr]:
    if not _generates_keys(settings):
        return {}
    home = FolderStore(str(HOME))
    if create:
        home.put(".gitignore", b"*\n", replacing=None)
        home.put(
            "keys.json", json.dumps(generate_keys(), indent=2).encode() + os.linesep.encode(), replacing=None
        )
    stored = home.get("keys.json")
    try:
        return {name: SecretStr(value) for name, value in json.loads(stored.data).items()} if stored else {}
    except ValueError:
        raise BadSetting(f"{HOME / 'keys.json'} is damaged. Restore it from a backup.") from None


def _parse(name: str, value: SecretStr | None) -> Key:
    if value is None:
        raise _missing(name)
    try:
        secret = bytes.fromhex(value.get_secret_value())
    except ValueError:
        secret = b""
    if len(secret) != KEY_BYTES:
        raise BadSetting(
            f"{name} must be {2 * KEY_BYTES} hexadecimal digits, as `hibernate keygen` prints it."
        )
    return Key(secret)


def _open(name: str, key: Key, sealed: bytes) -> bytes:
    try:
        return key.open(sealed, _INSTALLATION)
    except CorruptState:
        raise WrongKey(
            f"{name} is not the key that this store was created with (or the store's `installation` "
            "object is damaged). Set the original key; nothing was changed."
        ) from None


def _missing(name: str) -> MissingKey:
    return MissingKey(
        f"{name} is not set. Set this store's key or, for a new store, make keys with `hibernate keygen`."
    )
