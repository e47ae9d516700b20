"""The `installation` object: the inner keys, which seal everything else, wrapped by the user's keys."""

from typing import NamedTuple

from hibernate.errors import BadSetting, CorruptState, WrongKey
from hibernate.keys.user_keys import STORE_KEY, VAULT_KEY, Given, UserKeys
from hibernate.model.documents import Document, Model
from hibernate.snapshot.sealing import KEY_BYTES, Key
from hibernate.store.objects.interface import Store, Stored

INSTALLATION = "installation"


class _Wrapped(Model):
    fingerprints: list[str]
    keys: str  # In hexadecimal: the lasting key and then the ring, sealed.


class _Document(Document):
    rotating: bool
    store: _Wrapped
    vault: _Wrapped
    indexes_every_email: bool = False


class Side(NamedTuple):
    """What one of the user's keys wraps."""

    wrapper: Key
    fingerprints: list[str]  # The wrapper's, then those of the keys that it replaced.
    lasting: Key  # For digests, which must never change.
    ring: list[Key]  # The first seals, and all open.

    @classmethod
    def generate(cls, wrapper: Key) -> "Side":
        return cls(wrapper, [key_fingerprint(wrapper)], Key.generate(), [Key.generate()])

    def rotated(self, name: str, given: list[Key], used: list[str]) -> "Side":
        """Itself, if the first key is its wrapper already. `used`: the fingerprints of both sides."""
        wrapper = given[0]
        if wrapper.secret == self.wrapper.secret:
            if key_fingerprint(given[-1]) not in self.fingerprints:
                raise BadSetting(
                    f"The first key in {name} is the store's present one, and the second is new. "
                    "Write it as NEW,OLD. Nothing was changed."
                )
            return self
        if key_fingerprint(wrapper) in used:
            raise BadSetting(
                f"The first key in {name} is one that this store has had before. Write it as NEW,OLD, "
                "with a new key from `hibernate keygen`. Nothing was changed."
            )
        fingerprints = [key_fingerprint(wrapper), *self.fingerprints]
        return Side(wrapper, fingerprints, self.lasting, [Key.generate(), *self.ring])


class Installation(NamedTuple):
    store: Side
    vault: Side | None  # None for a reader of records.
    rotating: bool = False  # A rotation has begun, and has not finished.
    etag: str | None = None
    indexes_every_email: bool = False  # No version that indexed less has ever been able to open the store.

    def keys_to_replace(self, given: Given) -> list[str]:
        """The variables whose first key is not the store's yet."""
        sides = {STORE_KEY: (self.store, given.store), VAULT_KEY: (self.vault, given.vault)}
        return [
            name for name, (side, keys) in sides.items() if side and side.wrapper.secret != keys[0].secret
        ]

    def rotated(self, given: Given) -> "Installation":
        assert self.vault is not None
        used = self.store.fingerprints + self.vault.fingerprints
        sides = (
            self.store.rotated(STORE_KEY, given.store, used),
            self.vault.rotated(VAULT_KEY, given.vault, used),
        )
        return self._replace(store=sides[0], vault=sides[1], rotating=True)

    def write(self, store: Store) -> bool:
        """False if another writer replaced it first."""
        assert self.vault is not None
        document = _Document(
            rotating=self.rotating,
            indexes_every_email=self.indexes_every_email,
            store=_wrap(self.store, _context(self.rotating)),
            vault=_wrap(self.vault, _context(self.rotating, self.store)),
        )
        return bool(store.put(INSTALLATION, document.to_bytes(), replacing=self.etag))


def create_installation(store: Store, given: Given) -> None:
    """Unless a racing process has."""
    sides = Side.generate(given.store[0]), Side.generate(given.vault[0])
    Installation(*sides, indexes_every_email=True).write(store)


def is_new(store: Store) -> bool:
    if store.get(INSTALLATION):
        return False
    if any(next(store.children(folder), None) for folder in ("agents", "notes")):
        _get(store)  # A racing process may have set the store up, and started an agent, since.
        return False
    return True


def read_installation(store: Store, user_keys: UserKeys) -> tuple[Installation, Given]:
    """With the keys that the user gave at that moment."""
    stored = _get(store)
    while True:
        given = user_keys.read()
        try:
            return _open(stored, given), given
        except WrongKey:
            # A rotation may have replaced it, and dropped the old keys from their file, between the reads.
            earlier, stored = stored, _get(store)
            if stored.etag == earlier.etag:
                raise


def _get(store: Store) -> Stored:
    if stored := store.get(INSTALLATION):
        return stored
    raise CorruptState("The store's `installation` object is gone. Restore it from a backup.")


def _open(stored: Stored, given: Given) -> Installation:
    try:
        document = _Document.from_bytes(stored.data)
    except (ValueError, LookupError, TypeError):
        raise _damaged() from None
    rotating = document.rotating
    store = _unwrap(STORE_KEY, document.store, given.store, _context(rotating))
    vault = (
        _unwrap(VAULT_KEY, document.vault, given.vault, _context(rotating, store)) if given.vault else None
    )
    return Installation(store, vault, rotating, stored.etag, document.indexes_every_email)


def _context(rotating: bool, store: Side | None = None) -> str:
    """The vault's side is bound to the naming key, so the store key can swap neither for another's."""
    return f"{INSTALLATION}/{rotating:d}/{key_fingerprint(store.lasting) if store else ''}"


def _wrap(side: Side, context: str) -> _Wrapped:
    secrets = b"".join(key.secret for key in (side.lasting, *side.ring))
    sealed = side.wrapper.seal(secrets, "/".join([context, *side.fingerprints]))
    return _Wrapped(fingerprints=side.fingerprints, keys=sealed.hex())


def _unwrap(name: str, wrapped: _Wrapped, given: list[Key], context: str) -> Side:
    wrapper = next((key for key in given if [key_fingerprint(key)] == wrapped.fingerprints[:1]), None)
    if wrapper is None:
        if any(key_fingerprint(key) in wrapped.fingerprints for key in given):
            raise WrongKey(
                f"This store's keys were rotated, and {name} has only an old one. "
                "Restart this process with the new key; nothing was lost."
            )
        raise WrongKey(f"{name} is not this store's key. Set the right one; nothing was changed.")
    try:
        secrets = wrapper.open(bytes.fromhex(wrapped.keys), "/".join([context, *wrapped.fingerprints]))
    except (CorruptState, ValueError):
        raise _damaged() from None
    lasting, *ring = (Key(secrets[at : at + KEY_BYTES]) for at in range(0, len(secrets), KEY_BYTES))
    return Side(wrapper, wrapped.fingerprints, lasting, ring)


def key_fingerprint(key: Key) -> str:
    """Tells a wrong or replaced key from a damaged object."""
    return key.digest(INSTALLATION)


def _damaged() -> CorruptState:
    return CorruptState("The store's `installation` object is damaged. Restore it from a backup.")
