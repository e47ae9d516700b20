"""Read the keys that the user holds, from the environment or, for the embedded default, from a file."""

import contextlib
import json
from typing import NamedTuple

from hibernate.errors import BadSetting, MissingKey
from hibernate.keys.generation import STORE_KEY, VAULT_KEY, generate_keys
from hibernate.settings import HOME, Settings
from hibernate.snapshot.sealing import KEY_BYTES, Key
from hibernate.store.objects.folder import FolderStore

TRANSFER_KEY = "HIBERNATE_TRANSFER_KEY"
KEY_FILE = HOME / "keys.json"
OLD_KEYS = "old-keys-"
_MEND_IT = "Mend it, and keep it until you have: a backup may hold older keys."


class GivenKeys(NamedTuple):
    """The user's keys: one of each kind or, around a rotation, the new one and then the old."""

    store: list[Key]
    vault: list[Key]  # Empty for a reader of records.


class UserKeys:
    """The source of the user's keys. `in_file` names those that are kept in the file."""

    def __init__(self, settings: Settings, *, read_only: bool = False) -> None:
        self._read_only = read_only
        pairs = (STORE_KEY, settings.store_key), (VAULT_KEY, settings.vault_key)
        self._in_environment = {name: value for name, value in pairs if value}
        is_embedded = not settings.redis_url and not settings.store_url.startswith("s3://")
        self.in_file = [name for name, value in pairs if is_embedded and not value]
        self._home = FolderStore(str(HOME))

    def read(self) -> GivenKeys:
        """Return the user's keys.

        The file is read each time, since a rotation changes it under running processes.
        """
        return self._parse(self._read_file()[0])

    def create_file(self) -> None:
        if self.in_file:
            self._home.put(".gitignore", b"*\n", replacing=None)
            self._write_file(generate_keys(), replacing=None)

    def add_new_to_file(self) -> None:
        """Put new keys in front of the file's, unless an unfinished rotation has done so."""
        texts, etag = self._read_file()
        if self.in_file and not any("," in texts[name] for name in self.in_file):
            new = generate_keys()
            self._write_file(texts | {name: f"{new[name]},{texts[name]}" for name in self.in_file}, etag)

    def drop_old_from_file(self, used: GivenKeys) -> None:
        """Move the old keys to a file of their own, once the store has been rotated to the `used` keys.

        If the file has other keys by now, nothing is moved, since a later rotation still needs its old ones.
        """
        texts, etag = self._read_file()
        if self.in_file and _secrets(self._parse(texts)) == _secrets(used):
            if old := {name: texts[name].partition(",")[2] for name in self.in_file if "," in texts[name]}:
                # Backups need them, and so does any other store that has used this file.
                name = (
                    f"{OLD_KEYS}{used.store[0].digest(OLD_KEYS)[:8]}{used.vault[0].digest(OLD_KEYS)[:8]}.json"
                )
                self._home.put(name, _to_json(old), replacing=None)
            self._write_file(texts | {name: texts[name].partition(",")[0] for name in self.in_file}, etag)

    @property
    def file_has_old_keys(self) -> bool:
        """True if the file has both new and old keys, as it does until a rotation has finished."""
        texts, _ = self._read_file()
        return any("," in texts.get(name, "") for name in self.in_file)

    def _parse(self, file: dict[str, str]) -> GivenKeys:
        texts = file | {name: value.get_secret_value() for name, value in self._in_environment.items()}
        store = _parse(STORE_KEY, texts.get(STORE_KEY))
        given = GivenKeys(store, [] if self._read_only else _parse(VAULT_KEY, texts.get(VAULT_KEY)))
        if len(set(_secrets(given))) < len(_secrets(given)):
            raise BadSetting(f"{STORE_KEY} and {VAULT_KEY} must differ. `hibernate keygen` makes both.")
        return given

    def _read_file(self) -> tuple[dict[str, str], str | None]:
        """Return the file's keys by the names of their variables, and its ETag."""
        stored = self._home.get(KEY_FILE.name) if self.in_file else None
        try:
            texts = json.loads(stored.data) if stored else {}
        except ValueError as error:
            why = (
                f"line {error.lineno}: {error.msg}"
                if isinstance(error, json.JSONDecodeError)
                else "its encoding"
            )
            raise BadSetting(f"{KEY_FILE} is not valid JSON ({why}). {_MEND_IT}") from None
        if not isinstance(texts, dict) or not all(isinstance(text, str) for text in texts.values()):
            raise BadSetting(f"{KEY_FILE} must be a JSON object of strings. {_MEND_IT}")
        return texts, stored.etag if stored else None

    def _write_file(self, texts: dict[str, str], replacing: str | None) -> None:
        """Write the file, unless another writer was first. Both then go on with that writer's keys."""
        self._home.put(KEY_FILE.name, _to_json(texts), replacing=replacing)
        self._home.delete_history(KEY_FILE.name)


def transfer_keys(settings: Settings) -> list[tuple[str, Key]]:
    """Return the keys that may open an export, each with its variable's name. The first one seals."""
    given = GivenKeys([], [])
    with contextlib.suppress(MissingKey):  # An import may be the first use of the embedded default.
        given = UserKeys(settings).read()
    own = _parse(TRANSFER_KEY, settings.transfer_key.get_secret_value()) if settings.transfer_key else []
    if {key.secret for key in own}.intersection(key.secret for key in given.store):
        raise BadSetting(f"{TRANSFER_KEY} opens exact state, so it must differ from {STORE_KEY}.")
    if not (own or given.vault):
        raise MissingKey(f"{TRANSFER_KEY} is not set. Set it to the key that sealed the export.")
    return [*((TRANSFER_KEY, key) for key in own), *((VAULT_KEY, key) for key in given.vault)]


def _to_json(texts: dict[str, str]) -> bytes:
    return json.dumps(texts, indent=2).encode() + b"\n"


def missing(name: str) -> MissingKey:
    return MissingKey(
        f"{name} is not set. Set this store's key or, for a new store, make keys with `hibernate keygen`."
    )


def _parse(name: str, text: str | None) -> list[Key]:
    if text is None:
        raise missing(name)
    try:
        found = [bytes.fromhex(part) for part in text.split(",")]
    except ValueError:
        found = []
    if len(found) not in (1, 2) or any(len(secret) != KEY_BYTES for secret in found):
        raise BadSetting(
            f"{name} must be {2 * KEY_BYTES} hexadecimal digits, as `hibernate keygen` prints it, "
            "or for a rotation two such keys, as NEW,OLD."
        )
    if len(set(found)) < len(found):
        raise BadSetting(f"{name} has the same key twice. For a rotation, write it as NEW,OLD.")
    return list(map(Key, found))


def _secrets(given: GivenKeys) -> list[bytes]:
    return [key.secret for key in given.store + given.vault]
